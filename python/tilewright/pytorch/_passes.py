"""One GEMM's forward and backward pass, from which the autograd functions are built.

Their host time is comparable to the launches', so they make few Python calls.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.compiler import is_compiling

from .. import _native
from .._torch_device import NAMES, is_packed, native_device, stack
from .._torch_operators import is_traced
from ._history import is_delayed
from ._linear_operators import SAVED, as_rows, linear_backward, linear_forward
from ._weight_cache import WeightCache

_NO_CAST = (None, None, None)
_SAVED_COUNT = len(SAVED)
# Where the results of `linear_forward` have each cast's buffers.
_X_TRANSPOSED, _WEIGHT_TRANSPOSED, _X = slice(2, 5), slice(5, 8), slice(8, 11)


class Gemm(NamedTuple):
    """How one call of a module quantises one of its GEMMs."""

    recipe: str
    """Empty if it does not."""
    state: Tensor | None
    history_copy: Tensor | None
    """If there is one, the forward pass scales by it, and not by `state`."""
    cache: WeightCache | None


class SharedCast:
    """The quantised x of several GEMMs with one recipe. The first of them fills it in."""

    def __init__(self, is_transposed_too: bool) -> None:
        self.is_transposed_too = is_transposed_too
        self.buffers: list[Tensor] = []
        self.transposed: Sequence[Tensor | None] = _NO_CAST


class Kept(NamedTuple):
    """What a forward pass keeps for its backward pass."""

    recipe: str
    settings: tuple[Any, ...]
    """What autograd must not save. The backward pass writes the recipe's state, for one, and a
    saved-tensor hook would hand it a copy."""
    tensors: Sequence[Tensor | None]
    """Those of `SAVED`, and then the weights if dgrad reads them."""

    @property
    def weight(self) -> Tensor | None:
        return self.tensors[_SAVED_COUNT]


def cast_weights(weights: Sequence[Tensor], dtype: torch.dtype) -> list[Tensor]:
    """Casts the weights of all groups in one launch."""
    whole = weights[0]
    if len(weights) > 1 and not is_compiling() and is_packed(weights):
        shape, strides = [len(weights), *whole.shape], [whole.numel(), *whole.stride()]
        whole = whole.as_strided(shape, strides)
    elif len(weights) > 1:
        whole = stack(weights)
    return [whole.to(dtype)]


def history_of(gemm: Gemm) -> Tensor | None:
    """The amax history that a forward pass scales by."""
    recipe, state, copy, _ = gemm
    if state is None or not is_delayed(recipe):
        return None
    return state if copy is None else copy


def _shape_after(prelude: Sequence[Tensor], x: Tensor) -> Sequence[int]:
    gathers = prelude[0].dtype == torch.int32
    return (prelude[0].shape[0], x.shape[1]) if gathers else x.shape


def forward_pass(
    gemm: Gemm,
    x: Tensor,
    weights: Sequence[Tensor],
    biases: Sequence[Tensor],
    sizes: Tensor | None,
    needs_dx: bool,
    needs_dw: bool,
    shared: SharedCast | None = None,
    prelude: Sequence[Tensor] = (),
) -> tuple[Tensor, Kept]:
    """x Wᵀ + b, for an x with any leading axes."""
    recipe, state, _, cache = gemm
    shape, dtype = _shape_after(prelude, x) if prelude else x.shape, weights[0].dtype
    if not recipe and dtype != x.dtype:
        weights = cast_weights(weights, x.dtype)
    history = None if state is None else history_of(gemm)
    rows = x if len(shape) == 2 else as_rows(x)
    layer = (rows, weights, biases, sizes, history, recipe, shape, prelude)
    # A frozen weight is quantised again for dgrad, so it takes no memory between the passes.
    saves_weight = needs_dx and needs_dw and recipe != ""
    saves_x = needs_dw if shared is None else shared.is_transposed_too
    sharing = ((), False) if shared is None else (shared.buffers, not shared.buffers)
    device, cached = None if is_traced(x) else native_device(x.device), None
    # Under delayed scaling the weight's cast also reads the history, which training changes.
    is_stale = history is not None and (needs_dx or needs_dw)
    if device is None:
        results = linear_forward(*layer, saves_x, saves_weight, *sharing)
    elif cache is None or is_stale:
        results = _native.linear_forward(
            device, True, *layer, saves_x, saves_weight, *sharing
        )
    else:
        results, cached = cache.forward(device, layer, saves_x, needs_dx, sharing)
    # Autograd detects an in-place change only in a saved tensor, so each weight is saved.
    read = weights if needs_dx and not saves_weight else ()
    if not recipe:
        tensors = (sizes, rows if needs_dw else None, None, *_NO_CAST, *_NO_CAST, *read)
    else:
        of_x = results[_X_TRANSPOSED]
        if shared is not None:
            if not shared.buffers:
                shared.transposed = of_x
                shared.buffers = [it for it in results[_X] if it is not None]
            of_x = shared.transposed if needs_dw else _NO_CAST
        # A recomputation has no cache, and must save the same tensors.
        of_weight = (
            (cached or results[_WEIGHT_TRANSPOSED]) if saves_weight else _NO_CAST
        )
        tensors = (sizes, None, results[1], *of_x, *of_weight, *read)
    settings = (device, state, shape[-1], NAMES[dtype], cached if read else None)
    return results[0], Kept(recipe, settings, tensors)


def backward_pass(
    kept: Kept,
    dy: Tensor,
    sums_biases: bool = False,
    plus: Tensor | None = None,
    x: Tensor | None = None,
    prelude: Sequence[Tensor] = (),
) -> Any:
    """Returns dx + `plus`, dW and the groups' bias gradients, as far as they were asked for.

    With no recipe, a caller that has recomputed `x` can pass it, and then gets only dW.
    """
    recipe, (device, state, in_features, dtype, cached), tensors = kept
    saved, weights = tensors[:_SAVED_COUNT], tensors[_SAVED_COUNT:]
    if x is not None:
        saved, weights = (saved[0], x, *saved[2:]), ()
    elif cached is not None:
        saved, weights = (*saved[:-3], *cached), ()
    shape = _shape_after(prelude, dy) if prelude else dy.shape
    rows = dy if len(shape) == 2 else as_rows(dy)
    options = (in_features, dtype, sums_biases, plus, weights)
    layer = (rows, state, recipe, shape, prelude, *options)
    if device is None or state is not None or is_traced(dy):
        return linear_backward(*layer, *saved)
    return _native.linear_backward(device, True, (0, 0), *layer, *saved)


def save(ctx: Any, gemms: Sequence[Kept], *others: Tensor | None) -> None:
    """Saves what several GEMMs have kept, and other tensors."""
    ctx.gemms = [(it.recipe, it.settings, len(it.tensors)) for it in gemms]
    ctx.save_for_backward(*[tensor for it in gemms for tensor in it.tensors], *others)


def restore(ctx: Any) -> tuple[list[Kept], Sequence[Any]]:
    """The inverse of `save`."""
    refuse_second_derivative()
    gemms, tensors = [], ctx.saved_tensors
    for recipe, settings, count in ctx.gemms:
        gemms.append(Kept(recipe, settings, tensors[:count]))
        tensors = tensors[count:]
    return gemms, tensors


def refuse_second_derivative() -> None:
    """Autograd leaves grad mode on in a backward pass only under `create_graph=True`."""
    if torch.is_grad_enabled() and not is_compiling():
        raise RuntimeError("Tilewright's layers have no second derivative")
