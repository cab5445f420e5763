//! The middle end, with one pass in each file.

pub mod dead;
pub mod facts;
pub mod fold;
pub mod params;
pub mod reducible;
mod replacements;
pub mod ssa;
