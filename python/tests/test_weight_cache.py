"""A cached weight gives the bits of a fresh cast, and is dropped when the weight changes."""

import contextlib
import gc
import weakref

import pytest
import torch
from test_decoders import decoder, tokens
from tilewright import _native
from tilewright.pytorch import (
    Linear,
    TransformerLayer,
    autocast,
    cached_weights,
    convert,
)
from torch.utils.checkpoint import checkpoint
from training import BF16, Net, assert_same, batch, matrix, step, train, usual


@pytest.fixture
def hits(monkeypatch):
    """For each forward pass, whether it was given a cached weight."""
    found, native = [], _native.linear_forward

    def counted(*arguments):
        found.append(len(arguments) > 14 and bool(arguments[14]))
        return native(*arguments)

    monkeypatch.setattr(_native, "linear_forward", counted)
    return found


@matrix
def test_accumulation_gives_the_same_bits(device, kind, recipe):
    with cached_weights():
        assert_same(train(Net(kind, recipe, device)), usual(kind, recipe, device))


CHANGES = {
    "a fused optimiser": lambda net: torch.optim.AdamW(
        net.parameters(), 0.1, fused=True
    ).step(),
    "an in-place operation": lambda net: net.blocks[0].layer.weight.detach().neg_(),
    "loading": lambda net: net.load_state_dict(
        Net("linear", None, "cpu", 1).state_dict()
    ),
    "new data": lambda net: setattr(
        net.blocks[0].layer.weight, "data", -net.blocks[0].layer.weight.data
    ),
    "a backward pass": lambda net: step(net, 2),
}


@pytest.mark.parametrize("recipe", ["current", "delayed"])
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_noticed(device, recipe, change, hits):
    def results(scope):
        net, x, found = Net("linear", recipe, device), batch(1, device)[0], []
        step(net, 0)
        for it in net.parameters():
            it.grad = torch.ones_like(it)
        with scope, net.scope():
            for _ in range(2):
                hits.clear()
                with torch.no_grad():
                    found += [net(x), net(x)]
                counts = hits.copy()
                CHANGES[change](net)
        return found, counts

    (found, counts), (expected, _) = (
        results(cached_weights()),
        results(contextlib.nullcontext()),
    )
    assert_same(found, expected)
    assert counts[3:] == [True] * 3


def test_a_frozen_layer_stays_cached_across_steps_and_checkpoints(device, hits):
    def results():
        net, found = Net("converted", "current", device), []
        net.blocks[0].requires_grad_(False)
        net.call = lambda block, x: checkpoint(block, x, use_reentrant=False)
        optimizer = torch.optim.SGD(net.blocks[1].parameters(), 1e4)
        for number in range(2):
            x, dy = batch(number, device)
            hits.clear()
            found.append(net(x))
            counts = hits.copy()
            found[-1].backward(dy)
            found.append(x.grad)
            optimizer.step()
        return found, counts

    with cached_weights():
        found, counts = results()
    assert counts == [True, False, True]
    assert_same(found, results()[0])


def test_nothing_is_cached_unless_it_is_allowed(device, hits):
    layer, x = Linear(32, 32, dtype=BF16, device=device), batch(0, device)[0]
    with autocast("current"):
        with cached_weights():
            y = layer(x)
        layer.weight.data.neg_()
        assert_same(layer(x), -y)
    assert hits == [False, False]


def test_later_microbatches_reuse_the_first_one_s_casts(device, hits):
    options = {"hidden_dropout": 0, "attention_dropout": 0, "fuse_qkv_params": True}
    layer = TransformerLayer(32, 32, 1, dtype=BF16, device=device, **options)
    x = batch(0, device)[0]
    with autocast("block"):
        found = [layer(x, is_first_microbatch=it) for it in (True, False, True, None)]
    assert hits == [False] * 4 + [True] * 4 + [False] * 8
    assert_same(found[:3], found[3:] * 3)
    weight = weakref.ref(layer.layernorm_mlp.fc1_weight)
    del layer, found
    gc.collect()
    assert weight() is None


@pytest.mark.parametrize("recipe", ["current", "delayed"])
def test_generate_casts_each_weight_once(device, recipe, hits):
    convert(decoder("llama", device), recipe).generate(
        tokens(device, 3), max_new_tokens=3
    )
    assert hits == [False] * 7 + [True] * 14
