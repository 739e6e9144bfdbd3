"""The logits of a model whose loss did not need them. They are computed if anything reads them."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from ._linear_operators import as_rows


class LazyLogits(Tensor):
    """x Wᵀ. It owns copies of both, because an optimiser's step may come before the read."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    _factors: list[Tensor]
    _values: Tensor | None

    @classmethod
    def of(cls, factors: list[Tensor], dtype: torch.dtype) -> Any:
        x, weight = factors
        shape = (*x.shape[:-1], len(weight))
        logits: Any = Tensor._make_wrapper_subclass(
            cls, shape, dtype=dtype, device=x.device
        )
        logits._factors, logits._values = factors, None
        return logits

    def _computed(self) -> Tensor:
        if self._values is None:
            x, weight = self._factors
            with (
                torch.inference_mode(False),
                torch.autocast(x.device.type, enabled=False),
            ):
                self._values = (x @ weight.T).to(self.dtype)
        return self._values

    @classmethod
    def __torch_dispatch__(
        cls, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        first, kwargs = args[0], kwargs or {}
        # Under mixed precision, accelerate casts every output of a model to float32.
        is_cast = func is torch.ops.aten._to_copy.default and list(kwargs) == ["dtype"]
        if is_cast and first._values is None and first.dtype == first._factors[0].dtype:
            return LazyLogits.of(first._factors, kwargs["dtype"])
        if torch.Tag.inplace_view in func.tags:
            raise RuntimeError(
                f"clone a fused head's logits before calling {func} on them"
            )
        args, kwargs = tree_map_only(LazyLogits, LazyLogits._computed, (args, kwargs))
        return func(*args, **kwargs)

    # These read the memory without the dispatcher.

    def data_ptr(self) -> int:
        return self._computed().data_ptr()

    def tolist(self) -> Any:
        return self._computed().tolist()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._computed().__reduce_ex__(protocol)

    def __repr__(self, **_: Any) -> str:
        return repr(self._computed())


class _LogitsFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, dtype: torch.dtype) -> Tensor:
        ctx.set_materialize_grads(False)
        ctx.factors = [it.detach().to(dtype, copy=True) for it in (x, weight)]
        return LazyLogits.of(ctx.factors, dtype)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (dy,), (x, weight), needs = gradients, ctx.factors, ctx.needs_input_grad
        if dy is None:
            return None, None, None
        dx = dy @ weight if needs[0] else None
        return dx, as_rows(dy).T @ as_rows(x) if needs[1] else None, None


def lazy_logits(x: Tensor, weight: Tensor, dtype: torch.dtype) -> Tensor:
    return _LogitsFunction.apply(x, weight, dtype)
