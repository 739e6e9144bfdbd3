//! `tilewright._native`: the runtime's operations on arrays that Python describes. It trusts the addresses that it is given, so
//! only the package itself calls it.

mod experts;
mod head;
mod layers;
mod linear;
mod opaque;
mod operations;
mod settings;
mod simulation;
mod swiglu;
mod verification;

use pyo3::prelude::*;
use tilewright::recipe::Pass;
use tilewright_benches::{GroupedCase, Precision};
use tilewright_pytorch::bridge::torch::TorchDevice;

/// The grouped suite's shapes in bf16: G, M, N and K, and the sizes.
#[pyfunction]
fn grouped_suite() -> Vec<([usize; 4], Vec<i32>)> {
    let cases = GroupedCase::suite().into_iter();
    let forward = cases.filter(|case| (case.pass, case.precision) == (Pass::Fprop, Precision::Bf16));
    forward.map(|case| (case.shape, case.sizes())).collect()
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<opaque::OpaqueAttributes>()?;
    module.add_class::<TorchDevice>()?;
    module.add_class::<simulation::PtxModule>()?;
    module.add_class::<simulation::SimulatedGpu>()?;
    for function in [
        wrap_pyfunction!(grouped_suite, module),
        wrap_pyfunction!(experts::sort_choices, module),
        wrap_pyfunction!(experts::permute_rows, module),
        wrap_pyfunction!(experts::combine_rows, module),
        wrap_pyfunction!(swiglu::swiglu, module),
        wrap_pyfunction!(layers::rotate, module),
        wrap_pyfunction!(swiglu::swiglu_backward, module),
        wrap_pyfunction!(head::head_loss, module),
        wrap_pyfunction!(layers::norm_forward, module),
        wrap_pyfunction!(layers::norm_backward, module),
        wrap_pyfunction!(layers::attention_forward, module),
        wrap_pyfunction!(layers::attention_backward, module),
        wrap_pyfunction!(linear::linear_forward, module),
        wrap_pyfunction!(linear::linear_backward, module),
        wrap_pyfunction!(operations::gemm, module),
        wrap_pyfunction!(operations::grouped_gemm, module),
        wrap_pyfunction!(operations::conv_wgrad, module),
        wrap_pyfunction!(operations::quantize, module),
        wrap_pyfunction!(operations::scaled_gemm, module),
        wrap_pyfunction!(operations::synchronize, module),
        wrap_pyfunction!(settings::check_recipe, module),
        wrap_pyfunction!(verification::verify, module),
        wrap_pyfunction!(verification::verify_variant, module),
        wrap_pyfunction!(simulation::describe_card, module),
        wrap_pyfunction!(simulation::encode_tensor_map, module),
    ] {
        module.add_function(function?)?;
    }
    Ok(())
}
