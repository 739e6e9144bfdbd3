"""What the package needs of an array library, and NumPy's side of that."""

import sys
from collections.abc import Sequence
from typing import Any, Protocol, TypeVar

import numpy as np

from . import _native

Array = TypeVar("Array", bound=Any)
"""A `numpy.ndarray` or a `torch.Tensor`."""

Description = tuple[int, str, Sequence[int], Sequence[int], object]
"""The address, the type, the shape, the strides in elements, and the memory's owner."""

LIBRARY_NAMES = {
    "f32": "float32",
    "f16": "float16",
    "bf16": "bfloat16",
    "e4m3": "float8_e4m3fn",
    "e5m2": "float8_e5m2",
    "i32": "int32",
    "u8": "uint8",
}
FLOATS = ("f32", "f16", "bf16", "e4m3", "e5m2")
_OUR_NAMES = {theirs: ours for ours, theirs in LIBRARY_NAMES.items()}


class Library(Protocol):
    def call(self, name: str, *arguments: Any) -> Any:
        """Runs a native operation."""

    def dtype(self, name: str) -> Any:
        """The library's type for one of our names."""

    def vector(self, values: Sequence[float], dtype: str, like: Any) -> Any:
        """Numbers from the host, on the device of `like`."""

    def device_sizes(self, sizes: Any, like: Any) -> Any | None:
        """`sizes` as int32, unless the host can read them without waiting."""


def float_name(dtype: Any, what: str) -> str:
    """Our name for a float type of either library."""
    text = str(dtype).removeprefix("torch.")
    if isinstance(dtype, type | np.dtype):
        text = np.dtype(dtype).name
    name = _OUR_NAMES.get(text, text)
    if name not in FLOATS:
        choices = ", ".join(LIBRARY_NAMES[name] for name in FLOATS)
        raise TypeError(f"{what} is {text}, and must be one of {choices}")
    return name


class _NumPy:
    """It is also the native part's place for these arrays."""

    def describe(self, array: Any) -> Description:
        # It is copied to the simulator anyway, so any strides and byte order will do.
        dense = np.require(array, array.dtype.newbyteorder("="), ["C", "A"])
        strides = [stride // dense.itemsize for stride in dense.strides]
        name = _OUR_NAMES.get(dense.dtype.name) or float_name(dense.dtype, "an array")
        return dense.ctypes.data, name, dense.shape, strides, dense

    def empty(self, dtype: str, shape: Sequence[int]) -> tuple[Any, int]:
        """A new row-major array, and its address."""
        array = np.empty(shape, self.dtype(dtype))
        return array, array.ctypes.data

    def dtype(self, name: str) -> Any:
        if hasattr(np, LIBRARY_NAMES[name]):
            return LIBRARY_NAMES[name]
        import ml_dtypes

        return getattr(ml_dtypes, LIBRARY_NAMES[name])

    def call(self, name: str, *arguments: Any) -> Any:
        return getattr(_native, name)(self, *arguments)

    def vector(self, values: Sequence[float], dtype: str, like: Any) -> Any:
        return np.array(values, LIBRARY_NAMES[dtype])

    def device_sizes(self, sizes: Any, like: Any) -> None:
        return None


NUMPY = _NumPy()


def library_of(**arrays: Any) -> Library:
    """That of all these arrays, which must share a device. None is left out."""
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
    from .pytorch._operators import TORCH

    return TORCH


def require_axes(name: str, array: Any, *counts: int) -> None:
    if array.ndim not in counts:
        wanted = " or ".join(str(count) for count in counts)
        raise ValueError(
            f"{name} has shape {tuple(array.shape)}, and must have {wanted} axes"
        )
