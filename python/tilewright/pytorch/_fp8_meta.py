"""A module's delayed scales and amax history, laid out as Transformer Engine's `fp8_meta`."""

from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor

from ..recipe import DelayedScaling, Format
from . import _history
from ._history import Words


class ScalingState(NamedTuple):
    scale: Tensor
    """What each tensor is multiplied by before its next cast, or 1 if it has no amax yet."""
    amax_history: Tensor
    """A row for each step, with the newest last, and a column for each tensor."""


class _Meta(dict[str, Any]):
    def __missing__(self, key: str) -> NoReturn:
        if self:
            raise KeyError(f"fp8_meta has {', '.join(self)}, and no `{key}`")
        raise KeyError(
            f"fp8_meta has no `{key}`, as the module has not run under delayed scaling"
        )


def _scaling(amaxes: Tensor, columns: int, goal: float, steps: int) -> ScalingState:
    """`amaxes` is [GEMMs, tensors, depth]. Each GEMM gets `columns`; the last is never cast."""
    gemms, tensors, depth = amaxes.shape
    history = torch.zeros(steps, gemms, columns, device="cpu", dtype=torch.float32)
    history[-depth:, :, :tensors] = amaxes.permute(2, 0, 1)
    history = history.flatten(1)
    most = history.amax(0)
    scale = (torch.full_like(most, goal) / most).clamp(max=torch.finfo(most.dtype).max)
    return ScalingState(torch.where(most > 0, scale, 1), history)


def fp8_meta(states: dict[str, Words]) -> dict[str, Any]:
    """Describes the last delayed recipe of `states`."""
    delayed = [text for text in states if _history.is_delayed(text)]
    if not delayed:
        return _Meta()
    given: dict[str, Any] = _history.settings(delayed[-1])
    margin, steps = int(given["margin"]), int(given["history_len"])
    recipe = DelayedScaling(margin, Format(given["format"]), steps, given["amax_rule"])
    of_weight, of_steps = (
        torch.tensor(it, device="cpu").view(torch.float32)
        for it in _history.amaxes(states[delayed[-1]])
    )
    forward = torch.stack([of_steps[:, 0], torch.zeros_like(of_steps[:, 0])], 1)
    forward[:, 1, -1] = of_weight
    of_gradient = 57344 if recipe.fp8_format == Format.HYBRID else 448
    return _Meta(
        recipe=recipe,
        num_gemms=len(of_weight),
        scaling_fwd=_scaling(forward, 3, 448 / 2**margin, steps),
        scaling_bwd=_scaling(of_steps[:, 1:], 2, of_gradient / 2**margin, steps),
    )
