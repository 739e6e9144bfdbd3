"""A convolution whose weight gradient is Tilewright's."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .._convolution import conv_wgrad
from .._scaled import quantize
from ..recipe import Float8CurrentScaling, Format
from . import _history
from ._autocast import compute_type, recipe_in_force
from ._passes import refuse_second_derivative

# A model of whether fp8 pays, from the rates of the `wgrad` and `quantize` suites on Hopper.
_SAVED_US_A_FLOP = 1 / 600e6 - 1 / 1000e6
_CAST_US_A_VALUE = 5 / 3e6
"""A cast reads each 16-bit value twice and writes one byte, at 3 TB/s."""
_CASTS_FIXED_US = 12.0
"""Four launches: an amax and a cast, for each of x and dy."""
_SCALINGS = {
    it.value: Float8CurrentScaling(fp8_format=it) for it in (Format.E4M3, Format.HYBRID)
}


def _fp8_pays(x: Tensor, dy: Tensor, weight: Tensor) -> bool:
    """Whether fp8 saves more time in wgrad than the two casts take."""
    flops = 2 * dy.numel() * weight[0].numel()
    casts_us = _CASTS_FIXED_US + _CAST_US_A_VALUE * (x.numel() + dy.numel())
    return flops * _SAVED_US_A_FLOP > casts_us


def _quantized(images: Tensor, recipe: str, role: Any) -> tuple[Tensor, Tensor]:
    """Channels-last fp8 images, and their scale. wgrad has no kernels with scale blocks."""
    scaling = _SCALINGS[_history.settings(recipe).get("format", "e4m3")]
    pixels = images.permute(0, 2, 3, 1)
    cast = quantize(pixels.flatten(0, 2), scaling, role=role)
    return cast.data.unflatten(0, pixels.shape[:3]).permute(0, 3, 1, 2), cast.scales


class _ConvFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        geometry: tuple[Any, ...],
        recipe: str,
    ) -> Tensor:
        """`geometry` is the stride, the padding, the dilation and the groups."""
        ctx.geometry, ctx.weight_dtype, ctx.recipe = geometry, weight.dtype, recipe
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
            of_x, of_dy = (x, None), (dy, None)
            if ctx.recipe and _fp8_pays(x, dy, weight):
                of_x = _quantized(x, ctx.recipe, "input")  # type: ignore[assignment]
                of_dy = _quantized(dy, ctx.recipe, "gradient")  # type: ignore[assignment]
            dw = conv_wgrad(
                of_x[0],
                of_dy[0],
                tuple(weight.shape[2:]),
                stride=stride,
                padding=padding,
                dilation=dilation,
                groups=groups,
                scale_x=of_x[1],
                scale_dy=of_dy[1],
                out_dtype=ctx.weight_dtype,
            )
        if needs[2]:
            db = dy.sum((0, 2, 3), dtype=torch.float32)
        return dx, dw, db, None, None


class Conv2d(torch.nn.Conv2d):
    """`torch.nn.Conv2d` with Tilewright's wgrad kernel, which is fastest in channels-last.

    The forward pass and dgrad are PyTorch's. Under any recipe, wgrad runs in fp8 with current
    scaling where that is expected to be faster.
    """

    _own_recipe = ""

    def _set_recipe(self, recipe: str) -> None:
        self._own_recipe = recipe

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
        recipe, _ = recipe_in_force(self._own_recipe)
        y = _ConvFunction.apply(x, weight, bias, geometry, recipe)
        return y if input.ndim == 4 else y.squeeze(0)


class ConvertedConv2d(Conv2d):
    """What `convert` makes of an `nn.Conv2d`. It leaves to PyTorch what that does faster."""

    def _conv_forward(
        self, input: Tensor, weight: Tensor, bias: Tensor | None
    ) -> Tensor:
        is_autocast = torch.is_autocast_enabled("cuda" if input.is_cuda else "cpu")
        is_narrow = weight.itemsize == 2 or (
            is_autocast and weight.dtype == torch.float32
        )
        learns = weight.requires_grad and torch.is_grad_enabled()
        if learns and is_narrow and self.groups == 1:
            return super()._conv_forward(input, weight, bias)
        return torch.nn.Conv2d._conv_forward(self, input, weight, bias)
