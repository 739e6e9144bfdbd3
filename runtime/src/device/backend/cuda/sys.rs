//! The part of `cuda.h` that we use, as of CUDA 12.0. Later drivers keep it.
//!
//! A binding crate needs cargo features that fix one CUDA version and one way of linking. Cargo would unify them with
//! those of that crate's other users in a program, such as candle, which make other choices.
#![allow(non_camel_case_types, non_snake_case, reason = "the header's names")]

use std::ffi::{c_char, c_int, c_void};
use std::sync::LazyLock;

use libloading::Library;

pub type CUresult = u32;
pub type CUdevice = c_int;
/// A context, module, function, stream, event, graph or pool.
pub type Raw = *mut c_void;

pub const LIBRARY_NAME: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };

// SAFETY: loading NVIDIA's driver runs only its own initialisers.
pub static LIBRARY: LazyLock<Result<Library, libloading::Error>> =
    LazyLock::new(|| unsafe { Library::new(LIBRARY_NAME) });

macro_rules! constants {
    ($($kind:ident { $($name:ident = $value:literal,)* })*) => {
        $($(pub const $name: u32 = $value;)*)*

        #[test]
        fn the_constants_are_the_headers() {
            $($(assert_eq!($name, cudarc::driver::sys::$kind::$name as u32, stringify!($name));)*)*
        }
    };
}

constants! {
    CUresult {
        CUDA_SUCCESS = 0,
        CUDA_ERROR_OUT_OF_MEMORY = 2,
        CUDA_ERROR_NO_DEVICE = 100,
        CUDA_ERROR_UNSUPPORTED_PTX_VERSION = 222,
        CUDA_ERROR_NOT_READY = 600,
    }
    CUdevice_attribute {
        CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16,
        CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE = 36,
        CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH = 37,
        CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE = 38,
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76,
        CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97,
    }
    CUlimit { CU_LIMIT_STACK_SIZE = 0, }
    CUjit_option { CU_JIT_ERROR_LOG_BUFFER = 5, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES = 6, }
    CUfunction_attribute { CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED = 14, }
    CUlaunchAttributeID {
        CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION = 4,
        CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION = 6,
    }
    CUstream_flags { CU_STREAM_NON_BLOCKING = 1, }
    CUstreamCaptureMode { CU_STREAM_CAPTURE_MODE_RELAXED = 2, }
    CUstreamCaptureStatus { CU_STREAM_CAPTURE_STATUS_NONE = 0, }
    CUevent_flags { CU_EVENT_DEFAULT = 0, CU_EVENT_DISABLE_TIMING = 2, }
    CUmemAllocationType { CU_MEM_ALLOCATION_TYPE_PINNED = 1, }
    CUmemLocationType { CU_MEM_LOCATION_TYPE_DEVICE = 1, }
    CUmemPool_attribute { CU_MEMPOOL_ATTR_RELEASE_THRESHOLD = 4, }
    CUtensorMapDataType {
        CU_TENSOR_MAP_DATA_TYPE_UINT8 = 0,
        CU_TENSOR_MAP_DATA_TYPE_UINT16 = 1,
        CU_TENSOR_MAP_DATA_TYPE_UINT32 = 2,
        CU_TENSOR_MAP_DATA_TYPE_INT32 = 3,
        CU_TENSOR_MAP_DATA_TYPE_UINT64 = 4,
        CU_TENSOR_MAP_DATA_TYPE_INT64 = 5,
        CU_TENSOR_MAP_DATA_TYPE_FLOAT16 = 6,
        CU_TENSOR_MAP_DATA_TYPE_FLOAT32 = 7,
        CU_TENSOR_MAP_DATA_TYPE_FLOAT64 = 8,
        CU_TENSOR_MAP_DATA_TYPE_BFLOAT16 = 9,
    }
    CUtensorMapSwizzle {
        CU_TENSOR_MAP_SWIZZLE_NONE = 0,
        CU_TENSOR_MAP_SWIZZLE_32B = 1,
        CU_TENSOR_MAP_SWIZZLE_64B = 2,
        CU_TENSOR_MAP_SWIZZLE_128B = 3,
    }
    CUtensorMapInterleave { CU_TENSOR_MAP_INTERLEAVE_NONE = 0, }
    CUtensorMapL2promotion { CU_TENSOR_MAP_L2_PROMOTION_L2_128B = 2, }
    CUtensorMapFloatOOBfill { CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE = 0, }
}

