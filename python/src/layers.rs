//! The passes of the norms, of the rotary embedding and of attention, in bf16. Python has checked the shapes.
#![allow(clippy::too_many_arguments, reason = "they are the arguments of PyTorch's operators")]

use pyo3::prelude::*;
use tilewright::{DType, Element, FlashAttention, Tensor};
use tilewright_nn::Context;
use tilewright_nn::launch::norm::{self, Form};
use tilewright_nn::launch::rotary;
use tilewright_nn::launch::sums::Partial;
use tilewright_pytorch::bridge::array::Array;
use tilewright_pytorch::bridge::failure::{Failure, Result};
use tilewright_pytorch::bridge::scope::Scope;

pub fn failure(error: tilewright_nn::Error) -> Failure {
    match error {
        tilewright_nn::Error::Runtime(error) => error.into(),
        other => Failure::value(other.to_string()),
    }
}

pub fn import<'py, T: Element>(scope: &Scope<'py>, array: &Array<'py>) -> Result<Tensor<T>> {
    Ok(scope.import(array)?.typed()?)
}

/// Returns the normalised matrix and its rows' moments. With a `bias` it is LayerNorm, and otherwise RMSNorm.
#[pyfunction]
pub fn norm_forward<'py>(
    backend: Array<'py>,
    x: Array<'py>,
    gain: Array<'py>,
    bias: Option<Array<'py>>,
    epsilon: f32,
    gain_offset: f32,
) -> Result<Vec<Py<PyAny>>> {
    Scope::run(&backend, |scope| {
        let (x, gain) = (import(scope, &x)?, import(scope, &gain)?);
        let bias = bias.as_ref().map(|bias| import(scope, bias)).transpose()?;
        let (context, y) = (Context::borrowing(scope.stream()), scope.output(DType::BF16, x.shape())?);
        let form = Form { centres: bias.is_some(), epsilon, gain_offset };
        let moments = norm::forward(&context, form, &x, (&gain, bias.as_ref()), Some(&y.typed()?)).map_err(failure)?;
        scope.export_all([&y, moments.as_any()])
    })
}

/// Returns dx, and the f32 gradients of the gain and, if the norm `centres`, of the bias.
#[pyfunction]
pub fn norm_backward<'py>(
    backend: Array<'py>,
    dy: Array<'py>,
    x: Array<'py>,
    gain: Array<'py>,
    moments: Array<'py>,
    centres: bool,
    gain_offset: f32,
) -> Result<Vec<Py<PyAny>>> {
    Scope::run(&backend, |scope| {
        let (dy, x, gain) = (import(scope, &dy)?, import(scope, &x)?, import(scope, &gain)?);
        let (context, moments) = (Context::borrowing(scope.stream()), scope.import(&moments)?.typed()?);
        let finish = |partial: Partial| -> Result<Tensor> {
            let sums = scope.output(DType::F32, gain.shape())?;
            partial.finish(&context, &sums.typed()?, false).map_err(failure)?;
            Ok(sums)
        };
        let [of_bias, of_gain] = Partial::of_norm(&context, &dy, &x, &moments).map_err(failure)?;
        let (of_gain, of_bias) = (finish(of_gain)?, centres.then(|| finish(of_bias)).transpose()?);
        // The moments already include epsilon.
        let (form, dx) = (Form { centres, epsilon: 0.0, gain_offset }, scope.output(DType::BF16, x.shape())?);
        norm::gradient(&context, form, (&x, &gain, &moments), &dy, None, &dx.typed()?).map_err(failure)?;
        scope.export_all([&dx, &of_gain].into_iter().chain(&of_bias))
    })
}

/// Rotates the queries and the keys, as [`rotary::by_tables`] does.
#[pyfunction]
pub fn rotate<'py>(
    backend: Array<'py>,
    q: Array<'py>,
    k: Array<'py>,
    cos: Array<'py>,
    sin: Array<'py>,
    is_backward: bool,
) -> Result<Vec<Py<PyAny>>> {
    Scope::run(&backend, |scope| {
        let (context, cos, sin) = (Context::borrowing(scope.stream()), import(scope, &cos)?, import(scope, &sin)?);
        let one = |x| rotary::by_tables(&context, &import(scope, x)?, [&cos, &sin], is_backward).map_err(failure);
        scope.export_all([one(&q)?.as_any(), one(&k)?.as_any()])
    })
}

/// Returns the output and each query's log-sum-exp. The axes are those of [`FlashAttention`].
#[pyfunction]
pub fn attention_forward<'py>(
    backend: Array<'py>,
    q: Array<'py>,
    k: Array<'py>,
    v: Array<'py>,
    is_causal: bool,
    scale: f32,
) -> Result<Vec<Py<PyAny>>> {
    Scope::run(&backend, |scope| {
        let (q, k, v) = (scope.import(&q)?, scope.import(&k)?, scope.import(&v)?);
        let (y, log_sums) =
            FlashAttention::new(&q, &k, &v).causal(is_causal).scale(scale).on(scope.stream()).forward()?;
        scope.export_all([&y, log_sums.as_any()])
    })
}

/// Returns dQ, dK and dV.
#[pyfunction]
pub fn attention_backward<'py>(
    backend: Array<'py>,
    dy: Array<'py>,
    q: Array<'py>,
    k: Array<'py>,
    v: Array<'py>,
    y: Array<'py>,
    log_sums: Array<'py>,
    is_causal: bool,
    scale: f32,
) -> Result<Vec<Py<PyAny>>> {
    Scope::run(&backend, |scope| {
        let (q, k, v) = (scope.import(&q)?, scope.import(&k)?, scope.import(&v)?);
        let (y, log_sums, dy) = (scope.import(&y)?, scope.import(&log_sums)?.typed()?, scope.import(&dy)?);
        let attention = FlashAttention::new(&q, &k, &v).causal(is_causal).scale(scale).on(scope.stream());
        scope.export_all(&attention.backward(&y, &log_sums, &dy)?)
    })
}
