//! SwiGLU and its backward pass, in bf16. Python has checked the shapes.

use pyo3::prelude::*;
use tilewright::{DType, Tensor, bf16};
use tilewright_nn::Context;
use tilewright_nn::launch::experts::Routes;
use tilewright_nn::launch::swiglu::{Backward, forward, halves};
use tilewright_pytorch::bridge::array::Array;
use tilewright_pytorch::bridge::failure::Result;
use tilewright_pytorch::bridge::scope::Scope;

use crate::layers::{failure, import};

/// Any `weights` multiply the rows.
#[pyfunction]
pub fn swiglu<'py>(
    backend: Array<'py>,
    gates: Array<'py>,
    values: Array<'py>,
    weights: Option<Array<'py>>,
) -> Result<Py<PyAny>> {
    Scope::run(&backend, |scope| {
        let x = [import(scope, &gates)?, import(scope, &values)?];
        let weights = weights.as_ref().map(|it| import(scope, it)).transpose()?;
        scope.export(forward(&Context::borrowing(scope.stream()), &x, weights.as_ref()).map_err(failure)?.as_any())
    })
}

fn room(scope: &Scope<'_>, shape: &[usize]) -> Result<Tensor<bf16>> {
    Ok(scope.output(DType::BF16, shape)?.typed()?)
}

/// Returns the gradients of the gates and the values side by side, the activation if it `recomputes` that, and with
/// `routes` the gradient of each choice's weight.
#[pyfunction]
pub fn swiglu_backward<'py>(
    backend: Array<'py>,
    dy: Array<'py>,
    gates: Array<'py>,
    values: Array<'py>,
    routes: Vec<Array<'py>>,
    recomputes: bool,
) -> Result<Vec<Py<PyAny>>> {
    Scope::run(&backend, |scope| {
        let (dy, x) = (import(scope, &dy)?, [import(scope, &gates)?, import(scope, &values)?]);
        let shape = x[0].shape();
        let (dx, y) = (room(scope, &[shape[0], 2 * shape[1]])?, recomputes.then(|| room(scope, shape)).transpose()?);
        let backward = Backward { x: &x, dx: &halves(&dx).map_err(failure)?, y: y.as_ref() };
        let context = Context::borrowing(scope.stream());
        let of_weights = if let [sizes, rows, tokens, weights] = &routes[..] {
            let (sizes, rows, tokens) = (import(scope, sizes)?, import(scope, rows)?, import(scope, tokens)?);
            let routes = Routes { sizes, rows, tokens, weights: import(scope, weights)? };
            backward.run_routed(&context, &dy, &routes).map(Some)
        } else {
            backward.run(&context, &dy).map(|()| None)
        };
        let of_weights = of_weights.map_err(failure)?;
        let results = [Some(dx.as_any()), y.as_ref().map(Tensor::as_any), of_weights.as_ref().map(Tensor::as_any)];
        scope.export_all(results.into_iter().flatten())
    })
}
