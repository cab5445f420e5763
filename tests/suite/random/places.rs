//! Kernels that do nothing but arithmetic on a thread's place, to test what teams infer from it.

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::frame::Kernel;

const STATEMENTS: usize = 40;
const SOURCES: &[&str] = &["%tid.x", "%tid.y", "%ctaid.x", "%laneid", "%warpid"];
const NUMBERS: &[i64] =
    &[1, 2, 3, 4, 7, 8, 12, 31, 32, 63, 64, 96, 100, -1, -2, -4, -33, -64, 0x7fff_fffe, 1 << 30];

/// `D` is the result, `A` and `B` are earlier ones, `N` is a number and `S` a shift. Each `;` ends
/// an instruction, and `L` is a label.
const TEMPLATES: &[&str] = &[
    "add.s32 D, A, B",
    "sub.s32 D, A, B",
    "add.s32 D, A, N",
    "sub.s32 D, N, A",
    "mul.lo.s32 D, A, N",
    "and.b32 D, A, N",
    "or.b32 D, A, N",
    "xor.b32 D, A, N",
    "or.b32 D, A, B",
    "shl.b32 D, A, S",
    "shr.u32 D, A, S",
    "shr.s32 D, A, S",
    "cvt.s64.s32 %w, A; add.s64 %w, %w, N; mov.b64 {%t, D}, %w; add.s32 D, D, %t",
    "mul.wide.u32 %w, A, 4; shr.u64 %w, %w, 3; cvt.u32.u64 D, %w",
    "setp.lt.s32 %p, A, N; selp.b32 D, A, B, %p",
    "setp.le.u32 %p, A, N; selp.b32 D, A, B, %p",
    "setp.gt.s32 %p, A, B; selp.b32 D, A, N, %p",
    "mov.b32 D, A; setp.ge.u32 %p, B, N; @%p bra L; div.u32 D, A, 3; L: xor.b32 D, D, 1",
    "mov.b32 D, A; mov.b32 %t, 0; L: add.s32 D, D, B; add.s32 %t, %t, 1; \
     setp.lt.u32 %p, %t, 3; @%p bra L",
];
const ALONE: &[&str] = &["mov.b32 D, A; setp.eq.u32 %p, A, N; @%p ret"];
const TOGETHER: &[&str] = &[
    "shfl.sync.bfly.b32 D, A, 5, 31, -1",
    "st.shared.b32 [%own], A; bar.sync 0; ld.shared.b32 D, [%other]; bar.sync 0",
];

/// Odd seeds give kernels whose threads work together.
pub fn kernel(seed: u64) -> Kernel {
    let rng = &mut Xoshiro256PlusPlus::seed_from_u64(seed);
    let [width, height] = *[[128, 1], [64, 2], [16, 8], [24, 8], [96, 4]].choose(rng).unwrap();
    let (threads, blocks) = (width * height, rng.random_range(1..10));
    let templates = [TEMPLATES, if seed % 2 == 1 { TOGETHER } else { ALONE }].concat();
    let mut body = String::new();
    for index in 0..STATEMENTS {
        let template = match SOURCES.get(index) {
            Some(source) => format!("mov.b32 D, {source}"),
            None if index == SOURCES.len() => "mov.b32 D, %place".to_owned(),
            None => templates.choose(rng).unwrap().to_string(),
        };
        for letter in template.chars() {
            body += &match letter {
                'D' => format!("%r{index}"),
                'A' | 'B' => format!("%r{}", rng.random_range(0..index)),
                'N' => NUMBERS.choose(rng).unwrap().to_string(),
                'S' => [1, 2, 3, 5, 6, 25, 30].choose(rng).unwrap().to_string(),
                'L' => format!("label{index}"),
                _ => letter.to_string(),
            };
        }
        body += &format!(";\n    mad.lo.s32 %hash, %hash, 31, %r{index};\n    ");
    }
    let ptx = format!(
        ".entry places(.param .u64 out)
{{
    .reg .b32 %r<{STATEMENTS}>, %t, %hash, %index, %place, %own, %other;
    .reg .b64 %w, %out;
    .reg .pred %p;
    .shared .align 4 .b32 words[{threads}];
    mov.b32 %index, %tid.y; mov.b32 %t, %tid.x; mad.lo.s32 %index, %index, {width}, %t;
    mov.b32 %place, %ctaid.x; mad.lo.s32 %place, %place, {threads}, %index;
    mov.b32 %t, words; mad.lo.s32 %own, %index, 4, %t;
    sub.s32 %other, {threads} - 1, %index; mad.lo.s32 %other, %other, 4, %t;
    {body}
    ld.param.u64 %out, [out]; mad.wide.u32 %out, %place, 4, %out;
    st.global.b32 [%out], %hash;
}}
"
    );
    let launch = format!(
        "ptx = 'kernel.ptx'\ngrid = {blocks}\nblock = [{width}, {height}]\n\
         args = [{{ buffer = 'out' }}]\nbuffers.out.dtype = 'u32'\nbuffers.out.shape = [{}]\n",
        threads * blocks
    );
    Kernel { ptx, launch }
}
