//! The passes of a linear layer with no recipe, on autograd's own arguments, which Python would be slow to take apart.

use std::iter;

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyTuple};
use tilewright::{DType, Tensor};
use tilewright_nn::products::Factors;

use crate::array::Array;
use crate::failure::Result;
use crate::linear;
use crate::scope::Scope;
use crate::torch::TorchDevice;

/// The index of x in autograd's inputs, after the device, the number of weights and the sizes. The parameters follow.
const X_AT: usize = 3;

/// A layer's weights or biases as one tensor.
struct Joined<'py> {
    tensor: Tensor,
    /// Whether each group has a parameter of its own.
    is_listed: bool,
    /// Keeps the stacked copy alive, if the groups' parameters are not adjacent in memory.
    _copy: Option<Array<'py>>,
}

impl<'py> Joined<'py> {
    /// Joins `parts` into one tensor with `axes` axes, copying only if they are not adjacent in memory.
    fn of(scope: &Scope<'py>, device: &TorchDevice, parts: &Bound<'py, PyTuple>, axes: usize) -> Result<Self> {
        if parts.len() == 1 {
            let tensor = scope.import(&parts.get_item(0)?)?;
            if tensor.shape().len() + 1 != axes {
                return Ok(Self { tensor, is_listed: false, _copy: None });
            }
        }
        if let Some(view) = device.adjacent(parts)? {
            // SAFETY: the view is on the scope's device, and autograd keeps `parts` alive throughout the call.
            return Ok(Self { tensor: unsafe { scope.import_view(view) }?, is_listed: true, _copy: None });
        }
        let copy = device.stack(parts)?;
        Ok(Self { tensor: scope.import(&copy)?, is_listed: true, _copy: Some(copy) })
    }
}

/// Returns y, and the biases' dtype if each group has its own bias parameter.
#[pyfunction]
pub fn plain_forward<'py>(
    device: Bound<'py, TorchDevice>,
    sizes: Option<Array<'py>>,
    x: Array<'py>,
    weights: Bound<'py, PyTuple>,
    biases: Bound<'py, PyTuple>,
) -> Result<(Py<PyAny>, Option<Py<PyAny>>)> {
    Scope::run_as(&device, true, |scope| {
        let join = |parts, axes| Joined::of(scope, device.get(), parts, axes + usize::from(sizes.is_some()));
        let (weight, bias) = (join(&weights, 2)?, (!biases.is_empty()).then(|| join(&biases, 1)).transpose()?);
        let listed = bias.as_ref().filter(|bias| bias.is_listed);
        let bias_type = listed.map(|bias| device.get().their_type(bias.tensor.dtype())).transpose()?;
        let (x, sizes) = (scope.import(&x)?, linear::words(scope, sizes.as_ref())?);
        let (factors, added) = (Factors::Wide(x.clone(), weight.tensor.clone()), bias.as_ref().map(|it| &it.tensor));
        let y = linear::forward(scope, [&x, &weight.tensor], &factors, added, sizes.as_ref())?;
        Ok((y, bias_type.map(|it| it.clone_ref(device.py()))))
    })
}

/// Returns a gradient or `None` for each of autograd's inputs. `saved` is the sizes, x if a weight needs its gradient,
/// and the weights. `bias_type` is what the forward pass returned.
#[pyfunction]
pub fn plain_backward<'py>(
    device: Bound<'py, TorchDevice>,
    dy: Array<'py>,
    saved: Bound<'py, PyTuple>,
    needs: Bound<'py, PyTuple>,
    bias_type: Option<Array<'py>>,
) -> Result<Bound<'py, PyTuple>> {
    let (py, sizes): (_, Option<Array<'py>>) = (device.py(), Some(saved.get_item(0)?).filter(|it| !it.is_none()));
    let (x, weights) = (saved.get_item(1)?, saved.get_slice(2, saved.len()));
    let biases_at = X_AT + 1 + weights.len();
    let places = [X_AT..X_AT + 1, X_AT + 1..biases_at, biases_at..needs.len()];
    let is_needed = |at| needs.get_item(at).is_ok_and(|it| it.is_truthy().unwrap_or(true));
    let wanted = places.clone().map(|mut range| range.any(is_needed));
    let (mut found, lists_weights) = Scope::run_as(&device, true, |scope| {
        let weight = Joined::of(scope, device.get(), &weights, 2 + usize::from(sizes.is_some()))?;
        let (dy, sizes, whole) = (scope.import(&dy)?, linear::words(scope, sizes.as_ref())?, &weight.tensor);
        let others = [scope.optional(wanted[1].then_some(&x))?, wanted[0].then(|| whole.clone())];
        let factors = others.map(|other| Some(Factors::Wide(dy.clone(), other?)));
        let groups = [sizes.as_ref(), sizes.as_ref().filter(|_| wanted[2])];
        let found = linear::gradients(scope, &dy, &factors, groups, (whole.shape(), whole.dtype()))?;
        Ok((found, weight.is_listed))
    })?;
    if wanted[2] && sizes.is_none() {
        let in_f32 = [(intern!(py, "dtype"), device.get().their_type(DType::F32)?)].into_py_dict(py)?;
        found[2] = Some(dy.call_method(intern!(py, "sum"), (0,), Some(&in_f32))?.unbind());
    }
    if let (Some(dtype), Some(db)) = (&bias_type, &mut found[2]) {
        // Autograd would cast each group's bias gradient in a separate launch.
        *db = db.call_method1(py, intern!(py, "to"), (dtype,))?;
    }
    let mut results = vec![None; X_AT];
    for ((range, gradient), is_listed) in iter::zip(places, found).zip([false, lists_weights, bias_type.is_some()]) {
        match gradient.map(|it| it.into_bound(py)) {
            Some(whole) if is_listed => {
                let parts = whole.call_method0(intern!(py, "unbind"))?.cast_into::<PyTuple>().map_err(PyErr::from)?;
                results.extend(parts.iter().map(Some));
            }
            whole => results.extend(iter::repeat_n(whole, range.len())),
        }
    }
    Ok(PyTuple::new(py, results)?)
}
