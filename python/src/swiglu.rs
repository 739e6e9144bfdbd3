//! SwiGLU and its backward pass, in bf16. Python has checked the shapes.
#![allow(clippy::too_many_arguments, reason = "they are the arguments of PyTorch's operators")]

use pyo3::prelude::*;
use tilewright::{DType, Tensor, bf16};
use tilewright_nn::Context;
use tilewright_nn::launch::experts::Routes;
use tilewright_nn::launch::swiglu::{Backward, after_gemm, forward, halves};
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

/// Returns the activation whose values are x Wᵀ, and those values if it `saves` them.
#[pyfunction]
pub fn swiglu_gemm<'py>(
    backend: Array<'py>,
    x: Array<'py>,
    weight: Array<'py>,
    gates: Array<'py>,
    saves: bool,
) -> Result<Vec<Py<PyAny>>> {
    Scope::run(&backend, |scope| {
        let (x, weight, gates) = (import(scope, &x)?, import(scope, &weight)?, import(scope, &gates)?);
        let values = saves.then(|| room(scope, gates.shape())).transpose()?;
        let context = Context::borrowing(scope.stream());
        let y = after_gemm(&context, [&x, &weight], &gates, values.as_ref()).map_err(failure)?;
        scope.export_all([y.as_any()].into_iter().chain(values.as_ref().map(Tensor::as_any)))
    })
}

/// Returns the gradients of the gates and the values side by side, the activation if it `recomputes` that, and with
/// `routes` the gradient of each choice's weight. `dy` and `weight` are those of [`Backward`].
#[pyfunction]
pub fn swiglu_backward<'py>(
    backend: Array<'py>,
    dy: Array<'py>,
    weight: Option<Array<'py>>,
    gates: Array<'py>,
    values: Array<'py>,
    routes: Vec<Array<'py>>,
    recomputes: bool,
) -> Result<Vec<Py<PyAny>>> {
    Scope::run(&backend, |scope| {
        let (dy, x) = (import(scope, &dy)?, [import(scope, &gates)?, import(scope, &values)?]);
        let (shape, weight) = (x[0].shape(), weight.as_ref().map(|it| import(scope, it)).transpose()?);
        let (dx, y) = (room(scope, &[shape[0], 2 * shape[1]])?, recomputes.then(|| room(scope, shape)).transpose()?);
        let backward = Backward { x: &x, dx: &halves(&dx).map_err(failure)?, y: y.as_ref() };
        let context = Context::borrowing(scope.stream());
        let of_weights = if let [sizes, rows, tokens, weights] = &routes[..] {
            let (sizes, rows, tokens) = (import(scope, sizes)?, import(scope, rows)?, import(scope, tokens)?);
            let routes = Routes { sizes, rows, tokens, weights: import(scope, weights)? };
            backward.run_routed(&context, &dy, weight.as_ref(), &routes).map(Some)
        } else {
            backward.run(&context, &dy, weight.as_ref()).map(|()| None)
        };
        let of_weights = of_weights.map_err(failure)?;
        let results = [Some(dx.as_any()), y.as_ref().map(Tensor::as_any), of_weights.as_ref().map(Tensor::as_any)];
        scope.export_all(results.into_iter().flatten())
    })
}
