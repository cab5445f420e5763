fn main() {
    // Programs ask for symbols by version. Only LLD, which Rust uses on this target, takes a
    // version script besides rustc's own.
    if std::env::var("TARGET").is_ok_and(|target| target == "x86_64-unknown-linux-gnu") {
        let folder = env!("CARGO_MANIFEST_DIR");
        println!("cargo::rustc-cfg=versioned_symbols");
        println!("cargo::rustc-cdylib-link-arg=-Wl,--version-script={folder}/versions.map");
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libcudart.so.13");
    }
    println!("cargo::rerun-if-changed=versions.map");
}
