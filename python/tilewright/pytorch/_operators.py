"""The native operations as custom operators, `torch.ops.tilewright.*`.

Their names and schemas are not promised.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from .. import _layout, _native
from . import _ranks
from ._history import is_delayed
from ._place import DTYPES, is_capturing, place_of

Operation = Callable[..., Any]

_SNAPSHOT_WORDS = 6


def _first(arguments: Sequence[Any]) -> Tensor:
    return arguments[0][0] if isinstance(arguments[0], list) else arguments[0]


def _operator(schema: str) -> Callable[[Operation], Operation]:
    """Registers the native operation of this name, with what tells its results' shapes."""

    def register(fake: Operation) -> Operation:
        name = fake.__name__
        native = getattr(_native, name)

        def run(*arguments: Any) -> Any:
            return native(place_of(_first(arguments).device), *arguments)

        torch.library.custom_op(
            f"tilewright::{name}", run, mutates_args=(), schema=schema
        ).register_fake(fake)
        return fake

    return register


def _is_watched(first: Tensor) -> bool:
    """Whether something may be tracing. If not, a call goes past the slow dispatcher."""
    return (
        torch.compiler.is_compiling()
        or type(first) is not Tensor
        or first.is_meta
        or torch._C._len_torch_dispatch_stack() > 0
    )


def call(name: str, *arguments: Any) -> Any:
    first = _first(arguments)
    if _is_watched(first):
        return getattr(torch.ops.tilewright, name)(*arguments)
    return getattr(_native, name)(place_of(first.device), *arguments)


def is_ready(sizes: Any, like: Tensor) -> bool:
    """Whether a kernel can read these sizes as they are, and the host cannot."""
    return (
        type(sizes) is Tensor
        and sizes.dtype is torch.int32
        and sizes.stride() == (1,)
        and not sizes.is_cpu
        and sizes.device == like.device
    )


class _Torch:
    def call(self, name: str, *arguments: Any) -> Any:
        # Through the dispatcher, a backward pass fails and does not silently skip it.
        if torch.is_grad_enabled() and any(
            isinstance(it, Tensor) and it.requires_grad for it in arguments
        ):
            return getattr(torch.ops.tilewright, name)(*arguments)
        return call(name, *arguments)

    def dtype(self, name: str) -> torch.dtype:
        return DTYPES[name]

    def vector(self, values: Sequence[float], dtype: str, like: Tensor) -> Tensor:
        if len(values) == 1:
            return like.new_full([1], values[0], dtype=DTYPES[dtype])
        if not torch.compiler.is_compiling() and is_capturing(like):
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


def _shaped(like: Tensor, dtype: str, shape: Sequence[int]) -> Tensor:
    return like.new_empty(shape, dtype=DTYPES[dtype])


@_operator(
    "(Tensor a, Tensor b, Tensor? scale_a, Tensor? scale_b, Tensor? bias, Tensor? c, "
    "float alpha, float beta, str? activation, str accumulation, str dtype, "
    "SymInt[] shape) -> Tensor"
)
def gemm(a: Tensor, *others: Any) -> Tensor:
    return _shaped(a, *others[-2:])


@_operator(
    "(Tensor first, Tensor second, Tensor sizes, Tensor? scale_a, Tensor? scale_b, "
    "Tensor? bias, str which, str? activation, str accumulation, str dtype, "
    "SymInt[] shape) -> Tensor"
)
def grouped_gemm(first: Tensor, *others: Any) -> Tensor:
    return _shaped(first, *others[-2:])


