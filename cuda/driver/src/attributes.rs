//! What a device says of itself. The limits are real, and the sizes and rates are nominal.

use abi::Result;
use anywarp::Device;
use cudarc::driver::sys::CUdevice_attribute::*;

use crate::{require, texture};

pub const MAX_THREADS_PER_BLOCK: u32 = 1024;
pub const MAX_THREADS_PER_MULTIPROCESSOR: u32 = 2048;
pub const MAX_BLOCKS_PER_MULTIPROCESSOR: u32 = 32;
/// A kernel must opt in to more shared memory than this.
pub const DEFAULT_SHARED_BYTES: u32 = 48 << 10;
pub const MAX_SHARED_BYTES: u32 = 227 << 10;
/// Beyond any attribute that CUDA has defined.
const ATTRIBUTE_END: u32 = 256;

/// An attribute that is not listed is a feature that the device lacks, and so zero.
pub fn value(attribute: u32, capability: u32, ordinal: i32) -> Result<i32> {
    require((1..ATTRIBUTE_END).contains(&attribute))?;
    let values = [
        (CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, capability / 10),
        (CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, capability % 10),
        (CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, ordinal as u32),
        (CU_DEVICE_ATTRIBUTE_WARP_SIZE, 32),
        (CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, MAX_THREADS_PER_BLOCK),
        (CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X, 1024),
        (CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y, 1024),
        (CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z, 64),
        (CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, i32::MAX as u32),
        (CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y, 65535),
        (CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z, 65535),
        (CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, DEFAULT_SHARED_BYTES),
        (CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, MAX_SHARED_BYTES),
        (CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, MAX_SHARED_BYTES),
        (CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK, 65536),
        (CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR, 65536),
        (CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, Device::MULTIPROCESSORS),
        (CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, MAX_THREADS_PER_MULTIPROCESSOR),
        (CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR, MAX_BLOCKS_PER_MULTIPROCESSOR),
        (CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY, 65536),
        (CU_DEVICE_ATTRIBUTE_MAX_PITCH, i32::MAX as u32),
        (CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT, texture::ALIGNMENT),
        (CU_DEVICE_ATTRIBUTE_TEXTURE_PITCH_ALIGNMENT, texture::PITCH_ALIGNMENT),
        (CU_DEVICE_ATTRIBUTE_CLOCK_RATE, 1_000_000),
        (CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, 1_000_000),
        (CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, 256),
        (CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 4 << 20),
        (CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO, 32),
        (CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING, 1),
        (CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY, 1),
        (CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED, 1),
        (CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY, 1),
        (CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH, 1),
        (CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, 1),
        (CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH, (capability >= 90).into()),
        (CU_DEVICE_ATTRIBUTE_TENSOR_MAP_ACCESS_SUPPORTED, (capability >= 90).into()),
    ];
    let values = values.into_iter().map(|(name, value)| (name as u32, value));
    let listed = values.chain(texture::limits()).find(|&(name, _)| name == attribute);
    Ok(listed.map_or(0, |(_, value)| value as i32))
}
