//! Each collective in terms of one primitive: reading a word that another lane has published.

use smallvec::smallvec;

use super::{Machine, mma};
use crate::ir::sync::{Collective, Reduction, WARP_SIZE};
use crate::ir::{Builder, Special, Value, Values};

/// Reads the published word of this index from a lane of the caller's warp.
pub(super) type Read<'a> = &'a dyn Fn(&mut Builder, usize, Value) -> Value;

/// A bit for each lane that the caller's warp has. Only a block's last warp can lack some.
pub(super) fn existing(b: &mut Builder, machine: Machine) -> Value {
    let index = b.special(Special::ThreadIndex);
    let is_whole = b.lt_u(index, machine.threads / WARP_SIZE * WARP_SIZE);
    b.select32(is_whole, u32::MAX, (1u32 << (machine.threads % WARP_SIZE)) - 1)
}

/// The words that the other lanes need from this one.
pub(super) fn published(b: &mut Builder, collective: Collective, args: &[Value]) -> Values {
    match collective {
        Collective::Sync | Collective::ActiveMask => Values::new(),
        Collective::Ballot => smallvec![b.select32(args[1], 1, 0)],
        Collective::Shuffle | Collective::Match | Collective::Reduce(_) => smallvec![args[1]],
        Collective::Mma(mma) => args[1..args.len() - mma.c_words()].into(),
        Collective::Distribute(_) => args[1..].into(),
    }
}

/// The results, given a bit for each lane that takes part.
pub(super) fn results(
    b: &mut Builder,
    collective: Collective,
    args: &[Value],
    participants: Value,
    read: Read,
) -> Values {
    let result = match collective {
        Collective::Sync => return Values::new(),
        Collective::Mma(kind) => return mma::multiply(b, kind, &args[1..], read),
        Collective::Distribute(tiles) => return mma::distribute(b, tiles, read),
        Collective::ActiveMask => participants,
        Collective::Shuffle => read(b, 0, args[2]),
        Collective::Ballot | Collective::Match => {
            let wanted = if collective == Collective::Match { args[1] } else { b.b32(1) };
            let [found] = select_lanes(b, |b, lane| {
                let word = read(b, 0, lane);
                [b.eq(word, wanted)]
            });
            b.and(found, participants)
        }
        Collective::Reduce(reduction) => {
            let identity = b.b32(identity(reduction));
            b.fold(WARP_SIZE, &[identity], |b, lane, total| {
                let (word, bit) = (read(b, 0, lane), b.shr_u(participants, lane));
                let bit = b.and(bit, 1);
                let takes_part = b.ne(bit, 0);
                let word = b.select(takes_part, word, identity);
                smallvec![b.binary(reduction.operation(), total[0], word)]
            })[0]
        }
    };
    smallvec![result]
}

fn identity(reduction: Reduction) -> u32 {
    match reduction {
        Reduction::Add | Reduction::MaxU | Reduction::Or | Reduction::Xor => 0,
        Reduction::MinU | Reduction::And => u32::MAX,
        Reduction::MinS => i32::MAX as u32,
        Reduction::MaxS => i32::MIN as u32,
    }
}

/// For each of several tests, a bit for each lane that passes it.
pub(super) fn select_lanes<const N: usize>(
    b: &mut Builder,
    tests: impl FnOnce(&mut Builder, Value) -> [Value; N],
) -> [Value; N] {
    let none = [b.b32(0); N];
    let masks = b.fold(WARP_SIZE, &none, |b, lane, masks| {
        let passed = tests(b, lane);
        let with_lane = |(&mask, passed)| {
            let bit = b.select32(passed, 1, 0);
            let bit = b.shl(bit, lane);
            b.or(mask, bit)
        };
        masks.iter().zip(passed).map(with_lane).collect()
    });
    std::array::from_fn(|index| masks[index])
}
