// GEMMs on `wmma`. A is row-major, and B has the given layout.

#include <cuda_bf16.h>
#include <mma.h>

using namespace nvcuda::wmma;

template <int M, int N, int K, class Input, class Sum, class Layout, class Stored>
__device__ void multiply(const Stored* a, const Stored* b, Sum* d, int n) {
    constexpr bool ROWS = std::is_same_v<Layout, row_major>;
    int i = blockIdx.y * M, j = blockIdx.x * N;
    if (i >= n || j >= n) return;
    fragment<matrix_a, M, N, K, Input, row_major> left;
    fragment<matrix_b, M, N, K, Input, Layout> right;
    fragment<accumulator, M, N, K, Sum> total;
    load_matrix_sync(total, d + i * n + j, n, mem_row_major);
    for (int k = 0; k < n; k += K) {
        load_matrix_sync(left, a + i * n + k, n);
        load_matrix_sync(right, b + (ROWS ? k * n + j : j * n + k), n);
        mma_sync(total, left, right, total);
    }
    for (int e = 0; e < total.num_elements; ++e) total.x[e] = total.x[e] + total.x[e];
    store_matrix_sync(d + i * n + j, total, n, mem_row_major);
}

#define GEMM(name, M, N, K, Input, Stored, Sum, Layout)                        \
    extern "C" __global__ void name(const Stored* a, const Stored* b, Sum* d, int n) { \
        multiply<M, N, K, Input, Sum, Layout>(a, b, d, n);                     \
    }

GEMM(f16, 16, 16, 16, half, half, float, row_major)
GEMM(f16_sums, 32, 8, 16, half, half, half, col_major)
GEMM(f16_wide, 8, 32, 16, half, half, float, row_major)
GEMM(bf16, 8, 32, 16, nv_bfloat16, nv_bfloat16, float, col_major)
GEMM(tf32, 16, 16, 8, precision::tf32, float, float, row_major)
GEMM(i8, 16, 16, 16, signed char, signed char, int, col_major)
GEMM(i8_tall, 32, 8, 16, signed char, signed char, int, row_major)
GEMM(f64, 8, 8, 4, double, double, double, col_major)

// Four warps share tiles in shared memory, and D is stored transposed.
__global__ void staged(const half* a, const half* b, float* d, int k) {
    __shared__ alignas(32) half left[32][16], right[16][32];
    int i = threadIdx.x / 64 * 16, j = threadIdx.x / 32 % 2 * 16;
    fragment<matrix_a, 16, 16, 16, half, row_major> of_a;
    fragment<matrix_b, 16, 16, 16, half, row_major> of_b;
    fragment<accumulator, 16, 16, 16, float> total;
    fill_fragment(total, 0);
    for (int first = 0; first < k; first += 16) {
        for (int e = threadIdx.x; e < 512; e += 128) {
            left[e / 16][e % 16] = a[e / 16 * k + first + e % 16];
            right[e / 32][e % 32] = b[first * 32 + e];
        }
        __syncthreads();  // The tiles are full.
        load_matrix_sync(of_a, &left[i][0], 16);
        load_matrix_sync(of_b, &right[0][j], 32);
        mma_sync(total, of_a, of_b, total);
        __syncthreads();
    }
    store_matrix_sync(d + j * 32 + i, total, 32, mem_col_major);
}
