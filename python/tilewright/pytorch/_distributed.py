"""Amax reduction: sharing delayed scaling's history among the ranks of a process group."""

import threading
import weakref
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

_GROUPS: dict[int, Any] = {}
"""The process group that shares each delayed history, by the history's address."""


class _Waiting(threading.local):
    def __init__(self) -> None:
        self.histories: dict[int, Tensor] = {}


_WAITING = _Waiting()


def rank() -> int | None:
    """This process's global rank, or None without `torch.distributed`."""
    return dist.get_rank() if dist.is_available() and dist.is_initialized() else None


def share(history: Tensor, group: Any) -> None:
    """Sets the group over which later backward passes reduce `history`. None means no group."""
    if group is None and not _GROUPS:
        return
    address = history.data_ptr()
    if address not in _GROUPS and group is not None:
        weakref.finalize(history, _GROUPS.pop, address, None)
    if address in _GROUPS or group is not None:
        _GROUPS[address] = group


def contributing_ranks(history: Tensor) -> list[int]:
    """The ranks whose amaxes are in `history`."""
    group = _GROUPS.get(history.data_ptr())
    return [rank() or 0] if group is None else dist.get_process_group_ranks(group)


def reduce_after_backward(history: Tensor) -> None:
    """Adds a shared history to one all-reduce at the end of the running backward pass."""
    if _GROUPS.get(history.data_ptr()) is None or torch._C._current_graph_task_id() < 0:
        return
    waiting = _WAITING.histories
    waiting[history.data_ptr()] = history
    # The first callback does all the work. Each layer queues one, as an exception may drop any.
    torch.autograd.Variable._execution_engine.queue_callback(lambda: _reduce(waiting))


def _reduce(waiting: dict[int, Tensor]) -> None:
    """An integer max works: amaxes order as their bits do, and all ranks agree on the other
    words.
    """
    by_group: dict[Any, list[Tensor]] = {}
    for address, history in waiting.items():
        by_group.setdefault(_GROUPS[address], []).append(history.view(-1))
    waiting.clear()
    for group, histories in by_group.items():
        words = torch.cat(histories)
        dist.all_reduce(words, dist.ReduceOp.MAX, group)
        torch._foreach_copy_(histories, words.split([len(it) for it in histories]))
