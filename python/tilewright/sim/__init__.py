"""Runs a Triton kernel, or any PTX, on a simulated H100 and checks it for races.

It needs no GPU. NumPy arrays and CPU tensors stand for device memory.
"""

from ._arguments import Struct, TensorMap
from ._results import Counters, Finding, Line, LineCounters
from ._run import run
from ._settings import settings
from ._tensor import tensor

__all__ = [
    "Counters",
    "Finding",
    "Line",
    "LineCounters",
    "Struct",
    "TensorMap",
    "run",
    "settings",
    "tensor",
]
