//! Hashes the sources, so that the disk cache never serves what another build compiled.

use std::hash::{DefaultHasher, Hash, Hasher};

fn main() -> std::io::Result<()> {
    let mut hasher = DefaultHasher::new();
    for root in ["Cargo.toml", "shaders", "src"] {
        println!("cargo::rerun-if-changed={root}");
        for entry in walkdir::WalkDir::new(root).sort_by_file_name() {
            let entry = entry?;
            if entry.file_type().is_file() {
                std::fs::read(entry.path())?.hash(&mut hasher);
            }
        }
    }
    println!("cargo::rustc-env=ANYWARP_SOURCE_HASH={:016x}", hasher.finish());
    Ok(())
}
