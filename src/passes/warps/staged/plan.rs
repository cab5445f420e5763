//! Cuts a kernel's products into batches, in which each operand is staged once for its whole block.

use rustc_hash::FxHashMap;

use super::area::{Area, Fetch, Work};
use super::chains::{Chain, addends};
use crate::ir::matrix::{Mma, Role};
use crate::ir::{Block, Def, Function, Inst, Value, Values};

/// The chains that share an accumulator: one, or for a wide unit two that always have the same A.
pub(super) struct Track(pub Vec<Chain>);

impl Track {
    /// The products that are done together at this step.
    pub fn at(&self, step: usize) -> impl Iterator<Item = Inst> + '_ {
        self.0.iter().map(move |chain| chain.products[step])
    }

    pub fn steps(&self) -> usize {
        self.0[0].products.len()
    }
}

/// What is built in the place of a product, and of any that is done with it.
#[derive(Default)]
pub(super) struct Step {
    pub products: Vec<Inst>,
    /// The registers to write, from each of these panels on.
    pub factors: Vec<(u32, Values)>,
    pub puts_sums: bool,
    /// The batch that ends here, if one does.
    pub batch: Batch,
    pub gets_sums: bool,
}

#[derive(Default)]
pub(super) struct Batch {
    pub fetches: Vec<Fetch>,
    /// With the number of the track that each is for.
    pub work: Vec<(u32, Work)>,
}

fn operand(func: &Function, product: Inst, role: Role) -> &[Value] {
    let (left, right) = func.insts[product].args[1..].split_at(Mma::A_WORDS);
    if role == Role::Left { left } else { &right[..Mma::B_WORDS] }
}

pub(super) fn are_zeros(func: &Function, sums: &[Value]) -> bool {
    sums.iter().all(|&sum| func.as_const(sum) == Some(0))
}

/// With `pairs`, joins neighbouring chains whose second can always be done where the first is.
pub(super) fn tracks(
    func: &Function,
    chains: Vec<Chain>,
    blocks: &[Block],
    pairs: bool,
) -> Vec<Track> {
    let mut places = FxHashMap::default();
    for same in blocks.chunk_by(PartialEq::eq) {
        let insts = func.blocks[same[0]].insts.iter().enumerate();
        places.extend(insts.map(|(index, &inst)| (inst, (same[0], index))));
    }
    let can_join = |(&first, &second): (&Inst, &Inst)| {
        let ((block, index), (other_block, other_index)) = (places[&first], places[&second]);
        let is_ready = |&arg: &Value| match func.def(arg) {
            Def::Result(inst) => places.get(&inst).is_none_or(|it| it.0 != block || it.1 < index),
            _ => true,
        };
        (block == other_block && index < other_index)
            && operand(func, first, Role::Left) == operand(func, second, Role::Left)
            && func.insts[second].args.iter().all(is_ready)
    };
    let are_alike = |first: &Chain, second: &Chain| {
        first.carried.is_some() == second.carried.is_some()
            && first.products.len() == second.products.len()
            && first.products.iter().zip(&second.products).all(can_join)
    };
    let mut tracks: Vec<Track> = Vec::new();
    for chain in chains {
        match tracks.last_mut() {
            Some(Track(last)) if pairs && last.len() == 1 && are_alike(&last[0], &chain) => {
                last.push(chain);
            }
            _ => tracks.push(Track(vec![chain])),
        }
    }
    tracks
}

/// Fills each batch until the panels run out, the sums are needed twice, or the block ends.
pub(super) fn steps(
    func: &Function,
    area: Area,
    tracks: &[Track],
    products: impl Iterator<Item = (Block, Inst)>,
) -> FxHashMap<Inst, Step> {
    let mut place_of = FxHashMap::default();
    for (number, track) in (0..).zip(tracks) {
        place_of.extend((0..).zip(&track.0[0].products).map(|(step, &it)| (it, (number, step))));
    }
    let mut steps: Vec<(Block, Step)> = Vec::new();
    let (mut batch, mut used) = (Batch::default(), 0);
    // The operands that the current block has fetched, and how many all blocks have.
    let (mut fetched, mut count) = (FxHashMap::<(Role, Values), u32>::default(), 0);
    for (block, product) in products {
        let Some(&(number, index)) = place_of.get(&product) else { continue };
        let track = &tracks[number as usize];
        let is_own = track.0[0].carried.is_none();
        let starts = is_own && index == 0;
        let puts_sums = starts && !track.at(0).all(|it| are_zeros(func, addends(func, it)));
        let gets_sums = is_own && index + 1 == track.steps();
        let operands: [(Role, Values); 2] = [
            (Role::Left, operand(func, product, Role::Left).into()),
            (
                Role::Right,
                track.at(index).flat_map(|it| operand(func, it, Role::Right)).copied().collect(),
            ),
        ];
        let panels = |(_, words): &(Role, Values)| (words.len() / Mma::B_WORDS) as u32;

        if let Some((previous_block, previous)) = steps.last_mut() {
            let new = operands.iter().filter(|&it| !fetched.contains_key(it));
            let is_full = used + new.map(panels).sum::<u32>() > area.panels
                || (puts_sums && batch.work.iter().any(|&(_, work)| work == Work::Load));
            if is_full || previous.gets_sums || *previous_block != block {
                (previous.batch, used) = (std::mem::take(&mut batch), 0);
            }
            if *previous_block != block {
                fetched.clear();
            }
        }

        let products = track.at(index).collect();
        let mut step = Step { products, puts_sums, gets_sums, ..Step::default() };
        let factors = operands.map(|operand| {
            *fetched.entry(operand).or_insert_with_key(|operand @ (role, words)| {
                batch.fetches.push(Fetch { role: *role, operand: count, panel: used });
                let each = if *role == Role::Left { Mma::A_WORDS } else { Mma::B_WORDS };
                step.factors.extend((used..).zip(words.chunks(each).map(Values::from)));
                (used, count) = (used + panels(operand), count + 1);
                count - 1
            })
        });
        let start = starts.then_some(if puts_sums { Work::Load } else { Work::Clear });
        let work = [start, Some(Work::Multiply(factors)), gets_sums.then_some(Work::Store)];
        batch.work.extend(work.into_iter().flatten().map(|work| (number, work)));
        steps.push((block, step));
    }
    if let Some((_, last)) = steps.last_mut() {
        last.batch = batch;
    }
    steps.into_iter().map(|(_, step)| (step.products[0], step)).collect()
}
