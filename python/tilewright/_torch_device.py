"""The native handle of a PyTorch device, and the groups' parameters as one tensor."""

import functools
from collections.abc import Sequence

import torch

from ._arrays import LIBRARY_NAMES
from ._native import TorchDevice

DTYPES = {ours: getattr(torch, theirs) for ours, theirs in LIBRARY_NAMES.items()}
NAMES = {dtype: name for name, dtype in DTYPES.items()}


def stack(parts: Sequence[torch.Tensor]) -> torch.Tensor:
    """Stacks the groups' parameters. `torch.stack` alone would silently promote mixed types."""
    for at, part in enumerate(parts):
        if part.dtype != parts[0].dtype:
            raise TypeError(
                f"group {at} has a parameter of {part.dtype}, "
                f"but group 0's is {parts[0].dtype}"
            )
    return torch.stack(parts)


@functools.cache
def native_device(device: torch.device) -> TorchDevice:
    return TorchDevice(device)


def is_packed(parts: Sequence[torch.Tensor]) -> bool:
    """Whether the tensors are adjacent in one storage, so that one view covers them."""
    first = parts[0]
    if type(first) not in (torch.Tensor, torch.nn.Parameter) or first.is_meta:
        return False
    end = first.storage_offset() * first.itemsize + len(parts) * first.nbytes
    is_adjacent = native_device(first.device).are_adjacent(parts)
    return is_adjacent and end <= first.untyped_storage().nbytes()
