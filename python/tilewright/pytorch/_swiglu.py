"""Gated MLPs in bfloat16, which keep SwiGLU's inputs for the backward pass but not its output.

Under a recipe, SwiGLU runs inside the cast of the next GEMM's input.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._torch_operators import TORCH
from ._autograd import bias_gradient, shared_backward, shared_forward, trains
from ._linear_operators import as_rows
from ._passes import Gemm, Kept, backward_pass, forward_pass, restore, save


def project(
    gemm: Gemm,
    swiglu: Sequence[Tensor],
    weight: Tensor,
    biases: Sequence[Tensor],
    sizes: Tensor | None,
    needs: Sequence[bool],
) -> tuple[Tensor, Kept]:
    """SwiGLU and the GEMM after it. `swiglu` has the gates, the values and any rows' weights.

    `needs` says if any gradient is needed, and if the weight's is.
    """
    gates, values, *shares = swiglu
    layer = ([weight], biases, sizes, needs[0])
    if gemm.recipe:
        return forward_pass(gemm, gates, *layer, needs[1], prelude=swiglu[1:])
    activated = TORCH.call("swiglu", gates, values, shares[0] if shares else None)
    return forward_pass(gemm, activated, *layer, False)


def project_back(
    kept: Kept,
    dy: Tensor,
    before: Sequence[Tensor],
    routes: Sequence[Tensor],
    needs_dw: bool,
) -> tuple[Tensor, Tensor, Tensor | None]:
    """The backward pass of `project`, whose gates and values are `before`.

    Returns the gradients of those side by side, of any routing weights, and of W. With `routes`,
    dy has a row for each token.
    """
    prelude = routes[2:3] if kept.recipe else ()
    if routes and not kept.recipe:
        dy = TORCH.call("permute_rows", dy, routes[1])
    of_activated, dw, _ = backward_pass(kept, dy, prelude=prelude)
    recomputes = needs_dw and not kept.recipe
    found = TORCH.call("swiglu_backward", of_activated, *before, routes, recomputes)
    del of_activated
    if recomputes:
        dw = backward_pass(kept, dy, x=found[1])[1]
    return found[0], found[-1], dw if needs_dw else None


def _mlp_forward(
    gemms: list[Gemm], x: Tensor, weights: Sequence[Tensor], needs: Sequence[bool]
) -> tuple[Tensor, list[Kept], list[Tensor]]:
    """Returns y, what the three GEMMs keep, and SwiGLU's inputs."""
    runs = shared_forward(gemms[:2], x, weights, [None, None], needs[:3])
    before, kept = [y for y, _ in runs], [it for _, it in runs]
    y, of_down = project(gemms[2], before, weights[2], [], None, [any(needs), needs[3]])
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
        needs = [True, ctx.needs_input_grad[2]]
        y, kept = project(gemm, _halves(before), weight, biases, None, needs)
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
        y = project(gemm, _halves(rows), weight, biases, None, [False, False])[0]
    return y.view(*before.shape[:-1], y.shape[1])
