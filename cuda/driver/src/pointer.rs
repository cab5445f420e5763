//! What is known of a pointer.

use abi::{In, Result, Status, entry_points, unsupported};
use cudarc::driver::sys::CUpointer_attribute::*;

use crate::device::driver;
use crate::memory::{self, Allocation, Kind};
use crate::mirror::host_bytes;
use crate::require;

type Getter = fn(&Allocation, u64) -> Result<u64>;

fn is_managed(allocation: &Allocation) -> bool {
    matches!(allocation.kind, Kind::Managed | Kind::Variable) && allocation.host.is_some()
}

/// An attribute's size, and how to find it from an allocation and an address in it.
fn attribute(number: u32) -> Result<(usize, Getter)> {
    let attributes: [(_, _, Getter); _] = [
        (CU_POINTER_ATTRIBUTE_CONTEXT, 8, |it, _| Ok(it.context.handle.0 as u64)),
        (CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 4, |it, _| {
            let on_host = it.host.is_some() && !is_managed(it);
            Ok(if on_host { abi::Memory::HOST } else { abi::Memory::DEVICE }.into())
        }),
        (CU_POINTER_ATTRIBUTE_DEVICE_POINTER, 8, Allocation::device_address),
        (CU_POINTER_ATTRIBUTE_HOST_POINTER, 8, |it, address| {
            Ok(it.host.ok_or(Status::INVALID_VALUE)? + (address - it.start))
        }),
        (CU_POINTER_ATTRIBUTE_BUFFER_ID, 8, |it, _| Ok(it.start)),
        (CU_POINTER_ATTRIBUTE_IS_MANAGED, 4, |it, _| Ok(is_managed(it).into())),
        (CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, 4, |it, _| Ok(it.context.ordinal as u64)),
        (CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, 8, |it, _| Ok(it.start)),
        (CU_POINTER_ATTRIBUTE_RANGE_SIZE, 8, |it, _| Ok(it.bytes as u64)),
        (CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, 4, |_, _| Ok(1)),
        (CU_POINTER_ATTRIBUTE_MAPPED, 4, |_, _| Ok(1)),
    ];
    match attributes.into_iter().find(|&(name, ..)| name as u32 == number) {
        Some((_, bytes, getter)) => Ok((bytes, getter)),
        None => unsupported(format_args!("pointer attribute {number}")),
    }
}

/// Writes an attribute whose size depends on which it is.
pub fn store(place: u64, bytes: usize, value: u64) -> Result {
    require(place != 0)?;
    // SAFETY: the caller gave room for the attribute.
    unsafe { host_bytes(place, bytes) }.copy_from_slice(&value.to_le_bytes()[..bytes]);
    Ok(())
}

entry_points! {
    fn cuPointerGetAttribute(place: u64, number: u32, address: u64) {
        driver()?;
        let (bytes, getter) = attribute(number)?;
        store(place, bytes, getter(&memory::find(address).ok_or(Status::INVALID_VALUE)?, address)?)
    }

    /// Unlike the above, this gives zero for what a pointer does not have.
    fn cuPointerGetAttributes(count: u32, numbers: In<u32>, places: In<u64>, address: u64) {
        driver()?;
        let (allocation, count) = (memory::find(address), count as usize);
        // SAFETY: both arrays have `count` elements.
        let (numbers, places) = unsafe { (numbers.slice(count)?, places.slice(count)?) };
        numbers.iter().zip(places).try_for_each(|(&number, &place)| {
            let (bytes, getter) = attribute(number)?;
            let value = allocation.as_ref().and_then(|it| getter(it, address).ok());
            store(place, bytes, value.unwrap_or(0))
        })
    }

    /// The one attribute that can be set asks for copies in the order of the calls, as all are.
    fn cuPointerSetAttribute(_value: usize, number: u32, address: u64) {
        require(number == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS as u32)?;
        require(memory::find(address).is_some())
    }
}
