"""The autograd functions of linear layers, in eager and compiled code alike."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_compiling

from ._linear_operators import as_rows, exported_linear
from ._passes import (
    Gemm,
    Kept,
    SharedCast,
    backward_pass,
    cast_weights,
    forward_pass,
    history_of,
    refuse_second_derivative,
    restore,
    save,
)

_X = 3
"""The index of x among `_LinearFunction`'s inputs. The weights and then the biases follow it."""


class _LinearFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        gemm: Gemm,
        weight_count: int,
        sizes: Tensor | None,
        x: Tensor,
        *parameters: Tensor,
    ) -> Tensor:
        weights, biases = parameters[:weight_count], parameters[weight_count:]
        needs = ctx.needs_input_grad
        needs_dx, needs_dw = needs[_X], True in needs[_X + 1 : _X + 1 + weight_count]
        splits_dw = sizes is not None and weights[0].ndim == 2
        splits_db = sizes is not None and len(biases) > 0 and biases[0].ndim == 1
        db_dtype = biases[0].dtype if splits_db else None
        y, kept = forward_pass(gemm, x, weights, biases, sizes, needs_dx, needs_dw)
        ctx.layer = (kept.recipe, kept.settings, weight_count)
        ctx.gradients = (needs_dx, needs_dw, splits_dw, db_dtype)
        ctx.save_for_backward(*kept.tensors)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        refuse_second_derivative()
        recipe, settings, weight_count = ctx.layer
        needs_dx, needs_dw, splits_dw, db_dtype = ctx.gradients
        bias_needs = ctx.needs_input_grad[_X + 1 + weight_count :]
        needs_db, tensors = True in bias_needs, ctx.saved_tensors
        sums_biases = needs_db and tensors[0] is not None
        dx, dw, db = backward_pass(Kept(recipe, settings, tensors), dy, sums_biases)
        dws, dbs = (None,) * weight_count, (None,) * len(bias_needs)
        if needs_dw:
            dws = dw.unbind() if splits_dw else (dw,)
        if needs_db:
            db = db if sums_biases else bias_gradient(dy)
            # Autograd would cast each group's gradient in a launch of its own.
            dbs = (db,) if db_dtype is None else db.to(db_dtype).unbind()
        return (None,) * _X + (dx if needs_dx else None,) + dws + dbs


# `Function.apply` only adds support for `torch.func`, and takes as long as a launch.
_apply = super(torch.autograd.Function, _LinearFunction).apply


def bias_gradient(dy: Tensor) -> Tensor:
    return as_rows(dy).sum(0, dtype=torch.float32)


@torch.compiler.assume_constant_result
def _is_exporting() -> bool:
    """Runs outside the trace, where PyTorch 2.11 would say yes under `torch.compile` too."""
    return torch.compiler.is_exporting()


def is_exporting() -> bool:
    """`torch.export` drops an `autograd.Function`, so only plain linear layers may run then."""
    return is_compiling() and _is_exporting()


def trains(tensors: Sequence[Tensor | None]) -> bool:
    """Whether a call needs its autograd function.

    Under forward-mode AD the function raises, where inference would drop the tangents.
    """
    if torch.is_grad_enabled():
        for it in tensors:
            if it is not None and it.requires_grad:
                return True
    return forward_ad._current_level >= 0


def linear(
    gemm: Gemm,
    x: Tensor,
    weights: list[Tensor],
    biases: list[Tensor],
    sizes: Tensor | None,
) -> Tensor:
    """x Wᵀ + b."""
    compiles = is_compiling()
    if compiles and _is_exporting():
        if not gemm.recipe and weights[0].dtype != x.dtype:
            weights = cast_weights(weights, x.dtype)
        return exported_linear(x, weights, biases, sizes, history_of(gemm), gemm.recipe)
    if not trains([x, *weights, *biases]):
        return forward_pass(gemm, x, weights, biases, sizes, False, False)[0]
    is_transformed = compiles or torch._C._are_functorch_transforms_active()
    apply = _LinearFunction.apply if is_transformed else _apply
    return apply(gemm, len(weights), sizes, x, *weights, *biases)


def shared_forward(
    gemms: Sequence[Gemm],
    x: Tensor,
    weights: Sequence[Tensor],
    biases: Sequence[Tensor | None],
    needs: Sequence[bool],
) -> list[tuple[Tensor, Kept]]:
    """Runs GEMMs that have one recipe on one cast of x. `needs` is of x and then the weights."""
    shared = SharedCast(any(needs[1:])) if gemms[0].recipe else None
    return [
        forward_pass(
            gemm,
            x,
            [weight],
            [] if bias is None else [bias],
            None,
            needs[0],
            dw,
            shared,
        )
        for gemm, weight, bias, dw in zip(gemms, weights, biases, needs[1:])
    ]


def shared_backward(
    gemms: Sequence[Kept], gradients: Sequence[Tensor], needs: Sequence[bool]
) -> list[Tensor | None]:
    """The gradients of x and of the weights. Each dgrad adds the last one's result.

    They run last to first, as separate layers would, so NVFP4 draws the same random numbers.
    """
    dx, dws = None, []
    for kept, dy, needs_dw in zip(gemms[::-1], gradients[::-1], needs[:0:-1]):
        found = backward_pass(kept, dy, plus=None if dx is None else as_rows(dx))
        dx = found[0] if needs[0] else None
        dws.append(found[1] if needs_dw else None)
    return [dx, *dws[::-1]]


class _SharedInputFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gemms: list[Gemm], x: Tensor, *parameters: Any) -> Any:
        """`parameters` are the weights and then the biases."""
        count = len(gemms)
        needs = ctx.needs_input_grad[1 : 2 + count]
        runs = shared_forward(gemms, x, parameters[:count], parameters[count:], needs)
        save(ctx, [kept for _, kept in runs])
        return tuple(y for y, _ in runs)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        gemms, _ = restore(ctx)
        needs, count = ctx.needs_input_grad[1:], len(gemms)
        biased = zip(gradients, needs[1 + count :])
        return (
            None,
            *shared_backward(gemms, gradients, needs[: 1 + count]),
            *[bias_gradient(dy) if is_needed else None for dy, is_needed in biased],
        )


def shared_linears(
    gemms: list[Gemm], x: Tensor, weights: list[Tensor], biases: list[Tensor | None]
) -> Sequence[Tensor]:
    """x Wᵀ + b for each of several layers with one recipe, which share one cast of x."""
    if trains([x, *weights, *biases]):
        return _SharedInputFunction.apply(gemms, x, *weights, *biases)
    needs = [False] * (1 + len(gemms))
    return [y for y, _ in shared_forward(gemms, x, weights, biases, needs)]
