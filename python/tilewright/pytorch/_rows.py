"""Between a tensor with any leading axes and the matrix of its rows.

The passes reshape inside their `autograd.Function`, so that a layer is one node.
"""

from collections.abc import Sequence

from torch import Tensor


def as_rows(tensor: Tensor) -> Tensor:
    axes = tensor.ndim
    if axes == 2:
        return tensor
    return tensor.flatten(0, -2) if axes > 2 else tensor.unsqueeze(0)


def with_axes(rows: Tensor, leading: Sequence[int]) -> Tensor:
    """Autograd sees no view: that would forbid a later change in place."""
    return rows if len(leading) == 1 else rows.view(*leading, rows.shape[1]).detach()
