"""`DotProductAttention`: on Tilewright's flash attention where that can, and else on PyTorch's."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .._torch_operators import TORCH
from ._autograd import refuse_second_derivative
from ._inference import InferenceParams
from ._masks import Mask, checked_type, mask_of, window
from ._options import (
    ONLY_DEFAULTS,
    WITHOUT_EFFECT,
    require_choice,
    require_defaults,
    require_probability,
)

FORMATS = ("sbhd", "bshd")
_HEAD_SIZES = (64, 128, 256)
_BIAS_TYPES = ("no_bias", "pre_scale_bias", "post_scale_bias")
_CALL_DEFAULTS = dict.fromkeys(
    [
        "alibi_slopes",
        "bottom_right_diagonal",
        "cu_seqlens_kv",
        "cu_seqlens_kv_padded",
        "cu_seqlens_q",
        "cu_seqlens_q_padded",
        "pad_between_seqs",
    ]
)
_CALL_WITHOUT_EFFECT = (
    "checkpoint_core_attention",
    "fast_zero_fill",
    "max_seqlen_kv",
    "max_seqlen_q",
)


class _FlashFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, q: Tensor, k: Tensor, v: Tensor, is_causal: bool, scale: float
    ) -> Tensor:
        y, log_sums = TORCH.call("attention_forward", q, k, v, is_causal, scale)
        ctx.settings = (is_causal, scale)
        ctx.save_for_backward(q, k, v, y, log_sums)
        return y

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivative()
        arguments = (*gradients, *ctx.saved_tensors, *ctx.settings)
        return *TORCH.call("attention_backward", *arguments), None, None


def _attend(
    inputs: list[Tensor], mask: Mask, bias: Tensor | None, dropout: float, scale: float
) -> Tensor:
    """The inputs and the result are [batch, tokens, heads, size]."""
    q, k, v = inputs
    queries, keys = q.shape[1], k.shape[1]
    is_plain, is_causal = bias is None and mask.is_plain(queries, keys), mask.after == 0
    suits = q.dtype == torch.bfloat16 and v.shape[-1] == q.shape[-1] in _HEAD_SIZES
    if is_plain and suits and not dropout and scale > 0:
        return _FlashFunction.apply(q, k, v, is_causal, scale)
    options: dict[str, Any] = {"dropout_p": dropout, "scale": scale}
    options["enable_gqa"] = q.shape[2] != k.shape[2]
    by_heads = [it.transpose(1, 2) for it in inputs]
    attend = functional.scaled_dot_product_attention
    if is_plain and (queries == keys or not is_causal):
        return attend(*by_heads, is_causal=is_causal, **options).transpose(1, 2)
    # A query that sees no key gets zeros, which not all of PyTorch's kernels would give.
    seen = mask.seen(queries, keys, q.device)
    is_blind = ~seen.any(-1, keepdim=True)
    seen = seen | is_blind
    scores = seen if bias is None else torch.where(seen, bias.to(q.dtype), -torch.inf)
    y = attend(*by_heads, attn_mask=scores, **options)
    return y.masked_fill(is_blind, 0).transpose(1, 2)


def _from_cache(
    cache: InferenceParams, q: Tensor, sides: tuple[int, int], keys: int
) -> Mask:
    """The mask of a step's queries over all cached keys."""
    counts, lengths = cache._counts(q), list(cache.sequences.values())
    if min(counts) == q.shape[1] and min(lengths) == keys:
        return Mask(*sides, True)
    of_queries, of_keys = (
        torch.arange(size, device=q.device) < torch.tensor(used).to(q.device)[:, None]
        for size, used in ((q.shape[1], counts), (keys, lengths))
    )
    return Mask(*sides, True, (of_queries, of_keys))


