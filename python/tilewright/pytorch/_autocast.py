"""`autocast`, which selects the recipe, and the choice of a module's compute type."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch.compiler import is_compiling

from .._native import OpaqueAttributes
from ..recipe import DelayedScaling, Recipe, _recipe_text
from ._recompute import CheckpointRegion, locate, regions_of

_FLOATS = (torch.bfloat16, torch.float16, torch.float32)


class AutocastScope(NamedTuple):
    """One active `autocast`."""

    recipe: str
    """Empty if nothing is quantised."""
    ranks: Any
    """The process group that shares delayed amaxes, or None."""
    replayed: CheckpointRegion | None
    """The checkpoint region that was recomputing when the `autocast` was entered."""


class _Thread(threading.local):
    def __init__(self) -> None:
        self.scope: AutocastScope | None = None
        self.traced_recipe: str | None = None
        """The recipe of an `autocast` inside the code that is being compiled."""


_THREAD = _Thread()


class CallContext(NamedTuple):
    scope: AutocastScope | None
    """The innermost `autocast`, as the first run of this code saw it."""
    regions: list[CheckpointRegion]
    """The checkpoint regions that may recompute this code."""
    replayed: CheckpointRegion | None
    """The region that is recomputing this code, if any."""


_NO_CONTEXT = CallContext(None, [], None)


def call_context() -> CallContext:
    holders, replayed = locate()
    scope = _THREAD.scope
    if not (holders or replayed or scope):
        return _NO_CONTEXT
    if replayed is not None and (scope is None or scope.replayed is not replayed):
        scope = replayed.scope
    return CallContext(scope, regions_of(holders, scope) if holders else [], replayed)


def _scoped_recipe(_: str) -> str | None:
    scope = call_context().scope
    return None if scope is None else scope.recipe


_OPAQUE = OpaqueAttributes(torch.compiler.disable(_scoped_recipe))


def recipe_in_force(own: str) -> tuple[str, CallContext | None]:
    """The innermost `autocast`'s recipe, or else `own`. While compiling there is no context."""
    if is_compiling():
        context, scoped = None, _THREAD.traced_recipe
        scoped = getattr(_OPAQUE, "of recipe") if scoped is None else scoped
    else:
        context = call_context()
        scoped = None if context.scope is None else context.scope.recipe
    return own if scoped is None else scoped, context


@contextlib.contextmanager
def autocast(
    enabled_or_recipe: bool | Recipe | str | None = None,
    /,
    calibrating: bool = False,
    recipe: Recipe | str | None = None,
    amax_reduction_group: Any = None,
    *,
    enabled: bool = True,
) -> Iterator[None]:
    """Runs the GEMMs of Tilewright's modules under a recipe.

    The first argument is the recipe, or `enabled` as in Transformer Engine. The default
    is current scaling, and `enabled=False` turns quantisation off. Either overrides a
    converted layer's own recipe. Backward passes and activation recomputation use the
    recipe of their forward pass, wherever they run.

    Under delayed scaling, the ranks of `amax_reduction_group` share their amaxes at the
    end of each backward pass. `calibrating` changes nothing, as no scale needs it.
    """
    if isinstance(enabled_or_recipe, bool):
        enabled = enabled and enabled_or_recipe
    elif enabled_or_recipe is not None:
        if recipe is not None:
            raise TypeError(
                "autocast has two recipes: its first argument, and `recipe`"
            )
        recipe = enabled_or_recipe
    if not isinstance(calibrating, bool):
        raise TypeError(
            f"autocast's second argument is `calibrating`, not {calibrating!r}; "
            "name the recipe with `recipe=`"
        )
    text = _recipe_text("current" if recipe is None else recipe) if enabled else ""
    if isinstance(recipe, DelayedScaling) and not recipe.reduce_amax:
        amax_reduction_group = None
    if is_compiling():
        if amax_reduction_group is not None:
            raise NotImplementedError(
                "enter an autocast with `amax_reduction_group` outside the compiled code"
            )
        outer_recipe, _THREAD.traced_recipe = _THREAD.traced_recipe, text
        try:
            yield
        finally:
            _THREAD.traced_recipe = outer_recipe
        return
    # The call also makes enclosing checkpoint regions record the scope that they began under.
    replayed = call_context().replayed
    outer = _THREAD.scope
    _THREAD.scope = AutocastScope(text, amax_reduction_group, replayed)
    try:
        yield
    finally:
        _THREAD.scope = outer


def fp8_autocast(
    enabled: bool = True,
    calibrating: bool = False,
    fp8_recipe: Recipe | str | None = None,
    fp8_group: Any = None,
) -> contextlib.AbstractContextManager[None]:
    """`autocast`, under Transformer Engine's other name for it and for its arguments."""
    return autocast(bool(enabled), calibrating, fp8_recipe, fp8_group)


def is_fp8_available(return_reason: bool = False) -> bool | tuple[bool, str]:
    """Whether the fp8 recipes run: on a GPU from Ampere on, and with no GPU on the simulator.

    Only Hopper multiplies in fp8. Other GPUs widen the quantised operands.
    """
    runs = not torch.cuda.is_available() or torch.cuda.get_device_capability() >= (8, 0)
    reason = "" if runs else "Tilewright needs a GPU of compute capability 8.0 or later"
    return (runs, reason) if return_reason else runs


def compute_type(x: torch.Tensor, weight: torch.Tensor) -> torch.dtype:
    """Checks the input against the weight, and returns their type or `torch.autocast`'s."""
    if x.device != weight.device:
        raise ValueError(
            f"the input is on {x.device}, but the weight is on {weight.device}"
        )
    x_type, weight_type = x.dtype, weight.dtype
    if x_type not in _FLOATS or weight_type not in _FLOATS:
        name, dtype = (
            ("weight", weight_type) if x_type in _FLOATS else ("input", x_type)
        )
        raise TypeError(
            f"the {name} is {dtype}, and must be bfloat16, float16 or float32"
        )
    kind = "cuda" if x.is_cuda else "cpu"
    if torch.is_autocast_enabled(kind):
        return torch.get_autocast_dtype(kind)
    if x_type != weight_type:
        raise TypeError(
            f"the input is {x_type}, but the weight is {weight_type}; "
            "convert one, or use torch.autocast"
        )
    return x_type
