"""Tests run on the GPU, or on the simulator if there is none or `TILEWRIGHT_DEVICE=sim`."""

import os

import pytest
import torch


@pytest.fixture
def device():
    torch.manual_seed(0)
    asked = os.environ.get("TILEWRIGHT_DEVICE") or "auto"
    if asked == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    return "cpu" if asked == "sim" else asked


@pytest.fixture
def gpu(device):
    if device == "cpu":
        pytest.skip("it needs a GPU")
    return device


def forbid_skip(report):
    """`TILEWRIGHT_NO_SKIP` is `all`, or lists the needs whose lack is a failure."""
    if report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2]
        need = "gpu" if "needs a GPU" in reason else "packages"
        if {"all", need} & set(os.environ.get("TILEWRIGHT_NO_SKIP", "").split(",")):
            report.outcome = "failed"
            report.longrepr = f"{reason}, and TILEWRIGHT_NO_SKIP forbids that"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return forbid_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return forbid_skip((yield))