class DotProductAttention(torch.nn.Module):
    """softmax(scale · Q Kᵀ + bias) V for each head, under a mask. No recipe applies to it.

    Q, K and V have the axes that `qkv_format` names: sequence, batch, heads and size. In the
    result the last two are merged.
    """

    def __init__(
        self,
        num_attention_heads: int,
        kv_channels: int | tuple[int, int],
        num_gqa_groups: int | None = None,
        attention_dropout: float = 0.0,
        qkv_format: str = "sbhd",
        attn_mask_type: str = "causal",
        window_size: tuple[int, int] | None = None,
        *,
        softmax_scale: float | None = None,
        **others: Any,
    ) -> None:
        super().__init__()
        defaults = {"softmax_type": "vanilla", "bottom_right_diagonal": None}
        ignored = WITHOUT_EFFECT | {"attention_type", "layer_number"}
        require_defaults(self, others, ONLY_DEFAULTS | defaults, ignored)
        require_choice("qkv_format", qkv_format, FORMATS)
        require_probability("attention_dropout", attention_dropout)
        heads = num_attention_heads
        groups = heads if num_gqa_groups is None else num_gqa_groups
        sizes = (kv_channels,) * 2 if isinstance(kv_channels, int) else kv_channels
        if min(heads, groups, *sizes) < 1 or heads % groups:
            raise ValueError(
                f"there are {heads} heads of {kv_channels} values in {groups} groups; each "
                "number must be at least 1, and num_gqa_groups must divide the heads"
            )
        self._shapes = [(heads, sizes[0]), (groups, sizes[0]), (groups, sizes[1])]
        self.attention_dropout, self.qkv_format = attention_dropout, qkv_format
        self.attn_mask_type = checked_type(attn_mask_type)
        self.window_size = window_size
        self.softmax_scale = (
            sizes[0] ** -0.5 if softmax_scale is None else softmax_scale
        )

    def _by_batch(self, inputs: list[Tensor], layout: str) -> list[Tensor]:
        require_choice("qkv_format", layout, FORMATS)
        shapes = [tuple(it.shape) for it in inputs]
        at = layout.index("b")
        fits = all(it[2:] == wanted for it, wanted in zip(shapes, self._shapes))
        if not fits or shapes[1][:2] != shapes[2][:2] or shapes[0][at] != shapes[1][at]:
            raise ValueError(
                f"q, k and v have the shapes {shapes}, but must be `{layout}` with one "
                f"batch, as many values as keys, and the last axes {self._shapes}"
            )
        kind = inputs[0].device.type
        if kind != "meta" and torch.is_autocast_enabled(kind):
            inputs = [it.to(torch.get_autocast_dtype(kind)) for it in inputs]
        if len({it.dtype for it in inputs}) > 1:
            raise TypeError(f"q, k and v are {[it.dtype for it in inputs]}, not alike")
        return [it.transpose(0, 1) if at else it for it in inputs]

    def forward(
        self,
        query_layer: Tensor,
        key_layer: Tensor,
        value_layer: Tensor,
        attention_mask: Tensor | tuple[Tensor, Tensor] | None = None,
        qkv_format: str | None = None,
        *,
        attn_mask_type: str | None = None,
        window_size: tuple[int, int] | None = None,
        core_attention_bias_type: str = "no_bias",
        core_attention_bias: Tensor | None = None,
        inference_params: InferenceParams | None = None,
        **others: Any,
    ) -> Tensor:
        """With `inference_params`, the keys and values are appended to its cache, whose
        lengths replace `attention_mask`.
        """
        require_defaults(self, others, _CALL_DEFAULTS, _CALL_WITHOUT_EFFECT)
        layout = qkv_format or self.qkv_format
        q, k, v = self._by_batch([query_layer, key_layer, value_layer], layout)
        kind = checked_type(attn_mask_type or self.attn_mask_type)
        window_size = window_size or self.window_size
        if inference_params is None:
            shape = [len(q), q.shape[1], k.shape[1]]
            mask = mask_of(kind, window_size, attention_mask, shape)
        elif kind == "arbitrary":
            raise NotImplementedError("`inference_params` takes no arbitrary mask")
        else:
            k, v = inference_params._extend(self, k, v)
            sides = window(kind, window_size)
            mask = _from_cache(inference_params, q, sides, k.shape[1])
        bias = self._bias(core_attention_bias_type, core_attention_bias)
        dropout = self.attention_dropout if self.training else 0.0
        y = _attend([q, k, v], mask, bias, dropout, float(self.softmax_scale))
        return (y.transpose(0, 1) if layout == "sbhd" else y).flatten(2).contiguous()

    def _bias(self, kind: str, bias: Tensor | None) -> Tensor | None:
        """What is added to the scaled scores."""
        require_choice("core_attention_bias_type", kind, _BIAS_TYPES)
        if (bias is None) != (kind == "no_bias"):
            given = "no" if bias is None else "a"
            raise ValueError(
                f"core_attention_bias_type is `{kind}`, but there is {given} bias"
            )
        if bias is not None and kind == "pre_scale_bias":
            return bias * self.softmax_scale
        return bias
