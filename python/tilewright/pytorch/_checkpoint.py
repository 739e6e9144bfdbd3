"""Transformer Engine's `checkpoint`."""

import functools
from collections.abc import Callable
from typing import Any

import torch.utils.checkpoint

_PYTORCHS = ("context_fn", "debug", "determinism_check")
_ONE_RANK = ("distribute_saved_activations", "get_rng_state_tracker", "tp_group")


def checkpoint(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Calls `function(*args, **kwargs)`, and recomputes its activations in the backward pass.

    This is PyTorch's non-reentrant checkpoint, whatever `use_reentrant` says. It gives the
    same results, and also trains the parameters if no argument requires a gradient.
    """
    kwargs.pop("use_reentrant", None)
    for name in _ONE_RANK:
        if kwargs.pop(name, None):
            raise NotImplementedError(f"`{name}` can only have its default")
    settings = {name: kwargs.pop(name) for name in _PYTORCHS if name in kwargs}
    bound = functools.partial(function, **kwargs) if kwargs else function
    return torch.utils.checkpoint.checkpoint(
        bound, *args, use_reentrant=False, **settings
    )
