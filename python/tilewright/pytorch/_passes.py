"""A linear layer's forward and backward passes, for autograd."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ._derivatives import refuse_second_derivative
from ._history import is_delayed
from ._pass_operators import backward_pass, forward_pass, inference, is_exporting
from ._place import NAMES, place_of, stack
from ._rows import as_rows, with_axes


def is_packed(parts: tuple[Tensor, ...]) -> bool:
    """Whether they lie one after another in one allocation."""
    first = parts[0]
    if type(first) not in (Tensor, torch.nn.Parameter) or first.is_meta:
        return False
    if not place_of(first.device).are_adjacent(parts):
        return False
    end = first.storage_offset() * first.itemsize + len(parts) * first.nbytes
    return end <= first.untyped_storage().nbytes()


def _joined(parts: tuple[Tensor, ...], is_listed: bool) -> Tensor:
    """One tensor for all groups, with no copy if that can be."""
    first = parts[0]
    if not is_listed:
        return first
    if torch.compiler.is_compiling() or not is_packed(parts):
        return stack(parts)
    return first.as_strided(
        [len(parts), *first.shape], [first.numel(), *first.stride()]
    )


def _history(
    state: Tensor | None, earlier: Tensor | None, recipe: str
) -> Tensor | None:
    """What a forward pass scales by."""
    if not is_delayed(recipe):
        return None
    return state if earlier is None else earlier


def _infer(
    x: Tensor,
    sizes: Tensor | None,
    history: Tensor | None,
    recipe: str,
    weights: list[Tensor],
    biases: list[Tensor],
) -> Tensor:
    """y, where no backward pass will follow."""
    is_grouped = sizes is not None
    weight = _joined(tuple(weights), is_grouped and weights[0].ndim == 2)
    bias = (
        _joined(tuple(biases), is_grouped and biases[0].ndim == 1) if biases else None
    )
    weight = weight if recipe else weight.to(x.dtype)
    return inference(x, weight, bias, sizes, history, recipe)


class _Call(NamedTuple):
    recipe: str
    weight_count: int
    """The biases follow so many of the parameters."""
    wants_dx: bool
    wants_dw: bool


class _Passes(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        sizes: Tensor | None,
        state: Tensor | None,
        earlier_state: Tensor | None,
        call: _Call,
        *parameters: Tensor,
    ) -> Tensor:
        recipe, count, wants_dx, wants_dw = call
        weights, biases = parameters[:count], parameters[count:]
        leading, x = x.shape[:-1], as_rows(x)
        lists_weights = sizes is not None and weights[0].ndim == 2
        lists_biases = sizes is not None and len(biases) > 0 and biases[0].ndim == 1
        weight = _joined(weights, lists_weights)
        bias = _joined(biases, lists_biases) if biases else None
        ctx.call, ctx.weight_facts = call, (weight.shape, NAMES[weight.dtype])
        ctx.listed = (lists_weights, biases[0].dtype if lists_biases else None)
        is_cast = weight.dtype != x.dtype and not recipe
        if is_cast:
            weight = weight.to(x.dtype)
        # A frozen weight is quantised again, so that it costs no memory between the passes.
        keeps = [wants_dw, wants_dx and wants_dw]
        y, snapshots, of_x, of_weight = forward_pass(
            x,
            weight,
            bias,
            sizes,
            _history(state, earlier_state, recipe),
            recipe,
            keeps,
        )
        if wants_dw and not recipe:
            of_x = [x]
        ctx.rejoins = False
        if wants_dx and not of_weight:
            # Autograd notices a change only in a tensor that is itself saved.
            ctx.rejoins = not (is_cast or torch.compiler.is_compiling())
            of_weight = list(weights) if ctx.rejoins else [weight]
        ctx.x_count = len(of_x)
        ctx.save_for_backward(
            sizes, snapshots[0] if snapshots else None, *of_x, *of_weight
        )
        # A saved-tensor hook would hand the backward pass a copy to write to.
        ctx.state = state
        return with_axes(y, leading)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivative()
        recipe, count, _, _ = ctx.call
        lists_weights, listed_bias_type = ctx.listed
        leading, dy = gradients[0].shape[:-1], as_rows(gradients[0])
        of_biases = ctx.needs_input_grad[5 + count :]
        sizes, snapshots, *kept = ctx.saved_tensors
        of_x, of_weight = kept[: ctx.x_count], kept[ctx.x_count :]
        if ctx.rejoins:
            of_weight = [_joined(tuple(of_weight), lists_weights)]
        sums_biases = any(of_biases) and sizes is not None
        dx, dw, db = backward_pass(
            dy,
            of_x,
            of_weight,
            snapshots,
            sizes,
            ctx.state,
            recipe,
            *ctx.weight_facts,
            sums_biases,
        )
        dws, dbs = (None,) * count, (None,) * len(of_biases)
        if of_x:
            dws = dw.unbind() if lists_weights else (dw,)
        if any(of_biases):
            db = db if sums_biases else dy.sum(0, dtype=torch.float32)
            # Autograd would cast each group's by a launch of its own.
            dbs = (
                (db,) if listed_bias_type is None else db.to(listed_bias_type).unbind()
            )
        dx = dx.view(*leading, dx.shape[1]) if of_weight else None
        return (dx, None, None, None, None) + dws + dbs


# `Function.apply` only prepares for `torch.func`, and takes as long as a launch.
_apply = super(torch.autograd.Function, _Passes).apply


def project(
    x: Tensor,
    sizes: Tensor | None,
    states: tuple[Tensor | None, Tensor | None],
    recipe: str,
    weights: list[Tensor],
    biases: list[Tensor],
) -> Tensor:
    """`states` are the recipe's state, and any earlier copy of it to scale by."""
    trains = torch.is_grad_enabled() and not is_exporting()
    wants_dw = trains and any(it.requires_grad for it in weights)
    if not (wants_dw or (trains and any(it.requires_grad for it in [x, *biases]))):
        return _infer(x, sizes, _history(*states, recipe), recipe, weights, biases)
    call = _Call(recipe, len(weights), trains and x.requires_grad, wants_dw)
    if torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active():
        return _Passes.apply(x, sizes, *states, call, *weights, *biases)
    return _apply(x, sizes, *states, call, *weights, *biases)
