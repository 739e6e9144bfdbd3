// CUB's block and warp primitives.

#include <cub/block/block_discontinuity.cuh>
#include <cub/block/block_histogram.cuh>
#include <cub/block/block_load.cuh>
#include <cub/block/block_merge_sort.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/block/block_store.cuh>
#include <cub/warp/warp_merge_sort.cuh>
#include <cub/warp/warp_reduce.cuh>
#include <cub/warp/warp_scan.cuh>

constexpr int THREADS = 128, ITEMS = 4;

struct Less {
    __device__ bool operator()(int a, int b) const { return a < b; }
};

template <cub::BlockReduceAlgorithm ALGORITHM>
__device__ void sum_twice(const float* x, int valid, float* sums) {
    using Reduce = cub::BlockReduce<float, THREADS, ALGORITHM>;
    __shared__ typename Reduce::TempStorage storage;
    float whole = Reduce(storage).Sum(x[threadIdx.x]);
    __syncthreads();  // The reduction's storage is free.
    float part = Reduce(storage).Sum(x[threadIdx.x], valid);
    if (threadIdx.x == 0) sums[0] = whole, sums[1] = part;
}

__global__ void block_sums(const float* x, int valid, float* sums) {
    sum_twice<cub::BLOCK_REDUCE_WARP_REDUCTIONS>(x, valid, sums);
    sum_twice<cub::BLOCK_REDUCE_RAKING>(x, valid, sums + 2);
    sum_twice<cub::BLOCK_REDUCE_RAKING_COMMUTATIVE_ONLY>(x, valid, sums + 4);
}

template <cub::BlockScanAlgorithm ALGORITHM>
__device__ void scan(int* x, int valid) {
    using Load = cub::BlockLoad<int, THREADS, ITEMS, cub::BLOCK_LOAD_WARP_TRANSPOSE>;
    using Scan = cub::BlockScan<int, THREADS, ALGORITHM>;
    using Store = cub::BlockStore<int, THREADS, ITEMS, cub::BLOCK_STORE_TRANSPOSE>;
    __shared__ union {
        typename Load::TempStorage load;
        typename Scan::TempStorage scan;
        typename Store::TempStorage store;
    } storage;
    int items[ITEMS];
    Load(storage.load).Load(x, items, valid);
    __syncthreads();  // The load's storage is free.
    Scan(storage.scan).ExclusiveSum(items, items);
    __syncthreads();
    Store(storage.store).Store(x, items, valid);
}

__global__ void block_scans(int* x, int valid) {
    scan<cub::BLOCK_SCAN_RAKING>(x, valid);
    scan<cub::BLOCK_SCAN_RAKING_MEMOIZE>(x + valid, valid);
    scan<cub::BLOCK_SCAN_WARP_SCANS>(x + 2 * valid, valid);
}

__global__ void radix_sort(float* x, int* order) {
    using Sort = cub::BlockRadixSort<float, THREADS, ITEMS, int>;
    __shared__ Sort::TempStorage storage;
    float keys[ITEMS];
    int indices[ITEMS];
    cub::LoadDirectBlocked(threadIdx.x, x, keys);
    for (int i = 0; i < ITEMS; ++i) indices[i] = threadIdx.x * ITEMS + i;
    Sort(storage).SortBlockedToStriped(keys, indices);
    cub::StoreDirectStriped<THREADS>(threadIdx.x, x, keys);
    cub::StoreDirectStriped<THREADS>(threadIdx.x, order, indices);
}

__global__ void merge_sort(int* x, int* order, int valid) {
    using Sort = cub::BlockMergeSort<int, THREADS, ITEMS, int>;
    __shared__ Sort::TempStorage storage;
    int keys[ITEMS], indices[ITEMS];
    cub::LoadDirectBlocked(threadIdx.x, x, keys, valid);
    for (int i = 0; i < ITEMS; ++i) indices[i] = threadIdx.x * ITEMS + i;
    if (valid == THREADS * ITEMS) {
        Sort(storage).StableSort(keys, indices, Less());
    } else {
        Sort(storage).StableSort(keys, indices, Less(), valid, INT_MAX);
    }
    cub::StoreDirectBlocked(threadIdx.x, x, keys, valid);
    cub::StoreDirectBlocked(threadIdx.x, order, indices, valid);
}

__global__ void sorted_histogram(const unsigned char* x, unsigned* counts) {
    using Histogram = cub::BlockHistogram<unsigned char, THREADS, ITEMS, 256, cub::BLOCK_HISTO_SORT>;
    __shared__ Histogram::TempStorage storage;
    __shared__ unsigned own[256];
    unsigned char items[ITEMS];
    cub::LoadDirectBlocked(threadIdx.x, x, items);
    Histogram(storage).Histogram(items, own);
    __syncthreads();
    for (int bin = threadIdx.x; bin < 256; bin += THREADS) counts[bin] = own[bin];
}

__global__ void run_heads(const int* x, int* heads) {
    using Flags = cub::BlockDiscontinuity<int, THREADS>;
    __shared__ Flags::TempStorage storage;
    int items[ITEMS], flags[ITEMS];
    cub::LoadDirectBlocked(threadIdx.x, x, items);
    Flags(storage).FlagHeads(flags, items, cuda::std::not_equal_to<>());
    cub::StoreDirectBlocked(threadIdx.x, heads, flags);
}

// A logical warp whose size is no power of two goes through shared memory, not shuffles.
__global__ void odd_warp(const int* x, int* sums) {
    __shared__ cub::WarpScan<int, 21>::TempStorage scanning;
    __shared__ cub::WarpReduce<int, 21>::TempStorage reducing;
    if (threadIdx.x >= 21) return;
    cub::WarpScan<int, 21>(scanning).InclusiveSum(x[threadIdx.x], sums[threadIdx.x]);
    int total = cub::WarpReduce<int, 21>(reducing).Sum(x[threadIdx.x]);
    if (threadIdx.x == 0) sums[21] = total;
}

__global__ void warp_sorts(int* x) {
    using Sort = cub::WarpMergeSort<int, ITEMS, 16>;
    __shared__ Sort::TempStorage storage[THREADS / 16];
    int keys[ITEMS];
    cub::LoadDirectBlocked(threadIdx.x, x, keys);
    Sort(storage[threadIdx.x / 16]).Sort(keys, Less());
    cub::StoreDirectBlocked(threadIdx.x, x, keys);
}
