"""Trains PyTorch models in low precision: `convert`, and Transformer Engine's modules."""

from ._autocast import autocast
from ._conv import Conv2d
from ._convert import convert
from ._linear import GroupedLinear, Linear

__all__ = ["Conv2d", "GroupedLinear", "Linear", "autocast", "convert"]
