// Each thread follows the table `hops` times. With `spread` 0 a warp's threads all read the same
// entry; with 1, each reads its own.
__constant__ int table[32];

__global__ void from_constant(int *y, int spread, int hops) {
    int at = threadIdx.x * spread % 32;
    for (int i = 0; i < hops; i++)
        at = table[at];
    y[threadIdx.x] = at;
}
