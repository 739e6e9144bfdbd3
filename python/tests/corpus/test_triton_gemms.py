"""GEMMs in Triton."""

import ml_dtypes
import numpy as np
import pytest
from data import assert_equal, blank, integers, product
from tilewright import sim

triton = pytest.importorskip("triton")
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


@triton.jit
def tile_sum(a, b, i, j, start, end, K, SUM: tl.constexpr, BK: tl.constexpr):
    """Rows `i` of A times rows `j` of B, both of length K, from `start` to `end`."""
    total = tl.zeros((i.shape[0], j.shape[0]), SUM)
    for first in range(start, end, BK):
        k = first + tl.arange(0, BK)
        left = tl.load(a + i[:, None] * K + k[None, :], k[None, :] < end, 0.0)
        right = tl.load(b + j[None, :] * K + k[:, None], k[:, None] < end, 0.0)
        total = tl.dot(left, right, total, out_dtype=SUM)
    return total


@triton.jit
def gemm(a, b, d, M, N, K, B: tl.constexpr):
    i = tl.program_id(0) * B + tl.arange(0, B)
    j = tl.program_id(1) * B + tl.arange(0, B)
    total = tile_sum(a, b, i % M, j % N, 0, K, K, d.dtype.element_ty, 64)
    inside = (i[:, None] < M) & (j[None, :] < N)
    tl.store(d + i[:, None] * N + j[None, :], total, inside)


@pytest.mark.parametrize(
    ("dtype", "output", "options"),
    [
        (np.float16, np.float32, {"B": 64, "num_stages": 3}),
        (np.float16, np.float32, {"B": 16}),
        (np.float32, np.float32, {"B": 64}),
        (np.float64, np.float64, {"B": 32}),
        (np.int8, np.int32, {"B": 64}),
        (ml_dtypes.bfloat16, np.float32, {"B": 128, "num_warps": 8}),
        (ml_dtypes.float8_e4m3fn, np.float32, {"B": 64}),
    ],
)
def test_pipelined_gemm(dtype, output, options):
    a, b = integers(100, 272, dtype=dtype), integers(72, 272, dtype=dtype)
    d, size = blank(100, 72, dtype=output), options["B"]
    grid = triton.cdiv(100, size), triton.cdiv(72, size)
    sim.run(gemm, grid, a, b, d, 100, 72, 272, **options)
    assert_equal(d, product(a, b.T))


@triton.jit
def split_k(a, b, d, turn, K, SHARE: tl.constexpr):
    part, at = tl.program_id(0), tl.arange(0, 64)
    total = tile_sum(a, b, at, at, part * SHARE, (part + 1) * SHARE, K, tl.float32, 32)
    tile = d + at[:, None] * 64 + at[None, :]
    while tl.atomic_cas(turn, part, part) != part:
        pass
    if part > 0:
        total += tl.load(tile)
    tl.store(tile, total)
    tl.debug_barrier()
    tl.atomic_xchg(turn, part + 1)


def test_split_k_in_a_fixed_order():
    a, b = integers(64, 384, dtype="f2"), integers(64, 384, dtype="f2", seed=1)
    d = blank(64, 64)
    sim.run(split_k, (4,), a, b, d, np.zeros(1, np.int32), 384, 96)
    assert_equal(d, product(a, b.T))


@triton.jit
def grouped(tables, rows, K):
    group, j = tl.program_id(0), tl.arange(0, 32)
    a = tl.load(tables + 3 * group).to(tl.pointer_type(tl.float16))
    b = tl.load(tables + 3 * group + 1).to(tl.pointer_type(tl.float16))
    d = tl.load(tables + 3 * group + 2).to(tl.pointer_type(tl.float32))
    for first in range(0, tl.load(rows + group), 32):
        i = first + tl.arange(0, 32)
        total = tile_sum(a, b, i, j, 0, K, K, tl.float32, 32)
        tl.store(d + i[:, None] * 32 + j[None, :], total)


def test_grouped_gemm_with_a_table_of_pointers():
    rows = np.array([32, 96, 64])
    groups = [
        [
            sim.tensor(integers(m, 64, dtype="f2")),
            sim.tensor(integers(32, 64, dtype="f2", seed=m)),
            sim.tensor(blank(m, 32)),
        ]
        for m in rows
    ]
    addresses = [[array.data_ptr() for array in group] for group in groups]
    tables = np.array(addresses)
    sim.run(grouped, (3,), tables, rows, 64)
    assert tables.tolist() == addresses
    for a, b, d in groups:
        assert_equal(d, product(a, b.T))


