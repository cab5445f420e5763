//! `anywarp translate`.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use anywarp::emit::write;
use anywarp::launch::{choose_entry, read_unit, write_atomically};
use anywarp::target::Target;

use crate::offline::{PtxFile, ShapeArgs};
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
    #[command(flatten)]
    shape: ShapeArgs,
    #[command(flatten)]
    compile: CompileArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Language {
    Spirv,
    Msl,
    Hlsl,
    Wgsl,
}

impl Language {
    /// Metal has no f64, and naga's HLSL cannot reach its bits, so there it runs in integers.
    fn target(self) -> Target {
        Target { f64: matches!(self, Self::Spirv | Self::Wgsl), ..Target::generic() }
    }

    fn write(self, module: &naga::Module) -> Result<Vec<u8>, String> {
        Ok(match self {
            Self::Spirv => write::spirv(module)?.into_iter().flat_map(u32::to_le_bytes).collect(),
            Self::Msl => write::msl(module)?.into_bytes(),
            Self::Hlsl => write::hlsl(module)?.into_bytes(),
            Self::Wgsl => write::wgsl(module)?.into_bytes(),
        })
    }
}

pub fn run(args: &Args) -> Result<Status> {
    if let Some(out) = &args.out {
        output::protect(std::slice::from_ref(&args.file), out)?;
    } else if args.to == Language::Spirv && io::stdout().is_terminal() {
        return Err(bad_input("SPIR-V is binary: give -o FILE, or redirect the output"));
    }
    let options = args.compile.options()?.compile;
    let file = PtxFile::new(&args.file, &read_unit(&args.file, args.entry.as_deref())?)?;
    let name = choose_entry(args.entry.as_deref(), &file.program.kernel_names())?;
    let translation = file.translate(name, &args.shape, &args.to.target(), &options);
    let module = translation.map_err(|error| bad_input(file.sources.render(&error)))?.module;
    let bytes = args.to.write(&module).map_err(|why| anyhow!("cannot write `{name}`: {why}"))?;
    match &args.out {
        Some(out) => write_atomically(out, |file| file.write_all(&bytes))?,
        None => output::write(&bytes)?,
    }
    Ok(Status::Done)
}
