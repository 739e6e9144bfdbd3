"""The CUDA C++ kernels in cuda/, CUTLASS's aside."""

import ml_dtypes
import numpy as np
import pytest
from data import assert_close, assert_equal, blank, integers, normal, product
from tilewright import sim
from toolkit import launch


@pytest.fixture(autouse=True, params=[0, 6])
def schedule(request):
    with sim.settings(seed=request.param):
        yield


def ints(*shape, **options):
    return integers(*shape, dtype=np.int32, **options)


def zeros(count):
    return np.zeros(count, np.int32)


def test_tree_sum():
    x, sums = integers(3, 256), blank(3)
    launch("plain.cu", "tree_sum", 3, 256, x, sums)
    assert_equal(sums, x.sum(1))


def test_shuffle_sum_with_unwritten_spare_lanes():
    x, total = integers(256), blank(1)
    launch("plain.cu", "shuffle_sum", 1, 256, x, total)
    assert_equal(total, [x.sum()])


def test_tiled_gemm():
    (a, b), d = integers(2, 40, 40), blank(40, 40)
    launch("plain.cu", "tiled_gemm", (3, 3), (16, 16), a, b, d, 40)
    assert_equal(d, product(a, b))


def test_bitonic_sort():
    x = ints(256, high=1000)
    launch("plain.cu", "bitonic_sort", 1, 256, x, shared_bytes=1024)
    assert_equal(x, np.sort(ints(256, high=1000)))


def test_byte_histogram():
    x, counts = integers(3000, dtype="u1", low=0, high=256), zeros(256)
    launch("plain.cu", "byte_histogram", 3, 256, x, 3000, counts)
    assert_equal(counts, np.bincount(x))


def test_sum_by_the_last_block():
    x, total = ints(20 * 32), zeros(1)
    launch("plain.cu", "last_block_sums", 20, 32, x, zeros(20), total)
    assert_equal(total, [x.sum()])


def test_spin_lock():
    items = zeros(12)
    launch("plain.cu", "locked_append", 3, 64, zeros(1), zeros(1), items)
    assert_equal(np.sort(items), 16 * np.arange(12))


def test_one_flag_from_many_threads():
    flag = zeros(1)
    launch("plain.cu", "any_negative", 4, 128, normal(512), flag)
    assert_equal(flag, [1])


def test_hash_table():
    keys, table = ints(256, low=0, high=300), np.full(331, -1, np.int32)
    launch("plain.cu", "hash_insert", 2, 128, keys, table, 331)
    assert_equal(np.sort(table[table >= 0]), np.unique(keys))


def test_compare_and_swap_loop():
    x, largest = normal(128), np.full(1, -np.inf, "f4")
    launch("plain.cu", "float_max", 2, 64, x, largest)
    assert_equal(largest, [x.max()])


def test_struct_of_pointers():
    x, norms = normal(20, 8, dtype="f8"), blank(20, dtype="f8")
    rows = sim.Struct(np.int16(20), x, norms, np.float32(3))
    launch("plain.cu", "row_norms", 1, 32, rows)
    assert_close(norms, np.linalg.norm(x, 3, axis=1), 8, 2.0**-52)


def cub(entry, *args):
    launch("block_primitives.cu", entry, 1, 128, *args)


@pytest.mark.parametrize("valid", [5, 77])
def test_block_reduce(valid):
    x, sums = integers(128), blank(6)
    cub("block_sums", x, valid, sums)
    assert_equal(sums, [x.sum(), x[:valid].sum()] * 3)


@pytest.mark.parametrize("valid", [512, 333])
def test_block_scan(valid):
    x = ints(3, valid)
    cub("block_scans", x, valid)
    assert_equal(x, ints(3, valid).cumsum(1) - ints(3, valid))


def test_block_radix_sort():
    x, order = normal(512), zeros(512)
    cub("radix_sort", x, order)
    assert_equal(order, normal(512).argsort(kind="stable"))
    assert_equal(x, normal(512)[order])


@pytest.mark.parametrize("valid", [512, 301])
def test_block_merge_sort(valid):
    x, order = ints(valid, high=99), zeros(valid)
    cub("merge_sort", x, order, valid)
    assert_equal(order, ints(valid, high=99).argsort(kind="stable"))
    assert_equal(x, ints(valid, high=99)[order])


def test_block_histogram():
    x, counts = integers(512, dtype="u1", low=0, high=256), zeros(256)
    cub("sorted_histogram", x, counts)
    assert_equal(counts, np.bincount(x, minlength=256))


