"""Gated MLPs in bfloat16, which keep SwiGLU's inputs for the backward pass but not its output.

With no recipe, SwiGLU and its gradient run in the epilogues of GEMMs.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._torch_operators import TORCH
from ._autograd import bias_gradient, shared_backward, shared_forward, trains
from ._linear_operators import as_rows
from ._passes import Gemm, Kept, backward_pass, forward_pass, keep_wide, restore, save


def project(
    gemm: Gemm,
    activated: Tensor,
    weight: Tensor,
    biases: Sequence[Tensor],
    sizes: Tensor | None,
    needs: Sequence[bool],
) -> tuple[Tensor, Kept]:
    """The GEMM after SwiGLU. `needs` says if any gradient is needed, and if the weight's is."""
    keeps_input = needs[1] and gemm.recipe != ""
    return forward_pass(gemm, activated, [weight], biases, sizes, needs[0], keeps_input)


def project_back(
    kept: Kept,
    dy: Tensor,
    before: Sequence[Tensor],
    routes: Sequence[Tensor],
    needs_dw: bool,
) -> tuple[Tensor, Tensor, Tensor | None]:
    """The backward pass of `project` and of SwiGLU, whose inputs are `before`.

    Returns the gradients of those inputs side by side, of any routing weights, and of W.
    """
    if kept.recipe:
        of_activated, dw, _ = backward_pass(kept, dy)
        found = TORCH.call(
            "swiglu_backward", of_activated, None, *before, routes, False
        )
    else:
        found = TORCH.call(
            "swiglu_backward", dy, kept.weight, *before, routes, needs_dw
        )
        dw = backward_pass(kept, dy, x=found[1])[1] if needs_dw else None
    return found[0], found[-1], dw if needs_dw else None


def _mlp_forward(
    gemms: list[Gemm], x: Tensor, weights: Sequence[Tensor], needs: Sequence[bool]
) -> tuple[Tensor, list[Kept], list[Tensor]]:
    """Returns y, what the three GEMMs keep, and SwiGLU's inputs."""
    learns = any(needs)
    if gemms[0].recipe:
        runs = shared_forward(gemms[:2], x, weights, [None, None], needs[:3])
        before, kept = [y for y, _ in runs], [it for _, it in runs]
        activated = TORCH.call("swiglu", *before, None)
    else:
        [(gates, of_gates)] = shared_forward(gemms[:1], x, weights, [None], needs[:2])
        up = weights[1].to(x.dtype)
        activated, *values = TORCH.call("swiglu_gemm", x, up, gates, learns)
        of_up = keep_wide(x if needs[2] else None, up if needs[0] else None, weights[1])
        before, kept = [gates, *values], [of_gates, of_up]
    y, of_down = project(gemms[2], activated, weights[2], [], None, [learns, needs[3]])
    return y, [*kept, of_down], before


class _MlpFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gemms: list[Gemm], x: Tensor, *weights: Tensor) -> Tensor:
        y, kept, before = _mlp_forward(gemms, x, weights, ctx.needs_input_grad[1:])
        save(ctx, kept, *before)
        return y

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (gemms, before), needs = restore(ctx), ctx.needs_input_grad[1:]
        of_before, _, dw = project_back(gemms[2], gradients[0], before, [], needs[3])
        return None, *shared_backward(gemms[:2], _halves(of_before), needs[:3]), dw


def _halves(before: Tensor) -> Sequence[Tensor]:
    return before.chunk(2, 1)


def gated_mlp(gemms: list[Gemm], x: Tensor, weights: list[Tensor]) -> Tensor:
    """(silu(x Gᵀ) · x Uᵀ) Dᵀ, for the `weights` G, U and D. G and U have one recipe."""
    rows = as_rows(x)
    if trains([x, *weights]):
        y = _MlpFunction.apply(gemms, rows, *weights)
    else:
        y = _mlp_forward(gemms, rows, weights, [False] * 4)[0]
    return y.view(*x.shape[:-1], y.shape[1])


class _SwiGluLinearFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, gemm: Gemm, before: Tensor, weight: Tensor, *biases: Tensor
    ) -> Tensor:
        activated = TORCH.call("swiglu", *_halves(before), None)
        needs = [True, ctx.needs_input_grad[2]]
        y, kept = project(gemm, activated, weight, biases, None, needs)
        save(ctx, [kept], before)
        return y

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        ([kept], [before]), needs = restore(ctx), ctx.needs_input_grad
        dx, _, dw = project_back(kept, gradients[0], _halves(before), [], needs[2])
        dbs = [bias_gradient(gradients[0]) if it else None for it in needs[3:]]
        return None, dx, dw, *dbs


def swiglu_linear(
    gemm: Gemm, before: Tensor, weight: Tensor, biases: list[Tensor]
) -> Tensor:
    """A linear layer after SwiGLU, whose gates are the first half of `before`."""
    rows = as_rows(before)
    if trains([before, weight, *biases]):
        y = _SwiGluLinearFunction.apply(gemm, rows, weight, *biases)
    else:
        activated = TORCH.call("swiglu", *_halves(rows), None)
        y = project(gemm, activated, weight, biases, None, [False, False])[0]
    return y.view(*before.shape[:-1], y.shape[1])
