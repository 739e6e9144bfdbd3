//! DLPack's C exchange API, which tells where a tensor lies without running any Python.

use std::borrow::Cow;
use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::{ptr, slice};

use pyo3::exceptions::PyImportError;
use pyo3::ffi::PyObject;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use tilewright::DType;

use super::array::View;

const MAJOR_VERSION: u32 = 1;
const _: () = assert!(size_of::<usize>() == size_of::<i64>(), "shapes are read in place");

/// `DLDevice`.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct DeviceId {
    kind: i32,
    index: i32,
}

/// `DLTensor`, of a library whose strides are never negative.
#[repr(C)]
struct Raw {
    data: u64,
    device: DeviceId,
    axes: i32,
    type_code: u8,
    type_bits: u8,
    type_lanes: u16,
    shape: *const usize,
    strides: *const usize,
    offset_bytes: u64,
}

/// `DLPackExchangeAPI`.
#[repr(C)]
pub struct Table {
    version: [u32; 2],
    _unused: [usize; 4],
    describe: Option<unsafe extern "C" fn(*mut PyObject, *mut Raw) -> c_int>,
    current_stream: Option<unsafe extern "C" fn(i32, i32, *mut *mut c_void) -> c_int>,
}

fn dtype(code: u8, bits: u8) -> Option<DType> {
    Some(match (code, bits) {
        (0, 8) => DType::I8,
        (0, 16) => DType::I16,
        (0, 32) => DType::I32,
        (0, 64) => DType::I64,
        (1, 8) => DType::U8,
        (1, 16) => DType::U16,
        (1, 32) => DType::U32,
        (1, 64) => DType::U64,
        (2, 64) => DType::F64,
        (2, 16) => DType::F16,
        (2, 32) => DType::F32,
        (4, 16) => DType::BF16,
        (10, 8) => DType::E4M3,
        (12, 8) => DType::E5M2,
        _ => return None,
    })
}

impl Table {
    /// The exchange API table of a tensor class.
    pub fn of(class: &Bound<'_, PyAny>) -> PyResult<&'static Self> {
        let refusal =
            || PyImportError::new_err("this PyTorch lacks version 1 of DLPack's C API; install 2.11 or later");
        let capsule = class.getattr("__dlpack_c_exchange_api__").map_err(|_| refusal())?;
        let table =
            capsule.cast::<PyCapsule>().map_err(|_| refusal())?.pointer_checked(Some(c"dlpack_exchange_api"))?;
        // SAFETY: a capsule of this name holds a table that lasts as long as the process, and starts with its version.
        let table = unsafe { (table.cast::<u32>().read() == MAJOR_VERSION).then(|| table.cast::<Self>().as_ref()) };
        table.filter(|table| table.describe.is_some() && table.current_stream.is_some()).ok_or_else(refusal)
    }

    /// Describes `tensor`. Returns `None` if Tilewright lacks its element type.
    ///
    /// # Safety
    ///
    /// `tensor` is an instance of the class that this table came from. No Python code runs while the view is held, as
    /// the view borrows the tensor's shape and strides.
    pub unsafe fn view<'a, 'py>(&self, tensor: &'a Bound<'py, PyAny>) -> PyResult<Option<(DeviceId, View<'a, 'py>)>> {
        let (describe, mut raw) = (self.describe.expect("`of` has seen it"), MaybeUninit::uninit());
        // SAFETY: the caller guarantees the class. Success fills `raw`, with a size and a stride for each axis.
        unsafe {
            if describe(tensor.as_ptr(), raw.as_mut_ptr()) != 0 {
                return Err(PyErr::fetch(tensor.py()));
            }
            let raw = raw.assume_init();
            let [shape, strides] = [raw.shape, raw.strides].map(|list| {
                Cow::Borrowed(if raw.axes > 0 { slice::from_raw_parts(list, raw.axes as usize) } else { &[] })
            });
            let (address, dtype) = (raw.data + raw.offset_bytes, dtype(raw.type_code, raw.type_bits));
            let view = |dtype| (raw.device, View { address, dtype, shape, strides, _copy: None });
            Ok(dtype.filter(|_| raw.type_lanes == 1).map(view))
        }
    }

    pub fn current_stream(&self, py: Python<'_>, device: DeviceId) -> PyResult<usize> {
        let (current_stream, mut stream) = (self.current_stream.expect("`of` has seen it"), ptr::null_mut());
        // SAFETY: `current_stream` writes only one pointer, to the local `stream`.
        match unsafe { current_stream(device.kind, device.index, &mut stream) } {
            0 => Ok(stream as usize),
            _ => Err(PyErr::fetch(py)),
        }
    }
}
