"""The state that a module keeps for each recipe that it has run under."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.utils._python_dispatch import _disable_current_modes

from .._native import OpaqueAttributes
from . import _distributed, _history
from ._autocast import CallContext, call_context
from ._extra_state import Entry
from ._history import Words
from ._recompute import CheckpointRegion, is_tracing_a_subgraph, regions_of


@contextlib.contextmanager
def _unobserved() -> Iterator[None]:
    """Hides bookkeeping from tracers and selective checkpointing, which would record it."""
    with _disable_current_modes(), torch.inference_mode(False):
        yield


class RecipeStates:
    """One module's state tensors, one for each recipe.

    They are neither parameters nor buffers, so nothing casts, averages, shards or broadcasts
    them. Each is allocated at its first use, and then keeps its address.
    """

    def __init__(self, groups: int, tensors: Any = ()) -> None:
        self.groups = groups
        self._tensors: dict[tuple[str, torch.device], Tensor] = {}
        """Keyed by device too, because each replica of `DataParallel` has its own state."""
        self.awaited_weights: set[str] = set()
        """The weights that may still arrive for a loaded state, until the next forward pass."""
        self._given: dict[str, tuple[Tensor, Tensor | None]] = {}
        """Keeps what Dynamo last read alive, because its guards identify tensors by address."""
        self._opaque = OpaqueAttributes(torch.compiler.disable(self._for_key))
        for recipe, tensor in tensors:
            self._keep(recipe, tensor)

    def __reduce__(self) -> tuple[Any, ...]:
        return RecipeStates, (self.groups, list(self._latest().items()))

    def of_gemm(self, _index: int, _recipe: str) -> "RecipeStates":
        return self

    def for_call(
        self, recipe: str, device: torch.device, context: CallContext | None
    ) -> tuple[Tensor, Tensor | None]:
        """The state, and any copy of it that this forward pass must read instead.

        `context` is None while compiling. The lookup then happens before each run of the graph.
        """
        if context is None:
            index = "" if device.index is None else f":{device.index}"
            may_repeat = is_dynamo_compiling() and is_tracing_a_subgraph()
            return getattr(
                self._opaque, f"of {device.type}{index} {may_repeat} {recipe}"
            )
        state = self.ensure(recipe, device)
        self.awaited_weights.clear()
        if not _history.is_delayed(recipe):
            return state, None
        scope, regions, replayed = context
        _distributed.share(state, None if scope is None else scope.ranks)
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
        context = call_context()
        if may_repeat == "True":
            # The graph takes the copy as an input. While tracing, every read must give the same
            # one.
            tracing = torch._guards.TracingContext.try_get()
            own = regions_of([tracing], None) if tracing else [CheckpointRegion(None)]
            context = context._replace(regions=[*context.regions, *own])
        self._given[key] = self.for_call(recipe, torch.device(device), context)
        return self._given[key]

    def ensure(self, recipe: str, device: torch.device) -> Tensor:
        """The state on `device`. A new one is zeros, or a copy from the module's last device."""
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
        # Without this mark, Inductor's CUDA graphs would update a copy of the state.
        state._dynamo_static_input_type = "unguarded"  # type: ignore[attr-defined]
        self._tensors[recipe, state.device] = state
        return state

    def _latest(self) -> dict[str, Tensor]:
        return {key[0]: it for key, it in self._tensors.items() if not it.is_meta}

    def moved(self) -> None:
        """Drops the copies that the module left on earlier devices."""
        latest = self._latest().items()
        self._tensors = {(recipe, it.device): it for recipe, it in latest}

    def words(self) -> dict[str, Words]:
        """Each recipe's state, copied to the host."""
        return {recipe: it.cpu().numpy() for recipe, it in self._latest().items()}

    def entries(self) -> list[Entry]:
        """The states that a backward pass has written, copied to the host."""
        found = []
        for recipe, state in self._latest().items():
            ranks = (
                _distributed.contributing_ranks(state)
                if _history.is_delayed(recipe)
                else None
            )
            found.append(Entry(recipe, state.cpu().numpy(), ranks))
        return [entry for entry in found if entry.words.any()]

    def replace(self, entries: list[Entry], device: torch.device) -> None:
        """Loads `entries`, and zeroes all other states. This works in place, for CUDA graphs'
        sake.

        An amax history from other ranks is skipped, because it could clip this rank's data.
        """
        rank = _distributed.rank()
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


class ChainedStates:
    """The states of a module with several GEMMs, which it stores as consecutive groups.

    Each GEMM has its own amax history. All count NVFP4's random numbers in the first one's state.
    """

    def __init__(self, gemms: int, groups_each: int = 1) -> None:
        self.groups = gemms * groups_each
        self._parts = [RecipeStates(groups_each) for _ in range(gemms)]

    @property
    def awaited_weights(self) -> set[str]:
        return self._parts[0].awaited_weights

    @awaited_weights.setter
    def awaited_weights(self, names: set[str]) -> None:
        self._parts[0].awaited_weights = names

    def _holders(self, recipe: str) -> list[RecipeStates]:
        return self._parts if _history.is_delayed(recipe) else self._parts[:1]

    def of_gemm(self, index: int, recipe: str) -> RecipeStates:
        return self._parts[index if _history.is_delayed(recipe) else 0]

    def ensure(self, recipe: str, device: torch.device) -> None:
        for part in self._holders(recipe):
            part.ensure(recipe, device)

    def moved(self) -> None:
        for part in self._parts:
            part.moved()

    def words(self) -> dict[str, Words]:
        each = [part.words() for part in self._parts]
        return {
            recipe: np.concatenate(
                [it.get(recipe, 0 * first) for it in each[: len(self._holders(recipe))]]
            )
            for recipe, first in each[0].items()
        }

    def entries(self) -> list[Entry]:
        ranks = {it.recipe: it.ranks for part in self._parts for it in part.entries()}
        words = self.words()
        return [Entry(recipe, words[recipe], it) for recipe, it in ranks.items()]

    def replace(self, entries: list[Entry], device: torch.device) -> None:
        for at, part in enumerate(self._parts):
            rows = slice(at * part.groups, (at + 1) * part.groups)
            own = [it._replace(words=it.words[rows]) for it in entries]
            part.replace([it for it in own if len(it.words)], device)
