"""Kernels in Gluon, where the author places every barrier and fence."""

import pytest
from data import assert_equal, blank, integers, product
from tilewright import sim

gluon = pytest.importorskip("triton.experimental.gluon")
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.ampere import async_copy
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor


def descriptor(array, block, dtype):
    layout = gl.NVMMASharedLayout.get_default_for(block, dtype)
    return TensorDescriptor.from_tensor(sim.tensor(array), block, layout)


@gluon.jit
def staged_copy(x, y):
    at = gl.arange(0, 512, gl.BlockedLayout([4], [32], [4], [0]))
    plain: gl.constexpr = gl.SwizzledSharedLayout(1, 1, 1, [0])
    stage = gl.allocate_shared_memory(gl.float32, [512], plain)
    async_copy.async_load(stage, x + at)
    async_copy.commit_group()
    async_copy.wait_group(0)
    spread: gl.constexpr = gl.BlockedLayout([1], [32], [4], [0])
    gl.store(y + gl.arange(0, 512, spread), stage.load(spread))


def test_cp_async():
    x, y = integers(512), blank(512)
    sim.run(staged_copy, (1,), x, y)
    assert_equal(y, x)


@gluon.jit
def negate(x, y):
    tile = gl.allocate_shared_memory(gl.float32, [32, 32], x.layout)
    full = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
    mbarrier.init(full, count=1)
    for step in range(3):
        mbarrier.expect(full, x.block_type.nbytes)
        tma.async_load(x, [32 * step, 0], full, tile)
        mbarrier.wait(full, step & 1)
        tile.store(-tile.load(gl.BlockedLayout([1, 4], [4, 8], [4, 1], [1, 0])))
        hopper.fence_async_shared()
        tma.async_store(y, [32 * step, 0], tile)
        tma.store_wait(0)
    mbarrier.invalidate(full)


def test_tma_round_trip():
    x, y = integers(90, 32), blank(90, 32)
    sim.run(negate, (1,), *(descriptor(it, [32, 32], gl.float32) for it in (x, y)))
    assert_equal(y, -x)


@gluon.jit
def produce(a, b, left, right, full, empty, steps):
    for step in range(steps):
        stage = step % 2
        mbarrier.wait(empty.index(stage), (step // 2 + 1) & 1)
        landed = full.index(stage)
        mbarrier.expect(landed, 2 * a.block_type.nbytes)
        tma.async_load(a, [0, 64 * step], landed, left.index(stage))
        tma.async_load(b, [64 * step, 0], landed, right.index(stage))


@gluon.jit
def consume(d, left, right, full, empty, steps):
    layout: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 64, 16])
    total = gl.zeros([64, 64], gl.float32, layout)
    for step in range(steps):
        stage = step % 2
        mbarrier.wait(full.index(stage), (step // 2) & 1)
        total = hopper.warpgroup_mma(left.index(stage), right.index(stage), total)
        mbarrier.arrive(empty.index(stage))
    i = gl.arange(0, 64, gl.SliceLayout(1, layout))[:, None]
    gl.store(d + i * 64 + gl.arange(0, 64, gl.SliceLayout(0, layout))[None, :], total)


@gluon.jit
def specialised(a, b, d, steps):
    left = gl.allocate_shared_memory(gl.float16, [2, 64, 64], a.layout)
    right = gl.allocate_shared_memory(gl.float16, [2, 64, 64], b.layout)
    full = gl.allocate_shared_memory(gl.int64, [2, 1], mbarrier.MBarrierLayout())
    empty = gl.allocate_shared_memory(gl.int64, [2, 1], mbarrier.MBarrierLayout())
    for stage in gl.static_range(2):
        mbarrier.init(full.index(stage), count=1)
        mbarrier.init(empty.index(stage), count=1)
    ring = left, right, full, empty, steps
    gl.warp_specialize([(consume, (d,) + ring), (produce, (a, b) + ring)], [1], [24])


@pytest.mark.parametrize("seed", [0, 1])
def test_warp_specialised_gemm(seed):
    a, b = integers(64, 320, dtype="f2"), integers(320, 64, dtype="f2")
    d, maps = blank(64, 64), [descriptor(it, [64, 64], gl.float16) for it in (a, b)]
    sim.run(specialised, (1,), *maps, d, 5, seed=seed)
    assert_equal(d, product(a, b))
