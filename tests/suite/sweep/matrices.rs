//! Matrix forms against the manual's formulas, worked out on the host: those that need a newer GPU
//! than the recording's, and a loop in each tier.

use anyhow::{Context, Result, bail, ensure};
use anywarp::internal::compile::{Code, Shape, compile};
use anywarp::internal::conform::sweep::{Form, ROWS, batch};
use anywarp::internal::launch::{Anywarp, index_unit};
use anywarp::internal::target::{MatrixUnit, Target};
use anywarp::{Device, LaunchConfig};
use libtest_mimic::Trial;

use crate::devices::{self, Configuration};
use crate::trial;

const FRAGMENTS: &str = "{a0_b32, a1_b32, a2_b32, a3_b32}, {b0_b32, b1_b32}";
const SUMS: &str = "{c0_xf32, c1_xf32, c2_xf32, c3_xf32}";
const RESULTS: &str = "{d0_f32, d1_f32, d2_f32, d3_f32}";
const FILL: &str = "st.shared.v4.b32 [%shared], {e0_b32, e1_b32, e2_b32, e3_b32}";

pub fn trials() -> Vec<Trial> {
    let mut trials = Vec::new();
    for (a, b) in [("e3m2", "e2m3"), ("e2m1", "e3m2"), ("e2m3", "e2m1")] {
        trials.push(trial(format!("matrices::small_floats::{a}_{b}"), move || small_floats(a, b)));
    }
    let scaled = [("mxf8f6f4", 1, "ue8m0"), ("mxf4", 2, "ue8m0"), ("mxf4nvf4", 4, "ue4m3")];
    for (kind, blocks, scale) in scaled {
        trials.push(trial(format!("matrices::scaled::{kind}"), move || {
            block_scaled(kind, blocks, scale)
        }));
    }
    for (lines, bits) in [(16, 8), (16, 6), (8, 6), (8, 4)] {
        trials.push(trial(format!("matrices::ldmatrix::m{lines}_b{bits}"), move || {
            load_bytes(lines, bits)
        }));
    }
    trials.push(trial("matrices::stmatrix".to_owned(), store_bytes));
    trials.push(trial("matrices::tiers::metal".to_owned(), for_metal));
    let tiers = [
        ("default", &devices::DEFAULT),
        ("no-finish", &devices::NO_FINISH),
        ("scheduler", &devices::SCHEDULER),
        ("shuffle", &devices::SHUFFLE),
        ("emulated", &devices::EMULATED),
        ("unknown-subgroups", &devices::UNKNOWN_SUBGROUPS),
    ];
    for (name, configuration) in tiers {
        trials.push(trial(format!("matrices::tiers::{name}"), move || in_loop(configuration)));
    }
    trials
}

/// One warp's registers, by name and lane.
struct Warp<'a> {
    columns: &'a [(&'a str, Vec<u64>)],
    first_row: usize,
}

impl Warp<'_> {
    /// `bits` bits from bit `start` of the registers `{role}0`, `{role}1` and so on.
    fn field(&self, role: char, lane: usize, start: usize, bits: usize) -> u32 {
        let word = |index: usize| {
            let name = format!("{role}{index}_");
            let column = self.columns.iter().find(|it| it.0.starts_with(&name));
            column.map_or(0, |it| it.1[self.first_row + lane])
        };
        ((word(start / 32) | word(start / 32 + 1) << 32) >> (start % 32) & ((1 << bits) - 1)) as u32
    }

    /// A's element `(row, inner)`, in the layout of `m16n8kK`.
    fn a(&self, bits: usize, row: usize, inner: usize) -> u32 {
        let word = inner * bits / 32;
        let register = word / 4 * 2 + row / 8;
        self.field('a', row % 8 * 4 + word % 4, 32 * register + inner * bits % 32, bits)
    }

    fn b(&self, bits: usize, inner: usize, column: usize) -> u32 {
        let word = inner * bits / 32;
        self.field('b', column * 4 + word % 4, word / 4 * 32 + inner * bits % 32, bits)
    }

    /// A lane's result, given the sum of the products for each row and column.
    fn sum(&self, lane: usize, index: usize, products: impl Fn(usize, usize) -> f32) -> u32 {
        let addend = f32::from_bits(self.field('c', lane, 32 * index, 32));
        (addend + products(lane / 4 + index / 2 * 8, lane % 4 * 2 + index % 2)).to_bits()
    }
}

