//! Arrays and mipmapped arrays. Each level is an allocation of its own.

use std::sync::Arc;

use abi::{
    Array2d, Array3d, ArrayFormat, Copy3d, In, Memory, Numbers, Out, Result, Side3d, Status,
};
use abi::{entry_points, unsupported};
use anywarp::texture::{ArrayLayout, Component, Format, Geometry, Texels};

use crate::context::{Context, current};
use crate::handle::Handle;
use crate::memory::{self, Allocation, Kind};
use crate::stream::{Stream, enqueue};
use crate::work::Work;
use crate::{require, status};

const LAYERED: u32 = 0x01;
const SURFACE: u32 = 0x02;
const CUBEMAP: u32 = 0x04;
const GATHER: u32 = 0x08;

pub struct Array {
    pub context: Arc<Context>,
    pub texels: Texels,
    pub shape: Array3d,
    /// Whether a mipmapped array owns it.
    is_level: bool,
}

pub struct Mipmap {
    pub context: Arc<Context>,
    pub texels: Texels,
    pub levels: Vec<Handle<Array>>,
}

pub fn format(format: ArrayFormat) -> Result<Format> {
    let component = match format.component() {
        Some((Numbers::Unsigned, 8)) => Component::U8,
        Some((Numbers::Signed, 8)) => Component::I8,
        Some((Numbers::Unsigned, 16)) => Component::U16,
        Some((Numbers::Signed, 16)) => Component::I16,
        Some((Numbers::Unsigned, _)) => Component::U32,
        Some((Numbers::Signed, _)) => Component::I32,
        Some((Numbers::Float, 16)) => Component::F16,
        Some((Numbers::Float, _)) => Component::F32,
        None if (0x50..0xc0).contains(&format.code) => {
            return unsupported("a packed, compressed or video format of texels");
        }
        None => return Err(Status::INVALID_VALUE),
    };
    Format::new(component, format.channels).map_err(status)
}

pub fn narrow(extent: usize) -> Result<u32> {
    extent.try_into().map_err(|_| Status::INVALID_VALUE)
}

fn geometry(shape: &Array3d) -> Result<Geometry> {
    if shape.flags & !(LAYERED | SURFACE | CUBEMAP | GATHER) != 0 {
        return unsupported("an array that is sparse, deferred, or made for graphics or video");
    }
    let [_, has_rows, has_slices] = shape.extent.map(|extent| extent > 0);
    let geometry = match (has_rows, has_slices, shape.flags & (LAYERED | CUBEMAP)) {
        (false, false, 0) => Geometry::Line,
        (true, false, 0) => Geometry::Plane,
        (true, true, 0) => Geometry::Volume,
        (false, true, LAYERED) => Geometry::Lines,
        (true, true, LAYERED) => Geometry::Planes,
        (true, true, CUBEMAP) => Geometry::Cube,
        (true, true, _) => Geometry::Cubes,
        _ => return Err(Status::INVALID_VALUE),
    };
    require(shape.flags & GATHER == 0 || geometry == Geometry::Plane).map(|()| geometry)
}

/// Allocates a mipmap, or without `levels` a plain array.
fn allocate(context: &Context, shape: &Array3d, levels: Option<u32>) -> Result<Texels> {
    let (format, geometry, [width, height, depth]) =
        (format(shape.format)?, geometry(shape)?, shape.extent);
    let size = [narrow(width)?, narrow(height.max(1))?, narrow(depth.max(1))?];
    let layout =
        ArrayLayout { format, geometry, size, levels, pads_rows: shape.flags & SURFACE != 0 };
    context.attempt(|| Texels::array(&context.stream, &layout))
}

impl Array {
    fn publish(
        context: &Arc<Context>,
        texels: Texels,
        like: Array3d,
        is_level: bool,
    ) -> Handle<Self> {
        Allocation::on_device(context, Kind::Texture, texels.buffer().clone()).publish();
        let size = texels.size();
        let extent = [0, 1, 2].map(|axis| like.extent[axis].min(size[axis] as usize));
        let (context, shape) = (Arc::clone(context), Array3d { extent, ..like });
        Handle::new(Self { context, texels, shape, is_level })
    }

    fn destroy(handle: Handle<Self>) -> Result {
        handle.get()?.context.backlog.wait_for_all();
        memory::free(handle.remove()?.texels.buffer().address(), &[Kind::Texture])
    }
}

