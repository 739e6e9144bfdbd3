"""Converts a model's layers to Tilewright's, in place."""

import inspect
import re
import sys
import warnings
from collections import Counter
from collections.abc import Callable
from types import MethodType
from typing import Any, TypeVar

from torch import nn
from torch.nn.modules.lazy import LazyModuleMixin

from ..recipe import Recipe, _recipe_text
from ._base import LinearBase
from ._classes import mixed_class, original_class, set_class
from ._conv import Conv2d, ConvertedConv2d
from ._history import has_state
from ._linear import ConvertedLinear, GroupedLinear, Linear, StatelessLinear
from ._mlp import LayerNormMLP
from ._norm_linear import LayerNormLinear
from ._transformers import FusedNorm, SharedProjections, fusion_for
from ._transformers_experts import (
    ConvertedExperts,
    StatelessExperts,
    are_experts,
    obstacle,
)

Model = TypeVar("Model", bound=nn.Module)
Filter = Callable[[nn.Module, str], bool]

_MODULES = (Linear, GroupedLinear, LayerNormLinear, LayerNormMLP, Conv2d)
_PLAIN_CLASSES = (nn.Linear, ConvertedLinear, StatelessLinear, nn.Conv2d)


def convert(
    model: Model,
    recipe: Recipe | str | None = "current",
    filter: Filter | None = None,
    *,
    fuse: bool = True,
    verbose: bool = False,
) -> Model:
    """Runs the linear layers, experts and convolutions of `model` on Tilewright's kernels.

    With `recipe=None` nothing is quantised. `filter(module, name)` selects the layers: by
    default all but the output head of a transformers model. `fuse` also takes the MLPs, norms and
    loss of that library's decoders, and `verbose` prints what became of each module.

    Each module stays the same object, with its parameters and hooks. Converting again changes the
    recipe. Returns `model`.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"the model is a {type(model).__name__}, not a torch.nn.Module")
    text = "" if recipe is None else _recipe_text(recipe)
    modules, heads = dict(model.named_modules()), _heads(model)
    reasons = {
        name: _reason_to_leave(module, name, filter, heads)
        for name, module in modules.items()
        if isinstance(module, nn.Linear | LinearBase | nn.Conv2d) or are_experts(module)
    }
    layers = {name: modules[name] for name, it in reasons.items() if it is None}
    for name, layer in layers.items():
        if isinstance(layer, LazyModuleMixin):
            raise TypeError(
                f"`{name}` is lazy; run the model once before converting it"
            )
    outcomes = {name: f"left to PyTorch: {it}" for name, it in reasons.items()}
    for name, layer in layers.items():
        outcomes[name] = _convert_layer(layer, text)
        outcomes[name] += f", {text.split()[0] if text else 'not quantised'}"
    outcomes |= _fuse(modules, list(layers), fuse)
    _warn(layers)
    if verbose:
        print(_report({name: outcomes[name] for name in modules if name in outcomes}))
    return model


def _heads(model: nn.Module) -> set[nn.Module]:
    """The output heads of all transformers models inside `model`."""
    library = sys.modules.get("transformers.modeling_utils")
    heads: set[nn.Module] = set()
    for part in model.modules():
        if library is None or not isinstance(part, library.PreTrainedModel):
            continue
        whole: Any = part
        if (head := whole.get_output_embeddings()) is not None:
            heads.update(head.modules())
        else:
            heads.update(set(whole.modules()) - set(whole.base_model.modules()))
    return heads


def _reason_to_leave(
    module: nn.Module, name: str, filter: Filter | None, heads: set[nn.Module]
) -> str | None:
    if filter is None and module in heads:
        return "it is an output head"
    try:
        if filter is not None and not filter(module, name):
            return "the filter declines it"
    except AttributeError as lack:
        # Filters often read `in_features`, which only linear layers have.
        if isinstance(module, nn.Linear):
            raise
        return f"the filter cannot judge it, as {lack}"
    return obstacle(module) if are_experts(module) else None


def _convert_layer(layer: Any, recipe: str) -> str:
    """Returns what kind of layer it is."""
    is_new = not isinstance(layer, LinearBase | Conv2d)
    kind, ours = "linear", ConvertedLinear if has_state(recipe) else StatelessLinear
    if isinstance(layer, nn.Conv2d):
        kind, ours = "convolution's wgrad", ConvertedConv2d  # type: ignore[assignment]
    elif are_experts(layer):
        kind = "experts"
        ours = ConvertedExperts if has_state(recipe) else StatelessExperts  # type: ignore[assignment]
    if is_new or isinstance(layer, ConvertedLinear | ConvertedExperts):
        # A subclass keeps its own methods first.
        theirs = original_class(layer)
        set_class(
            layer, ours if theirs in _PLAIN_CLASSES else mixed_class(theirs, ours)
        )
    if is_new and kind == "experts":
        layer._adopt()
    elif is_new and kind == "linear":
        layer._set_up(return_bias=False, init_method=None, groups=1)
        # accelerate's hooks call the bound `forward` that they saved when they were attached.
        found = vars(layer).get("_old_forward")
        if inspect.ismethod(found) and found.__func__ is nn.Linear.forward:
            layer._old_forward = MethodType(Linear.forward, layer)
    layer._set_recipe(recipe)
    return kind


def _fuse(modules: dict[str, Any], layers: list[str], fuses: bool) -> dict[str, str]:
    """Fuses, or else restores, the known modules around these layers. Returns what it fused."""
    paths = [name.split(".") for name in layers]
    holders = {".".join(path[:depth]) for path in paths for depth in range(len(path))}
    outcomes: dict[str, str] = {}
    for name, module in modules.items():
        theirs = original_class(module)
        ours = fusion_for(theirs)
        holder = name.rpartition(".")[0] if ours is FusedNorm else name
        if ours is None or holder not in holders:
            continue
        set_class(module, mixed_class(theirs, ours) if fuses else theirs)
        # Another library's wrapper calls the `forward` that it has found.
        if fuses and "forward" not in vars(module) and module._is_fusable():
            is_idle = ours is SharedProjections and not module.q_proj._own_recipe
            outcomes |= {} if is_idle else {name: ours.what}
    return outcomes


def _warn(layers: dict[str, nn.Module]) -> None:
    if not layers:
        warnings.warn("`convert` has found no layer to take", stacklevel=3)
    forwards = [it.forward for it in _MODULES]
    own = [
        name
        for name, it in layers.items()
        if type(it).forward not in forwards and not are_experts(it)
    ]
    if own:
        warnings.warn(
            f"{len(own)} layers, such as `{own[0]}`, have a `forward` of their own, "
            "and use Tilewright only where it calls `super().forward`",
            stacklevel=3,
        )


def _report(outcomes: dict[str, str]) -> str:
    """A line for each outcome, of modules whose names differ only in their indices."""
    counts = Counter(
        (re.sub(r"(?<![^.])\d+(?![^.])", "*", name) or "(the model)", outcome)
        for name, outcome in outcomes.items()
    )
    width = max((len(name) for name, _ in counts), default=0)
    return "\n".join(
        f"{count:>4}  {name:<{width}}  {outcome}"
        for (name, outcome), count in counts.items()
    )
