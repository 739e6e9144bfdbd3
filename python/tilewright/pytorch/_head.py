"""An output head fused with its cross-entropy."""

from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional

from .._torch_operators import TORCH
from ._autocast import compute_type
from ._autograd import is_exporting, trains
from ._base import check_input
from ._linear_operators import as_rows
from ._options import require_choice
from ._passes import refuse_second_derivative


class _LossFunction(torch.autograd.Function):
    """The sum of the losses. Its gradients are made while each chunk's logits exist."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, targets: Tensor) -> Tensor:
        needs, narrow = list(ctx.needs_input_grad[:2]), weight.to(x.dtype)
        losses, *gradients = TORCH.call("head_loss", x, narrow, targets, needs)
        ctx.dtypes = (x.dtype, weight.dtype)
        ctx.save_for_backward(*gradients)
        return losses.sum()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivative()
        saved, found = list(ctx.saved_tensors), []
        for is_needed, dtype in zip(ctx.needs_input_grad, ctx.dtypes):
            found.append(
                _scaled(saved.pop(0), gradients[0], dtype) if is_needed else None
            )
        return *found, None


def _scaled(tensor: Tensor, factor: Tensor, dtype: torch.dtype) -> Tensor:
    """Multiplies in f32. A factor with no axes would first be rounded to the tensor's type."""
    return torch.mul(
        tensor, factor.view(1, 1), out=torch.empty_like(tensor, dtype=dtype)
    )


def linear_cross_entropy(
    x: Tensor,
    weight: Tensor,
    targets: Tensor,
    *,
    ignore_index: int = -100,
    reduction: Literal["mean", "sum"] = "mean",
) -> Tensor:
    """The float32 cross-entropy of the logits x Wᵀ, for x[.., hidden] and `targets`[..].

    In bfloat16 it holds the logits of only a chunk of the tokens at a time. It is never quantised.
    """
    require_choice("reduction", reduction, ("mean", "sum"))
    if weight.ndim != 2 or 0 in weight.shape:
        raise ValueError(
            f"the weight has shape {tuple(weight.shape)}, and must be [classes, hidden]"
        )
    check_input(x, weight)
    if targets.is_floating_point() or targets.shape != x.shape[:-1]:
        raise ValueError(
            f"the targets are {targets.dtype} of shape {tuple(targets.shape)}, "
            f"and must be class indices of shape {tuple(x.shape[:-1])}"
        )
    dtype, classes = compute_type(x, weight), len(weight)
    rows, targets = as_rows(x).to(dtype), targets.to(x.device, torch.int64).flatten()
    if dtype != torch.bfloat16 or is_exporting():
        logits = functional.linear(rows, weight.to(dtype)).float()
        return functional.cross_entropy(
            logits, targets, ignore_index=ignore_index, reduction=reduction
        )
    # The kernel ignores -1, and stops at `classes`, which stands for every other bad target.
    is_counted = targets != ignore_index
    checked = targets.clamp(-1, classes).remainder(classes + 1)
    targets = torch.where(is_counted, checked, -1).int()
    if trains([x, weight]):
        total = _LossFunction.apply(rows, weight, targets)
    else:
        narrow = weight.to(dtype)
        total = TORCH.call("head_loss", rows, narrow, targets, [False, False])[0].sum()
    if reduction == "sum":
        return total
    # As in PyTorch, the mean of no tokens is NaN, and its gradients are zero.
    count = is_counted.sum()
    return torch.where(count > 0, total / count.clamp(min=1), torch.nan)
