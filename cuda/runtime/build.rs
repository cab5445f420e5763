fn main() {
    // Programs ask for symbols of these versions, and the loader lets a symbol with none serve for
    // both. Only LLD, which Rust uses on this target, takes a script besides rustc's own.
    if std::env::var("TARGET").is_ok_and(|target| target == "x86_64-unknown-linux-gnu") {
        let folder = env!("CARGO_MANIFEST_DIR");
        println!("cargo::rustc-cdylib-link-arg=-Wl,--version-script={folder}/versions.map");
    }
    println!("cargo::rerun-if-changed=versions.map");
}
