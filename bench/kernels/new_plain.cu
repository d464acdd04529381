// Each contestant appends a definition of salt() that no cache has seen.
__device__ unsigned salt();

extern "C" __global__ void salted(unsigned *x) {
    x[threadIdx.x] += salt();
}
