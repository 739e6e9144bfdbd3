// Kernels that use only the language and its intrinsics.

constexpr unsigned ALL = 0xFFFFFFFF;

__global__ void tree_sum(const float* x, float* sums) {
    __shared__ float partial[256];
    partial[threadIdx.x] = x[blockIdx.x * 256 + threadIdx.x];
    for (int half = 128; half > 0; half /= 2) {
        __syncthreads();  // The last level is complete.
        if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
    }
    if (threadIdx.x == 0) sums[blockIdx.x] = partial[0];
}

// In the second round, the lanes past the number of warps add unwritten values, which lane 0 never receives.
__global__ void shuffle_sum(const float* x, float* sum) {
    __shared__ float of_warp[32];
    float value = x[threadIdx.x];
    for (int step = 16; step > 0; step /= 2) value += __shfl_down_sync(ALL, value, step);
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
    __syncthreads();  // Every warp has its sum.
    if (threadIdx.x >= 32) return;
    value = of_warp[threadIdx.x];
    for (int step = blockDim.x / 64; step > 0; step /= 2) value += __shfl_down_sync(ALL, value, step);
    if (threadIdx.x == 0) *sum = value;
}

__global__ void tiled_gemm(const float* a, const float* b, float* d, int n) {
    __shared__ float left[16][16], right[16][17];
    int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * 16 + y, column = blockIdx.x * 16 + x;
    float total = 0;
    for (int first = 0; first < n; first += 16) {
        left[y][x] = row < n && first + x < n ? a[row * n + first + x] : 0;
        right[y][x] = column < n && first + y < n ? b[(first + y) * n + column] : 0;
        __syncthreads();
        for (int k = 0; k < 16; ++k) total += left[y][k] * right[k][x];
        __syncthreads();  // The tiles are free.
    }
    if (row < n && column < n) d[row * n + column] = total;
}

__global__ void bitonic_sort(int* x) {
    extern __shared__ int keys[];
    unsigned i = threadIdx.x;
    keys[i] = x[i];
    for (unsigned run = 2; run <= blockDim.x; run *= 2) {
        for (unsigned step = run / 2; step > 0; step /= 2) {
            __syncthreads();
            unsigned j = i ^ step;
            if (j > i && (keys[i] > keys[j]) == !(i & run)) {
                int held = keys[i];
                keys[i] = keys[j];
                keys[j] = held;
            }
        }
    }
    __syncthreads();
    x[i] = keys[i];
}

__global__ void byte_histogram(const unsigned char* x, int n, unsigned* counts) {
    __shared__ unsigned own[256];
    own[threadIdx.x] = 0;
    __syncthreads();  // The counts are zero.
    for (int i = blockIdx.x * 256 + threadIdx.x; i < n; i += gridDim.x * 256) atomicAdd(&own[x[i]], 1);
    __syncthreads();
    atomicAdd(&counts[threadIdx.x], own[threadIdx.x]);
}

__device__ unsigned finished;

__global__ void last_block_sums(const int* x, volatile int* partials, int* sum) {
    __shared__ bool is_last;
    int value = __reduce_add_sync(ALL, x[blockIdx.x * 32 + threadIdx.x]);
    if (threadIdx.x == 0) {
        partials[blockIdx.x] = value;
        __threadfence();  // The partial sum comes before the count.
        is_last = atomicInc(&finished, gridDim.x) == gridDim.x - 1;
    }
    __syncthreads();
    if (!is_last) return;
    value = __reduce_add_sync(ALL, threadIdx.x < gridDim.x ? partials[threadIdx.x] : 0);
    if (threadIdx.x == 0) *sum = value;
}

__global__ void locked_append(int* lock, int* length, int* list) {
    if (threadIdx.x % 16 != 0) return;
    while (atomicCAS(lock, 0, 1) != 0) __nanosleep(20);
    __threadfence();
    list[(*length)++] = blockIdx.x * blockDim.x + threadIdx.x;
    __threadfence();  // The list comes before the unlock.
    atomicExch(lock, 0);
}

// Every thread that finds a negative value raises the same flag.
__global__ void any_negative(const float* x, int* flag) {
    if (x[blockIdx.x * blockDim.x + threadIdx.x] < 0) *flag = 1;
}

__global__ void hash_insert(const int* keys, int* table, int slots) {
    int key = keys[blockIdx.x * blockDim.x + threadIdx.x];
    for (int slot = key * 7 % slots;; slot = (slot + 1) % slots) {
        int found = atomicCAS(&table[slot], -1, key);
        if (found == -1 || found == key) return;
    }
}

// A maximum of floats, by a compare-and-swap loop that starts from a plain load.
__global__ void float_max(const float* x, int* largest) {
    float value = x[blockIdx.x * blockDim.x + threadIdx.x];
    int seen = *largest, assumed;
    do {
        assumed = seen;
        seen = atomicCAS(largest, assumed, __float_as_int(fmaxf(value, __int_as_float(assumed))));
    } while (seen != assumed);
}

struct Rows {
    short count;
    const double* x;
    double* norms;
    float power;
};

__global__ void row_norms(Rows rows) {
    if (threadIdx.x >= rows.count) return;
    double total = 0;
    for (int k = 0; k < 8; ++k) total += pow(fabs(rows.x[threadIdx.x * 8 + k]), rows.power);
    rows.norms[threadIdx.x] = cbrt(total);
}
