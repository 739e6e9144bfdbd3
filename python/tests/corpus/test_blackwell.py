"""Triton's and Gluon's code for Ampere, Ada and both Blackwells."""

import ml_dtypes
import numpy as np
import pytest
from data import FP8, assert_equal, blank, block_scaled, integers, product
from tilewright import sim

triton = pytest.importorskip("triton")
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import blackwell
from triton.experimental.gluon.language.nvidia.blackwell import mbarrier, tma
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor
from triton.tools import tensor_descriptor

TYPES = {"f16": "f2", "bf16": ml_dtypes.bfloat16, "tf32": "f4", "i8": "i1", **FP8}


@triton.jit
def dot(a, b, d, K, b_k, b_n, M: tl.constexpr, N: tl.constexpr):
    i, j, k = tl.arange(0, M)[:, None], tl.arange(0, N)[None, :], tl.arange(0, 64)
    total = tl.zeros([M, N], d.dtype.element_ty)
    for first in range(0, K, 64):
        left = tl.load(a + i * K + first + k[None, :])
        right = tl.load(b + (first + k[:, None]) * b_k + j * b_n)
        total = tl.dot(left, right, total, out_dtype=total.dtype)
    tl.store(d + i * N + j, total)


@pytest.mark.parametrize(
    ("card", "name", "m", "n", "is_k_major"),
    [
        ("b200", "bf16", 128, 256, False),
        ("b200", "f16", 64, 32, True),
        ("b200", "tf32", 128, 64, True),
        ("b200", "e5m2", 256, 64, False),
        ("b200", "i8", 128, 64, True),
        ("rtx5090", "e4m3", 64, 64, True),
        ("rtx5090", "i8", 32, 64, False),
        ("rtx4090", "e5m2", 32, 64, True),
        ("a100", "bf16", 64, 32, False),
    ],
)
def test_dot(card, name, m, n, is_k_major):
    a, b = (integers(rows, 256, dtype=TYPES[name], seed=rows + 1) for rows in (m, n))
    b, strides = (b, (1, 256)) if is_k_major else (b.T.copy(), (n, 1))
    d = blank(m, n, dtype="i4" if name == "i8" else "f4")
    sim.run(dot, (1,), a, b, d, 256, *strides, m, n, card=card)
    assert_equal(d, product(a, b.T if is_k_major else b))


@triton.jit
def scaled_dot(
    a,
    b,
    sa,
    sb,
    d,
    A: tl.constexpr,
    B: tl.constexpr,
    BLOCK: tl.constexpr,
    N: tl.constexpr,
):
    i, j = tl.arange(0, 128)[:, None], tl.arange(0, N)
    A_LEN: tl.constexpr = 64 if A == "e2m1" else 128
    B_LEN: tl.constexpr = 64 if B == "e2m1" else 128
    SCALES: tl.constexpr = 128 // BLOCK
    total = tl.zeros([128, N], tl.float32)
    for step in range(2):
        left = tl.load(a + (2 * i + step) * A_LEN + tl.arange(0, A_LEN)[None, :])
        right = tl.load(
            b + (2 * j[None, :] + step) * B_LEN + tl.arange(0, B_LEN)[:, None]
        )
        s = tl.arange(0, SCALES)[None, :]
        of_a = tl.load(sa + (2 * i + step) * SCALES + s)
        of_b = tl.load(sb + (2 * j[:, None] + step) * SCALES + s)
        total = tl.dot_scaled(left, of_a, A, right, of_b, B, total)
    tl.store(d + i * N + j[None, :], total)


