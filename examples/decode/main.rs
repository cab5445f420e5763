//! Lossless decompression of a model's bf16 weights, whose exponents are Huffman-coded.

#[path = "../common/mod.rs"]
mod common;
mod encoder;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use anywarp::LaunchConfig;
use clap::Parser;
use encoder::{BLOCK_THREADS, Encoded};
use half::bf16;

const KERNEL: &str = include_str!("../../assets/decode/kernel.ptx");
/// The standard deviation that transformers' weights start with.
const SPREAD: f32 = 0.02;

/// Compresses normally distributed weights on the host, and decodes them on the GPU
#[derive(Parser)]
struct Args {
    /// How many weights
    #[arg(default_value_t = 64_000_000, value_parser = clap::value_parser!(u32).range(1..=1 << 30))]
    weights: u32,
    /// Write the kernel, its data and a launch.toml into this folder, and run nothing
    #[arg(long, value_name = "DIR")]
    write_case: Option<PathBuf>,
    #[command(flatten)]
    options: common::Options,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let draw = |rng: &mut _| bf16::from_f32(SPREAD * common::normal(rng));
    let weights = common::random(args.weights as usize, 0, draw);
    let encoded = Encoded::new(&weights)?;
    println!("{:.2} bits a weight", 8.0 * encoded.total_bytes() as f64 / weights.len() as f64);

    match &args.write_case {
        Some(folder) => write_case(folder, &args.options.read_ptx(KERNEL)?, &encoded, &weights)
            .with_context(|| format!("cannot write a case in {}", folder.display())),
        None => run(&args.options.load(KERNEL)?, &encoded, &weights),
    }
}

fn launch_config(encoded: &Encoded) -> LaunchConfig {
    LaunchConfig::new([encoded.blocks() as u32, 1, 1], [BLOCK_THREADS as u32, 1, 1])
        .with_shared_bytes(encoded.shared_bytes())
}

fn run(gpu: &common::Gpu, encoded: &Encoded, weights: &[bf16]) -> Result<()> {
    let stream = &gpu.stream;
    let out = stream.alloc_zeros::<bf16>(weights.len())?;
    let time = gpu.time(
        &launch_config(encoded),
        &[
            &stream.upload(encoded.luts.as_flattened())?,
            &stream.upload(&encoded.codes)?,
            &stream.upload(&encoded.sign_mantissa)?,
            &stream.upload(&encoded.positions)?,
            &stream.upload(&encoded.gaps)?,
            &out,
            &(encoded.luts.len() as u32),
            &(encoded.codes.len() as u32),
            &(weights.len() as u32),
        ],
    )?;
    common::check(&stream.download(&out)?, weights, |got, want| got.to_bits() == want.to_bits())?;
    common::print_throughput(time, size_of_val(weights), "B/s decoded");
    Ok(())
}

fn write_case(folder: &Path, ptx: &str, encoded: &Encoded, weights: &[bf16]) -> Result<()> {
    fs::create_dir_all(folder)?;
    fs::write(folder.join("kernel.ptx"), ptx)?;
    for (name, bytes) in [
        ("luts.npy", encoded.luts.as_flattened()),
        ("codes.npy", &encoded.codes),
        ("sign_mantissa.npy", &encoded.sign_mantissa),
        ("gaps.npy", &encoded.gaps),
    ] {
        npyz::to_file_1d(folder.join(name), bytes)?;
    }
    npyz::to_file_1d(folder.join("positions.npy"), &encoded.positions)?;
    npyz::to_file_1d(folder.join("weights.expected.npy"), weights.iter().map(|w| w.to_bits()))?;

    let LaunchConfig { grid, block, shared_bytes, .. } = launch_config(encoded);
    let launch = format!(
        include_str!("launch.toml.in"),
        grid = grid,
        block = block,
        shared = shared_bytes,
        luts = encoded.luts.len(),
        bytes = encoded.codes.len(),
        weights = weights.len(),
    );
    Ok(fs::write(folder.join("launch.toml"), launch)?)
}
