//! The passes of `Linear` and `GroupedLinear`. Python has checked the shapes. An empty `recipe` means no quantisation.
//!
//! A forward pass writes only its results. Only a backward pass advances a recipe's state.
#![allow(clippy::too_many_arguments, reason = "they are the arguments of PyTorch's operators")]

use pyo3::prelude::*;
use tilewright::recipe::{Copies, Ledger, Pass, Prelude, Quantizer, Recipe, Role, RowGroups, Scaled};
use tilewright::{DType, Tensor};
use tilewright_nn::products::{self, Extras, Factors};

use crate::array::Array;
use crate::failure::{Failure, Result};
use crate::scope::Scope;
use crate::settings;

/// An odd number with no pattern, which takes each rank's seed far from the others'.
const RANK_STEP: u64 = 0x9E37_79B9_7F4A_7C15;

type Arrays = Vec<Py<PyAny>>;

/// The quantisers of x, W and dy, with no state yet.
fn quantizers(scope: &Scope<'_>, recipe: Recipe, sizes: Option<&Tensor<i32>>, rows: usize) -> Result<[Quantizer; 3]> {
    let groups = sizes.map(|sizes| RowGroups::new(scope.stream(), sizes, rows)).transpose()?;
    let one = |role| Quantizer::stateless(scope.stream(), recipe, role, sizes.map(Tensor::len));
    let by_rows = |role| one(role).map(|it| it.by_rows(groups.as_ref()));
    Ok([by_rows(Role::Input)?, one(Role::Weight)?, by_rows(Role::Gradient)?])
}

/// Imports an optional `i32` array: group sizes, or a recipe's state.
pub fn words<'py>(scope: &Scope<'py>, array: Option<&Array<'py>>) -> Result<Option<Tensor<i32>>> {
    Ok(scope.optional(array)?.map(|it| it.typed()).transpose()?)
}

fn lacking(what: &str) -> Failure {
    Failure::value(format!("delayed scaling needs the layer's {what}"))
}

/// Returns y, the snapshots of a delayed `history`, and the buffers of the quantised xᵀ and Wᵀ that `keeps` asks for.
#[pyfunction]
pub fn linear_forward<'py>(
    device: Array<'py>,
    is_eager: bool,
    x: Array<'py>,
    weight: Array<'py>,
    bias: Option<Array<'py>>,
    sizes: Option<Array<'py>>,
    history: Option<Array<'py>>,
    recipe: &str,
    keeps: [bool; 2],
) -> Result<(Py<PyAny>, Arrays, Arrays, Arrays)> {
    Scope::run_as(&device, is_eager, |scope| {
        let (x, weight, bias) = (scope.import(&x)?, scope.import(&weight)?, scope.optional(bias.as_ref())?);
        let sizes = words(scope, sizes.as_ref())?;
        if recipe.is_empty() {
            let y = forward(
                scope,
                [&x, &weight],
                &Factors::Wide(x.clone(), weight.clone()),
                bias.as_ref(),
                sizes.as_ref(),
            )?;
            return Ok((y, Vec::new(), Vec::new(), Vec::new()));
        }
        let recipe = settings::recipe(recipe)?;
        scope.give_bytes();
        let [of_x, of_weight, _] = quantizers(scope, recipe, sizes.as_ref(), x.shape()[0])?;
        // PyTorch compares and caches a custom operator's results whole, so their padding must be deterministic.
        let (mut of_x, mut of_weight) = (of_x.zeroing_padding(!is_eager), of_weight.zeroing_padding(!is_eager));
        let mut snapshots = None;
        if let Recipe::Delayed(settings) = recipe {
            let histories = words(scope, history.as_ref())?.ok_or_else(|| lacking("history"))?;
            let taken = scope.output(DType::I32, [sizes.as_ref().map_or(1, Tensor::len), Ledger::SNAPSHOT_WORDS])?;
            let ledger = Ledger::new(settings, &histories, &taken.typed()?)?;
            (of_x, of_weight, snapshots) = (ledger.attach(of_x)?, ledger.attach(of_weight)?, Some(taken));
        }
        let (factors, [x_t, weight_t]) =
            Factors::forward(&scope.context, [of_x, of_weight], Prelude::None, [&x, &weight], keeps)?;
        let y = forward(scope, [&x, &weight], &factors, bias.as_ref(), sizes.as_ref())?;
        let buffers = |copy: Option<Scaled>| scope.export_all(copy.iter().flat_map(Scaled::tensors));
        Ok((y, scope.export_all(&snapshots)?, buffers(x_t)?, buffers(weight_t)?))
    })
}

