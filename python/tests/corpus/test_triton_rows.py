"""Elementwise kernels, reductions and norms in Triton."""

import math

import ml_dtypes
import numpy as np
import pytest
from data import assert_close, assert_equal, blank, integers, normal, softmax
from tilewright import sim

triton = pytest.importorskip("triton")
import triton.language as tl
from triton.language.extra import libdevice


@triton.jit
def axpy(x, y, a, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    total = a * tl.load(x + at, at < n) + tl.load(y + at, at < n)
    tl.store(y + at, total, at < n)


def test_axpy():
    x, y = integers(1000), integers(1000, seed=1)
    wanted = 2.5 * x + y
    sim.run(axpy, (4,), x, y, 2.5, 1000, BLOCK=256)
    assert_equal(y, wanted)


@triton.jit
def double(x, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + at, tl.load(x + at) * 2)


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_doubling_in_place_with_spare_threads(seed):
    x = integers(192)
    sim.run(double, (3,), x, BLOCK=64, seed=seed)
    assert_equal(x, 2 * integers(192))


@triton.jit
def row_softmax(x, y, rows, columns, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    for row in tl.range(tl.program_id(0), rows, tl.num_programs(0), num_stages=3):
        values = tl.load(x + row * columns + at, at < columns, -float("inf"))
        powers = tl.exp(values - tl.max(values))
        tl.store(y + row * columns + at, powers / tl.sum(powers), at < columns)


@pytest.mark.parametrize("columns", [781, 1024])
def test_persistent_softmax(columns):
    x, y = normal(20, columns), blank(20, columns)
    sim.run(row_softmax, (3,), x, y, 20, columns, BLOCK=1024, num_warps=8)
    assert_close(y, softmax(x), 32)


@triton.jit
def rms_norm(x, weight, columns, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    row = x + tl.program_id(0) * columns + at
    values = tl.load(row, at < columns, 0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(values * values) / columns + 1e-6)
    tl.store(row, values * scale * tl.load(weight + at, at < columns), at < columns)


def test_rms_norm_in_place():
    x, weight = normal(5, 50, dtype=ml_dtypes.bfloat16), normal(50)
    wide = x.astype(np.float64)
    sim.run(rms_norm, (5,), x, weight, 50, BLOCK=64)
    wanted = wide / np.sqrt((wide**2).mean(1, keepdims=True) + 1e-6) * weight
    assert_close(x, wanted, 1, 2.0**-8)


@triton.jit
def norm_backward(x, dy, dx, partials, locks, N: tl.constexpr, GROUPS: tl.constexpr):
    row, at = tl.program_id(0), tl.arange(0, N)
    values, gradient = tl.load(x + row * N + at), tl.load(dy + row * N + at)
    tl.store(dx + row * N + at, N * gradient - values * tl.sum(values * gradient))
    lock, partial = locks + row % GROUPS, partials + row % GROUPS * N + at
    share = values * gradient
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    if tl.load(lock + GROUPS) == 0:
        tl.atomic_xchg(lock + GROUPS, 1)
    else:
        share += tl.load(partial)
    tl.store(partial, share)
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0)


@pytest.mark.parametrize(("columns", "seed"), [(256, 0), (256, 3), (32, 5)])
def test_locked_norm_backward(columns, seed):
    x, dy = integers(12, columns), integers(12, columns, seed=1)
    dx, partials, locks = blank(12, columns), blank(2, columns), np.zeros(4, np.int32)
    sim.run(norm_backward, (12,), x, dy, dx, partials, locks, columns, 2, seed=seed)
    assert_equal(dx, columns * dy - x * (x * dy).sum(1, keepdims=True))
    assert_equal(partials, (x * dy).reshape(6, 2, columns).sum(0))


@triton.jit
def cross_entropy(logits, targets, losses, classes, BLOCK: tl.constexpr):
    row = logits + tl.program_id(0) * classes
    target = tl.load(targets + tl.program_id(0))
    largest, total = -float("inf"), 0.0
    for start in range(0, classes, BLOCK):
        at = start + tl.arange(0, BLOCK)
        values = tl.load(row + at, at < classes, -float("inf"))
        larger = tl.maximum(largest, tl.max(values))
        total = total * tl.exp(largest - larger) + tl.sum(tl.exp(values - larger))
        largest = larger
    loss = largest + tl.log(total) - tl.load(row + target)
    tl.store(losses + tl.program_id(0), loss)
    tl.debug_barrier()
    for start in range(0, classes, BLOCK):
        at = start + tl.arange(0, BLOCK)
        chance = tl.exp(tl.load(row + at, at < classes) - largest) / total
        tl.store(row + at, chance - (at == target), at < classes)


def test_cross_entropy_that_overwrites_its_logits():
    logits, targets, losses = normal(4, 700), np.array([0, 699, 300, 45]), blank(4)
    chances = softmax(logits)
    sim.run(cross_entropy, (4,), logits, targets, losses, 700, BLOCK=256)
    assert_close(losses, -np.log(chances[range(4), targets]), 16)
    assert_close(logits, chances - np.eye(700)[targets], 16)


@triton.jit
def dropout(x, y, draws, p, seed, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    draw = tl.rand(seed, at)
    tl.store(draws + at, draw)
    tl.store(y + at, tl.where(draw > p, tl.load(x + at) / (1 - p), 0))


def test_dropout():
    x, y, draws = integers(2048), blank(2048), blank(2048)
    sim.run(dropout, (2,), x, y, draws, 0.5, seed=123, BLOCK=1024)
    assert abs(draws.mean() - 0.5) < 4 / math.sqrt(12 * 2048)
    assert_equal(y, np.where(draws > 0.5, 2 * x, 0))


@triton.jit
def special_functions(x, y, N: tl.constexpr):
    values = tl.load(x + tl.arange(0, N))
    mixed = libdevice.asin(libdevice.tanh(values)) + tl.erf(values)
    tl.store(y + tl.arange(0, N), mixed + libdevice.sin(values * 1048576))


def test_libdevice():
    x, y = normal(256) / 2, blank(256)
    sim.run(special_functions, (1,), x, y, 256)
    x = x.astype(np.float64)
    wanted = np.arcsin(np.tanh(x)) + np.vectorize(math.erf)(x) + np.sin(x * 2**20)
    assert_close(y, wanted, 8)


@triton.jit
def rotary(q, cosines, sines, HEADS: tl.constexpr, HALF: tl.constexpr):
    token, at = tl.program_id(0), tl.arange(0, HALF)[None, :]
    first = q + (token * HEADS + tl.arange(0, HEADS)[:, None]) * 2 * HALF + at
    cos, sin = tl.load(cosines + token * HALF + at), tl.load(sines + token * HALF + at)
    a, b = tl.load(first), tl.load(first + HALF)
    tl.store(first, a * cos - b * sin)
    tl.store(first + HALF, b * cos + a * sin)


def test_rotary_in_place():
    q, cos, sin = integers(3, 2, 32), integers(3, 1, 16), integers(3, 1, 16, seed=1)
    a, b = q[..., :16], q[..., 16:]
    wanted = np.concatenate([a * cos - b * sin, b * cos + a * sin], -1)
    sim.run(rotary, (3,), q, cos, sin, HEADS=2, HALF=16)
    assert_equal(q, wanted)


@triton.jit
def quantise(x, y, scales, N: tl.constexpr):
    at = tl.arange(0, 8)[:, None] * N + tl.arange(0, N)[None, :]
    values = tl.load(x + at)
    scale = tl.exp2(tl.ceil(tl.log2(tl.max(tl.abs(values), 1) / 448)))
    tl.store(y + at, (values / scale[:, None]).to(tl.float8e4nv))
    tl.store(scales + tl.arange(0, 8), scale)


def test_fp8_quantiser():
    x, y, scales = (
        normal(8, 128),
        blank(8, 128, dtype=ml_dtypes.float8_e4m3fn),
        blank(8),
    )
    sim.run(quantise, (1,), x, y, scales, 128)
    assert_equal(scales, 2 ** np.ceil(np.log2(np.abs(x).max(1) / 448)))
    assert_equal(y, (x / scales[:, None]).astype(y.dtype).astype(np.float64))


@triton.jit
def transpose(x, y, rows, columns, B: tl.constexpr):
    i = tl.program_id(0) * B + tl.arange(0, B)
    j = tl.program_id(1) * B + tl.arange(0, B)
    inside = (i[:, None] < rows) & (j[None, :] < columns)
    tile = tl.load(x + i[:, None] * columns + j[None, :], inside)
    tl.store(y + j[:, None] * rows + i[None, :], tile.T, inside.T)


def test_transpose():
    x, y = normal(80, 112, dtype=np.float16), blank(112, 80, dtype=np.float16)
    sim.run(transpose, (2, 2), x, y, 80, 112, 64)
    assert_equal(y, x.T)


@triton.jit
def scatter_add(rows, indices, table, N: tl.constexpr):
    at, row = tl.arange(0, N), tl.program_id(0)
    target = table + tl.load(indices + row) * N + at
    tl.atomic_add(target, tl.load(rows + row * N + at), sem="relaxed")


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_embedding_gradient(dtype):
    rows, indices = integers(16, 256, dtype=dtype), np.arange(16) % 3
    table = np.zeros((3, 256), dtype)
    sim.run(scatter_add, (16,), rows, indices, table, 256)
    assert_equal(table, [rows[start::3].sum(0) for start in range(3)])


@triton.jit
def last_block_sums(x, partials, count, total, BLOCKS: tl.constexpr):
    block = tl.program_id(0)
    tl.store(partials + block, tl.sum(tl.load(x + block * 512 + tl.arange(0, 512))))
    if tl.atomic_add(count, 1, sem="acq_rel") == BLOCKS - 1:
        tl.store(total, tl.sum(tl.load(partials + tl.arange(0, BLOCKS))))


@pytest.mark.parametrize("seed", [0, 7])
def test_sum_by_the_last_block(seed):
    x, total, count = integers(8 * 512), blank(1), np.zeros(1, np.int32)
    sim.run(last_block_sums, (8,), x, blank(8), count, total, 8, seed=seed)
    assert_equal(total, [x.sum()])


@triton.jit
def centre(x, total, arrivals, N: tl.constexpr):
    at = x + tl.program_id(0) * N + tl.arange(0, N)
    values = tl.load(at)
    tl.atomic_add(total, tl.sum(values))
    tl.atomic_add(arrivals, 1)
    while tl.atomic_add(arrivals, 0) < tl.num_programs(0):
        pass
    tl.store(at, values - tl.load(total))


def test_grid_barrier_in_a_cooperative_launch():
    x, total, arrivals = integers(20, 512), np.zeros(1, "f4"), np.zeros(1, "i4")
    wanted, options = x - x.sum(), {"launch_cooperative_grid": True, "num_warps": 16}
    sim.run(centre, (20,), x, total, arrivals, 512, **options)
    assert_equal(x, wanted)