def test_block_discontinuity():
    x, heads = ints(512, low=0, high=2), zeros(512)
    cub("run_heads", x, heads)
    assert_equal(heads, np.diff(x, prepend=-1) != 0)


def test_a_logical_warp_of_21():
    x, sums = ints(21), zeros(22)
    cub("odd_warp", x, sums)
    assert_equal(sums, [*x.cumsum(), x.sum()])


def test_warp_merge_sort():
    x = ints(8, 64, high=99)
    cub("warp_sorts", x)
    assert_equal(x, np.sort(ints(8, 64, high=99)))


def test_decoupled_look_back():
    x, states = ints(40 * 128), sim.Struct(np.zeros(72, np.uint64))
    launch("look_back.cu", "initialise", 1, 128, states, 40)
    launch("look_back.cu", "look_back_scan", 40, 128, states, x)
    assert_equal(x, ints(40 * 128).cumsum())


def test_grid_sync():
    x, wanted = ints(40 * 256), ints(40 * 256)
    launch("groups.cu", "grid_stencil", 40, 256, x, zeros(x.size), 2, cooperative=True)
    for _ in range(2):
        wanted = np.roll(wanted + np.roll(wanted, -100), -1)
    assert_equal(x, wanted)


def test_tiles_of_two_warps():
    x, sums, scans = ints(4, 64), zeros(256), zeros(256)
    launch("groups.cu", "wide_tiles", 1, 256, x, sums, scans)
    assert_equal(sums, x.sum(1).repeat(64))
    assert_equal(scans, x.cumsum(1).ravel())


def test_coalesced_threads():
    x, length, kept = ints(256), zeros(1), zeros(256)
    launch("groups.cu", "coalesced_append", 2, 128, x, length, kept)
    assert_equal(np.sort(kept[: length[0]]), np.sort(x[x > 0]))


def test_labelled_partition():
    labels, x, sums = ints(128, low=0), integers(128, seed=1), np.zeros(5, "f4")
    launch("groups.cu", "labelled_sums", 1, 128, labels, x, sums)
    assert_equal(sums, np.bincount(labels, x))


def test_distributed_shared_memory():
    x, counts = ints(512, low=0, high=256), zeros(256)
    launch("groups.cu", "cluster_histogram", 8, 64, x, counts, cluster=4)
    assert_equal(counts, np.bincount(x, minlength=256))


@pytest.mark.parametrize("entry", ["group_copy", "barrier_copy"])
def test_memcpy_async(entry):
    x, y = ints(512), zeros(512)
    launch("groups.cu", entry, 1, 128, x, y)
    assert_equal(y, x[::-1])


def test_pipeline():
    x, sums = ints(5, 128), zeros(128)
    launch("groups.cu", "pipelined_sums", 1, 128, x, sums, 5)
    assert_equal(sums, x.sum(0)[::-1])


def test_release_and_acquire():
    sums = zeros(10)
    launch("groups.cu", "relay", 10, 1, zeros(10), sums)
    assert_equal(sums, np.arange(10).cumsum())


def test_semaphore():
    count = zeros(1)
    launch("groups.cu", "semaphore_count", 4, 96, count)
    assert_equal(count, [12])


@pytest.mark.parametrize(
    ("entry", "dtype", "output", "is_transposed"),
    [
        ("f16", "f2", "f4", False),
        ("f16_sums", "f2", "f2", True),
        ("f16_wide", "f2", "f4", False),
        ("bf16", ml_dtypes.bfloat16, "f4", True),
        ("tf32", "f4", "f4", False),
        ("i8", "i1", "i4", True),
        ("i8_tall", "i1", "i4", False),
        ("f64", "f8", "f8", True),
    ],
)
def test_wmma(entry, dtype, output, is_transposed):
    (a, b), d = integers(2, 64, 64, dtype=dtype), integers(64, 64, dtype=output)
    wanted = 2 * (d + product(a, b.T if is_transposed else b))
    launch("fragments.cu", entry, (8, 8), 32, a, b, d, 64)
    assert_equal(d, wanted)


def test_wmma_from_shared_memory():
    a, b, d = integers(32, 64, dtype="f2"), integers(64, 32, dtype="f2"), blank(32, 32)
    launch("fragments.cu", "staged", 1, 128, a, b, d, 64)
    assert_equal(d, product(a, b).T)
