//! The caller's arrays, and views of their elements.

use std::borrow::Cow;

use pyo3::prelude::*;
use tilewright::DType;

/// A NumPy array or a PyTorch tensor.
pub type Array<'py> = Bound<'py, PyAny>;

/// A GPU's ordinal and a raw stream handle, or `None` for the simulator.
pub type Queue = Option<(usize, usize)>;

/// Where an array's elements lie. Strides count elements.
pub struct View<'a, 'py> {
    pub address: u64,
    pub dtype: DType,
    pub shape: Cow<'a, [usize]>,
    pub strides: Cow<'a, [usize]>,
    /// Keeps the elements alive when they are in a temporary copy of the array.
    pub _copy: Option<Array<'py>>,
}
