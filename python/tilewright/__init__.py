"""Fast GEMMs on PyTorch tensors and NumPy arrays.

Tensors on a GPU are used in place, on PyTorch's current stream. NumPy arrays and CPU
tensors run the same kernels on a simulator. `tilewright.pytorch` has the modules, and
`tilewright.sim` checks other kernels, such as Triton's, for races.

>>> import numpy as np, tilewright
>>> tilewright.gemm(np.ones((1, 3), np.float16), np.ones((3, 2), np.float16))
array([[3., 3.]], dtype=float16)
"""

from . import recipe, sim
from ._convolution import conv_wgrad
from ._gemm import gemm, grouped_dgrad, grouped_gemm, grouped_wgrad, synchronize
from ._native import VERSION as __version__
from ._scaled import Scaled, quantize, scaled_gemm
from ._verification import verify

__all__ = [
    "Scaled",
    "__version__",
    "conv_wgrad",
    "gemm",
    "grouped_dgrad",
    "grouped_gemm",
    "grouped_wgrad",
    "quantize",
    "recipe",
    "scaled_gemm",
    "sim",
    "synchronize",
    "verify",
]
