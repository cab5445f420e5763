//! Seeded damage to the project's own inputs gives a result or an error, and never a panic.

mod mutate;
mod properties;

use std::fs;
use std::panic::catch_unwind;

use anyhow::{Result, anyhow, ensure};
use anywarp::internal::compile::on_large_stack;
use anywarp::internal::launch::{find, read_text};
use libtest_mimic::Trial;

use crate::{in_repository, trial};

const SEEDS: u64 = 800;
/// Longer kernels find little more, and take far longer.
const LONGEST: usize = 3000;

pub fn trials() -> Vec<Trial> {
    vec![
        trial("mutations::ptx".into(), || on_large_stack(mutated_ptx)?),
        trial("mutations::truncated_ptx".into(), truncated_ptx),
        trial("mutations::images".into(), damaged_images),
    ]
}

fn mutated_ptx() -> Result<()> {
    let paths = find(&in_repository("tests/filetests"), ".ptx")?;
    let mut texts = paths.iter().map(|path| read_text(path)).collect::<Result<Vec<_>, _>>()?;
    texts.retain(|text| text.len() <= LONGEST);
    let mut accepted = 0;
    for (seed, text) in (0..SEEDS).zip(texts.iter().cycle()) {
        let text = mutate::mutate(text, seed);
        let outcome = catch_unwind(|| properties::translates(&text));
        accepted += u64::from(outcome.map_err(|_| anyhow!("seed {seed} gave:\n{text}"))?);
    }
    ensure!((SEEDS / 5..SEEDS).contains(&accepted), "{accepted} of {SEEDS} were accepted");
    Ok(())
}

fn truncated_ptx() -> Result<()> {
    let text = read_text(&in_repository("assets/saxpy/kernel.ptx"))?;
    let body = text.find('{').expect("a body")..text.rfind('}').expect("a body");
    for end in 0..text.len() {
        ensure!(
            !(properties::parses(&text[..end]) && body.contains(&(end.max(1) - 1))),
            "at {end}"
        );
    }
    Ok(())
}

fn damaged_images() -> Result<()> {
    for name in ["saxpy.cubin", "saxpy.fatbin"] {
        let image = fs::read(in_repository("tests/images").join(name))?;
        ensure!(properties::unpacks(&image), "{name}");
        ensure!(!properties::unpacks(&image[..image.len() / 2]), "half of {name}");
        for at in 0..image.len() {
            let mut damaged = image.clone();
            damaged[at] ^= [0xff, 0x80, 1][at % 3];
            properties::unpacks(&damaged);
            properties::unpacks(&image[..at]);
        }
    }
    Ok(())
}
