"""What release 495b7ad stored, and the programs that its manual showed."""

from pathlib import Path

import pytest
import torch
from tilewright.pytorch import GroupedLinear, Linear, autocast
from tilewright.recipe import DelayedScaling
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from training import assert_same, differ, relative_error
from version_1.write import RECIPES, make, step

FOLDER = Path(__file__).parent / "version_1"


def stored(name, is_grouped, device):
    return torch.load(FOLDER / "runs.pt", map_location=device)[name, is_grouped]


@pytest.mark.parametrize("name", RECIPES)
@pytest.mark.parametrize("is_saved_again", [False, True])
def test_a_linear_takes_the_step_that_the_release_took(device, name, is_saved_again):
    layer, run = make(False, device), stored(name, False, device)
    layer.load_state_dict(run["state"])
    if is_saved_again:
        layer, first = make(False, device), layer
        layer.load_state_dict(first.state_dict())
    assert_same(step(layer, RECIPES[name], 9), run["next"])


@pytest.mark.parametrize("name", RECIPES)
def test_experts_load_their_weights_and_the_history_that_they_shared(device, name):
    layer, bare = make(True, device), make(True, device)
    run = stored(name, True, device)
    layer.load_state_dict(run["state"])
    del run["state"]["_extra_state"]
    assert_same(dict(layer.named_parameters()), run["state"])
    bare.load_state_dict(run["state"])
    found, afresh = step(layer, RECIPES[name], 9), step(bare, RECIPES[name], 9)
    assert differ(found, afresh) == name.startswith(("delayed", "nvfp4"))
    if name.startswith("delayed"):
        # These read only x and dy. Each expert's weight now has a scale of its own.
        assert_same(found[2:], run["next"][2:])
        assert relative_error(found[0], run["next"][0]) < 2**-4


def test_a_pickled_module_and_a_distributed_checkpoint_resume(device, tmp_path):
    dcp_to_torch_save(FOLDER / "distributed", tmp_path / "state.pt")
    loaded = make(False, device)
    loaded.load_state_dict(torch.load(tmp_path / "state.pt"))
    for layer in [loaded, torch.load(FOLDER / "module.pt", weights_only=False)]:
        found = step(layer.to(device), RECIPES["delayed"], 9)
        assert_same(found, stored("delayed", False, device)["next"])


def test_the_manuals_program_runs(device):
    dense = Linear(64, 128, params_dtype=torch.bfloat16, device=device)
    experts = GroupedLinear(3, 128, 64, params_dtype=torch.bfloat16, device=device)
    x = dense.weight.new_ones(40, 64)
    with autocast(DelayedScaling(amax_history_len=16)):
        y = experts(dense(x), [10, 0, 30])
    y.sum().backward()
    with autocast("delayed", enabled=False):
        plain = experts(
            inp=dense(inp=x), m_splits=[10, 0, 30], is_first_microbatch=True
        )
    assert 0 < relative_error(y, plain) < 0.1
    assert dense.weight.grad.any() and not experts.weight1.grad.any()
