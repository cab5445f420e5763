//! A half-precision matrix product on tensor cores: `out = a * w^T + bias`.

mod common;

use anyhow::Result;
use anywarp::LaunchConfig;
use clap::Parser;
use half::f16;
use half::slice::HalfFloatSliceExt;
use rayon::prelude::*;

/// The kernel fixes `w` at `N` rows of `K`.
const N: usize = 1024;
const K: usize = 768;
const BLOCK_ROWS: usize = 128;
const BLOCK_COLUMNS: usize = 32;

/// Multiplies a [ROWS, 768] matrix by a [768, 1024] one with mma.sync
#[derive(Parser)]
struct Args {
    /// Rows of the product, rounded up to a multiple of 128
    #[arg(default_value_t = 16384, value_parser = clap::value_parser!(u32).range(1..=1 << 20))]
    rows: u32,
    #[command(flatten)]
    options: common::Options,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let rows = (args.rows as usize).next_multiple_of(BLOCK_ROWS);
    let gpu = args.options.load(include_str!("../assets/matmul/kernel.ptx"))?;

    let matrix =
        |count, seed| common::random(count, seed, |rng| f16::from_f32(common::normal(rng)));
    let (a, w, bias) = (matrix(rows * K, 0), matrix(N * K, 1), matrix(N, 2));

    let stream = &gpu.stream;
    let out = stream.alloc_zeros::<f16>(rows * N)?;
    let grid = [(N / BLOCK_COLUMNS) as u32, (rows / BLOCK_ROWS) as u32, 1];
    let time = gpu.time(
        &LaunchConfig::new(grid, [32, 2, 1]),
        &[&out, &stream.upload(&a)?, &stream.upload(&w)?, &stream.upload(&bias)?],
    )?;

    // The kernel rounds to f16 twice, before and after adding the bias. Each is off by at most
    // 2^-11 of its result, and the first result may be the larger by a bias.
    common::check(&stream.download(&out)?, &reference(&a, &w, &bias), |got, want| {
        (got.to_f32() - want).abs() <= 1e-3 * want.abs() + 4e-3
    })?;
    common::print_throughput(time, 2 * rows * N * K, "FLOP/s");
    Ok(())
}

fn reference(a: &[f16], w: &[f16], bias: &[f16]) -> Vec<f32> {
    // With `w` transposed, the inner loop runs along a row of the output and vectorises.
    let transposed: Vec<f32> = (0..K * N).map(|i| w[i % N * K + i / N].to_f32()).collect();
    let mut out = bias.to_f32_vec().repeat(a.len() / K);
    out.par_chunks_mut(N).zip(a.par_chunks(K)).for_each(|(sums, row)| {
        for (factor, weights) in row.to_f32_vec().into_iter().zip(transposed.chunks(N)) {
            for (sum, weight) in sums.iter_mut().zip(weights) {
                *sum += factor * weight;
            }
        }
    });
    out
}
