"""`MultiheadAttention`."""

from typing import Any

import torch
from torch import Tensor

from ._attention import DotProductAttention
from ._base import InitMethod
from ._inference import InferenceParams
from ._linear import Linear
from ._norm_linear import LayerNormLinear
from ._options import (
    ONLY_DEFAULTS,
    WITHOUT_EFFECT,
    Device,
    parameter_type,
    require_choice,
    require_defaults,
)
from ._rotary import rotate

_DEFAULTS = ONLY_DEFAULTS | {
    "bottom_right_diagonal": None,
    "qk_norm_type": None,
    "softmax_type": "vanilla",
}
_WITHOUT_EFFECT = WITHOUT_EFFECT | {"qk_norm_before_rope", "qk_norm_eps"}
_INPUT_NAMES = {
    ("self", True): "layernorm_qkv",
    ("self", False): "qkv",
    ("cross", True): "layernorm_query",
    ("cross", False): "query_layer",
}
"""The submodule that takes the input, by `attention_type` and `input_layernorm`."""


class MultiheadAttention(torch.nn.Module):
    """An optional norm, the projections to Q, K and V, attention, and the output's projection.

    `forward` returns y, then the last bias if `return_bias`, and then the normalised input if
    `return_layernorm_output` and `input_layernorm`.
    """

    def __init__(
        self,
        hidden_size: int,
        num_attention_heads: int,
        kv_channels: int | None = None,
        attention_dropout: float = 0.1,
        layernorm_epsilon: float = 1e-5,
        init_method: InitMethod | None = None,
        output_layer_init_method: InitMethod | None = None,
        layer_number: int | None = None,
        attn_mask_type: str = "causal",
        window_size: tuple[int, int] | None = None,
        *,
        num_gqa_groups: int | None = None,
        attention_type: str = "self",
        qkv_format: str = "sbhd",
        bias: bool = True,
        input_layernorm: bool = False,
        normalization: str = "LayerNorm",
        zero_centered_gamma: bool = False,
        fuse_qkv_params: bool = False,
        qkv_weight_interleaved: bool = True,
        rotary_pos_interleaved: bool = False,
        return_bias: bool = False,
        return_layernorm_output: bool = False,
        params_dtype: torch.dtype | None = None,
        device: Device = None,
        dtype: torch.dtype | None = None,
        **others: Any,
    ) -> None:
        super().__init__()
        require_defaults(self, others, _DEFAULTS, _WITHOUT_EFFECT)
        require_choice("attention_type", attention_type, ("self", "cross"))
        heads = num_attention_heads
        groups = heads if num_gqa_groups is None else num_gqa_groups
        size = hidden_size // max(heads, 1) if kv_channels is None else kv_channels
        core = DotProductAttention(
            heads, size, groups, attention_dropout, "bshd", attn_mask_type, window_size
        )
        require_choice("qkv_format", qkv_format, ("sbhd", "bshd"))
        self.num_attention_heads, self.num_gqa_groups = heads, groups
        self.kv_channels, self.layer_number = size, layer_number
        self.attention_type, self.qkv_format = attention_type, qkv_format
        self.qkv_weight_interleaved = qkv_weight_interleaved and fuse_qkv_params
        self.rotary_pos_interleaved = rotary_pos_interleaved
        self.return_layernorm_output = return_layernorm_output and input_layernorm
        self.return_bias = return_bias

        shared: dict[str, Any] = {"bias": bias, "device": device}
        shared["dtype"] = parameter_type(params_dtype, dtype)

        def projection(make: Any, widths: dict[str, int], **more: Any) -> Any:
            more.setdefault("parameters_split", None if fuse_qkv_params else widths)
            width = sum(widths.values())
            return make(hidden_size, width, init_method=init_method, **shared, **more)

        of_query = {"query": heads * size}
        of_others = {"key": groups * size, "value": groups * size}
        widths = of_query | of_others if attention_type == "self" else of_query
        self._input_name = _INPUT_NAMES[attention_type, bool(input_layernorm)]
        if input_layernorm:
            first = projection(
                LayerNormLinear,
                widths,
                eps=layernorm_epsilon,
                normalization=normalization,
                zero_centered_gamma=zero_centered_gamma,
                return_layernorm_output=return_layernorm_output,
            )
        elif attention_type == "self":
            first = projection(Linear, widths)
        else:
            first = projection(Linear, widths, parameters_split=None)
        self.add_module(self._input_name, first)
        if attention_type == "cross":
            self.key_value = projection(Linear, of_others)
        self.core_attention = core
        self.proj = Linear(
            heads * size,
            hidden_size,
            init_method=output_layer_init_method,
            return_bias=return_bias,
            **shared,
        )

    def _split(self, x: Tensor, shares: list[int]) -> list[Tensor]:
        """Cuts x into [batch, tokens, heads, size] tensors, with `shares` heads a group."""
        groups, size = self.num_gqa_groups, self.kv_channels
        x = x.transpose(0, 1) if self.qkv_format == "sbhd" else x
        if self.qkv_weight_interleaved:
            parts = x.unflatten(-1, (groups, sum(shares), size)).split(shares, -2)
            return [part.flatten(2, 3) for part in parts]
        heads = x.unflatten(-1, (groups * sum(shares), size))
        return list(heads.split([groups * share for share in shares], -2))

    def forward(
        self,
        hidden_states: Tensor,
        attention_mask: Tensor | tuple[Tensor, Tensor] | None = None,
        encoder_output: Tensor | None = None,
        attn_mask_type: str | None = None,
        window_size: tuple[int, int] | None = None,
        *,
        is_first_microbatch: bool | None = None,
        inference_params: InferenceParams | None = None,
        rotary_pos_emb: Tensor | tuple[Tensor, Tensor] | None = None,
        **others: Any,
    ) -> Any:
        """`others` go to `DotProductAttention`. Cross-attention keeps no cache."""
        if isinstance(hidden_states, Tensor) and hidden_states.ndim != 3:
            raise ValueError(
                f"the input has shape {tuple(hidden_states.shape)}, "
                f"and must have the three axes `{self.qkv_format[:3]}`"
            )
        first = is_first_microbatch
        projected, extras = getattr(self, self._input_name)(hidden_states, first), []
        if self.return_layernorm_output:
            projected, *extras = projected
        share = self.num_attention_heads // self.num_gqa_groups
        if self.attention_type == "self":
            q, k, v = self._split(projected, [share, 1, 1])
        elif encoder_output is None:
            raise ValueError("cross-attention needs `encoder_output`")
        else:
            [q], inference_params = self._split(projected, [share]), None
            k, v = self._split(self.key_value(encoder_output, first), [1, 1])
        if rotary_pos_emb is not None:
            tables: Any = rotary_pos_emb
            of_q, of_k = (tables, tables) if isinstance(tables, Tensor) else tables
            starts = None if inference_params is None else inference_params._first(q)
            q = rotate(q, of_q, starts, self.rotary_pos_interleaved)
            k = rotate(k, of_k, starts, self.rotary_pos_interleaved)
        y = self.core_attention(
            q,
            k,
            v,
            attention_mask,
            attn_mask_type=attn_mask_type,
            window_size=window_size,
            inference_params=inference_params,
            **others,
        )
        result = self.proj(y.transpose(0, 1) if self.qkv_format == "sbhd" else y, first)
        if not extras:
            return result
        return (*result, *extras) if self.return_bias else (result, *extras)
