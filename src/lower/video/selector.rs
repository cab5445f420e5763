//! The selectors that pick bytes and half-words out of a video instruction's operands.

use crate::ir::Value;
use crate::lower::Ty::U32;
use crate::lower::lanes::Lane;
use crate::lower::{Context, Result};
use crate::syntax::Diagnostic;
use crate::syntax::ast::{Operand, OperandKind};

/// An operand, and the lanes that a selector on it names, lowest first: `r.b31` gives 1 and 3.
pub struct Selected<'a> {
    pub operand: Operand<'a>,
    lanes: Option<Vec<Lane>>,
}

impl<'a> Selected<'a> {
    pub fn new(operand: &Operand<'a>) -> Self {
        let OperandKind::Name { name, selector: Some(selector) } = operand.kind else {
            return Self { operand: operand.clone(), lanes: None };
        };
        let lanes = [('b', 8), ('h', 16)].into_iter().find_map(|(letter, bits)| {
            let digits = selector.strip_prefix(letter).filter(|digits| !digits.is_empty())?;
            digits.chars().rev().map(|c| Some(Lane { bits, index: c.to_digit(10)? })).collect()
        });
        let selector = lanes.is_none().then_some(selector);
        Self { operand: Operand { kind: OperandKind::Name { name, selector }, ..*operand }, lanes }
    }

    fn error(&self, wanted: &str) -> Diagnostic {
        Diagnostic::new(self.operand.span, format!("expected {wanted}"))
    }

    /// The one lane of a scalar instruction's operand.
    pub fn part(&self) -> Result<Lane> {
        match self.lanes.as_deref() {
            None => Ok(Lane::WORD),
            Some(&[lane]) if lane.index < 32 / lane.bits => Ok(lane),
            Some(_) => Err(self.error("one of `.b0` to `.b3`, `.h0` and `.h1`")),
        }
    }

    /// The number in that lane, extended to a B32.
    pub fn read_part(&self, cx: &mut Context<'a>, signed: bool) -> Result<Value> {
        let word = cx.read(&self.operand, U32)?;
        Ok(self.part()?.extract(cx, word, signed))
    }

    /// What feeds each lane of a SIMD instruction: which source, and which lane of it. With no
    /// selector these are the lanes of the operand's `own` source.
    pub fn feeds(&self, bits: u32, own: usize) -> Result<Vec<(usize, Lane)>> {
        let count = 32 / bits;
        let Some(lanes) = &self.lanes else {
            return Ok(Lane::all(bits).map(|lane| (own, lane)).collect());
        };
        let is_valid = |lane: &Lane| lane.bits == bits && lane.index < 2 * count;
        if lanes.len() != count as usize || !lanes.iter().all(is_valid) {
            return Err(self.error(&format!("a selector of {count} lanes below {}", 2 * count)));
        }
        let feed =
            |lane: &Lane| ((lane.index / count) as usize, Lane { bits, index: lane.index % count });
        Ok(lanes.iter().map(feed).collect())
    }

    /// The lanes that a SIMD instruction's destination takes.
    pub fn mask(&self, bits: u32) -> Result<Vec<Lane>> {
        let all: Vec<_> = Lane::all(bits).collect();
        let Some(lanes) = &self.lanes else { return Ok(all) };
        let ascends = lanes.is_sorted_by(|low, high| low.index < high.index);
        if !ascends || !lanes.iter().all(|lane| all.contains(lane)) {
            return Err(self.error(&format!("a mask of lanes below {}, highest first", all.len())));
        }
        Ok(lanes.clone())
    }
}