@pytest.mark.parametrize("card", ["b200", "rtx5090"])
@pytest.mark.parametrize(
    ("of_a", "of_b", "block", "n"),
    [
        ("e5m2", "e4m3", 32, 256),
        ("e2m1", "e2m1", 32, 64),
        ("e2m1", "e2m1", 16, 256),
        ("e4m3", "e2m1", 32, 128),
    ],
)
def test_scaled_dot(card, of_a, of_b, block, n):
    a, sa, left = block_scaled(128, 256, of_a, block, 0)
    b, sb, right = block_scaled(n, 256, of_b, block, 2)
    d, constants = blank(128, n), (of_a, of_b, block, n)
    sim.run(scaled_dot, (1,), a, b, sa, sb, d, *constants, num_stages=1, card=card)
    assert_equal(d, product(left, right.T))


@triton.jit
def mixed_by_tma(a, b, sa, sb, d):
    i, s = tl.arange(0, 128), tl.arange(0, 4)[None, :]
    total = tl.zeros([128, 128], tl.float32)
    for step in range(3):
        of_a = tl.load(sa + 12 * i[:, None] + 4 * step + s)
        of_b = tl.load(sb + 12 * i[:, None] + 4 * step + s)
        left, right = a.load([0, 128 * step]), b.load([0, 64 * step])
        total = tl.dot_scaled(left, of_a, "e4m3", right.T, of_b, "e2m1", total)
    tl.store(d + i[:, None] * 128 + i[None, :], total)


def test_tma_pads_fp4_beside_fp8():
    a, sa, left = block_scaled(128, 384, "e4m3", 32, 0)
    b, sb, right = block_scaled(128, 384, "e2m1", 32, 2)
    d = blank(128, 128)
    of_a = tensor_descriptor.TensorDescriptor.from_tensor(sim.tensor(a), [128, 128])
    of_b = tensor_descriptor.TensorDescriptor.from_tensor(sim.tensor(b), [128, 64])
    sim.run(mixed_by_tma, (1,), of_a, of_b, sa, sb, d, card="b200")
    assert_equal(d, product(left, right.T))


def descriptor(array, block, cga_layout=None):
    layout = gl.NVMMASharedLayout.get_default_for(
        block, gl.float16, cga_layout=cga_layout
    )
    return TensorDescriptor.from_tensor(sim.tensor(array), block, layout)


@gluon.jit
def barrier(two_ctas: gl.constexpr = False):
    made = mbarrier.allocate_mbarrier(two_ctas=two_ctas)
    mbarrier.init(made, count=1)
    return made


@gluon.jit
def barriers():
    made = mbarrier.allocate_mbarrier(2)
    for at in gl.static_range(2):
        mbarrier.init(made.index(at), count=1)
    return made


@gluon.jit
def store(d, values):
    rows = gl.arange(0, values.shape[0], gl.SliceLayout(1, values.type.layout))
    cols = gl.arange(0, values.shape[1], gl.SliceLayout(0, values.type.layout))
    gl.store(d + rows[:, None] * values.shape[1] + cols[None, :], values)


@gluon.jit
def staged(source):
    tile = gl.allocate_shared_memory(source.dtype, source.block_shape, source.layout)
    full = barrier()
    mbarrier.expect(full, source.block_type.nbytes)
    tma.async_load(source, [0, 0], full, tile)
    mbarrier.wait(full, 0)
    mbarrier.invalidate(full)
    return tile