/// Runs a form. `expected` gives each lane's results, by number.
fn check(
    device: &Device,
    text: String,
    expected: impl Fn(&Warp, usize, usize) -> u32,
) -> Result<()> {
    let form = Form::new("", &text);
    let columns: Vec<_> =
        form.operands().into_iter().filter_map(|it| Some((it.name, it.values()?))).collect();
    let results = batch::run(&Anywarp::new(device), std::slice::from_ref(&form))?.concat();
    // Every fifth warp is enough to meet each warp of a block, and each kind of operand.
    for (at, &got) in
        results.iter().enumerate().filter(|(at, _)| (at % ROWS / 32).is_multiple_of(5))
    {
        let (index, row) = (at / ROWS, at % ROWS);
        let want = expected(&Warp { columns: &columns, first_row: row / 32 * 32 }, row % 32, index);
        ensure!(got == u64::from(want), "result {index} of row {row} is {got:#x}, not {want:#x}");
    }
    Ok(())
}

/// The value of a float such as `e2m1`, which is not a NaN.
fn decode(format: &str, bits: u32) -> f32 {
    let [exponent_bits, fraction_bits] = [1, 3].map(|at| u32::from(format.as_bytes()[at] - b'0'));
    let (exponent, fraction) =
        ((bits >> fraction_bits) % (1 << exponent_bits), bits % (1 << fraction_bits));
    let significand = if exponent == 0 { fraction } else { fraction + (1 << fraction_bits) };
    let power = exponent.max(1) as i32 + 1 - (1 << (exponent_bits - 1)) - fraction_bits as i32;
    let sign = if bits >> (exponent_bits + fraction_bits) & 1 == 1 { -1.0 } else { 1.0 };
    sign * significand as f32 * 2f32.powi(power)
}

fn decode_byte(format: &str, byte: u32) -> f32 {
    decode(format, if format == "e2m1" { byte >> 2 } else { byte })
}

fn small_floats(a: &str, b: &str) -> Result<()> {
    let head = format!("mma.sync.aligned.m16n8k32.row.col.kind::f8f6f4.f32.{a}.{b}.f32");
    check(
        &devices::DEFAULT.device()?,
        format!("{head} {RESULTS}, {FRAGMENTS}, {SUMS}"),
        |warp, lane, index| {
            warp.sum(lane, index, |row, column| {
                (0..32)
                    .map(|k| {
                        decode_byte(a, warp.a(8, row, k)) * decode_byte(b, warp.b(8, k, column))
                    })
                    .sum()
            })
        },
    )
}

fn block_scaled(kind: &str, blocks: usize, scale: &str) -> Result<()> {
    // Scales near one keep the sums exact.
    let (kept, set) = if scale == "ue8m0" { (0x03, 0x7c) } else { (0x0c, 0x30) };
    let (bits, first_byte) = (if blocks == 1 { 8 } else { 4 }, 4 - blocks);
    let depth = 256 / bits;
    let near_one = |index| {
        let [kept, set] = [kept, set].map(|byte: u32| byte * 0x0101_0101);
        format!("lop3.b32 t{index}_b32, e{index}_b32, {kept}, {set}, 0xea")
    };
    let text = format!(
        "{}; {}; mma.sync.aligned.m16n8k{depth}.row.col.kind::{kind}.block_scale.scale_vec::{blocks}X\
         .f32.e2m1.e2m1.f32.{scale} {RESULTS}, {FRAGMENTS}, {SUMS}, \
         t0_b32, {{{first_byte}, 1}}, t1_b32, {{0, 3}}",
        near_one(0),
        near_one(1),
    );
    check(&devices::DEFAULT.device()?, text, |warp, lane, index| {
        let factor = |lane, byte: usize| {
            let bits = warp.field('e', lane, 8 * byte, 8) & kept | set;
            if scale == "ue8m0" { 2f32.powi(bits as i32 - 127) } else { decode("e4m3", bits) }
        };
        let value = |element| {
            if bits == 8 { decode_byte("e2m1", element) } else { decode("e2m1", element) }
        };
        warp.sum(lane, index, |row, column| {
            let term = |k: usize| {
                let block = k * blocks / depth;
                let left = value(warp.a(bits, row, k))
                    * factor(row % 8 * 4 + 2 + row / 8, first_byte + block);
                left * value(warp.b(bits, k, column)) * factor(column * 4 + 3, 4 + block)
            };
            (0..depth).map(term).sum()
        })
    })
}

fn word_of(byte: impl Fn(usize) -> u32) -> u32 {
    (0..4).map(|index| byte(index) << (8 * index)).sum()
}

