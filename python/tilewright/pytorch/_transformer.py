"""`TransformerLayer`."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ._base import InitMethod
from ._mlp import LayerNormMLP
from ._multihead import MultiheadAttention
from ._norm import LayerNorm, RMSNorm
from ._options import (
    ONLY_DEFAULTS,
    WITHOUT_EFFECT,
    Device,
    parameter_type,
    require_choice,
    require_defaults,
    require_probability,
)

_DEFAULTS = ONLY_DEFAULTS | {
    "activation_params": None,
    "bottom_right_diagonal": None,
    "enc_dec_bottom_right_diagonal": None,
    "qk_norm_type": None,
    "softmax_type": "vanilla",
    "ub_tp_comm_overlap": False,
}
_WITHOUT_EFFECT = WITHOUT_EFFECT | {
    "qk_norm_before_rope",
    "qk_norm_eps",
    # Here these act only with `ub_tp_comm_overlap`.
    *(name for name in ONLY_DEFAULTS if name.startswith("ub_")),
}


class TransformerLayer(torch.nn.Module):
    """Self-attention and an MLP, each with a norm before it, dropout after it, and a residual.

    A `layer_type` of "decoder" adds cross-attention between them. The input is [tokens, batch,
    hidden], or [batch, tokens, hidden] if `attn_input_format` is "bshd".
    """

    def __init__(
        self,
        hidden_size: int,
        ffn_hidden_size: int,
        num_attention_heads: int,
        num_gqa_groups: int | None = None,
        layernorm_epsilon: float = 1e-5,
        hidden_dropout: float = 0.1,
        attention_dropout: float = 0.1,
        init_method: InitMethod | None = None,
        output_layer_init_method: InitMethod | None = None,
        layer_number: int | None = None,
        kv_channels: int | None = None,
        self_attn_mask_type: str = "causal",
        window_size: tuple[int, int] | None = None,
        *,
        attn_input_format: str = "sbhd",
        bias: bool = True,
        activation: str = "gelu",
        normalization: str = "LayerNorm",
        zero_centered_gamma: bool = False,
        fuse_qkv_params: bool = False,
        qkv_weight_interleaved: bool = True,
        rotary_pos_interleaved: bool = False,
        layer_type: str = "encoder",
        enc_dec_attn_mask_type: str = "no_mask",
        enc_dec_window_size: tuple[int, int] | None = None,
        apply_residual_connection_post_layernorm: bool = False,
        output_layernorm: bool = False,
        parallel_attention_mlp: bool = False,
        drop_path_rate: float = 0.0,
        params_dtype: torch.dtype | None = None,
        device: Device = None,
        dtype: torch.dtype | None = None,
        **others: Any,
    ) -> None:
        super().__init__()
        require_defaults(self, others, _DEFAULTS, _WITHOUT_EFFECT)
        require_choice("layer_type", layer_type, ("encoder", "decoder"))
        require_choice("attn_input_format", attn_input_format, ("sbhd", "bshd"))
        require_probability("hidden_dropout", hidden_dropout)
        require_probability("drop_path_rate", drop_path_rate)
        adds_to_norm = apply_residual_connection_post_layernorm
        if parallel_attention_mlp and (
            adds_to_norm or output_layernorm or layer_type == "decoder"
        ):
            raise ValueError(
                "`parallel_attention_mlp` needs an encoder layer with neither "
                "`output_layernorm` nor `apply_residual_connection_post_layernorm`"
            )
        self.layer_number, self.layer_type = layer_number, layer_type
        self.hidden_dropout, self.drop_path_rate = hidden_dropout, drop_path_rate
        self.attn_input_format = attn_input_format
        self.parallel_attention_mlp = parallel_attention_mlp
        self.output_layernorm = output_layernorm

        of_norm: dict[str, Any] = {
            "zero_centered_gamma": zero_centered_gamma,
            "dtype": parameter_type(params_dtype, dtype),
            "device": device,
        }
        of_block: dict[str, Any] = of_norm | {
            "bias": bias,
            "normalization": normalization,
            "init_method": init_method,
            "output_layer_init_method": output_layer_init_method,
            "return_layernorm_output": adds_to_norm,
        }
        of_attention: dict[str, Any] = of_block | {
            "num_gqa_groups": num_gqa_groups,
            "layer_number": layer_number,
            "qkv_format": attn_input_format,
            "fuse_qkv_params": fuse_qkv_params,
            "qkv_weight_interleaved": qkv_weight_interleaved,
            "rotary_pos_interleaved": rotary_pos_interleaved,
        }
        heads = (hidden_size, num_attention_heads, kv_channels)
        self.self_attention = MultiheadAttention(
            *heads,
            attention_dropout,
            layernorm_epsilon,
            attn_mask_type=self_attn_mask_type,
            window_size=window_size,
            input_layernorm=not output_layernorm,
            **of_attention,
        )
        if layer_type == "decoder":
            self.inter_attention = MultiheadAttention(
                *heads,
                attention_dropout,
                layernorm_epsilon,
                attn_mask_type=enc_dec_attn_mask_type,
                window_size=enc_dec_window_size,
                attention_type="cross",
                input_layernorm=True,
                **of_attention,
            )
        self.layernorm_mlp = LayerNormMLP(
            hidden_size,
            ffn_hidden_size,
            layernorm_epsilon,
            activation=activation,
            **of_block,
        )
        if output_layernorm:
            norm = LayerNorm if normalization == "LayerNorm" else RMSNorm
            self.layernorm = norm(hidden_size, layernorm_epsilon, **of_norm)

    def _add(self, x: Tensor, results: Any, drops_path: bool = True) -> Tensor:
        """Adds a block's output to x, or to the normalised x if the block also returns that."""
        y, residual = results if isinstance(results, tuple) else (results, x)
        y = functional.dropout(y, self.hidden_dropout, self.training)
        if drops_path and self.training and self.drop_path_rate:
            is_by_batch = self.attn_input_format == "bshd"
            shape = (len(y), 1, 1) if is_by_batch else (1, y.shape[1], 1)
            y = y * functional.dropout(y.new_ones(shape), self.drop_path_rate)
        return residual + y

    def forward(
        self,
        hidden_states: Tensor,
        attention_mask: Tensor | None = None,
        self_attn_mask_type: str | None = None,
        window_size: tuple[int, int] | None = None,
        *,
        encoder_output: Tensor | None = None,
        enc_dec_attn_mask: Tensor | tuple[Tensor, Tensor] | None = None,
        enc_dec_attn_mask_type: str | None = None,
        enc_dec_window_size: tuple[int, int] | None = None,
        **others: Any,
    ) -> Tensor:
        """`others`, such as `rotary_pos_emb` and `inference_params`, go to the attention."""
        x, is_first = hidden_states, others.get("is_first_microbatch")
        own = (attention_mask, None, self_attn_mask_type, window_size)
        attended = self.self_attention(x, *own, **others)
        # Under `torch.autocast` the residual has the type of the GEMMs, as in Transformer Engine.
        x = x.to(attended[0].dtype if isinstance(attended, tuple) else attended.dtype)
        if self.parallel_attention_mlp:
            return self._add(x, attended + self.layernorm_mlp(x, is_first))
        x = self._add(x, attended)
        if self.layer_type == "decoder":
            masks = (enc_dec_attn_mask_type, enc_dec_window_size)
            attended = self.inter_attention(
                x, enc_dec_attn_mask, encoder_output, *masks, **others
            )
            x = self._add(x, attended, drops_path=False)
        x = self._add(x, self.layernorm_mlp(x, is_first))
        return self.layernorm(x) if self.output_layernorm else x