@triton.jit
def four_bit(x, packed, d, K: tl.constexpr):
    i, j, total = tl.arange(0, 16), tl.arange(0, 64), tl.zeros((16, 64), tl.float32)
    for first in range(0, K, 64):
        k = first + tl.arange(0, 64)
        words = tl.load(packed + (k[:, None] // 8) * 64 + j[None, :])
        weights = (words >> (k[:, None] % 8 * 4) & 15) - 8
        values = tl.load(x + i[:, None] * K + k[None, :])
        total += tl.dot(values, weights.to(tl.float16))
    tl.store(d + i[:, None] * 64 + j[None, :], total)


def test_four_bit_weights():
    x, weights = integers(16, 256, dtype="f2"), integers(32, 8, 64, low=-8, high=8)
    nibbles = (weights + 8).astype(np.uint32) << 4 * np.arange(8, dtype="u4")[:, None]
    d = blank(16, 64)
    sim.run(four_bit, (1,), x, nibbles.sum(1, dtype="u4").view("i4"), d, 256)
    assert_equal(d, product(x, weights.reshape(256, 64)))


@triton.jit
def persistent(a, b, d, M, N, K, SPECIALISE: tl.constexpr, FLATTEN: tl.constexpr):
    BM: tl.constexpr = d.block_shape[0]
    BN: tl.constexpr = d.block_shape[1]
    across = tl.cdiv(N, BN)
    for tile in tl.range(
        tl.program_id(0),
        tl.cdiv(M, BM) * across,
        tl.num_programs(0),
        flatten=FLATTEN,
        warp_specialize=SPECIALISE,
    ):
        i, j = tile // across * BM, tile % across * BN
        total = tl.zeros((BM, BN), tl.float32)
        for k in range(0, K, 64):
            total = tl.dot(a.load([i, k]), b.load([j, k]).T, total)
        d.store([i, j], total.to(tl.float16))


def descriptor(array, block):
    return TensorDescriptor.from_tensor(sim.tensor(array), block)


@pytest.mark.parametrize("seed", [0, 9])
@pytest.mark.parametrize(("flatten", "blocks"), [(True, 1), (False, 1), (False, 2)])
def test_persistent_tma_gemm(flatten, blocks, seed):
    a, b = integers(300, 264, dtype="f2"), integers(200, 264, dtype="f2")
    d = blank(300, 200, dtype="f2")
    maps = descriptor(a, [128, 64]), descriptor(b, [128, 64]), descriptor(d, [128, 128])
    args = (*maps, 300, 200, 264, False, flatten)
    sim.run(persistent, (2,), *args, num_ctas=blocks, seed=seed)
    assert_equal(d, product(a, b.T))


@triton.jit
def specialised(a, b, d, M, N, K):
    left = tl.make_tensor_descriptor(a, [M, K], [K, 1], [128, 64])
    right = tl.make_tensor_descriptor(b, [N, K], [K, 1], [128, 64])
    result = tl.make_tensor_descriptor(d, [M, N], [N, 1], [128, 128])
    persistent(left, right, result, M, N, K, True, False)


@pytest.mark.parametrize("seed", [0, 9])
def test_warp_specialised_gemm(seed):
    a, b = integers(300, 264, dtype="f2"), integers(200, 264, dtype="f2")
    d = blank(300, 200, dtype="f2")
    sim.run(specialised, (2,), a, b, d, 300, 200, 264, seed=seed)
    assert_equal(d, product(a, b.T))


@triton.jit
def batched(a, b, d, M, K):
    for batch in range(tl.program_id(0), 4, tl.num_programs(0)):
        left = tl.make_tensor_descriptor(a + batch * M * K, [M, K], [K, 1], [64, 32])
        right = tl.make_tensor_descriptor(b + batch * K * M, [K, M], [M, 1], [32, 64])
        result = tl.make_tensor_descriptor(d + batch * M * M, [M, M], [M, 1], [64, 64])
        total = tl.zeros((64, 64), tl.float32)
        for k in range(0, K, 32):
            total = tl.dot(left.load([0, k]), right.load([k, 0]), total)
        result.store([0, 0], total)


def test_descriptors_made_on_the_device():
    a, b = integers(4, 48, 136, dtype="f2"), integers(4, 136, 48, dtype="f2")
    d = blank(4, 48, 48)
    sim.run(batched, (2,), a, b, d, 48, 136)
    assert_equal(d, product(a, b))


@triton.jit
def reducing_store(a, b, d):
    k = tl.program_id(0) * 32
    d.atomic_add([0, 0], tl.dot(a.load([0, k]), b.load([0, k]).T))


def test_split_k_by_tma_reduction():
    a, b, d = integers(64, 128), integers(64, 128, seed=1), np.zeros((64, 64), "f4")
    maps = descriptor(a, [64, 32]), descriptor(b, [64, 32]), descriptor(d, [64, 64])
    sim.run(reducing_store, (4,), *maps)
    assert_equal(d, product(a, b.T))
