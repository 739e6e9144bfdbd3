"""Attention in Triton."""

import numpy as np
import pytest
from data import assert_close, assert_equal, blank, integers, normal, product, softmax
from tilewright import sim

triton = pytest.importorskip("triton")
import triton.language as tl

HALF_EPSILON = 2.0**-10


def chances(q, k, is_causal=True):
    scores = product(q, k.T) / 8
    return softmax(np.where(np.tri(*scores.shape) + (not is_causal), scores, -np.inf))


@triton.jit
def attend(scores, values, largest, total, output):
    larger = tl.maximum(largest, tl.max(scores, 1))
    powers, decay = tl.exp(scores - larger[:, None]), tl.exp(largest - larger)
    output = tl.dot(powers.to(tl.float16), values, output * decay[:, None])
    return larger, total * decay + tl.sum(powers, 1), output


@triton.jit
def start(ROWS: tl.constexpr):
    largest = tl.full((ROWS,), -float("inf"), tl.float32)
    return largest, tl.zeros((ROWS,), tl.float32), tl.zeros((ROWS, 64), tl.float32)


@triton.jit
def causal(q, k, v, o, n, B: tl.constexpr):
    i, c = tl.program_id(0) * B + tl.arange(0, B)[:, None], tl.arange(0, 64)[None, :]
    queries = tl.load(q + i * 64 + c, i < n, 0)
    largest, total, output = start(B)
    for first in range(0, (tl.program_id(0) + 1) * B, 64):
        j = first + tl.arange(0, 64)[:, None]
        scores = tl.dot(queries, tl.load(k + j * 64 + c, j < n, 0).T) / 8
        scores = tl.where(i >= j.T, scores, -float("inf"))
        values = tl.load(v + j * 64 + c, j < n, 0)
        largest, total, output = attend(scores, values, largest, total, output)
    tl.store(o + i * 64 + c, output / total[:, None], i < n)


@pytest.mark.parametrize(("rows", "warps"), [(64, 4), (128, 8)])
def test_causal_flash_attention(rows, warps):
    (q, k, v), o = normal(3, 200, 64, dtype="f2"), blank(200, 64)
    sim.run(causal, (triton.cdiv(200, rows),), q, k, v, o, 200, rows, num_warps=warps)
    assert_close(o, chances(q, k) @ v, 1, HALF_EPSILON)


@triton.jit
def with_descriptors(q, k, v, o, n, SPECIALISE: tl.constexpr):
    q = tl.make_tensor_descriptor(q, [n, 64], [64, 1], [128, 64])
    k = tl.make_tensor_descriptor(k, [n, 64], [64, 1], [64, 64])
    v = tl.make_tensor_descriptor(v, [n, 64], [64, 1], [64, 64])
    o = tl.make_tensor_descriptor(o, [n, 64], [64, 1], [128, 64])
    queries = q.load([tl.program_id(0) * 128, 0])
    largest, total, output = start(128)
    for first in tl.range(0, n, 64, warp_specialize=SPECIALISE):
        scores = tl.dot(queries, k.load([first, 0]).T) / 8
        values = v.load([first, 0])
        largest, total, output = attend(scores, values, largest, total, output)
    o.store([tl.program_id(0) * 128, 0], output / total[:, None])


@pytest.mark.parametrize("specialise", [False, True])
def test_attention_through_tma(specialise):
    (q, k, v), o = normal(3, 256, 64, dtype="f2"), blank(256, 64)
    sim.run(with_descriptors, (2,), q, k, v, o, 256, specialise, num_stages=2)
    assert_close(o, chances(q, k, False) @ v, 2, HALF_EPSILON)


@triton.jit
def backward(q, k, v, do, logs, deltas, dq, dk, dv, n):
    c, j = tl.arange(0, 64)[None, :], tl.program_id(0) * 64 + tl.arange(0, 64)[:, None]
    keys, values = tl.load(k + j * 64 + c), tl.load(v + j * 64 + c)
    for_keys, for_values = (
        tl.zeros((64, 64), tl.float32),
        tl.zeros((64, 64), tl.float32),
    )
    for first in range(tl.program_id(0) * 64, n, 64):
        i = first + tl.arange(0, 64)[:, None]
        queries, gradient = tl.load(q + i * 64 + c), tl.load(do + i * 64 + c)
        p = tl.exp(tl.dot(queries, keys.T) / 8 - tl.load(logs + i))
        p = tl.where(i >= j.T, p, 0)
        ds = (p * (tl.dot(gradient, values.T) - tl.load(deltas + i)) / 8).to(tl.float16)
        for_values += tl.dot(p.to(tl.float16).T, gradient)
        for_keys += tl.dot(ds.T, queries)
        tl.atomic_add(dq + i * 64 + c, tl.dot(ds, keys), sem="relaxed")
    tl.store(dk + j * 64 + c, for_keys)
    tl.store(dv + j * 64 + c, for_values)


def test_attention_backward():
    q, k, v, do = normal(4, 192, 64, dtype="f2")
    p, dp = chances(q, k), product(do, v.T)
    logs = np.diag(product(q, k.T)) / 8 - np.log(np.diag(p))
    deltas, ds = (p * dp).sum(1), p * (dp - (p * dp).sum(1, keepdims=True)) / 8
    dq, dk, dv = np.zeros((192, 64), "f4"), blank(192, 64), blank(192, 64)
    statistics = logs.astype("f4"), deltas.astype("f4")
    sim.run(backward, (3,), q, k, v, do, *statistics, dq, dk, dv, 192)
    for found, wanted in [(dq, ds @ k), (dk, ds.T @ q), (dv, p.T @ do)]:
        assert_close(found, wanted, 2, HALF_EPSILON)


@triton.jit
def paged(q, k, v, pages, o, length):
    at = tl.arange(0, 16)[:, None] * 64 + tl.arange(0, 64)[None, :]
    queries = tl.load(q + at)
    largest, total, output = start(16)
    for page in range(tl.cdiv(length, 16)):
        place = tl.load(pages + page) * 16 * 64 + at
        scores = tl.dot(queries, tl.load(k + place).T) / 8
        inside = page * 16 + tl.arange(0, 16)[None, :] < length
        scores = tl.where(inside, scores, -float("inf"))
        values = tl.load(v + place)
        largest, total, output = attend(scores, values, largest, total, output)
    tl.store(o + at, output / total[:, None])


def test_paged_decoding():
    q, (k, v) = normal(16, 64, dtype="f2"), normal(2, 8, 16, 64, dtype="f2")
    pages, o = np.array([5, 0, 7, 2, 3], np.int32), blank(16, 64)
    sim.run(paged, (1,), q, k, v, pages, o, 70)
    keys, values = (cache[pages].reshape(-1, 64)[:70] for cache in (k, v))
    assert_close(o, chances(q, keys, False) @ values, 2, HALF_EPSILON)


@triton.jit
def linear(q, k, v, o, n):
    i, state = tl.arange(0, 32)[:, None], tl.zeros((32, 32), tl.float32)
    for first in range(0, n, 32):
        at = (first + i) * 32 + i.T
        queries, keys, values = tl.load(q + at), tl.load(k + at), tl.load(v + at)
        within = tl.where(i >= i.T, tl.dot(queries, keys.T), 0)
        tl.store(o + at, tl.dot(within, values) + tl.dot(queries, state))
        state += tl.dot(keys.T, values)


def test_chunked_linear_attention():
    (q, k, v), o = integers(3, 128, 32, low=-2, high=3), blank(128, 32)
    sim.run(linear, (1,), q, k, v, o, 128)
    assert_equal(o, np.tril(product(q, k.T)) @ v)
