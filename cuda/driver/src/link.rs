//! The linker calls. They gather PTX in one image, which is linked when it is loaded.

use std::sync::Mutex;

use abi::{In, Out, Result, Text, entry_points, unsupported};
use anywarp::internal::image;
use cudarc::driver::sys::CUjit_option::*;

use crate::handle::Handle;
use crate::pointer::store;
use crate::{lock, module, require};

#[derive(Default)]
pub struct Linker {
    units: Mutex<Vec<String>>,
    /// The program may read this until it destroys the linker.
    image: Mutex<String>,
}

fn add(linker: Handle<Linker>, input_type: u32, input: &[u8]) -> Result {
    const LIBRARY: u32 = 4;
    let linker = linker.get()?;
    if input_type < LIBRARY {
        let unit = module::unit(input)?;
        lock(&linker.units).push(unit);
    } else if input_type != LIBRARY || !is_device_runtime(input) {
        return unsupported("linking an archive or NVVM bitcode");
    }
    Ok(())
}

/// Whether an archive is `cudadevrt`. The compiler supplies or refuses each of its functions.
fn is_device_runtime(archive: &[u8]) -> bool {
    memchr::memmem::find(archive, b"cuda_device_runtime.").is_some()
}

/// The options tune NVIDIA's compiler, or lend it room for logs, which the program may then print.
pub fn empty_logs(count: u32, options: In<u32>, values: In<u64>) -> Result {
    let count = count as usize;
    // SAFETY: both arrays have `count` elements.
    let (options, values) = unsafe { (options.slice(count)?, values.slice(count)?) };
    let value = |option| Some(values[options.iter().position(|&it| it == option as u32)?]);
    for log in [
        [CU_JIT_INFO_LOG_BUFFER, CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES],
        [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES],
    ] {
        if let [Some(place @ 1..), Some(1..)] = log.map(value) {
            store(place, 1, 0)?;
        }
    }
    Ok(())
}

entry_points! {
    fn cuLinkCreate | cuLinkCreate_v2(count: u32, options: In<u32>, values: In<u64>,
                                      linker: Out<Handle<Linker>>) {
        empty_logs(count, options, values)?;
        linker.set(Handle::new(Linker::default()))
    }

    fn cuLinkAddData | cuLinkAddData_v2(linker: Handle<Linker>, input_type: u32, data: In<u8>,
                                        bytes: usize) {
        // SAFETY: the caller gave that many bytes.
        add(linker, input_type, unsafe { data.slice(bytes)? })
    }

    fn cuLinkAddFile | cuLinkAddFile_v2(linker: Handle<Linker>, input_type: u32, path: Text) {
        add(linker, input_type, &module::read(path)?)
    }

    fn cuLinkComplete(linker: Handle<Linker>, start: Out<*const u8>, bytes: Out<usize>) {
        let linker = linker.get()?;
        let (units, mut image) = (lock(&linker.units), lock(&linker.image));
        require(!units.is_empty())?;
        *image = image::link(&units) + "\0";
        bytes.offer(image.len());
        start.set(image.as_ptr())
    }

    fn cuLinkDestroy(linker: Handle<Linker>) {
        linker.remove().map(drop)
    }
}
