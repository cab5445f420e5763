//! What the drop-in libraries share: statuses, structures, and how a function is exported.

mod export;
mod pointer;
mod status;
mod texture;
mod types;

pub use export::*;
pub use pointer::{In, Out, Text};
pub use status::{Description, Result, Status};
pub use texture::*;
pub use types::*;

/// Tells the user what a status alone would not, and returns that status.
pub fn complain(status: Status, message: impl std::fmt::Display) -> Status {
    eprintln!("anywarp: {message}");
    status
}

/// Refuses a feature, and says so.
pub fn unsupported<T>(feature: impl std::fmt::Display) -> Result<T> {
    Err(complain(Status::NOT_SUPPORTED, format_args!("{feature} is not supported")))
}
