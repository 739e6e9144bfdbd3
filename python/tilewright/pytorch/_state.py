"""The state that a module keeps for each recipe that it has run under."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.utils._python_dispatch import _disable_current_modes

from .._native import Live
from . import _history, _ranks
from ._autocast import Situation, situation
from ._extra_state import Entry
from ._recompute import Region, is_tracing_a_subgraph, regions_of


@contextlib.contextmanager
def _unobserved() -> Iterator[None]:
    """For bookkeeping, which no tracer or selective checkpoint should take for the model."""
    with _disable_current_modes(), torch.inference_mode(False):
        yield


class RecipeStates:
    """They are neither parameters nor buffers, so that nothing casts, averages, shards or
    broadcasts them. Each is made at its first use, and keeps its address from then on.
    """

    def __init__(self, groups: int, tensors: Any = ()) -> None:
        self.groups = groups
        self._tensors: dict[tuple[str, torch.device], Tensor] = {}
        """By recipe and device. A replica of `DataParallel` has its own."""
        self.awaited_weights: set[str] = set()
        """Those that a loaded state came without, until the next pass."""
        self._given: dict[str, tuple[Tensor, Tensor | None]] = {}
        """Dynamo's guards tell tensors apart by address, so a copy must outlive its read."""
        self._live = Live(torch.compiler.disable(self._for_key))
        for recipe, tensor in tensors:
            self._keep(recipe, tensor)

    def __reduce__(self) -> tuple[Any, ...]:
        return RecipeStates, (self.groups, list(self._latest().items()))

    def for_call(
        self, recipe: str, device: torch.device, now: Situation | None
    ) -> tuple[Tensor, Tensor | None]:
        """The state, and any copy of it that this forward pass must read instead.

        Code that is being compiled has no situation until it runs.
        """
        if now is None:
            index = "" if device.index is None else f":{device.index}"
            may_repeat = is_dynamo_compiling() and is_tracing_a_subgraph()
            return getattr(self._live, f"of {device.type}{index} {may_repeat} {recipe}")
        state = self.ensure(recipe, device)
        self.awaited_weights.clear()
        if not _history.is_delayed(recipe):
            return state, None
        scope, regions, replayed = now
        _ranks.share(state, None if scope is None else scope.ranks)
        if not regions and replayed is None:
            return state, None
        known = [
            it.histories.get(state) for it in [replayed, *regions] if it is not None
        ]
        copy = next((it for it in known if it is not None), None)
        if regions and copy is None:
            with _unobserved():
                copy = state.clone()
        for region in regions:
            region.histories.setdefault(state, copy)
        return state, copy

    def _for_key(self, key: str) -> tuple[Tensor, Tensor | None]:
        device, may_repeat, recipe = key.split(" ", 2)
        now = situation()
        if may_repeat == "True":
            # A graph keeps its copy as an input. While tracing, each read must give the same.
            tracing = torch._guards.TracingContext.try_get()
            own = regions_of([tracing], None) if tracing else [Region(None)]
            now = now._replace(regions=[*now.regions, *own])
        self._given[key] = self.for_call(recipe, torch.device(device), now)
        return self._given[key]

    def ensure(self, recipe: str, device: torch.device) -> Tensor:
        """It starts as zeros, or as what it was on the module's last device."""
        state = self._tensors.get((recipe, device))
        if state is not None:
            return state
        if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
            raise RuntimeError(
                "a CUDA graph cannot allocate a recipe's state; "
                "run one forward pass under the recipe before the capture"
            )
        earlier, shape = self._latest().get(recipe), _history.shape(recipe, self.groups)
        with _unobserved():
            state = torch.zeros(shape, dtype=torch.int32, device=device)
            return self._keep(
                recipe, state if earlier is None else state.copy_(earlier)
            )

    def _keep(self, recipe: str, state: Tensor) -> Tensor:
        # A compiler's CUDA graph would otherwise work on a copy.
        state._dynamo_static_input_type = "unguarded"  # type: ignore[attr-defined]
        self._tensors[recipe, state.device] = state
        return state

    def _latest(self) -> dict[str, Tensor]:
        return {key[0]: it for key, it in self._tensors.items() if not it.is_meta}

    def moved(self) -> None:
        """Drops the copies that the module left on earlier devices."""
        latest = self._latest().items()
        self._tensors = {(recipe, it.device): it for recipe, it in latest}

    def entries(self) -> list[Entry]:
        """Those that have seen a backward pass."""
        found = []
        for recipe, state in self._latest().items():
            ranks = _ranks.holders(state) if _history.is_delayed(recipe) else None
            found.append(Entry(recipe, state.cpu().numpy(), ranks))
        return [entry for entry in found if entry.words.any()]

    def replace(self, entries: list[Entry], device: torch.device) -> None:
        """In place, as a captured graph has the addresses.

        Amaxes of another rank's data are left out: they could clip this rank's.
        """
        rank = _ranks.rank()
        own = {
            it.recipe: torch.from_numpy(it.words)
            for it in entries
            if rank is None or it.ranks is None or rank in it.ranks
        }
        for recipe in own:
            self.ensure(
                recipe, torch.device("cpu") if device.type == "meta" else device
            )
        with _unobserved():
            for (recipe, _), state in self._tensors.items():
                if recipe in own:
                    state.copy_(own[recipe])
                else:
                    state.zero_()
