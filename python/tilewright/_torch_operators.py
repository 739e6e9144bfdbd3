"""PyTorch's `Backend`, and the native operations as the operators `torch.ops.tilewright.*`.

The operators' names and schemas are not a stable interface.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from . import _layout, _native, _torch_gradients
from ._torch_device import DTYPES, native_device

Operation = Callable[..., Any]


def _first(arguments: Sequence[Any]) -> Tensor:
    return arguments[0][0] if isinstance(arguments[0], list) else arguments[0]


def _operator(schema: str) -> Callable[[Operation], Operation]:
    """Registers the native operation of this name. The decorated function is its fake kernel."""

    def register(fake: Operation) -> Operation:
        name = fake.__name__
        native = getattr(_native, name)

        def run(*arguments: Any) -> Any:
            return native(native_device(_first(arguments).device), *arguments)

        torch.library.custom_op(
            f"tilewright::{name}", run, mutates_args=(), schema=schema
        ).register_fake(fake)
        return fake

    return register


def is_traced(first: Tensor) -> bool:
    """Whether a compiler, mode or subclass may be tracing. Other calls skip the slow
    dispatcher.
    """
    return (
        torch.compiler.is_compiling()
        or type(first) is not Tensor
        or first.is_meta
        or torch._C._len_torch_dispatch_stack() > 0
    )


def are_device_sizes(sizes: Any, like: Tensor) -> bool:
    """Whether `sizes` is a contiguous int32 tensor on the GPU of `like`, and needs no
    conversion.
    """
    return (
        type(sizes) is Tensor
        and sizes.dtype is torch.int32
        and sizes.stride() == (1,)
        and not sizes.is_cpu
        and sizes.device == like.device
    )


class _Torch:
    def call(self, name: str, *arguments: Any) -> Any:
        first = _first(arguments)
        # Through the dispatcher a backward pass finds a formula or raises, and never skips the call.
        needs_grad = torch.is_grad_enabled() and any(
            isinstance(it, Tensor) and it.requires_grad for it in arguments
        )
        if needs_grad or is_traced(first):
            return getattr(torch.ops.tilewright, name)(*arguments)
        return getattr(_native, name)(native_device(first.device), *arguments)

    def dtype(self, name: str) -> torch.dtype:
        return DTYPES[name]

    def vector(self, values: Sequence[float], dtype: str, like: Tensor) -> Tensor:
        if len(values) == 1:
            return like.new_full([1], values[0], dtype=DTYPES[dtype])
        may_capture = like.is_cuda and not torch.compiler.is_compiling()
        if may_capture and torch.cuda.is_current_stream_capturing():
            raise ValueError("in a CUDA graph, give the sizes as a tensor on the GPU")
        on_host = torch.tensor(values, dtype=DTYPES[dtype], device="cpu")
        return on_host.to(like.device, non_blocking=True)

    def device_sizes(self, sizes: Any, like: Tensor) -> Tensor | None:
        if not isinstance(sizes, Tensor):
            return None
        if sizes.is_floating_point() or sizes.dtype == torch.bool or sizes.ndim != 1:
            raise TypeError(
                f"the sizes are {sizes.dtype} of shape {tuple(sizes.shape)}, "
                "and must be whole numbers along one axis"
            )
        if sizes.is_cpu and not torch.compiler.is_compiling():
            return None
        if sizes.dtype != torch.int32 or sizes.device != like.device:
            sizes = sizes.to(like.device, torch.int32)
        return sizes.contiguous()


TORCH = _Torch()


def empty(like: Tensor, dtype: str, shape: Sequence[int]) -> Tensor:
    return like.new_empty(shape, dtype=DTYPES[dtype])


@_operator(
    "(Tensor a, Tensor b, Tensor? scale_a, Tensor? scale_b, Tensor? bias, Tensor? c, "
    "float alpha, float beta, str? activation, str accumulation, str dtype, "
    "SymInt[] shape) -> Tensor"
)
def gemm(a: Tensor, *others: Any) -> Tensor:
    return empty(a, *others[-2:])


@_operator(
    "(Tensor first, Tensor second, Tensor sizes, Tensor? scale_a, Tensor? scale_b, "
    "Tensor? bias, str which, str? activation, str accumulation, str dtype, "
    "SymInt[] shape) -> Tensor"
)
def grouped_gemm(first: Tensor, *others: Any) -> Tensor:
    return empty(first, *others[-2:])


@_operator(
    "(Tensor x, Tensor dy, Tensor? scale_x, Tensor? scale_dy, SymInt[] geometry, "
    "SymInt groups, str accumulation, str dtype) -> Tensor"
)
def conv_wgrad(x: Tensor, dy: Tensor, *others: Any) -> Tensor:
    _, _, geometry, groups, _, dtype = others
    return empty(x, dtype, [dy.shape[1], *geometry[:2], x.shape[1] // groups])


@_operator(
    "(Tensor x, Tensor gain, Tensor? bias, float epsilon, float gain_offset) -> Tensor[]"
)
def norm_forward(x: Tensor, *others: Any) -> list[Tensor]:
    return [x.new_empty(x.shape), empty(x, "f32", [x.shape[0], 2])]


@_operator(
    "(Tensor dy, Tensor x, Tensor gain, Tensor moments, bool centres, "
    "float gain_offset) -> Tensor[]"
)
def norm_backward(dy: Tensor, *others: Any) -> list[Tensor]:
    vectors = [empty(dy, "f32", dy.shape[1:]) for _ in range(1 + others[3])]
    return [dy.new_empty(dy.shape), *vectors]


@_operator("(Tensor q, Tensor k, Tensor cos, Tensor sin, bool is_backward) -> Tensor[]")
def rotate(q: Tensor, k: Tensor, *others: Any) -> list[Tensor]:
    return [it.new_empty(it.transpose(1, 2).shape) for it in (q, k)]


@_operator("(Tensor q, Tensor k, Tensor v, bool is_causal, float scale) -> Tensor[]")
def attention_forward(q: Tensor, *others: Any) -> list[Tensor]:
    batch, queries, heads, _ = q.shape
    return [q.new_empty(q.shape), empty(q, "f32", [batch, heads, queries])]


@_operator(
    "(Tensor dy, Tensor q, Tensor k, Tensor v, Tensor y, Tensor log_sums, "
    "bool is_causal, float scale) -> Tensor[]"
)
def attention_backward(dy: Tensor, *others: Any) -> list[Tensor]:
    return [dy.new_empty(it.shape) for it in others[:3]]


@_operator("(Tensor gates, Tensor values, Tensor? weights) -> Tensor")
def swiglu(gates: Tensor, *others: Any) -> Tensor:
    return gates.new_empty(gates.shape)


@_operator(
    "(Tensor dy, Tensor gates, Tensor values, Tensor[] routes, bool recomputes) -> Tensor[]"
)
def swiglu_backward(dy: Tensor, *others: Any) -> list[Tensor]:
    gates, _, routes, recomputes = others
    return [
        dy.new_empty([gates.shape[0], 2 * gates.shape[1]]),
        *([dy.new_empty(gates.shape)] if recomputes else []),
        *([empty(dy, "f32", routes[1].shape)] if routes else []),
    ]


@_operator("(Tensor choices, Tensor weights, SymInt experts) -> Tensor[]")
def sort_choices(choices: Tensor, weights: Tensor, experts: int) -> list[Tensor]:
    shapes = [[experts], choices.shape, [choices.numel()]]
    return [*map(choices.new_empty, shapes), weights.new_empty([choices.numel()])]


@_operator("(Tensor x, Tensor rows) -> Tensor")
def permute_rows(x: Tensor, rows: Tensor) -> Tensor:
    return x.new_empty([rows.numel(), x.shape[1]])


@_operator("(Tensor table, Tensor rows) -> Tensor")
def combine_rows(table: Tensor, rows: Tensor) -> Tensor:
    return table.new_empty([rows.shape[0], table.shape[1]])


@_operator("(Tensor x, Tensor weight, Tensor targets, bool[] needs) -> Tensor[]")
def head_loss(x: Tensor, weight: Tensor, targets: Tensor, needs: Any) -> list[Tensor]:
    return [
        empty(x, "f32", targets.shape),
        *([x.new_empty(x.shape)] if needs[0] else []),
        *([empty(x, "f32", weight.shape)] if needs[1] else []),
    ]


@_operator("(Tensor x, str recipe, str role, bool transpose) -> Tensor[]")
def quantize(x: Tensor, recipe: str, role: str, transpose: bool) -> list[Tensor]:
    buffers = _layout.buffers(recipe, role, x.shape, transpose)
    return [empty(x, buffer.stored_dtype, buffer.shape) for buffer in buffers]


@_operator(
    "(Tensor[] a, Tensor[] b, Tensor? bias, "
    "SymInt[] a_shape, str a_recipe, str a_role, bool a_transpose, "
    "SymInt[] b_shape, str b_recipe, str b_role, bool b_transpose, "
    "str accumulation, str dtype, SymInt[] shape) -> Tensor"
)
def scaled_gemm(a: list[Tensor], *others: Any) -> Tensor:
    return empty(a[0], *others[-2:])


_torch_gradients.register()
