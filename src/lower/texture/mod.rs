//! Textures and surfaces, as loads and stores of the heap. See [`crate::ir::texture`].

mod descriptor;
mod fetch;
mod footprint;
mod level;
mod query;
mod reference;
mod sample;
mod surface;

pub(super) use reference::{initial_descriptor, opaque_type};

use self::descriptor::Handle;
use super::scope::{Binding, Place};
use super::{Context, Family, Result, Ty, plain, typed};
use crate::ir::memory::{Access, Space};
use crate::ir::texture::{Descriptor, Geometry};
use crate::ir::{Routine, Type, Value};
use crate::syntax::Diagnostic;
use crate::syntax::ast::{Operand, OperandKind};

const SURFACE_TYPES: &[Ty] = &[Ty::B8, Ty::B16, Ty::B32, Ty::B64];

pub static FAMILY: Family = Family {
    title: "Textures and surfaces",
    entries: &[
        typed("tex", &[Ty::S32, Ty::F32], fetch::tex),
        typed("tld4", &[Ty::F32], fetch::tld4),
        typed("txq", &[Ty::B32], query::txq),
        typed("suq", &[Ty::B32], query::suq),
        plain("istypep", query::istypep),
        typed("suld.b", SURFACE_TYPES, surface::load),
        typed("sust.b", SURFACE_TYPES, surface::store),
        typed("sust.p", &[Ty::B32], surface::store_texel),
        typed("sured.b", &[Ty::B32, Ty::U32, Ty::U64, Ty::S32, Ty::S64], surface::reduce),
        typed("sured.p", &[Ty::B32, Ty::B64], surface::reduce_texel),
    ],
};

const GEOMETRIES: [(&str, Geometry); 7] = [
    ("1d", Geometry::Line),
    ("2d", Geometry::Plane),
    ("3d", Geometry::Volume),
    ("a1d", Geometry::Lines),
    ("a2d", Geometry::Planes),
    ("cube", Geometry::Cube),
    ("acube", Geometry::Cubes),
];

/// The operand `[object, sampler, coordinates]`.
struct Site {
    geometry: Geometry,
    object: Handle,
    sampler: Option<Handle>,
    /// Zero unless the geometry has layers.
    layer: Value,
    /// Along each axis and then zeros, or for a cube a direction.
    coordinates: [Value; 3],
}

/// A function in `shaders/texture`, all of whose parameters and results are B32s.
const fn routine(name: &'static str, params: usize, results: usize) -> Routine {
    const WORDS: &[Type] = &[Type::B32; 16];
    Routine { name, params: WORDS.split_at(params).0, results: WORDS.split_at(results).0 }
}

/// The numbers that make a coordinate or a gradient.
fn dimensions(geometry: Geometry) -> usize {
    if geometry.is_cube() { 3 } else { geometry.axes() }
}

impl<'a> Context<'a> {
    fn take_site(&mut self, geometry: Geometry, ty: Ty) -> Result<Site> {
        let operand = self.operand()?;
        let (object, sampler, vector) = match &operand.kind {
            OperandKind::Coordinates(parts) if parts.len() == 2 => (&parts[0], None, &parts[1]),
            OperandKind::Coordinates(parts) if parts.len() == 3 => {
                (&parts[0], Some(&parts[1]), &parts[2])
            }
            _ => return Err(Diagnostic::new(operand.span, "expected `[object, coordinates]`")),
        };
        let first = usize::from(geometry.is_layered());
        let elements = self.leading_elements(vector, first + dimensions(geometry))?;
        Ok(Site {
            geometry,
            object: self.handle(object)?,
            sampler: sampler.map(|sampler| self.handle(sampler)).transpose()?,
            layer: if first == 1 { self.read(&elements[0], Ty::U32)? } else { self.b32(0) },
            coordinates: self.read_padded(&elements[first..], ty)?,
        })
    }

    /// Up to three elements, and then zeros.
    fn read_padded(&mut self, elements: &[Operand<'a>], ty: Ty) -> Result<[Value; 3]> {
        let mut values = [self.b32(0); 3];
        for (value, element) in values.iter_mut().zip(elements) {
            *value = self.read(element, ty)?;
        }
        Ok(values)
    }

    /// The first `count` elements of a vector, which may be padded with others.
    fn leading_elements(&mut self, vector: &Operand<'a>, count: usize) -> Result<Vec<Operand<'a>>> {
        let lanes = self.lanes(vector).unwrap_or(1).max(count);
        let mut elements = self.elements(vector, lanes)?.into_owned();
        elements.truncate(count);
        Ok(elements)
    }

    /// The descriptor that a reference is, or that a register or a parameter points to.
    fn handle(&mut self, operand: &Operand<'a>) -> Result<Handle> {
        let refuse = || Diagnostic::new(operand.span, "expected a texture, a sampler or a surface");
        let name = match operand.kind {
            OperandKind::Name { name, selector: None } => name,
            OperandKind::Address { base: Some(name), offset: 0 } => name.text,
            _ => return Err(refuse()),
        };
        let Some(Binding::Memory(memory)) = self.lookup(name) else {
            let kind = OperandKind::Name { name, selector: None };
            return self.read(&Operand { span: operand.span, kind }, Ty::U64).map(Handle);
        };
        let address = self.address_of(memory)?;
        let space = match (memory.place, memory.bytes as usize) {
            (Place::Global(_), bytes) if bytes == size_of::<Descriptor>() => {
                return Ok(Handle(address));
            }
            (Place::Parameter(_), 8) => Space::Param,
            (Place::Local(_) | Place::Indirect { .. }, 8) => Space::Local,
            _ => return Err(refuse()),
        };
        let words = self.load(Access::weak(space, 8), address);
        Ok(Handle(self.pack(words[0], words[1])))
    }
}
