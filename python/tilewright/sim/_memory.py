"""Copies host arrays to a simulated device, and back.

An array's whole storage is copied, as on a GPU a view can reach all of its allocation.
Storages that overlap share one allocation, so arguments alias as they do on the host.
"""

import bisect
import ctypes
import dataclasses
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from .._native import SimulatedGpu

# Triton specialises a kernel on whether each pointer is a multiple of this.
_KEPT_ALIGNMENT = 16


@dataclasses.dataclass(frozen=True)
class Pointer:
    """A host address within the storage `start:end`."""

    address: int
    start: int
    end: int
    is_writable: bool
    array: Any = dataclasses.field(compare=False)


def is_array(value: object) -> bool:
    torch = sys.modules.get("torch")
    return isinstance(value, (np.ndarray, torch.Tensor) if torch else np.ndarray)


def _bounds(array: np.ndarray) -> tuple[int, int]:
    start = array.ctypes.data
    if array.size == 0:
        return start, start
    reaches = [(size - 1) * stride for size, stride in zip(array.shape, array.strides)]
    low = sum(min(reach, 0) for reach in reaches)
    return start + low, start + sum(reaches) - low + array.itemsize


def pointer_to(array: Any) -> Pointer:
    if not isinstance(array, np.ndarray):
        if array.device.type != "cpu":
            raise TypeError(f"the tensor is on {array.device}; move it with .cpu()")
        storage = array.untyped_storage()
        start = storage.data_ptr()
        address = start + array.storage_offset() * array.element_size()
        return Pointer(address, start, start + storage.nbytes(), True, array)
    if array.dtype.hasobject or not array.dtype.isnative:
        raise TypeError(f"a kernel cannot read {array.dtype}; convert it with .astype")
    owner = array
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    return Pointer(array.ctypes.data, *_bounds(owner), array.flags.writeable, array)


@dataclasses.dataclass
class _Allocation:
    start: int
    end: int
    address: int = 0
    uploaded: bytes = b""


def _host_bytes(start: int, end: int) -> ctypes.Array[ctypes.c_char]:
    return (ctypes.c_char * (end - start)).from_address(start)


class Memory:
    """The device's copy of the storages that some pointers reach."""

    def __init__(self, gpu: SimulatedGpu, pointers: Iterable[Pointer]) -> None:
        self.gpu = gpu
        self._pointers = sorted(pointers, key=lambda pointer: pointer.start)
        self._allocations: list[_Allocation] = []
        for pointer in self._pointers:
            last = self._allocations[-1] if self._allocations else None
            if last and (pointer.start < last.end or pointer.start == last.start):
                last.end = max(last.end, pointer.end)
            else:
                self._allocations.append(_Allocation(pointer.start, pointer.end))
        for it in self._allocations:
            padding = it.start % _KEPT_ALIGNMENT
            it.address = gpu.alloc(padding + it.end - it.start) + padding
            it.uploaded = _host_bytes(it.start, it.end).raw
            gpu.write(it.address, it.uploaded)

    def _allocation_of(self, pointer: Pointer) -> _Allocation:
        after = bisect.bisect(self._allocations, pointer.start, key=lambda it: it.start)
        return self._allocations[after - 1]

    def address_of(self, pointer: Pointer) -> int:
        allocation = self._allocation_of(pointer)
        return allocation.address + pointer.address - allocation.start

    def download(self) -> None:
        """Copies back what the kernel changed: everything, or on an error, nothing."""
        changed = []
        for it in self._allocations:
            now = self.gpu.read(it.address, it.end - it.start)
            if now != it.uploaded:
                changed.append((it, now))
                inside = [p for p in self._pointers if self._allocation_of(p) is it]
                if not any(pointer.is_writable for pointer in inside):
                    raise ValueError("the kernel wrote to a read-only array; copy it")
        for it, now in changed:
            _host_bytes(it.start, it.end).raw = now
