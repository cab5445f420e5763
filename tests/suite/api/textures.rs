//! Textures: what CUDA's driver cannot make, and so `tests/clients/textures` does not cover.

use anyhow::{Result, ensure};
use anywarp::FaultKind;
use anywarp::texture::{
    AddressMode, ArrayLayout, Component, Format, Geometry, Opaque, Sampler, Texels,
};
use anywarp::{Device, DeviceOptions, Error, LaunchConfig, Module, Stream};

use super::{MIB, small_windows};
use crate::devices::DEFAULT;

super::tests![
    references_parameters_and_samplers,
    queries_follow_the_manual,
    bad_accesses_are_faults,
    memcheck_passes_the_last_texel,
    impossible_texels_are_errors,
];

const ONE: LaunchConfig = LaunchConfig::new([1; 3], [1; 3]);

fn module(device: &Device) -> Result<Module> {
    Ok(device.load_module("textures.ptx", include_str!("textures.ptx"))?)
}

fn layout(component: Component, geometry: Geometry, size: [u32; 3]) -> Result<ArrayLayout> {
    let format = Format::new(component, 1)?;
    Ok(ArrayLayout { format, geometry, size, levels: None, pads_rows: false })
}

/// Two rows of two.
fn square(stream: &Stream) -> Result<Texels> {
    let texels = Texels::array(stream, &layout(Component::F32, Geometry::Plane, [2, 2, 1])?)?;
    stream.write(&[1.0f32, 2.0, 4.0, 8.0], &texels.buffer().cast()?)?;
    Ok(texels)
}

fn references_parameters_and_samplers() -> Result<()> {
    let device = small_windows()?;
    let (stream, module) = (device.stream(), module(&device)?);
    // The texels lie in another arena than the module's variables.
    let filler = stream.alloc_zeros::<u8>(6 * MIB - 8192)?;
    let spacer = stream.alloc_zeros::<u8>(4096)?;
    let texels = square(&stream)?;
    drop((filler, spacer));

    let clamped = texels.texture(&Sampler { border: [16.0; 4], ..Sampler::default() })?;
    let wrapped = texels.texture(&Sampler {
        address_modes: [AddressMode::Wrap; 3],
        normalized_coordinates: true,
        ..Sampler::default()
    })?;
    stream.copy(clamped.descriptor(), &module.reference("picture", Opaque::Texture)?)?;
    stream.copy(wrapped.descriptor(), &module.reference("legacy", Opaque::Texture)?)?;
    stream.copy(texels.surface()?.descriptor(), &module.reference("canvas", Opaque::Surface)?)?;
    ensure!(matches!(module.reference("canvas", Opaque::Texture), Err(Error::NotFound { .. })));

    let x = stream.upload(&[1.75f32, 1.25, 0.0, 0.0])?;
    stream.launch(&module.kernel("references")?, &ONE, &[&x, &clamped])?;
    let blend = 0.75 * (0.25 * 2.0 + 0.75 * 8.0) + 0.25 * 16.0;
    ensure!(stream.download(&x)? == [8.0, blend, 2.0, 8.0]);
    Ok(())
}

fn queries_follow_the_manual() -> Result<()> {
    let device = DEFAULT.open()?;
    let (stream, kernel) = (device.stream(), module(&device)?.kernel("queries")?);
    let layout =
        ArrayLayout { levels: Some(9), ..layout(Component::I16, Geometry::Cubes, [4, 4, 12])? };
    let sampler = Sampler { address_modes: [AddressMode::Mirror; 3], ..Sampler::default() };
    let (x, texture) =
        (stream.alloc_zeros::<u32>(8)?, Texels::array(&stream, &layout)?.texture(&sampler)?);
    stream.launch(&kernel, &ONE, &[&x, &texture])?;
    ensure!(stream.download(&x)? == [2, 3, 1, 1, 0x10d1, 0x10b0, 1, 4]);
    Ok(())
}

fn bad_accesses_are_faults() -> Result<()> {
    let device = DEFAULT.open()?;
    let (stream, module) = (device.stream(), module(&device)?);
    let (texels, x) = (square(&stream)?, stream.alloc_zeros::<u32>(1)?);
    let fault = || match stream.synchronize() {
        Err(Error::Fault { kind, .. }) => Some(kind),
        _ => None,
    };
    let (store, slope) = (module.kernel("store")?, module.kernel("slope")?);
    for (column, kind) in [
        (8, FaultKind::SurfaceAddress),
        (-4, FaultKind::SurfaceAddress),
        (2, FaultKind::Misaligned),
    ] {
        stream.launch(&store, &ONE, &[&texels.surface()?, &column])?;
        ensure!(fault() == Some(kind), "at column {column}");
    }
    let anisotropic = texels.texture(&Sampler { anisotropy: 8, ..Sampler::default() })?;
    stream.launch(&slope, &ONE, &[&x, &anisotropic])?;
    ensure!(fault() == Some(FaultKind::Anisotropy));
    stream.launch(&module.kernel("references")?, &ONE, &[&stream.alloc_zeros::<u32>(4)?, &0u64])?;
    ensure!(fault().is_some(), "nothing is bound");
    Ok(())
}

fn memcheck_passes_the_last_texel() -> Result<()> {
    let mut options = DeviceOptions::from_env()?;
    options.compile.memcheck = true;
    let device = Device::with_options(&options)?;
    let (stream, kernel) = (device.stream(), module(&device)?.kernel("slope")?);
    let (bytes, x) = (stream.upload(&[51u8])?, stream.alloc_zeros::<f32>(1)?);
    let texels = Texels::pitched(&bytes, Format::new(Component::U8, 1)?, [1, 1], 1)?;
    stream.launch(&kernel, &ONE, &[&x, &texels.texture(&Sampler::default())?])?;
    ensure!(stream.download(&x)? == [0.2]);
    Ok(())
}

fn impossible_texels_are_errors() -> Result<()> {
    let stream = DEFAULT.open()?.stream();
    let (bytes, texels) = (stream.alloc_zeros::<u8>(256)?, square(&stream)?);
    let format = texels.format();
    let array = |geometry, size| {
        anyhow::Ok(Texels::array(&stream, &layout(Component::U8, geometry, size)?))
    };
    let refused = [
        array(Geometry::Plane, [0, 1, 1])?,
        array(Geometry::Line, [4, 2, 1])?,
        array(Geometry::Cube, [4, 2, 6])?,
        array(Geometry::Cubes, [4, 4, 7])?,
        array(Geometry::Volume, [16384; 3])?,
        Texels::linear(&bytes.slice(4..)?, format),
        Texels::pitched(&bytes, format, [9, 2], 32),
        Texels::pitched(&bytes, format, [8, 9], 32),
        texels.view(format, 0..=1, 0..=0),
        texels.view(format, 0..=0, 1..=1),
        texels.view(Format::new(Component::U8, 2)?, 0..=0, 0..=0),
    ];
    for (index, result) in refused.into_iter().enumerate() {
        ensure!(result.is_err_and(|error| error.is_bad_input()), "case {index}");
    }
    ensure!(Format::new(Component::U8, 3).is_err());
    ensure!(Texels::linear(&bytes, format)?.surface().is_err());
    Ok(())
}
