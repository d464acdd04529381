// The same table, which shared_init() copies into each block's shared memory.
__global__ void from_shared(int *y, int spread, int hops) {
    kjit::shared_init();
    int at = threadIdx.x * spread % 32;
    for (int i = 0; i < hops; i++)
        at = kjit::shared().table[at];
    y[threadIdx.x] = at;
}
