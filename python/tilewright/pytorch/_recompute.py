"""Activation checkpointing: a recomputation must see the recipe and scales of the first run.

The recomputation happens in the backward pass, perhaps on another thread, and after other
passes have updated a recipe's state. PyTorch restores only its own settings for it. So the
first run attaches a `CheckpointRegion` to the "holder" that will start the recomputation: the
ctx of an `autograd.Function` in reentrant checkpointing, or the frame behind the saved-tensor
hooks in non-reentrant checkpointing. The region is freed with the autograd graph.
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
class CheckpointRegion:
    """What one call of a checkpointed function saw."""

    scope: Any
    """The `autocast` that was in force around the call, or None."""
    histories: dict[Tensor, Tensor] = field(default_factory=dict)
    """For each amax history that the call read, a copy from that time."""


_LATEST: weakref.WeakKeyDictionary[CodeType, CheckpointRegion] = (
    weakref.WeakKeyDictionary()
)
"""A Function with `setup_context` passes no ctx to its `forward`. The code object of `forward`
is then the holder, and records only the scope of its latest call.
"""


def _pack_hooks() -> list[Any]:
    """The active pack hooks, innermost first. PyTorch exposes only the top of their stack."""
    popped = []
    while (hooks := _top_saved_tensors_default_hooks(True)) is not None:
        popped.append(hooks)
        _pop_saved_tensors_default_hooks()
    for hooks in reversed(popped):
        _push_saved_tensors_default_hooks(*hooks)
    return [pack for pack, _ in popped]


def _checkpoint_frames() -> tuple[list[Any], Any]:
    """The non-reentrant checkpoints in their first run, and the one that is recomputing."""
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
    """The ctx, or else the code object, of each `Function.forward` on the call stack."""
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
    """Whether Dynamo is in a higher-order operator, such as a checkpoint, which may rerun."""
    return not InstructionTranslator.current_tx().output.is_root_tracer()


def locate() -> tuple[list[Any], CheckpointRegion | None]:
    """The holders that may recompute the running code, and the region that is recomputing it."""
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


def regions_of(holders: list[Any], scope: Any) -> list[CheckpointRegion]:
    """The regions of these holders. A holder without one gets a new region under `scope`."""
    regions = []
    for holder in holders:
        if isinstance(holder, CodeType):
            _LATEST[holder] = CheckpointRegion(scope)
        else:
            regions.append(vars(holder).setdefault(_ATTRIBUTE, CheckpointRegion(scope)))
    return regions
