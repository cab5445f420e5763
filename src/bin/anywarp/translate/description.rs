//! All that another engine must know to launch a shader. `docs/translated-shaders.md` is its manual.
//!
//! The shader's addresses mean nothing to that engine, so the heap's place and what lies at its start
//! are settled here, and most of the words that our own runtime works out become constants.

use std::collections::BTreeMap;

use anywarp::internal::compile::Resource;
use anywarp::internal::ir;
use anywarp::internal::ir::heap::GUARD_BYTES;
use anywarp::internal::ir::memory::STATUS_BYTES;
use anywarp::internal::ir::service::Service;
use anywarp::internal::ir::{Half, Input, Op};
use anywarp::internal::lower::Program;
use anywarp::internal::target::{Profile, Target};
use anywarp::{Device, Parameter};
use serde::Serialize;

use super::Language;
use crate::offline::{PtxFile, Translation};

/// Counts changes that an engine must follow.
const VERSION: u32 = 1;
const HEAP_ADDRESS: u64 = 1 << 42;
const ALIGNMENT: u64 = 256;

#[derive(Serialize)]
pub struct Description {
    version: u32,
    kernel: String,
    language: Language,
    profile: &'static str,
    entry_point: String,
    subgroup_size: Option<u32>,
    workgroup_size: [u32; 3],
    workgroup_variables: Vec<u32>,
    block: [u32; 3],
    cluster: [u32; 3],
    grid_counts_clusters: bool,
    max_dynamic_shared_bytes: u32,
    parameters: Vec<Field>,
    bindings: Vec<Binding>,
    immediates: Vec<Word>,
    heap: Heap,
    suspends: bool,
    faults: Vec<Fault>,
}

#[derive(Serialize)]
struct Field {
    name: String,
    offset: u64,
    bytes: u64,
}

#[derive(Serialize)]
#[serde(tag = "resource", rename_all = "snake_case")]
enum Binding {
    Heap,
    Status { bytes: u32 },
    Arguments { parameter_bytes: u32, words: Vec<Word> },
    Scratch { bytes_per_workgroup: u32 },
}

#[derive(Serialize)]
#[serde(tag = "word", rename_all = "snake_case")]
enum Word {
    Constant { value: u32 },
    Parameter { offset: u32 },
    Grid { axis: usize },
    FirstWorkgroup { axis: usize },
    Workgroups { axis: usize },
    DynamicSharedBytes,
    HeapBytes,
    Resumed,
}

#[derive(Serialize)]
struct Heap {
    address: u64,
    max_bytes: u64,
    first_free: u64,
    guard_bytes: u32,
    contents: Vec<Contents>,
    variables: Vec<Field>,
    services: Vec<Field>,
}

#[derive(Serialize)]
struct Contents {
    offset: u64,
    hex: String,
}

#[derive(Serialize)]
struct Fault {
    message: String,
    line: usize,
}

impl Description {
    pub fn new(
        file: &PtxFile,
        translation: &Translation,
        language: Language,
        profile: Profile,
        entry_point: String,
    ) -> Self {
        let Translation { kernel, shape, module, interface, .. } = translation;
        let (target, layout) = (profile.target(), Layout::new(&file.program, &kernel.function));
        let words = |inputs: &[Input]| inputs.iter().map(|&input| layout.word(input)).collect();
        let (immediates, overflow) = interface.inputs.split_at(interface.immediates);
        let binding = |resource: &Resource| match resource {
            Resource::Window(_) => Binding::Heap,
            Resource::Status => Binding::Status { bytes: STATUS_BYTES },
            Resource::Arguments => Binding::Arguments {
                parameter_bytes: kernel.function.param_bytes.next_multiple_of(16),
                words: words(overflow),
            },
            Resource::Scratch => Binding::Scratch { bytes_per_workgroup: interface.scratch_bytes },
        };
        let parameter = |Parameter { name, offset, bytes, .. }: &Parameter| Field {
            name: name.clone(),
            offset: (*offset).into(),
            bytes: (*bytes).into(),
        };
        let fault = |fault: &ir::Fault| Fault {
            message: fault.kind.to_string(),
            line: file.sources.locate(fault.span).line,
        };
        Self {
            version: VERSION,
            kernel: kernel.signature.name.clone(),
            language,
            profile: profile.name(),
            entry_point,
            subgroup_size: target.subgroup_size,
            workgroup_size: [interface.workgroup_size, 1, 1],
            workgroup_variables: workgroup_variables(module),
            block: shape.block,
            cluster: shape.cluster.unwrap_or([1; 3]),
            grid_counts_clusters: kernel.signature.grid_counts_clusters,
            max_dynamic_shared_bytes: shape.dynamic_shared_bytes,
            parameters: kernel.signature.parameters.iter().map(parameter).collect(),
            bindings: interface.bindings.iter().map(binding).collect(),
            immediates: words(immediates),
            heap: layout.heap(&file.program, &target),
            suspends: interface.suspends,
            faults: interface.faults.iter().map(fault).collect(),
        }
    }
}

