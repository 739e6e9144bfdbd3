"""The int32 words of a recipe's state, as the kernels' `quantize::history` lays them out.

Delayed scaling has a row for each group: two counters, the weight's amax, the newest amaxes of
x and dy, the sign bits of a sample of the weight, and a ring buffer of earlier amaxes for each
of x and dy. NVFP4 has one word, the RNG counter of stochastic rounding.
"""

from typing import Any, TypeAlias

import numpy as np

Words: TypeAlias = np.ndarray[Any, np.dtype[np.int32]]

SNAPSHOT_WORDS = 14
"""The words, for each group, that a forward pass under delayed scaling saves for backward."""
_FILLED, _WEIGHT_AMAX, _NEWEST, _SIGNS, _RINGS = 1, 2, 3, 5, 13


def is_delayed(recipe: str) -> bool:
    return recipe.startswith("delayed")


def has_state(recipe: str) -> bool:
    return is_delayed(recipe) or "stochastic_rounding=true" in recipe


def settings(recipe: str) -> dict[str, str]:
    return dict(word.split("=") for word in recipe.split()[1:])


def depth(recipe: str) -> int:
    """The number of steps whose amaxes decide a delayed scale."""
    given = settings(recipe)
    return 1 if given["amax_rule"] == "most_recent" else int(given["history_len"])


def shape(recipe: str, groups: int) -> tuple[int, int]:
    return (groups, _RINGS + 2 * (depth(recipe) - 1)) if is_delayed(recipe) else (1, 1)


def amaxes(words: Words) -> tuple[Words, Words]:
    """The inverse of `from_amaxes`. A step that has not happened has the amax 0."""
    rings = words[:, _RINGS:].reshape(len(words), 2, (words.shape[1] - _RINGS) // 2)
    length = rings.shape[2]
    # The step of each ring entry, oldest first, counted from the last reset.
    times = words[:, _FILLED, None, None].astype(np.int64) + np.arange(-length, 0)
    earlier = np.take_along_axis(rings, times % max(length, 1), 2) * (times >= 0)
    of_steps = np.concatenate([earlier, words[:, _NEWEST:_SIGNS, None]], 2)
    return words[:, _WEIGHT_AMAX], of_steps


def canonical(words: Words) -> Words:
    """Normalises a history, so that histories which will give equal scales have equal words."""
    of_weight, of_steps = amaxes(words)
    # An amax below a later one never decides a scale. Raising it to that one aids compression.
    of_steps = np.maximum.accumulate(of_steps[..., ::-1], 2)[..., ::-1]
    found = from_amaxes(of_weight, of_steps)
    found[:, _SIGNS:_RINGS] = words[:, _SIGNS:_RINGS]
    return found


def from_amaxes(of_weight: Words, of_steps: Words) -> Words:
    """A history from the weight's amaxes [groups] and x's and dy's [groups, 2, depth], oldest
    first.
    """
    groups, _, steps = of_steps.shape
    words = np.zeros((groups, _RINGS + 2 * (steps - 1)), np.int32)
    words[:, _FILLED], words[:, _WEIGHT_AMAX] = steps - 1, of_weight
    words[:, _NEWEST:_SIGNS] = of_steps[:, :, -1]
    words[:, _RINGS:] = of_steps[:, :, :-1].reshape(groups, 2 * (steps - 1))
    return words
