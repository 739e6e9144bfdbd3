"""A convolution whose weight gradient is Tilewright's."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .._convolution import conv_wgrad
from ._autocast import compute_type
from ._autograd import refuse_second_derivative


class _ConvFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        geometry: tuple[Any, ...],
    ) -> Tensor:
        """`geometry` is the stride, the padding, the dilation and the groups."""
        ctx.geometry, ctx.weight_dtype = geometry, weight.dtype
        weight = weight.to(x.dtype)
        ctx.save_for_backward(x, weight)
        bias = None if bias is None else bias.to(x.dtype)
        return functional.conv2d(x, weight, bias, *geometry)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivative()
        (dy,), (x, weight), needs = gradients, ctx.saved_tensors, ctx.needs_input_grad
        stride, padding, dilation, groups = ctx.geometry
        dx = dw = db = None
        if needs[0]:
            geometry = (stride, padding, dilation, False, [0, 0], groups)
            dx = torch.ops.aten.convolution_backward(
                dy, x, weight, None, *geometry, [True, False, False]
            )[0]
        if needs[1]:
            dw = conv_wgrad(
                x,
                dy,
                tuple(weight.shape[2:]),
                stride=stride,
                padding=padding,
                dilation=dilation,
                groups=groups,
                out_dtype=ctx.weight_dtype,
            )
        if needs[2]:
            db = dy.sum((0, 2, 3), dtype=torch.float32)
        return dx, dw, db, None


class Conv2d(torch.nn.Conv2d):
    """`torch.nn.Conv2d` with Tilewright's wgrad kernel, which is fastest in channels-last.

    The forward pass and dgrad are PyTorch's, and recipes do not apply.
    """

    def _conv_forward(
        self, input: Tensor, weight: Tensor, bias: Tensor | None
    ) -> Tensor:
        if input.ndim not in (3, 4) or input.shape[-3] != self.in_channels:
            raise ValueError(
                f"the input has shape {tuple(input.shape)}, "
                f"and must be [N, {self.in_channels}, H, W] or [{self.in_channels}, H, W]"
            )
        x = input.to(compute_type(input, weight))
        x = x if input.ndim == 4 else x.unsqueeze(0)
        left, right, top, bottom = sides = self._reversed_padding_repeated_twice
        if self.padding_mode != "zeros" or (left, top) != (right, bottom):
            mode = "constant" if self.padding_mode == "zeros" else self.padding_mode
            x, top, left = functional.pad(x, sides, mode), 0, 0
        geometry = (self.stride, (top, left), self.dilation, self.groups)
        y = _ConvFunction.apply(x, weight, bias, geometry)
        return y if input.ndim == 4 else y.squeeze(0)
