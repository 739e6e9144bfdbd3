"""Gives a module one of Tilewright's classes in place, so that it stays the same object."""

import functools
from typing import Any

from torch import nn
from torch.nn.utils import parametrize

_MIXED: dict[tuple[type, type], type] = {}


class Override(nn.Module):
    """The base of a class whose methods come before those of the module's own class."""

    _theirs: Any
    """The module's own class."""


def original_class(module: nn.Module) -> type:
    kind = parametrize.type_before_parametrizations(module)
    return next((theirs for (theirs, _), it in _MIXED.items() if it is kind), kind)


def set_class(module: nn.Module, kind: type) -> None:
    if parametrize.is_parametrized(module):
        # A parametrised module has a private subclass, with a property for each parameter.
        own = type(module)
        kind = type(own.__name__, (kind,), dict(vars(own)))
    module.__class__ = kind


def mixed_class(theirs: type, ours: type) -> type:
    """A subclass of both, with the name of `theirs`, which libraries look up and record."""
    if (theirs, ours) in _MIXED:
        return _MIXED[theirs, ours]

    def reduce(module: Any, _: int) -> tuple[Any, ...]:
        return _new_module, (theirs, ours), module.__getstate__()

    members = {"__reduce_ex__": reduce, "__module__": theirs.__module__}
    bases = (theirs, ours)
    if issubclass(ours, Override):
        bases, own = (ours, theirs), ours.forward

        # transformers reads the signature of `forward`.
        @functools.wraps(vars(theirs)["forward"])
        def forward(self: Any, *arguments: Any, **named: Any) -> Any:
            return own(self, *arguments, **named)

        members |= {"_theirs": theirs, "forward": forward}
    return _MIXED.setdefault((theirs, ours), type(theirs.__name__, bases, members))


def _new_module(theirs: type, ours: type) -> object:
    """Used by pickle, which cannot import a class that `convert` made."""
    return object.__new__(mixed_class(theirs, ours))
