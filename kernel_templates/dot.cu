// The sum of a[i] * b[i]. Each thread adds up its share, then each block, then the last block.
#include "fold.cuh"
#include "pack.cuh"

// 8-bit products are added in 32 bits, a pack at a time.
using Product = Pick<sizeof(T) == 1, int, Total>;

__global__ void __launch_bounds__(BLOCK)
    dot(const T *__restrict__ a, const T *__restrict__ b, Index n, Sum *result, void *partials,
        unsigned *tickets) {
    constexpr int STEP = BLOCK * PER_PACK, TILE = PACKS * STEP;
    Total total = 0;
    for (Index at = Index(blockIdx.x) * TILE + threadIdx.x * PER_PACK; at < n;
         at += Index(gridDim.x) * TILE) {
        Pack<T> left[PACKS], right[PACKS];
        load_packs(left, a, at, STEP, n);
        load_packs(right, b, at, STEP, n);
        Product products = 0;
#pragma unroll
        for (int k = 0; k < PACKS; k++)
#pragma unroll
            for (int i = 0; i < PER_PACK; i++)
                products += Product(Value(left[k][i])) * Product(Value(right[k][i]));
        total += products;
    }
    fold_parts<Add>(fold_threads<Add>(total), blockIdx.x, gridDim.x, static_cast<Total *>(partials),
                    tickets, [&](Total sum) { *result = sum; });
}
