//! An HDR picture made from formulas: a low sun over three ridges and a lake.

use rayon::prelude::*;

/// Linear red, green and blue, with no upper limit.
pub type Colour = [f32; 3];

/// Places are in image heights: right from the centre, and up from the shore.
const SUN: (f32, f32) = (0.3, 0.3);
const SUN_RADIUS: f32 = 0.045;
/// The share of the image that the lake fills.
const LAKE: f32 = 0.3;

/// Each ridge's mean height and colour, nearest first.
const RIDGES: [(f32, Colour); 3] =
    [(0.05, [0.012, 0.014, 0.03]), (0.12, [0.05, 0.035, 0.08]), (0.19, [0.2, 0.09, 0.15])];

/// The pixels, row by row from the top.
pub fn render(width: u32, height: u32) -> Vec<Colour> {
    let pixel = |index: u32| {
        let x = ((index % width) as f32 - width as f32 / 2.0) / height as f32;
        let y = 1.0 - LAKE - (index / width) as f32 / height as f32;
        if y >= 0.0 { land_or_sky(x, y) } else { lake(x, -y) }
    };
    (0..width * height).into_par_iter().map(pixel).collect()
}

fn lake(x: f32, depth: f32) -> Colour {
    let ripple = 0.08 * depth * (12.0 / (depth + 0.05) + 2.0 * (9.0 * x).sin()).sin();
    land_or_sky(x + ripple, 1.3 * depth + ripple).map(|channel| 0.4 * channel)
}

fn land_or_sky(x: f32, y: f32) -> Colour {
    let ridge = RIDGES.iter().find(|(mean, _)| y < mean + outline(x + 40.0 * mean));
    ridge.map_or_else(|| sky(x, y), |&(_, colour)| colour)
}

fn outline(x: f32) -> f32 {
    [4.0, 9.0, 23.0, 53.0, 131.0].map(|pitch: f32| 0.1 * (pitch * x).sin() / pitch).iter().sum()
}

fn sky(x: f32, y: f32) -> Colour {
    const HORIZON: Colour = [2.4, 0.6, 0.15];
    const ZENITH: Colour = [0.03, 0.07, 0.28];
    const SUNLIGHT: Colour = [1.0, 0.75, 0.4];

    let distance = (x - SUN.0).hypot(y - SUN.1);
    let sun = if distance < SUN_RADIUS { 40.0 } else { 3.0 * (-14.0 * distance).exp() };
    let haze = (-6.0 * y).exp();
    std::array::from_fn(|c| ZENITH[c] + HORIZON[c] * haze + SUNLIGHT[c] * sun)
}
