//! Buffers that wgpu cannot make: those with a device address, and those that stay mapped.

use std::sync::{Arc, Mutex};

use ash::vk::{self, BufferUsageFlags as Usage, MemoryPropertyFlags as Property};
use wgpu::MapMode;
use wgpu::hal::api::Vulkan;
use wgpu::hal::vulkan as hal;

use super::handle::{Handles, failed};
use crate::runtime::backend::{Mapping, Staged};
use crate::runtime::error::{Error, Result};
use crate::runtime::gpu::{STORAGE_USAGE, catch};
use crate::runtime::lock;

const COHERENT: Property =
    Property::from_raw(Property::HOST_VISIBLE.as_raw() | Property::HOST_COHERENT.as_raw());
const CACHED: Property = Property::from_raw(COHERENT.as_raw() | Property::HOST_CACHED.as_raw());

/// A buffer with any contents, and its address. The device must have been opened with
/// [`Finishing::device_addresses`](crate::target::Finishing::device_addresses).
pub fn addressed(handles: &Arc<Handles>, label: &str, size: u64) -> Result<(wgpu::Buffer, u64)> {
    let choices = [Property::DEVICE_LOCAL, Property::empty()];
    let (buffer, raw, _) = allocate(handles, label, size, true, &choices)?;
    let of = vk::BufferDeviceAddressInfo::default().buffer(raw);
    // SAFETY: the buffer and its memory were made for this.
    Ok((buffer, unsafe { handles.device.get_buffer_device_address(&of) }))
}

pub fn staging(handles: &Arc<Handles>, mode: MapMode, size: u64) -> Result<Staged> {
    let (buffer, address) = mapped(handles, size, &[CACHED, COHERENT])?;
    Ok(Staged { buffer, mode, mapping: Box::new(Lasting { address: address.into() }) })
}

pub fn pinned(handles: &Arc<Handles>, size: u64) -> Result<(wgpu::Buffer, u64)> {
    mapped(handles, size, &[CACHED]).map(|(buffer, address)| (buffer, address as u64))
}

/// A buffer, and where the host sees it for as long as it lives.
fn mapped(
    handles: &Arc<Handles>,
    size: u64,
    choices: &[Property],
) -> Result<(wgpu::Buffer, usize)> {
    let (buffer, _, memory) = allocate(handles, "mapped", size, false, choices)?;
    // SAFETY: the memory is new and visible to the host. Freeing it unmaps it.
    let start = unsafe { handles.device.map_memory(memory, 0, size, Default::default()) };
    Ok((buffer, start.map_err(failed)?.expose_provenance()))
}

struct Lasting {
    address: Mutex<usize>,
}

impl Lasting {
    fn with_bytes(&self, buffer: &wgpu::Buffer, work: impl FnOnce(&mut [u8])) -> Result<()> {
        let address = lock(&self.address);
        let start = std::ptr::with_exposed_provenance_mut(*address);
        // SAFETY: a mapping is given only its own buffer, all of which is mapped. The lock keeps
        // other threads out, and the host has a staging buffer only while no submission does.
        work(unsafe { std::slice::from_raw_parts_mut(start, buffer.size() as usize) });
        Ok(())
    }
}

impl Mapping for Lasting {
    fn write(&self, buffer: &wgpu::Buffer, bytes: &[u8]) -> Result<()> {
        self.with_bytes(buffer, |mapped| mapped[..bytes.len()].copy_from_slice(bytes))
    }

    fn read(&self, buffer: &wgpu::Buffer, read: &mut dyn FnMut(&[u8])) -> Result<()> {
        self.with_bytes(buffer, |mapped| read(mapped))
    }
}

/// A buffer in memory of its own, of the first of `choices` that the device has. The two handles
/// are valid while it lives.
fn allocate(
    handles: &Arc<Handles>,
    label: &str,
    size: u64,
    is_addressed: bool,
    choices: &[Property],
) -> Result<(wgpu::Buffer, vk::Buffer, vk::DeviceMemory)> {
    use vk::Result as Status;
    let mut usage = Usage::STORAGE_BUFFER | Usage::TRANSFER_SRC | Usage::TRANSFER_DST;
    let mut flags = vk::MemoryAllocateFlagsInfo::default();
    if is_addressed {
        usage |= Usage::SHADER_DEVICE_ADDRESS;
        flags.flags = vk::MemoryAllocateFlags::DEVICE_ADDRESS;
    }
    let descriptor = wgpu::BufferDescriptor {
        label: Some(label),
        size,
        usage: STORAGE_USAGE,
        mapped_at_creation: false,
    };
    let Handles { device, owner, .. } = &**handles;
    // SAFETY: the buffer and its memory are new, and match in size and type. Once they are bound,
    // both belong to wgpu, which is told their usage.
    unsafe {
        let request = vk::BufferCreateInfo::default().size(size).usage(usage);
        let buffer = handles.own(device.create_buffer(&request, None))?;
        let needs = device.get_buffer_memory_requirements(*buffer);
        let request = vk::MemoryAllocateInfo::default()
            .allocation_size(needs.size)
            .memory_type_index(memory_type(handles, needs, choices)?)
            .push_next(&mut flags);
        let memory = match device.allocate_memory(&request, None) {
            Err(Status::ERROR_OUT_OF_DEVICE_MEMORY | Status::ERROR_OUT_OF_HOST_MEMORY) => {
                return Err(Error::OutOfMemory { bytes: size });
            }
            made => handles.own(made)?,
        };
        device.bind_buffer_memory(*buffer, *memory, 0).map_err(failed)?;
        let (buffer, memory) = (buffer.release(), memory.release());
        let managed = hal::Buffer::from_raw_managed(buffer, memory, 0, size);
        let wrapped = catch(owner, || owner.create_buffer_from_hal::<Vulkan>(managed, &descriptor));
        Ok((wrapped.map_err(Error::device)?, buffer, memory))
    }
}

/// Drivers list the faster of two equal types first.
fn memory_type(
    handles: &Handles,
    needs: vk::MemoryRequirements,
    choices: &[Property],
) -> Result<u32> {
    let first_with = |&wanted: &Property| {
        (0..).zip(handles.memory.memory_types_as_slice()).find(|(index, it)| {
            needs.memory_type_bits >> index & 1 == 1 && it.property_flags.contains(wanted)
        })
    };
    let found = choices.iter().find_map(first_with).map(|(index, _)| index);
    found.ok_or_else(|| Error::device("no type of memory suits a buffer"))
}