/// The bytes of each, rounded up as Metal asks.
fn workgroup_variables(module: &naga::Module) -> Vec<u32> {
    let variables = module.global_variables.iter().map(|(_, variable)| variable);
    variables
        .filter(|variable| variable.space == naga::AddressSpace::WorkGroup)
        .map(|variable| module.types[variable.ty].inner.size(module.to_ctx()).next_multiple_of(16))
        .collect()
}

/// Offsets in the heap. After the guard come the module's variables, and then the services.
struct Layout {
    services: BTreeMap<Service, u64>,
    first_free: u64,
}

impl Layout {
    const MODULE_DATA: u64 = GUARD_BYTES as u64;

    fn new(program: &Program, function: &ir::Function) -> Self {
        let mut end = Self::MODULE_DATA + program.data_bytes().next_multiple_of(ALIGNMENT);
        let mut services = BTreeMap::new();
        for inst in function.insts.values() {
            if let Op::Input(Input::Service(service, _)) = inst.op {
                services.entry(service).or_insert_with(|| {
                    let next = end + u64::from(service.bytes());
                    std::mem::replace(&mut end, next)
                });
            }
        }
        Self { services, first_free: end }
    }

    fn word(&self, input: Input) -> Word {
        let constant = |value| Word::Constant { value };
        let address = |offset: u64, half| match half {
            Half::Low => constant((HEAP_ADDRESS + offset) as u32),
            Half::High => constant(((HEAP_ADDRESS + offset) >> 32) as u32),
        };
        match input {
            Input::Param(offset) => Word::Parameter { offset },
            Input::GridDim(axis) => Word::Grid { axis: axis as usize },
            Input::FirstBlock(axis) => Word::FirstWorkgroup { axis: axis as usize },
            Input::DispatchDim(axis) => Word::Workgroups { axis: axis as usize },
            Input::DynamicSharedBytes => Word::DynamicSharedBytes,
            Input::WindowSize(_) => Word::HeapBytes,
            Input::Resumed => Word::Resumed,
            Input::ModuleData(half) => address(Self::MODULE_DATA, half),
            Input::Service(service, half) => address(self.services[&service], half),
            Input::WindowBase(_, half) => address(0, half),
            Input::HeapBase => address(0, Half::High),
            Input::MultiprocessorCount => constant(Device::MULTIPROCESSORS),
            Input::LaunchId => constant(1),
            Input::Budget => unreachable!("only the runtime asks for the suspendable build"),
            Input::FoldWidth | Input::TextureMode(_) | Input::Zero => constant(0),
            Input::DeviceAddress(..)
            | Input::RootAddress(..)
            | Input::RootRoom(_)
            | Input::ScratchAddress(_) => {
                unreachable!("no profile has device addresses")
            }
        }
    }

    fn heap(&self, program: &Program, target: &Target) -> Heap {
        let contents = |(offset, bytes): (u64, Vec<u8>)| Contents {
            offset: Self::MODULE_DATA + offset,
            hex: bytes.iter().map(|byte| format!("{byte:02x}")).collect(),
        };
        let variables = program.symbols().iter().map(|symbol| Field {
            name: symbol.name.clone(),
            offset: Self::MODULE_DATA + symbol.offset,
            bytes: symbol.bytes,
        });
        let services = self.services.iter().map(|(service, &offset)| Field {
            name: format!("{service:?}").to_lowercase(),
            offset,
            bytes: service.bytes().into(),
        });
        let initial = program.initial_data(HEAP_ADDRESS + Self::MODULE_DATA);
        Heap {
            address: HEAP_ADDRESS,
            max_bytes: 1 << target.window_bits,
            first_free: self.first_free,
            guard_bytes: GUARD_BYTES,
            contents: initial.into_iter().map(contents).collect(),
            variables: variables.collect(),
            services: services.collect(),
        }
    }
}
