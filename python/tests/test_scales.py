"""Scales are never stale or invented, experts are apart, and infinity is never hidden."""

import copy

import pytest
import torch
from tilewright.pytorch import GroupedLinear, Linear, autocast, convert
from tilewright.pytorch._history import SNAPSHOT_WORDS
from tilewright.recipe import DelayedScaling, NVFP4BlockScaling
from torch import nn
from training import (
    BF16,
    KINDS,
    RECIPES,
    Net,
    assert_same,
    batch,
    differ,
    matrix,
    passes,
    relative_error,
    step,
    train,
    under,
)


def ones(*shape, device):
    return torch.ones(shape, dtype=BF16, device=device)


def test_six_layers_with_tiny_gradients_get_those_of_current_scaling_at_once(device):
    layers = nn.Sequential(
        *(Linear(32, 32, dtype=BF16, device=device) for _ in range(6))
    )
    found = passes(layers, "delayed", *batch(0, device))
    assert all(it.any() for it in found)
    assert_same(found, passes(layers, "current", *batch(0, device)))


def load_weights_alone(net):
    weights = net.state_dict().items()
    net.load_state_dict({name: it for name, it in weights if "extra" not in name})


def reset(net):
    for block in net.blocks:
        block.layer.reset_parameters()


def redraw(net):
    """Other values with the same amax."""
    for it in net.parameters():
        it.data.copy_(it.flatten()[torch.randperm(it.numel())].view_as(it))


def initialise(deviation):
    return lambda net: [it.data.normal_(std=deviation) for it in net.parameters()]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "change", [load_weights_alone, reset, initialise(10), initialise(1e-4), redraw]
)
def test_new_weights_start_delayed_scaling_afresh(device, kind, change):
    net = Net(kind, "delayed", device)
    train(net, steps=range(2))
    change(net)
    fresh = Net(kind, "delayed", device)
    with torch.no_grad():
        torch._foreach_copy_(list(fresh.parameters()), list(net.parameters()))
    # The first of these is far below the old history, and the second above the new.
    assert_same(train(net, steps=[-9, -8]), train(fresh, steps=[-9, -8]))


@pytest.mark.parametrize(
    "recipe, clipped",
    [
        (DelayedScaling(amax_history_len=3), [8, 2, 1, 8, 1, 1, 1, 1, 1]),
        (DelayedScaling(amax_history_len=1), [8, 2, 1, 1, 1, 1, 1, 1, 1]),
        (DelayedScaling(amax_history_len=4, margin=1), [8, 2, 1, 16, 1, 1, 1, 1, 2]),
        (DelayedScaling(amax_compute_algo="most_recent"), [8, 2, 1, 1, 1, 1, 1, 1, 1]),
    ],
)
def test_the_history_has_the_length_and_rule_that_were_asked_for(
    device, recipe, clipped
):
    layer, found = Linear(1, 1, False, device, BF16, init_method=nn.init.ones_), []
    for value in [8, 2, 1, 32, 1, 1, 1, 1, 32]:
        both = ones(2, 1, 1, device=device) * value
        found.append([it.item() for it in passes(layer, recipe, *both)[:2]])
    assert found == [[it, it] for it in clipped]


@pytest.mark.parametrize("kind", KINDS)
def test_an_optimisers_step_keeps_the_history(device, kind):
    net = Net(kind, "delayed", device)
    step(net, 0)
    for it in net.parameters():
        it.data += torch.randn_like(it) * it.std() / 4
    found = step(net, 2)
    with under("current"):
        assert relative_error(found[0], net(batch(2, device)[0])) > 0.5, "it clips"


def test_an_expert_without_tokens_or_gradients_gets_its_scales_when_they_come(device):
    layer = GroupedLinear(2, 32, 32, dtype=BF16, device=device)
    x, dy = (it.flatten(0, 1) for it in batch(0, device))
    passes(layer, "delayed", x, dy * 0, [12, 0])
    for sizes in ([12, 0], [0, 12]):
        found = passes(layer, "delayed", x, dy, sizes)
        assert_same(found, passes(layer, "current", x, dy, sizes))


