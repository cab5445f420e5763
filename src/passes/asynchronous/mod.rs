//! Asynchronous copies and the barriers that track them, on devices that have neither.

pub mod copies;
pub mod mbarriers;
