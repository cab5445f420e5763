//! The masked softmax of an attention layer, from f16 scores to f32 probabilities.

mod common;

use anyhow::Result;
use anywarp::{Argument, LaunchConfig};
use clap::Parser;
use half::f16;
use rand::RngExt;
use rayon::prelude::*;

/// The kernel fixes the number of heads, which all share one mask.
const HEADS: usize = 28;
const SHARED_BYTES: u32 = 272;

/// Takes the softmax along the last axis of [28, QUERIES, KEYS] scores, under a random mask
#[derive(Parser)]
struct Args {
    /// Rows in each head
    #[arg(default_value_t = 1024, value_parser = clap::value_parser!(u16).range(1..))]
    queries: u16,
    /// Scores in each row
    #[arg(long, default_value_t = 2048, value_parser = clap::value_parser!(u16).range(1..))]
    keys: u16,
    #[command(flatten)]
    options: common::Options,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let (queries, keys) = (usize::from(args.queries), usize::from(args.keys));
    let rows = HEADS * queries;
    let gpu = args.options.load(include_str!("../assets/softmax/kernel.ptx"))?;

    let mask: Vec<u8> = common::random(queries * keys, 0, |rng| rng.random());
    let scores = common::random(rows * keys, 1, |rng| f16::from_f32(common::normal(rng)));

    let stream = &gpu.stream;
    let (device_mask, device_scores) = (stream.upload(&mask)?, stream.upload(&scores)?);
    let out = stream.alloc_zeros::<f32>(scores.len())?;

    // Each size is passed as two 32-bit halves.
    let (scores_offset, unused, mask_stride, batch) = (0, 0, keys, 1);
    let sizes = [scores_offset, unused, unused, queries, mask_stride, batch, keys];
    let halves = sizes.map(|size| [size as u32, (size as u64 >> 32) as u32]);
    let mut arguments: Vec<&dyn Argument> = vec![&device_mask, &device_scores, &out];
    arguments.extend(halves.as_flattened().iter().map(|half| half as &dyn Argument));

    let config = LaunchConfig::new([rows as u32, 1, 1], [1024, 1, 1]);
    let time = gpu.time(&config.with_shared_bytes(SHARED_BYTES), &arguments)?;

    // A kernel may clamp the argument of `exp`, which leaves a subnormal for a masked score.
    common::check(&stream.download(&out)?, &reference(&scores, &mask, keys), |got, want| {
        (got - want).abs() <= 1e-5 * want + f32::MIN_POSITIVE
    })?;
    let bytes = size_of_val(&mask[..]) + scores.len() * (size_of::<f16>() + size_of::<f32>());
    common::print_throughput(time, bytes, "B/s");
    Ok(())
}

fn reference(scores: &[f16], mask: &[u8], keys: usize) -> Vec<f32> {
    let mut out = vec![0.0; scores.len()];
    out.par_chunks_mut(keys).enumerate().for_each(|(row, out)| {
        let start = row * keys;
        let weights: Vec<f64> = scores[start..][..keys]
            .iter()
            .zip(&mask[start % mask.len()..])
            .map(|(score, mask)| if mask & 1 == 1 { score.to_f64().exp() } else { 0.0 })
            .collect();
        let total: f64 = weights.iter().sum();
        if total > 0.0 {
            for (out, weight) in out.iter_mut().zip(weights) {
                *out = (weight / total) as f32;
            }
        }
    });
    out
}
