//! MSL, which is C++: clang checks its types against the declarations in `tests/back_ends/metal`.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use anywarp::internal::launch::Launch;
use regex_lite::Regex;

use super::engine::{list, number};
use super::{Translated, check_nesting, succeeds};
use crate::in_repository;

const BUFFER_SLOTS: usize = 31;
const THREADGROUP_BYTES: usize = 32 << 10;

fn clang(file: &Path) -> Result<()> {
    let mut clang = Command::new("clang++");
    clang.args(["-fsyntax-only", "-x", "c++", "-std=c++14", "-nostdinc", "-ferror-limit=3"]);
    clang.args(["-Xclang", "-cl-single-precision-constant", "-Xclang", "-fnative-half-type"]);
    clang.args(["-flax-vector-conversions=none", "-Wno-unknown-attributes", "-I"]);
    succeeds(clang.arg(in_repository("tests/back_ends/metal")).arg(file))
}

pub fn compiles(launch: &Launch) -> Result<()> {
    let translated = Translated::new(launch, "msl")?;
    let source = fs::read_to_string(&translated.shader)?;
    check_nesting(&source)?;

    let mut is_taken = [false; BUFFER_SLOTS];
    for found in Regex::new(r"\[\[buffer\((\d+)\)\]\]")?.captures_iter(&source) {
        let slot: usize = found[1].parse()?;
        ensure!(is_taken.get(slot) == Some(&false), "buffer {slot} is taken, or does not exist");
        is_taken[slot] = true;
    }
    let variables = list(&translated.description["workgroup_variables"]);
    let bytes: usize = variables.iter().map(number).sum();
    ensure!(bytes <= THREADGROUP_BYTES, "it takes {bytes} bytes of threadgroup memory");
    let arguments = Regex::new(r"(?m)^[, ] threadgroup ")?.find_iter(&source).count();
    ensure!(arguments == variables.len(), "{arguments} threadgroup arguments for {variables:?}");
    clang(&translated.shader)
}

pub fn shim_rejects_errors() -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    let compile = |statement: &str| {
        let arguments = "device metal::atomic_uint& a, device uint& u, metal::float2 v";
        let kernel = format!("kernel void k({arguments}) {{ {statement}; }}");
        fs::write(&file, format!("#include <metal_stdlib>\nusing metal::uint;\n{kernel}"))?;
        clang(file.path())
    };
    compile("u = metal::min(as_type<uint>(v.x), 1u)")?;
    for (statement, complaint) in [
        ("u = v", "incompatible type"),
        ("u = as_type<uint>(v)", "of the same size"),
        ("u = metal::min(u, 1)", "ambiguous"),
        ("u = a", "incompatible type"),
        ("metal::atomic_load_explicit(&u, metal::memory_order_relaxed)", "no matching function"),
        ("threadgroup uint* p = &u", "cannot initialize"),
        ("double d", "metal_has_no_double"),
    ] {
        let error = compile(statement).err().map(|error| error.to_string()).unwrap_or_default();
        ensure!(error.contains(complaint), "`{statement}` gave: {error}");
    }
    Ok(())
}
