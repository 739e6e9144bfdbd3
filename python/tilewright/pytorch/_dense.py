"""What `Linear` and `LayerNormLinear` share: one GEMM, whose weight may be several parameters."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from ._base import LinearBase
from ._options import Device

Split: TypeAlias = Sequence[str] | Mapping[str, int] | None


def _sizes(split: Split, out_features: int) -> dict[str, int]:
    """The prefix of each part's parameter names, and its rows of the weight."""
    if split is None:
        return {"": out_features}
    if not isinstance(split, Mapping):
        split = {name: out_features // len(split) for name in split}
    if sum(split.values()) != out_features or min(split.values()) < 1:
        raise ValueError(
            f"parameters_split gives the sizes {list(split.values())}, "
            f"which must be positive and add up to {out_features}"
        )
    return {f"{name.rstrip('_')}_": size for name, size in split.items()}


def refuse_fp8_results(fp8_output: bool | None, fp8_grad: bool | None) -> None:
    if fp8_output or fp8_grad:
        raise NotImplementedError("`fp8_output` and `fp8_grad` can only be False")


class DenseBase(LinearBase):
    _weight_names: Sequence[str] = ("weight",)
    _bias_names: Sequence[str] = ("bias",)

    def _add_dense(self, split: Split, bias: bool, dtype: Any, device: Device) -> None:
        sizes = _sizes(split, self.out_features)
        self._weight_names = [f"{prefix}weight" for prefix in sizes]
        self._bias_names = [f"{prefix}bias" for prefix in sizes]
        for name, rows in zip(self._weight_names, sizes.values()):
            self._add_parameters(name, [rows, self.in_features], False, dtype, device)
        for name, rows in zip(self._bias_names, sizes.values()):
            if bias:
                self._add_parameters(name, [rows], False, dtype, device)
            else:
                self.register_parameter(name, None)

    def _weights_and_biases(self) -> tuple[list[Tensor], list[Tensor]]:
        biases = self._parameters_named(self._bias_names)
        weights = self._parameters_named(self._weight_names)
        return weights, [] if biases[0] is None else biases

    def _project(
        self,
        x: Tensor,
        weights: list[Tensor],
        biases: list[Tensor],
        is_first: bool | None,
    ) -> Any:
        """One GEMM, so that all parts share one cast of x. With `return_bias`, also b."""
        if len(weights) > 1:
            weights, biases = [torch.cat(weights)], biases and [torch.cat(biases)]
        if self.return_bias:
            return self._run(x, None, weights, [], is_first), biases[
                0
            ] if biases else None
        return self._run(x, None, weights, biases, is_first)