@pytest.mark.parametrize("recipe", RECIPES)
def test_each_experts_weight_has_its_own_scale(device, recipe):
    layer = GroupedLinear(2, 32, 32, bias=False, dtype=BF16, device=device)
    nn.init.constant_(layer.weight0, 2.0**10)
    nn.init.constant_(layer.weight1, 2.0**-10)
    for _ in range(2):
        y = passes(layer, recipe, *ones(2, 32, 32, device=device), [16, 16])[0]
        assert (y[:16] == 2**15).all() and (y[16:] == 0.03125).all()


@pytest.mark.parametrize("recipe", [*RECIPES[:4], NVFP4BlockScaling(disable_rht=True)])
@pytest.mark.parametrize("odd", [2.0**20, float("nan"), float("inf")])
def test_no_block_of_scales_spans_two_experts(device, recipe, odd):
    layer = GroupedLinear(2, 32, 32, bias=False, dtype=BF16, device=device)
    both = ones(2, 32, 32, device=device)
    both[:, :5] = odd
    for _ in range(2):
        assert (passes(layer, recipe, *both, [5, 27])[-1] == 27).all()


@pytest.mark.parametrize(
    "recipe", [*RECIPES[:4], NVFP4BlockScaling(disable_stochastic_rounding=True)]
)
def test_each_expert_is_close_to_a_linear_of_its_own(device, recipe):
    """They round alike, and only the order of their sums differs."""
    sizes, place = [3, 0, 131, 18], {"bias": False, "dtype": BF16, "device": device}
    experts = GroupedLinear(4, 40, 24, **place)
    lone = [Linear(40, 24, **place) for _ in sizes]
    for at, layer in enumerate(lone):
        layer.weight.data = getattr(experts, f"weight{at}").data.mul_(100.0**at)
    for size in (1, 3):
        x, dy = (torch.randn(152, it, device=device).to(BF16) * size for it in (40, 24))
        y, dx, *dws = passes(experts, recipe, x, dy, sizes)
        parts = zip(lone, *(it.split(sizes) for it in (x, dy, y, dx)), dws)
        for layer, own_x, own_dy, *found in parts:
            for mine, expected in zip(found, passes(layer, recipe, own_x, own_dy)):
                assert (
                    torch.equal(mine, expected)
                    or relative_error(mine, expected) < 2**-8
                )


@pytest.mark.parametrize("recipe", [None, *RECIPES])
@pytest.mark.parametrize("odd", [1e30, float("nan")])
def test_rows_after_the_last_expert_are_never_read(device, recipe, odd, monkeypatch):
    # Only sizes on a GPU may leave rows over, as the host checks all others.
    monkeypatch.setattr("tilewright.pytorch._linear.are_device_sizes", lambda *_: True)
    sizes = torch.tensor([6, 6], dtype=torch.int32, device=device)

    def results(spare):
        torch.manual_seed(0)
        layer = GroupedLinear(2, 32, 32, dtype=BF16, device=device)
        both = torch.randn(2, 16, 32, device=device).to(BF16)
        both[:, 12:] = spare
        return [passes(layer, recipe, *both, sizes) for _ in range(2)]

    found = results(odd)
    assert_same(found, results(0))
    assert found[1][0][:12].any() and not found[1][0][12:].any()


