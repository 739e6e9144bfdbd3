"""Activation checkpointing: a function's second run must see what its first run saw.

The second run happens in the backward pass, perhaps on another thread, and after other
passes have moved a recipe's state on. PyTorch restores only its own settings for it. So
the first run leaves a `Region` on the object that will start the second: the context of
an `autograd.Function` in the reentrant kinds, or the frame behind the saved-tensor hooks
in the non-reentrant kind. It is freed with the autograd graph.
"""

import inspect
import sys
import weakref
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any

import torch
from torch import Tensor
from torch._C import _current_autograd_node, _is_fwd_grad_enabled
from torch._C._autograd import (
    _pop_saved_tensors_default_hooks,
    _push_saved_tensors_default_hooks,
    _top_saved_tensors_default_hooks,
)
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch.autograd.function import BackwardCFunction

_ATTRIBUTE = "_tilewright_region"


@dataclass(eq=False)
class Region:
    """What one call of a checkpointed function saw."""

    scope: Any
    """The `autocast` that was in force around it, or None."""
    histories: dict[Tensor, Tensor] = field(default_factory=dict)
    """For each delayed history that it read, a copy from that time."""


_LATEST: weakref.WeakKeyDictionary[CodeType, Region] = weakref.WeakKeyDictionary()
"""A Function with `setup_context` shows its `forward` no context. That code stands in,
and has only the scope of its latest call."""


def _pack_hooks() -> list[Any]:
    """From the innermost outwards. PyTorch shows only the top of their stack."""
    popped = []
    while (hooks := _top_saved_tensors_default_hooks(True)) is not None:
        popped.append(hooks)
        _pop_saved_tensors_default_hooks()
    for hooks in reversed(popped):
        _push_saved_tensors_default_hooks(*hooks)
    return [pack for pack, _ in popped]


def _checkpoint_frames() -> tuple[list[Any], Any]:
    """The non-reentrant checkpoints in their first run, and the one in its second."""
    running: list[Any] = []
    for hook in _pack_hooks():
        if getattr(hook, "__module__", None) != "torch.utils.checkpoint":
            continue
        hook = inspect.unwrap(hook)
        cells = dict(zip(hook.__code__.co_freevars, hook.__closure__))
        if "target_frame_ref" in cells:
            return running, cells["target_frame_ref"].cell_contents()
        running.append(cells["frame"].cell_contents)
    return running, None


def _running_functions() -> list[Any]:
    """The context, or else the code, of each static `forward` that has led here."""
    found = []
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        code = frame.f_code
        if code.co_name == "forward" and code.co_varnames[:1] != ("self",):
            first = (
                frame.f_locals.get(code.co_varnames[0]) if code.co_argcount else None
            )
            found.append(first if isinstance(first, BackwardCFunction) else code)
        frame = frame.f_back
    return found


@torch.compiler.assume_constant_result
def is_tracing_a_subgraph() -> bool:
    """Whether Dynamo is inside a checkpoint or the like, which the graph may run again."""
    return not InstructionTranslator.current_tx().output.is_root_tracer()


def locate() -> tuple[list[Any], Region | None]:
    """What may run the present code again, and the region that is running it again now."""
    holders: list[Any] = []
    replaying = None
    if _top_saved_tensors_default_hooks(True) is not None:
        holders, replaying = _checkpoint_frames()
    # Forward-mode gradients are off only inside a Function's `forward`, and in inference.
    if not _is_fwd_grad_enabled() and not torch.is_inference_mode_enabled():
        holders += _running_functions()
    if replaying is None:
        replaying = _current_autograd_node()
    if replaying is None:
        return holders, None
    region = getattr(replaying, _ATTRIBUTE, None)
    if region is None and isinstance(replaying, BackwardCFunction):
        forward = inspect.unwrap(replaying._forward_cls.forward)  # type: ignore[attr-defined]
        region = _LATEST.get(forward.__code__)
    return holders, region


def regions_of(holders: list[Any], scope: Any) -> list[Region]:
    """Those that can hold histories. One that has none yet begins under `scope`."""
    regions = []
    for holder in holders:
        if isinstance(holder, CodeType):
            _LATEST[holder] = Region(scope)
        else:
            regions.append(vars(holder).setdefault(_ATTRIBUTE, Region(scope)))
    return regions
