//! Comparisons, minima and maxima. Where a device would flush an operand, or its compiler assumes
//! that there are no NaNs, these work on the bits.

use super::Legalizer;
use crate::ir::Value;
use crate::ir::float::{FloatOp, Format, Kind, Layout, Relation};

impl Legalizer<'_> {
    pub(super) fn relate(
        &mut self,
        format: Format,
        relation: Relation,
        a: Value,
        b: Value,
    ) -> Value {
        let layout = format.layout();
        let respects_specials = self.device.respects_specials(format);
        let flushing_matters = relation != Relation::Ordered
            && !self.has_normal_constant(format, &[a, b])
            && (self.may_be_flushed(format, a) || self.may_be_flushed(format, b));
        if respects_specials && !flushing_matters {
            return self.native(format, Kind::Compare(relation), &[a, b]);
        }

        if relation != Relation::Ordered
            && let Some(holds) = self.relate_to_constant(layout, relation, a, b)
        {
            return holds;
        }

        let ordered = if respects_specials {
            self.native(format, Kind::Compare(Relation::Ordered), &[a, b])
        } else {
            let [a, b] = [a, b].map(|it| self.magnitude(layout, it));
            let larger = self.max_u(a, b);
            self.le_u(larger, layout.infinity())
        };
        if self.device.has(format) && !flushing_matters && relation != Relation::Ordered {
            let holds = self.native(format, Kind::Compare(relation), &[a, b]);
            return self.and(ordered, holds);
        }
        // Sign and magnitude become two's complement, in which the zeros are equal.
        let [a, b] = [a, b].map(|bits| {
            let sign = self.like(bits, layout.sign());
            let negative = self.sub(sign, bits);
            let is_negative = self.lt_s(bits, 0);
            self.select(is_negative, negative, bits)
        });
        let holds = match relation {
            Relation::Eq => self.eq(a, b),
            Relation::Ne => self.ne(a, b),
            Relation::Lt => self.lt_s(a, b),
            Relation::Le => self.le_s(a, b),
            Relation::Ordered => return ordered,
        };
        self.and(ordered, holds)
    }

    /// The numbers on one side of a constant are at most two ranges of integers.
    fn relate_to_constant(
        &mut self,
        layout: Layout,
        relation: Relation,
        a: Value,
        b: Value,
    ) -> Option<Value> {
        let (x, constant, asks_below) = match (self.func.as_const(a), self.func.as_const(b)) {
            (_, Some(constant)) => (a, constant, true),
            (Some(constant), None) => (b, constant, false),
            (None, None) => return None,
        };
        let (size, infinity, sign) = (constant & layout.nan(), layout.infinity(), layout.sign());
        if size > infinity {
            return Some(self.pred(false));
        }
        if matches!(relation, Relation::Eq | Relation::Ne) {
            let is_equal = match size {
                0 => self.magnitude_within(layout, x, 0..1),
                _ => self.eq(x, constant),
            };
            if relation == Relation::Eq {
                return Some(is_equal);
            }
            let (differs, is_number) =
                (self.not(is_equal), self.magnitude_within(layout, x, 0..infinity + 1));
            return Some(self.and(differs, is_number));
        }
        let mut within = |start: u64, end: u64| {
            if start == sign {
                return self.lt_s(x, end);
            }
            let offset = self.sub(x, start);
            self.lt_u(offset, end - start)
        };
        // The numbers that pass run out to the infinity of this sign.
        let outward = if asks_below { sign } else { 0 };
        let is_strict = relation == Relation::Lt;
        let spans_zero = if size == 0 { !is_strict } else { constant & sign != outward };
        if !spans_zero {
            return Some(within(outward + size + u64::from(is_strict), outward + infinity + 1));
        }
        let inward = sign - outward;
        let whole_side = within(outward, outward + infinity + 1);
        let near_side = within(inward, inward + size + u64::from(!is_strict));
        Some(self.or(whole_side, near_side))
    }

    pub(super) fn extremum(&mut self, op: FloatOp, a: Value, b: Value) -> Value {
        let (format, layout) = (op.format, op.format.layout());
        let is_exact = format == Format::F32
            && self.device.target.floats.exact_min_max
            && !self.may_be_flushed(format, a)
            && !self.may_be_flushed(format, b);
        if is_exact || (self.device.has(format) && self.device.fast_math) {
            return self.native(format, op.kind, &[a, b]);
        }
        // As signed integers floats are in order, except that two negative ones are reversed.
        let (first, second) = if op.kind == Kind::Min { (a, b) } else { (b, a) };
        let is_less = self.lt_s(first, second);
        let signs = self.and(a, b);
        let is_reversed = self.lt_s(signs, 0);
        let a_wins = self.xor(is_less, is_reversed);
        let winner = self.select(a_wins, a, b);
        let [a_is_nan, b_is_nan] = [a, b].map(|it| self.is_nan(layout, it));
        let unless_a = self.select(a_is_nan, b, winner);
        self.select(b_is_nan, a, unless_a)
    }

    pub(super) fn saturate(&mut self, format: Format, a: Value) -> Value {
        let layout = format.layout();
        // As unsigned integers, NaNs and negative numbers lie above infinity.
        let is_nonnegative = self.le_u(a, layout.infinity());
        let clamped = self.min_u(a, layout.power(0));
        self.select(is_nonnegative, clamped, 0)
    }
}
