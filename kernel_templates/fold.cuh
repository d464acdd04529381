// Folding many values into one: across threads, then across blocks, in one launch.
//
// A Fold has a type `Partial`, its `identity()` and `merge(a, b)`. The order of the merges depends
// on the launch's shape alone, never on timing, so that floats round the same way on every run.
#pragma once

#include "types.cuh"

constexpr unsigned ALL_LANES = 0xffffffff;

struct Add {
    using Partial = Total;
    __device__ static Total identity() {
        return 0;
    }
    __device__ static Total merge(Total a, Total b) {
        return a + b;
    }
};

template <class V> __device__ __forceinline__ V shuffle_xor(V value, int distance) {
    return __shfl_xor_sync(ALL_LANES, value, distance);
}

// Folds each run of `lanes` threads, a power of two up to 32, and gives each of them the result.
template <class Fold, class Partial>
__device__ __forceinline__ Partial fold_lanes(Partial value, int lanes = 32, int apart = 1) {
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2)
        if (distance >= apart && distance < lanes)
            value = Fold::merge(value, shuffle_xor(value, distance));
    return value;
}

// In each run of `span` threads, folds those that are `apart` apart into the first `apart` of them.
// Both are powers of two. Every thread of the block must call it.
template <class Fold, class Partial>
__device__ __forceinline__ Partial fold_threads(Partial value, int span = BLOCK, int apart = 1) {
    __shared__ Partial values[BLOCK];
    value = fold_lanes<Fold>(value, span, apart);
    int step = greater(apart, 32);
    if (step >= span)
        return value;
    __syncthreads(); // an earlier call may still be reading
    values[threadIdx.x] = value;
    __syncthreads();
    if ((threadIdx.x & (span - 1)) < apart)
#pragma unroll 1
        for (int other = step; other < span; other += step)
            value = Fold::merge(value, values[threadIdx.x + other]);
    return value;
}

// The block folds each column of a matrix of partials, and calls store(column, result).
template <class Fold, int BATCH, class Partial, class Store>
__device__ __forceinline__ void fold_matrix(const Partial *matrix, int height, int width,
                                            Index pitch, Store store) {
    int across_log = log2_of(lesser(width, BLOCK)), across = 1 << across_log;
    int down = BLOCK >> across_log;
#pragma unroll 1
    for (int left = 0; left < width; left += across) {
        int column = left + (threadIdx.x & (across - 1));
        Partial value = Fold::identity();
#pragma unroll 1
        for (int top = threadIdx.x >> across_log; top < height && column < width;
             top += BATCH * down) {
            Partial batch[BATCH]; // all loaded before any is used, so that the loads overlap
#pragma unroll
            for (int k = 0, row = top; k < BATCH; k++, row += down)
                batch[k] = row < height ? matrix[row * pitch + column] : Fold::identity();
#pragma unroll
            for (int k = 0; k < BATCH; k++)
                value = Fold::merge(value, batch[k]);
        }
        value = fold_threads<Fold>(value, BLOCK, across);
        if (threadIdx.x < across && column < width)
            store(column, value);
    }
}

// True for the last of `blocks` blocks to take the ticket, which starts at zero and wraps back to
// it. Between two barriers, it lets that block see what the others wrote before.
__device__ inline bool take_ticket(unsigned *ticket, unsigned blocks) {
    unsigned taken;
#ifdef KJIT_SIM
    taken = atomicInc(ticket, blocks - 1);
#else // the same between two __threadfence(), which order more than is needed
    asm volatile("atom.acq_rel.gpu.inc.u32 %0, [%1], %2;"
                 : "=r"(taken)
                 : "l"(ticket), "r"(blocks - 1)
                 : "memory");
#endif
    return taken == blocks - 1;
}

// Once the whole block is here, one thread asks and all get the answer.
template <class Question> __device__ __forceinline__ bool ask_once(Question question) {
    __syncthreads();
    return __syncthreads_or(threadIdx.x == 0 && question());
}

__device__ inline bool arrive_last(unsigned *ticket, unsigned blocks) {
    return ask_once([&] { return take_ticket(ticket, blocks); });
}

// A matrix of partials in which each of `height` blocks writes one row, and has one ticket. The
// last of a group of rows to arrive folds them into the group's first, and so on up a tree.
template <class Fold> struct Meeting {
    using Partial = typename Fold::Partial;
    Partial *matrix;
    unsigned *tickets;
    unsigned row, height;
    int width;
    Index pitch;
    int level = 0; // the rows that still count are 2^level apart

    __device__ int next_level() const {
        return lesser(level + 5 + log2_of(BLOCK) - log2_of(lesser(width, BLOCK)), 31);
    }
    __device__ unsigned first() const {
        return row >> next_level() << next_level();
    }
    __device__ unsigned members() const {
        return lesser(((height - first() - 1) >> level) + 1, 1u << (next_level() - level));
    }

    // For one thread, between two barriers: whether this block is the last of its group.
    __device__ bool arrive() const {
        return members() == 1 || take_ticket(&tickets[first() + (1u << level)], members());
    }

    // For the whole of a block that was. The last of all calls store(column, result). Each thread
    // loads BATCH_BYTES at once.
    template <int BATCH_BYTES = 64, class Store>
    __device__ __forceinline__ void conclude(Store store) {
        for (;;) {
            bool top = (height - 1) >> next_level() == 0;
            Partial *group = matrix + first() * pitch;
            fold_matrix<Fold, BATCH_BYTES / sizeof(Partial)>(
                group, members(), width, pitch << level, [&](int column, Partial value) {
                    if (top)
                        store(column, value);
                    else
                        group[column] = value;
                });
            level = next_level();
            if (top || !meet())
                return;
        }
    }

    __device__ bool meet() const {
        return ask_once([&] { return arrive(); });
    }
};

// Folds thread 0's value from each of `parts` blocks, and calls store(result) once.
template <class Fold, class Partial, class Store>
__device__ __forceinline__ void fold_parts(Partial value, unsigned part, unsigned parts,
                                           Partial *partials, unsigned *tickets, Store store) {
    if (threadIdx.x == 0 && parts == 1)
        store(value);
    else if (threadIdx.x == 0)
        partials[part] = value;
    Meeting<Fold> meeting = {partials, tickets, part, parts, 1, 1};
    if (parts > 1 && meeting.meet())
        meeting.conclude([&](int, Partial result) { store(result); });
}
