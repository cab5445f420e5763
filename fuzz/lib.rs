//! What the fuzz targets share with the seeded tests.

#[path = "../tests/suite/mutations/mutate.rs"]
pub mod mutate;
#[path = "../tests/suite/mutations/properties.rs"]
pub mod properties;
