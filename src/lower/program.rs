//! A loaded program: one or more PTX files, indexed and linked, with their variables laid out.

use std::time::Instant;

use memchr::memmem;

use super::data::Data;
use super::link::{FunctionId, FunctionInfo, Item, Links};
use super::{DEFAULT_STACK_LIMIT, Result, body};
use crate::ir::float::Format;
use crate::ir::texture::Opaque;
use crate::ir::{Function, InstData, Op};
use crate::syntax::ast::{StateSpace, Statement, Variable};
use crate::syntax::{self, Diagnostic, SourceMap};
use crate::target::Target;

/// CUDA's limit on a kernel's parameters.
const MAX_PARAMETER_BYTES: u64 = 32764;

pub struct Program {
    pub(super) links: Links,
    pub(super) data: Data,
    kernels: Vec<(String, FunctionId)>,
    /// Whether a file asks for its f64 instructions to run as f32, as the first GPUs did.
    demotes_f64: bool,
    /// For each file, whether its target is `debug`, as after `nvcc -G`.
    pub(super) is_debug: Vec<bool>,
}

/// A variable in the module's data.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Symbol {
    pub name: String,
    pub offset: u64,
    pub bytes: u64,
    /// Its type, if it is a reference to a texture, a sampler or a surface.
    pub opaque: Option<Opaque>,
}

/// How a kernel must be launched.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Signature {
    /// As the PTX spells it.
    pub name: String,
    /// In the order of the arguments.
    pub parameters: Vec<Parameter>,
    /// `.reqntid`.
    pub required_block: Option<[u32; 3]>,
    /// `.maxntid`, which limits the product of the three.
    pub max_block: Option<[u32; 3]>,
    /// `.reqnctapercluster`.
    pub required_cluster: Option<[u32; 3]>,
    /// `.explicitcluster`.
    pub needs_cluster: bool,
    /// `.blocksareclusters`. A launch may then give 1 for its block.
    pub grid_counts_clusters: bool,
    /// `.maxclusterrank`.
    pub max_cluster_size: Option<u32>,
}

impl Signature {
    /// Where the last parameter ends.
    pub fn parameter_bytes(&self) -> usize {
        self.parameters.last().map_or(0, |last| (last.offset + last.bytes) as usize)
    }
}

/// One of a kernel's parameters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parameter {
    /// As the PTX spells it.
    pub name: String,
    /// As declared: `.u64`, `.b8[24]`.
    pub ty: String,
    /// Where it starts among the packed parameters.
    pub offset: u32,
    /// Its size.
    pub bytes: u32,
}

/// A kernel lowered for any block shape.
#[derive(Clone, Debug)]
pub struct Kernel {
    pub signature: Signature,
    pub function: Function,
}

impl Program {
    /// Indexes and links the files of `sources`. Bodies are parsed when a kernel reaches them.
    pub fn load(sources: &SourceMap) -> Result<Self> {
        let started = Instant::now();
        let modules = sources.files().map(|file| syntax::parse_module(sources, file));
        let modules = modules.collect::<Result<Vec<_>>>()?;
        let links = Links::new(&modules)?;

        let statics: Vec<_> = (links.functions.values())
            .flat_map(|function| static_variables(sources, function))
            .collect();
        let mut variables = Vec::new();
        for (file, module) in modules.iter().enumerate() {
            let is_chosen = |variable: &&Variable| {
                links.resolve(file, variable.name.text) == Some(Item::Variable(variable.name.span))
            };
            variables.extend(module.variables.iter().filter(is_chosen).map(|it| (file, it)));
        }
        variables.extend(statics.iter().map(|(file, variable)| (*file, variable)));
        let data = Data::new(&links, variables)?;

        let kernels = links.functions.iter().filter_map(|(id, function)| {
            let name = sources.text(function.name);
            let is_chosen = links.function(function.file, name) == Some(id);
            (function.is_kernel && function.body.is_some() && is_chosen).then(|| (name.into(), id))
        });
        let demotes_f64 = modules.iter().any(|module| module.target.contains(&"map_f64_to_f32"));
        let is_debug = modules.iter().map(|module| module.target.contains(&"debug")).collect();
        log::debug!("loading took {:?}", started.elapsed());
        Ok(Self { kernels: kernels.collect(), links, data, demotes_f64, is_debug })
    }

    /// Parses every body, reached or not.
    pub fn check_syntax(&self, sources: &SourceMap) -> Result {
        let mut bodies = self.links.functions.values().filter_map(|function| function.body);
        bodies.try_for_each(|body| syntax::parse_body(sources, body).map(drop))
    }

    /// The kernels' names, in the order of the text.
    pub fn kernel_names(&self) -> Vec<&str> {
        self.kernels.iter().map(|(name, _)| name.as_str()).collect()
    }

