"""The KV cache of generation."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ._options import require_defaults

_FROM_FIRST_KEYS = ("dtype", "head_dim_k", "head_dim_v", "max_ctx_len", "num_heads_kv")
"""Transformer Engine's arguments that a layer's first keys and values make needless."""


class InferenceParams:
    """The keys and values that every attention layer has seen, for a batch of sequences.

    Call `pre_step` before each forward pass of the model.
    """

    def __init__(
        self,
        max_batch_size: int,
        max_sequence_length: int,
        *described: Any,
        **others: Any,
    ) -> None:
        """Each layer's cache takes its heads and its type from that layer's keys."""
        paging = dict.fromkeys(["total_num_pages", "page_size", "custom_cache_manager"])
        ignored = (*_FROM_FIRST_KEYS, "qkv_format")
        require_defaults(self, others, paging | {"is_paged": False}, ignored)
        self.max_batch_size = max_batch_size
        self.max_sequence_length = max_sequence_length
        self._caches: dict[torch.nn.Module, list[Tensor]] = {}
        self.reset()

    def reset(self) -> None:
        """Forgets all sequences."""
        self.sequences: dict[Any, int] = {}
        """Each sequence's length after this step, in the order of the batch."""
        self._starts: list[int] = []
        self._slots: dict[Any, int] = {}

    def pre_step(self, step_dict: Mapping[Any, int]) -> None:
        """Takes the id and the count of new tokens of each sequence in the next batch, in order.

        A sequence that is left out has finished, and its room goes to a new one.
        """
        if not 1 <= len(step_dict) <= self.max_batch_size:
            raise ValueError(
                f"the step has {len(step_dict)} sequences, "
                f"and must have from 1 to {self.max_batch_size}"
            )
        starts = [self.sequences.get(name, 0) for name in step_dict]
        for start, (name, count) in zip(starts, step_dict.items()):
            if not 0 <= count <= self.max_sequence_length - start:
                raise ValueError(
                    f"sequence {name} has {start} tokens and gets {count} more, "
                    f"but max_sequence_length is {self.max_sequence_length}"
                )
        kept = {name: slot for name, slot in self._slots.items() if name in step_dict}
        free = iter(sorted(set(range(self.max_batch_size)) - set(kept.values())))
        self._slots = {it: kept[it] if it in kept else next(free) for it in step_dict}
        self._starts = starts
        ends = (start + int(count) for start, count in zip(starts, step_dict.values()))
        self.sequences = dict(zip(step_dict, ends))

    def get_seqlens_pre_step(self) -> Tensor:
        """Each sequence's length before this step, on the host."""
        return torch.tensor(self._starts, dtype=torch.int32, device="cpu")

    def _counts(self, x: Tensor) -> list[int]:
        """Each sequence's new tokens, which x [batch, tokens, ..] must have room for."""
        counts = [end - at for at, end in zip(self._starts, self.sequences.values())]
        if len(counts) != len(x) or max(counts, default=0) > x.shape[1]:
            raise ValueError(
                f"the input has {len(x)} sequences of {x.shape[1]} tokens, but "
                f"`pre_step` was last told of sequences with {counts} new tokens"
            )
        return counts

    def _first(self, x: Tensor) -> list[int]:
        """The position of each sequence's first token in x."""
        self._counts(x)
        return self._starts

    def _extend(self, layer: torch.nn.Module, k: Tensor, v: Tensor) -> list[Tensor]:
        """Appends [batch, tokens, heads, size], and returns all keys and values so far.

        Shorter sequences are padded with zeros.
        """
        counts, slots = self._counts(k), list(self._slots.values())
        if layer not in self._caches:
            room = (self.max_batch_size, self.max_sequence_length)
            self._caches[layer] = [it.new_zeros(*room, *it.shape[2:]) for it in (k, v)]
        longest, found = max(self.sequences.values()), []
        is_in_order = slots == list(range(len(slots)))
        is_even = len(set(zip(self._starts, counts))) == 1
        for cache, new in zip(self._caches[layer], (k.detach(), v.detach())):
            if is_in_order and is_even:
                cache[: len(slots), self._starts[0] : longest] = new[:, : counts[0]]
            else:
                for slot, start, count, row in zip(slots, self._starts, counts, new):
                    cache[slot, start : start + count] = row[:count]
                    # A finished sequence may have left a NaN, which no mask would hide.
                    cache[slot, start + count : longest] = 0
            rows = slice(len(slots)) if is_in_order else slots
            found.append(cache[rows, :longest])
        return found
