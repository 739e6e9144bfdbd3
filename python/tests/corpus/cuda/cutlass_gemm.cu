// A CUTLASS GEMM, D = A B^T + C, and the host code that fills in its parameter. The macros ARCH, SCHEDULE, EPILOGUE,
// SCHEDULER, TILE_M and CLUSTER_M choose the kernel. Its inputs are f16, or NVFP4 if that macro is 1.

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

#if NVFP4
using Input = nv_float4_t<float_e2m1_t>;
using Class = cutlass::arch::OpClassBlockScaledTensorOp;
constexpr int DEPTH = 256, ALIGNMENT = 32, STAGES = 2;
#else
using Input = half_t;
using Class = cutlass::arch::OpClassTensorOp;
constexpr int DEPTH = 64, ALIGNMENT = 8, STAGES = 3;
#endif

using Block = Shape<Int<TILE_M>, _128, Int<DEPTH>>;
using Cluster = Shape<Int<CLUSTER_M>, _1, _1>;
using Epilogue = epilogue::collective::CollectiveBuilder<
    cutlass::arch::ARCH, Class, Block, Cluster, epilogue::collective::EpilogueTileAuto, float, float, half_t,
    layout_of_rows, 8, half_t, layout_of_rows, 8, epilogue::EPILOGUE>::CollectiveOp;
using Mainloop = cutlass::gemm::collective::CollectiveBuilder<
    cutlass::arch::ARCH, Class, Input, layout_of_rows, ALIGNMENT, Input, cutlass::layout::ColumnMajor, ALIGNMENT, float,
    Block, Cluster, cutlass::gemm::collective::StageCount<STAGES>, cutlass::gemm::SCHEDULE>::CollectiveOp;
using Gemm = cutlass::gemm::kernel::GemmUniversal<Shape<int, int, int, int>, Mainloop, Epilogue, cutlass::gemm::SCHEDULER>;

__global__ void __launch_bounds__(Gemm::MaxThreadsPerBlock, 1) cutlass_gemm(const __grid_constant__ Gemm::Params params) {
    extern __shared__ char shared[];
    Gemm()(params, shared);
}

// Stands in for the driver: the tensor map holds its own description, for the test to find.
extern "C" CUresult cuTensorMapEncodeTiled(
    CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* address, const cuuint64_t* dims,
    const cuuint64_t* strides, const cuuint32_t* box, const cuuint32_t*, CUtensorMapInterleave,
    CUtensorMapSwizzle swizzle, CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
    cuuint64_t* words = map->opaque;
    memcpy(words, "a tensor", 8);
    words[1] = cuuint64_t(address);
    auto* fields = reinterpret_cast<cuuint32_t*>(words + 2);
    fields[0] = rank, fields[1] = swizzle ? 16 << swizzle : 0, fields[2] = type;
    for (int axis = 0; axis < rank; ++axis) {
        fields[3 + 3 * axis] = dims[axis];
        fields[4 + 3 * axis] = axis ? strides[axis - 1] : 0;
        fields[5 + 3 * axis] = box[axis];
    }
    return CUDA_SUCCESS;
}

// Writes the parameter, and the launch: the grid, the threads, the shared bytes and the parameter's size.
extern "C" void plan(Gemm::ElementA* a, Gemm::ElementB* b, float_ue4m3_t* scales_a, float_ue4m3_t* scales_b, half_t* c,
                     half_t* d, void* workspace, int m, int n, int k, void* parameter, unsigned* launch) {
    Gemm::Arguments arguments{cutlass::gemm::GemmUniversalMode::kGemm, {m, n, k, 1}};
    arguments.mainloop = {a, {k, {}, 0}, b, {k, {}, 0}};
#if NVFP4
    using Scales = Mainloop::Sm1xxBlkScaledConfig;
    arguments.mainloop.ptr_SFA = scales_a, arguments.mainloop.ptr_SFB = scales_b;
    arguments.mainloop.layout_SFA = Scales::tile_atom_to_shape_SFA(arguments.problem_shape);
    arguments.mainloop.layout_SFB = Scales::tile_atom_to_shape_SFB(arguments.problem_shape);
#endif
    arguments.epilogue = {{1, 1}, c, {n, {}, 0}, d, {n, {}, 0}};
    arguments.hw_info.sm_count = 4;
    Gemm::Params params = Gemm::to_underlying_arguments(arguments, workspace);
    memcpy(parameter, &params, sizeof params);
    dim3 grid = Gemm::get_grid_shape(params);
    unsigned values[] = {grid.x, grid.y, grid.z, Gemm::MaxThreadsPerBlock, Gemm::SharedStorageSize, sizeof params};
    memcpy(launch, values, sizeof values);
}
