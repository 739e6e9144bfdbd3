"""Scans, sorts and histograms in Triton."""

import numpy as np
import pytest
from data import assert_equal, blank, integers, normal
from tilewright import sim

triton = pytest.importorskip("triton")
import triton.language as tl


@triton.jit
def running_sums(x, down, back, R: tl.constexpr, C: tl.constexpr):
    at = tl.arange(0, R)[:, None] * C + tl.arange(0, C)[None, :]
    values = tl.load(x + at)
    tl.store(down + at, tl.cumsum(values, 0))
    tl.store(back + at, tl.cumsum(values, 1, reverse=True))


@pytest.mark.parametrize("shape", [(32, 64), (2, 8), (4, 512)])
def test_cumsum_along_each_axis(shape):
    x, down, back = integers(*shape), blank(*shape), blank(*shape)
    sim.run(running_sums, (1,), x, down, back, *shape)
    assert_equal(down, x.cumsum(0))
    assert_equal(back, x[:, ::-1].cumsum(1)[:, ::-1])


@triton.jit
def compose(gain, state, next_gain, next_input):
    return gain * next_gain, state * next_gain + next_input


@triton.jit
def recurrence(gains, inputs, states, N: tl.constexpr):
    at = tl.arange(0, N)
    pair = tl.load(gains + at), tl.load(inputs + at)
    tl.store(states + at, tl.associative_scan(pair, 0, compose)[1])


def test_linear_recurrence():
    gains, inputs, states = integers(1024, low=-1, high=2), integers(1024), blank(1024)
    sim.run(recurrence, (1,), gains, inputs, states, 1024)
    assert_equal(states, gains * np.append(0, states[:-1]) + inputs)


@triton.jit
def chained_scan(x, y, totals, flags, N: tl.constexpr):
    block = tl.atomic_add(flags, 1)
    at = block * N + tl.arange(0, N)
    values, before = tl.load(x + at), 0.0
    if block > 0:
        while tl.atomic_add(flags + block, 0, sem="acquire") == 0:
            pass
        before = tl.load(totals + block - 1)
    tl.store(totals + block, before + tl.sum(values))
    tl.atomic_xchg(flags + block + 1, 1, sem="release")
    tl.store(y + at, before + tl.cumsum(values, 0))


@pytest.mark.parametrize("seed", [0, 4])
def test_single_pass_scan(seed):
    x, y, flags = integers(10 * 256), blank(10 * 256), np.zeros(11, np.int32)
    sim.run(chained_scan, (10,), x, y, blank(10), flags, 256, seed=seed)
    assert_equal(y, x.cumsum())


@triton.jit
def compact(x, kept, count, N: tl.constexpr):
    values = tl.load(x + tl.program_id(0) * N + tl.arange(0, N))
    keeps = (values > 0).to(tl.int32)
    start = tl.atomic_add(count, tl.sum(keeps))
    tl.store(kept + start + tl.cumsum(keeps, 0) - 1, values, values > 0)


def test_stream_compaction():
    x, kept, count = normal(1024), blank(1024), np.zeros(1, np.int32)
    sim.run(compact, (4,), x, kept, count, 256)
    assert_equal(np.sort(kept[: count[0]]), np.sort(x[x > 0]))


@triton.jit
def rank(x, ordered, largest, best, N: tl.constexpr):
    row = tl.program_id(0)
    values = tl.load(x + row * N + tl.arange(0, N))
    tl.store(ordered + row * N + tl.arange(0, N), tl.sort(values))
    tl.store(largest + row * 4 + tl.arange(0, 4), tl.topk(values, 4))
    tl.store(best + row, tl.argmax(values, 0))


def test_sort_topk_and_argmax():
    x, ordered, largest = normal(2, 256), blank(2, 256), blank(2, 4)
    best = blank(2, dtype=np.int32)
    sim.run(rank, (2,), x, ordered, largest, best, 256)
    assert_equal(ordered, np.sort(x))
    assert_equal(largest, np.sort(x)[:, :-5:-1])
    assert_equal(best, x.argmax(1))


@triton.jit
def histogram(x, counts, N: tl.constexpr, BINS: tl.constexpr):
    values = tl.load(x + tl.program_id(0) * N + tl.arange(0, N))
    tl.atomic_add(counts + tl.arange(0, BINS), tl.histogram(values, BINS))


def test_histogram():
    x, counts = integers(2048, dtype=np.int32, low=0, high=64), np.zeros(64, np.int32)
    sim.run(histogram, (4,), x, counts, 512, 64)
    assert_equal(counts, np.bincount(x))


@triton.jit
def rearrange(x, indices, y, N: tl.constexpr):
    at = tl.arange(0, N)
    values = tl.load(x + at)
    gathered = tl.gather(values, tl.load(indices + at), 0)
    tl.store(y + tl.arange(0, 2 * N), tl.interleave(gathered, tl.flip(values, 0)))


def test_gather_flip_and_interleave():
    x, y = normal(256), blank(256, 2)
    indices = integers(256, dtype=np.int32, low=0, high=256)
    sim.run(rearrange, (1,), x, indices, y, 256)
    assert_equal(y, np.stack([x[indices], x[::-1]], 1))


@triton.jit
def smooth(x, steps, N: tl.constexpr):
    at = tl.arange(0, N)
    for _ in range(steps):
        total = tl.load(x + at) + tl.load(x + (at + 1) % N)
        tl.debug_barrier()  # All have read.
        tl.store(x + at, total)
        tl.debug_barrier()  # All have written.


def test_stencil_in_place():
    x, wanted = integers(256), integers(256)
    sim.run(smooth, (1,), x, 3, 256)
    for _ in range(3):
        wanted = wanted + np.roll(wanted, -1)
    assert_equal(x, wanted)