/// One side of a copy, with any array replaced by the device memory that holds it.
pub fn resolve(side: &Side3d, extent: [usize; 3]) -> Result<Side3d> {
    if side.memory.kind != Memory::ARRAY {
        return Ok(*side);
    }
    let array = Handle::<Array>::from_raw(side.memory.array).get()?;
    let [width, height, depth] = array.texels.size().map(|size| size as usize);
    let row_bytes = width * array.texels.format().bytes() as usize;
    let ends = [0, 1, 2].map(|axis| side.position[axis].saturating_add(extent[axis]));
    require(side.level == 0 && ends[0] <= row_bytes && ends[1] <= height && ends[2] <= depth)?;
    let rows = Side3d::new(array.texels.buffer().address(), array.texels.pitch());
    Ok(Side3d { position: side.position, height, ..rows })
}

/// Copies within the first row of an array.
fn copy_row(to: Side3d, from: Side3d, bytes: usize, on: Handle<Stream>) -> Result {
    enqueue(on, Work::Copy(Box::new(Copy3d { from, to, extent: [bytes, 1, 1] })))
}

fn at(array: usize, offset: usize) -> Side3d {
    Side3d::in_array(array, [offset, 0, 0])
}

entry_points! {
    fn cuArray3DCreate_v2(array: Out<Handle<Array>>, shape: In<Array3d>) {
        let (context, shape) = (current()?, shape.get()?);
        require(!array.is_null())?;
        array.set(Array::publish(&context, allocate(&context, &shape, None)?, shape, false))
    }

    fn cuArrayCreate_v2(array: Out<Handle<Array>>, shape: In<Array2d>) {
        let Array2d { extent: [width, height], format } = shape.get()?;
        let shape = Array3d { extent: [width, height, 0], format, flags: 0 };
        cuArray3DCreate_v2(array, In::from(&shape))
    }

    fn cuArrayDestroy(array: Handle<Array>) {
        if array.get()?.is_level { Ok(()) } else { Array::destroy(array) }
    }

    fn cuArray3DGetDescriptor_v2(shape: Out<Array3d>, array: Handle<Array>) {
        shape.set(array.get()?.shape)
    }

    fn cuArrayGetDescriptor_v2(shape: Out<Array2d>, array: Handle<Array>) {
        let Array3d { extent: [width, height, depth], format, .. } = array.get()?.shape;
        require(depth == 0)?;
        shape.set(Array2d { extent: [width, height], format })
    }

    fn cuMipmappedArrayCreate(mipmap: Out<Handle<Mipmap>>, shape: In<Array3d>, levels: u32) {
        let (context, shape) = (current()?, shape.get()?);
        require(!mipmap.is_null())?;
        let texels = allocate(&context, &shape, Some(levels))?;
        let levels = texels.levels().map(|it| Array::publish(&context, it, shape, true)).collect();
        mipmap.set(Handle::new(Mipmap { context, texels, levels }))
    }

    fn cuMipmappedArrayGetLevel(array: Out<Handle<Array>>, mipmap: Handle<Mipmap>, level: u32) {
        array.set(*mipmap.get()?.levels.get(level as usize).ok_or(Status::INVALID_VALUE)?)
    }

    fn cuMipmappedArrayDestroy(mipmap: Handle<Mipmap>) {
        mipmap.remove()?.levels.iter().try_for_each(|&level| Array::destroy(level))
    }

    fn cuMemcpyHtoAAsync_v2[_ptsz]
        (to: usize, offset: usize, from: u64, bytes: usize, on: Handle<Stream>) {
        copy_row(at(to, offset), Side3d::new(from, bytes), bytes, on)
    }

    fn cuMemcpyHtoA_v2 | cuMemcpyDtoA_v2[_ptds](to: usize, offset: usize, from: u64, bytes: usize) {
        cuMemcpyHtoAAsync_v2(to, offset, from, bytes, Handle::NULL)
    }

    fn cuMemcpyAtoHAsync_v2[_ptsz]
        (to: u64, from: usize, offset: usize, bytes: usize, on: Handle<Stream>) {
        copy_row(Side3d::new(to, bytes), at(from, offset), bytes, on)
    }

    fn cuMemcpyAtoH_v2 | cuMemcpyAtoD_v2[_ptds](to: u64, from: usize, offset: usize, bytes: usize) {
        cuMemcpyAtoHAsync_v2(to, from, offset, bytes, Handle::NULL)
    }

    fn cuMemcpyAtoA_v2[_ptds]
        (to: usize, to_offset: usize, from: usize, from_offset: usize, bytes: usize) {
        copy_row(at(to, to_offset), at(from, from_offset), bytes, Handle::NULL)
    }
}
