"""A module's recipe states as the bytes of `_extra_state`. docs/python.md has the format."""

import json
import struct
import zlib
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .. import _native
from . import _history
from ._history import Words

_MAGIC, _VERSION = b"tilewright", 2
_HEAD = struct.Struct(f"<{len(_MAGIC)}sHI")
"""The magic bytes, the version, and the length of the part that follows."""
_BYTES_OF_MODULE, _BYTES_OF_GROUP = 1024, 8192
"""A distributed checkpoint loads into a new model's tensors, so the size of `_extra_state` must
not depend on what a module has run. A group's share fits 1024 uncompressed steps of amaxes.
"""
_V1_CALLS_WORD, _V1_NVFP4_WORDS = 4, 6


class Entry(NamedTuple):
    """The state of one recipe."""

    recipe: str
    words: Words
    ranks: list[int] | None = None
    """The ranks that may load the state, or None for any."""


def _stored(entry: Entry) -> bytes:
    is_delayed = _history.is_delayed(entry.recipe)
    words = _history.canonical(entry.words) if is_delayed else entry.words
    return words.astype("<i4").tobytes()


def encode(entries: list[Entry], groups: int) -> Tensor:
    entries = sorted(entries, key=lambda it: it.recipe)
    listing = json.dumps([{"recipe": it.recipe, "ranks": it.ranks} for it in entries])
    body = zlib.compress(b"".join([listing.encode(), b"\n", *map(_stored, entries)]))
    data = _HEAD.pack(_MAGIC, _VERSION, len(body)) + body
    data = data.ljust(_BYTES_OF_MODULE + groups * _BYTES_OF_GROUP, b"\0")
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)


def decode(state: Any, groups: int, name: str) -> list[Entry]:
    """`name` is the prefix of the module's keys in the state dict."""
    # Casting a whole state dict to bfloat16 or wider leaves each byte's value as it is.
    is_tensor = isinstance(state, Tensor)
    data = state.to("cpu", torch.uint8).numpy().tobytes() if is_tensor else b""
    # Outside fp8, Transformer Engine stores None: bare, pickled, or as an empty tensor.
    if state is None or (is_tensor and data[2:] in (b"", b"N.")):
        return []
    key = f"`{name}_extra_state`"
    if len(data) < _HEAD.size or not data.startswith(_MAGIC):
        raise ValueError(
            f"{key} is not Tilewright's; leave it out to load the weights alone"
        )
    _, version, length = _HEAD.unpack_from(data)
    if not 1 <= version <= _VERSION:
        raise ValueError(
            f"{key} has version {version}, and this release reads 1 to {_VERSION}"
        )
    first, rest = data[_HEAD.size :][:length], data[_HEAD.size + length :]
    try:
        if version == 1:
            return from_version_1(first.decode(), rest, groups, name)
        return _entries(zlib.decompress(first), groups)
    except (ValueError, zlib.error) as cause:
        raise ValueError(f"{key} is damaged, or is another layer's: {cause}") from None


def _words(data: bytes, count: int) -> Words:
    if len(data) != 4 * count:
        raise ValueError(f"its state has {len(data)} bytes, not {4 * count}")
    return np.frombuffer(data, "<i4").astype(np.int32)


def _entries(body: bytes, groups: int) -> list[Entry]:
    listing, _, data = body.partition(b"\n")
    listed = json.loads(listing)
    for it in listed:
        _native.check_recipe(it["recipe"])
    shapes = [_history.shape(it["recipe"], groups) for it in listed]
    sizes = [rows * length for rows, length in shapes]
    parts = np.split(_words(data, sum(sizes)), np.cumsum(sizes, dtype=int))
    return [
        Entry(it["recipe"], part.reshape(shape), it["ranks"])
        for it, part, shape in zip(listed, parts, shapes)
    ]


def from_version_1(recipe: str, data: bytes, groups: int, name: str) -> list[Entry]:
    """Version 1 stored one recipe, with a row of words for each of x, W and dy."""
    if not recipe:
        return []
    _native.check_recipe(recipe)
    if not _history.has_state(recipe):
        return []
    if not _history.is_delayed(recipe):
        calls = _words(data, 3 * _V1_NVFP4_WORDS).reshape(3, -1)[2, _V1_CALLS_WORD]
        # Version 1 started every layer's counter at 0, so all layers drew the same random bits.
        calls = (int(calls) + zlib.crc32(name.encode())) % 2**32 if calls else 0
        return [Entry(recipe, np.array([[calls]], np.uint32).view(np.int32))]
    given = _history.settings(recipe)
    rows = _words(data, 3 * (1 + int(given["history_len"]))).reshape(3, -1)
    x, weight, dy = rows.view(np.float32)
    of_gradient = 57344 if given["format"] == "hybrid" else 448
    goals = [np.float32(it / 2 ** int(given["margin"])) for it in (448, of_gradient)]
    steps = [_steps_of_version_1(*it) for it in zip((x, dy), goals)]
    of_steps = np.stack(steps)[:, -_history.depth(recipe) :].view(np.int32)
    # Version 1's experts shared their amaxes. Each starts from those, with no weight amax.
    knows_weight = groups == 1 and np.isfinite(weight[-1])
    of_weight = np.full(groups, rows[1, -1] if knows_weight else 0, np.int32)
    return [
        Entry(recipe, _history.from_amaxes(of_weight, np.stack([of_steps] * groups)))
    ]


def _steps_of_version_1(row: Any, goal: np.float32) -> Any:
    """The amaxes that produced a scale, oldest first.

    `row` is the scale, a zero, and all of those amaxes but the oldest, which the scale implies.
    """
    scale, steps = row[0], np.nan_to_num(row[1:], nan=0, posinf=0)
    if not scale > 0:
        raise ValueError(f"it has a scale of {scale}")
    if scale != 1 or steps.any():
        oldest = goal / scale
        near = [oldest, *np.nextafter(oldest, np.array([0, np.inf], np.float32))]
        steps[0] = next((it for it in near if goal / it == scale), oldest)
    return steps
