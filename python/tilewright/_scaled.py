"""Quantisation, and the GEMM of two quantised matrices."""

from collections.abc import Sequence
from typing import Any, Generic, Literal

from . import _layout
from ._arguments import Accumulation, backend_of, require_axes
from ._arrays import Array, float_name
from ._gemm import result_shape
from .recipe import Recipe, _recipe_text

Role = Literal["input", "weight", "gradient"]


class Scaled(Generic[Array]):
    """A quantised matrix [rows, K], or a batch of them. Only `quantize` makes one."""

    def __init__(
        self, buffers: list[Array], origin: tuple[Sequence[int], str, str, bool]
    ) -> None:
        self._buffers, self._origin = buffers, origin

    def _view(self, index: int) -> Array:
        shape, recipe, role, transpose = self._origin
        buffer = _layout.buffers(recipe, role, shape, transpose)[index]
        whole = self._buffers[index]
        view = whole.view(backend_of(whole=whole).dtype(buffer.dtype))[
            ..., : buffer.cols
        ]
        return view.swapaxes(-1, -2) if buffer.is_transposed else view

    @property
    def data(self) -> Array:
        """The elements. NVFP4 packs two in each uint8, with the even column in the low bits."""
        return self._view(0)

    @property
    def scales(self) -> Array:
        """The dequantisation scales: one value, or one for each block along the last axis.

        MXFP8's scales are E8M0 in uint8: e stands for 2^(e - 127).
        """
        return self._view(1)

    @property
    def tensor_scale(self) -> Array | None:
        """NVFP4's second-level scale, which multiplies all elements."""
        return self._buffers[2] if len(self._buffers) > 2 else None


def quantize(
    x: Array, recipe: Recipe | str, *, role: Role = "input", transpose: bool = False
) -> Scaled[Array]:
    """Quantises x[R, C] or [G, R, C], or its transpose, as a layer would in this role."""
    backend, text = backend_of(x=x), _recipe_text(recipe)
    require_axes("x", x, 2, 3)
    if float_name(x.dtype, "x") in ("e4m3", "e5m2"):
        raise TypeError(f"x is {x.dtype} already; give float32, float16 or bfloat16")
    if text.startswith("delayed"):
        raise ValueError(
            'delayed scaling needs earlier steps, which only modules keep; use "current"'
        )
    buffers = backend.call("quantize", x, text, role, transpose)
    return Scaled(buffers, (list(x.shape), text, role, transpose))


def scaled_gemm(
    a: Scaled[Array],
    b: Scaled[Array],
    *,
    bias: Array | None = None,
    accumulation: Accumulation = "promoted",
    out_dtype: Any = "bfloat16",
) -> Array:
    """a[M, K] @ b[N, K]ᵀ + bias, of two matrices that one recipe has quantised."""
    if not (isinstance(a, Scaled) and isinstance(b, Scaled)):
        raise TypeError("a and b must come from `quantize`; `gemm` takes plain arrays")
    backend = backend_of(a=a._buffers[0], b=b._buffers[0], bias=bias)
    first, second = a._buffers[0].shape, b._buffers[0].shape
    shape = result_shape(first[:-2], first[-2], second[:-2], second[-2])
    options = (accumulation, float_name(out_dtype, "out_dtype"), shape)
    arrays = (a._buffers, b._buffers, bias)
    return backend.call("scaled_gemm", *arrays, *a._origin, *b._origin, *options)
