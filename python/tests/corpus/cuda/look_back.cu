// A single-pass scan on CUB's decoupled look-back.

#include <cub/agent/single_pass_scan_operators.cuh>
#include <cub/block/block_scan.cuh>

using States = cub::ScanTileState<int>;

// A tile's state is one 64-bit word. CUB keeps 32 more before the first tile's.
__global__ void initialise(States states, int tiles) { states.InitializeStatus(tiles); }

__global__ void look_back_scan(States states, int* x) {
    using Scan = cub::BlockScan<int, 128>;
    using Prefix = cub::TilePrefixCallbackOp<int, cuda::std::plus<>, States>;
    __shared__ Scan::TempStorage scanning;
    __shared__ Prefix::TempStorage looking;
    int& value = x[blockIdx.x * 128 + threadIdx.x];
    int sum, total;
    if (blockIdx.x == 0) {
        Scan(scanning).InclusiveSum(value, sum, total);
        if (threadIdx.x == 0) states.SetInclusive(0, total);
    } else {
        Prefix prefix(states, looking, {}, blockIdx.x);
        Scan(scanning).InclusiveSum(value, sum, prefix);
    }
    value = sum;
}
