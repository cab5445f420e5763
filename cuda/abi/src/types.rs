//! The Driver API's structures. Enumerations are plain numbers here, since C may pass any.

use crate::{In, Result, Status};

/// `CUDA_KERNEL_NODE_PARAMS_v1`, and how `cudaKernelNodeParams` and the later versions begin.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct KernelParams<'a> {
    pub function: usize,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub arguments: Arguments<'a>,
    pub extra: In<'a, usize>,
}

/// A pointer to each argument of a kernel.
pub type Arguments<'a> = In<'a, In<'a, u8>>;

/// `CUlaunchConfig`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct LaunchRequest<'a> {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub stream: usize,
    pub attributes: In<'a, LaunchAttribute>,
    pub attribute_count: u32,
}

/// `CUlaunchAttribute` and `cudaLaunchAttribute`.
#[repr(C, align(8))]
#[derive(Clone, Copy)]
pub struct LaunchAttribute {
    pub id: u32,
    padding: u32,
    pub value: [u32; 16],
}

/// `CUDA_MEMSET_NODE_PARAMS` and `cudaMemsetParams`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct FillParams {
    pub address: u64,
    pub pitch: usize,
    pub value: u32,
    pub element_bytes: u32,
    pub width: usize,
    pub height: usize,
}

pub type HostFunction = Option<extern "C" fn(data: usize)>;
pub type StreamCallback = Option<extern "C" fn(stream: usize, Status, data: usize)>;

/// `CUDA_HOST_NODE_PARAMS` and `cudaHostNodeParams`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct HostParams {
    pub function: HostFunction,
    pub data: usize,
}

/// `CUDA_MEMCPY2D`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Copy2d {
    pub from: Side2d,
    pub to: Side2d,
    pub extent: [usize; 2],
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Side2d {
    pub position: [usize; 2],
    pub memory: Memory,
    pub pitch: usize,
}

/// `CUDA_MEMCPY3D`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Copy3d {
    pub from: Side3d,
    pub to: Side3d,
    pub extent: [usize; 3],
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Side3d {
    pub position: [usize; 3],
    pub level: usize,
    pub memory: Memory,
    pub reserved: usize,
    pub pitch: usize,
    pub height: usize,
}

/// The memory on one side of a copy.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Memory {
    pub kind: u32,
    pub host: u64,
    pub device: u64,
    pub array: usize,
}

impl Memory {
    pub const HOST: u32 = 1;
    pub const DEVICE: u32 = 2;
    pub const ARRAY: u32 = 3;
    pub const UNIFIED: u32 = 4;
}

impl Side3d {
    /// Rows that start at a host or a device address.
    pub fn new(address: u64, pitch: usize) -> Self {
        let memory = Memory { kind: Memory::UNIFIED, device: address, ..Memory::default() };
        Self { memory, pitch, ..Self::default() }
    }

    /// The same, where an address that no allocation holds is an error and not the host's.
    #[must_use]
    pub fn on_device(mut self) -> Self {
        if self.memory.kind == Memory::UNIFIED {
            self.memory.kind = Memory::DEVICE;
        }
        self
    }

    /// A place in an array, whose first coordinate counts bytes.
    pub fn in_array(array: usize, position: [usize; 3]) -> Self {
        let memory = Memory { kind: Memory::ARRAY, array, ..Memory::default() };
        Self { position, memory, ..Self::default() }
    }
}

/// `cudaMemcpyKind`.
#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Direction(u32);

impl Direction {
    pub const ON_HOST: Self = Self(0);
    pub const TO_DEVICE: Self = Self(1);
    pub const TO_HOST: Self = Self(2);
    pub const ON_DEVICE: Self = Self(3);
    pub const ANY: Self = Self(4);
}

impl Copy3d {
    /// As on NVIDIA's driver, a side that is said to be the host's may lie anywhere.
    pub fn directed(self, direction: Direction) -> Result<Self> {
        let Self { from, to, .. } = self;
        match direction {
            Direction::ON_HOST | Direction::ANY => Ok(self),
            Direction::TO_DEVICE => Ok(Self { to: to.on_device(), ..self }),
            Direction::TO_HOST => Ok(Self { from: from.on_device(), ..self }),
            Direction::ON_DEVICE => Ok(Self { from: from.on_device(), to: to.on_device(), ..self }),
            _ => Err(Status::INVALID_MEMCPY_DIRECTION),
        }
    }

    pub fn linear(to: u64, from: u64, bytes: usize) -> Self {
        Self { from: Side3d::new(from, bytes), to: Side3d::new(to, bytes), extent: [bytes, 1, 1] }
    }
}

impl From<Copy2d> for Copy3d {
    fn from(Copy2d { from, to, extent: [width, height] }: Copy2d) -> Self {
        let side = |Side2d { position: [x, y], memory, pitch }| Side3d {
            position: [x, y, 0],
            memory,
            pitch,
            ..Side3d::default()
        };
        Self { from: side(from), to: side(to), extent: [width, height, 1] }
    }
}
