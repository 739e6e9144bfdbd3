//! The passes of `Linear` and `GroupedLinear`, with the arguments of the schemas in `pytorch/_linear_operators.py`. Python has
//! checked the shapes. An empty `recipe` means no quantisation.
//!
//! A forward pass writes only its results. Only a backward pass advances a recipe's state.
#![allow(clippy::too_many_arguments, reason = "they are the arguments of PyTorch's operators")]

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use tilewright::recipe::{Copies, Ledger, Pass, Prelude, Quantizer, Recipe, Role, RowGroups, Scaled};
use tilewright::{DType, Tensor, bf16};
use tilewright_nn::Context;
use tilewright_nn::products::{self, Extras, Factors};

use crate::layers::{failure, import};
use crate::settings;
use tilewright_pytorch::bridge::array::{self, Array};
use tilewright_pytorch::bridge::failure::{Failure, Result};
use tilewright_pytorch::bridge::scope::Scope;
use tilewright_pytorch::bridge::torch::TorchDevice;

/// An odd number with no pattern, which takes each rank's seed far from the others'.
const RANK_STEP: u64 = 0x9E37_79B9_7F4A_7C15;

/// A layer's weights or biases as one tensor.
struct Joined<'py> {
    tensor: Tensor,
    /// Keeps the stacked copy alive, if the groups' parameters are not adjacent in memory.
    _copy: Option<Array<'py>>,
}

impl<'py> Joined<'py> {
    /// Joins `parts` into one tensor with `axes` axes, copying only if they are not adjacent in memory.
    fn of(scope: &Scope<'py>, device: &TorchDevice, parts: &[Array<'py>], axes: usize) -> Result<Option<Self>> {
        match parts {
            [] => return Ok(None),
            [only] => {
                let tensor = scope.import(only)?;
                if tensor.shape().len() + 1 != axes {
                    return Ok(Some(Self { tensor, _copy: None }));
                }
            }
            _ => {}
        }
        if let Some(view) = device.adjacent(parts)? {
            // SAFETY: the view is on the scope's device, and the caller keeps `parts` alive throughout the call.
            return Ok(Some(Self { tensor: unsafe { scope.import_view(view) }?, _copy: None }));
        }
        let copy = parts[0].py().import("tilewright._torch_device")?.call_method1("stack", (parts,))?;
        Ok(Some(Self { tensor: scope.import(&copy)?, _copy: Some(copy) }))
    }
}

/// The tensors of a [`Prelude`], which only a pass with a recipe has.
enum PreludeTensors {
    None,
    Gather(Tensor<i32>),
    SwiGlu(Tensor<bf16>, Option<Tensor<f32>>),
}

impl PreludeTensors {
    /// `arrays` is empty, or a gather's indices, or SwiGLU's values and any weights.
    fn of<'py>(scope: &Scope<'py>, arrays: &[Array<'py>]) -> Result<Self> {
        Ok(match scope.optional(arrays.first())? {
            None => Self::None,
            Some(indices) if indices.dtype() == DType::I32 => Self::Gather(indices.typed()?),
            Some(values) => Self::SwiGlu(values.typed()?, arrays.get(1).map(|it| import(scope, it)).transpose()?),
        })
    }

    fn get(&self) -> Prelude<'_> {
        match self {
            Self::None => Prelude::None,
            Self::Gather(indices) => Prelude::Gather(indices),
            Self::SwiGlu(values, weights) => Prelude::SwiGlu { values, weights: weights.as_ref() },
        }
    }
}

/// The quantisers of x, W and dy, with no state yet.
fn quantizers(scope: &Scope<'_>, recipe: Recipe, sizes: Option<&Tensor<i32>>, rows: usize) -> Result<[Quantizer; 3]> {
    let groups = sizes.map(|sizes| RowGroups::new(scope.stream(), sizes, rows)).transpose()?;
    let one = |role| Quantizer::stateless(scope.stream(), recipe, role, sizes.map(Tensor::len));
    let by_rows = |role| one(role).map(|it| it.by_rows(groups.as_ref()));
    Ok([by_rows(Role::Input)?, one(Role::Weight)?, by_rows(Role::Gradient)?])
}

/// Imports an optional `i32` array: group sizes, or a recipe's state.
fn words<'py>(scope: &Scope<'py>, array: Option<&Array<'py>>) -> Result<Option<Tensor<i32>>> {
    Ok(scope.optional(array)?.map(|it| it.typed()).transpose()?)
}

fn lacking(what: &str) -> Failure {
    Failure::value(format!("the layer's {what} is missing"))
}