#[repr(C, align(8))]
pub struct CUlaunchAttribute {
    pub id: u32,
    pub pad: u32,
    /// A union. The members that we set are 32-bit integers from its start.
    pub value: [u32; 16],
}

#[repr(C)]
pub struct CUlaunchConfig {
    pub gridDim: [u32; 3],
    pub blockDim: [u32; 3],
    pub sharedMemBytes: u32,
    pub hStream: Raw,
    pub attrs: *const CUlaunchAttribute,
    pub numAttrs: u32,
}

#[repr(C)]
#[derive(Default)]
pub struct CUmemPoolProps {
    pub allocType: u32,
    pub handleTypes: u32,
    pub locationType: u32,
    pub locationId: c_int,
    /// The remaining fields, which the driver requires to be zero.
    pub rest: [u64; 9],
}

/// Declares, for each driver function, a getter of the same name. It returns `None` if the driver lacks the symbol.
macro_rules! functions {
    ($($name:ident($($argument:ident: $kind:ty),*);)*) => {
        $(#[inline]
        pub fn $name() -> Option<unsafe extern "C" fn($($kind),*) -> CUresult> {
            static FOUND: LazyLock<Option<unsafe extern "C" fn($($kind),*) -> CUresult>> = LazyLock::new(|| {
                // SAFETY: this is the header's signature, and the library is never unloaded.
                unsafe { LIBRARY.as_ref().ok()?.get(stringify!($name).as_bytes()).ok().map(|symbol| *symbol) }
            });
            *FOUND
        })*

        #[test]
        fn each_function_takes_arguments_of_the_headers_sizes() {
            $({
                fn sizes<R, $($argument),*>(_: unsafe fn($($argument),*) -> R) -> Vec<usize> {
                    vec![size_of::<R>(), $(size_of::<$argument>()),*]
                }
                let ours = [size_of::<CUresult>(), $(size_of::<$kind>()),*];
                assert_eq!(sizes(cudarc::driver::sys::$name), ours, stringify!($name));
            })*
        }
    };
}

