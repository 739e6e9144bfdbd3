"""Ada and Blackwell, on the simulator. A process keeps its first simulator, so each has its own."""

import os
import subprocess
import sys

import pytest
import tilewright

torch = pytest.importorskip("torch")

STEP = """
import sys, torch
from tilewright.pytorch import GroupedLinear, Linear, autocast

torch.manual_seed(0)
results = []
for layer, sizes in [(Linear(96, 40), []), (GroupedLinear(3, 96, 40), [[5, 0, 32]])]:
    x = torch.randn(37, 96, requires_grad=True)
    with autocast(sys.argv[1]):
        y = layer(x, *sizes)
    y.backward(torch.randn_like(y))
    results += [y.detach(), x.grad, next(layer.parameters()).grad]
torch.save(results, sys.argv[2])
"""


def step(device, recipe, folder):
    folder.mkdir()
    settings = {"TILEWRIGHT_DEVICE": device, "TILEWRIGHT_INSPECT": str(folder)}
    command = [sys.executable, "-c", STEP, recipe, folder / "results.pt"]
    subprocess.run(command, env=os.environ | settings, check=True)
    launched = " ".join(path.name for path in folder.rglob("*"))
    return torch.load(folder / "results.pt"), launched


@pytest.mark.parametrize("recipe", ["mxfp8", "nvfp4"])
def test_native_layers_match_emulated_ones(recipe, tmp_path):
    emulated, _ = step("sim", recipe, tmp_path / "hopper")
    native, launched = step("sim:b200", recipe, tmp_path / "blackwell")
    assert f"dense_{recipe}" in launched and f"grouped_{recipe}" in launched
    for found, expected in zip(native, emulated, strict=True):
        # Both add the same products in f32, in another order.
        assert (found - expected).abs().max() <= 1e-5 * expected.abs().max()


def test_verify_reports_each_variant(capsys):
    assert tilewright.verify("sim:rtx4090")
    assert "8 of 8 variants passed" in capsys.readouterr().out


def test_verify_stops_a_kernel_at_the_time_limit(capsys):
    assert not tilewright.verify("sim:rtx4090", time_limit=1e-3)
    assert "TIMED OUT" in capsys.readouterr().out