@_operator(
    "(Tensor x, Tensor dy, Tensor? scale_x, Tensor? scale_dy, SymInt[] geometry, "
    "SymInt groups, str accumulation, str dtype) -> Tensor"
)
def conv_wgrad(x: Tensor, dy: Tensor, *others: Any) -> Tensor:
    _, _, geometry, groups, _, dtype = others
    return _shaped(x, dtype, [dy.shape[1], *geometry[:2], x.shape[1] // groups])


@_operator("(Tensor x, str recipe, str role, bool transpose) -> Tensor[]")
def quantize(x: Tensor, recipe: str, role: str, transpose: bool) -> list[Tensor]:
    buffers = _layout.buffers(recipe, role, x.shape, transpose)
    return [_shaped(x, buffer.stored, buffer.shape) for buffer in buffers]


@_operator(
    "(Tensor[] a, Tensor[] b, Tensor? bias, "
    "SymInt[] a_shape, str a_recipe, str a_role, bool a_transpose, "
    "SymInt[] b_shape, str b_recipe, str b_role, bool b_transpose, "
    "str accumulation, str dtype, SymInt[] shape) -> Tensor"
)
def scaled_gemm(a: list[Tensor], *others: Any) -> Tensor:
    return _shaped(a[0], *others[-2:])


@torch.library.custom_op(
    "tilewright::linear_forward",
    mutates_args=(),
    schema="(Tensor x, Tensor weight, Tensor? bias, Tensor? sizes, Tensor? history, "
    "str recipe, bool[] keeps) -> (Tensor, Tensor[], Tensor[], Tensor[])",
)
def linear_forward(x: Tensor, *others: Any) -> Any:
    return _native.linear_forward(place_of(x.device), False, x, *others)


@linear_forward.register_fake
def _(x: Tensor, weight: Tensor, *others: Any) -> Any:
    _, sizes, history, recipe, keeps = others
    groups = None if sizes is None else weight.shape[0]

    def transposed(role: str, shape: Sequence[int], is_kept: bool) -> list[Tensor]:
        found = _layout.buffers(recipe, role, shape, True, groups) if is_kept else []
        return [_shaped(x, buffer.stored, buffer.shape) for buffer in found]

    return (
        x.new_empty([x.shape[0], weight.shape[-2]]),
        [] if history is None else [_shaped(x, "i32", [groups or 1, _SNAPSHOT_WORDS])],
        transposed("input", x.shape, bool(recipe) and keeps[0]),
        transposed("weight", weight.shape, bool(recipe) and keeps[1]),
    )


def _run_backward(dy: Tensor, *others: Any, is_eager: bool = False) -> Any:
    state, recipe = others[4:6]
    first_call = 0
    if state is not None and not is_delayed(recipe):
        # Only the device knows whether this is the layer's first pass, which keeps it.
        with _disable_current_modes():
            first_call = int(torch.randint(1, 2**32, (), device="cpu"))
    random = (first_call, _ranks.rank() or 0 if first_call else 0)
    found = _native.linear_backward(place_of(dy.device), is_eager, random, dy, *others)
    if state is not None:
        _ranks.reduce_after_backward(state)
    return found


@torch.library.custom_op(
    "tilewright::linear_backward",
    mutates_args=["state"],
    schema="(Tensor dy, Tensor[] x, Tensor[] weight, Tensor? snapshots, Tensor? sizes, "
    "Tensor(a!)? state, str recipe, SymInt[] weight_shape, str weight_dtype, "
    "bool sums_biases) -> (Tensor, Tensor, Tensor)",
)
def linear_backward(dy: Tensor, *others: Any) -> Any:
    """A gradient that is not wanted is empty: a mutating operator has no optional results."""
    return tuple(
        dy.new_empty(0) if it is None else it for it in _run_backward(dy, *others)
    )


@linear_backward.register_fake
def _(dy: Tensor, x: list[Tensor], weight: list[Tensor], *others: Any) -> Any:
    shape, dtype, sums_biases = others[-3:]
    return (
        dy.new_empty([dy.shape[0], shape[-1]] if weight else [0]),
        _shaped(dy, dtype, shape) if x else dy.new_empty(0),
        _shaped(dy, "f32", shape[:2]) if sums_biases else dy.new_empty(0),
    )


def _detached(argument: Any) -> Any:
    """The passes are autograd's business, and their operators have no gradients."""
    if isinstance(argument, list):
        return [_detached(it) for it in argument]
    is_tracked = isinstance(argument, Tensor) and argument.requires_grad
    return argument.detach() if is_tracked else argument


def forward_pass(x: Tensor, *others: Any) -> Any:
    """`linear_forward`."""
    if _is_watched(x):
        return torch.ops.tilewright.linear_forward(*_detached([x, *others]))
    return _native.linear_forward(place_of(x.device), True, x, *others)


def backward_pass(dy: Tensor, *others: Any) -> Any:
    """`linear_backward`."""
    if _is_watched(dy):
        return torch.ops.tilewright.linear_backward(*_detached([dy, *others]))
    return _run_backward(dy, *others, is_eager=True)
