"""Which recipe the modules run under, and in which type."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch.compiler import is_compiling

from .._native import Live
from ..recipe import DelayedScaling, Recipe, _text_of
from ._recompute import Region, locate, regions_of


class Scope(NamedTuple):
    """One `autocast`."""

    recipe: str
    """Empty for plain precision."""
    ranks: Any
    """The process group that shares delayed amaxes, or None."""
    replayed: Region | None
    """The region that was running again when it was entered."""


class _Thread(threading.local):
    def __init__(self) -> None:
        self.scope: Scope | None = None
        self.traced_recipe: str | None = None
        """That of an `autocast` inside the code that is being compiled."""


_THREAD = _Thread()


class Situation(NamedTuple):
    scope: Scope | None
    """The innermost `autocast`, as the first run of this code saw it."""
    regions: list[Region]
    """Those that may run this code again."""
    replayed: Region | None
    """The one that is doing so now."""


_USUAL = Situation(None, [], None)


def situation() -> Situation:
    holders, replayed = locate()
    scope = _THREAD.scope
    if not (holders or replayed or scope):
        return _USUAL
    if replayed is not None and (scope is None or scope.replayed is not replayed):
        scope = replayed.scope
    return Situation(scope, regions_of(holders, scope) if holders else [], replayed)


def _scoped_recipe(_: str) -> str | None:
    scope = situation().scope
    return None if scope is None else scope.recipe


_LIVE = Live(torch.compiler.disable(_scoped_recipe))


def traced_recipe() -> str | None:
    """In code that is being compiled, the recipe of the innermost `autocast`."""
    inside = _THREAD.traced_recipe
    return getattr(_LIVE, "of recipe") if inside is None else inside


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
    """Runs the forward passes of `Linear` and `GroupedLinear` under a recipe.

    The first argument is the recipe, or `enabled` as in Transformer Engine. The default
    is current scaling, and `enabled=False` gives plain precision. Either takes the place
    of a converted layer's own recipe. Backward passes and the recomputation of activation
    checkpointing follow, wherever they run.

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
    text = _text_of("current" if recipe is None else recipe) if enabled else ""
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
    # This also has the regions around it note the scope that they began under.
    replayed = situation().replayed
    outer, _THREAD.scope = _THREAD.scope, Scope(text, amax_reduction_group, replayed)
    try:
        yield
    finally:
        _THREAD.scope = outer


def compute_type(x: torch.Tensor, weight: torch.Tensor) -> torch.dtype:
    """The type that a module works in, which `torch.autocast` may choose."""
    if x.device != weight.device:
        raise ValueError(
            f"the input is on {x.device}, but the weight is on {weight.device}"
        )
    for name, dtype in (("input", x.dtype), ("weight", weight.dtype)):
        if dtype not in (torch.bfloat16, torch.float16, torch.float32):
            raise TypeError(
                f"the {name} is {dtype}, and must be bfloat16, float16 or float32"
            )
    kind = "cuda" if x.is_cuda else "cpu"
    if torch.is_autocast_enabled(kind):
        return torch.get_autocast_dtype(kind)
    if x.dtype != weight.dtype:
        raise TypeError(
            f"the input is {x.dtype}, but the weight is {weight.dtype}; "
            "convert one, or use torch.autocast"
        )
    return x.dtype
