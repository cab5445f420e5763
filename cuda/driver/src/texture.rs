//! Texture and surface objects. An object is the address of its descriptor.

use std::sync::Arc;

use abi::{ArrayFormat, In, Out, Resource, Result, Sampling, Status, View};
use abi::{entry_points, unsupported};
use anywarp::Buffer;
use anywarp::texture::{AddressMode, Filter, Geometry, Sampler, Texels, Texture};
use cudarc::driver::sys::CUdevice_attribute::*;

use crate::array::{Array, Mipmap, format, narrow};
use crate::context::{Context, current};
use crate::handle::Handle;
use crate::memory::{self, Allocation, Kind};
use crate::reference::Reference;
use crate::{require, status};

pub const ALIGNMENT: u32 = 256;
pub const PITCH_ALIGNMENT: u32 = 32;

/// What an object was made from. It keeps none of that memory, so freeing the memory frees it.
struct Object {
    context: Arc<Context>,
    resource: Resource,
    /// A surface has none.
    sampling: Option<Sampling>,
    view: Option<View>,
}

/// The device attributes that limit the sizes of textures and surfaces.
pub fn limits() -> impl Iterator<Item = (u32, u32)> {
    use Geometry::*;
    /// Attributes for the width, the height and the slices. Zero stands for none.
    #[rustfmt::skip]
    const SIZES: [(Geometry, [u32; 3]); 19] = [
        (Line, [21, 0, 0]), (Plane, [22, 23, 0]), (Volume, [24, 25, 26]), // textures
        (Lines, [42, 0, 43]), (Planes, [27, 28, 29]), (Cube, [52, 0, 0]), (Cubes, [53, 0, 54]),
        (Plane, [45, 46, 0]), (Volume, [47, 48, 49]), // gather, alternate
        (Plane, [70, 71, 0]), // pitched
        (Line, [77, 0, 0]), (Plane, [73, 74, 0]), // mipmaps
        (Line, [55, 0, 0]), (Plane, [56, 57, 0]), (Volume, [58, 59, 60]), // surfaces
        (Lines, [61, 0, 62]), (Planes, [63, 64, 65]), (Cube, [66, 0, 0]), (Cubes, [67, 0, 68]),
    ];
    let linear = [
        (CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_LINEAR_WIDTH as u32, Texels::MAX_LINEAR_WIDTH),
        (CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LINEAR_PITCH as u32, (2 << 20) - PITCH_ALIGNMENT),
        (CU_DEVICE_ATTRIBUTE_SURFACE_ALIGNMENT as u32, ALIGNMENT),
    ];
    SIZES
        .into_iter()
        .flat_map(|(shape, names)| names.into_iter().zip(shape.max_size()))
        .chain(linear)
}

/// Drops the arrays, objects and references of a context that is being destroyed.
pub fn free_all(context: &Context) {
    let is_other = |owner: &Context| !std::ptr::eq(owner, context);
    Handle::retain(|it: &Array| is_other(&it.context));
    Handle::retain(|it: &Mipmap| is_other(&it.context));
    Handle::retain(|it: &Object| is_other(&it.context));
    Handle::retain(|it: &Reference| is_other(&it.context));
}

/// The device's memory from an address to the end of its allocation.
fn memory_from(address: u64) -> Result<Buffer<u8>> {
    require(address.is_multiple_of(ALIGNMENT.into()))?;
    let find = |address| memory::find(address).ok_or(Status::INVALID_VALUE);
    let address = find(address)?.device_address(address)?;
    let buffer = find(address)?.buffer.ok_or(Status::INVALID_VALUE)?;
    buffer.slice((address - buffer.address()) as usize..).map_err(status)
}

/// A resource's texels, and the format that they were given.
pub fn texels(resource: &Resource) -> Result<(Texels, ArrayFormat)> {
    let (handle, [width, height, pitch]) = (resource.memory as usize, resource.extent);
    let texels = match resource.kind {
        Resource::ARRAY => {
            let array = Handle::<Array>::from_raw(handle).get()?;
            return Ok((array.texels.clone(), array.shape.format));
        }
        Resource::MIPMAPPED => {
            let mipmap = Handle::<Mipmap>::from_raw(handle).get()?;
            return Ok((mipmap.texels.clone(), mipmap.levels[0].get()?.shape.format));
        }
        Resource::LINEAR => {
            // Old programs bind all that there is by giving the largest size.
            let memory = memory_from(resource.memory)?;
            let memory = memory.slice(..width.min(memory.len())).map_err(status)?;
            Texels::linear(&memory, format(resource.format)?)
        }
        Resource::PITCHED => {
            require(pitch.is_multiple_of(PITCH_ALIGNMENT as usize))?;
            let (memory, size) = (memory_from(resource.memory)?, [narrow(width)?, narrow(height)?]);
            Texels::pitched(&memory, format(resource.format)?, size, narrow(pitch)?)
        }
        _ => return Err(Status::INVALID_VALUE),
    };
    Ok((texels.map_err(status)?, resource.format))
}

