//! The operations that keep no state. Python has checked the number of each array's axes, and gives the result's shape.
#![allow(clippy::too_many_arguments, reason = "they are the arguments of PyTorch's operators")]

use pyo3::prelude::*;
use tilewright::recipe::{Copies, Quantizer, ScaledGemm};
use tilewright::{ConvWgrad, Convolution, Gemm, GroupedGemm, ImageLayout, Tensor};

use crate::settings;
use tilewright_pytorch::bridge::array::{self, Array};
use tilewright_pytorch::bridge::failure::Result;
use tilewright_pytorch::bridge::scope::Scope;

/// Imports both per-tensor scales, or returns `None` unless both are given.
fn scales<'py>(scope: &Scope<'py>, [a, b]: [Option<Array<'py>>; 2]) -> Result<Option<[Tensor<f32>; 2]>> {
    a.zip(b).map(|(a, b)| Ok([scope.import(&a)?.typed()?, scope.import(&b)?.typed()?])).transpose()
}

#[pyfunction]
pub fn gemm<'py>(
    backend: Array<'py>,
    a: Array<'py>,
    b: Array<'py>,
    scale_a: Option<Array<'py>>,
    scale_b: Option<Array<'py>>,
    bias: Option<Array<'py>>,
    c: Option<Array<'py>>,
    alpha: f32,
    beta: f32,
    activation: Option<&str>,
    accumulation: &str,
    dtype: &str,
    shape: Vec<usize>,
) -> Result<Py<PyAny>> {
    Scope::run(&backend, |scope| {
        let (a, b, scales) = (scope.import(&a)?, scope.import(&b)?, scales(scope, [scale_a, scale_b])?);
        let (bias, c) = (scope.optional(bias.as_ref())?, scope.optional(c.as_ref())?);
        let gemm = Gemm::new(&a, &b).alpha(alpha).accumulation(settings::accumulation(accumulation)?);
        let gemm = scales.iter().fold(gemm, |gemm, [a, b]| gemm.scales(a, b));
        let gemm = c.iter().fold(bias.iter().fold(gemm, Gemm::bias), |gemm, c| gemm.plus(beta, c));
        let gemm = activation.map(settings::activation).transpose()?.into_iter().fold(gemm, Gemm::activation);
        let d = scope.output(array::dtype(dtype)?, shape)?;
        gemm.on(scope.stream()).run_into(&d)?;
        scope.export(&d)
    })
}

#[pyfunction]
pub fn grouped_gemm<'py>(
    backend: Array<'py>,
    first: Array<'py>,
    second: Array<'py>,
    sizes: Array<'py>,
    scale_a: Option<Array<'py>>,
    scale_b: Option<Array<'py>>,
    bias: Option<Array<'py>>,
    pass: &str,
    activation: Option<&str>,
    accumulation: &str,
    dtype: &str,
    shape: Vec<usize>,
) -> Result<Py<PyAny>> {
    Scope::run(&backend, |scope| {
        let (first, second, sizes) = (scope.import(&first)?, scope.import(&second)?, scope.import(&sizes)?.typed()?);
        let (scales, bias) = (scales(scope, [scale_a, scale_b])?, scope.optional(bias.as_ref())?);
        let gemm = match pass {
            "dgrad" => GroupedGemm::dgrad(&first, &second, &sizes),
            "wgrad" => GroupedGemm::wgrad(&first, &second, &sizes),
            _ => GroupedGemm::forward(&first, &second, &sizes),
        };
        let gemm = bias.iter().fold(scales.iter().fold(gemm, |gemm, [a, b]| gemm.scales(a, b)), GroupedGemm::bias);
        let gemm = activation.map(settings::activation).transpose()?.into_iter().fold(gemm, GroupedGemm::activation);
        let d = scope.output(array::dtype(dtype)?, shape)?;
        gemm.accumulation(settings::accumulation(accumulation)?).on(scope.stream()).run_into(&d)?;
        scope.export(&d)
    })
}