    /// The size of the block of global memory that holds the `.const` and `.global` variables.
    pub fn data_bytes(&self) -> u64 {
        self.data.bytes
    }

    /// The parts of that block that do not start as zero, as offsets and contents, given its address.
    pub fn initial_data(&self, address: u64) -> Vec<(u64, Vec<u8>)> {
        self.data.contents(address)
    }

    pub fn symbols(&self) -> &[Symbol] {
        &self.data.symbols
    }

    /// Lowers a kernel, or returns `None` if there is none of that name.
    pub fn lower(
        &self,
        sources: &SourceMap,
        name: &str,
        target: &Target,
    ) -> Option<Result<Kernel>> {
        self.lower_with_stack(sources, name, target, DEFAULT_STACK_LIMIT)
    }

    /// The same, for calls that would need `stack_limit` bytes of CUDA's stack.
    pub fn lower_with_stack(
        &self,
        sources: &SourceMap,
        name: &str,
        target: &Target,
        stack_limit: u64,
    ) -> Option<Result<Kernel>> {
        let &(_, kernel) = self.kernels.iter().find(|kernel| kernel.0 == name)?;
        Some(signature(sources, &self.links.functions[kernel]).and_then(|signature| {
            let started = Instant::now();
            let function =
                body::lower_kernel(self, sources, target, kernel, &signature, stack_limit)?;
            let is_f64 =
                |inst: &&InstData| matches!(inst.op, Op::Float(op) if op.format == Format::F64);
            if self.demotes_f64
                && let Some(inst) = function.insts.values().find(is_f64)
            {
                return Err(Diagnostic::new(
                    inst.span,
                    "f64 under `map_f64_to_f32` is not supported",
                ));
            }
            log::debug!("lowering took {:?}", started.elapsed());
            Ok(Kernel { signature, function })
        }))
    }
}

/// The `.global` and `.const` variables that a body declares, each with its file. They are rare,
/// so a body is parsed only if it has one of those words other than as a modifier.
fn static_variables<'a>(
    sources: &'a SourceMap,
    function: &FunctionInfo,
) -> Vec<(usize, Variable<'a>)> {
    let may_declare = |text: &str| {
        let mut words = [".global", ".const"]
            .into_iter()
            .flat_map(|word| memmem::find_iter(text.as_bytes(), word));
        words.any(|at| !text[..at].ends_with(char::is_alphanumeric))
    };
    let body = function.body.filter(|&body| may_declare(sources.text(body)));
    // A body that does not parse fails only the kernels that reach it.
    let statements = body.and_then(|body| syntax::parse_body(sources, body).ok());
    let statics = statements.into_iter().flatten().filter_map(|statement| match statement {
        Statement::Variable(it) if matches!(it.space, StateSpace::Global | StateSpace::Const) => {
            Some((function.file, *it))
        }
        _ => None,
    });
    statics.collect()
}

fn signature(sources: &SourceMap, kernel: &FunctionInfo) -> Result<Signature> {
    let mut used = 0;
    let parameters = kernel.parameters.iter().map(|declared| {
        let offset = declared.append_to(&mut used) as u32;
        if used > MAX_PARAMETER_BYTES {
            let message = format!("a kernel's parameters are at most {MAX_PARAMETER_BYTES} bytes");
            return Err(Diagnostic::new(declared.name, message));
        }
        let ty = match declared.bytes / u64::from(declared.ty.bytes()) {
            1 => declared.ty.to_string(),
            length => format!("{}[{length}]", declared.ty),
        };
        let name = sources.text(declared.name).to_owned();
        Ok(Parameter { name, ty, offset, bytes: declared.bytes as u32 })
    });
    let shape = |directive: &str| {
        let (_, values) = kernel.directives.iter().find(|(name, _)| name == directive)?;
        Some(std::array::from_fn(|axis| values.get(axis).copied().unwrap_or(1)))
    };
    let grid_counts_clusters = shape("blocksareclusters").is_some();
    if grid_counts_clusters && shape("reqntid").and(shape("reqnctapercluster")).is_none() {
        let message = "`.blocksareclusters` needs `.reqntid` and `.reqnctapercluster`";
        return Err(Diagnostic::new(kernel.name, message));
    }
    Ok(Signature {
        name: sources.text(kernel.name).to_owned(),
        parameters: parameters.collect::<Result<_>>()?,
        required_block: shape("reqntid"),
        max_block: shape("maxntid"),
        required_cluster: shape("reqnctapercluster"),
        needs_cluster: shape("explicitcluster").is_some(),
        grid_counts_clusters,
        max_cluster_size: shape("maxclusterrank").map(|[size, ..]| size),
    })
}
