"""The usual eager call, with no recipe or cast, in little Python."""

from typing import Any

import torch
from torch import Tensor
from torch._C import (
    _are_functorch_transforms_active,
    _is_any_autocast_enabled,
    _len_torch_dispatch_stack,
)

from .._native import TorchPlace, plain_backward, plain_forward
from ._derivatives import refuse_second_derivative
from ._place import place_of
from ._rows import as_rows, with_axes


class _Plain(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        place: TorchPlace,
        count: int,
        sizes: Tensor | None,
        x: Tensor,
        *parameters: Tensor,
    ) -> Tensor:
        ctx.place, weights = place, parameters[:count]
        leading, x = x.shape[:-1], as_rows(x)
        is_frozen = not any(ctx.needs_input_grad[4 : 4 + count])
        ctx.save_for_backward(sizes, None if is_frozen else x, *weights)
        y, ctx.bias_type = plain_forward(place, sizes, x, weights, parameters[count:])
        return with_axes(y, leading)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivative()
        found = plain_backward(
            ctx.place,
            as_rows(dy),
            ctx.saved_tensors,
            ctx.needs_input_grad,
            ctx.bias_type,
        )
        if dy.ndim == 2 or (dx := found[3]) is None:
            return found
        return (*found[:3], dx.view(*dy.shape[:-1], dx.shape[1]), *found[4:])


# `Function.apply` only prepares for `torch.func`, and takes as long as a launch.
_apply = super(torch.autograd.Function, _Plain).apply


def project_plainly(
    x: Tensor, sizes: Tensor | None, parameters: list[Tensor], count: int
) -> Tensor | None:
    """The first `count` parameters are weights. None if it is not such a call."""
    if (
        type(x) is not Tensor
        or not (x.is_cuda or x.is_cpu)
        or _is_any_autocast_enabled()
        or _are_functorch_transforms_active()
        or _len_torch_dispatch_stack()
    ):
        return None
    place = place_of(x.device)
    is_usual = place.share_a_wide_type(x, parameters[0])
    return _apply(place, count, sizes, x, *parameters) if is_usual else None
