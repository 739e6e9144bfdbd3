"""`Linear` and `GroupedLinear`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import Parameter

from .._arguments import group_sizes
from .._torch_device import is_packed
from .._torch_operators import TORCH, are_device_sizes
from ._base import InitMethod, LinearBase, Stateless, check_input
from ._dense import DenseBase, Split, refuse_fp8_results
from ._linear_operators import as_rows
from ._options import Device, parameter_type

_MAX_GROUPS = 65_535


class Linear(DenseBase, nn.Linear):
    """An `nn.Linear` on Tilewright's kernels, which also takes Transformer Engine's arguments.

    By default the layer is on the GPU, if there is one, and its weights are normal with a
    standard deviation of 0.023. With `return_bias`, `forward` returns x Wᵀ and b separately.
    `parameters_split` names parts of the output, which get `NAME_weight` and `NAME_bias`.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        return_bias: bool = False,
        init_method: InitMethod | None = None,
        params_dtype: torch.dtype | None = None,
        parameters_split: Split = None,
        **others: Any,
    ) -> None:
        self._create(in_features, out_features, others)
        self._set_up(return_bias, init_method, groups=1)
        factory = (parameter_type(params_dtype, dtype), device)
        self._add_dense(parameters_split, bias, *factory)
        self.reset_parameters()

    def forward(
        self,
        inp: Any = None,
        is_first_microbatch: bool | None = None,
        fp8_output: bool = False,
        fp8_grad: bool = False,
        *,
        input: Tensor | None = None,
    ) -> Any:
        """With `is_first_microbatch=False`, the call reuses the last one's quantised weight.

        `input` is `nn.Linear`'s name for `inp`.
        """
        refuse_fp8_results(fp8_output, fp8_grad)
        x = inp if input is None else input
        weights, biases = self._weights_and_biases()
        check_input(x, weights[0])
        return self._project(x, weights, biases, is_first_microbatch)


class ConvertedLinear(Linear):
    """What `convert` makes of an `nn.Linear`. It keeps PyTorch's initialisation."""

    def reset_parameters(self) -> None:
        nn.Linear.reset_parameters(self)
        self._recipe_states.replace([], self._device())


class StatelessLinear(Stateless, ConvertedLinear):
    pass


class GroupedLinear(LinearBase):
    """A `Linear` for each group of rows, such as each expert of an MoE, in one grouped GEMM.

    The parameters are `weight0`, `weight1`.. and `bias0`.., which share one allocation.
    `single_grouped_weight` replaces them by one `weight` [groups, out, in], and
    `single_grouped_bias` by one `bias`, which takes less host time.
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
        dtype: torch.dtype | None = None,
        single_grouped_weight: bool = False,
        single_grouped_bias: bool = False,
        **others: Any,
    ) -> None:
        self._create(in_features, out_features, others)
        if not 1 <= num_gemms <= _MAX_GROUPS:
            raise ValueError(
                f"num_gemms is {num_gemms}, and must be from 1 to {_MAX_GROUPS}"
            )
        self.num_gemms = num_gemms
        self._set_up(return_bias, init_method, num_gemms)
        shape = [num_gemms, out_features, in_features]
        factory = (parameter_type(params_dtype, dtype), device)
        self._bias_names: list[str] = []
        self._weight_names = self._add_parameters(
            "weight", shape, not single_grouped_weight, *factory
        )
        if bias:
            self._bias_names = self._add_parameters(
                "bias", shape[:2], not single_grouped_bias, *factory
            )
        self.reset_parameters()

    def _weights_and_biases(self) -> tuple[list[Tensor], list[Tensor]]:
        return self._parameters_named(self._weight_names), self._parameters_named(
            self._bias_names
        )

    def forward(
        self,
        inp: Tensor,
        m_splits: Tensor | Sequence[int],
        is_first_microbatch: bool | None = None,
    ) -> Any:
        """`m_splits` is each group's row count. The host never reads a tensor that is on the
        GPU.
        """
        weights, biases = self._weights_and_biases()
        check_input(inp, weights[0])
        sizes: Any = m_splits
        if not are_device_sizes(sizes, inp):
            sizes = group_sizes(TORCH, sizes, as_rows(inp), "m_splits", fills=True)
        if sizes.shape[0] != self.num_gemms:
            raise ValueError(
                f"m_splits has {sizes.shape[0]} sizes, but there are {self.num_gemms} groups"
            )
        added = [] if self.return_bias else biases
        y = self._run(inp, sizes, weights, added, is_first_microbatch)
        return (y, biases) if self.return_bias else y

    def _pack(self) -> None:
        """Puts the parameters back in one allocation, after a move or a copy has separated
        them.
        """
        for parts in self._weights_and_biases():
            is_plain = all(
                type(part) is Parameter
                and not part.is_meta
                and (part.dtype, part.device, part.shape)
                == (parts[0].dtype, parts[0].device, parts[0].shape)
                for part in parts
            )
            if len(parts) > 1 and is_plain and not is_packed(parts):
                for part, packed in zip(parts, torch.stack([it.data for it in parts])):
                    part.data = packed

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        super()._apply(fn, recurse)
        self._pack()
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._pack()

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        """Gives each expert a storage of its own over the same memory.

        Libraries treat tensors that share a storage as tied weights, and save only one of them.
        """
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for name in self._weight_names + self._bias_names:
            part: Any = destination.get(prefix + name)
            if type(part) is not Tensor or part.is_meta or not part.is_contiguous():
                continue
            whole, start = part.untyped_storage(), part.storage_offset() * part.itemsize
            if part.nbytes < whole.nbytes():
                own = whole[start : start + part.nbytes]
                destination[prefix + name] = part.new_empty(0).set_(own, 0, part.shape)

    def extra_repr(self) -> str:
        return f"num_gemms={self.num_gemms}, {super().extra_repr()}"
