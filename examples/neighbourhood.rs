//! The scores of neighbourhood attention, from a kernel for Blackwell's `tcgen05` tensor cores.

mod common;

use anyhow::Result;
use anywarp::LaunchConfig;
use clap::Parser;
use half::f16;

/// The kernel fixes every size.
const QUERIES: usize = 128;
const KEYS: usize = 1664;
const DEPTH: usize = 64;
const NEIGHBOURS: f64 = 13.0 * 13.0;
const SHARED_BYTES: u32 = 41488;

/// Counts the keys near each of 128 queries, and adds the query's scores against all 1664 keys
#[derive(Parser)]
struct Args {
    /// Use inputs of zero, which leave only the count
    #[arg(long)]
    zeros: bool,
    #[command(flatten)]
    options: common::Options,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let gpu = args.options.load(include_str!("../assets/neighbourhood/kernel.ptx"))?;

    let scale = if args.zeros { 0.0 } else { 0.5 };
    let [q, k] = [(QUERIES, 0), (KEYS, 1)].map(|(rows, seed)| {
        common::random(rows * DEPTH, seed, |rng| f16::from_f32(scale * common::normal(rng)))
    });

    let stream = &gpu.stream;
    let (device_q, device_k) = (stream.upload(&q)?, stream.upload(&k)?);
    let out = stream.alloc_zeros::<f32>(QUERIES)?;

    let unused = 0_u64;
    let config = LaunchConfig::new([1, 1, 1], [QUERIES as u32, 1, 1]);
    let time = gpu.time(
        &config.with_shared_bytes(SHARED_BYTES),
        &[&device_q, &device_k, &out, &unused, &unused],
    )?;

    common::check(&stream.download(&out)?, &reference(&q, &k), |&got, want| {
        (f64::from(got) - want).abs() <= 0.005
    })?;
    common::print_throughput(time, 2 * QUERIES * KEYS * DEPTH, "FLOP/s");
    Ok(())
}

fn reference(q: &[f16], k: &[f16]) -> Vec<f64> {
    let scores = |query: &[f16]| -> f64 {
        k.iter().zip(query.iter().cycle()).map(|(k, q)| k.to_f64() * q.to_f64()).sum()
    };
    q.chunks(DEPTH).map(|query| NEIGHBOURS + scores(query)).collect()
}