functions! {
    cuInit(flags: u32);
    cuDriverGetVersion(version: *mut c_int);
    cuGetErrorString(error: CUresult, text: *mut *const c_char);
    cuDeviceGetCount(count: *mut c_int);
    cuDeviceGet(device: *mut CUdevice, ordinal: c_int);
    cuDeviceGetAttribute(value: *mut c_int, attribute: u32, device: CUdevice);
    cuDeviceGetName(name: *mut c_char, len: c_int, device: CUdevice);
    cuDeviceTotalMem_v2(bytes: *mut usize, device: CUdevice);
    cuDevicePrimaryCtxRetain(context: *mut Raw, device: CUdevice);
    cuCtxGetCurrent(context: *mut Raw);
    cuCtxSetCurrent(context: Raw);
    cuCtxPushCurrent_v2(context: Raw);
    cuCtxPopCurrent_v2(context: *mut Raw);
    cuCtxGetLimit(value: *mut usize, limit: u32);
    cuCtxSetLimit(limit: u32, value: usize);
    cuCtxSynchronize();
    cuMemAlloc_v2(address: *mut u64, bytes: usize);
    cuMemFree_v2(address: u64);
    cuMemAllocFromPoolAsync(address: *mut u64, bytes: usize, pool: Raw, stream: Raw);
    cuMemFreeAsync(address: u64, stream: Raw);
    cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
    cuMemPoolCreate(pool: *mut Raw, properties: *const CUmemPoolProps);
    cuMemPoolSetAttribute(pool: Raw, attribute: u32, value: *mut c_void);
    cuMemPoolTrimTo(pool: Raw, kept_bytes: usize);
    cuMemcpyHtoDAsync_v2(to: u64, from: *const c_void, bytes: usize, stream: Raw);
    cuMemcpyDtoHAsync_v2(to: *mut c_void, from: u64, bytes: usize, stream: Raw);
    cuMemcpyDtoDAsync_v2(to: u64, from: u64, bytes: usize, stream: Raw);
    cuMemsetD8Async(to: u64, byte: u8, bytes: usize, stream: Raw);
    cuModuleLoadDataEx(module: *mut Raw, image: *const c_void, count: u32, options: *mut u32, values: *mut *mut c_void);
    cuModuleGetFunction(function: *mut Raw, module: Raw, name: *const c_char);
    cuFuncSetAttribute(function: Raw, attribute: u32, value: c_int);
    cuOccupancyMaxActiveBlocksPerMultiprocessor(count: *mut c_int, function: Raw, threads: c_int, shared_bytes: usize);
    cuOccupancyMaxActiveClusters(count: *mut c_int, function: Raw, config: *const CUlaunchConfig);
    cuLaunchKernelEx(config: *const CUlaunchConfig, function: Raw, parameters: *mut *mut c_void, extra: *mut *mut c_void);
    cuTensorMapEncodeTiled(
        map: *mut c_void, dtype: u32, rank: u32, address: *mut c_void, dims: *const u64, strides: *const u64,
        box_dims: *const u32, element_strides: *const u32, interleave: u32, swizzle: u32, promotion: u32, fill: u32
    );
    cuStreamCreate(stream: *mut Raw, flags: u32);
    cuStreamDestroy_v2(stream: Raw);
    cuStreamSynchronize(stream: Raw);
    cuStreamWaitEvent(stream: Raw, event: Raw, flags: u32);
    cuStreamGetId(stream: Raw, id: *mut u64);
    cuStreamBeginCapture_v2(stream: Raw, mode: u32);
    cuStreamEndCapture(stream: Raw, graph: *mut Raw);
    cuStreamGetCaptureInfo_v2(
        stream: Raw, status: *mut u32, id: *mut u64, graph: *mut Raw, nodes: *mut *const Raw, count: *mut usize
    );
    cuThreadExchangeStreamCaptureMode(mode: *mut u32);
    cuEventCreate(event: *mut Raw, flags: u32);
    cuEventRecord(event: Raw, stream: Raw);
    cuEventQuery(event: Raw);
    cuEventSynchronize(event: Raw);
    cuEventElapsedTime(milliseconds: *mut f32, start: Raw, end: Raw);
    cuEventDestroy_v2(event: Raw);
    cuGraphInstantiateWithFlags(executable: *mut Raw, graph: Raw, flags: u64);
    cuGraphLaunch(executable: Raw, stream: Raw);
    cuGraphDestroy(graph: Raw);
    cuGraphExecDestroy(executable: Raw);
}

#[test]
fn the_structs_are_laid_out_as_the_headers() {
    macro_rules! compare {
        ($($name:ident { $($ours:ident = $($theirs:ident).+),* })*) => {$(
            assert_eq!(std::alloc::Layout::new::<$name>(), std::alloc::Layout::new::<cudarc::driver::sys::$name>());
            $(assert_eq!(std::mem::offset_of!($name, $ours), std::mem::offset_of!(cudarc::driver::sys::$name, $($theirs).+));)*
        )*};
    }
    compare! {
        CUlaunchAttribute { id = id, value = value }
        CUlaunchConfig {
            gridDim = gridDimX, blockDim = blockDimX, sharedMemBytes = sharedMemBytes, hStream = hStream, attrs = attrs,
            numAttrs = numAttrs
        }
        CUmemPoolProps { allocType = allocType, handleTypes = handleTypes, locationType = location.type_, locationId = location.id }
    }
}
