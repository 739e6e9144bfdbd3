"""Converts a model's linear layers to Tilewright's, in place."""

import inspect
import sys
import warnings
from collections.abc import Callable
from types import MethodType
from typing import Any, TypeVar

from torch import nn
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.utils import parametrize

from ..recipe import Recipe, _recipe_text
from ._base import LinearBase
from ._history import has_state
from ._linear import ConvertedLinear, GroupedLinear, Linear, StatelessLinear
from ._mlp import LayerNormMLP
from ._norm_linear import LayerNormLinear

Model = TypeVar("Model", bound=nn.Module)

_MODULES = (Linear, GroupedLinear, LayerNormLinear, LayerNormMLP)
_PLAIN_CLASSES = (nn.Linear, ConvertedLinear, StatelessLinear)
_MIXED_CLASSES: dict[tuple[type, type], type] = {}


def convert(
    model: Model,
    recipe: Recipe | str | None = "current",
    filter: Callable[[nn.Module, str], bool] | None = None,
) -> Model:
    """Runs each `nn.Linear` of `model` on Tilewright's kernels under `recipe`; returns `model`.

    With `recipe=None` nothing is quantised. `filter(module, name)` selects the layers: by
    default all but the output head of a transformers model. Each layer stays the same object,
    with its parameters and hooks. Converting again changes the recipe.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"the model is a {type(model).__name__}, not a torch.nn.Module")
    text = "" if recipe is None else _recipe_text(recipe)
    heads = _heads(model)
    accepts = filter or (lambda module, _: module not in heads)
    layers = {
        name: module
        for name, module in model.named_modules()
        if isinstance(module, nn.Linear | LinearBase) and accepts(module, name)
    }
    for name, layer in layers.items():
        if isinstance(layer, LazyModuleMixin):
            raise TypeError(
                f"`{name}` is lazy; run the model once before converting it"
            )
    for layer in layers.values():
        _convert_layer(layer, text)
    if not layers:
        warnings.warn("`convert` has found no nn.Linear to take", stacklevel=2)
    forwards = [it.forward for it in _MODULES]
    if own := [name for name, it in layers.items() if type(it).forward not in forwards]:
        warnings.warn(
            f"{len(own)} layers, such as `{own[0]}`, have a `forward` of their own, "
            "and use Tilewright only where it calls `super().forward`",
            stacklevel=2,
        )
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


def _convert_layer(layer: Any, recipe: str) -> None:
    is_new = not isinstance(layer, LinearBase)
    if is_new or isinstance(layer, ConvertedLinear):
        ours = ConvertedLinear if has_state(recipe) else StatelessLinear
        if parametrize.is_parametrized(layer):
            # A parametrised layer has a private subclass, with a property for each parameter.
            own = type(layer)
            base = _class_for(own.__bases__[0], ours)
            layer.__class__ = type(own.__name__, (base,), dict(vars(own)))
        else:
            layer.__class__ = _class_for(type(layer), ours)
    if is_new:
        layer._set_up(return_bias=False, init_method=None, groups=1)
        # accelerate's hooks call the bound `forward` that they saved when they were attached.
        found = vars(layer).get("_old_forward")
        if inspect.ismethod(found) and found.__func__ is nn.Linear.forward:
            layer._old_forward = MethodType(Linear.forward, layer)
    layer._set_recipe(recipe)


def _class_for(theirs: type, ours: type) -> type:
    """The class of a converted layer. A subclass of `nn.Linear` keeps its own methods first."""
    if theirs in _MIXED_CLASSES.values():
        theirs = theirs.__bases__[0]
    if theirs in _PLAIN_CLASSES:
        return ours

    def reduce(layer: Any, _: int) -> tuple[Any, ...]:
        return _new_layer, (theirs, ours), layer.__getstate__()

    if (theirs, ours) not in _MIXED_CLASSES:
        members = {"__reduce_ex__": reduce}
        _MIXED_CLASSES[theirs, ours] = type(theirs.__name__, (theirs, ours), members)
    return _MIXED_CLASSES[theirs, ours]


def _new_layer(theirs: type, ours: type) -> object:
    """Used by pickle, which cannot import a class that `convert` made."""
    return object.__new__(_class_for(theirs, ours))
