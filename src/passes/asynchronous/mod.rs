//! Asynchronous copies, the barriers that track them, and clusters, on devices that have none.

pub mod bulk;
pub mod clusters;
pub mod copies;
pub mod elections;
mod expression;
pub mod idle_barriers;
pub mod mbarriers;
mod overlap;
mod queue;
pub mod requests;
mod tile;
