"""Host addresses that reach a kernel as data, as in a grouped GEMM's table of `data_ptr()`s.

Such a number is translated only after the kernel has gone out of bounds without that, so
ordinary data that happens to look like an address is never changed.
"""

import contextlib
import dataclasses
import gc
import sys
from collections.abc import Iterable, Iterator

import numpy as np

from ._memory import Memory, Pointer, pointer_to
from ._tensor import Tensor


@dataclasses.dataclass(frozen=True)
class Entry:
    """An element of a table, and where it points."""

    slot: Pointer
    target: Pointer


def _live_storages() -> Iterator[Pointer]:
    torch = sys.modules.get("torch")
    plain = (torch.Tensor, torch.nn.Parameter) if torch else ()
    for it in gc.get_objects():
        if type(it) is Tensor or (
            torch and type(it) in plain and it.is_cpu and it.layout == torch.strided
        ):
            # A tensor that is being traced has no memory.
            with contextlib.suppress(RuntimeError):
                yield pointer_to(it)


def entries_in(pointers: Iterable[Pointer]) -> list[Entry]:
    """The elements of 64-bit integer arrays that point into a live tensor."""
    tables = [it for it in pointers if str(it.array.dtype).endswith("int64")]
    entries = []
    for storage in set(_live_storages()) if tables else ():
        for table in tables:
            values = np.asarray(table.array)
            inside = (values >= storage.start) & (values < storage.end)
            for index in np.argwhere(inside):
                address = table.address + int(index @ values.strides)
                slot = dataclasses.replace(table, address=address)
                target = dataclasses.replace(storage, address=int(values[tuple(index)]))
                entries.append(Entry(slot, target))
    return entries


def fill(memory: Memory, entries: Iterable[Entry], *, for_device: bool) -> None:
    for entry in entries:
        target = entry.target
        address = memory.address_of(target) if for_device else target.address
        memory.gpu.write(memory.address_of(entry.slot), address.to_bytes(8, "little"))
