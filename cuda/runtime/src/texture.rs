//! Texture and surface objects.

use abi::{ArrayFormat, In, LevelSampling, Numbers, Out, Resource, Result, Sampling, Status};
use abi::{View, entry_points};

use crate::array::{Channels, shape};
use crate::device::enter;

/// `cudaTextureDesc`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Description {
    address_modes: [u32; 3],
    filter: u32,
    reads_fractions: u32,
    srgb: u32,
    border: [f32; 4],
    normalized: u32,
    anisotropy: u32,
    levels: LevelSampling,
    exact_trilinear: u32,
    seamless: u32,
}

impl Description {
    fn for_driver(self, format: ArrayFormat) -> Result<Sampling> {
        let Self { address_modes, filter, border, anisotropy, levels, .. } = self;
        let (numbers, bits) = format.component().ok_or(Status::INVALID_CHANNEL_DESCRIPTOR)?;
        let is_normalized = ArrayFormat::NORMALIZED.contains(&format.code);
        let (is_float, reads_integers) = (numbers == Numbers::Float, self.reads_fractions == 0);
        let gives_integers = !is_float && !is_normalized && (reads_integers || bits == 32);
        if gives_integers && filter != 0 {
            return Err(Status::INVALID_FILTER_SETTING);
        }
        let is_refused = if reads_integers { is_normalized } else { is_float || bits == 32 };
        if is_refused {
            return Err(Status::INVALID_NORM_SETTING);
        }
        let flags = [
            (reads_integers.into(), Sampling::AS_INTEGER),
            (self.normalized, Sampling::NORMALIZED),
            (self.srgb, Sampling::SRGB),
            (self.exact_trilinear, Sampling::EXACT_TRILINEAR),
            (self.seamless, Sampling::SEAMLESS),
        ];
        let flags = flags.into_iter().filter(|&(is_on, _)| is_on != 0).map(|(_, flag)| flag).sum();
        Ok(Sampling { address_modes, filter, flags, anisotropy, levels, border })
    }

    fn from_driver(sampling: Sampling) -> Self {
        let Sampling { address_modes, filter, anisotropy, levels, border, .. } = sampling;
        Self {
            address_modes,
            filter,
            reads_fractions: (!sampling.has(Sampling::AS_INTEGER)).into(),
            srgb: sampling.has(Sampling::SRGB).into(),
            border,
            normalized: sampling.has(Sampling::NORMALIZED).into(),
            anisotropy,
            levels,
            exact_trilinear: sampling.has(Sampling::EXACT_TRILINEAR).into(),
            seamless: sampling.has(Sampling::SEAMLESS).into(),
        }
    }
}

/// The driver's form of a resource, with the format filled in for arrays too.
fn for_driver(resource: In<Resource<Channels>>) -> Result<Resource> {
    enter()?;
    let Resource { kind, memory, format, extent } = resource.get()?;
    let format = match kind {
        Resource::ARRAY => shape(memory as usize)?.format,
        Resource::MIPMAPPED => shape(ask!(usize, cuMipmappedArrayGetLevel(memory, 0u32))?)?.format,
        Resource::LINEAR | Resource::PITCHED => format.for_driver()?,
        _ => return Err(Status::INVALID_VALUE),
    };
    Ok(Resource { kind, memory, format, extent })
}

entry_points! {
    fn cudaCreateTextureObject(object: Out<u64>, resource: In<Resource<Channels>>,
                               description: In<Description>, view: In<View>) {
        let resource = for_driver(resource)?;
        let format = view.get().ok().and_then(View::array_format).unwrap_or(resource.format);
        let sampling = description.get()?.for_driver(format)?;
        call!(cuTexObjectCreate(object, In::from(&resource), In::from(&sampling), view))
    }

    fn cudaCreateSurfaceObject(object: Out<u64>, resource: In<Resource<Channels>>) {
        call!(cuSurfObjectCreate(object, In::from(&for_driver(resource)?)))
    }

    fn cudaGetTextureObjectResourceDesc | cudaGetSurfaceObjectResourceDesc
        (resource: Out<Resource<Channels>>, object: u64) {
        enter()?;
        let Resource { kind, memory, format, extent } =
            ask!(Resource, cuTexObjectGetResourceDesc(object))?;
        resource.set(Resource { kind, memory, format: Channels::from_driver(format), extent })
    }

    fn cudaGetTextureObjectTextureDesc(description: Out<Description>, object: u64) {
        enter()?;
        let sampling = ask!(Sampling, cuTexObjectGetTextureDesc(object))?;
        description.set(Description::from_driver(sampling))
    }
}
