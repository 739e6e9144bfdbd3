"""Dense and grouped GEMMs."""

import sys
from collections.abc import Sequence
from typing import Any

from . import _native
from ._arguments import (
    Accumulation,
    Activation,
    backend_of,
    group_sizes,
    only_array,
    output_type,
    require_axes,
    scale_pair,
)
from ._arrays import Array


def result_shape(a: Sequence[int], m: int, b: Sequence[int], n: int) -> list[int]:
    """`a` and `b` are the operands' batch shapes, of one axis or none, which broadcast."""
    return [*(b if not a or (b and a[0] == 1) else a), m, n]


def gemm(
    a: Array,
    b: Array,
    *,
    scale_a: Array | float | None = None,
    scale_b: Array | float | None = None,
    alpha: float = 1.0,
    bias: Array | None = None,
    c: Array | None = None,
    beta: float = 1.0,
    activation: Activation | None = None,
    accumulation: Accumulation = "promoted",
    out_dtype: Any = None,
) -> Array:
    """activation(alpha · scales · a[M, K] @ b[K, N] + bias + beta · c).

    A leading third axis is the batch. A scale is one float32 value, or [M, 1] for a
    and [1, N] for b. The result has a's type, or bfloat16 if a is fp8.
    """
    backend = backend_of(
        a=a,
        b=b,
        bias=bias,
        c=c,
        scale_a=only_array(scale_a),
        scale_b=only_array(scale_b),
    )
    require_axes("a", a, 2, 3)
    require_axes("b", b, 2, 3)
    dtype = output_type(out_dtype, a=a, b=b)
    shape = result_shape(a.shape[:-2], a.shape[-2], b.shape[:-2], b.shape[-1])
    scales = scale_pair(backend, a, scale_a, scale_b)
    options = (float(alpha), float(beta), activation, accumulation)
    return backend.call("gemm", a, b, *scales, bias, c, *options, dtype, shape)


def _grouped(
    which: str,
    operands: dict[str, Any],
    sizes: Any,
    scales: tuple[Any, Any],
    bias: Any,
    activation: Activation | None,
    accumulation: Accumulation,
    out_dtype: Any,
) -> Any:
    scale_a, scale_b = (only_array(scale) for scale in scales)
    backend = backend_of(**operands, bias=bias, scale_a=scale_a, scale_b=scale_b)
    (first_name, first), (second_name, second) = operands.items()
    require_axes(first_name, first, 2)
    require_axes(second_name, second, 2 if which == "wgrad" else 3)
    dtype = output_type(out_dtype, **operands)
    sizes = group_sizes(backend, sizes, first, "sizes", fills=False)
    if which == "wgrad":
        shape = [sizes.shape[0], first.shape[1], second.shape[1]]
    else:
        shape = [first.shape[0], second.shape[1 if which == "forward" else 2]]
    arrays = (first, second, sizes, *scale_pair(backend, first, *scales), bias)
    options = (which, activation, accumulation)
    return backend.call("grouped_gemm", *arrays, *options, dtype, shape)


def grouped_gemm(
    x: Array,
    w: Array,
    sizes: Array | Sequence[int],
    *,
    scale_a: Array | float | None = None,
    scale_b: Array | float | None = None,
    bias: Array | None = None,
    activation: Activation | None = None,
    accumulation: Accumulation = "promoted",
    out_dtype: Any = None,
) -> Array:
    """y[T, N]: each group's rows of x[T, K] times its w[g]ᵀ, of w[G, N, K].

    `sizes` counts each group's rows. Rows after the last group become zero.
    """
    options = (bias, activation, accumulation, out_dtype)
    return _grouped("forward", {"x": x, "w": w}, sizes, (scale_a, scale_b), *options)


def grouped_dgrad(
    dy: Array,
    w: Array,
    sizes: Array | Sequence[int],
    *,
    scale_a: Array | float | None = None,
    scale_b: Array | float | None = None,
    accumulation: Accumulation = "promoted",
    out_dtype: Any = None,
) -> Array:
    """dx[T, K]: each group's rows of dy[T, N] times its w[g]."""
    options = (None, None, accumulation, out_dtype)
    return _grouped("dgrad", {"dy": dy, "w": w}, sizes, (scale_a, scale_b), *options)


def grouped_wgrad(
    dy: Array,
    x: Array,
    sizes: Array | Sequence[int],
    *,
    scale_a: Array | float | None = None,
    scale_b: Array | float | None = None,
    accumulation: Accumulation = "promoted",
    out_dtype: Any = None,
) -> Array:
    """dw[G, N, K]: each group's rows of dy[T, N], transposed, times those of x[T, K]."""
    options = (None, None, accumulation, out_dtype)
    return _grouped("wgrad", {"dy": dy, "x": x}, sizes, (scale_a, scale_b), *options)


def synchronize() -> None:
    """Waits for PyTorch's current stream, and raises if a kernel met an invalid group size.

    Sizes on a GPU are read only by the kernels, which treat a negative size as 0 and clamp a
    group at the last row. An invalid size in a CUDA graph is reported on any stream of that
    GPU.
    """
    torch = sys.modules.get("torch")
    if torch is not None and torch.cuda.is_initialized():
        from ._torch_device import native_device

        _native.synchronize(
            native_device(torch.device("cuda", torch.cuda.current_device()))
        )
