"""`LayerNormLinear`."""

from typing import Any

import torch
from torch import Tensor

from ._base import InitMethod
from ._dense import DenseBase, Split, refuse_fp8_results
from ._norm import LeadingNorm
from ._options import Device, parameter_type


class LayerNormLinear(DenseBase, LeadingNorm):
    """A LayerNorm or an RMSNorm, and then a `Linear`.

    `forward` returns y, then b if `return_bias`, and then the normalised input if
    `return_layernorm_output`.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        eps: float = 1e-5,
        *,
        bias: bool = True,
        normalization: str = "LayerNorm",
        zero_centered_gamma: bool = False,
        parameters_split: Split = None,
        return_bias: bool = False,
        return_layernorm_output: bool = False,
        init_method: InitMethod | None = None,
        params_dtype: torch.dtype | None = None,
        device: Device = None,
        dtype: torch.dtype | None = None,
        **others: Any,
    ) -> None:
        self._create(in_features, out_features, others)
        self._set_up(return_bias, init_method, groups=1)
        self.return_layernorm_output = return_layernorm_output
        factory = (parameter_type(params_dtype, dtype), device)
        self._add_norm([in_features], normalization, eps, zero_centered_gamma, factory)
        self._add_dense(parameters_split, bias, *factory)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        self._reset_norm()
        super().reset_parameters()

    def forward(
        self,
        inp: Tensor,
        is_first_microbatch: bool | None = None,
        fp8_output: bool | None = False,
        fp8_grad: bool | None = False,
    ) -> Any:
        refuse_fp8_results(fp8_output, fp8_grad)
        normal = self._normalize(inp)
        results = self._project(
            normal, *self._weights_and_biases(), is_first_microbatch
        )
        if not self.return_layernorm_output:
            return results
        return (*results, normal) if self.return_bias else (results, normal)
