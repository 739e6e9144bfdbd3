"""`pytest --tilewright-sim`, which runs a project's Triton launches on the simulator."""

import contextlib
import importlib.util
from typing import Any

import pytest

from .._native import SimulatedGpu
from ._settings import Settings, current, settings

_DRIVER = pytest.StashKey[Any]()
_NUMBERS = {
    "seed": "the scheduler's seed",
    "sm_count": "the number of SMs",
    "step_limit": "the warp instructions after which a launch is stopped",
    "max_configs": "how many configurations of an autotuned kernel are checked",
}


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("tilewright")
    group.addoption(
        "--tilewright-sim",
        action="store_true",
        help="run Triton kernels on a simulated GPU, and check them for races",
    )
    group.addoption(
        "--tilewright-card",
        metavar="CARD",
        help="a100, rtx4090, h100, b200 or rtx5090; h100 by default",
    )
    group.addoption(
        "--tilewright-allow",
        action="append",
        default=[],
        metavar="KIND@FILE:LINE",
        help="do not report this finding, as in race@kernel.py:12",
    )
    for name, meaning in _NUMBERS.items():
        group.addoption(
            f"--tilewright-{name.replace('_', '-')}",
            type=int,
            default=getattr(Settings, name),
            metavar="N",
            help=f"{meaning}; %(default)s by default",
        )


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Starts before any conftest.py, which may ask Triton or PyTorch for the device."""
    options = early_config.known_args_namespace
    if not options.tilewright_sim:
        return
    if not importlib.util.find_spec("triton"):
        raise pytest.UsageError("--tilewright-sim needs Triton: pip install triton")
    from ._triton import Driver

    stack = contextlib.ExitStack()
    early_config.add_cleanup(stack.close)
    numbers = {name: getattr(options, f"tilewright_{name}") for name in _NUMBERS}
    card, allow = options.tilewright_card, options.tilewright_allow
    try:
        stack.enter_context(settings(card=card, allow=allow, **numbers))
        SimulatedGpu(current())
    except ValueError as error:
        raise pytest.UsageError(str(error)) from None
    driver = early_config.stash[_DRIVER] = Driver()
    stack.enter_context(driver.installed())
    if importlib.util.find_spec("torch"):
        from ._torch import cuda_on_cpu

        stack.enter_context(cuda_on_cpu())


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    # With pytest-xdist, the launches are in other processes.
    if _DRIVER in config.stash and not config.pluginmanager.has_plugin("dsession"):
        launches = config.stash[_DRIVER].launches
        terminalreporter.write_line(f"tilewright: simulated {launches} Triton launches")
