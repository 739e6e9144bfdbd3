"""The native handle of a PyTorch device, and the callbacks that native code needs."""

import functools
from collections.abc import Sequence
from typing import NoReturn

import torch

from ._arrays import LIBRARY_NAMES, float_name
from ._native import TorchDevice

DTYPES = {ours: getattr(torch, theirs) for ours, theirs in LIBRARY_NAMES.items()}
NAMES = {dtype: name for name, dtype in DTYPES.items()}


def _raise_unusable(device: torch.device, tensor: torch.Tensor) -> NoReturn:
    # The public functions check most of this too, but an operator can be called directly.
    if tensor.device != device:
        raise ValueError(f"a tensor is on {tensor.device}, but another is on {device}")
    if tensor.dtype not in NAMES:
        float_name(tensor.dtype, "a tensor")
    if tensor.is_neg():
        raise ValueError("a tensor is lazily negated; call its `resolve_neg`")
    raise ValueError(
        f"a {type(tensor).__name__} has no memory of its own; give a plain tensor"
    )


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
    if device.type not in ("cpu", "cuda"):
        raise ValueError(f"tensors must be on cuda or cpu, and these are on {device}")

    def empty(
        shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype
    ) -> torch.Tensor:
        return torch.empty_strided(shape, strides, dtype=dtype, device=device)

    gpu = device.index if device.type == "cuda" else None
    # Inductor's generated code allocates with this function, which bypasses the dispatcher.
    fast = getattr(torch._C._dynamo.guards, "_empty_strided_cuda", None)
    fast_empty = (torch._C._cuda_getDevice, fast) if fast and gpu is not None else None
    example = empty((0,), (1,), torch.uint8)
    raise_unusable = functools.partial(_raise_unusable, device)
    return TorchDevice(example, gpu, DTYPES, empty, fast_empty, stack, raise_unusable)


def is_packed(parts: Sequence[torch.Tensor]) -> bool:
    """Whether the tensors are adjacent in one storage, so that one view covers them."""
    first = parts[0]
    if type(first) not in (torch.Tensor, torch.nn.Parameter) or first.is_meta:
        return False
    end = first.storage_offset() * first.itemsize + len(parts) * first.nbytes
    is_adjacent = native_device(first.device).are_adjacent(parts)
    return is_adjacent and end <= first.untyped_storage().nbytes()
