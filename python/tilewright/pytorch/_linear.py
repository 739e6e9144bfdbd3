"""`Linear` and `GroupedLinear`."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.nn import Parameter

from .._arguments import group_sizes
from ._autocast import CURRENT, compute_type
from ._operators import TORCH, is_ready
from ._passes import is_packed, project
from ._plain import project_plainly
from ._state import Stateful

Device: TypeAlias = torch.device | str | int | None
InitMethod = Callable[[Tensor], object]

_INIT_STD = 0.023
_MOST_GROUPS = 65_535
_UNSUPPORTED: dict[str, object] = {
    "delay_wgrad_compute": False,
    "fuse_wgrad_accumulation": False,
    "parallel_mode": None,
    "parameters_split": None,
    "sequence_parallel": False,
    "tp_group": None,
    "tp_size": 1,
}
"""Transformer Engine's other arguments, which are taken only at their defaults."""


def _kind(part: Tensor) -> tuple[object, ...]:
    """What parameters have in common if they can share an allocation as they are."""
    return part.dtype, part.device, part.shape


class _Projection(Stateful):
    """What the two share."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        return_bias: bool,
        init_method: InitMethod | None,
        others: dict[str, Any],
    ) -> None:
        super().__init__()
        for name, value in others.items():
            if name not in _UNSUPPORTED:
                raise TypeError(f"{type(self).__name__} has no argument `{name}`")
            if value != _UNSUPPORTED[name]:
                raise NotImplementedError(f"`{name}` can only be {_UNSUPPORTED[name]}")
        if min(in_features, out_features) < 1:
            raise ValueError(
                f"in_features and out_features are {in_features} and {out_features}, "
                "and must be at least 1"
            )
        self.in_features, self.out_features = in_features, out_features
        self.return_bias, self.init_method = return_bias, init_method
        self._weight_names: list[str] = []
        self._bias_names: list[str] = []

    def _add(
        self, name: str, shape: list[int], is_listed: bool, dtype: Any, device: Device
    ) -> list[str]:
        """Adds one parameter, or one for each entry along the first axis."""
        if device is None:
            usual = torch.get_default_device()
            device = (
                "cuda" if usual.type == "cpu" and torch.cuda.is_available() else usual
            )
        whole = torch.empty(shape, dtype=dtype, device=device)
        parts = (
            {f"{name}{at}": it for at, it in enumerate(whole)}
            if is_listed
            else {name: whole}
        )
        for key, part in parts.items():
            self.register_parameter(key, Parameter(part))
        return list(parts)

    def _named(self, names: list[str]) -> list[Tensor]:
        # A module's `__getattr__` is slow, but wrappers may have moved a parameter.
        known = self._parameters
        return [known[name] if name in known else getattr(self, name) for name in names]

    @torch.no_grad()
    def reset_parameters(self) -> None:
        for weight in self._named(self._weight_names):
            for matrix in weight.view(-1, self.out_features, self.in_features):
                if self.init_method is None:
                    matrix.normal_(std=_INIT_STD)
                else:
                    self.init_method(matrix)
        for bias in self._named(self._bias_names):
            bias.zero_()

    def _rows(self, inp: Tensor) -> Tensor:
        if not isinstance(inp, Tensor):
            raise TypeError(f"the input is a {type(inp).__name__}, not a torch.Tensor")
        shape = inp.shape
        if not shape or shape[-1] != self.in_features:
            raise ValueError(
                f"the input has shape {tuple(shape)}, "
                f"but its last axis must have {self.in_features} values"
            )
        return inp if len(shape) == 2 else inp.reshape(-1, self.in_features)

    def _project(self, inp: Tensor, x: Tensor, sizes: Tensor | None) -> Tensor:
        recipe, y = CURRENT.recipe, None
        if not (recipe or self.return_bias or is_compiling()):
            parameters = self._named(self._weight_names + self._bias_names)
            y = project_plainly(x, sizes, parameters, len(self._weight_names))
        if y is None:
            y = self._project_generally(x, sizes, recipe)
        return y if inp is x else y.view(*inp.shape[:-1], self.out_features)

    def _project_generally(
        self, x: Tensor, sizes: Tensor | None, recipe: str
    ) -> Tensor:
        weights = self._named(self._weight_names)
        biases = [] if self.return_bias else self._named(self._bias_names)
        dtype = compute_type(x, weights[0])
        x = x if x.dtype == dtype else x.to(dtype)
        if recipe and not self._is_started(recipe, x):
            self._start(recipe, x)
        state = self._state if recipe else None
        return project(x, sizes, state, recipe, weights, biases)

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, bias={bool(self._bias_names)}"


class Linear(_Projection):
    """y = x Wᵀ + b, with the parameters `weight` [out, in] and `bias` [out].

    By default it is on the GPU, if there is one, and its weights are normal with a
    deviation of 0.023. With `return_bias`, it gives x Wᵀ and b apart.
    """

    weight: Parameter
    bias: Parameter | None

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        bias: bool = True,
        return_bias: bool = False,
        init_method: InitMethod | None = None,
        params_dtype: torch.dtype | None = None,
        device: Device = None,
        **others: Any,
    ) -> None:
        super().__init__(in_features, out_features, return_bias, init_method, others)
        shape, place = [out_features, in_features], (params_dtype, device)
        self._weight_names = self._add("weight", shape, False, *place)
        if bias:
            self._bias_names = self._add("bias", shape[:1], False, *place)
        else:
            self.register_parameter("bias", None)
        self.reset_parameters()

    def forward(self, inp: Tensor, is_first_microbatch: bool | None = None) -> Any:
        """Weights are quantised at every call, whatever `is_first_microbatch` says."""
        y = self._project(inp, self._rows(inp), None)
        return (y, self.bias) if self.return_bias else y


class GroupedLinear(_Projection):
    """A `Linear` for each group of rows, all in one launch.

    Its parameters are `weight0`, `weight1`.. and `bias0`.., which share one allocation.
    `single_grouped_weight` makes them one `weight` [groups, out, in], and
    `single_grouped_bias` one `bias`, which costs the host less.
    """

    def __init__(
        self,
        num_gemms: int,
        in_features: int,
        out_features: int,
        *,
        bias: bool = True,
        return_bias: bool = False,
        init_method: InitMethod | None = None,
        params_dtype: torch.dtype | None = None,
        device: Device = None,
        single_grouped_weight: bool = False,
        single_grouped_bias: bool = False,
        **others: Any,
    ) -> None:
        super().__init__(in_features, out_features, return_bias, init_method, others)
        if not 1 <= num_gemms <= _MOST_GROUPS:
            raise ValueError(
                f"num_gemms is {num_gemms}, and must be from 1 to {_MOST_GROUPS}"
            )
        self.num_gemms = num_gemms
        shape, place = [num_gemms, out_features, in_features], (params_dtype, device)
        self._weight_names = self._add(
            "weight", shape, not single_grouped_weight, *place
        )
        if bias:
            self._bias_names = self._add(
                "bias", shape[:2], not single_grouped_bias, *place
            )
        self.reset_parameters()

    def forward(
        self,
        inp: Tensor,
        m_splits: Tensor | Sequence[int],
        is_first_microbatch: bool | None = None,
    ) -> Any:
        """`m_splits` counts each group's rows. A tensor on the GPU is read only there."""
        x = self._rows(inp)
        sizes: Any = m_splits
        if not is_ready(sizes, x):
            sizes = group_sizes(TORCH, sizes, x, "m_splits", fills=True)
        if sizes.shape[0] != self.num_gemms:
            raise ValueError(
                f"m_splits has {sizes.shape[0]} sizes, but there are {self.num_gemms} groups"
            )
        y = self._project(inp, x, sizes)
        return (y, self._named(self._bias_names)) if self.return_bias else y

    def _pack(self) -> None:
        """Moving or copying a module gives each parameter an allocation of its own."""
        for parts in (self._named(self._weight_names), self._named(self._bias_names)):
            is_plain = all(
                type(part) is Parameter
                and not part.is_meta
                and _kind(part) == _kind(parts[0])
                for part in parts
            )
            if len(parts) > 1 and is_plain and not is_packed(tuple(parts)):
                for part, place in zip(parts, torch.stack([it.data for it in parts])):
                    part.data = place

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        super()._apply(fn, recurse)
        self._pack()
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._pack()

    def extra_repr(self) -> str:
        return f"num_gemms={self.num_gemms}, {super().extra_repr()}"
