//! How the arguments and results of a call are passed.
//!
//! A `.reg` formal is a register of its own. A `.param` formal points to the caller's variable.

use smallvec::smallvec;

use super::declaration::Declaration;
use super::scope::{Binding, Memory, Place};
use super::{Context, Result, Ty};
use crate::ir::memory::{Access, Space};
use crate::ir::{Value, Values};
use crate::syntax::Diagnostic;
use crate::syntax::ast::{Operand, OperandKind, StateSpace};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Result,
    Argument,
    /// An argument that the call also names as a result.
    OverwrittenArgument,
}

/// An operand of a call, as its formal takes it.
pub struct Passed {
    /// What the formal's variables are set to: a register's contents, or a `.param`'s address.
    pub inputs: Values,
    /// Where a register is given for a `.param`, the memory that stands in for it.
    pub temporary: Option<Memory>,
}

impl<'a> Context<'a> {
    /// Whether an operand has the size that a function declares for it.
    pub(super) fn could_pass(&mut self, operand: &Operand<'a>, declared: &Declaration) -> bool {
        let OperandKind::Name { name, selector: None } = operand.kind else {
            return declared.bytes == declared.ty.bytes().into();
        };
        match self.lookup(name) {
            Some(Binding::Memory(memory)) => [0, memory.bytes].contains(&declared.bytes),
            Some(Binding::Register(it)) => declared.bytes == (it.ty.bytes() * it.lanes).into(),
            None => true,
        }
    }

    pub(super) fn pass(
        &mut self,
        operand: &Operand<'a>,
        declared: &Declaration,
        role: Role,
    ) -> Result<Passed> {
        if !self.could_pass(operand, declared) {
            let message = format!("the function declares {} bytes here", declared.bytes);
            return Err(Diagnostic::new(operand.span, message));
        }
        if declared.space == StateSpace::Reg {
            let inputs = match role {
                Role::Result => Values::new(),
                _ => self.read_argument(operand, declared.ty, declared.lanes)?,
            };
            return Ok(Passed { inputs, temporary: None });
        }
        if let Some(mut variable) = self.parameter_variable(operand) {
            if role == Role::OverwrittenArgument {
                variable = self.copy_variable(variable, declared)?;
            }
            return Ok(Passed { inputs: smallvec![self.address_of(variable)?], temporary: None });
        }
        let temporary = self.allocate_local(declared)?;
        if role != Role::Result {
            let values = self.read_argument(operand, declared.ty, declared.lanes)?;
            self.store_variable(temporary, declared.ty, &values)?;
        }
        Ok(Passed { inputs: smallvec![self.address_of(temporary)?], temporary: Some(temporary) })
    }

    fn parameter_variable(&mut self, operand: &Operand<'a>) -> Option<Memory> {
        let OperandKind::Name { name, .. } = operand.kind else { return None };
        match self.lookup(name)? {
            Binding::Memory(
                memory @ Memory { place: Place::Local(_) | Place::Indirect { .. }, .. },
            ) => Some(memory),
            _ => None,
        }
    }

    /// The value of an argument, whether it is a `.param` variable, a register or a constant.
    pub(super) fn read_argument(
        &mut self,
        operand: &Operand<'a>,
        ty: Ty,
        lanes: u32,
    ) -> Result<Values> {
        if let Some(variable) = self.parameter_variable(operand) {
            return self.load_variable(variable, ty, lanes);
        }
        if let OperandKind::Name { name, .. } = operand.kind
            && let Some(Binding::Memory(_)) = self.lookup(name)
        {
            let message = "expected a register, a constant or a call's own `.param` variable";
            return Err(Diagnostic::new(operand.span, message));
        }
        let mut values = Values::new();
        for element in self.elements(operand, lanes as usize)?.iter() {
            values.extend(self.read_parts(element, ty)?);
        }
        Ok(values)
    }

    /// The counterpart of [`Self::read_argument`].
    pub(super) fn write_result(
        &mut self,
        operand: &Operand<'a>,
        ty: Ty,
        values: &[Value],
    ) -> Result {
        if let Some(variable) = self.parameter_variable(operand) {
            return self.store_variable(variable, ty, values);
        }
        let lanes = values.chunks(ty.parts());
        let elements = self.elements(operand, lanes.len())?;
        elements.iter().zip(lanes).try_for_each(|(it, parts)| self.write_parts(it, ty, parts))
    }

    fn copy_variable(&mut self, original: Memory, formal: &Declaration) -> Result<Memory> {
        let copy = self.allocate_local(&Declaration { bytes: original.bytes, ..*formal })?;
        let (from, to) = (self.address_of(original)?, self.address_of(copy)?);
        let step = formal.ty.bytes();
        let access = Access::weak(Space::Local, step as u8);
        for offset in (0..original.bytes as i64).step_by(step as usize) {
            let (from, to) = (self.displace(from, offset), self.displace(to, offset));
            let words = self.load(access, from);
            self.store(access, to, &words);
        }
        Ok(copy)
    }

    fn whole_variable(&mut self, variable: Memory, ty: Ty, lanes: u32) -> Result<(Access, Value)> {
        let bytes = ty.bytes() * lanes;
        if ty == Ty::Pred || variable.bytes < bytes.into() || bytes > 16 {
            return Err(self.error(format!("a parameter of this call cannot hold its {ty}")));
        }
        Ok((Access::weak(Space::Local, bytes as u8), self.address_of(variable)?))
    }

    pub(super) fn load_variable(&mut self, variable: Memory, ty: Ty, lanes: u32) -> Result<Values> {
        let (access, address) = self.whole_variable(variable, ty, lanes)?;
        let words = self.load(access, address);
        Ok(self.split_words(&words, ty, lanes as usize))
    }

    fn store_variable(&mut self, variable: Memory, ty: Ty, values: &[Value]) -> Result {
        let lanes = values.len() / ty.parts();
        let (access, address) = self.whole_variable(variable, ty, lanes as u32)?;
        let words = self.join_words(values, ty);
        self.store(access, address, &words);
        Ok(())
    }
}
