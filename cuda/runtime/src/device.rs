//! Choosing a device, and its properties.

use std::sync::Mutex;

use abi::{Out, Result, Status, Text, entry_points, is_per_thread_call};

use crate::kernels::rehome_managed;

/// The runtime starts on first use, on device 0 unless the thread has a context.
pub fn enter() -> Result {
    call!(cuInit(0u32))?;
    if ask!(usize, cuCtxGetCurrent())? == 0 {
        cudaSetDevice(0)?;
    }
    rehome_managed()
}

pub fn current() -> Result<i32> {
    enter()?;
    ask!(i32, cuCtxGetDevice())
}

/// The fields of `cudaDeviceProp` that are not zero: the device attribute, and the offset in
/// CUDA 12 and in CUDA 13, where 0 stands for none. A `size_t` takes its value in its low half.
#[rustfmt::skip]
const PROPERTIES: &[(u32, [usize; 2])] = &[
    (1, [320, 320]), (2, [324, 324]), (3, [328, 328]), (4, [332, 332]), // block limits
    (5, [336, 336]), (6, [340, 340]), (7, [344, 344]), // grid limits
    (8, [296, 296]), (81, [640, 624]), (97, [696, 672]), // shared memory
    (12, [304, 304]), (82, [648, 632]), // registers
    (9, [352, 352]), (10, [308, 308]), (11, [312, 312]), // constant memory, warp, pitch
    (13, [348, 0]), (36, [608, 0]), (87, [668, 0]), // rates
    (37, [612, 592]), (38, [616, 596]), (33, [584, 568]), // bus width, L2, PCI bus
    (75, [360, 360]), (76, [364, 364]), // capability
    (14, [368, 368]), (51, [376, 376]), // alignments
    (16, [388, 384]), (39, [624, 604]), (106, [712, 688]), // multiprocessors
    (19, [400, 392]), (41, [604, 588]), (83, [652, 636]), // mapped, unified, managed
    (99, [728, 704]), (115, [744, 720]), // registering, pools
    (95, [688, 668]), (120, [772, 748]), // cooperative, clusters
    (21, [408, 396]), (77, [412, 400]), (69, [416, 0]), // textures of one axis
];

/// The attributes of the other limits on textures and surfaces, whose fields follow one another
/// from these offsets.
const TEXTURE_PROPERTIES: ([u32; 38], [usize; 2]) = (
    [
        22, 23, 73, 74, 70, 71, 72, 45, 46, 24, 25, 26, 47, 48, 49, 52, 42, 43, 27, 28, 29, 53, 54,
        55, 56, 57, 58, 59, 60, 61, 62, 63, 64, 65, 66, 67, 68, 30,
    ],
    [420, 404],
);

fn properties<const BYTES: usize>(device: i32, column: usize) -> Result<[u8; BYTES]> {
    call!(cuInit(0u32))?;
    let mut bytes = [0; BYTES];
    call!(cuDeviceGetName(bytes.as_mut_ptr(), 256, device))?;
    bytes[256..272].copy_from_slice(&ask!([u8; 16], cuDeviceGetUuid_v2(device))?);
    bytes[288..296].copy_from_slice(&ask!(u64, cuDeviceTotalMem_v2(device))?.to_le_bytes());
    let listed = PROPERTIES.iter().map(|&(attribute, offsets)| (attribute, offsets[column]));
    let textures =
        TEXTURE_PROPERTIES.0.into_iter().zip((TEXTURE_PROPERTIES.1[column]..).step_by(4));
    for (attribute, offset) in listed.chain(textures).filter(|&(_, offset)| offset != 0) {
        let value = ask!(i32, cuDeviceGetAttribute(attribute, device))?;
        bytes[offset..][..4].copy_from_slice(&value.to_le_bytes());
    }
    Ok(bytes)
}

entry_points! {
    fn cudaGetDeviceCount(count: Out<i32>) {
        let found = call!(cuInit(0u32)).and_then(|()| ask!(i32, cuDeviceGetCount()));
        count.set(found.unwrap_or(0)).and(found.map(drop))
    }

    fn cudaSetDevice(device: i32) {
        /// Each device's primary context is retained once.
        static RETAINED: Mutex<Vec<(i32, usize)>> = Mutex::new(Vec::new());
        call!(cuInit(0u32))?;
        let mut retained = RETAINED.lock().map_err(|_| Status::UNKNOWN)?;
        if let Some(&(_, context)) = retained.iter().find(|it| it.0 == device) {
            return call!(cuCtxSetCurrent(context));
        }
        let context = ask!(usize, cuDevicePrimaryCtxRetain(device))?;
        retained.push((device, context));
        call!(cuCtxSetCurrent(context))
    }

    fn cudaGetDevice(device: Out<i32>) {
        device.set(current()?)
    }

    fn cudaDeviceReset | cudaThreadExit() {
        call!(cuDevicePrimaryCtxReset_v2(current()?))?;
        rehome_managed()
    }

    /// The devices are alike in all that a program could choose them by.
    fn cudaChooseDevice(device: Out<i32>) {
        enter()?;
        device.set(0)
    }

    fn cudaSetDeviceFlags(flags: u32) {
        call!(cuDevicePrimaryCtxSetFlags_v2(current()?, flags))
    }

    /// CUDA 12's name.
    fn cudaGetDeviceProperties_v2(place: Out<[u8; 1032]>, device: i32) {
        place.set(properties(device, 0)?)
    }

    /// CUDA 13's.
    fn cudaGetDeviceProperties(place: Out<[u8; 1008]>, device: i32) {
        place.set(properties(device, 1)?)
    }

    fn cudaDriverGetVersion(version: Out<i32>) {
        call!(cuDriverGetVersion(version))
    }

    /// Only CUDA 12's runtime has this.
    fn cudaGetDriverEntryPoint[_ptsz](name: Text, address: usize, flags: u64, missing: usize) {
        cudaGetDriverEntryPointByVersion(name, address, 12090, flags, missing)
    }

    fn cudaGetDriverEntryPointByVersion[_ptsz]
        (name: Text, address: usize, version: u32, flags: u64, missing: usize) {
        const PER_THREAD_DEFAULT_STREAM: u64 = 2;
        let is_per_thread = flags == 0 && is_per_thread_call();
        let flags = if is_per_thread { PER_THREAD_DEFAULT_STREAM } else { flags };
        enter()?;
        call!(cuGetProcAddress_v2(name, address, version, flags, missing))
    }
}
