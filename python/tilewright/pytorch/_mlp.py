"""`LayerNormMLP`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ._autocast import compute_type
from ._autograd import is_exporting
from ._base import InitMethod, LinearBase, initialise
from ._norm import LeadingNorm
from ._options import (
    ONLY_DEFAULTS,
    WITHOUT_EFFECT,
    Device,
    parameter_type,
    require_choice,
)
from ._state import ChainedStates
from ._swiglu import swiglu_linear

_PLAIN: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": lambda x: functional.gelu(x, approximate="tanh"),
    "qgelu": lambda x: x * torch.sigmoid(1.702 * x),
    "relu": functional.relu,
    "silu": functional.silu,
    "srelu": lambda x: functional.relu(x).square(),
}
_GATED: dict[str, Callable[[Tensor], Tensor]] = {
    "geglu": _PLAIN["gelu"],
    "glu": torch.sigmoid,
    "qgeglu": _PLAIN["qgelu"],
    "reglu": _PLAIN["relu"],
    "sreglu": _PLAIN["srelu"],
    "swiglu": _PLAIN["silu"],
}
"""Each multiplies the second half of fc1's output by this function of the first half."""


def _activate(name: str, x: Tensor) -> Tensor:
    if name in _PLAIN:
        return _PLAIN[name](x)
    gates, values = x.chunk(2, -1)
    return _GATED[name](gates) * values


class LayerNormMLP(LinearBase, LeadingNorm):
    """A LayerNorm or an RMSNorm, the linear layer fc1, an activation, and the linear layer fc2.

    `forward` returns y, then fc2's bias if `return_bias`, and then the normalised input if
    `return_layernorm_output`.
    """

    _recipe_states: ChainedStates

    def __init__(
        self,
        hidden_size: int,
        ffn_hidden_size: int,
        eps: float = 1e-5,
        *,
        bias: bool = True,
        normalization: str = "LayerNorm",
        activation: str = "gelu",
        zero_centered_gamma: bool = False,
        return_bias: bool = False,
        return_layernorm_output: bool = False,
        init_method: InitMethod | None = None,
        output_layer_init_method: InitMethod | None = None,
        params_dtype: torch.dtype | None = None,
        device: Device = None,
        dtype: torch.dtype | None = None,
        **others: Any,
    ) -> None:
        defaults = ONLY_DEFAULTS | {"activation_params": None}
        ignored = WITHOUT_EFFECT | {"checkpoint"}
        self._create(hidden_size, ffn_hidden_size, others, defaults, ignored)
        require_choice("activation", activation, [*_PLAIN, *_GATED])
        self._set_up(return_bias, init_method, groups=1)
        self._recipe_states = ChainedStates(2)
        self.out_features, self.ffn_hidden_size = hidden_size, ffn_hidden_size
        self.activation = activation
        self.output_layer_init_method = output_layer_init_method
        self.return_layernorm_output = return_layernorm_output
        factory = (parameter_type(params_dtype, dtype), device)
        self._add_norm([hidden_size], normalization, eps, zero_centered_gamma, factory)
        width = ffn_hidden_size * (2 if activation in _GATED else 1)
        shapes = {"fc1": [width, hidden_size], "fc2": [hidden_size, ffn_hidden_size]}
        for name, shape in shapes.items():
            self._add_parameters(f"{name}_weight", shape, False, *factory)
            if bias:
                self._add_parameters(f"{name}_bias", shape[:1], False, *factory)
            else:
                self.register_parameter(f"{name}_bias", None)
        self.reset_parameters()

    def _weights_and_biases(self) -> tuple[list[Tensor], list[Tensor]]:
        biases = self._parameters_named(["fc1_bias", "fc2_bias"])
        weights = self._parameters_named(["fc1_weight", "fc2_weight"])
        return weights, [] if biases[0] is None else biases

    def _initialise(self, weights: list[Tensor]) -> None:
        initialise(weights[0], self.init_method)
        initialise(weights[1], self.output_layer_init_method)

    def reset_parameters(self) -> None:
        self._reset_norm()
        super().reset_parameters()

    def forward(self, inp: Tensor, is_first_microbatch: bool | None = None) -> Any:
        weights, biases = self._weights_and_biases()
        normal = self._normalize(inp)
        hidden = self._run(normal, None, weights[:1], biases[:1], is_first_microbatch)
        added = [] if self.return_bias else biases[1:]
        is_fused = self.activation == "swiglu" and not is_exporting()
        if is_fused and compute_type(hidden, weights[1]) == torch.bfloat16:
            gemm = self._gemm(hidden, weights[1], 1, is_first_microbatch)
            y = swiglu_linear(gemm, hidden, weights[1], added)
        else:
            hidden = _activate(self.activation, hidden)
            y = self._run(hidden, None, weights[1:], added, is_first_microbatch, 1)
        results: list[Any] = [y]
        if self.return_bias:
            results.append(biases[1] if biases else None)
        if self.return_layernorm_output:
            results.append(normal)
        return tuple(results) if len(results) > 1 else results[0]

    def extra_repr(self) -> str:
        mlp = f"ffn_hidden_size={self.ffn_hidden_size}, activation={self.activation}"
        return f"{super().extra_repr()}, {mlp}"
