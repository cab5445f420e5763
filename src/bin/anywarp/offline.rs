//! Compiling with no GPU, for `check` and `translate`.

use std::path::Path;

use anyhow::Result;
use anywarp::Explanation;
use anywarp::compile::{Code, Shape, compile};
use anywarp::ir::heap::HeapShape;
use anywarp::launch::{Dims, read_text};
use anywarp::lower::Program;
use anywarp::syntax::{Diagnostic, SourceMap};
use anywarp::target::{Options, Target};

use crate::bad_input;

const DEFAULT_BLOCK: [u32; 3] = [128, 1, 1];

#[derive(clap::Args)]
pub struct ShapeArgs {
    /// Threads in a block [default: the kernel's .reqntid or .maxntid, else 128]
    #[arg(long, value_name = "X,Y,Z")]
    block: Option<Dims>,
    /// Dynamic shared memory
    #[arg(long, value_name = "BYTES", default_value_t = 0)]
    #[arg(value_parser = clap::value_parser!(u32).range(..=227 << 10))]
    shared: u32,
}

pub struct PtxFile {
    pub sources: SourceMap,
    pub program: Program,
}

pub struct Translation {
    pub module: naga::Module,
    pub explanations: Vec<Explanation>,
}

impl PtxFile {
    pub fn open(path: &Path) -> Result<Self> {
        let mut sources = SourceMap::default();
        sources.add(&path.to_string_lossy(), &read_text(path)?);
        let program = Program::load(&sources).map_err(|error| bad_input(sources.render(&error)))?;
        Ok(Self { sources, program })
    }

    /// Compiles one of `program.kernel_names()` for a generic GPU.
    pub fn translate(
        &self,
        name: &str,
        args: &ShapeArgs,
        options: &Options,
    ) -> Result<Translation, Diagnostic> {
        let target = Target::generic();
        let kernel = self.program.lower(&self.sources, name, &target).expect("a kernel's name")?;
        let declared = kernel.signature.required_block.or(kernel.signature.max_block);
        let shape = Shape {
            block: args.block.map(|block| block.0).or(declared).unwrap_or(DEFAULT_BLOCK),
            dynamic_shared_bytes: Shape::shared_bucket(args.shared),
            heap: HeapShape::default(),
        };
        let shader = compile(&kernel, &shape, &target, options)?;
        let Code::Naga(module) = shader.code else {
            unreachable!("the generic target has no finishing")
        };
        let explanations = shader.notes.into_iter().map(|note| Explanation {
            topic: note.topic,
            text: note.text,
            location: self.sources.locate(note.span),
        });
        Ok(Translation { module: *module, explanations: explanations.collect() })
    }
}
