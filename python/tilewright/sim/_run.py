"""`run`, for Triton functions and for PTX."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from . import _settings
from ._launch import Geometry, extents, find_kernel, launch
from ._results import Counters

Sizes = int | Sequence[int]


def run(kernel: Any, grid: Any, /, *args: Any, **constants: Any) -> Counters:
    """Runs `kernel[grid](*args, **constants)` on the simulator, and returns its counters.

    `kernel` is a Triton or Gluon function, PTX text, or the path of a PTX file. NumPy
    arrays and CPU tensors are updated in place. A race or another fault raises `Finding`,
    and leaves the arrays as they were.

    PTX takes the keywords `block`, `shared_bytes`, `entry`, `cluster` and `cooperative`.
    Any kernel takes those of `settings`, unless it has a parameter of that name.
    """
    __tracebackhide__ = True
    own = getattr(kernel, "arg_names", ())
    names = [name for name in _settings.NAMES if name in constants and name not in own]
    with _settings.settings(**{name: constants.pop(name) for name in names}):
        if isinstance(kernel, str | os.PathLike):
            return _run_ptx(kernel, grid, args, **constants)
        triton = sys.modules.get("triton")
        if not (triton and isinstance(kernel, triton.KernelInterface)):
            raise TypeError(f"{kernel!r} is neither a @triton.jit function nor PTX")
        from ._triton import run_function

        return run_function(kernel, grid, args, constants)


def _run_ptx(
    source: str | os.PathLike[str],
    grid: Sizes,
    args: Sequence[Any],
    *,
    block: Sizes | None = None,
    shared_bytes: int = 0,
    entry: str | None = None,
    cluster: Sizes | None = None,
    cooperative: bool = False,
) -> Counters:
    __tracebackhide__ = True
    if not isinstance(source, str) or source.lower().endswith(".ptx"):
        source = Path(source).read_text("utf-8-sig", errors="replace")
    kernel = find_kernel(source, entry)
    if block is None and kernel.required_block is None:
        raise TypeError(f"{kernel.name} has no .reqntid, so pass block=")
    geometry = Geometry(
        extents("grid", grid),
        extents("block", kernel.required_block if block is None else block),
        None if cluster is None else extents("cluster", cluster),
        shared_bytes,
        cooperative,
    )
    return launch(kernel, geometry, args)
