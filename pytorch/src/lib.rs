//! Makes your kernels and families into PyTorch operators. `tilewright new --python NAME` makes a crate that uses it.

// The package `tilewright` shares these with users' crates. They are not a stable interface.
#[doc(hidden)]
pub mod bridge;
mod operators;

#[doc(hidden)]
pub use {operators::install, pyo3, tilewright::operator::Callable};

/// Defines the crate's Python module, `_native`, with a function for each kernel and family that is listed.
///
/// ```ignore
/// tilewright_pytorch::operators!(softmax<bf16>, softmax<f32>, BiasGelu);
/// ```
///
/// The instances of one kernel share a function, which runs the first whose element types are those of its tensors.
#[macro_export]
macro_rules! operators {
    ($($item:ty),* $(,)?) => {
        #[$crate::pyo3::pymodule]
        #[pyo3(crate = "::tilewright_pytorch::pyo3")]
        fn _native(module: &$crate::pyo3::Bound<'_, $crate::pyo3::types::PyModule>) -> $crate::pyo3::PyResult<()> {
            $crate::install(module, env!("CARGO_CRATE_NAME"), vec![$(<$item as $crate::Callable<_>>::operator()),*])
        }
    };
}
