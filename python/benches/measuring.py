"""Times whole steps on the GPU, and measures their memory."""

import copy
import gc
import statistics
from collections.abc import Callable
from typing import Any

import torch
from tilewright.pytorch import convert

Report = dict[str, Any]

DEVICE, PEER, ROUNDS = "cuda", "pytorch", 16
SIDES = [PEER, "bf16", "current", "delayed", "block"]


def converted(model: Any, side: str) -> Any:
    return model if side == PEER else convert(model, None if side == "bf16" else side)


def twins(model: Any, sides: list[str]) -> dict[str, Any]:
    """A copy of the model for each side. They share their parameters."""
    shared = {id(it): it for it in model.parameters()}
    return {it: converted(copy.deepcopy(model, dict(shared)), it) for it in sides}


def once_us(step: Callable[[], object]) -> float:
    # The first step lets the host get ahead, as it is in a long run.
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(2)]
    for mark in marks:
        step()
        mark.record()
    marks[1].synchronize()
    return marks[0].elapsed_time(marks[1]) * 1e3


def cases(name: str, steps: dict[str, Any], rounds: int | None = None) -> list[Report]:
    """Each side's median time beside the peer's. They take turns, as the card throttles."""
    times: dict[str, list[float]] = {side: [] for side in steps}
    for step in steps.values():
        once_us(step)
    for turn in range(rounds or ROUNDS):
        for side in list(steps)[:: 1 if turn % 2 else -1]:
            times[side].append(once_us(steps[side]))
    medians = {side: statistics.median(it) for side, it in times.items()}
    peer = {"peer": PEER, "peer_us": medians.pop(PEER)}
    return [{"name": name, "dtype": it, "us": us, **peer} for it, us in medians.items()]


def held_bytes() -> int:
    gc.collect()
    return torch.cuda.memory_allocated()


def peak_bytes(step: Callable[[], object]) -> int:
    """The most that tensors hold during a step."""
    gc.collect()
    torch.cuda.reset_peak_memory_stats()
    step()
    return torch.cuda.max_memory_allocated()
