"""Arguments that several operations take."""

import operator
from typing import Any, Literal

from ._arrays import Library, float_name

Accumulation = Literal["promoted", "fast", "tf32"]
Activation = Literal["relu", "gelu", "silu"]


def output_type(out_dtype: Any, **operands: Any) -> str:
    """By default the first operand's type, or bf16 if that has 8 bits."""
    names = [float_name(it.dtype, name) for name, it in operands.items()]
    if out_dtype is not None:
        return float_name(out_dtype, "out_dtype")
    return "bf16" if names[0] in ("e4m3", "e5m2") else names[0]


def only_array(scale: Any) -> Any:
    return None if isinstance(scale, int | float) else scale


def scale_pair(library: Library, like: Any, *scales: Any) -> list[Any]:
    """Both as arrays, or both None."""
    if all(scale is None for scale in scales):
        return list(scales)
    return [
        library.vector([1.0 if scale is None else scale], "f32", like)
        if only_array(scale) is None
        else scale
        for scale in scales
    ]


def group_sizes(library: Library, sizes: Any, like: Any, name: str, fills: bool) -> Any:
    """The sizes as int32 beside `like`, whose rows they share out.

    Those on the host are checked now. If it `fills`, they must leave no row over.
    """
    on_device = library.device_sizes(sizes, like)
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
    return library.vector(values, "i32", like)