/// Runs fprop on `factors`, and returns y. `x` and `weight` give only y's shape and type.
pub fn forward(
    scope: &Scope<'_>,
    [x, weight]: [&Tensor; 2],
    factors: &Factors,
    bias: Option<&Tensor>,
    sizes: Option<&Tensor<i32>>,
) -> Result<Py<PyAny>> {
    let y = scope.output(x.dtype(), [x.shape()[0], weight.shape()[weight.shape().len() - 2]])?;
    products::multiply(&scope.context, (Pass::Fprop, factors), sizes, Extras { bias, ..Extras::default() }, &y)?;
    scope.export(&y)
}

/// Returns the [`gradients`]: dx unless `weight` is empty, and dW unless `x` is empty.
///
/// `x` and `weight` each hold the tensor itself, or under a recipe the forward pass's buffers. Under a recipe, a single
/// `weight` array is quantised again. `random` is NVFP4's first call count, used if `state` has none, and this rank.
#[pyfunction]
pub fn linear_backward<'py>(
    device: Array<'py>,
    is_eager: bool,
    random: (u32, u64),
    dy: Array<'py>,
    x: Vec<Array<'py>>,
    weight: Vec<Array<'py>>,
    snapshots: Option<Array<'py>>,
    sizes: Option<Array<'py>>,
    state: Option<Array<'py>>,
    recipe: &str,
    weight_shape: Vec<usize>,
    weight_dtype: &str,
    sums_biases: bool,
) -> Result<[Option<Py<PyAny>>; 3]> {
    Scope::run_as(&device, is_eager, |scope| {
        let (dy, sizes) = (scope.import(&dy)?, words(scope, sizes.as_ref())?);
        let factors = if recipe.is_empty() {
            let wide =
                |kept: &[Array<'py>]| scope.optional(kept.first()).map(|it| it.map(|it| Factors::Wide(dy.clone(), it)));
            [wide(&x)?, wide(&weight)?]
        } else {
            let ((first_call, rank), imported) = (random, words(scope, state.as_ref())?);
            let recipe = match settings::recipe(recipe)? {
                Recipe::Nvfp4(settings) => {
                    settings.seed(settings.seed.wrapping_add(rank.wrapping_mul(RANK_STEP))).into()
                }
                other => other,
            };
            let [of_x, of_weight, of_dy] = quantizers(scope, recipe, sizes.as_ref(), dy.shape()[0])?;
            let of_dy = match (recipe, &imported) {
                (Recipe::Delayed(settings), histories) => {
                    let snapshots = words(scope, snapshots.as_ref())?.ok_or_else(|| lacking("snapshots"))?;
                    Ledger::new(settings, histories.as_ref().ok_or_else(|| lacking("history"))?, &snapshots)?
                        .attach(of_dy)?
                }
                (_, Some(calls)) => of_dy.counting_in(calls, first_call)?,
                (_, None) => of_dy,
            };
            let x_shape = [dy.shape()[0], weight_shape[weight_shape.len() - 1]];
            let x = (!x.is_empty()).then(|| scope.recall(&of_x, &x_shape, Copies::Columnwise, &x)).transpose()?;
            let weight = match &weight[..] {
                [] => None,
                [wide] => of_weight.quantize(&scope.import(wide)?, Copies::Columnwise)?.columnwise().cloned(),
                buffers => Some(scope.recall(&of_weight, &weight_shape, Copies::Columnwise, buffers)?),
            };
            let factors = Factors::backward(&scope.context, of_dy, [x, weight], &dy)?;
            state.iter().zip(&imported).try_for_each(|(array, tensor)| scope.write_back(array, tensor.as_any()))?;
            factors
        };
        let summed = sizes.as_ref().filter(|_| sums_biases);
        gradients(scope, &dy, &factors, [sizes.as_ref(), summed], (&weight_shape, settings::dtype(weight_dtype)?))
    })
}

/// Returns dx and dW where their operands are given, and each group's f32 bias gradient if `summed` has the sizes.
pub fn gradients(
    scope: &Scope<'_>,
    dy: &Tensor,
    [wgrad, dgrad]: &[Option<Factors>; 2],
    [sizes, summed]: [Option<&Tensor<i32>>; 2],
    (weight_shape, weight_dtype): (&[usize], DType),
) -> Result<[Option<Py<PyAny>>; 3]> {
    let product = |pass, factors: &Option<Factors>, dtype, shape: &[usize]| -> Result<_> {
        let Some(factors) = factors else { return Ok(None) };
        let to = scope.output(dtype, shape)?;
        products::multiply(&scope.context, (pass, factors), sizes, Extras::default(), &to)?;
        scope.export(&to).map(Some)
    };
    let sum = |sizes| {
        let to = scope.output(DType::F32, &weight_shape[..2])?;
        products::bias_gradients(&scope.context, dy, sizes, &to.typed()?)?;
        scope.export(&to)
    };
    let dx = product(Pass::Dgrad, dgrad, dy.dtype(), &[dy.shape()[0], weight_shape[weight_shape.len() - 1]])?;
    Ok([dx, product(Pass::Wgrad, wgrad, weight_dtype, weight_shape)?, summed.map(sum).transpose()?])
}
