//! Texture and surface references: a module's variables, each of which holds a descriptor.

use std::mem::offset_of;
use std::sync::{Arc, Mutex};

use abi::{Array2d, ArrayFormat, In, Out, Resource, Result, Sampling, Status, Text, entry_points};
use anywarp::Buffer;
use anywarp::internal::ir::texture::Descriptor;
use anywarp::texture::Opaque;

use crate::array::format;
use crate::context::{Context, current};
use crate::handle::Handle;
use crate::module::Module;
use crate::texture::{ALIGNMENT, address_mode, filter, sampler, texels};
use crate::{lock, require};

/// Its handle is the variable's address.
pub struct Reference {
    pub context: Arc<Context>,
    variable: Buffer<u8>,
    opaque: Opaque,
    state: Mutex<State>,
}

#[derive(Clone, Copy)]
struct State {
    /// It is bound unless its memory is zero.
    resource: Resource,
    sampling: Sampling,
}

type Ref = Handle<Reference>;

impl Reference {
    fn find(module: Handle<Module>, name: Text, opaque: Opaque) -> Result<Ref> {
        let (context, name) = (current()?, name.to_str()?);
        let loaded = module.get()?.load(&context)?;
        let variable = context.attempt(|| loaded.reference(name, opaque))?;
        let handle = Ref::from_raw(variable.address() as usize);
        if handle.get().is_err() {
            let format = ArrayFormat { code: 0x20, channels: 1 };
            let resource = Resource { format, ..Resource::default() };
            let sampling = Sampling { address_modes: [1; 3], ..Sampling::default() };
            let state = Mutex::new(State { resource, sampling });
            handle.assign(Self { context, variable, opaque, state });
        }
        Ok(handle)
    }
}

fn state(handle: Ref) -> Result<State> {
    Ok(*lock(&handle.get()?.state))
}

/// Changes a setting. If the reference's memory has been freed since it was bound, it has none.
fn set(handle: Ref, change: impl FnOnce(&mut State)) -> Result {
    let Reference { context, variable, opaque, state } = &*handle.get()?;
    context.backlog.wait_for_all();
    let mut state = lock(state);
    change(&mut state);
    let Ok((texels, format)) = texels(&state.resource) else {
        // The start of the descriptor still says what the variable is.
        let levels = offset_of!(Descriptor, levels)..;
        return context.attempt(|| context.stream.fill(&variable.slice(levels)?, 0));
    };
    let sampler = sampler(&state.sampling, format)?;
    context.attempt(|| {
        let texture = match opaque {
            Opaque::Surface => texels.surface()?,
            _ => texels.texture(&sampler)?,
        };
        context.stream.copy(texture.descriptor(), variable)
    })
}

fn bind(handle: Ref, resource: Resource) -> Result {
    let unbinds = (resource.kind, resource.memory) == (Resource::LINEAR, 0);
    let format = if unbinds { resource.format } else { texels(&resource)?.1 };
    set(handle, |state| state.resource = Resource { format, ..resource })
}

fn bind_array(handle: Ref, kind: u32, array: u64) -> Result {
    bind(handle, Resource { kind, memory: array, ..Resource::default() })
}

fn bound(handle: Ref, kinds: &[u32]) -> Result<u64> {
    let Resource { kind, memory, .. } = state(handle)?.resource;
    require(memory != 0 && kinds.contains(&kind)).map(|()| memory)
}

