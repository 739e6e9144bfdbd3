//! The caller's arrays, and views of their elements.

use std::borrow::Cow;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use tilewright::DType;

/// A NumPy array or a PyTorch tensor.
pub type Array<'py> = Bound<'py, PyAny>;

/// A GPU's ordinal and a raw stream handle, or `None` for the simulator.
pub type Queue = Option<(usize, usize)>;

/// Each element type, with its name in PyTorch and NumPy.
pub const DTYPES: [(DType, &str); 14] = [
    (DType::BF16, "bfloat16"),
    (DType::F32, "float32"),
    (DType::F16, "float16"),
    (DType::E4M3, "float8_e4m3fn"),
    (DType::E5M2, "float8_e5m2"),
    (DType::F64, "float64"),
    (DType::I8, "int8"),
    (DType::I16, "int16"),
    (DType::I32, "int32"),
    (DType::I64, "int64"),
    (DType::U8, "uint8"),
    (DType::U16, "uint16"),
    (DType::U32, "uint32"),
    (DType::U64, "uint64"),
];

/// The element type with this name of Tilewright's, such as `bf16`.
pub fn dtype(name: &str) -> PyResult<DType> {
    let found = DTYPES.into_iter().map(|(dtype, _)| dtype).find(|dtype| dtype.name() == name);
    found.ok_or_else(|| PyValueError::new_err(format!("`{name}` names no type")))
}

/// Where an array's elements lie. Strides count elements.
pub struct View<'a, 'py> {
    pub address: u64,
    pub dtype: DType,
    pub shape: Cow<'a, [usize]>,
    pub strides: Cow<'a, [usize]>,
    /// Keeps the elements alive when they are in a temporary copy of the array.
    pub _copy: Option<Array<'py>>,
}
