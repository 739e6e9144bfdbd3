"""The buffers of a quantised tensor.

The native part allocates them. They are worked out here too because a compiler traces
with symbolic sizes, and a test holds the two together.
"""

from collections.abc import Sequence
from typing import NamedTuple


class Buffer(NamedTuple):
    dtype: str
    shape: list[int]
    used: int
    """What is no padding along its last axis."""
    is_transposed: bool

    @property
    def stored(self) -> str:
        """Operators pass fp8 as plain bytes, which PyTorch's checks can compute with."""
        return "u8" if self.dtype in ("e4m3", "e5m2") else self.dtype


def _blocks(length: int, block: int) -> int:
    return (length + block - 1) // block


def buffers(
    recipe: str,
    role: str,
    shape: Sequence[int],
    transpose: bool,
    groups: int | None = None,
) -> list[Buffer]:
    """The data; then the blocks' scales and the tensor's, if the recipe has them.

    Each of `groups` has its own scales. They are a weight's planes, or else share the rows.
    """
    name, *settings = recipe.split()
    *planes, rows, length = shape
    if transpose:
        rows, length = length, rows
    if transpose and groups is not None and not planes:
        # Each group is padded to whole tiles, and so are the rows after the last.
        started = groups + 1 if length > groups else length
        length = 128 * (started + (length - started) // 128)
    if transpose and role != "weight" and "hadamard=true" in settings:
        length = 16 * _blocks(length, 16)

    def padded(dtype: str, down: int, across: int, align: int, flip: bool) -> Buffer:
        pitch = align * _blocks(across if across > 0 else 1, align)
        return Buffer(dtype, [*planes, down, pitch], across, flip)

    dtype = "e5m2" if role == "gradient" and "format=hybrid" in settings else "e4m3"
    dtype, width = ("u8", _blocks(length, 2)) if name == "nvfp4" else (dtype, length)
    data = padded(dtype, rows, width, 128 if width >= 128 else 16, False)
    whole = Buffer("f32", [1] if groups is None else [groups, 1, 1], 1, False)
    if name == "block" and role == "weight" and "square_weights=false" not in settings:
        return [data, padded("f32", _blocks(rows, 128), _blocks(length, 128), 4, False)]
    if name == "block":
        return [data, padded("f32", _blocks(length, 128), rows, 4, True)]
    if name == "mxfp8":
        return [data, padded("u8", _blocks(length, 32), rows, 32, True)]
    if name == "nvfp4":
        return [data, padded("e4m3", _blocks(length, 16), rows, 32, True), whole]
    return [data, whole]
