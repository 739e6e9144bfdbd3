"""`DotProductAttention`, against a softmax in float64 under masks that are written out."""

import pytest
import torch
from bounds import assert_bounded
from tilewright.pytorch import DotProductAttention, InferenceParams
from torch.utils._python_dispatch import TorchDispatchMode
from training import BF16

QUERIES, KEYS = [5, 3], [7, 4]
"""Each sequence's tokens, under a padding mask."""


def inputs(device, size=64, queries=5, keys=7):
    shapes = [(2, queries, 4, size), (2, keys, 2, size), (2, keys, 2, size)]
    return [torch.randn(it, device=device).to(BF16).requires_grad_() for it in shapes]


def assert_attends(found, q, k, v, sees, bias=0):
    """The scores, the weights and the result are each rounded to bfloat16 at most once."""
    q, k, v = (it.double().repeat_interleave(4 // it.shape[2], 2) for it in (q, k, v))
    scores = torch.einsum("bqhd,bkhd->bhqk", q, k) * q.shape[-1] ** -0.5 + bias
    batch, _, queries, keys = scores.shape
    seen = [
        [[[sees(b, i, j) for j in range(keys)] for i in range(queries)]]
        for b in range(batch)
    ]
    seen = torch.tensor(seen, device=q.device)
    weights = scores.masked_fill(~seen, -torch.inf).softmax(-1).nan_to_num()
    y, magnitude = (
        torch.einsum("bhqk,bkhd->bqhd", weights, it).flatten(2) for it in (v, v.abs())
    )
    assert_bounded(found, y, magnitude, (2 * scores.abs().max() + 1) * 2.0**-8)


def is_token(b, i, j):
    return i < QUERIES[b] and j < KEYS[b]


MASKS = [
    ("no_mask", None, lambda b, i, j: True),
    ("no_mask", (1, 2), lambda b, i, j: -1 <= j - (i + 2) <= 2),
    ("causal", None, lambda b, i, j: j <= i),
    ("causal", (2, 0), lambda b, i, j: i - 2 <= j <= i),
    ("causal_bottom_right", None, lambda b, i, j: j <= i + 2),
    ("padding", None, is_token),
    ("padding,causal", None, lambda b, i, j: is_token(b, i, j) and j <= i),
    (
        "padding_causal_bottom_right",
        None,
        lambda b, i, j: is_token(b, i, j) and j <= i + KEYS[b] - QUERIES[b],
    ),
    ("arbitrary", None, lambda b, i, j: i * j % 3 == 1),
]


@pytest.mark.parametrize("kind, window, sees", MASKS)
@pytest.mark.parametrize("size", [64, 24])
def test_each_mask(device, kind, window, sees, size):
    q, k, v = inputs(device, size)
    mask = tuple(
        (torch.arange(it[0]) >= torch.tensor(it)[:, None])[:, None, None].to(device)
        for it in (QUERIES, KEYS)
    )
    if kind == "arbitrary":
        mask = (torch.arange(5)[:, None] * torch.arange(7) % 3 != 1).to(device)
    attention = DotProductAttention(4, size, 2, 0.0, "sbhd", kind, window)
    y = attention(*(it.transpose(0, 1) for it in (q, k, v)), mask)
    assert_attends(y.transpose(0, 1), q, k, v, sees)
    assert all(it.isfinite().all() for it in torch.autograd.grad(y.sum(), [q, k, v]))


@pytest.mark.parametrize("kind, factor", [("post", 1), ("pre", 1 / 8)])
def test_a_bias_is_added_before_or_after_the_scale(device, kind, factor):
    (q, k, v), bias = inputs(device), torch.randn(1, 4, 5, 7, device=device).to(BF16)
    attention = DotProductAttention(4, 64, 2, qkv_format="bshd")
    kind = f"{kind}_scale_bias"
    y = attention(q, k, v, core_attention_bias_type=kind, core_attention_bias=bias)
    assert_attends(y, q, k, v, lambda b, i, j: j <= i, bias.double() * factor)


def test_our_kernels_run_unless_there_is_dropout(device):
    class Names(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments=(), named=None):
            called.append(operator.name())
            return operator(*arguments, **(named or {}))

    q, k, v = inputs(device, keys=5)
    attention, outputs = DotProductAttention(4, 64, 2, 0.5, "bshd"), []
    for trains in (False, True):
        called = []
        with Names():
            outputs.append(attention.train(trains)(q, k, v))
        assert ("tilewright::attention_forward" in called) != trains
    # The first query sees one key, which dropout either removes or doubles.
    kept, dropped = (it[:, 0] for it in outputs)
    assert ((dropped == 0) | (dropped == 2 * kept)).all()
    assert 0 < dropped.count_nonzero() < dropped.numel()


def test_sequences_come_and_go_in_a_cache(device):
    attention = DotProductAttention(4, 64, 2, qkv_format="bshd")
    cache, seen = InferenceParams(2, 8), {}
    steps = [{"a": 2, "b": 2}, {"a": 1, "b": 3}, {"b": 1, "c": 2}, {"c": 1}]
    for step in steps:
        cache.pre_step(step)
        tokens = max(step.values())
        q, k, v = (
            it[: len(step)].detach() for it in inputs(device, 64, tokens, tokens)
        )
        if step == steps[1]:
            v[0] = torch.nan
        y = attention(q, k, v, inference_params=cache)
        for row, (name, count) in enumerate(step.items()):
            new = torch.stack([k[row, :count], v[row, :count]])[:, None]
            both = seen[name] = torch.cat([seen.get(name, new[:, :, :0]), new], 2)
            start = both.shape[2] - count
            assert cache.get_seqlens_pre_step()[row] == start
            if not both.isnan().any():
                own = [it[row : row + 1, :count] for it in (y, q)]
                assert_attends(*own, *both, lambda b, i, j, at=start: j <= i + at)


def test_mistakes_are_named(device):
    (q, k, v), cache = inputs(device), InferenceParams(2, 4)
    attend = DotProductAttention(4, 64, 2, qkv_format="bshd")
    padded = {"attn_mask_type": "padding"}
    for kind, text, mistake in [
        (ValueError, "must divide the heads", lambda: DotProductAttention(4, 64, 3)),
        (ValueError, "one of sbhd, bshd", lambda: attend(q, k, v, None, "thd")),
        (ValueError, "the last axes", lambda: attend(q, q, q)),
        (TypeError, "not alike", lambda: attend(q, k, v.half())),
        (TypeError, "a boolean tensor", lambda: attend(q, k, v, **padded)),
        (ValueError, r"be \(2, 1, 1, 5\)", lambda: attend(q, k, v, q > 0, **padded)),
        (NotImplementedError, "alibi", lambda: attend(q, k, v, alibi_slopes=q)),
        (ValueError, "is a bias", lambda: attend(q, k, v, core_attention_bias=q)),
        (ValueError, "`pre_step`", lambda: attend(q, k, v, inference_params=cache)),
        (ValueError, "max_sequence_length is 4", lambda: cache.pre_step({0: 5})),
        (ValueError, "from 1 to 2", lambda: cache.pre_step({0: 1, 1: 1, 2: 1})),
    ]:
        with pytest.raises(kind, match=text):
            mistake()
