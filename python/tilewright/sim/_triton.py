"""A Triton driver whose device is the simulator, so that Triton's own launch path runs."""

import contextlib
import copy
import math
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.autotuner import Autotuner
from triton.runtime.cache import get_cache_manager

from ._arguments import Scratch
from ._launch import Geometry, extents, find_kernel, launch
from ._results import Counters, Finding
from ._settings import current
from ._triton_arguments import flatten, for_triton

_MAX_THREADS = 1024
_AUTOTUNE = Autotuner.run
_SUBSCRIPT = triton.KernelInterface.__getitem__


def device_properties() -> dict[str, int]:
    """The card's, with the simulated number of SMs."""
    return {
        "max_shared_mem": current().target().shared_bytes,
        "max_num_regs": 65_536,
        "multiprocessor_count": current().sm_count,
        "warpSize": 32,
    }


def _architecture() -> int:
    major, minor = current().target().capability
    return 10 * major + minor


def _ptx_of(source: Any, metadata: Any) -> str:
    (file,) = Path(get_cache_manager(metadata.hash).cache_dir).glob("*.ptx")
    # Triton's cache ignores paths, so the PTX may name another copy of the source.
    path = source.fn.fn.__code__.co_filename
    return re.sub(r'(\.file\s+1 )".*"', lambda it: f'{it[1]}"{path}"', file.read_text())


class Driver:
    """What Triton asks of `triton.runtime.driver.active`, and of its `utils`."""

    def __init__(self) -> None:
        self.utils = self
        self.launches = 0
        self.latest = Counters()
        self._is_trial = False
        self._choices: dict[tuple[Autotuner, int], dict[Any, Any]] = {}

    def get_current_target(self) -> GPUTarget:
        return GPUTarget("cuda", _architecture(), 32)

    def get_current_device(self) -> int:
        # Triton keeps compiled kernels by device, and no real one's number is negative.
        return -_architecture()

    def get_current_stream(self, device: int | None = None) -> int:
        return 0

    def get_active_torch_device(self) -> Any:
        import torch

        return torch.device("cpu")

    def get_device_properties(self, device: object) -> dict[str, int]:
        return device_properties()

    def load_binary(self, *_: Any) -> tuple[None, None, int, int, int]:
        """No module, no function, and no count of registers or spills but a harmless 1."""
        return None, None, 1, 0, _MAX_THREADS

    def launcher_cls(self, source: Any, metadata: Any) -> Callable[..., None]:
        kernel = find_kernel(_ptx_of(source, metadata), metadata.name)

        def launcher(x: int, y: int, z: int, *rest: Any) -> None:
            __tracebackhide__ = True
            # The stream, the function, two kinds of metadata and two hooks come first.
            values = map(for_triton, rest[6:])
            layouts = iter(metadata.tensordesc_meta or ())
            args = list(flatten(source.signature.values(), values, layouts))
            grid = extents("grid", (x * metadata.num_ctas, y, z))
            if 0 in grid:
                self.latest = Counters()
                return
            # Triton appends a pointer to its scratch memory, and others for profilers.
            args.append(Scratch(math.prod(grid) * metadata.global_scratch_size))
            args += [None] * (len(kernel.params) - len(args))
            geometry = Geometry(
                grid,
                (32 * metadata.num_warps, 1, 1),
                (metadata.num_ctas, 1, 1) if metadata.num_ctas > 1 else None,
                metadata.shared,
                metadata.launch_cooperative_grid,
            )
            self.launches += 1
            self.latest = launch(kernel, geometry, args, is_trial=self._is_trial)

        return launcher

    def _trial(self, call: Callable[[], None], quantiles: Sequence[float]) -> list[int]:
        __tracebackhide__ = True
        with mock.patch.object(self, "_is_trial", True):
            call()
        return [self.latest.steps] * len(quantiles)

    def _autotune(self, tuner: Autotuner, *args: Any, **constants: Any) -> Any:
        """Checks each configuration, and keeps the one with the fewest instructions.

        A copy of the tuner does that, so that no such choice is ever used on a GPU.
        """
        __tracebackhide__ = True

        def bench(*args: Any, config: triton.Config, **constants: Any) -> Any:
            __tracebackhide__ = True
            try:
                return Autotuner._bench(shadow, *args, config=config, **constants)
            except Finding as finding:
                finding.args = (f"{finding}\n\nThe configuration was {config}",)
                raise

        def prune(constants: dict[str, Any]) -> list[triton.Config]:
            return Autotuner.prune_configs(shadow, constants)[: current().max_configs]

        shadow = copy.copy(tuner)
        shadow.cache = self._choices.setdefault((tuner, _architecture()), {})
        shadow.cache_results = False
        shadow.do_bench, shadow._bench, shadow.prune_configs = self._trial, bench, prune
        compiled = _AUTOTUNE(shadow, *args, **constants)
        tuner.best_config = shadow.best_config
        return compiled

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        """Sends every Triton launch of this process to the simulator."""

        def autotune(tuner: Autotuner, /, *args: Any, **constants: Any) -> Any:
            __tracebackhide__ = True
            return self._autotune(tuner, *args, **constants)

        with (
            mock.patch.object(triton.runtime.driver, "_active", self),
            mock.patch.object(triton.KernelInterface, "__getitem__", _subscript),
            mock.patch.object(Autotuner, "run", autotune),
        ):
            yield


def _subscript(kernel: Any, grid: Any) -> Callable[..., Any]:
    def call(*args: Any, **constants: Any) -> Any:
        __tracebackhide__ = True
        if triton.knobs.runtime.interpret:
            raise RuntimeError("TRITON_INTERPRET is set, so there is no PTX; unset it")
        constants = {name: for_triton(value) for name, value in constants.items()}
        try:
            return _SUBSCRIPT(kernel, grid)(*map(for_triton, args), **constants)
        except Finding as finding:
            # Triton's frames say nothing about the kernel.
            raise finding.with_traceback(None) from None

    return call


def run_function(
    kernel: Any, grid: Any, args: Sequence[Any], constants: dict[str, Any]
) -> Counters:
    __tracebackhide__ = True
    driver = Driver()
    with driver.installed():
        kernel[grid if callable(grid) else extents("grid", grid)](*args, **constants)
    return driver.latest
