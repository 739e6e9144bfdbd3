"""Transformer Engine's attention masks."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ._options import require_choice

MASK_TYPES = (
    "no_mask",
    "padding",
    "causal",
    "padding_causal",
    "causal_bottom_right",
    "padding_causal_bottom_right",
    "arbitrary",
)
UNLIMITED = -1


class Mask(NamedTuple):
    """Which keys each query sees."""

    before: int
    """The keys before a query's own position that it sees, or `UNLIMITED`."""
    after: int
    ends_meet: bool
    """Whether the last query stands at the last key. Otherwise the first ones meet."""
    tokens: tuple[Tensor, Tensor] | None = None
    """Which queries and which keys are not padding, as [batch, tokens] each."""
    hidden: Tensor | None = None
    """True for each score to hide. It broadcasts to [batch, heads, queries, keys]."""

    def is_plain(self, queries: int, keys: int) -> bool:
        """Whether it is no mask, or the causal mask in which the ends meet."""
        is_causal = self.after == 0 and (
            queries <= keys if self.ends_meet else queries == keys
        )
        has_tensors = self.tokens is not None or self.hidden is not None
        is_open = self.before == UNLIMITED and not has_tensors
        return is_open and (self.after == UNLIMITED or is_causal)

    def seen(self, queries: int, keys: int, device: torch.device) -> Tensor:
        """True for each score that counts, as [batch or 1, heads or 1, queries, keys]."""
        of_queries, of_keys = self.tokens or (
            torch.ones(1, count, dtype=torch.bool, device=device)
            for count in (queries, keys)
        )
        positions = of_queries.cumsum(1)
        if self.ends_meet:
            positions = positions + (of_keys.sum(1) - of_queries.sum(1))[:, None]
        ahead = of_keys.cumsum(1)[:, None] - positions[:, :, None]
        seen = of_queries[:, :, None] & of_keys[:, None]
        if self.before != UNLIMITED:
            seen = seen & (ahead >= -self.before)
        if self.after != UNLIMITED:
            seen = seen & (ahead <= self.after)
        return seen[:, None] if self.hidden is None else seen[:, None] & ~self.hidden


def _flags(mask: Any, kind: str) -> Tensor:
    if not isinstance(mask, Tensor) or mask.dtype != torch.bool:
        found = mask.dtype if isinstance(mask, Tensor) else type(mask).__name__
        raise TypeError(
            f"attention_mask is {found}, but the mask type `{kind}` needs "
            "a boolean tensor that is True where a token is hidden"
        )
    return mask


def _unpadded(mask: Any, kind: str, batch: int, tokens: int) -> Tensor:
    if _flags(mask, kind).shape != (batch, 1, 1, tokens):
        raise ValueError(
            f"attention_mask has shape {tuple(mask.shape)}, "
            f"and must be {(batch, 1, 1, tokens)}"
        )
    return ~mask[:, 0, 0]


def checked_type(kind: str) -> str:
    kind = kind.replace(",", "_").replace("causal_padding", "padding_causal")
    require_choice("attn_mask_type", kind, MASK_TYPES)
    return kind


def window(kind: str, window_size: tuple[int, int] | None) -> tuple[int, int]:
    before, after = window_size or (UNLIMITED, UNLIMITED)
    if min(before, after) < UNLIMITED:
        raise ValueError(f"window_size is {window_size}; each side must be -1 or more")
    return before, 0 if "causal" in kind else after


def mask_of(
    kind: str, window_size: tuple[int, int] | None, given: Any, shape: list[int]
) -> Mask:
    """`shape` is the batch, the queries and the keys. Only some kinds read the `given` mask."""
    batch, queries, keys = shape
    mask = Mask(*window(kind, window_size), kind not in ("causal", "padding_causal"))
    if kind == "arbitrary":
        return mask._replace(hidden=_flags(given, kind))
    if "padding" not in kind:
        return mask
    of_queries, of_keys = given if isinstance(given, tuple | list) else (given, given)
    tokens = (
        _unpadded(of_queries, kind, batch, queries),
        _unpadded(of_keys, kind, batch, keys),
    )
    return mask._replace(tokens=tokens)
