"""A kernel's arguments, and the bytes that they become."""

import ctypes
import dataclasses
import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .._native import encode_tensor_map
from ._memory import Memory, Pointer, is_array, pointer_to

_POINTER_BYTES = 8
_TENSOR_MAP_ALIGNMENT = 64
_MAX_PARAMETER_BYTES = 32_764
# A tensor map of any other type copies unsigned integers of its size.
_MAP_TYPES = {
    "float16": "f16",
    "bfloat16": "bf16",
    "float32": "f32",
    "float64": "f64",
    "int32": "i32",
    "int64": "i64",
}


@dataclasses.dataclass
class TensorMap:
    """A `CUtensorMap` of `array`, passed by value.

    `dims` and `box` count elements, the contiguous dimension first. `strides` are in bytes,
    from the second dimension on. `swizzle` is 0, 32, 64 or 128. `type` is such as "bf16"
    or "tf32", and by default the array's. `corners` makes it an im2col map, whose `box` is
    the channels and the pixels.
    """

    array: Any
    dims: Sequence[int]
    strides: Sequence[int]
    box: Sequence[int]
    swizzle: int = 0
    type: str | None = None
    nan_fill: bool = False
    element_strides: Sequence[int] | None = None
    corners: Sequence[Sequence[int]] | None = None


class Struct:
    """A struct that is passed by value, and may hold arrays and tensor maps.

    The members are laid out as in C, and padded with zeros to the parameter's size. `at`
    then writes further members at given byte offsets, over whatever is there.
    """

    def __init__(self, *members: Any, at: Mapping[int, Any] | None = None) -> None:
        self.members, self.at = members, dict(at or {})


@dataclasses.dataclass(frozen=True)
class Scratch:
    """A pointer to this many uninitialised bytes."""

    size: int


def pointers_in(value: Any) -> Iterator[Pointer]:
    if isinstance(value, Struct):
        for member in (*value.members, *value.at.values()):
            yield from pointers_in(member)
    elif isinstance(value, TensorMap):
        yield pointer_to(value.array)
    elif is_array(value):
        yield pointer_to(value)


def _struct(value: Struct, memory: Memory) -> tuple[bytes, int]:
    whole, largest = bytearray(), 1
    for offset, member in [*((None, it) for it in value.members), *value.at.items()]:
        part, alignment = _encode(member, memory)
        if offset is None:
            offset = len(whole) + -len(whole) % alignment
        if not 0 <= offset <= _MAX_PARAMETER_BYTES:
            raise ValueError(f"offset {offset} is not 0 to {_MAX_PARAMETER_BYTES}")
        whole = whole.ljust(offset, b"\0")
        whole[offset : offset + len(part)] = part
        largest = max(largest, alignment)
    return bytes(whole), largest


def _encode(value: Any, memory: Memory) -> tuple[bytes, int]:
    """The bytes of a value that has a size of its own, and their alignment."""
    if isinstance(value, Struct):
        whole, alignment = _struct(value, memory)
        return whole + bytes(-len(whole) % alignment), alignment
    if isinstance(value, TensorMap):
        dtype = value.array.dtype
        own = _MAP_TYPES.get(str(dtype).split(".")[-1], f"u{8 * dtype.itemsize}")
        address = memory.address_of(pointer_to(value.array))
        encoded = encode_tensor_map(value, value.type or own, address)
        return encoded, _TENSOR_MAP_ALIGNMENT
    if isinstance(value, Scratch):
        return struct.pack("<Q", memory.gpu.alloc(value.size)), _POINTER_BYTES
    if is_array(value) or value is None:
        address = 0 if value is None else memory.address_of(pointer_to(value))
        return struct.pack("<Q", address), _POINTER_BYTES
    if isinstance(value, np.generic):
        return value.tobytes(), value.dtype.alignment
    if isinstance(value, ctypes.Structure):
        return bytes(value), ctypes.alignment(value)
    if isinstance(value, bytes | bytearray):
        return bytes(value), 1
    if isinstance(value, int | float):
        raise TypeError(f"a struct needs the size of {value}, as in np.int32({value})")
    kinds = "an array, a number, None, bytes, a Struct or a TensorMap"
    raise TypeError(f"it is a {type(value).__name__}; pass {kinds}")


def _number(value: float, type_name: str, size: int) -> bytes:
    is_scalar = type_name[1:] == str(8 * size)
    is_float = type_name[0] == "f" or (type_name[0] == "b" and type(value) is float)
    if is_scalar and is_float and size >= 4:
        return np.array(value, f"f{size}").tobytes()
    if is_float or not is_scalar or not isinstance(value, int):
        raise TypeError(f"{value} does not suit it; pass a NumPy scalar or a Struct")
    if not -(1 << 8 * size - 1) <= value < 1 << 8 * size:
        raise ValueError(f"{value} does not fit")
    return value.to_bytes(size, "little", signed=value < 0)


def parameter(value: Any, type_name: str, size: int, memory: Memory) -> bytes:
    """The bytes of a parameter. A Python number takes the parameter's PTX type."""
    if isinstance(value, int | float) and not isinstance(value, np.generic):
        return _number(value, type_name, size)
    if isinstance(value, Struct):
        encoded = _struct(value, memory)[0].ljust(size, b"\0")
    else:
        encoded = _encode(value, memory)[0]
    if len(encoded) != size:
        raise ValueError(f"the {type(value).__name__} takes {len(encoded)} bytes")
    return encoded
