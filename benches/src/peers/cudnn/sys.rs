//! The functions and constants of `cudnn_graph.h` that the peer uses.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;

use tilewright::{Error, Result};

use crate::peers::loading::{api, folders};

/// One of the library's opaque pointers, or a device address.
pub(super) type Raw = usize;

/// A value of one of the header's enumerations, with its name for messages.
#[derive(Clone, Copy, Debug)]
pub(super) struct Named(pub c_int, pub &'static str);

macro_rules! named {
    ($module:ident, $prefix:literal, $suffix:literal: $($name:ident = $value:literal,)*) => {
        pub(super) mod $module {
            use super::Named;
            $(pub const $name: Named = Named($value, concat!($prefix, stringify!($name), $suffix));)*
        }
    };
}

named! { kind, "CUDNN_BACKEND_", "_DESCRIPTOR":
    POINTWISE = 0,
    CONVOLUTION = 1,
    ENGINE = 2,
    ENGINECFG = 3,
    ENGINEHEUR = 4,
    EXECUTION_PLAN = 5,
    KNOB_CHOICE = 7,
    OPERATION_CONVOLUTION_BACKWARD_FILTER = 11,
    OPERATION_POINTWISE = 13,
    OPERATIONGRAPH = 15,
    VARIANT_PACK = 16,
    TENSOR = 17,
}

named! { attribute, "CUDNN_ATTR_", "":
    POINTWISE_MODE = 0,
    POINTWISE_MATH_PREC = 1,
    CONVOLUTION_COMP_TYPE = 100,
    CONVOLUTION_CONV_MODE = 101,
    CONVOLUTION_DILATIONS = 102,
    CONVOLUTION_FILTER_STRIDES = 103,
    CONVOLUTION_POST_PADDINGS = 104,
    CONVOLUTION_PRE_PADDINGS = 105,
    CONVOLUTION_SPATIAL_DIMS = 106,
    ENGINEHEUR_MODE = 200,
    ENGINEHEUR_OPERATION_GRAPH = 201,
    ENGINEHEUR_RESULTS = 202,
    ENGINECFG_ENGINE = 300,
    ENGINECFG_KNOB_CHOICES = 302,
    EXECUTION_PLAN_HANDLE = 400,
    EXECUTION_PLAN_ENGINE_CONFIG = 401,
    EXECUTION_PLAN_WORKSPACE_SIZE = 402,
    KNOB_CHOICE_KNOB_TYPE = 600,
    KNOB_CHOICE_KNOB_VALUE = 601,
    OPERATION_CONVOLUTION_BWD_FILTER_ALPHA = 712,
    OPERATION_CONVOLUTION_BWD_FILTER_BETA = 713,
    OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC = 714,
    OPERATION_CONVOLUTION_BWD_FILTER_DW = 715,
    OPERATION_CONVOLUTION_BWD_FILTER_X = 716,
    OPERATION_CONVOLUTION_BWD_FILTER_DY = 717,
    OPERATION_POINTWISE_PW_DESCRIPTOR = 750,
    OPERATION_POINTWISE_XDESC = 751,
    OPERATION_POINTWISE_BDESC = 752,
    OPERATION_POINTWISE_YDESC = 753,
    OPERATION_POINTWISE_ALPHA1 = 754,
    OPERATION_POINTWISE_ALPHA2 = 755,
    OPERATIONGRAPH_HANDLE = 800,
    OPERATIONGRAPH_OPS = 801,
    TENSOR_BYTE_ALIGNMENT = 900,
    TENSOR_DATA_TYPE = 901,
    TENSOR_DIMENSIONS = 902,
    TENSOR_STRIDES = 903,
    TENSOR_UNIQUE_ID = 906,
    TENSOR_IS_VIRTUAL = 907,
    VARIANT_PACK_UNIQUE_IDS = 1000,
    VARIANT_PACK_DATA_POINTERS = 1001,
    VARIANT_PACK_WORKSPACE = 1003,
    ENGINE_GLOBAL_INDEX = 1301,
    ENGINE_BEHAVIOR_NOTE = 1305,
}

/// The type of an attribute's values.
///
/// # Safety
///
/// The implementing type must have the layout of the C type that `CODE` names in `cudnnBackendAttributeType_t`.
pub(super) unsafe trait Value: Copy {
    const CODE: c_int;
}

macro_rules! values {
    ($($plain:ty = $plain_code:literal,)* ; $($name:ident($inner:ty) = $code:literal,)*) => {
        // SAFETY: each primitive has the layout of the C type that the header assigns to its code.
        $(unsafe impl Value for $plain { const CODE: c_int = $plain_code; })*
        $(
            #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
            #[repr(transparent)]
            pub(super) struct $name(pub $inner);
            // SAFETY: the type is a transparent wrapper of the C enumeration or pointer that its code names.
            unsafe impl Value for $name { const CODE: c_int = $code; }
        )*
    };
}

values! {
    bool = 2,
    i64 = 3,
    f32 = 4,
    ;
    LibraryHandle(Raw) = 0,
    DataType(c_int) = 1,
    Pointer(Raw) = 6,
    ConvolutionMode(c_int) = 7,
    HeuristicMode(c_int) = 8,
    KnobType(c_int) = 9,
    PointwiseMode(c_int) = 14,
    RawDescriptor(Raw) = 15,
    BehaviorNote(c_int) = 19,
}

pub(super) const FLOAT: DataType = DataType(0);
pub(super) const HALF: DataType = DataType(2);
pub(super) const FP8_E4M3: DataType = DataType(12);
pub(super) const FAST_FLOAT_FOR_FP8: DataType = DataType(14);
pub(super) const CROSS_CORRELATION: ConvolutionMode = ConvolutionMode(1);
pub(super) const HEURISTIC_A: HeuristicMode = HeuristicMode(3);
pub(super) const HEURISTIC_B: HeuristicMode = HeuristicMode(1);
pub(super) const HEURISTIC_FALLBACK: HeuristicMode = HeuristicMode(2);
pub(super) const MULTIPLY: PointwiseMode = PointwiseMode(1);
pub(super) const RUNTIME_COMPILATION: BehaviorNote = BehaviorNote(0);
pub(super) const BEHAVIOR_NOTES: usize = 5;
pub(super) const KNOB_TYPES: usize = 44;

pub(super) fn failure(reason: String) -> Error {
    Error::library("cuDNN", reason)
}

api! {
    cudnnGetVersion() -> usize;
    cudnnGetErrorString(c_int) -> *const c_char;
    cudnnGetLastErrorString(*mut c_char, usize) -> ();
    cudnnCreate(*mut LibraryHandle) -> c_int;
    cudnnSetStream(LibraryHandle, Raw) -> c_int;
    cudnnBackendCreateDescriptor(c_int, *mut RawDescriptor) -> c_int;
    cudnnBackendDestroyDescriptor(RawDescriptor) -> c_int;
    cudnnBackendSetAttribute(RawDescriptor, c_int, c_int, i64, *const c_void) -> c_int;
    cudnnBackendGetAttribute(RawDescriptor, c_int, c_int, i64, *mut i64, *mut c_void) -> c_int;
    cudnnBackendFinalize(RawDescriptor) -> c_int;
    cudnnBackendExecute(LibraryHandle, RawDescriptor, RawDescriptor) -> c_int;
}

impl Api {
    /// Looks on the loader's path, and then under `CUDNN_PATH`, `CUDA_HOME`, `CUDA_PATH` and `/usr/local/cuda`.
    pub fn find() -> Result<&'static Self> {
        static FOUND: OnceLock<Option<Api>> = OnceLock::new();
        let found = FOUND.get_or_init(|| {
            let name = if cfg!(windows) { "cudnn64_9.dll" } else { "libcudnn.so.9" };
            folders(&["CUDNN_PATH", "CUDA_HOME", "CUDA_PATH"])
                .into_iter()
                .find_map(|folder| Self::load(&folder.join(name)).ok())
        });
        found.as_ref().ok_or_else(|| {
            failure("no libcudnn.so.9 was found; add its folder to LD_LIBRARY_PATH, or set CUDNN_PATH".to_owned())
        })
    }

    /// Turns the status of `call` on `subject` into a result. The library keeps the details for each thread.
    pub fn check(&self, status: c_int, call: &str, subject: &str) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        let mut details = [0u8; 1024];
        // SAFETY: the library writes at most `details.len() - 1` bytes, and `name` is null or a static C string.
        let name = unsafe {
            (self.cudnnGetLastErrorString)(details.as_mut_ptr().cast(), details.len() - 1);
            let name = (self.cudnnGetErrorString)(status);
            if name.is_null() { c"an unknown status" } else { CStr::from_ptr(name) }
        };
        let details = CStr::from_bytes_until_nul(&details).unwrap_or_default().to_string_lossy();
        let details = details.split_whitespace().collect::<Vec<_>>().join(" ");
        let colon = if details.is_empty() { "" } else { ": " };
        Err(failure(format!("{call}({subject}) gave {} ({status}){colon}{details}", name.to_string_lossy())))
    }
}
