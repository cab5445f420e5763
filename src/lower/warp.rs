//! What the lanes of a warp do together.

use super::{Context, Family, Result, Ty, plain, split_pair, typed};
use crate::ir::sync::{Collective, Reduction, WARP_SIZE};
use crate::ir::{Builder, Op, Value};
use crate::syntax::ast::Operand;

pub static FAMILY: Family = Family {
    title: "Warp collectives",
    entries: &[
        typed("shfl", &[Ty::B32], shfl),
        typed("vote", &[Ty::Pred], vote),
        typed("vote.ballot", &[Ty::B32], ballot),
        typed("match.sync", &[Ty::B32, Ty::B64], match_lanes),
        typed("redux.sync", &[Ty::B32, Ty::U32, Ty::S32], redux),
        typed("redux.sync", &[Ty::F32], redux_float),
        typed("activemask", &[Ty::B32], activemask),
        plain("elect.sync", elect),
        plain("bar.warp.sync", sync),
    ],
};

const LANE_BITS: u32 = WARP_SIZE - 1;

fn collective(cx: &mut Context, collective: Collective, args: &[Value]) -> Value {
    cx.value(Op::Collective(collective), args)
}

/// The last operand of a `.sync` form. The older forms work among whichever lanes are active.
fn members(cx: &mut Context) -> Result<Value> {
    if cx.take("sync") {
        cx.source(Ty::B32)
    } else {
        Ok(collective(cx, Collective::ActiveMask, &[]))
    }
}

/// The lanes of `mask` that exist and have not exited.
fn participants(cx: &mut Context, mask: Value) -> Value {
    let always = cx.pred(true);
    collective(cx, Collective::Ballot, &[mask, always])
}

/// Writes `d` or `d|p`.
fn write_pair<'a>(cx: &mut Context<'a>, pair: &Operand<'a>, value: Value, flag: Value) -> Result {
    let (d, p) = split_pair(pair);
    cx.write(d, Ty::B32, value)?;
    p.map_or(Ok(()), |p| cx.write(p, Ty::Pred, flag))
}

#[derive(Clone, Copy, PartialEq)]
enum Shuffle {
    Up,
    Down,
    Butterfly,
    Index,
}

fn shfl(cx: &mut Context, ty: Ty) -> Result {
    use Shuffle::*;
    let mode = cx.require(&[("up", Up), ("down", Down), ("bfly", Butterfly), ("idx", Index)])?;
    let d = cx.operand()?;
    let [a, b, c] = cx.sources(ty)?;
    let mask = members(cx)?;

    let (lane, b) = (cx.lane(), cx.and(b, LANE_BITS));
    let segment_bits = cx.shr_u(c, 8);
    let segment_bits = cx.and(segment_bits, LANE_BITS);
    let inner_bits = cx.xor(segment_bits, LANE_BITS);
    let first = cx.and(lane, segment_bits);
    let mut in_segment = |lane| {
        let inner = cx.and(lane, inner_bits);
        cx.or(first, inner)
    };
    let (bound, indexed) = (in_segment(c), in_segment(b));
    let source = match mode {
        Up => cx.sub(lane, b),
        Down => cx.add(lane, b),
        Butterfly => cx.xor(lane, b),
        Index => indexed,
    };
    let in_range = if mode == Up { cx.ge_s(source, bound) } else { cx.le_u(source, bound) };
    let source = cx.select(in_range, source, lane);
    let value = collective(cx, Collective::Shuffle, &[mask, a, source]);
    write_pair(cx, d, value, in_range)
}

fn ballot(cx: &mut Context, ty: Ty) -> Result {
    let d = cx.operand()?;
    let (predicate, mask) = (cx.source(Ty::Pred)?, members(cx)?);
    let votes = collective(cx, Collective::Ballot, &[mask, predicate]);
    cx.write(d, ty, votes)
}

fn vote(cx: &mut Context, ty: Ty) -> Result {
    let mode = cx.require(&["all", "any", "uni"].map(|mode| (mode, mode)))?;
    let d = cx.operand()?;
    let (ayes, mask) = (cx.source(ty)?, members(cx)?);
    let noes = cx.not(ayes);
    let mut nobody = |predicate| {
        let votes = collective(cx, Collective::Ballot, &[mask, predicate]);
        cx.eq(votes, 0)
    };
    let result = match mode {
        "all" => nobody(noes),
        "any" => {
            let none = nobody(ayes);
            cx.not(none)
        }
        _ => {
            let (all, none) = (nobody(noes), nobody(ayes));
            cx.or(all, none)
        }
    };
    cx.write(d, ty, result)
}

