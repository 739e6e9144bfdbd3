"""The experts of a mixture, given each token's choices. The host never reads the routing.

The choices are sorted by expert, and each becomes one row of two grouped GEMMs.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._torch_operators import TORCH
from ._autograd import linear, trains
from ._passes import Gemm, Kept, backward_pass, forward_pass, restore, save
from ._swiglu import project, project_back

MAX_EXPERTS, _MAX_CHOICES = 65_535, 2**30


def check_routing(x: Tensor, choices: Tensor, shares: Tensor, weight: Tensor) -> None:
    is_matched = choices.shape == shares.shape and choices.shape[:1] == x.shape[:1]
    if not (
        is_matched and x.ndim == choices.ndim == 2 and x.shape[1] == weight.shape[2]
    ):
        shapes = ", ".join(str(tuple(it.shape)) for it in (x, choices, shares))
        raise ValueError(
            f"the tokens, their experts and their routing weights have the shapes {shapes}, "
            f"and must be [T, {weight.shape[2]}], [T, top-k] and [T, top-k]"
        )
    if choices.is_floating_point():
        raise TypeError(f"the experts' indices are {choices.dtype}, not whole numbers")
    if choices.numel() > _MAX_CHOICES:
        raise ValueError(
            f"the tokens make {choices.numel()} choices, and the limit is {_MAX_CHOICES}"
        )


def _sort(choices: Tensor, shares: Tensor, experts: int) -> list[Tensor]:
    """Each expert's count of rows, each choice's row, and each row's token and routing weight."""
    routing = (choices.int().contiguous(), shares.detach().float().contiguous())
    return TORCH.call("sort_choices", *routing, experts)


def _forward(
    gemms: list[Gemm],
    x: Tensor,
    routes: Sequence[Tensor],
    weights: Sequence[Tensor],
    needs: Sequence[bool],
) -> tuple[Tensor, list[Kept], Tensor]:
    """`needs` is of x, the routing weights and the two `weights`."""
    sizes, rows, tokens, shares = routes
    layer = (weights[:1], (), sizes, needs[0])
    if gemms[0].recipe:
        before, first = forward_pass(gemms[0], x, *layer, needs[2], prelude=[tokens])
    else:
        before, first = forward_pass(
            gemms[0], TORCH.call("permute_rows", x, rows), *layer, False
        )
    swiglu, of_second = [*before.chunk(2, 1), shares], [any(needs), needs[3]]
    outputs, second = project(gemms[1], swiglu, weights[1], [], sizes, of_second)
    return TORCH.call("combine_rows", outputs, rows), [first, second], before


class _ExpertsFunction(torch.autograd.Function):
    """With no recipe it keeps only x, the pre-activations and the routing."""

    @staticmethod
    def forward(
        ctx: Any,
        gemms: list[Gemm],
        choices: Tensor,
        x: Tensor,
        shares: Tensor,
        *weights: Tensor,
    ) -> Tensor:
        needs, routes = (
            ctx.needs_input_grad[2:],
            _sort(choices, shares, len(weights[0])),
        )
        y, kept, before = _forward(gemms, x, routes, weights, needs)
        regathers = needs[2] and not gemms[0].recipe
        save(ctx, kept, x if regathers else None, before, *routes)
        return y

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (first, second), (x, before, *routes) = restore(ctx)
        rows, needs = routes[1], ctx.needs_input_grad[2:]
        of_before, of_shares, dw_second = project_back(
            second, gradients[0].contiguous(), before.chunk(2, 1), routes, needs[3]
        )
        # Each tensor with a row for every choice is freed before the next is made.
        dw = None
        if x is not None:
            permuted = TORCH.call("permute_rows", x, rows)
            dw = backward_pass(first, of_before, x=permuted)[1]
            del permuted
        of_rows, quantized_dw, _ = backward_pass(first, of_before)
        return (
            None,
            None,
            TORCH.call("combine_rows", of_rows, rows) if needs[0] else None,
            of_shares if needs[1] else None,
            quantized_dw if needs[2] and first.recipe else dw,
            dw_second,
        )


def swiglu_experts(
    gemms: list[Gemm], x: Tensor, choices: Tensor, shares: Tensor, weights: list[Tensor]
) -> Tensor:
    """Experts with SwiGLU, in bfloat16. `shares` are the routing weights."""
    x = x.contiguous()
    if trains([x, shares, *weights]):
        return _ExpertsFunction.apply(gemms, choices, x, shares, *weights)
    routes = _sort(choices, shares, len(weights[0]))
    return _forward(gemms, x, routes, weights, [False] * 4)[0]


def any_experts(
    gemms: list[Gemm],
    x: Tensor,
    choices: Tensor,
    shares: Tensor,
    weights: list[Tensor],
    activate: Callable[[Tensor], Tensor],
) -> Tensor:
    """Experts of any type and activation. PyTorch moves their rows."""
    sizes, rows, tokens, _ = _sort(choices, shares, len(weights[0]))
    activated = activate(linear(gemms[0], x[tokens], weights[:1], [], sizes))
    outputs = linear(gemms[1], activated.to(x.dtype), weights[1:], [], sizes)
    return (outputs[rows] * shares.unsqueeze(2)).sum(1)
