//! Byte permutation.

use super::lanes::{Lane, assemble};
use super::{Context, Family, Result, Ty, typed};
use crate::ir::{Builder, Value};

pub static FAMILY: Family =
    Family { title: "Byte permutation", entries: &[typed("prmt", &[Ty::B32], prmt)] };

/// Each mode's four selectors, in the general form's notation, with the one for 0 lowest.
const MODES: &[(&str, u64)] = &[
    ("f4e", 0x6543_5432_4321_3210),
    ("b4e", 0x0123_7012_6701_5670),
    ("rc8", 0x3333_2222_1111_0000),
    ("ecl", 0x3333_3222_3211_3210),
    ("ecr", 0x3210_2210_1110_0000),
    ("rc16", 0x3232_1010_3232_1010),
];

fn prmt(cx: &mut Context, ty: Ty) -> Result {
    let mode = cx.choose(MODES);
    let d = cx.operand()?;
    let [low, high, control] = cx.sources(ty)?;
    let result = match (mode, cx.func.as_const(control)) {
        (None, Some(selector)) => fixed(cx, [low, high], selector),
        (Some(selectors), Some(which)) => fixed(cx, [low, high], selectors >> (which % 4 * 16)),
        (None, None) => general(cx, [low, high], control),
        (Some(selectors), None) => {
            let (selectors, which) = (cx.b64(selectors), cx.and(control, 3));
            let start = cx.shl(which, 4);
            let selector = cx.shr_u(selectors, start);
            let selector = cx.low(selector);
            let without_signs = cx.and(selector, 0x7777);
            general(cx, [low, high], without_signs)
        }
    };
    cx.write(d, ty, result)
}

/// Each nibble of the selector names a word (bit 2) and a byte of it (bits 0 and 1), and says
/// whether to spread that byte's sign (bit 3).
fn general(b: &mut Builder, [low, high]: [Value; 2], selector: Value) -> Value {
    assemble(b, 8, |b, lane| {
        let nibble = b.shr_u(selector, 4 * lane.index);
        let [from_high, spreads] = [4, 8].map(|bit| {
            let flag = b.and(nibble, bit);
            b.ne(flag, 0)
        });
        let (word, index) = (b.select(from_high, high, low), b.and(nibble, 3));
        let start = b.shl(index, 3);
        let byte = b.shr_u(word, start);
        let raised = b.shl(byte, 24);
        let sign = b.shr_s(raised, 31);
        b.select(spreads, sign, byte)
    })
}

/// One shift and one mask for all the bytes that move together.
fn fixed(b: &mut Builder, words: [Value; 2], selector: u64) -> Value {
    #[derive(Clone, Copy, PartialEq)]
    enum Motion {
        Up(u32),
        Down(u32),
        SignOf(u32),
    }
    let mut groups: Vec<((Value, Motion), u32)> = Vec::new();
    for lane in Lane::all(8) {
        let nibble = (selector >> (4 * lane.index)) as u32;
        let byte = nibble & 3;
        let motion = match lane.index.checked_sub(byte) {
            _ if nibble & 8 != 0 => Motion::SignOf(byte),
            Some(bytes) => Motion::Up(bytes),
            None => Motion::Down(byte - lane.index),
        };
        let source = (words[usize::from(nibble & 4 != 0)], motion);
        match groups.iter_mut().find(|group| group.0 == source) {
            Some((_, mask)) => *mask |= lane.mask(),
            None => groups.push((source, lane.mask())),
        }
    }
    let zero = b.b32(0);
    groups.into_iter().fold(zero, |result, ((word, motion), mask)| {
        let moved = match motion {
            Motion::Up(bytes) => b.shl(word, 8 * bytes),
            Motion::Down(bytes) => b.shr_u(word, 8 * bytes),
            Motion::SignOf(byte) => {
                let raised = b.shl(word, 24 - 8 * byte);
                b.shr_s(raised, 31)
            }
        };
        let part = b.and(moved, mask);
        b.or(result, part)
    })
}
