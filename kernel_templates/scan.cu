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

// The warp adds up the posts for the digit of the tile's number that starts at bit `level`.
__device__ Total sum_before(const Post *posts, unsigned tile, int level) {
    unsigned lane = threadIdx.x % 32, group = tile >> level;
    Total sum = 0;
    if (lane < group % 32)
        sum = posts[((group / 32 * 32 + lane + 1) << level) - 1].await();
    return fold_lanes<Add>(sum);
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

template <int COUNT>
__device__ __forceinline__ Total warp_sum_of(const Pack<T, N> (&packs)[COUNT]) {
    Subtotal sum = 0;
#pragma unroll
    for (int k = 0; k < PACKS; k++)
        sum += sum_of(packs[k]);
    return fold_lanes<Add>(Total(sum));
}

__global__ void __launch_bounds__(BLOCK, 1024 / BLOCK)
    scan(const T *__restrict__ x, Sum *__restrict__ y, Index n, unsigned lag, Unsigned *words,
         unsigned *ticket) {
    __shared__ Total ahead_sums[WARPS], own_sums[WARPS], earlier_sums[WARPS];
    Post *posts = reinterpret_cast<Post *>(words);
    int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    unsigned tiles = gridDim.x - lag, ahead = blockIdx.x, own = ahead - lag;
    auto start_of = [&](unsigned tile) {
        return ((Index(tile) * WARPS + warp) * PACKS * 32 + lane) * N - misalignment<N>(y);
    };
    Pack<T, N> packs[PACKS];

    if (ahead + 1 < tiles) {
        load_packs(packs, x, start_of(ahead), 32 * N, n);
        Total sum = warp_sum_of(packs);
        if (lane == 0)
            ahead_sums[warp] = sum;
        __syncthreads();
        if (warp == WARPS - 1) {
            sum = fold_lanes<Add>(lane < WARPS ? ahead_sums[lane] : 0);
            for (int level = 0; (ahead >> level) % 32 == 31; level += 5)
                sum += sum_before(posts, ahead, level);
            if (lane == 0)
                posts[ahead].send(sum);
        }
    }
    if (ahead < lag)
        return;

    Index at = start_of(own);
    if (lag || ahead + 1 == tiles)
        load_packs<HINT == 2>(packs, x, at, 32 * N, n);
    Total earlier = 0;
    for (int level = 5 * warp; level < 32 && own >> level; level += 5 * WARPS)
        earlier += sum_before(posts, own, level);
    Total sum = warp_sum_of(packs);
    if (lane == 0)
        own_sums[warp] = sum, earlier_sums[warp] = earlier;
    __syncthreads();
    Total carry = fold_lanes<Add>((lane < WARPS ? earlier_sums[lane] : 0) +
                                  (lane < warp ? own_sums[lane] : 0));

    bool last = threadIdx.x == 0 && tiles > 1 && atomicInc(ticket, tiles - 1) == tiles - 1;
#pragma unroll
    for (int k = 0; k < PACKS; k++)
        store_pack<HINT != 0>(y, at + k * 32 * N, n, scan_packs(packs[k], carry));
    // The last block to have read its posts wipes them all, for the next launch.
    if (warp == 0 && __any_sync(ALL_LANES, last))
        for (Index i = lane; i < Index(tiles) * Post::WORDS; i += 32)
            words[i] = 0;
}