@gluon.jit
def load_role(a, b, left, right, full, empty, tiles):
    for step in range(3 * tiles):
        stage = step % 2
        mbarrier.wait(empty.index(stage), (step // 2 + 1) & 1)
        landed, k = full.index(stage), step % 3 * 64
        mbarrier.expect(landed, a.block_type.nbytes + b.block_type.nbytes)
        tma.async_load(a, [step // 3 * 128, k], landed, left.index(stage))
        tma.async_load(b, [k, 0], landed, right.index(stage))


@gluon.jit
def multiply_role(sums, done, free, left, right, full, empty, tiles):
    for tile in range(tiles):
        mbarrier.wait(free.index(tile % 2), (tile // 2 + 1) & 1)
        for k in range(3):
            step = 3 * tile + k
            stage = step % 2
            mbarrier.wait(full.index(stage), (step // 2) & 1)
            blackwell.tcgen05_mma(
                left.index(stage),
                right.index(stage),
                sums.index(tile % 2),
                use_acc=k > 0,
            )
            blackwell.tcgen05_commit(empty.index(stage))
        blackwell.tcgen05_commit(done.index(tile % 2))


@gluon.jit
def store_role(d, sums, done, free, tiles):
    for tile in range(tiles):
        mbarrier.wait(done.index(tile % 2), (tile // 2) & 1)
        values = sums.index(tile % 2).load()
        mbarrier.arrive(free.index(tile % 2))
        store(d + tile * 128 * 64, values)


@gluon.jit
def double_accumulator(a, b, d, tiles):
    left = gl.allocate_shared_memory(gl.float16, [2, 128, 64], a.layout)
    right = gl.allocate_shared_memory(gl.float16, [2, 64, 64], b.layout)
    layout: gl.constexpr = blackwell.TensorMemoryLayout([128, 64], 1)
    sums = blackwell.allocate_tensor_memory(gl.float32, [2, 128, 64], layout)
    ring, handover = (
        (left, right, barriers(), barriers(), tiles),
        (sums, barriers(), barriers()),
    )
    gl.warp_specialize(
        [
            (store_role, (d,) + handover + (tiles,)),
            (load_role, (a, b) + ring),
            (multiply_role, handover + ring),
        ],
        [1, 1],
        [24, 24],
    )


@pytest.mark.parametrize("seed", [0, 1])
def test_three_roles_with_a_double_accumulator(seed):
    a, b, d = (
        integers(640, 192, dtype="f2"),
        integers(192, 64, dtype="f2"),
        blank(640, 64),
    )
    maps = descriptor(a, [128, 64]), descriptor(b, [64, 64])
    sim.run(double_accumulator, (1,), *maps, d, 5, seed=seed, card="b200")
    assert_equal(d, product(a, b))


@gluon.jit
def chained(a, b, d, ROWS: gl.constexpr):
    left, right, done = staged(a), staged(b), barrier()
    layout: gl.constexpr = blackwell.TensorMemoryLayout([ROWS, 64], 1)
    sums = blackwell.allocate_tensor_memory(gl.float32, [ROWS, 64], layout)
    first = blackwell.allocate_tensor_memory(gl.float16, [ROWS, 64], layout)
    blackwell.tcgen05_mma(left, right, sums, use_acc=False, mbarriers=[done])
    mbarrier.wait(done, 0)
    first.store(gl.convert_layout(sums.load().to(gl.float16), first.get_reg_layout()))
    blackwell.tcgen05_mma(first, right.permute([1, 0]), sums, mbarriers=[done])
    mbarrier.wait(done, 1)
    store(d, sums.load())


@pytest.mark.parametrize("rows", [64, 128])
def test_a_in_tensor_memory(rows):
    a, b = integers(rows, 64, dtype="f2", seed=1), integers(64, 64, dtype="f2")
    d, maps = blank(rows, 64), [descriptor(it, list(it.shape)) for it in (a, b)]
    sim.run(chained, (1,), *maps, d, rows, card="b200")
    assert_equal(d, product(a, b) + product(product(a, b), b.T))


@gluon.jit
def copy_through(x, y, SHAPE: gl.constexpr):
    layout: gl.constexpr = blackwell.TensorMemoryLayout([128, x.block_shape[1]], 1)
    held, done = (
        blackwell.allocate_tensor_memory(gl.float32, x.block_shape, layout),
        barrier(),
    )
    blackwell.tcgen05_copy(staged(x), held)
    blackwell.tcgen05_commit(done)
    mbarrier.wait(done, 0)
    store(y, held.load(held.get_reg_layout(instr_variant=SHAPE)))


@pytest.mark.parametrize(
    ("shape", "swizzle"),
    [("32x32b", 128), ("16x64b", 64), ("16x128b", 32), ("16x256b", 128)],
)
def test_copy_to_tensor_memory_and_each_shape_of_load(shape, swizzle):
    x, y = np.arange(128 * 64, dtype="f4").reshape(128, 64), blank(128, 64)
    layout = gl.NVMMASharedLayout(swizzle, 32, 2)
    source = TensorDescriptor.from_tensor(sim.tensor(x), [128, 64], layout)
    sim.run(copy_through, (1,), source, y, shape, card="b200")
    assert_equal(y, x)


@gluon.jit
def mxfp8(a, b, sa, sb, d):
    layout: gl.constexpr = blackwell.TensorMemoryLayout([128, 128], 1)
    sums, done = (
        blackwell.allocate_tensor_memory(gl.float32, [128, 128], layout),
        barrier(),
    )
    of_a = blackwell.allocate_tensor_memory(
        gl.uint8, [128, 4], blackwell.TensorMemoryScalesLayout()
    )
    of_b = blackwell.allocate_tensor_memory(
        gl.uint8, [128, 4], blackwell.TensorMemoryScalesLayout()
    )
    spread: gl.constexpr = of_a.get_reg_layout()
    rows = gl.arange(0, 128, gl.SliceLayout(1, spread))[:, None]
    at = 4 * rows + gl.arange(0, 4, gl.SliceLayout(0, spread))[None, :]
    of_a.store(gl.load(sa + at))
    of_b.store(gl.load(sb + at))
    left, right = staged(a), staged(b).permute([1, 0])
    blackwell.tcgen05_mma_scaled(
        left, right, sums, of_a, of_b, "e4m3", "e5m2", use_acc=False, mbarriers=[done]
    )
    mbarrier.wait(done, 0)
    store(d, sums.load())


def test_scales_stored_from_registers():
    a, sa, left = block_scaled(128, 128, "e4m3", 32, 0)
    b, sb, right = block_scaled(128, 128, "e5m2", 32, 2)
    d, layout = blank(128, 128), gl.NVMMASharedLayout(128, 8, 2)
    maps = [
        TensorDescriptor.from_tensor(sim.tensor(it), [128, 128], layout)
        for it in (a, b)
    ]
    sim.run(mxfp8, (1,), *maps, sa, sb, d, card="b200")
    assert_equal(d, product(left, right.T))


@gluon.jit
def pair(a, b, d, steps):
    ROWS: gl.constexpr = a.block_shape[0]
    left = gl.allocate_shared_memory(gl.float16, a.block_shape, a.layout)
    right = gl.allocate_shared_memory(gl.float16, b.block_shape, b.layout)
    layout: gl.constexpr = blackwell.TensorMemoryLayout(
        [ROWS // 2, 128], 1, cga_layout=((1, 0),), two_ctas=True
    )
    sums = blackwell.allocate_tensor_memory(gl.float32, [ROWS, 128], layout)
    full, done = barrier(two_ctas=True), barrier()
    for step in range(steps):
        mbarrier.expect(full, a.nbytes_per_cta + b.nbytes_per_cta)
        tma.async_load(a, [0, 64 * step], full, left)
        tma.async_load(b, [64 * step, 0], full, right)
        mbarrier.wait(full, step & 1)
        blackwell.tcgen05_mma(left, right, sums, use_acc=step > 0, mbarriers=[done])
        mbarrier.wait(done, step & 1)
    store(d, sums.load())


@pytest.mark.parametrize("rows", [128, 256])
def test_cta_pair(rows):
    a, b = integers(rows, 192, dtype="f2"), integers(192, 128, dtype="f2")
    d = blank(rows, 128)
    maps = descriptor(a, [rows, 64], [[1, 0]]), descriptor(b, [64, 128], [[0, 1]])
    sim.run(pair, (1,), *maps, d, 3, num_ctas=2, seed=rows, card="b200")
    assert_equal(d, product(a, b))
