"""CUTLASS's Hopper GEMMs. Each takes about a minute to compile."""

import ctypes

import numpy as np
import pytest
import toolkit
from data import assert_equal, blank, integers, product
from tilewright import sim

COOPERATIVE = "KernelTmaWarpSpecializedCooperative", "TmaWarpSpecializedCooperative"
PING_PONG = "KernelTmaWarpSpecializedPingpong", "TmaWarpSpecialized"
KERNELS = {
    "cooperative": (*COOPERATIVE, "PersistentScheduler", 128, 2),
    "ping-pong": (*PING_PONG, "PersistentScheduler", 64, 2),
    "stream-k": (*COOPERATIVE, "StreamKScheduler", 128, 1),
}
MAP_MARK = int.from_bytes(b"a tensor", "little")


def build(folder, choices):
    headers = toolkit.packaged("nvidia-cutlass", "source/include/cute/tensor.hpp")
    runtime = toolkit.packaged("nvidia-cuda-runtime", "lib/libcudart_static.a")
    names = "SCHEDULE", "EPILOGUE", "SCHEDULER", "TILE_M", "CLUSTER_M"
    flags = [f"-D{name}={choice}" for name, choice in zip(names, choices)]
    flags += [f"-I{headers.parents[1]}", f"-L{runtime.parent}", "-DNDEBUG", "--keep"]
    flags += ["-shared", "-Xcompiler=-fPIC", "-Xlinker=-Bsymbolic", "-o", "plan.so"]
    ptx = toolkit.nvcc(toolkit.SOURCES / "hopper_gemm.cu", folder, *flags)
    return ptx, ctypes.CDLL(str(folder / "plan.so"))


def members(words, arrays):
    """The pointers and tensor maps among the parameter's words, by their byte offsets."""
    found, index = {}, 0
    while index < len(words):
        # The struct's padding may hold pieces of earlier maps.
        if words[index] == MAP_MARK and index % 8 == 0 and words[index + 1] in arrays:
            address, rank, swizzle, *axes = words[index + 1 : index + 16]
            dims, strides, box = (axes[field : 3 * rank : 3] for field in range(3))
            array = arrays[address]
            found[8 * index] = sim.TensorMap(array, dims, strides[1:], box, swizzle)
            index += 15
        elif words[index] in arrays:
            found[8 * index] = arrays[words[index]]
        index += 1
    return found


@pytest.mark.parametrize("name", KERNELS)
def test_hopper_gemm(name, tmp_path):
    ptx, host = build(tmp_path, KERNELS[name])
    for seed, (m, n, k) in enumerate(
        [(500, 328, 264), (256, 128, 64), (384, 384, 1600)]
    ):
        a, b = (
            integers(rows, k, dtype="f2", low=-2, high=3, seed=at)
            for at, rows in enumerate((m, n))
        )
        c, d = integers(m, n, dtype="f2"), blank(m, n, dtype="f2")
        arrays = {it.ctypes.data: it for it in (a, b, c, d, np.zeros(1 << 20, "u1"))}
        words, sizes = (ctypes.c_uint64 * 512)(), (ctypes.c_uint * 6)()
        host.plan(*map(ctypes.c_void_p, arrays), m, n, k, words, sizes)
        *grid, block, shared_bytes, size = sizes
        parameter = sim.Struct(bytes(words)[:size], at=members(list(words), arrays))
        options = {"shared_bytes": shared_bytes, "cluster": KERNELS[name][-1]}
        counters = sim.run(ptx, grid, parameter, block=block, seed=seed, **options)
        assert_equal(d, product(a, b.T) + c)
        if name != "stream-k":
            assert counters.global_written_bytes == d.nbytes
