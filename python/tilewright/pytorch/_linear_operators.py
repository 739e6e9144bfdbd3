"""The forward and backward passes of a linear layer, as native calls and as operators.

An eager call goes straight to the native function, and a traced one reaches the same function
through PyTorch's dispatcher. The operators are registered without `custom_op`, whose wrappers
take as long as the launches. They have no autograd formula: `_passes` and `_autograd` supply it.

x and dy are matrices, and y and dx get their leading axes from `x_shape` and `y_shape`. `sizes`
is None for a dense layer. `weights` and `biases` are lists of one tensor, or of one for each
group. `recipe` is empty if the layer does not quantise.

Under a recipe, the cast of x or dy can first apply a `prelude`. That list has the indices of the
rows to gather, or SwiGLU's values and any weights of its rows, with the tensor as the gates.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from .. import _layout, _native
from .._torch_device import native_device
from .._torch_operators import empty, is_traced
from . import _distributed
from ._history import SNAPSHOT_WORDS, is_delayed

QUANTIZED = (
    # The scales and amaxes of a forward pass under delayed scaling.
    "snapshot",
    # The quantised transpose of x for wgrad, if `saves_x`.
    "x_data",
    "x_scales",
    "x_tensor_scale",
    # The quantised transpose of W for dgrad, if `saves_weight`.
    "weight_data",
    "weight_scales",
    "weight_tensor_scale",
)
"""What the forward pass returns after y. Each is None where the recipe has no such tensor."""
_SHARED = ("shared_data", "shared_scales", "shared_tensor_scale")
"""Its last results: if it `shares_x`, the quantised x, which another call takes as `cast_x`."""
SAVED = ("sizes", "x", *QUANTIZED)
"""The last arguments of the backward pass. It computes dW if it has `x` or `x_data`, and dx if
it has `weights` or `weight_data`."""


class _Counts:
    """The events that make a cached cast stale, without advancing a tensor's version."""

    backward_passes = 0
    """Those that have written a recipe's state."""
    optimizer_steps = 0


COUNTS = _Counts()

_LIBRARY = torch.library.Library("tilewright", "FRAGMENT")
_LAYER = "Tensor x, Tensor[] weights, Tensor[] biases, Tensor? sizes, Tensor? history, str recipe"
_LIBRARY.define(
    f"linear_forward({_LAYER}, SymInt[] x_shape, Tensor[] prelude, bool saves_x, "
    "bool saves_weight, Tensor[] cast_x, bool shares_x) "
    f"-> (Tensor y, {', '.join(f'Tensor? {name}' for name in QUANTIZED + _SHARED)})",
    tags=[torch.Tag.pt2_compliant_tag],
)
_LIBRARY.define(
    "linear_backward(Tensor dy, Tensor(a!)? state, str recipe, SymInt[] y_shape, "
    "Tensor[] prelude, SymInt in_features, str weight_dtype, bool sums_biases, Tensor? plus, "
    "Tensor[] weights, "
    f"{', '.join(f'Tensor? {name}' for name in SAVED)}) -> (Tensor, Tensor, Tensor)",
    tags=[torch.Tag.pt2_compliant_tag],
)


def as_rows(tensor: Tensor) -> Tensor:
    """Flattens all axes but the last."""
    axes = tensor.ndim
    if axes == 2:
        return tensor
    return tensor.flatten(0, -2) if axes > 2 else tensor.unsqueeze(0)


def _detached(argument: Any) -> Any:
    if isinstance(argument, (list, tuple)):
        return [_detached(it) for it in argument]
    is_tracked = isinstance(argument, Tensor) and argument.requires_grad
    return argument.detach() if is_tracked else argument


def linear_forward(x: Tensor, *others: Any) -> Any:
    if is_traced(x):
        return torch.ops.tilewright.linear_forward(*_detached([x, *others]))
    return _native.linear_forward(native_device(x.device), True, x, *others)


def linear_backward(dy: Tensor, state: Tensor | None, *others: Any) -> Any:
    """Returns dx, dW and the groups' bias gradients. One that is not computed is None or empty."""
    if is_traced(dy):
        return torch.ops.tilewright.linear_backward(*_detached([dy, state, *others]))
    return _run_backward(True, dy, state, others)


