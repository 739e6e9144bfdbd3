"""`LayerNorm` and `RMSNorm`, and the norm that the fused modules start with."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter, functional

from .._torch_operators import TORCH
from ._autocast import compute_type
from ._autograd import trains
from ._options import (
    Device,
    device_or_default,
    parameter_type,
    require_choice,
    require_defaults,
)
from ._passes import refuse_second_derivative


def _run(
    x: Tensor, weight: Tensor, bias: Tensor | None, eps: float, offset: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns y, the weight in x's type, and the rows' moments."""
    gain = weight.to(x.dtype)
    shift = None if bias is None else bias.to(x.dtype)
    y, moments = TORCH.call("norm_forward", x, gain, shift, eps, offset)
    return y, gain, moments


class _NormFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        eps: float,
        offset: float,
    ) -> Tensor:
        """The casts of the parameters are inside, so that f32 ones get f32 gradients."""
        y, gain, moments = _run(x, weight, bias, eps, offset)
        ctx.form = (bias is not None, offset)
        ctx.save_for_backward(x, gain, moments)
        return y

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivative()
        dy, saved = gradients[0].contiguous(), ctx.saved_tensors
        dx, of_gain, *of_bias = TORCH.call("norm_backward", dy, *saved, *ctx.form)
        return dx, of_gain, of_bias[0] if of_bias else None, None, None, None


def normalize(
    x: Tensor, weight: Tensor, bias: Tensor | None, eps: float, zero_centered: bool
) -> Tensor:
    """LayerNorm if there is a bias, and otherwise RMSNorm, over the axes of `weight`."""
    shape = weight.shape
    if not isinstance(x, Tensor):
        raise TypeError(f"the input is a {type(x).__name__}, not a torch.Tensor")
    if x.shape[-len(shape) :] != shape:
        raise ValueError(
            f"the input has shape {tuple(x.shape)}, which must end in {tuple(shape)}"
        )
    x = x.to(compute_type(x, weight))
    if x.dtype == torch.bfloat16:
        rows = x.reshape(-1, weight.numel()).contiguous()
        vectors = (weight.flatten(), None if bias is None else bias.flatten())
        arguments = (rows, *vectors, float(eps), float(zero_centered))
        learns = trains([x, weight, bias])
        y = _NormFunction.apply(*arguments) if learns else _run(*arguments)[0]
        return y.view_as(x)
    # The kernels take only bfloat16.
    gain = weight.float() + 1 if zero_centered else weight.float()
    if bias is None:
        return functional.rms_norm(x.float(), shape, gain, eps).to(x.dtype)
    return functional.layer_norm(x.float(), shape, gain, bias.float(), eps).to(x.dtype)


class _NormParameters(torch.nn.Module):
    """A norm's settings, and its parameters, whose names start with `_norm_prefix`."""

    _norm_prefix = ""

    def _add_norm(
        self,
        shape: Sequence[int],
        normalization: str,
        eps: float,
        zero_centered_gamma: bool,
        factory: tuple[Any, Device],
    ) -> None:
        require_choice("normalization", normalization, ("LayerNorm", "RMSNorm"))
        if not shape or min(shape) < 1:
            raise ValueError(f"a norm's shape is {shape}, and must have sizes from 1")
        if not eps >= 0:
            raise ValueError(f"eps is {eps}, and must be at least 0")
        self.normalization, self.eps = normalization, eps
        self.zero_centered_gamma = zero_centered_gamma
        dtype, device = factory[0], device_or_default(factory[1])
        weight = Parameter(torch.empty(shape, dtype=dtype, device=device))
        has_bias = normalization == "LayerNorm"
        bias = Parameter(torch.empty_like(weight)) if has_bias else None
        self.register_parameter(f"{self._norm_prefix}weight", weight)
        self.register_parameter(f"{self._norm_prefix}bias", bias)

    def _norm_vectors(self) -> tuple[Tensor, Tensor | None]:
        prefix = self._norm_prefix
        return getattr(self, f"{prefix}weight"), getattr(self, f"{prefix}bias")

    @torch.no_grad()
    def _reset_norm(self) -> None:
        weight, bias = self._norm_vectors()
        weight.fill_(0 if self.zero_centered_gamma else 1)
        if bias is not None:
            bias.zero_()

    def _normalize(self, x: Tensor) -> Tensor:
        return normalize(x, *self._norm_vectors(), self.eps, self.zero_centered_gamma)


class LeadingNorm(_NormParameters):
    """The norm at the start of a fused module."""

    _norm_prefix = "layer_norm_"


class _Norm(_NormParameters):
    _kind: str

    def __init__(
        self,
        normalized_shape: Sequence[int] | int | None = None,
        eps: float = 1e-5,
        *,
        zero_centered_gamma: bool = False,
        params_dtype: torch.dtype | None = None,
        device: Device = None,
        dtype: torch.dtype | None = None,
        hidden_size: int | None = None,
        **others: Any,
    ) -> None:
        """`hidden_size` is Transformer Engine's other name for `normalized_shape`."""
        super().__init__()
        require_defaults(self, others, {}, ("sequence_parallel", "sm_margin"))
        shape = hidden_size if normalized_shape is None else normalized_shape
        if shape is None or None not in (hidden_size, normalized_shape):
            raise TypeError("give one of `normalized_shape` and `hidden_size`")
        self.normalized_shape = (shape,) if isinstance(shape, int) else tuple(shape)
        factory = (parameter_type(params_dtype, dtype), device)
        settings = (self._kind, eps, zero_centered_gamma)
        self._add_norm(self.normalized_shape, *settings, factory)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        self._reset_norm()

    def forward(self, inp: Tensor) -> Tensor:
        return self._normalize(inp)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, eps={self.eps}"


class LayerNorm(_Norm):
    """(x - mean) / √(variance + eps) · weight + bias, over the last axes.

    With `zero_centered_gamma` the factor is 1 + weight, and the weight starts at 0.
    """

    _kind = "LayerNorm"


class RMSNorm(_Norm):
    """x / √(mean of x² + eps) · weight, with the arguments of `LayerNorm`."""

    _kind = "RMSNorm"
