// Cooperative groups, and libcu++'s barriers, pipelines and atomics.

#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>

#include <cuda/atomic>
#include <cuda/barrier>
#include <cuda/pipeline>
#include <cuda/semaphore>

namespace cg = cooperative_groups;

__global__ void grid_stencil(int* x, int* spare, int steps) {
    cg::grid_group grid = cg::this_grid();
    int i = grid.thread_rank(), n = grid.size();
    for (int step = 0; step < steps; ++step) {
        spare[i] = x[i] + x[(i + 100) % n];
        grid.sync();  // All have read.
        x[i] = spare[(i + 1) % n];
        grid.sync();
    }
}

__global__ void wide_tiles(const int* x, int* sums, int* scans) {
    auto tile = cg::tiled_partition<64>(cg::this_thread_block());
    sums[threadIdx.x] = cg::reduce(tile, x[threadIdx.x], cg::plus<int>());
    scans[threadIdx.x] = cg::inclusive_scan(tile, x[threadIdx.x]);
}

__global__ void coalesced_append(const int* x, int* length, int* kept) {
    int value = x[blockIdx.x * blockDim.x + threadIdx.x];
    if (value <= 0) return;
    cg::coalesced_group active = cg::coalesced_threads();
    int start;
    if (active.thread_rank() == 0) start = atomicAdd(length, active.size());
    kept[active.shfl(start, 0) + active.thread_rank()] = value;
}

__global__ void labelled_sums(const int* labels, const float* x, float* sums) {
    auto warp = cg::tiled_partition<32>(cg::this_thread_block());
    auto peers = cg::labeled_partition(warp, labels[threadIdx.x]);
    float sum = cg::reduce(peers, x[threadIdx.x], cg::plus<float>());
    if (peers.thread_rank() == 0) atomicAdd(&sums[labels[threadIdx.x]], sum);
}

__global__ void cluster_histogram(const int* x, int* counts) {
    __shared__ int own[64];
    cg::cluster_group cluster = cg::this_cluster();
    own[threadIdx.x] = 0;
    cluster.sync();
    int value = x[blockIdx.x * 64 + threadIdx.x];
    atomicAdd(cluster.map_shared_rank(own, value / 64) + value % 64, 1);
    cluster.sync();  // The peers have counted.
    atomicAdd(&counts[cluster.block_rank() * 64 + threadIdx.x], own[threadIdx.x]);
}

__global__ void group_copy(const int* x, int* y) {
    __shared__ alignas(16) int stage[512];
    cg::thread_block block = cg::this_thread_block();
    cg::memcpy_async(block, stage, x, sizeof stage);
    cg::wait(block);
    for (int i = threadIdx.x; i < 512; i += blockDim.x) y[i] = stage[511 - i];
}

__global__ void barrier_copy(const int* x, int* y) {
    __shared__ alignas(16) int stage[512];
    __shared__ cuda::barrier<cuda::thread_scope_block> landed;
    cg::thread_block block = cg::this_thread_block();
    if (threadIdx.x == 0) init(&landed, blockDim.x);
    block.sync();
    cuda::memcpy_async(block, stage, x, cuda::aligned_size_t<16>(sizeof stage), landed);
    landed.arrive_and_wait();
    for (int i = threadIdx.x; i < 512; i += blockDim.x) y[511 - i] = stage[i];
}

__global__ void pipelined_sums(const int* x, int* sums, int batches) {
    __shared__ int stages[2][128];
    __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state;
    cg::thread_block block = cg::this_thread_block();
    auto pipeline = cuda::make_pipeline(block, &state);
    int total = 0;
    for (int used = 0, loaded = 0; used < batches; ++used) {
        for (; loaded < batches && loaded < used + 2; ++loaded) {
            pipeline.producer_acquire();
            cuda::memcpy_async(block, stages[loaded % 2], x + loaded * 128, sizeof stages[0], pipeline);
            pipeline.producer_commit();
        }
        pipeline.consumer_wait();
        total += stages[used % 2][127 - threadIdx.x];
        pipeline.consumer_release();
    }
    sums[threadIdx.x] = total;
}

__global__ void relay(int* flags, int* sums) {
    using Flag = cuda::atomic_ref<int, cuda::thread_scope_device>;
    int block = blockIdx.x;
    if (block > 0) Flag(flags[block - 1]).wait(0, cuda::memory_order_acquire);
    sums[block] = block + (block > 0 ? sums[block - 1] : 0);
    Flag(flags[block]).store(1, cuda::memory_order_release);
}

__device__ cuda::binary_semaphore<cuda::thread_scope_device> turn(1);

__global__ void semaphore_count(int* count) {
    if (threadIdx.x % 32 != 0) return;
    turn.acquire();
    *count += 1;
    turn.release();
}