def _run_backward(is_eager: bool, dy: Tensor, state: Any, others: Sequence[Any]) -> Any:
    rng, recipe = (0, 0), others[0]
    if state is not None and not is_delayed(recipe):
        # The draw seeds NVFP4's counter in a layer's first pass, which only the device can detect.
        with _disable_current_modes():
            first_count = int(torch.randint(1, 2**32, (), device="cpu"))
        rng = (first_count, _distributed.rank() or 0)
    device = native_device(dy.device)
    gradients = _native.linear_backward(device, is_eager, rng, dy, state, *others)
    if state is not None:
        COUNTS.backward_passes += 1
        _distributed.reduce_after_backward(state)
    return gradients


@torch.library.impl("tilewright::linear_forward", "default", lib=_LIBRARY)
def _(x: Tensor, *others: Any) -> Any:
    return _native.linear_forward(native_device(x.device), False, x, *others)


@torch.library.impl("tilewright::linear_backward", "default", lib=_LIBRARY)
def _(dy: Tensor, state: Tensor | None, *others: Any) -> Any:
    # An operator that mutates an argument cannot have optional results.
    gradients = _run_backward(False, dy, state, others)
    return tuple(dy.new_empty(0) if it is None else it for it in gradients)


@torch.library.register_fake("tilewright::linear_forward", lib=_LIBRARY)
def _(x: Tensor, weights: list[Tensor], *others: Any) -> Any:
    _, sizes, history, recipe, x_shape, _, saves_x, saves_weight, *sharing = others
    (cast_x, shares_x), rows = sharing, [math.prod(x_shape[:-1]), x.shape[1]]
    groups = None if sizes is None else sizes.shape[0]
    weight_shape = [*([] if sizes is None else [groups]), *weights[0].shape[-2:]]

    def cast(role: str, shape: Sequence[Any], transpose: bool, is_made: bool) -> Any:
        layouts = (
            _layout.buffers(recipe, role, shape, transpose, groups) if is_made else []
        )
        buffers = [empty(x, it.stored_dtype, it.shape) for it in layouts]
        return buffers + [None] * (3 - len(buffers))

    return (
        x.new_empty([*x_shape[:-1], weight_shape[-2]]),
        None if history is None else empty(x, "i32", [groups or 1, SNAPSHOT_WORDS]),
        *cast("input", rows, True, recipe and saves_x and not cast_x),
        *cast("weight", weight_shape, True, recipe and saves_weight),
        *cast("input", rows, False, recipe and shares_x),
    )


@torch.library.register_fake("tilewright::linear_backward", lib=_LIBRARY)
def _(dy: Tensor, state: Tensor | None, recipe: str, *others: Any) -> Any:
    y_shape, _, in_features, weight_dtype, sums_biases, _, weights, *tensors = others
    saved = {name: it for name, it in zip(SAVED, tensors) if it is not None}
    bias_shape = [*(saved["sizes"].shape if "sizes" in saved else []), dy.shape[1]]
    has_dx, has_dw = weights or "weight_data" in saved, saved.keys() & {"x", "x_data"}
    return (
        dy.new_empty([*y_shape[:-1], in_features] if has_dx else [0]),
        empty(dy, weight_dtype, [*bias_shape, in_features])
        if has_dw
        else dy.new_empty(0),
        empty(dy, "f32", bias_shape) if sums_biases else dy.new_empty(0),
    )


@torch.library.custom_op(
    "tilewright::linear", mutates_args=(), schema=f"({_LAYER}) -> Tensor"
)
def exported_linear(x: Tensor, *layer: Any) -> Tensor:
    """`torch.export` drops an `autograd.Function`. This operator makes a backward pass raise."""
    device, options = native_device(x.device), (x.shape, (), False, False, (), False)
    return _native.linear_forward(device, False, as_rows(x), *layer, *options)[0]


@exported_linear.register_fake
def _(x: Tensor, weights: list[Tensor], *others: Any) -> Tensor:
    return x.new_empty([*x.shape[:-1], weights[0].shape[-2]])
