extern "C" __global__ void add(unsigned *x, long long k) {
    x[threadIdx.x] += k;
}

extern "C" __global__ void affine(const float *x, float *y) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    y[i] = 2 * x[i] + 1;
}
