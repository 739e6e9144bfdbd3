"""The experts of transformers' mixtures, through the library's `ExpertsInterface`."""

import copy
import sys
from typing import Any

import torch
from torch import Tensor, nn

from ._autocast import compute_type
from ._autograd import is_exporting
from ._base import LinearBase, Stateless
from ._experts import MAX_EXPERTS, any_experts, check_routing, swiglu_experts
from ._state import ChainedStates
from ._transformers import is_silu

_IMPLEMENTATION = "tilewright"
_LAYOUT = {
    "has_gate": True,
    "has_bias": False,
    "is_transposed": False,
    "is_concatenated": True,
}


def are_experts(module: nn.Module) -> bool:
    """Whether the module's class has transformers' `use_experts_implementation`."""
    return all(name in vars(module) for name in ["config", *_LAYOUT])


def obstacle(experts: Any) -> str | None:
    """Why these experts cannot be converted, if so."""
    for name, value in _LAYOUT.items():
        if getattr(experts, name) != value:
            return f"`{name}` is {not value}"
    for name in ("gate_up_proj", "down_proj"):
        weight = getattr(experts, name, None)
        if not (isinstance(weight, Tensor) and weight.is_floating_point()):
            return f"`{name}` is not a tensor of floats"
        if weight.ndim != 3 or weight.itemsize == 1 or len(weight) > MAX_EXPERTS:
            return f"`{name}` is {weight.dtype} of shape {tuple(weight.shape)}"
    return None


class ConvertedExperts(LinearBase):
    """The recipe and its state. `forward` stays the library's, which finds `_run_experts`."""

    config: Any
    _recipe_states: ChainedStates
    _weight_marker = "_proj"

    def _adopt(self) -> None:
        library = sys.modules["transformers.integrations.moe"]
        self._set_up(return_bias=False, init_method=None, groups=1)
        count, self.out_features, _ = self._weights_and_biases()[0][1].shape
        self.in_features, self._recipe_states = (
            self.out_features,
            ChainedStates(2, count),
        )
        is_default = type(self)._apply_gate is library._default_apply_gate  # type: ignore[attr-defined]
        self._has_swiglu = is_default and is_silu(self.act_fn)
        # The model's own config also serves the experts that a filter has left out.
        self.config = copy.copy(self.config)
        self.config._experts_implementation_internal = _IMPLEMENTATION
        _register()

    def _weights_and_biases(self) -> tuple[list[Tensor], list[Tensor]]:
        return self._parameters_named(["gate_up_proj", "down_proj"]), []

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        _register()


class StatelessExperts(Stateless, ConvertedExperts):
    pass


def _register() -> None:
    library = sys.modules["transformers.integrations.moe"]
    library.ALL_EXPERTS_FUNCTIONS.register(_IMPLEMENTATION, _run_experts)


def _run_experts(
    experts: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor
) -> Tensor:
    weights, _ = experts._weights_and_biases()
    check_routing(hidden_states, top_k_index, top_k_weights, weights[0])
    x = hidden_states.to(compute_type(hidden_states, weights[0]))
    gemms = [experts._gemm(x, weight, at) for at, weight in enumerate(weights)]
    arguments = (gemms, x, top_k_index, top_k_weights, weights)
    if experts._has_swiglu and x.dtype == torch.bfloat16 and not is_exporting():
        return swiglu_experts(*arguments).to(hidden_states.dtype)
    return any_experts(*arguments, experts._apply_gate).to(hidden_states.dtype)
