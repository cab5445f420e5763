//! Finding entry points and the names of errors.

use abi::{In, Out, Status, Text, complain, entry_points};

use crate::*;

/// The CUDA version from which a name means a later function, for the functions that are built.
const REVISIONS: &[(i32, &str)] = &[
    (
        3020,
        "cuCtxCreate_v2 cuDeviceTotalMem_v2 cuMemAlloc_v2 cuMemAllocHost_v2 cuMemAllocPitch_v2
         cuMemFree_v2 cuMemGetAddressRange_v2 cuMemGetInfo_v2 cuMemHostGetDevicePointer_v2
         cuMemcpy2D_v2 cuMemcpy2DAsync_v2 cuMemcpy2DUnaligned_v2 cuMemcpy3D_v2
         cuMemcpy3DAsync_v2 cuMemcpyDtoD_v2 cuMemcpyDtoDAsync_v2 cuMemcpyDtoH_v2
         cuMemcpyDtoHAsync_v2 cuMemcpyHtoD_v2 cuMemcpyHtoDAsync_v2 cuMemsetD16_v2
         cuMemsetD2D16_v2 cuMemsetD2D32_v2 cuMemsetD2D8_v2 cuMemsetD32_v2 cuMemsetD8_v2
         cuModuleGetGlobal_v2 cuArrayCreate_v2 cuArrayGetDescriptor_v2 cuArray3DCreate_v2
         cuArray3DGetDescriptor_v2 cuMemcpyAtoA_v2 cuMemcpyAtoD_v2 cuMemcpyAtoH_v2
         cuMemcpyAtoHAsync_v2 cuMemcpyDtoA_v2 cuMemcpyHtoA_v2 cuMemcpyHtoAAsync_v2
         cuTexRefGetAddress_v2 cuTexRefSetAddress_v2 cuTexRefSetAddress2D_v2",
    ),
    (
        4000,
        "cuCtxDestroy_v2 cuCtxPopCurrent_v2 cuCtxPushCurrent_v2 cuEventDestroy_v2
         cuStreamDestroy_v2",
    ),
    (4010, "cuTexRefSetAddress2D_v3"),
    (6050, "cuLinkAddData_v2 cuLinkAddFile_v2 cuLinkCreate_v2 cuMemHostRegister_v2"),
    (10010, "cuStreamBeginCapture_v2"),
    (
        11000,
        "cuDevicePrimaryCtxRelease_v2 cuDevicePrimaryCtxReset_v2 cuDevicePrimaryCtxSetFlags_v2
         cuGraphInstantiate_v2",
    ),
    (11030, "cuStreamGetCaptureInfo_v2"),
    (11040, "cuCtxCreate_v3 cuDeviceGetUuid_v2"),
    (
        12000,
        "cuGetProcAddress_v2 cuGraphAddKernelNode_v2 cuGraphExecKernelNodeSetParams_v2
         cuGraphExecUpdate_v2 cuGraphKernelNodeGetParams_v2 cuGraphKernelNodeSetParams_v2",
    ),
    (12020, "cuMemAdvise_v2 cuMemPrefetchAsync_v2"),
    (
        12030,
        "cuGraphAddDependencies_v2 cuGraphGetEdges_v2 cuGraphNodeGetDependencies_v2
         cuGraphNodeGetDependentNodes_v2 cuGraphRemoveDependencies_v2 cuStreamGetCaptureInfo_v3
         cuStreamUpdateCaptureDependencies_v2",
    ),
    (12050, "cuCtxCreate_v4 cuStreamGetCtx_v2"),
    (12080, "cuEventElapsedTime_v2"),
    (13000, "cuCtxGetDevice_v2 cuCtxSynchronize_v2"),
    (13010, "cuLaunchHostFunc_v2"),
];

const MODULES: &[fn(&str) -> Option<*const ()>] = &[
    array::exports::find,
    capture::exports::find,
    context::exports::find,
    copy::exports::find,
    device::exports::find,
    event::exports::find,
    exports::find,
    fill::exports::find,
    function::exports::find,
    graph::executable::exports::find,
    graph::exports::find,
    graph::nodes::exports::find,
    launch::exports::find,
    link::exports::find,
    memory::exports::find,
    module::exports::find,
    pointer::exports::find,
    pool::exports::find,
    reference::exports::find,
    stream::exports::find,
    tensor_map::exports::find,
    texture::exports::find,
    unsupported::exports::find,
];

fn symbol_for(name: &str, version: i32) -> &str {
    let symbols = REVISIONS.iter().filter(|&&(since, _)| since <= version);
    let mut symbols = symbols.flat_map(|(_, symbols)| symbols.split_whitespace());
    symbols.rfind(|it| it.rsplit_once("_v").is_some_and(|(base, _)| base == name)).unwrap_or(name)
}

fn find(name: &str, version: i32, flags: u64) -> Option<*const ()> {
    const PER_THREAD_DEFAULT_STREAM: u64 = 2;
    let suffixes =
        if flags == PER_THREAD_DEFAULT_STREAM { &["_ptsz", "_ptds", ""][..] } else { &[""] };
    let symbol = symbol_for(name, version);
    suffixes.iter().find_map(|suffix| {
        let symbol = format!("{symbol}{suffix}");
        MODULES.iter().find_map(|find| find(&symbol))
    })
}

entry_points! {
    fn cuGetProcAddress(name: Text, address: Out<*const ()>, version: i32, flags: u64) {
        let found = find(name.to_str()?, version, flags);
        address.set(found.unwrap_or_default())?;
        found.map(drop).ok_or(Status::NOT_FOUND)
    }

    fn cuGetProcAddress_v2(name: Text, address: Out<*const ()>, version: i32, flags: u64,
                           missing: Out<u32>) {
        let found = find(name.to_str()?, version, flags);
        missing.offer(found.is_none().into());
        address.set(found.unwrap_or_default())
    }

    /// NVIDIA's own libraries ask for undocumented tables. Only its runtime cannot do without.
    fn cuGetExportTable(_table: usize, id: In<[u8; 4]>) {
        if id.get()? != [0x6b, 0xd5, 0xfb, 0x6c] {
            return Err(Status::NOT_SUPPORTED);
        }
        let message = "this program or one of its libraries has NVIDIA's CUDA runtime built in, \
                       which runs only on NVIDIA's driver: build it with `-cudart shared`";
        Err(complain(Status::NOT_SUPPORTED, message))
    }

    fn cuGetErrorName(status: Status, name: Out<Text>) {
        name.set(status.describe().ok_or(Status::INVALID_VALUE)?.driver_name.into())
    }

    fn cuGetErrorString(status: Status, text: Out<Text>) {
        text.set(status.describe().ok_or(Status::INVALID_VALUE)?.text.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_version_picks_the_function() {
        let symbols = [2000, 11030, 11040, 13000].map(|it| symbol_for("cuCtxCreate", it));
        assert_eq!(symbols, ["cuCtxCreate", "cuCtxCreate_v2", "cuCtxCreate_v3", "cuCtxCreate_v4"]);
    }

    #[test]
    fn each_revision_is_exported() {
        for symbol in REVISIONS.iter().flat_map(|(_, symbols)| symbols.split_whitespace()) {
            assert!(find(symbol, 0, 0).is_some(), "{symbol}");
        }
    }
}
