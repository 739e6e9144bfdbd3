"""CUTLASS's GEMMs for Hopper and Blackwell. Each takes about a minute to compile."""

import ctypes

import numpy as np
import pytest
import toolkit
from data import assert_equal, blank, block_scaled, integers, product
from tilewright import sim

MACROS = "ARCH", "SCHEDULE", "EPILOGUE", "SCHEDULER", "TILE_M", "CLUSTER_M", "NVFP4"
COOPERATIVE = "KernelTmaWarpSpecializedCooperative", "TmaWarpSpecializedCooperative"
PING_PONG = "KernelTmaWarpSpecializedPingpong", "TmaWarpSpecialized"
ONE_CTA = "KernelTmaWarpSpecialized1SmSm100", "TmaWarpSpecialized1Sm"
PAIR = "KernelTmaWarpSpecialized2SmSm100", "TmaWarpSpecialized2Sm"
SCALED_PAIR = "KernelTmaWarpSpecialized2SmNvf4Sm100", "TmaWarpSpecialized2Sm"
AUTOMATIC = "collective::KernelScheduleAuto", "collective::EpilogueScheduleAuto"
KERNELS = {
    "cooperative": ("Sm90", *COOPERATIVE, "PersistentScheduler", 128, 2, 0),
    "ping-pong": ("Sm90", *PING_PONG, "PersistentScheduler", 64, 2, 0),
    "stream-k": ("Sm90", *COOPERATIVE, "StreamKScheduler", 128, 1, 0),
    "one-cta": ("Sm100", *ONE_CTA, "PersistentScheduler", 128, 2, 0),
    "pair": ("Sm100", *PAIR, "PersistentScheduler", 256, 2, 0),
    "nvfp4-pair": ("Sm100", *SCALED_PAIR, "PersistentScheduler", 256, 2, 1),
    "nvfp4-mma-sync": ("Sm120", *AUTOMATIC, "PersistentScheduler", 128, 1, 1),
}
MAP_MARK = int.from_bytes(b"a tensor", "little")
# The values of `CUtensorMapDataType` that these kernels use.
MAP_TYPES = {0: "u8", 1: "u16", 6: "f16", 13: "u4"}


def build(folder, macros):
    headers = toolkit.packaged("nvidia-cutlass", "source/include/cute/tensor.hpp")
    runtime = toolkit.packaged("nvidia-cuda-runtime", "lib/libcudart_static.a")
    flags = [f"-D{name}={choice}" for name, choice in macros.items()]
    flags += [f"-I{headers.parents[1]}", f"-L{runtime.parent}", "-DNDEBUG", "--keep"]
    flags += ["-shared", "-Xcompiler=-fPIC", "-Xlinker=-Bsymbolic", "-o", "plan.so"]
    source, arch = toolkit.SOURCES / "cutlass_gemm.cu", macros["ARCH"][2:] + "a"
    ptx = toolkit.nvcc(source, folder, *flags, arch=arch)
    return ptx, ctypes.CDLL(str(folder / "plan.so"))


def members(words, arrays):
    """The pointers and tensor maps among the parameter's words, by their byte offsets."""
    found, index = {}, 0
    while index < len(words):
        # The struct's padding may hold pieces of earlier maps.
        if words[index] == MAP_MARK and index % 8 == 0 and words[index + 1] in arrays:
            fields = np.array(words[index + 2 : index + 16], "u8").view("u4")
            rank, swizzle, element, *axes = fields.tolist()
            dims, strides, box = (axes[field : 3 * rank : 3] for field in range(3))
            layout = dims, strides[1:], box, swizzle, MAP_TYPES[element]
            found[8 * index] = sim.TensorMap(arrays[words[index + 1]], *layout)
            index += 15
        elif words[index] in arrays:
            found[8 * index] = arrays[words[index]]
        index += 1
    return found


def operand(rows, k, is_nvfp4, seed):
    """The stored elements, the scales in 512-byte tiles, and the values."""
    if not is_nvfp4:
        values = integers(rows, k, dtype="f2", low=-2, high=3, seed=seed)
        return values, np.zeros(1, "u1"), values
    elements, scales, values = block_scaled(rows, k, "e2m1", 16, seed)
    padded = np.pad(scales.view("u1"), [(0, -rows % 128), (0, -(k // 16) % 4)])
    tiles = padded.reshape(len(padded) // 128, 4, 32, -1, 4).swapaxes(1, 3)
    return elements, tiles.copy(), values


@pytest.mark.parametrize("name", KERNELS)
def test_gemm(name, tmp_path):
    macros = dict(zip(MACROS, KERNELS[name]))
    ptx, host = build(tmp_path, macros)
    for seed, (m, n, k) in enumerate(
        [(500, 328, 288), (256, 128, 64), (384, 384, 1600)]
    ):
        a, scales_a, left = operand(m, k, macros["NVFP4"], 0)
        b, scales_b, right = operand(n, k, macros["NVFP4"], 2)
        c, d = integers(m, n, dtype="f2"), blank(m, n, dtype="f2")
        buffers = a, b, scales_a, scales_b, c, d, np.zeros(1 << 20, "u1")
        arrays = {it.ctypes.data: it for it in buffers}
        words, sizes = (ctypes.c_uint64 * 512)(), (ctypes.c_uint * 6)()
        host.plan(*map(ctypes.c_void_p, arrays), m, n, k, words, sizes)
        *grid, block, shared_bytes, size = sizes
        parameter = sim.Struct(bytes(words)[:size], at=members(list(words), arrays))
        options = {"shared_bytes": shared_bytes, "cluster": macros["CLUSTER_M"]}
        if name.endswith("pair"):
            # CUTLASS leaves out the `fence.mbarrier_init` of one barrier, which PTX asks for.
            options["allow"] = "race@barrier.h:399"
        counters = sim.run(ptx, grid, parameter, block=block, seed=seed, **options)
        assert_equal(d, (product(left, right.T) + c).astype("f2"))
        if name != "stream-k":
            assert counters.global_written_bytes == d.nbytes
