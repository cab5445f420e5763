//! Rewrites PTX that we accept, and NVIDIA's driver does not, into PTX that means the same.

use regex_lite::{Captures, Regex};

const HEADER: &str = ".version 8.0\n.target sm_80\n.address_size 64\n";
const DYNAMIC_SHARED: &str = "__dynamic_shared_memory__";

pub fn adapt(ptx: &str) -> String {
    complete_fragment(replace_optix_calls(ptx))
}

/// Gives text with no `.version` a header and its dynamic shared array.
fn complete_fragment(ptx: String) -> String {
    if ptx.lines().any(|line| line.trim_start().starts_with(".version")) {
        return ptx;
    }
    let mentions = |line: &str| line.contains(DYNAMIC_SHARED);
    if mentions(&ptx) && !ptx.lines().any(|line| mentions(line) && line.contains(".extern")) {
        return format!("{HEADER}.extern .shared .align 16 .b8 {DYNAMIC_SHARED}[];\n{ptx}");
    }
    format!("{HEADER}{ptx}")
}

/// Computes OptiX's launch index and dimensions, which only OptiX can link, from the grid.
fn replace_optix_calls(ptx: &str) -> String {
    const CALL: &str = r"call\s*\(\s*(%?\w+)\s*\)\s*,\s*_optix_get_launch_(index|dimension)_([xyz])\s*,\s*\(\s*\)\s*;";
    let replacement = |call: &Captures<'_>| {
        let (result, axis) = (&call[1], &call[3]);
        let (blocks, thread) = match &call[2] {
            "index" => ("ctaid", format!("%tid.{axis}")),
            _ => ("nctaid", "0".to_owned()),
        };
        format!(
            "{{ .reg .u32 $b, $n, $t; mov.u32 $b, %{blocks}.{axis}; mov.u32 $n, %ntid.{axis}; \
             mov.u32 $t, {thread}; mad.lo.u32 {result}, $b, $n, $t; }}"
        )
    };
    Regex::new(CALL).expect("the pattern is valid").replace_all(ptx, replacement).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_fragments_get_a_header() {
        assert_eq!(adapt("// k\n .version 7.0\n"), "// k\n .version 7.0\n");
        assert_eq!(adapt(".entry k() {}"), format!("{HEADER}.entry k() {{}}"));
        let declarations = |ptx| adapt(ptx).matches(".extern .shared").count();
        assert_eq!(declarations("mov.u32 %r1, __dynamic_shared_memory__;"), 1);
        assert_eq!(declarations(".extern .shared .b8 __dynamic_shared_memory__[];"), 1);
    }

    #[test]
    fn optix_launch_indices_come_from_the_grid() {
        assert_eq!(
            replace_optix_calls("call (%r2), _optix_get_launch_index_y, ();"),
            "{ .reg .u32 $b, $n, $t; mov.u32 $b, %ctaid.y; mov.u32 $n, %ntid.y; \
             mov.u32 $t, %tid.y; mad.lo.u32 %r2, $b, $n, $t; }"
        );
    }
}
