"""A linear layer's two passes as operators. Only the backward one writes a recipe's state.

They are registered without `custom_op`, whose wrappers take as long as the launches. They
have no gradients of their own: `_passes` calls them from an `autograd.Function`.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from .. import _layout, _native
from . import _ranks
from ._history import SNAPSHOT_WORDS, is_delayed
from ._operators import is_watched, shaped
from ._place import place_of
from ._rows import as_rows, with_axes

_LIBRARY = torch.library.Library("tilewright", "FRAGMENT")
_LIBRARY.define(
    "linear_forward(Tensor x, Tensor weight, Tensor? bias, Tensor? sizes, "
    "Tensor? history, str recipe, bool[] keeps) -> (Tensor, Tensor[], Tensor[], Tensor[])",
    tags=[torch.Tag.pt2_compliant_tag],
)
_LIBRARY.define(
    "linear_backward(Tensor dy, Tensor[] x, Tensor[] weight, Tensor? snapshots, "
    "Tensor? sizes, Tensor(a!)? state, str recipe, SymInt[] weight_shape, "
    "str weight_dtype, bool sums_biases) -> (Tensor, Tensor, Tensor)",
    tags=[torch.Tag.pt2_compliant_tag],
)


def _forward(x: Tensor, *others: Any) -> Any:
    return _native.linear_forward(place_of(x.device), False, x, *others)


@torch.library.register_fake("tilewright::linear_forward", lib=_LIBRARY)
def _(x: Tensor, weight: Tensor, *others: Any) -> Any:
    _, sizes, history, recipe, keeps = others
    groups = None if sizes is None else weight.shape[0]

    def transposed(role: str, shape: Sequence[int], is_kept: bool) -> list[Tensor]:
        found = _layout.buffers(recipe, role, shape, True, groups) if is_kept else []
        return [shaped(x, buffer.stored, buffer.shape) for buffer in found]

    return (
        x.new_empty([x.shape[0], weight.shape[-2]]),
        [] if history is None else [shaped(x, "i32", [groups or 1, SNAPSHOT_WORDS])],
        transposed("input", x.shape, bool(recipe) and keeps[0]),
        transposed("weight", weight.shape, bool(recipe) and keeps[1]),
    )


def _gradients(is_eager: bool, dy: Tensor, *others: Any) -> Any:
    state, recipe = others[4:6]
    random = (0, 0)
    if state is not None and not is_delayed(recipe):
        # Only the device knows whether this is the layer's first pass, which keeps the draw.
        with _disable_current_modes():
            random = (
                int(torch.randint(1, 2**32, (), device="cpu")),
                _ranks.rank() or 0,
            )
    found = _native.linear_backward(place_of(dy.device), is_eager, random, dy, *others)
    if state is not None:
        _ranks.reduce_after_backward(state)
    return found


def _backward(dy: Tensor, *others: Any) -> Any:
    """A gradient that is not wanted is empty: a mutating operator has no optional results."""
    found = _gradients(False, dy, *others)
    return tuple(dy.new_empty(0) if it is None else it for it in found)


@torch.library.register_fake("tilewright::linear_backward", lib=_LIBRARY)
def _(dy: Tensor, x: list[Tensor], weight: list[Tensor], *others: Any) -> Any:
    shape, dtype, sums_biases = others[-3:]
    return (
        dy.new_empty([dy.shape[0], shape[-1]] if weight else [0]),
        shaped(dy, dtype, shape) if x else dy.new_empty(0),
        shaped(dy, "f32", shape[:2]) if sums_biases else dy.new_empty(0),
    )


_LIBRARY.impl("linear_forward", _forward, "CompositeExplicitAutograd")
_LIBRARY.impl("linear_backward", _backward, "CompositeExplicitAutograd")


def _detached(argument: Any) -> Any:
    if isinstance(argument, list):
        return [_detached(it) for it in argument]
    is_tracked = isinstance(argument, Tensor) and argument.requires_grad
    return argument.detach() if is_tracked else argument


def forward_pass(x: Tensor, *others: Any) -> Any:
    if is_watched(x):
        return torch.ops.tilewright.linear_forward(*_detached([x, *others]))
    return _native.linear_forward(place_of(x.device), True, x, *others)


@torch.library.custom_op(
    "tilewright::linear",
    mutates_args=(),
    schema="(Tensor x, Tensor weight, Tensor? bias, Tensor? sizes, Tensor? history, "
    "str recipe) -> Tensor",
)
def _exported(x: Tensor, *others: Any) -> Tensor:
    """An exported graph has no `autograd.Function`. A backward pass through this raises."""
    return with_axes(_forward(as_rows(x), *others, [False, False])[0], x.shape[:-1])


@_exported.register_fake
def _(x: Tensor, weight: Tensor, *others: Any) -> Tensor:
    return x.new_empty([*x.shape[:-1], weight.shape[-2]])


@torch.compiler.assume_constant_result
def is_exporting() -> bool:
    """Asked outside the trace: within it, PyTorch 2.11 says yes to `torch.compile` too."""
    return torch.compiler.is_exporting()


def inference(x: Tensor, *others: Any) -> Tensor:
    """y alone, for an x with any leading axes."""
    if is_exporting():
        return _exported(x, *others)
    return with_axes(forward_pass(as_rows(x), *others, [False, False])[0], x.shape[:-1])


def backward_pass(dy: Tensor, *others: Any) -> Any:
    if is_watched(dy):
        return torch.ops.tilewright.linear_backward(*_detached([dy, *others]))
    return _gradients(True, dy, *others)