/// x and dy have PyTorch's axes, and the result is \[K, R, S, C / groups\]. `geometry` is the filter, the stride, the dilation, and the
/// padding at the top, bottom, left and right.
#[pyfunction]
pub fn conv_wgrad<'py>(
    backend: Array<'py>,
    x: Array<'py>,
    dy: Array<'py>,
    scale_x: Option<Array<'py>>,
    scale_dy: Option<Array<'py>>,
    geometry: [usize; 10],
    groups: usize,
    accumulation: &str,
    dtype: &str,
) -> Result<Py<PyAny>> {
    Scope::run(&backend, |scope| {
        let (x, dy, scales) = (scope.import(&x)?, scope.import(&dy)?, scales(scope, [scale_x, scale_dy])?);
        let [filter, stride, dilation, down, across] =
            std::array::from_fn(|at| [geometry[2 * at], geometry[2 * at + 1]]);
        let convolution = Convolution::new(filter).stride(stride).dilation(dilation).uneven_padding([down, across]);
        let convolution = convolution.groups(groups).layout(ImageLayout::Nchw);
        let dw = scope.output(array::dtype(dtype)?, convolution.gradient_shape(x.shape(), dy.shape())?)?;
        let wgrad = ConvWgrad::new(&x, &dy, convolution).accumulation(settings::accumulation(accumulation)?);
        scales.iter().fold(wgrad, |wgrad, [x, dy]| wgrad.scale_x(x).scale_dy(dy)).on(scope.stream()).run_into(&dw)?;
        scope.export(&dw)
    })
}

fn fresh(scope: &Scope<'_>, recipe: &str, role: &str) -> Result<Quantizer> {
    Ok(Quantizer::stateless(scope.stream(), settings::recipe(recipe)?, settings::role(role)?, None)?)
}

fn copy(is_transposed: bool) -> Copies {
    if is_transposed { Copies::Columnwise } else { Copies::Rowwise }
}

/// Quantises x or its transpose, and returns the buffers of the data and the scales.
#[pyfunction]
pub fn quantize<'py>(
    backend: Array<'py>,
    x: Array<'py>,
    recipe: &str,
    role: &str,
    transpose: bool,
) -> Result<Vec<Py<PyAny>>> {
    Scope::run(&backend, |scope| {
        scope.give_bytes();
        let quantized =
            fresh(scope, recipe, role)?.zeroing_padding(true).quantize(&scope.import(&x)?, copy(transpose))?;
        scope.export_all(quantized.rowwise().or(quantized.columnwise()).expect("there is one copy").tensors())
    })
}

/// Each operand is given by its buffers, and by the arguments that `quantize` had, with x's shape instead of x.
#[pyfunction]
pub fn scaled_gemm<'py>(
    backend: Array<'py>,
    a: Vec<Array<'py>>,
    b: Vec<Array<'py>>,
    bias: Option<Array<'py>>,
    a_shape: Vec<usize>,
    a_recipe: &str,
    a_role: &str,
    a_transpose: bool,
    b_shape: Vec<usize>,
    b_recipe: &str,
    b_role: &str,
    b_transpose: bool,
    accumulation: &str,
    dtype: &str,
    shape: Vec<usize>,
) -> Result<Py<PyAny>> {
    Scope::run(&backend, |scope| {
        let a = scope.import_scaled(&fresh(scope, a_recipe, a_role)?, &a_shape, copy(a_transpose), &a)?;
        let b = scope.import_scaled(&fresh(scope, b_recipe, b_role)?, &b_shape, copy(b_transpose), &b)?;
        let (bias, d) = (scope.optional(bias.as_ref())?, scope.output(array::dtype(dtype)?, shape)?);
        let gemm = ScaledGemm::new(&a, &b).accumulation(settings::accumulation(accumulation)?);
        bias.iter().fold(gemm, ScaledGemm::bias).on(scope.stream()).run_into(&d)?;
        scope.export(&d)
    })
}

#[pyfunction]
pub fn synchronize(backend: Array<'_>) -> Result<()> {
    Scope::run(&backend, |scope| {
        let stream = scope.stream();
        Ok(backend.py().detach(|| stream.synchronize())?)
    })
}
