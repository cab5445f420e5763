//! What holds of any input. Each function panics where it does not, and returns whether the input
//! was accepted. The targets in `fuzz/` call these too.

use anywarp::internal::compile::{Code, Shape, compile};
use anywarp::internal::emit::write;
use anywarp::internal::image;
use anywarp::internal::lower::Program;
use anywarp::internal::syntax::{Diagnostic, SourceMap};
use anywarp::internal::target::{DirectLayout, Finishing, Options, Profile, Target};

/// Runs `work` on the text. An error must be the input's own, and show its place.
fn explained(text: &str, work: impl FnOnce(&SourceMap) -> Result<(), Diagnostic>) -> bool {
    let sources = SourceMap::new(&[("input.ptx", text)]).expect("a small input");
    let Err(error) = work(&sources) else { return true };
    let (shown, place) = (sources.render(&error), sources.locate(error.span));
    assert!(shown.contains(&format!("{place}:")) && !shown.starts_with("internal"), "{shown}");
    false
}

pub fn parses(text: &str) -> bool {
    explained(text, |sources| Program::load(sources)?.check_syntax(sources))
}

/// A kernel that is accepted must give a valid shader. The text's length picks the target.
pub fn translates(text: &str) -> bool {
    let targets =
        [Target::generic(), Profile::Dx12.target(), Profile::Minimal.target(), finished()];
    let target = &targets[text.len() % targets.len()];
    explained(text, |sources| {
        let program = Program::load(sources)?;
        program.initial_data(0);
        for name in program.kernel_names().into_iter().take(2) {
            let kernel = program.lower(sources, name, target).expect("a kernel's name")?;
            let shape = Shape::before_launch(&kernel.signature, None);
            if let Code::Naga(module) = compile(&kernel, &shape, target, &Options::default())?.code
            {
                write::spirv(&module).unwrap();
            }
        }
        Ok(())
    })
}

/// A device with native warps and matrices, on which every fast path is on.
fn finished() -> Target {
    let finishing = Finishing {
        denorm_preserve: [true; 3],
        special_value_preserve: [true; 3],
        split_fma: true,
        narrow_storage: true,
        aliased_workgroup: true,
        device_addresses: true,
        direct_matrices: [Some(DirectLayout::default()); 4],
        ..Finishing::default()
    };
    let mut target = Target::generic();
    (target.subgroup_size, target.subgroup_barrier) = (Some(32), true);
    (target.floats.f32_subnormals, target.floats.f64_subnormals) = (true, true);
    Target { finishing: Some(finishing), ..target }
}

/// An image that is accepted has a unit.
pub fn unpacks(bytes: &[u8]) -> bool {
    _ = image::length(|length| &bytes[..length.min(bytes.len())]);
    image::units(bytes, image::DEFAULT_CAPABILITY)
        .inspect(|units| assert!(!units.is_empty()))
        .is_ok()
}
