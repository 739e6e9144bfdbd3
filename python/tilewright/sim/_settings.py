"""The simulator's settings."""

import contextlib
import contextvars
import dataclasses
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from .._native import describe_card

_RANGES = {
    "seed": range(2**64),
    "sm_count": range(1, 257),
    "step_limit": range(1, 2**64),
    "max_configs": range(1, 2**32),
}


class Card(NamedTuple):
    name: str
    capability: tuple[int, int]
    shared_bytes: int


@dataclasses.dataclass(frozen=True)
class Settings:
    card: str | None = None
    seed: int = 0
    sm_count: int = 4
    step_limit: int = 2_000_000_000
    check: bool = True
    allow: Sequence[str] = ()
    max_configs: int = 1000

    def target(self) -> Card:
        """The card that Triton compiles for."""
        return Card(*describe_card("h100" if self.card is None else self.card))

    def __post_init__(self) -> None:
        self.target()
        for name, legal in _RANGES.items():
            value = getattr(self, name)
            if operator.index(value) not in legal:
                raise ValueError(
                    f"{name} is {value}; it must be {legal[0]} to {legal[-1]}"
                )


NAMES = tuple(field.name for field in dataclasses.fields(Settings))
_DEFAULT = Settings()
_current = contextvars.ContextVar("tilewright.sim.settings", default=_DEFAULT)


def current() -> Settings:
    return _current.get()


@contextlib.contextmanager
def settings(**changes: Any) -> Iterator[None]:
    """Changes settings for the launches inside a `with` block, or a decorated function.

    card: "a100", "rtx4090", "h100", "b200" or "rtx5090". By default Triton compiles for
        an H100, and PTX text runs on one unless its `.target` needs another card.
    seed: 0 runs warps round-robin; other seeds shuffle warps, blocks and copies.
    sm_count: the number of SMs, which decides how many blocks are resident at once.
    step_limit: the warp instructions after which a launch is stopped.
    check: whether to look for races, missing fences and uninitialised reads.
    allow: findings to leave out, as "race@kernel.py:12", besides those already allowed.
    max_configs: how many of an autotuned kernel's configurations are checked.
    """
    for name in changes.keys() - NAMES:
        raise TypeError(f"`{name}` is not a setting; they are {', '.join(NAMES)}")
    allow = changes.get("allow", ())
    added = [allow] if isinstance(allow, str) else allow
    changes["allow"] = (*current().allow, *added)
    token = _current.set(dataclasses.replace(current(), **changes))
    try:
        yield
    finally:
        _current.reset(token)
