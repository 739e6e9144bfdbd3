"""Verifies the native kernels for Ada and Blackwell on a real card."""

import sys
from datetime import timedelta

from . import _native

_CHILD = (
    "import sys; from tilewright import _native; "
    "print(_native.verify_variant(sys.argv[1]))"
)


def verify(device: str | None = None, *, time_limit: float = 120.0) -> bool:
    """Tests and times the native kernels, and enables those that are right and faster.

    Until then an Ada or Blackwell card takes the portable path. Each kernel runs in a
    child process, which is killed after `time_limit` seconds. The verdicts are recorded
    for that model of card and driver, as by `tilewright doctor --verify`.

    `device` is such as `"cuda:1"`; the default is `TILEWRIGHT_DEVICE`, or the first GPU.
    It prints a report fit for a bug tracker, and returns whether every kernel is right.
    """
    if not time_limit > 0:
        raise ValueError(f"`time_limit` must be positive, and is {time_limit}")
    # The child must import the same copy of the package.
    setup = f"import sys; sys.path[:] = {sys.path!r}; "
    child = [sys.executable, "-c", setup + _CHILD]
    passed, report = _native.verify(device, timedelta(seconds=time_limit), child)
    print(report)
    return passed
