"""The gradient of a convolution's weights."""

import operator
from collections.abc import Sequence
from typing import Any

from ._arguments import (
    Accumulation,
    backend_of,
    only_array,
    output_type,
    require_axes,
    scale_pair,
)
from ._arrays import Array


def _numbers(name: str, given: int | Sequence[int], *counts: int) -> list[int]:
    listed = given if isinstance(given, Sequence) else [given] * 2
    values = [operator.index(value) for value in listed]
    if len(values) not in counts or min(values) < 0:
        wanted = " or ".join(str(count) for count in counts)
        raise ValueError(
            f"{name} is {given}, and must be one number or {wanted}, none below 0"
        )
    return values


def conv_wgrad(
    x: Array,
    dy: Array,
    filter: int | Sequence[int],
    *,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    scale_x: Array | float | None = None,
    scale_dy: Array | float | None = None,
    accumulation: Accumulation = "promoted",
    out_dtype: Any = None,
) -> Array:
    """dw[K, C / groups, R, S], from x[N, C, H, W] and dy[N, K, P, Q].

    The axes are PyTorch's. Any strides work, but channels-last is fastest, and the result
    is channels-last. Four padding values are the top, bottom, left and right.
    """
    backend = backend_of(
        x=x, dy=dy, scale_x=only_array(scale_x), scale_dy=only_array(scale_dy)
    )
    require_axes("x", x, 4)
    require_axes("dy", dy, 4)
    if groups < 1:
        raise ValueError(f"groups is {groups}, and must be at least 1")
    sides = _numbers("padding", padding, 2, 4)
    geometry = [
        *_numbers("filter", filter, 2),
        *_numbers("stride", stride, 2),
        *_numbers("dilation", dilation, 2),
        *(sides if len(sides) == 4 else [sides[0], sides[0], sides[1], sides[1]]),
    ]
    dtype = output_type(out_dtype, x=x, dy=dy)
    scales = scale_pair(backend, x, scale_x, scale_dy)
    options = (geometry, groups, accumulation, dtype)
    dw = backend.call("conv_wgrad", x, dy, *scales, *options)
    return dw.swapaxes(1, 3).swapaxes(2, 3)
