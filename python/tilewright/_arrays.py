"""The interface to an array library, and its implementation for NumPy."""

from collections.abc import Sequence
from typing import Any, Protocol, TypeVar

import numpy as np

from . import _native

Array = TypeVar("Array", bound=Any)
"""A `numpy.ndarray` or a `torch.Tensor`."""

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


class Backend(Protocol):
    def call(self, name: str, *arguments: Any) -> Any:
        """Runs a native operation."""

    def dtype(self, name: str) -> Any:
        """The library's type for one of Tilewright's names, such as "bf16"."""

    def vector(self, values: Sequence[float], dtype: str, like: Any) -> Any:
        """Copies numbers from the host to the device of `like`."""

    def device_sizes(self, sizes: Any, like: Any) -> Any | None:
        """`sizes` as an int32 array, or None if the host can read them without a sync."""


def float_name(dtype: Any, what: str) -> str:
    """Tilewright's name for a float type of NumPy or PyTorch."""
    text = str(dtype).removeprefix("torch.")
    if isinstance(dtype, type | np.dtype):
        text = np.dtype(dtype).name
    name = _OUR_NAMES.get(text, text)
    if name not in FLOATS:
        choices = ", ".join(LIBRARY_NAMES[name] for name in FLOATS)
        raise TypeError(f"{what} is {text}, and must be one of {choices}")
    return name


class _NumPy:
    """NumPy's `Backend`. Native code calls `describe` and `empty`."""

    def describe(self, array: Any) -> tuple[Any, ...]:
        """The address, type, shape, strides in elements, and the owner of the memory."""
        # The array is copied to the simulator anyway, so any strides and byte order will do.
        dense = np.require(array, array.dtype.newbyteorder("="), ["C", "A"])
        strides = [stride // dense.itemsize for stride in dense.strides]
        name = _OUR_NAMES.get(dense.dtype.name) or float_name(dense.dtype, "an array")
        return dense.ctypes.data, name, dense.shape, strides, dense

    def empty(self, dtype: str, shape: Sequence[int]) -> tuple[Any, int]:
        """Allocates a row-major array, and returns it with its address."""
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
