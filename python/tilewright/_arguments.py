"""Checks and converts the arguments that several operations share."""

import operator
import sys
from typing import Any, Literal

import numpy as np

from ._arrays import NUMPY, Backend, float_name

Accumulation = Literal["promoted", "fast", "tf32"]
Activation = Literal["relu", "gelu", "silu"]


def output_type(out_dtype: Any, **operands: Any) -> str:
    """The result's type: by default the first operand's, or bf16 if that is fp8."""
    names = [float_name(it.dtype, name) for name, it in operands.items()]
    if out_dtype is not None:
        return float_name(out_dtype, "out_dtype")
    return "bf16" if names[0] in ("e4m3", "e5m2") else names[0]


def only_array(scale: Any) -> Any:
    return None if isinstance(scale, int | float) else scale


def scale_pair(backend: Backend, like: Any, *scales: Any) -> list[Any]:
    """Both scales as arrays, or both None. A missing scale is 1 if the other is given."""
    if all(scale is None for scale in scales):
        return list(scales)
    return [
        backend.vector([1.0 if scale is None else scale], "f32", like)
        if only_array(scale) is None
        else scale
        for scale in scales
    ]


def group_sizes(backend: Backend, sizes: Any, like: Any, name: str, fills: bool) -> Any:
    """The row count of each group, as an int32 array on the device of the matrix `like`.

    Sizes on the host are checked here. With `fills`, they must add up to all of the rows.
    """
    on_device = backend.device_sizes(sizes, like)
    if on_device is not None:
        return on_device
    try:
        # A compiler would fix each size that went through `index`.
        listed = sizes.tolist() if hasattr(sizes, "tolist") else sizes
        values = [it if isinstance(it, int) else operator.index(it) for it in listed]
    except TypeError:
        raise TypeError(f"{name} must be a sequence of whole numbers") from None
    if any(size < 0 for size in values):
        raise ValueError(f"{name} has {min(values)}, and no size can be below 0")
    total, rows = sum(values), like.shape[0]
    if total > rows or (fills and total < rows):
        raise ValueError(
            f"{name} adds up to {total}, but there are {rows} rows; "
            "sizes count each group's rows, and are not offsets"
        )
    return backend.vector(values, "i32", like)


def backend_of(**arrays: Any) -> Backend:
    """The backend of these arrays, which must share a library and a device. Skips None."""
    given = {name: array for name, array in arrays.items() if array is not None}
    if not given:
        raise TypeError(f"{next(iter(arrays))} is None, and must be an array")
    first_name, first = next(iter(given.items()))
    torch = sys.modules.get("torch")
    is_torch = torch is not None and isinstance(first, torch.Tensor)
    kind = torch.Tensor if torch is not None and is_torch else np.ndarray
    for name, array in given.items():
        if not isinstance(array, kind):
            raise TypeError(
                f"{name} is a {type(array).__name__}; "
                "give all arrays as torch.Tensor, or all as numpy.ndarray"
            )
        if is_torch and array.device != first.device:
            raise ValueError(
                f"{name} is on {array.device}, but {first_name} is on {first.device}"
            )
    if not is_torch:
        return NUMPY
    from ._torch_operators import TORCH

    return TORCH


def require_axes(name: str, array: Any, *counts: int) -> None:
    if array.ndim not in counts:
        wanted = " or ".join(str(count) for count in counts)
        raise ValueError(
            f"{name} has shape {tuple(array.shape)}, and must have {wanted} axes"
        )
