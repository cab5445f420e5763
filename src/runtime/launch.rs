//! From a kernel, a configuration and arguments to dispatches.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use smallvec::SmallVec;

use super::batch::Command;
use super::config::LaunchConfig;
use super::device::Context;
use super::dispatcher::{Dispatcher, Step};
use super::error::{Error, Result};
use super::grid::{MAX_WORKGROUPS, Slices};
use super::heap::{Heap, Window};
use super::kernel::Lowered;
use super::lock;
use super::paced::{Paced, Terms};
use super::parameters::{Parameters, pack};
use super::pointers::Pointers;
use super::recurring::Choice;
use super::resources::Resources;
use super::stream::StreamId;
use super::variant::Variant;
use crate::compile::{Resource, Shape};
use crate::ir::service::Service;
use crate::ir::{Axis, Half, Input};

/// The most scratch memory that one dispatch uses.
const SCRATCH_BUDGET: u64 = 256 << 20;
/// A launch may be recorded whole, so its size needs a bound. One that reaches it would run for
/// days.
const MAX_DISPATCHES: usize = 1 << 22;

type Scalars = SmallVec<[(Input, u32); 32]>;

/// What a launch waits for. See [`Stream::launch_packed`](super::Stream::launch_packed).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// All the stream's earlier work.
    After,
    /// The same work as the launch just before it, with which it may then overlap.
    Beside,
}

pub fn launch(
    stream: StreamId,
    kernel: &Arc<Lowered>,
    config: &LaunchConfig,
    parameters: &Parameters,
    order: Order,
) -> Result<()> {
    let config = &config.resolve(&kernel.ir)?;
    kernel.context.publish_allocations(&kernel.services)?;
    // Compiling takes too long to hold the lock, so the heap may have another shape afterwards.
    loop {
        let printing = kernel.context.expect_output(&kernel.services);
        let mut resources = lock(&kernel.context.resources);
        let mut scalars = Scalars::new();
        let shape = describe(kernel, &resources, config, parameters, &mut scalars);
        let choice = lock(&kernel.shaders).choose(shape, &scalars);
        let pointers = Pointers { kernel, parameters };
        match choice {
            Choice::Run(variant, _)
                if !pointers.have(resources.heap(), &variant.interface.rooms) =>
            {
                kernel.is_cramped.store(true, Ordering::Relaxed);
                lock(&kernel.shaders).retain(|variant| variant.interface.rooms.is_empty());
            }
            Choice::Run(variant, wish) => {
                let wish = wish.map(|shape| pointers.with_rooms(resources.heap(), shape));
                Launch { stream, kernel, variant, config, parameters, order }
                    .record(&mut resources)?;
                drop((resources, printing));
                wish.into_iter().for_each(|shape| kernel.build_variant_later(shape));
                return Ok(());
            }
            Choice::Build(shape) => {
                let shape = pointers.with_rooms(resources.heap(), shape);
                drop((resources, printing));
                kernel.build_variant(shape)?;
            }
        }
    }
}

/// The shape of a launch, if it were the kernel's first.
pub fn first_shape<'a>(
    kernel: &Lowered,
    config: &LaunchConfig,
    arguments: impl ExactSizeIterator<Item = &'a [u8]>,
) -> Result<Shape> {
    let config = &config.resolve(&kernel.ir)?;
    let parameters = pack(&kernel.ir, arguments)?;
    let resources = lock(&kernel.context.resources);
    let mut scalars = Scalars::new();
    let shape = describe(kernel, &resources, config, &parameters, &mut scalars);
    let shape = Shape { known: scalars.to_vec(), ..shape };
    Ok(Pointers { kernel, parameters: &parameters }.with_rooms(resources.heap(), shape))
}

/// What a launch's shader must suit. Lists the scalars that it may also build in.
fn describe(
    kernel: &Lowered,
    resources: &Resources,
    config: &LaunchConfig,
    parameters: &[u8],
    scalars: &mut Scalars,
) -> Shape {
    let mut shape =
        config.shape(&kernel.ir, resources.shape(Pointers { kernel, parameters }.all()));
    shape.is_suspendable = kernel.runs_long.load(Ordering::Relaxed);
    if kernel.samples_textures {
        shape.texture_modes = kernel.context.texture_modes.get();
    }
    if !kernel.context.options.force.no_opt {
        list_scalars(resources.heap(), config, parameters, scalars);
    }
    shape
}

/// The words of the parameters that are not part of an address, and then the grid's size.
fn list_scalars(heap: &Heap, config: &LaunchConfig, parameters: &[u8], scalars: &mut Scalars) {
    for (index, &pair) in parameters.as_chunks().0.iter().enumerate() {
        let (at, pair) = (8 * index as u32, u64::from_le_bytes(pair));
        if !heap.holds(pair) {
            scalars.push((Input::Param(at), pair as u32));
            scalars.push((Input::Param(at + 4), (pair >> 32) as u32));
        }
    }
    for axis in Axis::ALL {
        scalars.push((Input::GridDim(axis), config.grid[axis as usize]));
    }
}

struct Launch<'a> {
    stream: StreamId,
    kernel: &'a Lowered,
    variant: Arc<Variant>,
    config: &'a LaunchConfig,
    parameters: &'a [u8],
    order: Order,
}