entry_points! {
    fn cuModuleGetTexRef(handle: Out<Ref>, module: Handle<Module>, name: Text) {
        handle.set(Reference::find(module, name, Opaque::Texture)?)
    }

    fn cuModuleGetSurfRef(handle: Out<Ref>, module: Handle<Module>, name: Text) {
        handle.set(Reference::find(module, name, Opaque::Surface)?)
    }

    fn cuTexRefSetArray | cuSurfRefSetArray(handle: Ref, array: u64, _flags: u32) {
        bind_array(handle, Resource::ARRAY, array)
    }

    fn cuTexRefSetMipmappedArray(handle: Ref, mipmap: u64, _flags: u32) {
        bind_array(handle, Resource::MIPMAPPED, mipmap)
    }

    /// The texture starts at an aligned address, and the caller learns how far before its own.
    fn cuTexRefSetAddress_v2(offset: Out<usize>, handle: Ref, address: u64, bytes: usize) {
        let before = (address % u64::from(ALIGNMENT)) as usize;
        require(before == 0 || !offset.is_null())?;
        offset.offer(before);
        let (memory, format) = (address - before as u64, state(handle)?.resource.format);
        let extent = [bytes.saturating_add(before), 0, 0];
        bind(handle, Resource { kind: Resource::LINEAR, memory, format, extent })
    }

    fn cuTexRefSetAddress2D_v2 | cuTexRefSetAddress2D_v3
        (handle: Ref, shape: In<Array2d>, memory: u64, pitch: usize) {
        let Array2d { extent: [width, height], format } = shape.get()?;
        let extent = [width, height, pitch];
        bind(handle, Resource { kind: Resource::PITCHED, memory, format, extent })
    }

    /// An array keeps its own format.
    fn cuTexRefSetFormat(handle: Ref, code: u32, channels: u32) {
        let chosen = ArrayFormat { code, channels };
        format(chosen)?;
        set(handle, |state| state.resource.format = chosen)
    }

    fn cuTexRefSetAddressMode(handle: Ref, axis: u32, mode: u32) {
        require(axis < 3).and(address_mode(mode))?;
        set(handle, |state| state.sampling.address_modes[axis as usize] = mode)
    }

    fn cuTexRefSetFilterMode(handle: Ref, mode: u32) {
        filter(mode)?;
        set(handle, |state| state.sampling.filter = mode)
    }

    fn cuTexRefSetMipmapFilterMode(handle: Ref, mode: u32) {
        filter(mode)?;
        set(handle, |state| state.sampling.levels.filter = mode)
    }

    fn cuTexRefSetMipmapLevelBias(handle: Ref, bias: f32) {
        set(handle, |state| state.sampling.levels.bias = bias)
    }

    fn cuTexRefSetMipmapLevelClamp(handle: Ref, least: f32, greatest: f32) {
        set(handle, |state| state.sampling.levels.range = [least, greatest])
    }

    fn cuTexRefSetMaxAnisotropy(handle: Ref, ratio: u32) {
        set(handle, |state| state.sampling.anisotropy = ratio)
    }

    fn cuTexRefSetBorderColor(handle: Ref, colour: In<[f32; 4]>) {
        let colour = colour.get()?;
        set(handle, |state| state.sampling.border = colour)
    }

    fn cuTexRefSetFlags(handle: Ref, flags: u32) {
        set(handle, |state| state.sampling.flags = flags)
    }

    /// Every kernel of a module sees all its references.
    fn cuParamSetTexRef(_function: usize, _unit: i32, handle: Ref) {
        handle.get().map(drop)
    }

    fn cuTexRefGetArray | cuSurfRefGetArray(array: Out<u64>, handle: Ref) {
        array.set(bound(handle, &[Resource::ARRAY])?)
    }

    fn cuTexRefGetMipmappedArray(mipmap: Out<u64>, handle: Ref) {
        mipmap.set(bound(handle, &[Resource::MIPMAPPED])?)
    }

    fn cuTexRefGetAddress_v2(address: Out<u64>, handle: Ref) {
        address.set(bound(handle, &[Resource::LINEAR, Resource::PITCHED])?)
    }

    fn cuTexRefGetFormat(code: Out<u32>, channels: Out<u32>, handle: Ref) {
        let format = state(handle)?.resource.format;
        code.offer(format.code);
        channels.offer(format.channels);
        Ok(())
    }

    fn cuTexRefGetAddressMode(mode: Out<u32>, handle: Ref, axis: u32) {
        let modes = state(handle)?.sampling.address_modes;
        mode.set(*modes.get(axis as usize).ok_or(Status::INVALID_VALUE)?)
    }

    fn cuTexRefGetFilterMode(mode: Out<u32>, handle: Ref) {
        mode.set(state(handle)?.sampling.filter)
    }

    fn cuTexRefGetMipmapFilterMode(mode: Out<u32>, handle: Ref) {
        mode.set(state(handle)?.sampling.levels.filter)
    }

    fn cuTexRefGetMipmapLevelBias(bias: Out<f32>, handle: Ref) {
        bias.set(state(handle)?.sampling.levels.bias)
    }

    fn cuTexRefGetMipmapLevelClamp(least: Out<f32>, greatest: Out<f32>, handle: Ref) {
        let range = state(handle)?.sampling.levels.range;
        least.set(range[0]).and(greatest.set(range[1]))
    }

    fn cuTexRefGetMaxAnisotropy(ratio: Out<u32>, handle: Ref) {
        ratio.set(state(handle)?.sampling.anisotropy)
    }

    fn cuTexRefGetBorderColor(colour: Out<[f32; 4]>, handle: Ref) {
        colour.set(state(handle)?.sampling.border)
    }

    fn cuTexRefGetFlags(flags: Out<u32>, handle: Ref) {
        flags.set(state(handle)?.sampling.flags)
    }
}
