"""NumPy arrays with the methods that Triton expects of a tensor."""

from typing import Any

import numpy as np


class Tensor(np.ndarray):
    def data_ptr(self) -> int:
        return self.ctypes.data

    def stride(self, axis: int | None = None) -> Any:
        strides = tuple(stride // self.itemsize for stride in self.strides)
        return strides if axis is None else strides[axis]

    def numel(self) -> int:
        return self.size

    def element_size(self) -> int:
        return self.itemsize

    # Triton's autotuner calls these three for `reset_to_zero` and `restore_value`.

    def zero_(self) -> None:
        self.fill(0)

    def clone(self) -> "Tensor":
        return self.copy()

    def copy_(self, source: np.ndarray) -> None:
        self[...] = source


def tensor(array: np.ndarray) -> Tensor:
    """A view of `array` with `data_ptr` and `stride`, as Triton's `TensorDescriptor` needs."""
    return array.view(Tensor)