impl Launch<'_> {
    fn record(&self, resources: &mut Resources) -> Result<()> {
        let Context { submitter, limits, .. } = &*self.kernel.context;
        let interface = &self.variant.interface;
        let slices = self.slices(resources)?;
        let (bind_group, status) = resources.bind(self.stream, &self.variant, submitter)?;

        let mut recorder = submitter.record()?;
        if let Some(workspace) = self.service(Service::Cooperative) {
            let (at, bytes) = (resources.heap().place(workspace), Service::Cooperative.bytes());
            recorder.batch().push(Command::clear(at, bytes.into()));
        }
        let id = recorder.next_launch_id();
        let words: SmallVec<[u32; 64]> =
            interface.inputs.iter().map(|&input| self.value(resources, id, input)).collect();
        let dispatcher = Dispatcher {
            stream: self.stream,
            id,
            variant: Arc::clone(&self.variant),
            bind_group,
            status,
            cleared_scratch: interface.clears_scratch.then(|| resources.scratch()).flatten(),
            may_overlap: self.order == Order::Beside && interface.scratch_bytes == 0,
        };
        let capacity = if limits.is_watched { self.variant.capacity.get() } else { u64::MAX };
        let is_timed = slices.total() > capacity;
        if is_timed || interface.suspends {
            let is_whole = self.config.cooperative;
            let runs_long = Arc::clone(&self.kernel.runs_long);
            let terms = Terms { limits: *limits, is_timed, is_whole, runs_long };
            recorder.pace(Paced::new(dispatcher, self.parameters, &words, slices, terms));
            return Ok(());
        }
        for slice in slices.largest() {
            let (batch, step) = (recorder.batch(), Step { slice, resumed: 0, budget: 0 });
            dispatcher.record(batch, step, self.parameters, &words);
            batch.load(slice.count(), capacity);
        }
        Ok(())
    }

    fn service(&self, service: Service) -> Option<u64> {
        let is_lent = service != Service::Cooperative || self.config.cooperative;
        self.kernel.services.get(&service).copied().filter(|_| is_lent)
    }

    /// Cuts the grid to fit the scratch budget, and reserves that scratch.
    fn slices(&self, resources: &mut Resources) -> Result<Slices> {
        let Variant { kernel, interface, .. } = &*self.variant;
        let refuse =
            |reason| Err(Error::Unsupported(format!("cannot launch `{kernel}`: {reason}")));
        let (blocks, scratch) = (self.config.blocks(), u64::from(interface.scratch_bytes));
        let budget = SCRATCH_BUDGET.min(1 << self.kernel.context.target.window_bits);
        let limit = budget.checked_div(scratch).map_or(MAX_WORKGROUPS, |limit| limit as u32);
        let cluster = self.config.cluster_of(&self.kernel.ir).unwrap_or([1; 3]);
        let mut grid = self.config.grid;
        grid[0] = grid[0].div_ceil(interface.blocks_per_workgroup);
        let Some(slices) = Slices::new(grid, cluster, limit) else {
            return refuse(format!("its {blocks} blocks are too many to run in clusters"));
        };
        if slices.limit == 0 {
            return refuse(format!(
                "each block needs {scratch} bytes of scratch, and a cluster may have {budget}"
            ));
        }
        let mut later = slices.clone().largest().skip(1);
        if self.config.cooperative && interface.suspends && later.next().is_some() {
            return refuse(format!("{blocks} blocks are too many for a cooperative launch"));
        }
        if blocks > MAX_DISPATCHES as u64 && later.nth(MAX_DISPATCHES).is_some() {
            return refuse(format!("its {blocks} blocks need over {MAX_DISPATCHES} dispatches"));
        }
        resources.reserve_scratch(blocks.min(slices.limit.into()) * scratch)?;
        Ok(slices)
    }

    /// An input's value, or zero for one that each [`Step`] has its own of.
    fn value(&self, resources: &Resources, id: u32, input: Input) -> u32 {
        let pointers = Pointers { kernel: self.kernel, parameters: self.parameters };
        let Self { kernel, config, parameters, .. } = self;
        let window = |slot| self.window(resources, slot);
        let half = |number: u64, half| match half {
            Half::Low => number as u32,
            Half::High => (number >> 32) as u32,
        };
        match input {
            Input::Param(offset) => {
                u32::from_le_bytes(parameters.as_chunks().0[offset as usize / 4])
            }
            Input::GridDim(axis) => config.grid[axis as usize],
            Input::DynamicSharedBytes => config.shared_bytes,
            Input::ModuleData(part) => half(kernel.module_data.address(), part),
            Input::WindowBase(slot, part) => half(window(slot).map_or(0, |it| it.address), part),
            Input::DeviceAddress(slot, part) => {
                half(resources.heap().device_address(window(slot)), part)
            }
            Input::RootAddress(source, part) => {
                half(pointers.device_address(resources.heap(), source), part)
            }
            Input::RootRoom(source) => pointers.room(resources.heap(), source),
            Input::ScratchAddress(part) => half(resources.scratch_address(), part),
            Input::WindowSize(slot) => window(slot).map_or(0, |window| window.bytes as u32),
            Input::HeapBase => half(resources.heap().base(), Half::High),
            Input::LaunchId => id,
            Input::MultiprocessorCount => super::Device::MULTIPROCESSORS,
            Input::Service(service, part) => half(self.service(service).unwrap_or(0), part),
            Input::TextureMode(_)
            | Input::Zero
            | Input::FirstBlock(_)
            | Input::FoldWidth
            | Input::DispatchDim(_)
            | Input::Resumed
            | Input::Budget => 0,
        }
    }

    fn window<'r>(&self, resources: &'r Resources, slot: u16) -> Option<&'r Window> {
        let mut numbers = self.variant.interface.bindings.iter().filter_map(|it| match it {
            Resource::Window(number) => Some(*number),
            _ => None,
        });
        resources.heap().window(numbers.nth(slot.into())?)
    }
}
