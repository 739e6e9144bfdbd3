"""The rotary embedding of transformers' decoders in one kernel, in place of five."""

import types
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._torch_operators import TORCH
from ._autograd import trains
from ._passes import refuse_second_derivative

_NAME = "apply_rotary_pos_emb"


def _run(*arguments: Any) -> tuple[Tensor, Tensor]:
    q, k = TORCH.call("rotate", *arguments)
    return q.transpose(1, 2), k.transpose(1, 2)


class _RotaryFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> Any:
        ctx.save_for_backward(cos, sin)
        return _run(q, k, cos, sin, False)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivative()
        return *_run(*gradients, *ctx.saved_tensors, True), None, None


def _suit(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> bool:
    if not all(
        type(it) is Tensor and it.dtype == torch.bfloat16 for it in (q, k, cos, sin)
    ):
        return False
    shape = cos.shape
    return (
        len(shape) == 3
        and shape == sin.shape
        and shape[1:] == q.shape[2:] == k.shape[2:]
        and shape[2] % 2 == 0
        and (shape[0] == 1 or shape[0] == q.shape[0] == k.shape[0])
        and not (cos.requires_grad or sin.requires_grad)
    )


def with_fused_rotary(forward: Any) -> Callable[..., Any]:
    """An attention module's `forward`, with the kernel in place of the library's function.

    The function is a global of the library's module, which other models share. So this is a copy
    of `forward` with globals of its own. Where something has patched either, it changes nothing.
    """
    theirs = forward.__globals__.get(_NAME)
    is_original = getattr(theirs, "__module__", None) == forward.__module__
    if not (is_original and _NAME in forward.__code__.co_names):
        return forward

    def rotate(*given: Tensor, **named: Any) -> Any:
        if named or len(given) != 4 or not _suit(*given):
            return theirs(*given, **named)
        return _RotaryFunction.apply(*given) if trains(given) else _run(*given, False)

    names = {**forward.__globals__, _NAME: rotate}
    copy = types.FunctionType(
        forward.__code__, names, None, forward.__defaults__, forward.__closure__
    )
    copy.__kwdefaults__ = forward.__kwdefaults__
    return copy
