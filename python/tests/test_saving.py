"""Every usual way to save a model saves all of it, and loads again."""

import pickle

import pytest
import torch
import torch.distributed.checkpoint as dcp
from tilewright.pytorch import GroupedLinear, Linear
from tilewright.recipe import DelayedScaling
from training import Net, assert_same, differ, matrix, step, train, under, usual

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")


def by_torch(net, new, folder):
    torch.save(net.state_dict(), folder / "net.pt")
    new.load_state_dict(torch.load(folder / "net.pt", weights_only=True))


def by_safetensors(net, new, folder):
    library = pytest.importorskip("safetensors.torch")
    library.save_model(net, folder / "net.safetensors")
    library.load_model(new, folder / "net.safetensors")


def by_accelerate(net, new, folder):
    accelerator = pytest.importorskip("accelerate").Accelerator(cpu=True)
    accelerator.save_model(net, folder)
    library = pytest.importorskip("safetensors.torch")
    new.load_state_dict(library.load_file(folder / "model.safetensors"))


def by_distributed_checkpoint(net, new, folder):
    dcp.save(net.state_dict(), checkpoint_id=folder)
    dcp.load(state := new.state_dict(), checkpoint_id=folder)
    new.load_state_dict(state)


WAYS = [by_torch, by_safetensors, by_accelerate, by_distributed_checkpoint]


@matrix
def test_a_new_model_resumes_to_the_same_bits(device, kind, recipe, tmp_path):
    expected = usual(kind, recipe, device)[2]
    net = Net(kind, recipe, device)
    train(net, steps=range(2))
    for way in WAYS:
        (folder := tmp_path / way.__name__).mkdir()
        way(net, new := Net(kind, recipe, device, seed=1), folder)
        assert_same(new.state_dict(), net.state_dict())
        assert_same(step(new, 2), expected)


def test_a_long_history_and_several_recipes_resume_from_a_distributed_checkpoint(
    device, tmp_path
):
    recipes = [DelayedScaling(amax_history_len=100_000), "delayed", "nvfp4"]
    net, new = (Net("linear", None, device, seed) for seed in range(2))

    def steps(net, number):
        found = []
        for recipe in recipes:
            net.recipe = recipe
            found.append(step(net, number))
        return found

    steps(net, 0)
    by_distributed_checkpoint(net, new, tmp_path)
    assert_same(steps(new, 1), steps(net, 1))


@pytest.mark.parametrize("kind", ["converted", "grouped"])
@pytest.mark.parametrize("order", [1, -1])
def test_shards_load_in_any_order(device, kind, order):
    net, new = (Net(kind, "delayed", device, seed) for seed in range(2))
    step(net, 0), step(new, 1)
    for name, tensor in list(net.state_dict().items())[::order]:
        new.load_state_dict({name: tensor}, strict=False)
    assert_same(step(new, 2), step(net, 2))
    biases = {name: it for name, it in net.state_dict().items() if "bias" in name}
    new.load_state_dict(biases, strict=False)
    assert_same(step(new, 3), step(net, 3))


def test_a_stateless_conversion_saves_the_state_of_an_autocast(device):
    net, new = (Net("converted", "current", device, seed) for seed in range(2))
    with under("delayed"):
        step(net, 0)
        new.load_state_dict(net.state_dict())
        assert_same(step(new, 1), step(net, 1))


def test_a_state_dict_of_experts_is_no_copy(device):
    layer = GroupedLinear(3, 32, 32, device=device)
    state = layer.state_dict()
    assert len({it.untyped_storage().data_ptr() for it in state.values()}) == 7
    state["weight1"].fill_(3)
    assert (layer.weight1 == 3).all() and (layer.weight2 != 3).all()


@pytest.mark.parametrize(
    "nothing",
    [
        None,
        torch.empty(0, dtype=torch.uint8),
        torch.tensor([*pickle.dumps(None)]).byte(),
    ],
)
def test_transformer_engines_empty_state_loads(device, nothing):
    layer, other = (Linear(8, 4, device=device) for _ in range(2))
    layer.load_state_dict(other.state_dict() | {"_extra_state": nothing})
    assert_same(layer.state_dict(), other.state_dict())


def test_damaged_or_foreign_state_is_refused_and_changes_nothing(device):
    net, other = Net("linear", "delayed", device), Net("grouped", "delayed", device)
    step(net, 0), step(other, 0)
    layer = net.blocks[0].layer
    before = {name: it.clone() for name, it in layer.state_dict().items()}
    good, zeros = before["_extra_state"], {"weight": before["weight"] * 0}
    for state, message in [
        (good[:40], "damaged"),
        (good.index_fill(0, torch.tensor(30), good[30] ^ 1), "damaged"),
        (other.blocks[0].layer.get_extra_state(), "another layer's"),
        (good.index_fill(0, torch.tensor(10), 3), "version 3"),
        (torch.zeros(40, dtype=torch.uint8), "not Tilewright's"),
        ({"scale_fwd": 1}, "not Tilewright's"),
    ]:
        with pytest.raises(ValueError, match=message):
            layer.load_state_dict(before | zeros | {"_extra_state": state})
    assert_same(layer.state_dict(), before)


def test_a_cast_state_dict_loads_and_a_partial_one_leaves_other_layers_alone(device):
    net, new = (Net("linear", "delayed", device, seed) for seed in range(2))
    step(net, 0)
    new.load_state_dict({name: it.bfloat16() for name, it in net.state_dict().items()})
    new.load_state_dict({"other": net.other}, strict=False)
    assert_same(new.state_dict(), net.state_dict())
    fresh = Net("linear", "delayed", device)
    assert differ(fresh.state_dict().values(), net.state_dict().values())


def test_the_weights_of_pytorchs_linear_load(device):
    theirs, ours = torch.nn.Linear(8, 4, device=device), Linear(8, 4, device=device)
    torch.nn.Sequential(ours).load_state_dict(torch.nn.Sequential(theirs).state_dict())
    assert_same(list(ours.parameters()), list(theirs.parameters()))
