//! Compiling with no GPU, for `check` and `translate`.

use std::path::Path;

use anyhow::Result;
use anywarp::Explanation;
use anywarp::internal::compile::{Code, Interface, Shape, compile};
use anywarp::internal::launch::{Dims, index_unit};
use anywarp::internal::lower::{Kernel, Program};
use anywarp::internal::syntax::{Diagnostic, SourceMap};
use anywarp::internal::target::{Options, Target};

const MAX_THREADS: u128 = 1024;
const MAX_CLUSTER: u128 = 16;

#[derive(clap::Args)]
pub struct ShapeArgs {
    /// Threads in a block [default: the kernel's .reqntid or .maxntid, else 128]
    #[arg(long, value_name = "X,Y,Z", value_parser = parse_block)]
    block: Option<[u32; 3]>,
    /// Dynamic shared memory
    #[arg(long, value_name = "BYTES", default_value_t = 0)]
    #[arg(value_parser = clap::value_parser!(u32).range(..=227 << 10))]
    shared: u32,
    /// Blocks in a cluster [default: the kernel's .reqnctapercluster]
    #[arg(long, value_name = "X,Y,Z", value_parser = parse_cluster)]
    cluster: Option<[u32; 3]>,
}

/// Extents whose product is at most `limit`.
fn parse_extents(text: &str, whole: &str, limit: u128, parts: &str) -> Result<[u32; 3], String> {
    let Dims(extents) = text.parse()?;
    match (1..=limit).contains(&extents.map(u128::from).into_iter().product()) {
        true => Ok(extents),
        false => Err(format!("a {whole} has at most {limit} {parts}")),
    }
}

fn parse_block(text: &str) -> Result<[u32; 3], String> {
    parse_extents(text, "block", MAX_THREADS, "threads")
}

fn parse_cluster(text: &str) -> Result<[u32; 3], String> {
    parse_extents(text, "cluster", MAX_CLUSTER, "blocks")
}

pub struct PtxFile {
    pub sources: SourceMap,
    pub program: Program,
}

pub struct Translation {
    pub kernel: Kernel,
    pub shape: Shape,
    pub module: naga::Module,
    pub interface: Interface,
    pub explanations: Vec<Explanation>,
}

impl PtxFile {
    pub fn new(path: &Path, unit: &str) -> Result<Self> {
        let (sources, program) = index_unit(path, unit)?;
        Ok(Self { sources, program })
    }

    /// Compiles one of `program.kernel_names()` for a target that has no finishing.
    pub fn translate(
        &self,
        name: &str,
        args: &ShapeArgs,
        target: &Target,
        options: &Options,
    ) -> Result<Translation, Diagnostic> {
        let kernel = self.program.lower(&self.sources, name, target).expect("a kernel's name")?;
        let likely = Shape::before_launch(&kernel.signature, args.block);
        let shape = Shape {
            cluster: args.cluster.or(likely.cluster),
            dynamic_shared_bytes: Shape::shared_bucket(args.shared),
            ..likely
        };
        let shader = compile(&kernel, &shape, target, options)?;
        let Code::Naga(module) = shader.code else { unreachable!("the target has no finishing") };
        let explanations = shader.notes.into_iter().map(|note| Explanation {
            topic: note.topic,
            text: note.text,
            location: self.sources.locate(note.span),
        });
        let (interface, explanations) = (shader.interface, explanations.collect());
        Ok(Translation { kernel, shape, module: *module, interface, explanations })
    }
}
