//! The statuses that the libraries return. The two APIs number them alike.

use std::ffi::CStr;

pub type Result<T = ()> = std::result::Result<T, Status>;

/// `CUresult` and `cudaError_t`.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(pub u32);

pub struct Description {
    pub driver_name: &'static CStr,
    pub runtime_name: &'static CStr,
    pub text: &'static CStr,
}

macro_rules! c_string {
    ($($part:expr),*) => {
        CStr::from_bytes_with_nul(concat!($($part,)* "\0").as_bytes()).ok()?
    };
}

macro_rules! statuses {
    ($($code:literal $name:ident $runtime:ident $text:literal)*) => {
        impl Status {
            pub const SUCCESS: Self = Self(0);
            $(pub const $name: Self = Self($code);)*

            pub fn describe(self) -> Option<Description> {
                let (driver_name, runtime_name, text) = match self.0 {
                    0 => (c"CUDA_SUCCESS", c"cudaSuccess", c"no error"),
                    $($code => (
                        c_string!("CUDA_ERROR_", stringify!($name)),
                        c_string!("cudaError", stringify!($runtime)),
                        $text,
                    ),)*
                    _ => return None,
                };
                Some(Description { driver_name, runtime_name, text })
            }
        }
    };
}

statuses! {
    1 INVALID_VALUE InvalidValue c"invalid argument"
    2 OUT_OF_MEMORY MemoryAllocation c"out of memory"
    3 NOT_INITIALIZED InitializationError c"initialization error"
    4 DEINITIALIZED CudartUnloading c"driver shutting down"
    9 INVALID_CONFIGURATION InvalidConfiguration c"invalid configuration argument"
    12 INVALID_PITCH_VALUE InvalidPitchValue c"invalid pitch argument"
    13 INVALID_SYMBOL InvalidSymbol c"invalid device symbol"
    20 INVALID_CHANNEL_DESCRIPTOR InvalidChannelDescriptor c"invalid channel descriptor"
    21 INVALID_MEMCPY_DIRECTION InvalidMemcpyDirection c"invalid copy direction for memcpy"
    26 INVALID_FILTER_SETTING InvalidFilterSetting c"integers cannot have a linear filter"
    27 INVALID_NORM_SETTING InvalidNormSetting c"this format cannot be read as normalized floats"
    35 INSUFFICIENT_DRIVER InsufficientDriver c"the driver library is missing or too old"
    52 MISSING_CONFIGURATION MissingConfiguration c"the launch has no configuration"
    98 INVALID_DEVICE_FUNCTION InvalidDeviceFunction c"invalid device function"
    100 NO_DEVICE NoDevice c"no CUDA-capable device is detected"
    101 INVALID_DEVICE InvalidDevice c"invalid device ordinal"
    200 INVALID_IMAGE InvalidKernelImage c"device kernel image is invalid"
    201 INVALID_CONTEXT DeviceUninitialized c"invalid device context"
    209 NO_BINARY_FOR_GPU NoKernelImageForDevice c"the image holds no PTX"
    215 UNSUPPORTED_LIMIT UnsupportedLimit c"the limit is not supported"
    217 PEER_ACCESS_UNSUPPORTED PeerAccessUnsupported c"peer access is not supported"
    218 INVALID_PTX InvalidPtx c"a PTX JIT compilation failed"
    301 FILE_NOT_FOUND FileNotFound c"file not found"
    304 OPERATING_SYSTEM OperatingSystem c"a call to the operating system failed"
    400 INVALID_HANDLE InvalidResourceHandle c"invalid resource handle"
    401 ILLEGAL_STATE IllegalState c"the operation cannot be performed in the present state"
    500 NOT_FOUND SymbolNotFound c"named symbol not found"
    600 NOT_READY NotReady c"device not ready"
    700 ILLEGAL_ADDRESS IllegalAddress c"an illegal memory access was encountered"
    709 CONTEXT_IS_DESTROYED ContextIsDestroyed c"context is destroyed"
    710 ASSERT Assert c"device-side assert triggered"
    712 HOST_MEMORY_ALREADY_REGISTERED HostMemoryAlreadyRegistered c"the memory is already mapped"
    713 HOST_MEMORY_NOT_REGISTERED HostMemoryNotRegistered c"the memory is not registered"
    714 HARDWARE_STACK_ERROR HardwareStackError c"the call stack overflowed"
    716 MISALIGNED_ADDRESS MisalignedAddress c"misaligned address"
    718 INVALID_PC InvalidPc c"invalid program counter"
    719 LAUNCH_FAILED LaunchFailure c"unspecified launch failure"
    720 COOPERATIVE_LAUNCH_TOO_LARGE CooperativeLaunchTooLarge c"too many blocks to cooperate"
    801 NOT_SUPPORTED NotSupported c"operation not supported"
    900 STREAM_CAPTURE_UNSUPPORTED StreamCaptureUnsupported c"not permitted during a capture"
    901 STREAM_CAPTURE_INVALIDATED StreamCaptureInvalidated c"an earlier error spoilt the capture"
    902 STREAM_CAPTURE_MERGE StreamCaptureMerge c"the operation would merge two captures"
    903 STREAM_CAPTURE_UNMATCHED StreamCaptureUnmatched c"the capture began in another stream"
    904 STREAM_CAPTURE_UNJOINED StreamCaptureUnjoined c"a stream of the capture was not joined"
    906 STREAM_CAPTURE_IMPLICIT StreamCaptureImplicit c"the legacy stream would depend on a capture"
    907 CAPTURED_EVENT CapturedEvent c"the event was last recorded in a capture"
    910 GRAPH_EXEC_UPDATE_FAILURE GraphExecUpdateFailure c"the graph has another shape"
    999 UNKNOWN Unknown c"unknown error"
}

impl Status {
    pub fn result(self) -> Result {
        if self == Self::SUCCESS { Ok(()) } else { Err(self) }
    }
}
