"""Rotary position embeddings."""

from typing import Any

import torch
from torch import Tensor

from ._options import device_or_default, require_defaults


class RotaryPositionEmbedding(torch.nn.Module):
    """Makes the `rotary_pos_emb` of an attention layer whose heads have `dim` values.

    It has no buffers, so casting a model never rounds its frequencies.
    """

    def __init__(
        self,
        dim: int,
        rotary_percent: float = 1.0,
        *,
        rotary_base: float = 10000.0,
        interleaved: bool = False,
        **others: Any,
    ) -> None:
        super().__init__()
        scaling = ("seq_len_interpolation_factor", "pretrained_max_position_embeddings")
        require_defaults(self, others, dict.fromkeys(scaling), ())
        self.dim = int(dim * min(rotary_percent, 1))
        self.rotary_base, self.interleaved = rotary_base, interleaved

    def forward(self, max_seq_len: int, offset: int = 0) -> Tensor:
        """Each position's angles, as float32 [max_seq_len, 1, 1, dim]."""
        kind: dict[str, Any] = {
            "dtype": torch.float32,
            "device": device_or_default(None),
        }
        rates = self.rotary_base ** -(torch.arange(0, self.dim, 2, **kind) / self.dim)
        angles = torch.arange(offset, offset + max_seq_len, **kind)[:, None] * rates
        angles = (
            angles.repeat_interleave(2, 1) if self.interleaved else angles.tile(1, 2)
        )
        return angles[:, None, None]


def rotate(
    x: Tensor, table: Tensor, starts: list[int] | None, interleaved: bool
) -> Tensor:
    """Rotates x [batch, tokens, heads, size]. `starts` has each sequence's first position."""
    tokens, width = x.shape[1], table.shape[-1]
    end = tokens + (max(starts) if starts else 0)
    if table.ndim != 4 or len(table) < end or width > x.shape[-1] or width % 2:
        raise ValueError(
            f"rotary_pos_emb has shape {tuple(table.shape)}, and must be [at least "
            f"{end}, 1, 1, an even size up to {x.shape[-1]}]"
        )
    rows = [table[start : start + tokens, 0] for start in starts or [0]]
    angles = torch.stack(rows).to(x.device, torch.float32)
    part = x[..., :width].float()
    if interleaved:
        across = torch.stack([-part[..., 1::2], part[..., ::2]], -1).flatten(-2)
    else:
        across = torch.cat([-part[..., width // 2 :], part[..., : width // 2]], -1)
    rotated = (part * angles.cos() + across * angles.sin()).to(x.dtype)
    return rotated if width == x.shape[-1] else torch.cat([rotated, x[..., width:]], -1)
