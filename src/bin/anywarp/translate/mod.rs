//! `anywarp translate`.

mod description;

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use anywarp::internal::emit::{ENTRY_POINT, write};
use anywarp::internal::finish;
use anywarp::internal::launch::{choose_entry, read_unit, write_atomically};
use anywarp::internal::target::{Finishing, Profile, Target};

use self::description::Description;
use crate::offline::{PtxFile, ShapeArgs, Translation};
use crate::run::CompileArgs;
use crate::{Status, bad_input, output};

#[derive(clap::Args)]
pub struct Args {
    /// A PTX file, or a fat binary, cubin, executable or library that holds PTX
    file: PathBuf,
    /// The language to write
    #[arg(long, value_name = "LANGUAGE")]
    to: Language,
    /// The kernel, if the file has several
    #[arg(long, value_name = "NAME")]
    entry: Option<String>,
    /// Where to write [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Where to describe, in JSON, how to launch the shader [default: the output's name plus .json]
    #[arg(long, value_name = "FILE")]
    bindings: Option<PathBuf>,
    /// The platform whose abilities the shader may use: native, apple, dx12 or minimal
    /// [default: the language's own]
    #[arg(long, value_name = "NAME")]
    profile: Option<Profile>,
    #[command(flatten)]
    shape: ShapeArgs,
    #[command(flatten)]
    compile: CompileArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
enum Language {
    Spirv,
    Msl,
    Hlsl,
    Wgsl,
}

impl Language {
    fn profile(self) -> Profile {
        match self {
            Self::Spirv => Profile::Native,
            Self::Msl => Profile::Apple,
            Self::Hlsl => Profile::Dx12,
            Self::Wgsl => Profile::Minimal,
        }
    }

    fn target(self, profile: Profile) -> Target {
        let target = profile.target();
        // WGSL has no fence, so naga writes a barrier for one.
        Target { divergent_fence: target.divergent_fence && self != Self::Wgsl, ..target }
    }

    /// The shader, and the name of its entry point.
    fn write(self, translation: &Translation) -> Result<(Vec<u8>, String), String> {
        let Translation { module, interface, .. } = translation;
        let bytes = match self {
            Self::Msl => {
                return write::msl(module, interface).map(|(text, name)| (text.into(), name));
            }
            // Asked for no extension, finishing only mends what naga writes against Vulkan's rules.
            Self::Spirv => {
                let words = finish::spirv(module, &Finishing::default())?;
                words.into_iter().flat_map(u32::to_le_bytes).collect()
            }
            Self::Hlsl => write::hlsl(module, interface)?.into(),
            Self::Wgsl => write::wgsl(module)?.into(),
        };
        Ok((bytes, ENTRY_POINT.to_owned()))
    }
}

pub fn run(args: &Args) -> Result<Status> {
    let beside_shader = || Some(args.out.as_ref()?.with_added_extension("json"));
    let bindings = args.bindings.clone().or_else(beside_shader);
    for path in args.out.iter().chain(&bindings) {
        output::protect(std::slice::from_ref(&args.file), path)?;
    }
    if args.out.is_some() && args.out == bindings {
        return Err(bad_input("the shader and its bindings need a file each"));
    }
    if args.out.is_none() && args.to == Language::Spirv && io::stdout().is_terminal() {
        return Err(bad_input("SPIR-V is binary: give -o FILE, or redirect the output"));
    }
    let mut options = args.compile.options()?.compile;
    // The description promises a workgroup for each block, and has no table of allocations.
    (options.force.teams, options.memcheck) = (false, false);
    let profile = args.profile.unwrap_or(args.to.profile());
    if profile == Profile::Apple && args.to != Language::Msl {
        return Err(bad_input("only MSL has the barriers that the profile `apple` uses"));
    }
    let file = PtxFile::new(&args.file, &read_unit(&args.file, args.entry.as_deref())?)?;
    let name = choose_entry(args.entry.as_deref(), &file.program.kernel_names())?;
    let translation = (file.translate(name, &args.shape, &args.to.target(profile), &options))
        .map_err(|error| bad_input(file.sources.render(&error)))?;
    let (bytes, entry_point) = args.to.write(&translation).map_err(|why| {
        anyhow!("cannot write `{name}` for the profile `{}`: {why}", profile.name())
    })?;
    match &args.out {
        Some(out) => write_atomically(out, |file| file.write_all(&bytes))?,
        None => output::write(&bytes)?,
    }
    if let Some(path) = &bindings {
        let description = Description::new(&file, &translation, args.to, profile, entry_point);
        let text = serde_json::to_string_pretty(&description)? + "\n";
        write_atomically(path, |file| file.write_all(text.as_bytes()))?;
    }
    Ok(Status::Done)
}
