// A CUTLASS GEMM for Hopper, D = A B^T + C, and the host code that fills in its parameter.
// The macros SCHEDULE, EPILOGUE, SCHEDULER, TILE_M and CLUSTER_M choose the kernel.

#define CUTLASS_ENABLE_DIRECT_CUDA_DRIVER_CALL

#include <cuda.h>
#include <cutlass/cutlass.h>

#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/device/gemm_universal_adapter.h>
#include <cutlass/gemm/kernel/gemm_universal.hpp>

using namespace cute;
using namespace cutlass;
using layout_of_rows = cutlass::layout::RowMajor;

using Block = Shape<Int<TILE_M>, _128, _64>;
using Cluster = Shape<Int<CLUSTER_M>, _1, _1>;
using Epilogue = epilogue::collective::CollectiveBuilder<
    cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, Block, Cluster, epilogue::collective::EpilogueTileAuto, float,
    float, half_t, layout_of_rows, 8, half_t, layout_of_rows, 8, epilogue::EPILOGUE>::CollectiveOp;
using Mainloop = cutlass::gemm::collective::CollectiveBuilder<
    cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, half_t, layout_of_rows, 8, half_t, cutlass::layout::ColumnMajor,
    8, float, Block, Cluster, cutlass::gemm::collective::StageCount<3>, cutlass::gemm::SCHEDULE>::CollectiveOp;
using Gemm = cutlass::gemm::kernel::GemmUniversal<Shape<int, int, int, int>, Mainloop, Epilogue, cutlass::gemm::SCHEDULER>;

__global__ void __launch_bounds__(Gemm::MaxThreadsPerBlock, 1) hopper_gemm(const __grid_constant__ Gemm::Params params) {
    extern __shared__ char shared[];
    Gemm()(params, shared);
}

// Stands in for the driver: the tensor map holds its own description, for the test to find.
extern "C" CUresult cuTensorMapEncodeTiled(
    CUtensorMap* map, CUtensorMapDataType, cuuint32_t rank, void* address, const cuuint64_t* dims,
    const cuuint64_t* strides, const cuuint32_t* box, const cuuint32_t*, CUtensorMapInterleave,
    CUtensorMapSwizzle swizzle, CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
    cuuint64_t* words = map->opaque;
    memcpy(words, "a tensor", 8);
    words[1] = cuuint64_t(address), words[2] = rank, words[3] = swizzle ? 16 << swizzle : 0;
    for (int axis = 0; axis < rank; ++axis) {
        words[4 + 3 * axis] = dims[axis];
        words[5 + 3 * axis] = axis ? strides[axis - 1] : 0;
        words[6 + 3 * axis] = box[axis];
    }
    return CUDA_SUCCESS;
}

// Writes the parameter, and the launch: the grid, the threads, the shared bytes and the parameter's size.
extern "C" void plan(half_t* a, half_t* b, half_t* c, half_t* d, void* workspace, int m, int n, int k, void* parameter,
                     unsigned* launch) {
    Gemm::Arguments arguments{cutlass::gemm::GemmUniversalMode::kGemm, {m, n, k, 1}};
    arguments.mainloop = {a, {k, {}, 0}, b, {k, {}, 0}};
    arguments.epilogue = {{1, 1}, c, {n, {}, 0}, d, {n, {}, 0}};
    arguments.hw_info.sm_count = 4;
    Gemm::Params params = Gemm::to_underlying_arguments(arguments, workspace);
    memcpy(parameter, &params, sizeof params);
    dim3 grid = Gemm::get_grid_shape(params);
    unsigned values[] = {grid.x, grid.y, grid.z, Gemm::MaxThreadsPerBlock, Gemm::SharedStorageSize, sizeof params};
    memcpy(launch, values, sizeof values);
}