fn match_lanes(cx: &mut Context, ty: Ty) -> Result {
    let all = cx.require(&[("any", false), ("all", true)])?;
    let d = cx.operand()?;
    let (a, mask) = (cx.source(ty)?, cx.source(Ty::B32)?);
    let peers = cx.join_words(&[a], ty).into_iter().fold(mask, |peers, word| {
        let same = collective(cx, Collective::Match, &[mask, word]);
        cx.and(peers, same)
    });
    if !all {
        return cx.write(d, Ty::B32, peers);
    }
    let everyone = participants(cx, mask);
    let agree = cx.eq(peers, everyone);
    let result = cx.select(agree, everyone, 0);
    write_pair(cx, d, result, agree)
}

fn redux(cx: &mut Context, ty: Ty) -> Result {
    use Reduction::*;
    let reduction = cx.require(match ty {
        Ty::U32 => &[("add", Add), ("min", MinU), ("max", MaxU)],
        Ty::S32 => &[("add", Add), ("min", MinS), ("max", MaxS)],
        _ => &[("and", And), ("or", Or), ("xor", Xor)],
    })?;
    let d = cx.operand()?;
    let [a, mask] = cx.sources(ty)?;
    let result = collective(cx, Collective::Reduce(reduction), &[mask, a]);
    cx.write(d, ty, result)
}

/// Reduces integers that sort as the floats do, with NaN at the end that makes it win or lose.
fn redux_float(cx: &mut Context, ty: Ty) -> Result {
    const MAGNITUDE: u32 = 0x7fff_ffff;
    const INFINITY: u32 = 0x7f80_0000;
    /// Turns a float into its key, and back.
    fn flip(cx: &mut Context, bits: Value) -> Value {
        let sign = cx.shr_s(bits, 31);
        let flips = cx.and(sign, MAGNITUDE);
        cx.xor(bits, flips)
    }
    let reduction = cx.require(&[("min", Reduction::MinS), ("max", Reduction::MaxS)])?;
    let (absolute, nan_wins) = (cx.take("abs"), cx.take("NaN"));
    let d = cx.operand()?;
    let (a, mask) = (cx.source(ty)?, cx.source(Ty::B32)?);
    let nan_key = if nan_wins == (reduction == Reduction::MaxS) { i32::MAX } else { i32::MIN };
    let magnitude = cx.and(a, MAGNITUDE);
    let is_number = cx.le_u(magnitude, INFINITY);
    let key = if absolute { magnitude } else { flip(cx, a) };
    let key = cx.select(is_number, key, nan_key);
    let best = collective(cx, Collective::Reduce(reduction), &[mask, key]);
    let (is_number, number) = (cx.ne(best, nan_key), flip(cx, best));
    let result = cx.select(is_number, number, MAGNITUDE);
    cx.write(d, ty, result)
}

fn activemask(cx: &mut Context, ty: Ty) -> Result {
    let d = cx.operand()?;
    let active = collective(cx, Collective::ActiveMask, &[]);
    cx.write(d, ty, active)
}

/// Elects the lowest lane.
fn elect(cx: &mut Context) -> Result {
    let d = cx.operand()?;
    let mask = cx.source(Ty::B32)?;
    let everyone = participants(cx, mask);
    let reversed = cx.reverse_bits(everyone);
    let (leader, lane) = (cx.leading_zeros(reversed), cx.lane());
    let is_leader = cx.eq(lane, leader);
    write_pair(cx, d, leader, is_leader)
}

/// Waits for all 32 lanes, and orders their accesses.
pub fn sync_whole_warp(b: &mut Builder) {
    let everyone = b.b32(u32::MAX);
    b.inst(Op::Collective(Collective::Sync), &[everyone]);
}

fn sync(cx: &mut Context) -> Result {
    let mask = cx.source(Ty::B32)?;
    cx.inst(Op::Collective(Collective::Sync), &[mask]);
    Ok(())
}