/// Returns y, the snapshot of a delayed `history`, and three buffers each of the quantised xᵀ and Wᵀ, and of the quantised
/// x if it `shares_x`. Each is `None` if there is no such tensor.
///
/// `cast_x` is empty, or the buffers of x that another layer has shared. Given `cast_weight`, it also returns three
/// buffers of the quantised W. If that list is not empty it is those buffers, and `snapshot` is that of the same call.
#[pyfunction]
#[pyo3(signature = (
    device, is_eager, x, weights, biases, sizes, history, recipe, x_shape, prelude, saves_x, saves_weight, cast_x,
    shares_x,
    cast_weight = None, snapshot = None,
))]
pub fn linear_forward<'py>(
    device: Bound<'py, TorchDevice>,
    is_eager: bool,
    x: Array<'py>,
    weights: Vec<Array<'py>>,
    biases: Vec<Array<'py>>,
    sizes: Option<Array<'py>>,
    history: Option<Array<'py>>,
    recipe: &str,
    x_shape: Vec<usize>,
    prelude: Vec<Array<'py>>,
    saves_x: bool,
    saves_weight: bool,
    cast_x: Vec<Array<'py>>,
    shares_x: bool,
    cast_weight: Option<Vec<Array<'py>>>,
    snapshot: Option<Array<'py>>,
) -> Result<Bound<'py, PyTuple>> {
    Scope::run_as(&device, is_eager, |scope| {
        let join = |parts, axes| Joined::of(scope, device.get(), parts, axes + usize::from(sizes.is_some()));
        let (weight, bias) = (join(&weights, 2)?.ok_or_else(|| lacking("weight"))?, join(&biases, 1)?);
        let (x, weight, sizes) = (scope.import(&x)?, &weight.tensor, words(scope, sizes.as_ref())?);
        let mut new_snapshot = None;
        let (factors, transposes) = if recipe.is_empty() {
            (Factors::Wide(x.clone(), weight.clone()), [None, None])
        } else {
            let recipe = settings::recipe(recipe)?;
            scope.give_bytes();
            let prelude = PreludeTensors::of(scope, &prelude)?;
            let [of_x, of_weight, _] = quantizers(scope, recipe, sizes.as_ref(), prelude.get().shape(&x)[0])?;
            // PyTorch compares and caches a custom operator's results whole, so their padding must be deterministic.
            let (mut of_x, mut of_weight) = (of_x.zeroing_padding(!is_eager), of_weight.zeroing_padding(!is_eager));
            if let Recipe::Delayed(settings) = recipe {
                let histories = words(scope, history.as_ref())?.ok_or_else(|| lacking("amax history"))?;
                let taken = match &snapshot {
                    Some(given) => scope.import(given)?,
                    None => {
                        let shape = [sizes.as_ref().map_or(1, Tensor::len), Ledger::SNAPSHOT_WORDS];
                        new_snapshot.insert(scope.output(DType::I32, shape)?).clone()
                    }
                };
                let ledger = Ledger::new(settings, &histories, &taken.typed()?)?;
                (of_x, of_weight) = (ledger.attach(of_x)?, ledger.attach(of_weight)?);
            }
            let ready = |quantizer, like: &Tensor, buffers: &[Array<'py>]| {
                let import = |_| scope.import_scaled(quantizer, like.shape(), Copies::Rowwise, buffers);
                buffers.first().map(import).transpose()
            };
            let ready = [ready(&of_x, &x, &cast_x)?, ready(&of_weight, weight, cast_weight.as_deref().unwrap_or(&[]))?];
            let (context, keeps) = (Context::borrowing(scope.stream()), [saves_x, saves_weight]);
            Factors::forward(&context, [of_x, of_weight], prelude.get(), [&x, weight], ready, keeps).map_err(failure)?
        };
        let y = scope.output_rows(x.dtype(), x_shape, weight.shape()[weight.shape().len() - 2])?;
        let extras = Extras { bias: bias.as_ref().map(|it| &it.tensor), ..Extras::default() };
        products::multiply(&Context::borrowing(scope.stream()), (Pass::Fprop, &factors), sizes.as_ref(), extras, &y)
            .map_err(failure)?;

        let rowwise = |which: usize, is_wanted| match &factors {
            Factors::Narrow(_, both) if is_wanted => Some(&both[which]),
            _ => None,
        };
        let is_new = cast_weight.as_ref().is_some_and(Vec::is_empty);
        let copies = [transposes[0].as_ref(), transposes[1].as_ref(), rowwise(0, shares_x), rowwise(1, is_new)];
        let mut results: [Option<Py<PyAny>>; 14] = Default::default();
        results[0] = Some(scope.export(&y)?);
        results[1] = new_snapshot.map(|it| scope.export(&it)).transpose()?;
        for (slots, copy) in results[2..].chunks_mut(3).zip(copies) {
            for (slot, buffer) in slots.iter_mut().zip(copy.into_iter().flat_map(Scaled::tensors)) {
                *slot = Some(scope.export(buffer)?);
            }
        }
        Ok(PyTuple::new(device.py(), &results[..if cast_weight.is_some() { 14 } else { 11 }])?)
    })
}

