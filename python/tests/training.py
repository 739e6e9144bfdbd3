"""A small model and its training loop, for the matrix of feature by recipe by module."""

import contextlib
import functools
import itertools
from unittest import mock

import pytest
import torch
from tilewright.pytorch import (
    GroupedLinear,
    LayerNormMLP,
    Linear,
    TransformerLayer,
    autocast,
    convert,
)
from torch import nn

BF16 = torch.bfloat16
WIDTH, ROWS = 32, 12
RECIPES = ["delayed", "current", "block", "mxfp8", "nvfp4"]
KINDS = ["converted", "linear", "grouped"]
MATRIX = [
    *itertools.product(KINDS, [None, *RECIPES]),
    # These run the GEMMs of `Linear`, so only the recipes that have state tell more.
    ("mlp", None),
    ("mlp", "nvfp4"),
    ("transformer", "delayed"),
    # transformers' own modules, converted.
    ("llama", None),
    ("llama", "delayed"),
    ("experts", None),
    ("experts", "delayed"),
]
CONVERTED = ("converted", "llama", "experts")
matrix = pytest.mark.parametrize("kind, recipe", MATRIX)


def under(recipe):
    return autocast(recipe, enabled=recipe is not None)


def call_plainly(block, x):
    return block(x)


class Llama(nn.Module):
    """The norm, the attention and the MLP."""

    def __init__(self, width, _, device, dtype):
        super().__init__()
        library = pytest.importorskip("transformers.models.llama.modeling_llama")
        config = library.LlamaConfig(
            hidden_size=width,
            intermediate_size=width,
            num_attention_heads=1,
            attn_implementation="eager",
        )
        self.norm, self.mlp = library.LlamaRMSNorm(width), library.LlamaMLP(config)
        self.attention = library.LlamaAttention(config, 0)
        self.to(device, dtype)

    def forward(self, x):
        rotation = (torch.ones_like(x), torch.zeros_like(x))
        return self.mlp(self.attention(self.norm(x), rotation)[0])


def experts(width, _, device, dtype):
    library = pytest.importorskip("transformers.models.qwen3_moe.modeling_qwen3_moe")
    config = library.Qwen3MoeConfig(
        hidden_size=width,
        moe_intermediate_size=16,
        num_experts=2,
        num_experts_per_tok=2,
    )
    block = library.Qwen3MoeSparseMoeBlock(config)
    for it in block.parameters():
        nn.init.normal_(it, std=0.2)
    return block.to(device, dtype)


class Block(nn.Module):
    def __init__(self, kind, device):
        super().__init__()
        make = {
            "converted": nn.Linear,
            "linear": Linear,
            "grouped": functools.partial(GroupedLinear, 2),
            "llama": Llama,
            "experts": experts,
            "mlp": functools.partial(LayerNormMLP, activation="swiglu"),
            "transformer": functools.partial(
                TransformerLayer,
                num_attention_heads=1,
                kv_channels=64,
                hidden_dropout=0,
                attention_dropout=0,
            ),
        }[kind]
        self.layer = make(WIDTH, WIDTH, device=device, dtype=BF16)
        if kind == "grouped":
            sizes = torch.tensor([5, ROWS - 5], dtype=torch.int32, device=device)
            self.register_buffer("sizes", sizes, persistent=False)

    def forward(self, x):
        sizes = [self.sizes] if hasattr(self, "sizes") else []
        return self.layer(x, *sizes).relu()


class Net(nn.Module):
    """Its first block runs twice. Only a converted one needs no `autocast`."""

    def __init__(self, kind, recipe, device, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.blocks = nn.ModuleList(Block(kind, device) for _ in range(2))
        self.register_buffer("other", torch.zeros(1, device=device))
        self.kind, self.recipe, self.call = kind, recipe, call_plainly
        if kind in CONVERTED:
            convert(self, recipe)

    def scope(self):
        is_converted = self.kind in CONVERTED
        return contextlib.nullcontext() if is_converted else under(self.recipe)

    def forward(self, x):
        for at in (0, 1, 0):
            x = self.call(self.blocks[at], x)
        return x


def batch(number, device, size=1.0):
    """x and dy. Each is larger than the last, so that delayed scales clip."""
    source = torch.Generator().manual_seed(number)
    both = torch.randn(2, 2, ROWS // 2, WIDTH, generator=source) * size * 3**number
    x, dy = both.to(device, BF16)
    return x.clone().requires_grad_(), dy * 1e-6


def passes(layer, recipe, x, dy, *sizes):
    """y and every gradient of a lone layer."""
    x = x.detach().requires_grad_()
    with under(recipe):
        y = layer(x, *sizes)
    return [y, *torch.autograd.grad(y, [x, *layer.parameters()], dy)]


def warm_up(work):
    """Runs `work` on a side stream, as PyTorch asks before a capture."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        found = work()
    torch.cuda.synchronize()
    return found


def gathered(tensor):
    """Both ranks' tensors, by way of the host."""
    both = [torch.empty_like(tensor, device="cpu") for _ in range(2)]
    torch.distributed.all_gather(both, tensor.cpu())
    return [it.to(tensor.device) for it in both]


def whole(tensor):
    is_sharded = hasattr(tensor, "to_local")
    return torch.cat(gathered(tensor.to_local())) if is_sharded else tensor


def take_gradients(net):
    found = [whole(it.grad).clone() for it in net.parameters()]
    net.zero_grad()
    return found


def step(net, number, run=None, size=1.0):
    """y and every gradient. `run` stands for the model under its scope."""
    x, dy = batch(number, net.other.device, size)
    if run is None:
        with net.scope():
            y = net(x)
    else:
        y = run(x)
    y.backward(dy)
    return [y.detach().clone(), x.grad, *take_gradients(net)]


def train(net, run=None, steps=range(3), size=1.0):
    return [step(net, number, run, size) for number in steps]


def scoped(net, model):
    def run(x):
        with net.scope():
            return model(x)

    return run


@functools.cache
def usual(kind, recipe, device):
    """The results with no feature in use."""
    return train(Net(kind, recipe, device))


def as_when_compiled():
    """Eager code then takes transformers' own norm and rotary embedding, as compiled code does."""
    return mock.patch("tilewright.pytorch._transformers.is_compiling", lambda: True)


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def differ(first, second):
    return not all(map(torch.equal, first, second))


def relative_error(found, exact):
    return ((found.double() - exact.double()).norm() / exact.double().norm()).item()
