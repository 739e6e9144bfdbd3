"""Trains PyTorch models in low precision: `convert`, and Transformer Engine's modules."""

from ._attention import DotProductAttention
from ._autocast import autocast, fp8_autocast, is_fp8_available
from ._checkpoint import checkpoint
from ._conv import Conv2d
from ._convert import convert
from ._head import linear_cross_entropy
from ._inference import InferenceParams
from ._linear import GroupedLinear, Linear
from ._mlp import LayerNormMLP
from ._multihead import MultiheadAttention
from ._norm import LayerNorm, RMSNorm
from ._norm_linear import LayerNormLinear
from ._rotary import RotaryPositionEmbedding
from ._transformer import TransformerLayer
from ._weight_cache import cached_weights

__all__ = [
    "Conv2d",
    "DotProductAttention",
    "GroupedLinear",
    "InferenceParams",
    "LayerNorm",
    "LayerNormLinear",
    "LayerNormMLP",
    "Linear",
    "MultiheadAttention",
    "RMSNorm",
    "RotaryPositionEmbedding",
    "TransformerLayer",
    "autocast",
    "cached_weights",
    "checkpoint",
    "convert",
    "fp8_autocast",
    "is_fp8_available",
    "linear_cross_entropy",
]