/// Returns dx if it is given `weights` or `weight_data`, dW if it is given `x` or `x_data`, and the groups' f32 bias
/// gradients if `sums_biases`. A dense layer adds any matrix `plus` to dx.
///
/// Under a recipe, `weights` are quantised again. `rng` is NVFP4's first call count, used if `state` has none, and the rank.
#[pyfunction]
pub fn linear_backward<'py>(
    device: Bound<'py, TorchDevice>,
    is_eager: bool,
    rng: (u32, u64),
    dy: Array<'py>,
    state: Option<Array<'py>>,
    recipe: &str,
    y_shape: Vec<usize>,
    prelude: Vec<Array<'py>>,
    in_features: usize,
    weight_dtype: &str,
    sums_biases: bool,
    plus: Option<Array<'py>>,
    weights: Vec<Array<'py>>,
    sizes: Option<Array<'py>>,
    x: Option<Array<'py>>,
    snapshot: Option<Array<'py>>,
    x_data: Option<Array<'py>>,
    x_scales: Option<Array<'py>>,
    x_tensor_scale: Option<Array<'py>>,
    weight_data: Option<Array<'py>>,
    weight_scales: Option<Array<'py>>,
    weight_tensor_scale: Option<Array<'py>>,
) -> Result<[Option<Py<PyAny>>; 3]> {
    Scope::run_as(&device, is_eager, |scope| {
        let (dy, sizes) = (scope.import(&dy)?, words(scope, sizes.as_ref())?);
        let joined = Joined::of(scope, device.get(), &weights, 2 + usize::from(sizes.is_some()))?;
        let weight = joined.as_ref().map(|it| it.tensor.clone());
        let prelude = PreludeTensors::of(scope, &prelude)?;
        let [rows, out_features] = prelude.get().shape(&dy)[..] else {
            return Err(Failure::value("dy must be a matrix".to_owned()));
        };
        let shape = [sizes.as_ref().map_or(1, Tensor::len), out_features, in_features];
        let weight_shape = &shape[usize::from(sizes.is_none())..];

        let [wgrad, dgrad] = if recipe.is_empty() {
            [scope.optional(x.as_ref())?, weight].map(|other| Some(Factors::Wide(dy.clone(), other?)))
        } else {
            let ((first_call, rank), imported) = (rng, words(scope, state.as_ref())?);
            let recipe = match settings::recipe(recipe)? {
                Recipe::Nvfp4(it) => it.seed(it.seed.wrapping_add(rank.wrapping_mul(RANK_STEP))).into(),
                other => other,
            };
            let [of_x, of_weight, of_dy] = quantizers(scope, recipe, sizes.as_ref(), rows)?;
            let of_dy = match (recipe, &imported) {
                (Recipe::Delayed(settings), histories) => {
                    let snapshot = words(scope, snapshot.as_ref())?.ok_or_else(|| lacking("snapshot"))?;
                    let histories = histories.as_ref().ok_or_else(|| lacking("amax history"))?;
                    Ledger::new(settings, histories, &snapshot)?.attach(of_dy)?
                }
                (_, Some(calls)) => of_dy.counting_in(calls, first_call)?,
                (_, None) => of_dy,
            };
            let saved = |quantizer, shape, buffers: [&Option<Array<'py>>; 3]| {
                let import =
                    |_| scope.import_scaled(quantizer, shape, Copies::Columnwise, buffers.into_iter().flatten());
                buffers[0].as_ref().map(import).transpose()
            };
            let x_shape = [rows, in_features];
            let x = saved(&of_x, &x_shape[..], [&x_data, &x_scales, &x_tensor_scale])?;
            let weight = match weight {
                Some(wide) => of_weight.quantize(&wide, Copies::Columnwise)?.columnwise().cloned(),
                None => saved(&of_weight, weight_shape, [&weight_data, &weight_scales, &weight_tensor_scale])?,
            };
            let factors =
                Factors::backward(&Context::borrowing(scope.stream()), of_dy, [x, weight], prelude.get(), &dy)
                    .map_err(failure)?;
            state.iter().zip(&imported).try_for_each(|(array, tensor)| scope.write_back(array, tensor.as_any()))?;
            factors
        };

        let plus = scope.optional(plus.as_ref())?;
        let multiply = |pass, factors: Factors, to: Tensor| {
            let extras = Extras { plus: plus.as_ref().filter(|_| pass == Pass::Dgrad), ..Extras::default() };
            products::multiply(&Context::borrowing(scope.stream()), (pass, &factors), sizes.as_ref(), extras, &to)
                .map_err(failure)?;
            scope.export(&to)
        };
        let sum_biases = |sizes| {
            let to = scope.output(DType::F32, &shape[..2])?;
            products::bias_gradients(&Context::borrowing(scope.stream()), &dy, sizes, &to.typed()?).map_err(failure)?;
            scope.export(&to)
        };
        let dx = dgrad.map(|it| multiply(Pass::Dgrad, it, scope.output_rows(dy.dtype(), y_shape, in_features)?));
        let dx = dx.transpose()?;
        let dw = wgrad.map(|it| multiply(Pass::Wgrad, it, scope.output(array::dtype(weight_dtype)?, weight_shape)?));
        Ok([dx, dw.transpose()?, sizes.as_ref().filter(|_| sums_biases).map(sum_biases).transpose()?])
    })
}
