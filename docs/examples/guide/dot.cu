// Each block sums its share of the products in shared memory, and adds one number to the total.
__global__ void dot(const T *a, const T *b, T *total, int n) {
    auto &s = kjit::shared();
    T sum = 0;
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
        sum += a[i] * b[i];
    s.cache[threadIdx.x] = sum;
    for (int half = blockDim.x / 2; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half)
            s.cache[threadIdx.x] += s.cache[threadIdx.x + half];
    }
    if (threadIdx.x == 0)
        atomicAdd(total, s.cache[0]);
}
