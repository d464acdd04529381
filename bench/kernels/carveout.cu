// Kernels that fill the GPU, and want different things of the memory that L1 and shared divide.

// Wants shared memory: each block holds 16 KiB, so the carveout decides how many blocks fit.
__global__ void tiled(const float *x, float *y) {
    __shared__ float tile[4096];
    for (int i = threadIdx.x; i < 4096; i += 256)
        tile[i] = x[blockIdx.x * 4096 + i];
    __syncthreads();
    for (int i = threadIdx.x; i < 4096; i += 256)
        y[blockIdx.x * 4096 + i] = tile[4095 - i] + 1;
}

// Wants L1: reads at random from the first 128 KiB.
__global__ void gather(const float *x, float *y) {
    unsigned at = blockIdx.x * 256 + threadIdx.x, state = at;
    float sum = 1;
    for (int i = 0; i < 32; i++) {
        state = state * 1664525 + 1013904223;
        sum += x[state >> 17];
    }
    y[at] = sum;
}

// Wants neither, and is short.
__global__ void brief(const float *, float *y) {
    y[blockIdx.x * 256 + threadIdx.x] = 1;
}
