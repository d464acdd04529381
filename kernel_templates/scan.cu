// Running sums in one pass. Each block keeps its tile in registers while it learns the sum of the
// tiles before it.
//
// Tile t posts one sum: its own, or if t ends in k digits of 31 (base 32), that of the 32^k tiles
// that it completes. What precedes a tile is then at most 31 posts for each of its digits. No block
// waits on a chain of others, and the order of the additions is fixed, so floats are repeatable.
#include "fold.cuh"
#include "pack.cuh"

constexpr int N = 16 / sizeof(Sum), WARPS = BLOCK / 32;

// Each 32 bits of a sum travel with their own flag, so a post needs no fence.
struct Post {
    static constexpr int WORDS = sizeof(Total) / 4;
    volatile Unsigned words[WORDS];

    __device__ void send(Total sum) {
        auto halves = from_bits<Pack<unsigned, WORDS>>(sum);
        for (int i = 0; i < WORDS; i++)
            words[i] = 1ULL << 32 | halves[i];
    }

    __device__ Total await() const {
        Pack<unsigned, WORDS> halves;
        for (bool sent = false; !sent;) {
            sent = true;
            for (int i = 0; i < WORDS; i++) {
                Unsigned word = words[i];
                halves.words[i] = word;
                sent &= word >> 32;
            }
        }
        return from_bits<Total>(halves);
    }
};

// The warp adds up the posts for the digit of this tile's number that starts at bit `level`.
__device__ Total sum_before(const Post *posts, int level) {
    unsigned lane = threadIdx.x % 32, group = blockIdx.x >> level;
    Total sum = 0;
    if (lane < group % 32)
        sum = posts[((group / 32 * 32 + lane + 1) << level) - 1].await();
    return fold_lanes<Add>(sum);
}

// Takes each warp's sum, and returns that of all the elements before the warp's.
__device__ Total exchange(Total warp_sum, Post *posts) {
    __shared__ Total warp_sums[WARPS], earlier_tiles[WARPS];
    int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    if (lane == 0)
        warp_sums[warp] = warp_sum;
    __syncthreads();
    if (warp == WARPS - 1 && blockIdx.x + 1 < gridDim.x) {
        Total sum = fold_lanes<Add>(lane < WARPS ? warp_sums[lane] : 0);
        for (int level = 0; (blockIdx.x >> level) % 32 == 31; level += 5)
            sum += sum_before(posts, level);
        if (lane == 0)
            posts[blockIdx.x].send(sum);
    }
    Total earlier = 0;
    for (int level = 5 * warp; level < 32 && blockIdx.x >> level; level += 5 * WARPS)
        earlier += sum_before(posts, level);
    if (lane == 0)
        earlier_tiles[warp] = earlier;
    __syncthreads();
    return fold_lanes<Add>((lane < WARPS ? earlier_tiles[lane] : 0) +
                           (lane < warp ? warp_sums[lane] : 0));
}

__device__ __forceinline__ Subtotal sum_of(const Pack<T, N> &pack) {
    Subtotal sum = Value(pack[0]);
#pragma unroll
    for (int i = 1; i < N; i++)
        sum += Value(pack[i]);
    return sum;
}

// Scans the warp's 32 packs onward from `carry`, and adds them to it.
__device__ __forceinline__ Pack<Sum> scan_packs(const Pack<T, N> &pack, Total &carry) {
    int lane = threadIdx.x % 32;
    Subtotal through = sum_of(pack);
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
        Subtotal below = __shfl_up_sync(ALL_LANES, through, distance);
        if (lane >= distance)
            through += below;
    }
    // Subtracting would lose a float's low bits, and turn an infinity into NaN.
    Subtotal before = IS_FLOAT ? __shfl_up_sync(ALL_LANES, through, 1) : through - sum_of(pack);
    Subtotal running = lane ? before : 0;
    auto sums = Pack<Sum>::of([&](int i) {
        Subtotal excluding = running;
        running += Value(pack[i]);
        return carry + (EXCLUSIVE ? excluding : running);
    });
    carry += __shfl_sync(ALL_LANES, through, 31);
    return sums;
}

__global__ void __launch_bounds__(BLOCK, 1024 / BLOCK)
    scan(const T *__restrict__ x, Sum *__restrict__ y, Index n, Unsigned *posts, unsigned *ticket) {
    int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    Index at = ((Index(blockIdx.x) * WARPS + warp) * PACKS * 32 + lane) * N - misalignment<N>(y);
    Pack<T, N> packs[PACKS];
    load_packs(packs, x, at, 32 * N, n);
    Subtotal sum = 0;
#pragma unroll
    for (int k = 0; k < PACKS; k++)
        sum += sum_of(packs[k]);
    Total carry = exchange(fold_lanes<Add>(Total(sum)), reinterpret_cast<Post *>(posts));

    bool last =
        threadIdx.x == 0 && gridDim.x > 1 && atomicInc(ticket, gridDim.x - 1) == gridDim.x - 1;
#pragma unroll
    for (int k = 0; k < PACKS; k++)
        store_pack(y, at + k * 32 * N, n, scan_packs(packs[k], carry));
    // The last block to have read its posts wipes them all, for the next launch.
    if (warp == 0 && __any_sync(ALL_LANES, last))
        for (Index i = lane; i < Index(gridDim.x) * Post::WORDS; i += 32)
            posts[i] = 0;
}
