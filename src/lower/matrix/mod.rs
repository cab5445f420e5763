//! Matrix instructions, all in terms of [`Product`](crate::ir::matrix::Product) and so of one primitive.

mod form;
mod mma;
mod quad_pairs;

use self::form::Form;
use super::{Context, Family, Result, Ty, plain};
use crate::ir::matrix::Element;

pub static FAMILY: Family = Family {
    title: "Warp matrices",
    entries: &[
        plain("mma", mma::dense),
        plain("mma.sp", mma::sparse),
        plain("mma.sp::ordered_metadata", mma::sparse),
    ],
};

/// The type of the registers that hold such elements.
fn register_type(element: Element) -> Ty {
    match element {
        Element::F64 => Ty::F64,
        Element::F32 => Ty::F32,
        _ => Ty::B32,
    }
}
