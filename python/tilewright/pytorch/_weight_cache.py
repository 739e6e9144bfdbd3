"""Keeps quantised weights from call to call.

A cache notices in-place operations and optimiser steps. No host-side check can see a write
through `.data` or by a CUDA graph's replay, so a cache is used only where the caller allows it.
"""

import contextlib
import functools
import threading
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Parameter
from torch.optim.optimizer import register_optimizer_step_post_hook

from .. import _native
from ._linear_operators import COUNTS


class _Cast(NamedTuple):
    weight: weakref.ref[Tensor]
    stamp: tuple[Any, ...]
    """Differs if anything that the cast depends on has changed."""
    buffers: list[Tensor]
    transposed: Sequence[Tensor | None] | None
    snapshot: Tensor | None
    """Under delayed scaling, the scales that the cast has read from the history."""


@functools.cache
def _count_optimizer_steps() -> None:
    """A fused optimiser does not advance the version counters of its parameters."""

    @torch.compiler.disable
    def count(*_: Any) -> None:
        COUNTS.optimizer_steps += 1

    register_optimizer_step_post_hook(count)


def _stamp(weights: Sequence[Tensor], history: Tensor | None, recipe: str) -> Any:
    """None if the weights cannot be cached."""
    first = weights[0]
    is_plain = all(type(it) is Parameter and not it.is_inference() for it in weights)
    if not is_plain or (first.is_cuda and torch.cuda.is_current_stream_capturing()):
        return None
    learns = any(it.requires_grad for it in weights)
    return (
        recipe,
        [(it.data_ptr(), it._version) for it in weights],
        COUNTS.optimizer_steps if learns else None,
        None
        if history is None
        else (id(history), history._version, COUNTS.backward_passes),
        torch._C._cuda_getCurrentRawStream(first.get_device())
        if first.is_cuda
        else None,
        torch.is_inference_mode_enabled(),
    )


class WeightCache:
    def __init__(self) -> None:
        self._casts: dict[int, _Cast] = {}

    def drop(self, weight: Tensor) -> None:
        self._casts.pop(id(weight), None)

    def clear(self) -> None:
        self._casts.clear()

    def forward(
        self,
        device: _native.TorchDevice,
        layer: tuple[Any, ...],
        saves_x: bool,
        needs_dx: bool,
        sharing: tuple[Any, ...],
    ) -> tuple[Any, Sequence[Tensor | None] | None]:
        """`linear_forward`'s results, and the buffers of the quantised Wᵀ if it `needs_dx`."""
        _, weights, _, _, history, recipe, _, _ = layer
        key, stamp = id(weights[0]), _stamp(weights, history, recipe)
        run = functools.partial(_native.linear_forward, device, True, *layer, saves_x)
        known = self._casts.get(key)
        if known and known.stamp == stamp and (known.transposed or not needs_dx):
            results = run(False, *sharing, known.buffers, known.snapshot)
            return results, known.transposed
        # The new cast reuses the old one's memory.
        known = None
        self._casts.pop(key, None)
        results = run(needs_dx, *sharing, [])
        transposed = results[5:8] if needs_dx else None
        if stamp is not None:
            _count_optimizer_steps()
            weight = weakref.ref(weights[0], lambda _: self._casts.pop(key, None))
            buffers = [it for it in results[11:] if it is not None]
            self._casts[key] = _Cast(weight, stamp, buffers, transposed, results[1])
        return results, transposed


class _Thread(threading.local):
    cache: WeightCache | None = None


_THREAD = _Thread()
_OF_MICROBATCHES = WeightCache()


def cache_for(weight: Tensor, is_first_microbatch: bool | None) -> WeightCache | None:
    if is_first_microbatch is None:
        return _THREAD.cache
    if is_first_microbatch:
        _OF_MICROBATCHES.drop(weight)
    return _OF_MICROBATCHES


@contextlib.contextmanager
def cached_weights() -> Iterator[None]:
    """Inside this block, a weight is quantised again only once it has changed.

    It may change through optimisers and in-place operations, but not through `.data`, a raw
    pointer or a CUDA graph's replay. The casts are freed at the end of the block.
    """
    if _THREAD.cache is not None:
        yield
        return
    _THREAD.cache = cache = WeightCache()
    try:
        yield
    finally:
        _THREAD.cache = None
        cache.clear()