fn viewed(texels: &Texels, view: &View) -> Result<Texels> {
    let format = match view.array_format() {
        Some(named) => format(named)?,
        None if view.format == 0 => texels.format(),
        None => return unsupported("a view of compressed texels"),
    };
    let ([first_level, last_level], [first_layer, last_layer]) = (view.levels, view.layers);
    texels.view(format, first_level..=last_level, first_layer..=last_layer).map_err(status)
}

pub fn address_mode(mode: u32) -> Result<AddressMode> {
    AddressMode::ALL.get(mode as usize).copied().ok_or(Status::INVALID_VALUE)
}

pub fn filter(mode: u32) -> Result<Filter> {
    [Filter::Point, Filter::Linear].get(mode as usize).copied().ok_or(Status::INVALID_VALUE)
}

pub fn sampler(sampling: &Sampling, format: ArrayFormat) -> Result<Sampler> {
    let [x, y, z] = sampling.address_modes.map(address_mode);
    Ok(Sampler {
        address_modes: [x?, y?, z?],
        filter: filter(sampling.filter)?,
        normalized_coordinates: sampling.has(Sampling::NORMALIZED),
        reads_integers: sampling.has(Sampling::AS_INTEGER)
            && !ArrayFormat::NORMALIZED.contains(&format.code),
        srgb: sampling.has(Sampling::SRGB),
        border: sampling.border,
        level_filter: filter(sampling.levels.filter)?,
        level_bias: sampling.levels.bias,
        level_range: sampling.levels.range,
        anisotropy: sampling.anisotropy,
        exact_trilinear: sampling.has(Sampling::EXACT_TRILINEAR),
        seamless: sampling.has(Sampling::SEAMLESS),
    })
}

impl Object {
    fn publish(self, texture: &Texture, handle: Out<u64>) -> Result {
        require(!handle.is_null())?;
        let descriptor = texture.descriptor().clone();
        let address = Allocation::on_device(&self.context, Kind::Texture, descriptor).publish();
        Handle::from_raw(address as usize).assign(self);
        handle.set(address)
    }

    fn find(handle: u64) -> Result<Arc<Self>> {
        Handle::from_raw(handle as usize).get().map_err(|_| Status::INVALID_VALUE)
    }
}

entry_points! {
    fn cuTexObjectCreate(handle: Out<u64>, resource: In<Resource>, sampling: In<Sampling>,
                         view: In<View>) {
        let (context, resource, sampling) = (current()?, resource.get()?, sampling.get()?);
        let ((mut texels, format), view) = (texels(&resource)?, view.get().ok());
        if let Some(view) = &view {
            texels = viewed(&texels, view)?;
        }
        let sampler = sampler(&sampling, format)?;
        let texture = context.attempt(|| texels.texture(&sampler))?;
        Object { context, resource, sampling: Some(sampling), view }.publish(&texture, handle)
    }

    fn cuSurfObjectCreate(handle: Out<u64>, resource: In<Resource>) {
        let (context, resource) = (current()?, resource.get()?);
        require(resource.kind == Resource::ARRAY)?;
        let (texels, _) = texels(&resource)?;
        let surface = context.attempt(|| texels.surface())?;
        Object { context, resource, sampling: None, view: None }.publish(&surface, handle)
    }

    fn cuTexObjectDestroy | cuSurfObjectDestroy(handle: u64) {
        current()?.backlog.wait_for_all();
        // NVIDIA's driver takes any number here.
        let removed = Handle::<Object>::from_raw(handle as usize).remove();
        removed.map_or(Ok(()), |_| memory::free(handle, &[Kind::Texture]))
    }

    fn cuTexObjectGetResourceDesc | cuSurfObjectGetResourceDesc(resource: Out<Resource>, of: u64) {
        resource.set(Object::find(of)?.resource)
    }

    fn cuTexObjectGetTextureDesc(sampling: Out<Sampling>, of: u64) {
        sampling.set(Object::find(of)?.sampling.ok_or(Status::INVALID_VALUE)?)
    }

    fn cuTexObjectGetResourceViewDesc(view: Out<View>, of: u64) {
        view.set(Object::find(of)?.view.ok_or(Status::INVALID_VALUE)?)
    }

    fn cuDeviceGetTexture1DLinearMaxWidth
        (width: Out<usize>, code: u32, channels: u32, device: i32) {
        crate::device::gpu(device)?;
        format(ArrayFormat { code, channels })?;
        width.set(Texels::MAX_LINEAR_WIDTH as usize)
    }
}
