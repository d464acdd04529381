#include "types.cuh"

__global__ void axpy(Math a, const T *x, const T *y, Real *z, Index n) {
    Index i = Index(blockIdx.x) * BLOCK + threadIdx.x;
    if (i < n)
        z[i] = Real(a * Math(x[i]) + Math(y[i]));
}
