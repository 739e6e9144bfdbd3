"""`convert`, on plain modules."""

import copy
import pickle

import pytest
import torch
from tilewright.pytorch import GroupedLinear, Linear, autocast, convert
from tilewright.recipe import (
    DelayedScaling,
    Float8BlockScaling,
    Format,
    MXFP8BlockScaling,
    NVFP4BlockScaling,
)
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune
from training import BF16, assert_same, batch, differ, relative_error, under


def expected(layer, recipe, x):
    """What our own `Linear` gives with this layer's values."""
    twin = Linear(32, 32, device=x.device, dtype=BF16)
    twin.load_state_dict({"weight": layer.weight, "bias": layer.bias})
    with under(recipe):
        return twin(x)


@pytest.fixture
def layer(device):
    return nn.Linear(32, 32, device=device, dtype=BF16)


@pytest.fixture
def x(device):
    return batch(0, device)[0]


def test_parameters_ties_hooks_and_the_random_state_stay(layer, x):
    model, calls = nn.Sequential(layer, nn.ReLU(), copy.deepcopy(layer)), []
    model[2].weight = layer.weight
    layer.register_forward_hook(lambda *_: calls.append(1))
    before, keys = list(model.parameters()), list(model.state_dict())
    random = torch.get_rng_state()
    assert convert(model) is model and torch.equal(torch.get_rng_state(), random)
    assert model[0] is layer and isinstance(layer, Linear)
    assert [*map(id, model.parameters())] == [*map(id, before)]
    assert list(model.state_dict()) == keys and model[2].weight is layer.weight
    assert_same(layer(input=x), expected(layer, "current", x))
    assert calls == [1] and "recipe=current" in repr(model)


def test_converting_again_changes_the_recipe_and_autocast_overrides_it(layer, x):
    for recipe in ["delayed", None, "nvfp4", "block", "mxfp8"]:
        assert_same(convert(layer, recipe)(x), expected(layer, recipe, x))
        assert ("_extra_state" in layer.state_dict()) == (
            recipe in ("delayed", "nvfp4")
        )
    for recipe in ["current", None]:
        with under(recipe):
            assert_same(layer(x), expected(layer, recipe, x))


def test_a_filter_chooses_and_our_own_modules_get_the_recipe_too(layer, x):
    experts = GroupedLinear(1, 32, 32, device=x.device, dtype=BF16)
    model = nn.ModuleDict({"left": layer, "experts": experts})
    with autocast("block"):
        scoped = experts(x, [12])
    convert(model, "block", lambda module, name: name != "left")
    with pytest.warns(UserWarning, match="no layer to take"):
        convert(model, filter=lambda *_: False)
    assert type(layer) is nn.Linear
    assert_same(experts(x, [12]), scoped)


class Doubled(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


def test_a_subclass_keeps_its_methods_and_can_be_pickled(x):
    layer = Doubled(32, 32, device=x.device, dtype=BF16)
    for recipe in ("delayed", "block"):
        with pytest.warns(UserWarning, match="a `forward` of their own"):
            convert(layer, recipe)
    for twin in [layer, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))]:
        assert isinstance(twin, Doubled)
        assert_same(twin(x), 2 * expected(layer, "block", x))


@pytest.mark.parametrize("is_first", [False, True])
def test_parametrisations_and_pruning_work_before_and_after(layer, x, is_first):
    if is_first:
        convert(layer)
    prune.l1_unstructured(parametrizations.weight_norm(layer), "bias", 0.5)
    if not is_first:
        convert(layer)
    y = layer(x)
    y.sum().backward()
    assert all(it.grad.any() for it in layer.parameters())
    assert_same(y, expected(layer, "current", x))
    parametrize.remove_parametrizations(layer, "weight")
    assert_same(layer(x), y)


def test_a_layer_with_accelerates_hook_is_converted(layer, x):
    hooks = pytest.importorskip("accelerate.hooks")
    hooks.add_hook_to_module(layer, hooks.AlignDevicesHook(x.device))
    assert_same(convert(layer)(x), expected(layer, "current", x))


def test_a_model_on_the_meta_device_is_converted_and_then_filled(x):
    with torch.device("meta"):
        layer = convert(nn.Linear(32, 32, dtype=BF16), "delayed")
    assert layer(x.to("meta")).shape == x.shape
    layer.to_empty(device=x.device).reset_parameters()
    assert layer.weight.abs().max() <= 32**-0.5 + 2**-8, "as PyTorch initialises it"
    assert_same(layer(x), expected(layer, "current", x))


def test_any_number_of_axes_and_a_bias_that_comes_and_goes(layer, x):
    row = convert(layer, "block")(x)[0, 0]
    assert_same([layer(x[0, 0]), layer(x[None])[0, 0, 0]], [row, row])
    assert layer(x[:0]).shape == (0, 6, 32)
    layer.bias = None
    assert differ([layer(x[0, 0])], [row])


def test_transformer_engines_other_arguments(layer, x):
    named = {"name": "fc1", "parallel_mode": "column", "ub_overlap_ag": False}
    assert isinstance(Linear(8, 4, device=x.device, **named), nn.Linear)
    assert DelayedScaling(1, Format.E4M3, 16, "max", None, True).amax_history_len == 16
    NVFP4BlockScaling(fp4_format=Format.E2M1, fp8_dpa=False)
    layer.weight.data[0] *= 2**20
    exact = layer(x)[..., 1:]
    for dimensions, is_close in [(1, True), (2, False)]:
        convert(layer, Float8BlockScaling(w_block_scaling_dim=dimensions))
        y = torch.compile(layer, backend="aot_eager", fullgraph=True)(x)
        y.sum().backward()
        assert (relative_error(y[..., 1:], exact) < 0.06) == is_close
    for make in [
        lambda: DelayedScaling(fp8_dpa=True),
        lambda: DelayedScaling(amax_compute_algo=max),
        lambda: MXFP8BlockScaling(margin=1),
        lambda: layer(x, fp8_output=True),
    ]:
        with pytest.raises(NotImplementedError, match="can"):
            make()


def test_bad_arguments_are_named_and_change_nothing(layer):
    model = nn.Sequential(layer, nn.LazyLinear(4))
    for kind, message, arguments in [
        (TypeError, "not a torch.nn.Module", [model.state_dict]),
        (ValueError, "names no recipe", [model, "fp8"]),
        (TypeError, "`1` is lazy", [model]),
    ]:
        with pytest.raises(kind, match=message):
            convert(*arguments)
    assert type(layer) is nn.Linear
