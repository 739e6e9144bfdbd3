"""Triton's calling convention: from a kernel's Python arguments to its PTX parameters."""

from collections.abc import Iterable, Iterator
from typing import Any

import ml_dtypes
import numpy as np
from triton.runtime.jit import TensorWrapper

from ._arguments import TensorMap
from ._tensor import tensor

_FLOATS = {
    "fp16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "fp32": np.float32,
    "f32": np.float32,
    "fp64": np.float64,
}
# In the order of PTX's `tensormap.replace.elemtype`.
_MAP_TYPES = "u8 u16 u32 i32 u64 i64 f16 f32 f32ftz f64 bf16 tf32 tf32ftz".split()  # noqa: SIM905
_MAP_TYPES += ["u4", "u4padded", "u6padded"]
_SWIZZLE_BYTES = (0, 32, 64, 128)


def for_triton(value: Any) -> Any:
    """Gives NumPy's arrays and scalars the forms that Triton can specialise on."""
    if isinstance(value, np.ndarray):
        return tensor(value)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(for_triton, value))
    return value


def _array(value: Any) -> Any:
    return value.base if isinstance(value, TensorWrapper) else value


def _descriptor(value: Any, layout: dict[str, Any]) -> Iterator[Any]:
    element_type = _MAP_TYPES[layout["elem_type"]]
    tensor_map = TensorMap(
        _array(value.base),
        dims=list(value.shape)[::-1],
        strides=[stride * layout["elem_size"] for stride in value.strides][-2::-1],
        box=layout["block_size"][::-1],
        swizzle=_SWIZZLE_BYTES[layout["swizzle"]],
        type="tf32" if getattr(value, "round_f32_to_tf32", False) else element_type,
        nan_fill=value.padding == "nan",
    )
    if layout["fp4_padded"]:
        tensor_map.dims = [2 * value.shape[-1], *tensor_map.dims[1:]]
    if layout.get("is_im2col"):
        corners = zip(value.pixel_box_lower_corner, value.pixel_box_upper_corner)
        tensor_map.corners = list(corners)[::-1]
        tensor_map.element_strides = list(value.element_strides or ())[::-1] or None
    yield tensor_map
    yield from map(np.int32, value.shape)
    yield from map(np.int64, value.strides)


def flatten(
    types: Iterable[Any], values: Iterable[Any], layouts: Iterator[dict[str, Any]]
) -> Iterator[Any]:
    """`types` is Triton's signature, and `layouts` describes its tensor descriptors."""
    for kind, value in zip(types, values):
        if isinstance(kind, tuple):
            yield from flatten(kind, value, layouts)
        elif kind.startswith("tensordesc"):
            yield from _descriptor(value, next(layouts))
        elif kind in _FLOATS:
            yield _FLOATS[kind](value)
        elif kind != "constexpr":
            yield _array(value)
