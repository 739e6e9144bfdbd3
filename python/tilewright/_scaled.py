"""Quantising, and the product of what was quantised."""

from collections.abc import Sequence
from typing import Any, Generic, Literal

from . import _layout
from ._arguments import Accumulation
from ._arrays import Array, float_name, library_of, require_axes
from ._products import product_shape
from .recipe import Recipe, _text_of

Role = Literal["input", "weight", "gradient"]


class Scaled(Generic[Array]):
    """A matrix [rows, K] in low precision, or a batch. Only `quantize` makes one."""

    def __init__(
        self, buffers: list[Array], origin: tuple[Sequence[int], str, str, bool]
    ) -> None:
        self._buffers, self._origin = buffers, origin

    def _view(self, index: int) -> Array:
        shape, recipe, role, transpose = self._origin
        buffer = _layout.buffers(recipe, role, shape, transpose)[index]
        whole = self._buffers[index]
        view = whole.view(library_of(whole=whole).dtype(buffer.dtype))[
            ..., : buffer.used
        ]
        return view.swapaxes(-1, -2) if buffer.is_transposed else view

    @property
    def data(self) -> Array:
        """The elements. NVFP4 has two in each uint8, an even column in the low bits."""
        return self._view(0)

    @property
    def scales(self) -> Array:
        """What restores them: one value, or one for each block along the last axis.

        MXFP8's are uint8, and e stands for 2^(e - 127).
        """
        return self._view(1)

    @property
    def tensor_scale(self) -> Array | None:
        """In NVFP4, a further factor of all elements."""
        return self._buffers[2] if len(self._buffers) > 2 else None


def quantize(
    x: Array, recipe: Recipe | str, *, role: Role = "input", transpose: bool = False
) -> Scaled[Array]:
    """Quantises x[R, C] or [G, R, C], or its transpose, as a layer would in this role."""
    library, text = library_of(x=x), _text_of(recipe)
    require_axes("x", x, 2, 3)
    if float_name(x.dtype, "x") in ("e4m3", "e5m2"):
        raise TypeError(f"x is {x.dtype} already; give float32, float16 or bfloat16")
    if text.startswith("delayed"):
        raise ValueError(
            'delayed scaling needs earlier steps, which only modules keep; use "current"'
        )
    buffers = library.call("quantize", x, text, role, transpose)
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
    library = library_of(a=a._buffers[0], b=b._buffers[0], bias=bias)
    first, second = a._buffers[0].shape, b._buffers[0].shape
    shape = product_shape(first[:-2], first[-2], second[:-2], second[-2])
    options = (accumulation, float_name(out_dtype, "out_dtype"), shape)
    arrays = (a._buffers, b._buffers, bias)
    return library.call("scaled_gemm", *arrays, *a._origin, *b._origin, *options)
