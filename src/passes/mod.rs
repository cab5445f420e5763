//! The middle end, with one pass in each file.

pub mod branches;
pub mod dead;
pub mod facts;
pub mod fold;
pub mod locals;
pub mod merge_stores;
pub mod narrow;
pub mod optimize;
pub mod params;
pub mod reducible;
mod replacements;
pub mod simplify;
pub mod spaces;
pub mod ssa;