@matrix
@pytest.mark.parametrize("odd", [float("inf"), float("nan")])
def test_a_gradient_that_is_not_finite_stays_so_and_spoils_no_later_step(
    device, kind, recipe, odd
):
    net, (x, dy) = Net(kind, recipe, device), batch(0, device)
    step(net, 0)
    layer, sizes = net.blocks[0].layer, [[5, 7]] * (kind == "grouped")
    dy[0, 0, 3] = odd
    with net.scope():
        y = layer(x, *sizes)
    dx, dw, *_ = torch.autograd.grad(y, [x, *layer.parameters()], dy)
    assert not dx[0, 0].isfinite().all() and not dw[3 % len(dw)].isfinite().all()
    assert all(it.isfinite().all() for it in step(net, 0))


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_grad_scaler_skips_the_step_that_overflows(device, recipe):
    layer = convert(nn.Linear(32, 32, False, device), recipe)
    kind = torch.device(device).type
    optimizer, before = torch.optim.SGD(layer.parameters(), 1), layer.weight.clone()
    scaler = torch.amp.GradScaler(kind, 2.0**17)
    for is_taken in (False, False, True):
        with torch.autocast(kind, torch.float16):
            loss = layer(torch.ones(4, 32, device=device)).float().sum()
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        assert torch.equal(layer.weight, before) != is_taken
    assert relative_error(before - layer.weight, torch.full_like(before, 4)) < 0.3


def test_each_layer_and_step_rounds_with_its_own_bits_which_follow_the_seed(device):
    first = Linear(32, 32, dtype=BF16, device=device)

    def results(seed, recipe="nvfp4"):
        torch.manual_seed(seed)
        a, b = copy.deepcopy(first), copy.deepcopy(first)
        return [passes(it, recipe, *batch(0, device))[1] for it in (a, b, a)]

    found = results(1)
    assert_same(results(1), found)
    assert not any(torch.equal(found[at], found[at - 1]) for at in range(3))
    assert differ(results(2), found)
    assert differ(results(1, NVFP4BlockScaling(seed=5)), found)


@pytest.mark.parametrize("recipe", [None, *RECIPES])
@pytest.mark.parametrize("sizes", [[], [[5, 7]]])
@pytest.mark.parametrize("casts", [False, True])
def test_a_frozen_layer_keeps_only_its_weight(device, recipe, sizes, casts):
    place = {"bias": False, "dtype": BF16, "device": device}
    layer = GroupedLinear(2, 32, 32, **place) if sizes else Linear(32, 32, **place)
    (x, dy), saved = batch(0, device), []
    torch.manual_seed(1)
    expected = passes(copy.deepcopy(layer), recipe, x, dy, *sizes)[:2]
    with (
        torch.autograd.graph.saved_tensors_hooks(
            lambda it: saved.append(it) or it, lambda it: it
        ),
        torch.autocast(x.device.type, BF16, enabled=casts),
        under(recipe),
    ):
        y = layer.requires_grad_(False)(x, *sizes)
    own = {it.data_ptr() for it in layer.parameters()}
    experts = len(sizes[0]) if sizes else 0
    of_scales = 4 * SNAPSHOT_WORDS * max(experts, 1) if recipe == "delayed" else 0
    others = sum(it.nbytes for it in saved if it.data_ptr() not in own)
    assert others == of_scales + 4 * experts
    torch.manual_seed(1)
    assert_same([y, *torch.autograd.grad(y, x, dy)], expected)


def test_delayed_scaling_launches_no_more_than_current_scaling(gpu):
    def launches(recipe):
        net = Net("converted", recipe, gpu)
        step(net, 0)
        with torch.profiler.profile() as profile:
            step(net, 1)
            torch.cuda.synchronize()
        return sum(it.device_type.name == "CUDA" for it in profile.events())

    assert 0 < launches("delayed") <= launches("current")


def test_autocast_takes_transformer_engines_arguments(device):
    layer, (x, _) = Linear(32, 32, dtype=BF16, device=device), batch(0, device)

    def output(*arguments, **named):
        with autocast(*arguments, **named):
            return layer(x)

    plain, current, block = layer(x), output("current"), output("block")
    assert differ([plain], [current]) and differ([current], [block])
    assert_same([output(), output(True), output(enabled=True)], [current] * 3)
    assert_same([output(False), output("block", enabled=False)], [plain] * 2)
    assert_same(output(True, False, "block", None), block)
    assert_same(output(enabled=True, recipe="block", amax_reduction_group=None), block)
    for arguments in [("block", False, "block"), (True, "block")]:
        with pytest.raises(TypeError, match="recipe"):
            output(*arguments)
