//! An output head fused with its cross-entropy, in bf16. Python has checked the shapes.

use pyo3::prelude::*;
use tilewright::{DType, Tensor};
use tilewright_nn::Context;
use tilewright_nn::launch::tokens::HeadLoss;
use tilewright_pytorch::bridge::array::Array;
use tilewright_pytorch::bridge::failure::Result;
use tilewright_pytorch::bridge::scope::Scope;

use crate::layers::{failure, import};

/// Returns each token's loss, and those gradients of their sum that it `needs`: x's, and the weight's in f32.
///
/// `targets` are contiguous i32, and -1 is ignored.
#[pyfunction]
pub fn head_loss<'py>(
    backend: Array<'py>,
    x: Array<'py>,
    weight: Array<'py>,
    targets: Array<'py>,
    needs: [bool; 2],
) -> Result<Vec<Py<PyAny>>> {
    Scope::run(&backend, |scope| {
        let (x, weight, targets) = (import(scope, &x)?, import(scope, &weight)?, scope.import(&targets)?);
        let targets = targets.reinterpret(DType::U32, targets.shape(), [1], 0)?.typed()?;
        let losses = scope.output(DType::F32, targets.shape())?.typed()?;
        let dx = needs[0].then(|| scope.stream().empty(DType::BF16, x.shape())?.typed()).transpose()?;
        let dw = needs[1].then(|| scope.stream().empty(DType::F32, weight.shape())?.typed()).transpose()?;
        let head =
            HeadLoss { x: &x, weight: &weight, targets: &targets, losses: &losses, dx: dx.as_ref(), dw: dw.as_ref() };
        head.run(&Context::borrowing(scope.stream())).map_err(failure)?;
        let results = [Some(losses.as_any()), dx.as_ref().map(Tensor::as_any), dw.as_ref().map(Tensor::as_any)];
        scope.export_all(results.into_iter().flatten())
    })
}
