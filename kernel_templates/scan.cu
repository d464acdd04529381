// Running sums in one pass over memory. A block adds up one tile and posts the sum. It then scans
// the tile `lag` places back, which is still in the cache, and whose predecessors have long since
// posted theirs. A short array has no lag: its blocks wait, with their tiles in registers.
//
// Tile t posts its own sum, or if t ends in k digits of 31 (base 32), that of the 32^k tiles that
// it completes. What precedes a tile is then at most 31 posts for each of its digits. No block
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

__device__ __forceinline__ Total warp_sum_of(const Pack<T, N> *packs) {
    Subtotal sum = 0;
#pragma unroll
    for (int k = 0; k < PACKS; k++)
        sum += sum_of(packs[k]);
    return fold_lanes<Add>(Total(sum));
}

__device__ __forceinline__ void post_sum(Post *posts, unsigned tile, const Pack<T, N> *packs) {
    __shared__ Total warp_sums[WARPS];
    int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    Total sum = warp_sum_of(packs);
    if (lane == 0)
        warp_sums[warp] = sum;
    __syncthreads();
    if (warp != WARPS - 1)
        return;
    sum = fold_lanes<Add>(lane < WARPS ? warp_sums[lane] : 0);
    for (int level = 0; (tile >> level) % 32 == 31; level += 5)
        sum += sum_before(posts, tile, level);
    if (lane == 0)
        posts[tile].send(sum);
}

// The sum of all the elements before this warp's. Each warp looks up one digit's posts.
__device__ __forceinline__ Total carry_into(const Post *posts, unsigned tile,
                                            const Pack<T, N> *packs) {
    __shared__ Total warp_sums[WARPS], earlier_sums[WARPS];
    int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    Total earlier = 0;
    for (int level = 5 * warp; level < 32 && tile >> level; level += 5 * WARPS)
        earlier += sum_before(posts, tile, level);
    Total own = warp_sum_of(packs);
    if (lane == 0) {
        warp_sums[warp] = own;
        earlier_sums[warp] = earlier;
    }
    __syncthreads();
    return fold_lanes<Add>((lane < WARPS ? earlier_sums[lane] : 0) +
                           (lane < warp ? warp_sums[lane] : 0));
}

__global__ void __launch_bounds__(BLOCK, 1024 / BLOCK)
    scan(const T *__restrict__ x, Sum *__restrict__ y, Index n, unsigned lag, Unsigned *words,
         unsigned *ticket) {
    Post *posts = reinterpret_cast<Post *>(words);
    int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    unsigned tiles = gridDim.x - lag, ahead = blockIdx.x, tile = ahead - lag;
    auto start_of = [&](Index number) {
        return ((number * WARPS + warp) * PACKS * 32 + lane) * N - misalignment<N>(y);
    };
    Pack<T, N> packs[PACKS];
    bool posting = ahead + 1 < tiles; // nothing reads the last tile's sum
    if (posting) {
        load_packs(packs, x, start_of(ahead), 32 * N, n);
        post_sum(posts, ahead, packs);
    }
    if (ahead < lag)
        return;

    Index at = start_of(tile);
    if (lag || !posting)
        load_packs<LAST_USE>(packs, x, at, 32 * N, n);
    Total carry = carry_into(posts, tile, packs);
    bool last = threadIdx.x == 0 && tiles > 1 && atomicInc(ticket, tiles - 1) == tiles - 1;
#pragma unroll
    for (int k = 0; k < PACKS; k++)
        store_pack<LAST_USE>(y, at + k * 32 * N, n, scan_packs(packs[k], carry));
    // The last block to have read its posts wipes them all, for the next launch.
    if (warp == 0 && __any_sync(ALL_LANES, last))
        for (Index i = lane; i < Index(tiles) * Post::WORDS; i += 32)
            words[i] = 0;
}
