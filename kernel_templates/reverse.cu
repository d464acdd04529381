// y[i] = x[n - 1 - i]. A warp that reads backwards is still coalesced, so each thread only has to
// turn its own packs round, in registers.
#include "pack.cuh"

__global__ void __launch_bounds__(BLOCK)
    reverse(const T *__restrict__ x, T *__restrict__ y, Index n) {
    constexpr int STEP = BLOCK * PER_PACK;
    Index at =
        Index(blockIdx.x) * PACKS * STEP + threadIdx.x * PER_PACK - misalignment<PER_PACK>(y);
    Pack<T> packs[PACKS];
    load_packs(packs, x, n - at - PER_PACK, -STEP, n);
#pragma unroll
    for (int k = 0; k < PACKS; k++)
        store_pack(y, at + k * STEP, n,
                   Pack<T>::of([&](int i) { return packs[k][PER_PACK - 1 - i]; }));
}
