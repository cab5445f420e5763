//! The last step of denoising an HDR image, written as an OptiX ray-generation program.
//!
//! A denoiser works on tone-mapped colours. The kernel undoes that curve and keeps the darker of
//! the result and the noisy image, which removes fireflies and never adds light. Here the clean
//! scene, put through the curve on the host, stands in for the denoiser's output.

#[path = "../common/mod.rs"]
mod common;
mod scene;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use anywarp::LaunchConfig;
use bytemuck::{Pod, Zeroable};
use clap::Parser;
use half::f16;
use rayon::prelude::*;
use scene::Colour;

const BLOCK: [u32; 3] = [16, 8, 1];
const GAMMA: f32 = 2.2;
const MODE_RESTORE: u32 = 2;

/// Removes fireflies from an HDR scene, and writes before.png and after.png
#[derive(Parser)]
struct Args {
    /// Height of the 16:9 image, rounded up to whole blocks of 16x8 pixels
    #[arg(default_value_t = 2160, value_parser = clap::value_parser!(u32).range(1..=16384))]
    height: u32,
    /// Where to write the images
    #[arg(long, value_name = "DIR", default_value = "target/raygen")]
    out: PathBuf,
    #[command(flatten)]
    options: common::Options,
}

/// The kernel has no parameters. It reads this from the constant `cs`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Settings {
    image: u64,
    source: u64,
    unused: u64,
    width: u32,
    mode: u32,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let grid = [(args.height * 16 / 9).div_ceil(BLOCK[0]), args.height.div_ceil(BLOCK[1]), 1];
    let (width, height) = (grid[0] * BLOCK[0], grid[1] * BLOCK[1]);
    let gpu = args.options.load(include_str!("../../assets/raygen/kernel.ptx"))?;

    let clean = scene::render(width, height);
    let denoised: Vec<_> = clean.par_iter().map(|&colour| opaque(tone_curve(colour))).collect();
    let before = add_fireflies(&clean);

    let stream = &gpu.stream;
    let (image, source) = (stream.upload(&before)?, stream.upload(&denoised)?);
    let settings = Settings {
        image: image.address(),
        source: source.address(),
        unused: 0,
        width,
        mode: MODE_RESTORE,
    };
    stream.write(&[settings], &gpu.module.variable("cs")?.cast()?)?;
    let time = gpu.time(&LaunchConfig::new(grid, BLOCK), &[])?;
    let after = stream.download(&image)?;

    // No pixel of `before` is darker than the scene, so the scene itself must come back, to within
    // one step of f16.
    common::check(&after, &clean, |got, &want| {
        got.iter().zip(opaque(want)).all(|(got, want)| (got.to_f32() - want).abs() <= 1e-3 * want)
    })?;
    common::print_throughput(time, after.len(), "pixel/s");

    for (name, pixels) in [("before.png", &before), ("after.png", &after)] {
        let path = args.out.join(name);
        write_png(&path, pixels, width, height)
            .with_context(|| format!("cannot write {}", path.display()))?;
        println!("wrote {}", path.display());
    }
    Ok(())
}

fn opaque([red, green, blue]: Colour) -> [f32; 4] {
    [red, green, blue, 1.0]
}

fn brightest(colour: Colour) -> f32 {
    colour.into_iter().fold(0.0, f32::max)
}

/// Reinhard's curve and a display's gamma, which bring any colour between 0 and 1.
fn displayed(colour: Colour) -> Colour {
    colour.map(|channel| (channel / (1.0 + brightest(colour))).powf(GAMMA.recip()))
}

/// The curve that the kernel undoes.
fn tone_curve(colour: Colour) -> Colour {
    let negative = displayed(colour).map(|channel| 1.0 - channel);
    negative.map(|channel| channel / (1.0 - brightest(negative)))
}

/// A path tracer's noise: most pixels are nearly right, and a few are far too bright.
fn add_fireflies(clean: &[Colour]) -> Vec<[f16; 4]> {
    let gains = common::random(clean.len(), 0, |rng| 1.0 + (common::normal(rng) / 1.8).powi(12));
    let noisy =
        clean.par_iter().zip(gains).map(|(colour, gain)| colour.map(|c| c * gain.min(100.0)));
    noisy.map(|colour| opaque(colour).map(f16::from_f32)).collect()
}

fn write_png(path: &Path, pixels: &[[f16; 4]], width: u32, height: u32) -> Result<()> {
    let bytes: Vec<u8> = pixels
        .par_iter()
        .flat_map_iter(|&[red, green, blue, _]| displayed([red, green, blue].map(f16::to_f32)))
        .map(|channel| (channel * 255.0).round() as u8)
        .collect();
    path.parent().map(fs::create_dir_all).transpose()?;
    Ok(image::save_buffer(path, &bytes, width, height, image::ColorType::Rgb8)?)
}
