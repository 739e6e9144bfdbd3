"""The autograd formulas of the operators behind `gemm` and the grouped GEMMs.

A backward pass recomputes an activation's input, and runs its GEMMs in the operands' type, or
in bfloat16 if that is fp8.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ._torch_device import NAMES

_ATEN = torch.ops.aten
_DERIVATIVES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "gelu": lambda dy, x: _ATEN.gelu_backward(dy, x, approximate="tanh"),
    "relu": lambda dy, x: _ATEN.threshold_backward(dy, x, 0),
    "silu": lambda dy, x: dy * x.sigmoid() * (1 + x * (1 - x.sigmoid())),
}
_GROUPED_GRADIENTS = {
    "forward": (("dgrad", "dz", "second"), ("wgrad", "dz", "first")),
    "dgrad": (("forward", "dz", "second"), ("wgrad", "first", "dz")),
    "wgrad": (("forward", "second", "dz"), ("dgrad", "first", "dz")),
}
"""For each pass, the pass and the two operands that give each of its operands' gradients."""


def _keep(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    """Both operators take six tensors, and then their settings."""
    ctx.save_for_backward(*inputs[:6])
    ctx.settings = inputs[6:]


def _wide_type(operand: Tensor) -> torch.dtype:
    return torch.bfloat16 if operand.itemsize == 1 else operand.dtype


def _refuse_quantised(**arguments: Tensor | None) -> None:
    for name, it in arguments.items():
        is_scale = name.startswith("scale")
        if it is not None and it.requires_grad and (is_scale or it.itemsize == 1):
            raise RuntimeError(
                f"`{name}` requires a gradient, which scales and fp8 operands cannot get"
            )


def _exact(accumulation: str) -> str:
    return "tf32" if accumulation == "tf32" else "promoted"


def _gemm_backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
    a, b, scale_a, scale_b, bias, c = tensors = ctx.saved_tensors
    alpha, beta, activation, accumulation, _, shape = ctx.settings
    _refuse_quantised(a=a, b=b, scale_a=scale_a, scale_b=scale_b)
    gemm, needs, wide = torch.ops.tilewright.gemm, ctx.needs_input_grad, _wide_type(a)
    dz = dy
    if activation is not None:
        z = gemm(*tensors, alpha, beta, None, accumulation, "f32", shape)
        dz = _DERIVATIVES[activation](dy.float(), z)
    scaled = (dz if scale_a is None else dz.float() * scale_a * scale_b).to(wide)

    def gradient(operand: Tensor, left: Tensor, right: Tensor) -> Tensor:
        """An operand that the batch shares gets the sum over the batch, in f32."""
        each = [*shape[:-2], *operand.shape[-2:]]
        dtype = NAMES[wide] if list(operand.shape) == each else "f32"
        options = (alpha, 0.0, None, _exact(accumulation), dtype, each)
        found = gemm(left.to(wide), right.to(wide), None, None, None, None, *options)
        return found.sum_to_size(operand.shape)

    return (
        gradient(a, scaled, b.mT) if needs[0] else None,
        gradient(b, a.mT, scaled) if needs[1] else None,
        None,
        None,
        dz.float().sum_to_size(bias.shape) if needs[4] else None,
        beta * dz.float().sum_to_size(c.shape) if needs[5] else None,
        *(None for _ in ctx.settings),
    )


def _grouped_backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
    first, second, sizes, scale_a, scale_b, bias = tensors = ctx.saved_tensors
    which, activation, accumulation, _, shape = ctx.settings
    gemm, needs = torch.ops.tilewright.grouped_gemm, ctx.needs_input_grad
    if scale_a is not None or first.itemsize == 1:
        raise RuntimeError(
            "a grouped GEMM with scales or fp8 operands has no gradients; "
            "`tilewright.pytorch.GroupedLinear` trains in fp8"
        )
    dz = dy
    if activation is not None:
        z = gemm(*tensors, which, None, accumulation, "f32", shape)
        dz = _DERIVATIVES[activation](dy.float(), z)
    named = {"first": first, "second": second, "dz": dz.to(first.dtype)}

    def run(name: str, left: Tensor, right: Tensor, dtype: str, size: Any) -> Tensor:
        options = (name, None, _exact(accumulation), dtype, list(size))
        return gemm(left, right, sizes, scale_a, scale_b, None, *options)

    gradients = [
        run(name, named[left], named[right], NAMES[it.dtype], it.shape)
        if need
        else None
        for (name, left, right), it, need in zip(
            _GROUPED_GRADIENTS[which], (first, second), needs
        )
    ]
    of_bias = None
    if needs[5]:
        # As a wgrad, the sum never reads the rows after the last group.
        ones, each = first.new_ones(len(dz), 1), [len(sizes), dz.shape[1], 1]
        sums = run("wgrad", named["dz"], ones, "f32", each)
        of_bias = sums[..., 0].sum_to_size(bias.shape)
    return *gradients, None, None, None, of_bias, *(None for _ in ctx.settings)


def register() -> None:
    for name, backward in ("gemm", _gemm_backward), ("grouped_gemm", _grouped_backward):
        torch.library.register_autograd(
            f"tilewright::{name}", backward, setup_context=_keep
        )
