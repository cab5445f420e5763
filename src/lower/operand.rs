//! Reads and writes operands as values of an instruction's type.
//!
//! A value narrower than 32 bits lies zero-extended in a B32: reads give it so, and writes make it
//! so. The `relaxed` forms are for `ld`, `st` and `cvt`, whose registers may be wider than the type.

use std::borrow::Cow;

use cranelift_entity::packed_option::ReservedValue;
use smallvec::smallvec;

use super::scope::{Binding, Register};
use super::{Context, Result, Ty};
use crate::ir::{Type, Value, Values};
use crate::syntax::Diagnostic;
use crate::syntax::ast::{Literal, Operand, OperandKind};

const LANES: [&str; 4] = ["x", "y", "z", "w"];
const COLOUR_LANES: [&str; 4] = ["r", "g", "b", "a"];

/// How a register's width must compare with the instruction's type.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fit {
    Exact,
    AtLeast,
}

/// The two sides of `d|p`, or the operand alone.
pub fn split_pair<'o, 'a>(operand: &'o Operand<'a>) -> (&'o Operand<'a>, Option<&'o Operand<'a>>) {
    match &operand.kind {
        OperandKind::Pair(pair) => (&pair[0], Some(&pair[1])),
        _ => (operand, None),
    }
}

/// The value of an operand that must be an integer constant.
pub fn immediate(operand: &Operand) -> Result<u64> {
    match operand.kind {
        OperandKind::Literal(Literal::Int(value)) => Ok(value),
        _ => Err(Diagnostic::new(operand.span, "expected an integer constant")),
    }
}

/// The lane of a vector that a selector names.
pub(super) fn lane_of(selector: &str) -> Option<usize> {
    [LANES, COLOUR_LANES].iter().find_map(|names| names.iter().position(|&name| name == selector))
}

/// `a` for `{a}`.
fn unwrapped<'o, 'a>(operand: &'o Operand<'a>) -> &'o Operand<'a> {
    match &operand.kind {
        OperandKind::Vector(elements) if elements.len() == 1 => &elements[0],
        _ => operand,
    }
}

impl<'a> Context<'a> {
    /// Takes the next operand and reads it.
    pub fn source(&mut self, ty: Ty) -> Result<Value> {
        let operand = self.operand()?;
        self.read(operand, ty)
    }

    /// Takes the next `N` operands and reads them.
    pub fn sources<const N: usize>(&mut self, ty: Ty) -> Result<[Value; N]> {
        let mut values = [Value::reserved_value(); N];
        for value in &mut values {
            *value = self.source(ty)?;
        }
        Ok(values)
    }

    /// Reads a register, literal, special register, address or `!p` of at most 64 bits.
    pub fn read(&mut self, operand: &Operand<'a>, ty: Ty) -> Result<Value> {
        self.read_fitting(operand, ty, Fit::Exact)
    }

    /// [`Self::read`], taking the low bits of a wider register.
    pub fn read_relaxed(&mut self, operand: &Operand<'a>, ty: Ty) -> Result<Value> {
        self.read_fitting(operand, ty, Fit::AtLeast)
    }

    /// Writes the low bits of `value` to a register of at most 64 bits, or to `_`.
    pub fn write(&mut self, operand: &Operand<'a>, ty: Ty, value: Value) -> Result {
        self.write_fitting(operand, ty, value, Fit::Exact)
    }

    /// [`Self::write`], extending into a wider register as the type's sign says.
    pub fn write_relaxed(&mut self, operand: &Operand<'a>, ty: Ty, value: Value) -> Result {
        self.write_fitting(operand, ty, value, Fit::AtLeast)
    }