/// No barrier stands between the lanes' stores and their `ldmatrix`.
fn load_bytes(lines: usize, bits: usize) -> Result<()> {
    let shape = if lines == 16 { "m16n16.x2.trans" } else { "m8n16.x4" };
    let format =
        if bits == 8 { "b8".to_owned() } else { format!("b8x16.b{bits}x16_p{}", 128 - 16 * bits) };
    let text = format!(
        "{FILL}; ldmatrix.sync.aligned.{shape}.shared.{format} {{d0_b32, d1_b32, d2_b32, d3_b32}}, [%shared]"
    );
    check(&devices::DEFAULT.device()?, text, |warp, lane, register| {
        word_of(|index| {
            let (quad, along) = (lane / 4, lane % 4 * 4 + index);
            let (row, column) = match lines {
                16 => (register / 2 * 16 + along, register % 2 * 8 + quad),
                _ => (register * 8 + quad, along),
            };
            warp.field('e', row, column * bits, bits)
        })
    })
}

fn store_bytes() -> Result<()> {
    let text = "stmatrix.sync.aligned.m16n8.x4.trans.shared.b8 [%shared], {e0_b32, e1_b32, e2_b32, e3_b32}; \
                ld.shared.v4.b32 {d0_b32, d1_b32, d2_b32, d3_b32}, [%shared]";
    check(&devices::DEFAULT.device()?, text.to_owned(), |warp, lane, word| {
        word_of(|index| {
            let (matrix, column, row) = (lane / 8, lane % 8, 4 * word + index);
            warp.field(
                'e',
                row % 8 * 4 + column / 2,
                32 * matrix + 8 * (row / 8 * 2 + column % 2),
                8,
            )
        })
    })
}

/// Two products in each of three or four trips, and then one more.
fn looping() -> String {
    let product = format!(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {RESULTS}, {}, {RESULTS}",
        FRAGMENTS.replace("b32", "xf16")
    );
    let start: String =
        (0..4).map(|index| format!("mov.b32 d{index}_f32, c{index}_xf32; ")).collect();
    format!(
        "{start} and.b32 t_b32, %block, 1; AGAIN: {product}; {product}; sub.s32 t_b32, t_b32, 1; \
         setp.gt.s32 t_pred, t_b32, -3; @t_pred bra AGAIN; {product}"
    )
}

/// No test has an Apple GPU, but the staged tier can be written for one.
fn for_metal() -> Result<()> {
    let (ptx, _) = batch::kernel(&[Form::new("", &looping())]);
    let (sources, program) = index_unit("loop.ptx".as_ref(), &ptx)?;
    let target = Target {
        matrix_unit: Some(MatrixUnit { side: 8, widest_subgroup: 64 }),
        int64_atomics: false,
        ..Target::generic()
    };
    let kernel = program.lower(&sources, "sweep", &target).context("no kernel")??;
    let shape = Shape::before_launch(&kernel.signature, Some([128, 1, 1]));
    let shader = compile(&kernel, &shape, &target, &Default::default())?;
    let Code::Naga(module) = shader.code else {
        bail!("the shader was finished");
    };
    let (text, _) = anywarp::internal::emit::write::msl(&module, &shader.interface)
        .map_err(anyhow::Error::msg)?;
    ensure!(text.contains("simdgroup_multiply_accumulate"), "{text}");
    Ok(())
}

fn in_loop(configuration: &Configuration) -> Result<()> {
    let (device, text) = (configuration.device()?, looping());
    check(&device, text.clone(), |warp, lane, index| {
        let half = |bits: u32| half::f16::from_bits(bits as u16).to_f32();
        let count = (7 + warp.first_row / 128 % 2 * 2) as f32;
        warp.sum(lane, index, |row, column| {
            count
                * (0..16)
                    .map(|k| half(warp.a(16, row, k)) * half(warp.b(16, k, column)))
                    .sum::<f32>()
        })
    })?;

    let (ptx, _) = batch::kernel(&[Form::new("", &text)]);
    let kernel = device.load_module("loop.ptx", &ptx)?.kernel("sweep")?;
    let notes = kernel.explain(&LaunchConfig::new([2, 1, 1], [128, 1, 1]))?;
    let tiers: Vec<_> =
        notes.iter().filter(|it| it.topic == "matrix tier").map(|it| it.text.as_str()).collect();
    let force = configuration.name.parse().unwrap_or_default();
    let offered = device.target().matrix_tiers(&force).map_err(anyhow::Error::msg)?;
    let is_told = match tiers[..] {
        [tier, kept] => {
            offered.staged.is_some() && tier.starts_with("staged") && kept.contains("across a loop")
        }
        ["direct, for f16"] => offered.direct_types().next() == Some("f16"),
        ["shuffle, for f16"] => offered.staged.is_none(),
        _ => false,
    };
    ensure!(is_told, "the explanation gives these tiers: {tiers:?}");
    Ok(())
}
