//! An open wgpu device, and the backend that drives it.

use std::sync::Arc;

use wgpu::{BufferUsages, ErrorFilter};

use super::backend::{Backend, BindGroup, Pipeline};
use super::error::{Error, Result};
use super::stock::Stock;
use crate::compile::Code;
use crate::finish;
use crate::target::Finishing;

pub const STORAGE_USAGE: BufferUsages =
    BufferUsages::STORAGE.union(BufferUsages::COPY_SRC).union(BufferUsages::COPY_DST);

#[derive(Clone)]
pub struct Gpu {
    pub backend: Arc<dyn Backend>,
    pub device: wgpu::Device,
    /// Only the backend submits to it.
    pub queue: wgpu::Queue,
    /// Empty where the adapter is not known.
    pub matrix_shapes: Vec<wgpu::CooperativeMatrixProperties>,
}

impl Gpu {
    /// Drives a device through wgpu alone.
    pub fn stock(device: wgpu::Device, queue: wgpu::Queue) -> Result<Self> {
        let backend = Arc::new(Stock::new(device.clone(), queue.clone())?);
        Ok(Self { backend, device, queue, matrix_shapes: Vec::new() })
    }

    pub fn bind_group<'a>(
        &self,
        pipeline: &Pipeline,
        buffers: impl IntoIterator<Item = wgpu::BufferBinding<'a>>,
    ) -> Result<BindGroup> {
        self.backend.bind_group(pipeline, &Vec::from_iter(buffers))
    }
}

/// Catches what wgpu reports during `work`. Scopes, unlike a handler, leave an adopted device's own
/// error handling as it was.
pub fn catch<T>(device: &wgpu::Device, work: impl FnOnce() -> T) -> Result<T, wgpu::Error> {
    let [outer, middle, inner] =
        [ErrorFilter::Validation, ErrorFilter::Internal, ErrorFilter::OutOfMemory]
            .map(|filter| device.push_error_scope(filter));
    let value = work();
    let errors = [inner, middle, outer].map(|scope| pollster::block_on(scope.pop()));
    errors.into_iter().flatten().next().map_or(Ok(value), Err)
}

/// A buffer that wgpu zeroes before it first uses it. One that the host writes starts mapped.
pub fn buffer(
    device: &wgpu::Device,
    label: &str,
    size: u64,
    usage: BufferUsages,
) -> Result<wgpu::Buffer> {
    let mapped_at_creation = usage.contains(BufferUsages::MAP_WRITE);
    let descriptor = wgpu::BufferDescriptor { label: Some(label), size, usage, mapped_at_creation };
    catch(device, || device.create_buffer(&descriptor)).map_err(|error| match error {
        wgpu::Error::OutOfMemory { .. } => Error::OutOfMemory { bytes: size },
        other => Error::device(other),
    })
}

pub fn lost() -> Error {
    Error::Device("the device was lost".to_owned())
}

/// Parses one of the runtime's own shaders.
pub fn parse_wgsl(source: &str) -> naga::Module {
    naga::front::wgsl::parse_str(source)
        .unwrap_or_else(|error| panic!("{}", error.emit_to_string(source)))
}

/// One of the runtime's own shaders, by the route that kernels take.
pub fn wgsl_code(source: &str, finishing: Option<&Finishing>) -> Result<Code> {
    let module = parse_wgsl(source);
    Ok(match finishing {
        Some(finishing) => Code::Spirv(finish::spirv(&module, finishing).map_err(Error::Device)?),
        None => Code::Naga(Box::new(module)),
    })
}
