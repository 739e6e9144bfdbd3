"""The autograd function of `Linear` and `GroupedLinear`, in eager and compiled code alike.

Its host time is comparable to the launches', so it makes few Python calls.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_compiling

from .. import _native
from .._torch_device import NAMES, is_packed, native_device, stack
from .._torch_operators import is_traced
from ._history import is_delayed
from ._linear_operators import (
    QUANTIZED,
    SAVED,
    as_rows,
    exported_linear,
    linear_backward,
    linear_forward,
    linear_inference,
)

_X = 5
"""The index of x among the function's inputs. The weights and then the biases follow it."""
_SAVED_COUNT = len(SAVED)
_UNQUANTIZED = (None,) * len(QUANTIZED)


def refuse_second_derivative() -> None:
    """Autograd leaves grad mode on in a backward pass only under `create_graph=True`."""
    if torch.is_grad_enabled() and not is_compiling():
        raise RuntimeError("Tilewright's layers have no second derivative")


def _cast(weights: Sequence[Tensor], dtype: torch.dtype) -> list[Tensor]:
    """Casts the weights of all groups in one launch."""
    whole = weights[0]
    if len(weights) > 1 and not is_compiling() and is_packed(weights):
        shape, strides = [len(weights), *whole.shape], [whole.numel(), *whole.stride()]
        whole = whole.as_strided(shape, strides)
    elif len(weights) > 1:
        whole = stack(weights)
    return [whole.to(dtype)]


def _history(recipe: str, state: Tensor | None, copy: Tensor | None) -> Tensor | None:
    """The amax history that a forward pass scales by."""
    return (state if copy is None else copy) if is_delayed(recipe) else None


class _LinearFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        recipe: str,
        weight_count: int,
        sizes: Tensor | None,
        state: Tensor | None,
        history_copy: Tensor | None,
        x: Tensor,
        *parameters: Tensor,
    ) -> Tensor:
        weights: Sequence[Tensor] = parameters[:weight_count]
        biases = parameters[weight_count:]
        needs = ctx.needs_input_grad
        needs_dx, needs_dw = needs[_X], True in needs[_X + 1 : _X + 1 + weight_count]
        shape, dtype = x.shape, weights[0].dtype
        splits_dw = sizes is not None and weights[0].ndim == 2
        splits_db = sizes is not None and len(biases) > 0 and biases[0].ndim == 1
        db_dtype = biases[0].dtype if splits_db else None
        if not recipe and dtype != x.dtype:
            weights = _cast(weights, x.dtype)
        history = None if state is None else _history(recipe, state, history_copy)
        # A frozen weight is quantised again for dgrad, so it takes no memory between the passes.
        saves_weight = needs_dx and needs_dw and recipe != ""
        rows = x if len(shape) == 2 else as_rows(x)
        layer = (rows, weights, biases, sizes, history, recipe, shape)
        device = None if is_traced(x) else native_device(x.device)
        saves = (needs_dw, saves_weight)
        if device is None:
            results = linear_forward(*layer, *saves)
        else:
            results = _native.linear_forward(device, True, *layer, *saves)
        # The backward pass writes the state, and a saved-tensor hook would hand it a copy.
        ctx.layer = (device, state, recipe, weight_count, shape[-1], NAMES[dtype])
        ctx.gradients = (needs_dx, needs_dw, splits_dw, db_dtype)
        # Autograd detects an in-place change only in a saved tensor, so each weight is saved.
        weights = weights if needs_dx and not saves_weight else ()
        if recipe:
            ctx.save_for_backward(sizes, None, *results[1:], *weights)
        else:
            ctx.save_for_backward(sizes, rows if needs_dw else None, *weights)
        return results[0]

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        refuse_second_derivative()
        device, state, recipe, weight_count, in_features, dtype = ctx.layer
        needs_dx, needs_dw, splits_dw, db_dtype = ctx.gradients
        bias_needs = ctx.needs_input_grad[_X + 1 + weight_count :]
        needs_db = True in bias_needs
        tensors = ctx.saved_tensors
        if recipe:
            saved, weights = tensors[:_SAVED_COUNT], tensors[_SAVED_COUNT:]
        else:
            saved, weights = (tensors[0], tensors[1], *_UNQUANTIZED), tensors[2:]
        sums_biases = needs_db and saved[0] is not None
        shape = dy.shape
        rows = dy if len(shape) == 2 else as_rows(dy)
        layer = (rows, state, recipe, shape, in_features, dtype, sums_biases, weights)
        if device is None or state is not None or is_traced(dy):
            dx, dw, db = linear_backward(*layer, *saved)
        else:
            dx, dw, db = _native.linear_backward(device, True, (0, 0), *layer, *saved)
        dws, dbs = (None,) * weight_count, (None,) * len(bias_needs)
        if needs_dw:
            dws = dw.unbind() if splits_dw else (dw,)
        if needs_db:
            db = db if sums_biases else rows.sum(0, dtype=torch.float32)
            # Autograd would cast each group's gradient in a launch of its own.
            dbs = (db,) if db_dtype is None else db.to(db_dtype).unbind()
        return (None,) * _X + (dx if needs_dx else None,) + dws + dbs


# `Function.apply` only adds support for `torch.func`, and takes as long as a launch.
_apply = super(torch.autograd.Function, _LinearFunction).apply


@torch.compiler.assume_constant_result
def _is_exporting() -> bool:
    """Runs outside the trace, where PyTorch 2.11 would say yes under `torch.compile` too."""
    return torch.compiler.is_exporting()


def linear(
    x: Tensor,
    weights: list[Tensor],
    biases: list[Tensor],
    sizes: Tensor | None,
    recipe: str,
    state: Tensor | None,
    history_copy: Tensor | None,
) -> Tensor:
    """x Wᵀ + b. A forward pass that is given `history_copy` scales by it, and not by `state`."""
    compiles = is_compiling()
    exports = compiles and _is_exporting()
    trains = torch.is_grad_enabled() and (
        x.requires_grad or any(it.requires_grad for it in weights + biases)
    )
    # Under forward-mode AD the function raises, where inference would drop the tangents.
    if not exports and (trains or forward_ad._current_level >= 0):
        is_transformed = compiles or torch._C._are_functorch_transforms_active()
        apply = _LinearFunction.apply if is_transformed else _apply
        return apply(
            recipe, len(weights), sizes, state, history_copy, x, *weights, *biases
        )
    if not recipe and weights[0].dtype != x.dtype:
        weights = _cast(weights, x.dtype)
    history = None if state is None else _history(recipe, state, history_copy)
    infer = exported_linear if exports else linear_inference
    return infer(x, weights, biases, sizes, history, recipe)
