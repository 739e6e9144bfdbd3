"""The base of the modules that have GEMMs: arguments, recipe selection and state dicts."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from . import _extra_state
from ._autocast import compute_type, recipe_in_force
from ._autograd import linear
from ._fp8_meta import fp8_meta
from ._history import has_state
from ._options import Device, device_or_default, require_defaults
from ._passes import Gemm
from ._state import ChainedStates, RecipeStates
from ._weight_cache import cache_for

InitMethod = Callable[[Tensor], object]

_INIT_STD = 0.023


def initialise(weight: Tensor, method: InitMethod | None) -> None:
    if method is None:
        weight.normal_(std=_INIT_STD)
    else:
        method(weight)


class LinearBase(torch.nn.Module):
    in_features: int
    out_features: int
    _recipe_states: RecipeStates | ChainedStates
    _weight_marker = "weight"
    """Part of the name of each weight."""

    def _create(
        self, in_features: int, out_features: int, others: dict[str, Any], *rules: Any
    ) -> None:
        """Initialises the module without parameters, which `nn.Linear.__init__` would create.

        `rules` are any further arguments of `require_defaults`.
        """
        torch.nn.Module.__init__(self)
        require_defaults(self, others, *rules)
        if min(in_features, out_features) < 1:
            raise ValueError(
                f"in_features and out_features are {in_features} and {out_features}, "
                "and must be at least 1"
            )
        self.in_features, self.out_features = in_features, out_features

    def _set_up(
        self, return_bias: bool, init_method: InitMethod | None, groups: int
    ) -> None:
        self.return_bias, self.init_method = return_bias, init_method
        self._own_recipe, self._recipe_states = "", RecipeStates(groups)

    def _set_recipe(self, recipe: str) -> None:
        self._own_recipe = recipe
        if has_state(recipe) and self._device().type == "cuda":
            # Allocating the state here lets a CUDA graph capture the first step.
            self._recipe_states.ensure(recipe, self._device())

    def _add_parameters(
        self, name: str, shape: list[int], is_listed: bool, dtype: Any, device: Device
    ) -> list[str]:
        """Adds one parameter, or one for each entry along the first axis."""
        whole = torch.empty(shape, dtype=dtype, device=device_or_default(device))
        parts = (
            {f"{name}{at}": it for at, it in enumerate(whole)}
            if is_listed
            else {name: whole}
        )
        for key, part in parts.items():
            self.register_parameter(key, Parameter(part))
        return list(parts)

    def _parameters_named(self, names: Sequence[str]) -> list[Any]:
        # `Module.__getattr__` is slow, but is needed if a wrapper has replaced the parameter.
        known = self._parameters
        return [known[name] if name in known else getattr(self, name) for name in names]

    def _weights_and_biases(self) -> tuple[list[Tensor], list[Tensor]]:
        raise NotImplementedError

    def _device(self) -> torch.device:
        first = next(self.parameters(), None)
        return torch.device("meta") if first is None else first.device

    def _initialise(self, weights: list[Tensor]) -> None:
        for weight in weights:
            for matrix in weight.unbind() if weight.ndim == 3 else [weight]:
                initialise(matrix, self.init_method)

    @property
    def fp8_meta(self) -> dict[str, Any]:
        """A copy of the delayed scales and the amax history, on the host. It waits for the GPU."""
        return fp8_meta(self._recipe_states.words())

    @torch.no_grad()
    def reset_parameters(self) -> None:
        weights, biases = self._weights_and_biases()
        self._initialise(weights)
        for bias in biases:
            bias.zero_()
        self._recipe_states.replace([], self._device())

    def _gemm(
        self, x: Tensor, weight: Tensor, index: int = 0, is_first: bool | None = None
    ) -> Gemm:
        """How this call quantises the module's GEMM of this number.

        `is_first` is Transformer Engine's `is_first_microbatch`.
        """
        recipe, context = recipe_in_force(self._own_recipe)
        state = history_copy = cache = None
        if recipe and has_state(recipe):
            states = self._recipe_states.of_gemm(index, recipe)
            state, history_copy = states.for_call(recipe, x.device, context)
        if recipe and context is not None:
            cache = cache_for(weight, is_first)
        return Gemm(recipe, state, history_copy, cache)

    def _run(
        self,
        x: Tensor,
        sizes: Tensor | None,
        weights: list[Tensor],
        biases: list[Tensor],
        is_first: bool | None,
        index: int = 0,
    ) -> Tensor:
        """Runs the module's GEMM of this number. The caller has checked x's shape."""
        dtype = compute_type(x, weights[0])
        gemm = self._gemm(x, weights[0], index, is_first)
        return linear(
            gemm, x if x.dtype == dtype else x.to(dtype), weights, biases, sizes
        )

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        super()._apply(fn, recurse)
        self._recipe_states.moved()
        self._set_recipe(self._own_recipe)
        return self

    def get_extra_state(self) -> Tensor:
        states = self._recipe_states
        return _extra_state.encode(states.entries(), states.groups)

    def set_extra_state(self, state: Any) -> None:
        entries = _extra_state.decode(state, self._recipe_states.groups, "")
        self._recipe_states.replace(entries, self._device())

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        *others: Any,
    ) -> None:
        """`_extra_state` is optional. Loading weights without it resets every recipe's state."""
        key, states = f"{prefix}_extra_state", self._recipe_states
        brings_state = key in state_dict
        names = (
            name.removeprefix(prefix) for name in state_dict if name.startswith(prefix)
        )
        weights = {name for name in names if self._weight_marker in name}
        entries = _extra_state.decode(state_dict.pop(key, None), states.groups, prefix)
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, *others
        )
        if missing_keys[-1:] == [key]:
            missing_keys.pop()
        # A checkpoint's shards load in any order, and a weight and its state may be in
        # different ones.
        if brings_state or not weights <= states.awaited_weights:
            states.replace(entries, self._device())
        if brings_state:
            states.awaited_weights = {name for name, _ in self.named_parameters()}
        states.awaited_weights -= weights

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_recipe_states" in state:
            return
        # A module that was pickled with version 1 of the state holds that state in a buffer.
        recipe, words = self.__dict__.pop("_recipe"), self._buffers.pop("_state")
        self._non_persistent_buffers_set.discard("_state")
        groups = state.get("num_gemms", 1)
        self._set_up(self.return_bias, self.init_method, groups)
        data = b"" if words is None else words.cpu().numpy().tobytes()
        entries = _extra_state.from_version_1(recipe, data, groups, "")
        self._recipe_states.replace(entries, self._device())

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        recipe = f", recipe={self._own_recipe.split()[0]}" if self._own_recipe else ""
        return f"{sizes}, bias={bool(self._weights_and_biases()[1])}{recipe}"


class Stateless(LinearBase):
    """A converted module whose recipe has no state. Its state dict keeps its original keys.

    This needs a class, because PyTorch expects `_extra_state` of any class that overrides the
    two methods below.
    """

    get_extra_state = torch.nn.Module.get_extra_state
    set_extra_state = torch.nn.Module.set_extra_state

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        # The module may have state from an `autocast`, or from an earlier recipe.
        if self._recipe_states.entries():
            destination[f"{prefix}_extra_state"] = LinearBase.get_extra_state(self)


def check_input(inp: Tensor, weight: Tensor) -> None:
    if not isinstance(inp, Tensor):
        raise TypeError(f"the input is a {type(inp).__name__}, not a torch.Tensor")
    shape, features = inp.shape, weight.shape[-1]
    if not shape or shape[-1] != features:
        raise ValueError(
            f"the input has shape {tuple(shape)}, "
            f"but its last axis must have {features} values"
        )
