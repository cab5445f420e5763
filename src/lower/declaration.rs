//! The type, size and alignment of a declared variable.

use super::scope::{Memory, Place};
use super::texture::opaque_type;
use super::{Result, Ty};
use crate::ir::texture::Descriptor;
use crate::syntax::ast::{Initializer, Linkage, StateSpace, Variable};
use crate::syntax::{Diagnostic, Span};

/// No variable outside global memory may be larger, which keeps their offsets within 32 bits.
pub const MAX_PRIVATE_BYTES: u64 = 1 << 24;

/// The same for a module's `.global` variables.
const MAX_GLOBAL_BYTES: u64 = 1 << 36;

#[derive(Clone, Copy, Debug)]
pub struct Declaration {
    pub name: Span,
    pub space: StateSpace,
    pub ty: Ty,
    pub lanes: u32,
    /// Zero for an array of unknown size.
    pub bytes: u64,
    pub align: u32,
}

impl Declaration {
    pub fn new(variable: &Variable) -> Result<Self> {
        let error = |message: &str| Diagnostic::new(variable.name.span, message);
        let opaque = opaque_type(variable);
        let ty = match opaque {
            Some(_) => Ty::B64,
            None => Ty::parse(variable.ty.text).ok_or_else(|| {
                Diagnostic::new(variable.ty.span, format!("`.{}` is not a type", variable.ty.text))
            })?,
        };
        let (space, limit) = match variable.space {
            StateSpace::Global | StateSpace::Tex => (StateSpace::Global, MAX_GLOBAL_BYTES),
            space => (space, MAX_PRIVATE_BYTES),
        };
        if space == StateSpace::Reg && !variable.dimensions.is_empty() {
            return Err(error("a register cannot be an array"));
        }
        if space != StateSpace::Reg && variable.range.is_some() {
            return Err(error("ranges of variables are supported only for registers"));
        }
        if variable.initializer.is_some()
            && !matches!(space, StateSpace::Global | StateSpace::Const)
        {
            return Err(error("only `.global` and `.const` variables take an initialiser"));
        }
        // A module's opaque variable is a descriptor, and any other holds the address of one.
        let is_descriptor = opaque.is_some() && space == StateSpace::Global;
        if is_descriptor && !shape(variable).is_empty() {
            return Err(error("an opaque variable cannot be an array or a vector"));
        }
        let element =
            if is_descriptor { size_of::<Descriptor>() as u64 } else { ty.bytes().into() };
        let bytes = shape(variable).into_iter().fold(element, u64::saturating_mul);
        if bytes > limit {
            let limit = if limit >> 30 > 0 {
                format!("{} GiB", limit >> 30)
            } else {
                format!("{} MiB", limit >> 20)
            };
            return Err(error(&format!("this variable is larger than the limit of {limit}")));
        }
        let natural = if is_descriptor { 16 } else { ty.bytes() * variable.vector };
        let align = variable.align.unwrap_or(natural);
        check_alignment(align.into(), variable.name.span)?;
        let (name, lanes) = (variable.name.span, variable.vector);
        Ok(Self { name, space, ty, lanes, bytes, align: align.max(natural) })
    }

    /// Lays the variable out at the end of `used` bytes, and returns its offset.
    pub fn append_to(&self, used: &mut u64) -> u64 {
        let offset = used.next_multiple_of(self.align.into());
        *used = offset + self.bytes;
        offset
    }

    pub fn at(&self, place: Place) -> Memory {
        Memory { place, bytes: self.bytes, element_bytes: self.element_bytes() }
    }

    /// A shared variable that no file defines is the dynamic array.
    pub fn in_shared_memory(&self, linkage: Linkage) -> Memory {
        self.at(match linkage {
            Linkage::Extern => Place::DynamicShared { align: self.align },
            _ => Place::Shared { declaration: self.name, align: self.align },
        })
    }

    fn element_bytes(&self) -> u32 {
        self.ty.bytes() * self.lanes
    }
}

pub fn check_alignment(align: u64, span: Span) -> Result {
    if align.is_power_of_two() && align <= MAX_PRIVATE_BYTES {
        return Ok(());
    }
    Err(Diagnostic::new(span, "an alignment must be a power of two, up to 16 MiB"))
}

/// The length of each array dimension, outermost first, and then of the vector.
pub fn shape(variable: &Variable) -> Vec<u64> {
    let listed = match &variable.initializer {
        Some(Initializer::List(items)) => items.len() as u64,
        _ => 0,
    };
    let dimensions = variable.dimensions.iter().map(|length| length.unwrap_or(listed));
    dimensions.chain((variable.vector > 1).then_some(variable.vector.into())).collect()
}
