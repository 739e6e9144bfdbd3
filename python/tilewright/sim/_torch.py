"""Makes a PyTorch program that asks for CUDA run on CPU tensors."""

import contextlib
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch

from ._settings import current
from ._triton import device_properties

_BACKWARD_PASSES = (torch.Tensor.backward, torch.autograd.backward, torch.autograd.grad)


def _is_cuda(value: object) -> bool:
    return isinstance(value, str | torch.device) and str(value).startswith("cuda")


class _OnCpu(torch.overrides.TorchFunctionMode):
    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        __tracebackhide__ = True
        kwargs = dict(kwargs or {})
        if function == torch.Tensor.is_cuda.__get__:  # type: ignore[attr-defined]
            return True
        if function is torch.Tensor.cuda:
            return args[0].clone()
        if function is torch.device:
            return function(*args, **kwargs)
        device = kwargs.get("device")
        if _is_cuda(device) or type(device) is int:
            kwargs["device"] = "cpu"
        if function in (torch.Tensor.to, torch._C._nn._parse_to):
            args = ["cpu" if _is_cuda(value) else value for value in args]
        if function in _BACKWARD_PASSES:
            # A mode is off during the call that it handles, and custom backwards need it.
            with self:
                return torch.overrides.redispatch_function(
                    function, types, args, kwargs
                )
        return function(*args, **kwargs)


class _Generator(torch.Generator):
    def __new__(cls, device: object = "cpu") -> Any:
        return super().__new__(cls)


def _name(device: object = None) -> str:
    return f"NVIDIA {current().target().name} (simulated)"


def _capability(device: object = None) -> tuple[int, int]:
    return current().target().capability


def _properties(device: object = None) -> types.SimpleNamespace:
    known = device_properties()
    major, minor = _capability()
    return types.SimpleNamespace(
        name=_name(),
        major=major,
        minor=minor,
        multi_processor_count=known["multiprocessor_count"],
        shared_memory_per_block_optin=known["max_shared_mem"],
        warp_size=known["warpSize"],
        total_memory=8 << 30,
    )


def _answer(value: object) -> Callable[..., object]:
    return lambda *args, **kwargs: value


@contextlib.contextmanager
def cuda_on_cpu() -> Iterator[None]:
    answers = {
        "is_available": True,
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "device_count": 1,
        "current_device": 0,
        "device": contextlib.nullcontext(),
        "set_device": None,
        "synchronize": None,
    }
    functions: dict[str, Any] = {name: _answer(it) for name, it in answers.items()}
    functions["get_device_name"] = _name
    functions["get_device_capability"] = _capability
    with (
        mock.patch.multiple(torch.cuda, get_device_properties=_properties, **functions),
        mock.patch.object(torch, "Generator", _Generator),
        _OnCpu(),
    ):
        yield
