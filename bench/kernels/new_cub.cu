// new_plain.cu by way of CUB.
#include <cub/block/block_reduce.cuh>

__device__ unsigned salt();

extern "C" __global__ void salted(unsigned *x) {
    using Reduce = cub::BlockReduce<unsigned, 64>;
    __shared__ Reduce::TempStorage scratch;
    __shared__ unsigned total;
    unsigned sum = Reduce(scratch).Sum(threadIdx.x == 63 ? salt() : 0);
    if (threadIdx.x == 0)
        total = sum;
    __syncthreads();
    x[threadIdx.x] += total;
}