    /// The `count` scalars of `{a, b}` or of a vector register, to be read or written one by one.
    pub fn elements<'o>(
        &mut self,
        operand: &'o Operand<'a>,
        count: usize,
    ) -> Result<Cow<'o, [Operand<'a>]>> {
        let span = operand.span;
        match operand.kind {
            _ if count == 1 => Ok(std::slice::from_ref(operand).into()),
            OperandKind::Vector(ref elements) if elements.len() == count => Ok(elements.into()),
            OperandKind::Sink => Ok(vec![operand.clone(); count].into()),
            OperandKind::Name { name, selector: None }
                if count <= LANES.len() && self.lanes(operand).is_none_or(|n| n == count) =>
            {
                let lane = |lane| OperandKind::Name { name, selector: Some(lane) };
                Ok(LANES[..count].iter().map(|name| Operand { span, kind: lane(name) }).collect())
            }
            _ => Err(Diagnostic::new(span, format!("expected a vector of {count} elements"))),
        }
    }

    /// The number of elements in `{a, b}` or in a whole register.
    pub(super) fn lanes(&mut self, operand: &Operand<'a>) -> Option<usize> {
        match operand.kind {
            OperandKind::Vector(ref elements) => Some(elements.len()),
            OperandKind::Name { name, selector: None } => Some(self.register(name)?.lanes as usize),
            _ => None,
        }
    }

    /// Reads each of an operand's [`Self::elements`].
    pub fn read_vector(&mut self, operand: &Operand<'a>, ty: Ty, count: usize) -> Result<Values> {
        self.elements(operand, count)?.iter().map(|element| self.read(element, ty)).collect()
    }

    /// Writes each of an operand's [`Self::elements`].
    pub fn write_vector(&mut self, operand: &Operand<'a>, ty: Ty, values: &[Value]) -> Result {
        let elements = self.elements(operand, values.len())?;
        elements.iter().zip(values).try_for_each(|(element, &value)| self.write(element, ty, value))
    }

    /// Reads an operand of any type: one value, or for `.b128` two, lowest first.
    pub fn read_parts(&mut self, operand: &Operand<'a>, ty: Ty) -> Result<Values> {
        if ty != Ty::B128 {
            return Ok(smallvec![self.read(operand, ty)?]);
        }
        if let OperandKind::Literal(Literal::Int(low)) = operand.kind {
            return Ok(smallvec![self.b64(low), self.b64(0)]);
        }
        let register = self.fitting_register(unwrapped(operand), ty, Fit::Exact)?;
        Ok(register.vars().map(|var| self.contents_of(var)).collect())
    }

    /// The counterpart of [`Self::read_parts`].
    pub fn write_parts(&mut self, operand: &Operand<'a>, ty: Ty, parts: &[Value]) -> Result {
        if ty != Ty::B128 || operand.kind == OperandKind::Sink {
            return self.write(operand, ty, parts[0]);
        }
        let register = self.fitting_register(unwrapped(operand), ty, Fit::Exact)?;
        register.vars().zip(parts).for_each(|(var, &part)| self.assign(var, part));
        Ok(())
    }

    /// Fills the B32 that holds a narrow value with its sign, if its type is signed.
    pub fn extend(&mut self, value: Value, ty: Ty) -> Value {
        if !ty.is_signed() || ty.bits() >= 32 {
            return value;
        }
        let raised = self.shl(value, 32 - ty.bits());
        self.shr_s(raised, 32 - ty.bits())
    }

    /// The low bits of an integer of either width, zero-extended as a value of type `ty`.
    pub fn resize(&mut self, value: Value, ty: Ty) -> Value {
        let value = match (self.ty(value), ty.ir()) {
            (Type::B64, Type::B32) => self.low(value),
            (Type::B32, Type::B64) => self.zero_extend(value),
            _ => value,
        };
        if ty.bits() < ty.ir().bits() { self.and(value, ty.mask()) } else { value }
    }

    pub(super) fn register(&mut self, name: &'a str) -> Option<Register> {
        match self.lookup(name)? {
            Binding::Register(register) => Some(register),
            Binding::Memory(_) => None,
        }
    }

    fn read_fitting(&mut self, operand: &Operand<'a>, ty: Ty, fit: Fit) -> Result<Value> {
        let Operand { span, kind } = unwrapped(operand);
        let mismatch = || Diagnostic::new(*span, format!("expected a value of type {ty}"));
        match *kind {
            OperandKind::Literal(literal) => {
                let bits = ty.literal(literal).ok_or_else(mismatch)?;
                Ok(self.func.constant(ty.ir(), bits))
            }
            OperandKind::Not(ref predicate) if ty == Ty::Pred => {
                let value = self.read(predicate, ty)?;
                Ok(self.not(value))
            }
            OperandKind::Name { name, .. } if let Some(whole) = self.register(name) => {
                let register = self.fit_register(unwrapped(operand), Some(whole), ty, fit)?;
                let value = self.contents_of(register.var());
                Ok(if register.ty.bits() > ty.bits() { self.resize(value, ty) } else { value })
            }
            OperandKind::Name { .. } | OperandKind::Offset { .. } | OperandKind::Element { .. } => {
                let value = self.symbol_value(unwrapped(operand))?;
                let fits = (self.ty(value) == Type::Pred) == (ty == Ty::Pred);
                fits.then(|| self.resize(value, ty)).ok_or_else(mismatch)
            }
            _ => Err(mismatch()),
        }
    }

    fn write_fitting(&mut self, operand: &Operand<'a>, ty: Ty, value: Value, fit: Fit) -> Result {
        let operand = unwrapped(operand);
        if operand.kind == OperandKind::Sink {
            return Ok(());
        }
        let register = self.fitting_register(operand, ty, fit)?;
        let mut value = self.resize(value, ty);
        if register.ty.bits() > ty.bits() {
            value = self.extend(value, ty);
            if ty.is_signed() && ty.ir() != register.ty.ir() {
                value = self.sign_extend(value);
            }
            value = self.resize(value, register.ty);
        }
        self.assign(register.var(), value);
        if let Some(upper) = register.vars().nth(1) {
            let fill = if ty.is_signed() { self.shr_s(value, 63) } else { self.b64(0) };
            self.assign(upper, fill);
        }
        Ok(())
    }

    /// The scalar register that an operand names, checked against the instruction's type.
    fn fitting_register(&mut self, operand: &Operand<'a>, ty: Ty, fit: Fit) -> Result<Register> {
        let whole = match operand.kind {
            OperandKind::Name { name, .. } => self.register(name),
            _ => None,
        };
        self.fit_register(operand, whole, ty, fit)
    }

    /// The same, given what the operand's name stands for.
    fn fit_register(
        &self,
        operand: &Operand<'a>,
        whole: Option<Register>,
        ty: Ty,
        fit: Fit,
    ) -> Result<Register> {
        let error = |message: String| Diagnostic::new(operand.span, message);
        let OperandKind::Name { name, selector } = operand.kind else {
            return Err(error("expected a register".into()));
        };
        let whole = whole.ok_or_else(|| error(format!("`{name}` is not a declared register")))?;
        let register = match (selector, whole.lanes as usize) {
            (None, 1) => whole,
            (None, _) => return Err(error(format!("`{name}` is a vector, not a scalar"))),
            (Some(selector), lanes) => {
                let lane = lane_of(selector).filter(|&lane| lanes > 1 && lane < lanes);
                whole.lane(lane.ok_or_else(|| error(format!("`{name}` has no `.{selector}`")))?)
            }
        };
        let wider = fit == Fit::AtLeast && ty != Ty::Pred && register.ty.bits() > ty.bits();
        // ptxas lets some of these pass in a vector.
        let mixes = register.ty.clashes_with(ty) && self.spells_out(ty, operand);
        if mixes || (register.ty.bits() != ty.bits() && !wider) {
            let declared = register.ty;
            return Err(error(format!("`{name}` is a {declared} register, but {ty} is needed")));
        }
        Ok(register)
    }
}
