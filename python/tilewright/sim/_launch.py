"""One launch of PTX on a fresh simulated device."""

import dataclasses
import functools
import math
import operator
import sys
from collections.abc import Sequence
from typing import Any

from .._native import PtxModule, SimulatedGpu
from . import _tables
from ._arguments import parameter, pointers_in
from ._memory import Memory
from ._results import Counters, counters_of, finding_of
from ._settings import current

Extents = tuple[int, ...]


def extents(name: str, value: Any) -> Extents:
    sizes = tuple(value) if isinstance(value, Sequence) else (value,)
    sizes = tuple(operator.index(size) for size in sizes)
    if not 1 <= len(sizes) <= 3 or not all(0 <= size < 2**32 for size in sizes):
        raise ValueError(f"{name} is {value}; it must be one to three sizes below 2^32")
    return (*sizes, 1, 1)[:3]


@dataclasses.dataclass(frozen=True)
class Geometry:
    grid: Extents
    block: Extents
    cluster: Extents | None
    shared_bytes: int
    cooperative: bool


@dataclasses.dataclass(frozen=True)
class Kernel:
    module: PtxModule
    name: str
    # Each parameter's PTX type, and its size in bytes.
    params: list[tuple[str, int]]
    required_block: list[int] | None


@functools.lru_cache(maxsize=32)
def find_kernel(ptx: str, entry: str | None) -> Kernel:
    """`entry` is a kernel's name, which in C++ may be the one before mangling."""
    module = PtxModule(ptx)
    kernels = [Kernel(module, *signature) for signature in module.entries()]
    named = [it for it in kernels if entry in (None, it.name)]
    named = named or [it for it in kernels if f"{len(entry or '')}{entry}" in it.name]
    if len(named) != 1:
        names = [it.name for it in kernels]
        raise ValueError(f"entry is {entry!r}; it must name one kernel of {names}")
    return named[0]


def _parameters(kernel: Kernel, args: Sequence[Any], memory: Memory) -> list[bytes]:
    parameters = []
    for index, (value, (type_name, size)) in enumerate(zip(args, kernel.params)):
        try:
            parameters.append(parameter(value, type_name, size, memory))
        except (TypeError, ValueError) as error:
            declared = f"parameter {index} is a .{type_name} of {size} bytes"
            raise type(error)(f"{declared}: {error}") from None
    return parameters


def launch(
    kernel: Kernel, geometry: Geometry, args: Sequence[Any], *, is_trial: bool = False
) -> Counters:
    """Runs the kernel. A trial leaves the arrays as they were, and prints nothing."""
    __tracebackhide__ = True
    if len(args) != len(kernel.params):
        wanted = len(kernel.params)
        raise TypeError(f"{kernel.name} takes {wanted} arguments, not {len(args)}")
    warps = math.prod(geometry.grid) * -(-math.prod(geometry.block) // 32)
    if warps > current().step_limit:
        limit = f"step_limit, {current().step_limit}"
        raise ValueError(f"the launch has {warps} warps, so it cannot end by {limit}")
    pointers = [pointer for value in args for pointer in pointers_in(value)]

    def attempt(entries: list[_tables.Entry]) -> tuple[Memory, dict[str, Any]]:
        gpu = SimulatedGpu(current())
        memory = Memory(gpu, pointers + [entry.target for entry in entries])
        _tables.fill(memory, entries, for_device=True)
        parameters = _parameters(kernel, args, memory)
        outcome = gpu.launch(kernel.module, kernel.name, geometry, parameters)
        _tables.fill(memory, entries, for_device=False)
        return memory, outcome

    memory, outcome = attempt([])
    is_lost = any(kind == "out of bounds" for kind, *_ in outcome["faults"])
    if is_lost and (entries := _tables.entries_in(pointers)):
        memory, outcome = attempt(entries)
    if outcome["faults"] or not is_trial:
        sys.stdout.write(outcome["printed"])
    if outcome["faults"]:
        raise finding_of(outcome["report"], outcome["faults"])
    if not is_trial:
        memory.download()
    return counters_of(outcome["counters"])
