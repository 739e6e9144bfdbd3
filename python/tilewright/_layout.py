"""The layout of a quantised tensor's buffers.

Native code allocates the buffers. Their shapes are also computed here because `torch.compile`
traces with symbolic sizes, and a test checks that the two agree.
"""

from collections.abc import Sequence
from typing import NamedTuple


class Buffer(NamedTuple):
    dtype: str
    shape: list[int]
    cols: int
    """The length of the last axis without its padding."""
    is_transposed: bool

    @property
    def stored_dtype(self) -> str:
        """Operators pass fp8 as uint8, because PyTorch's checks cannot compute with fp8."""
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
    """The data, and then the block scales and the per-tensor scale, if the recipe has them.

    Each of `groups` has its own scales. The groups are a weight's first axis, or else runs of
    rows.
    """
    name, *settings = recipe.split()
    *batch, rows, length = shape
    if transpose:
        rows, length = length, rows
    if transpose and groups is not None and not batch:
        # Each group is padded to a multiple of 128, and so are the rows after the last group.
        started = groups + 1 if length > groups else length
        length = 128 * (started + (length - started) // 128)
    if transpose and role != "weight" and "hadamard=true" in settings:
        length = 16 * _blocks(length, 16)

    def padded(dtype: str, down: int, across: int, align: int, flip: bool) -> Buffer:
        pitch = align * _blocks(across if across > 0 else 1, align)
        return Buffer(dtype, [*batch, down, pitch], across, flip)

    dtype = "e5m2" if role == "gradient" and "format=hybrid" in settings else "e4m3"
    dtype, width = ("u8", _blocks(length, 2)) if name == "nvfp4" else (dtype, length)
    data = padded(dtype, rows, width, 128 if width >= 128 else 16, False)
    per_tensor = Buffer("f32", [1] if groups is None else [groups, 1, 1], 1, False)
    if name == "block" and role == "weight" and "square_weights=false" not in settings:
        return [data, padded("f32", _blocks(rows, 128), _blocks(length, 128), 4, False)]
    if name == "block":
        return [data, padded("f32", _blocks(length, 128), rows, 4, True)]
    if name == "mxfp8":
        return [data, padded("u8", _blocks(length, 32), rows, 32, True)]
    if name == "nvfp4":
        return [data, padded("e4m3", _blocks(length, 16), rows, 32, True), per_tensor]
    return [data, per_tensor]
