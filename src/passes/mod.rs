//! The middle end, with one pass in each file.
