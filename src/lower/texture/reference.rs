//! The variables of opaque types, each of which holds a descriptor.

use bytemuck::Zeroable;

use crate::ir::texture::{AddressMode, Descriptor, Opaque, mode};
use crate::lower::Result;
use crate::syntax::Diagnostic;
use crate::syntax::ast::{Initializer, Literal, StateSpace, Variable};

pub fn opaque_type(variable: &Variable) -> Option<Opaque> {
    let named = Opaque::NAMED.into_iter().find(|&(name, _)| name == variable.ty.text);
    named
        .map(|(_, opaque)| opaque)
        .or((variable.space == StateSpace::Tex).then_some(Opaque::Texture))
}

/// What a reference holds until it is bound. A sampler never is, so its initialiser is all it has.
pub fn initial_descriptor(opaque: Opaque, variable: &Variable) -> Result<Descriptor> {
    let clamps = mode::ADDRESS.map(|field| mode::put(field, AddressMode::Clamp as u32));
    let mut bits: u32 = clamps.into_iter().sum();
    let fields = match &variable.initializer {
        None => &[][..],
        Some(Initializer::Fields(fields)) => fields,
        Some(_) => return Err(Diagnostic::new(variable.name.span, "expected named fields")),
    };
    for (name, value) in fields {
        let (field, choices): (u32, &[&str]) = match name.text {
            "addr_mode_0" => (mode::ADDRESS[0], &AddressMode::NAMES),
            "addr_mode_1" => (mode::ADDRESS[1], &AddressMode::NAMES),
            "addr_mode_2" => (mode::ADDRESS[2], &AddressMode::NAMES),
            "filter_mode" => (mode::LINEAR, &["nearest", "linear"]),
            "normalized_coords" => (mode::NORMALIZED, &["0", "1"]),
            "force_unnormalized_coords" => (mode::FORCE_UNNORMALIZED, &["0", "1"]),
            // These come with the memory that is bound.
            "width" | "height" | "depth" | "channel_data_type" | "channel_order" | "array_size"
            | "num_mipmap_levels" | "num_samples" | "memory_layout" => continue,
            _ => return Err(Diagnostic::new(name.span, "an opaque type has no such field")),
        };
        let word = match value {
            Initializer::Address { name, .. } => name.text.to_owned(),
            Initializer::Number(Literal::Int(number)) => number.to_string(),
            _ => String::new(),
        };
        let choice = choices.iter().position(|&choice| choice == word).ok_or_else(|| {
            Diagnostic::new(name.span, format!("the supported values are {}", choices.join(", ")))
        })?;
        bits = bits & !field | mode::put(field, choice as u32);
    }
    Ok(Descriptor { mode: bits, opaque: opaque as u32, ..Descriptor::zeroed() })
}
