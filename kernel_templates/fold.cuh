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
        for (int other = step; other < span; other += step)
            value = Fold::merge(value, values[threadIdx.x + other]);
    return value;
}

// The block folds each column of a matrix of partials, and calls store(column, result).
template <class Fold, class Partial, class Store>
__device__ __forceinline__ void fold_matrix(const Partial *matrix, int height, int width,
                                            Index pitch, Store store) {
    int across_log = log2_of(lesser(width, BLOCK)), across = 1 << across_log;
    for (int left = 0; left < width; left += across) {
        int column = left + (threadIdx.x & (across - 1));
        Partial value = Fold::identity();
        if (column < width)
#pragma unroll 8
            for (int row = threadIdx.x >> across_log; row < height; row += BLOCK >> across_log)
                value = Fold::merge(value, matrix[row * pitch + column]);
        value = fold_threads<Fold>(value, BLOCK, across);
        if (threadIdx.x < across && column < width)
            store(column, value);
    }
}

// True in the last of `blocks` blocks to get here, which then sees what the others wrote before.
// The ticket starts at zero, and wraps back to it.
__device__ inline bool arrive_last(unsigned *ticket, unsigned blocks) {
    bool last = false;
    __syncthreads();
    if (threadIdx.x == 0) {
        __threadfence();
        last = atomicInc(ticket, blocks - 1) == blocks - 1;
        __threadfence();
    }
    return __syncthreads_or(last);
}

// As fold_matrix(), where each of `height` blocks has written one row, and has a ticket. The last
// of a group of rows to arrive folds them into the first, and so on up a tree.
template <class Fold, class Partial, class Store>
__device__ __forceinline__ void fold_blocks(Partial *matrix, Index row, Index height, int width,
                                            Index pitch, unsigned *tickets, Store store) {
    int fan_log = 5 + log2_of(BLOCK) - log2_of(lesser(width, BLOCK));
    for (int level = 0; (height - 1) >> level; level += fan_log) {
        Index first = row >> (level + fan_log) << (level + fan_log);
        int members = lesser<Index>(((height - first - 1) >> level) + 1, 1 << fan_log);
        bool top = (height - 1) >> (level + fan_log) == 0;
        if (members == 1)
            continue;
        if (!arrive_last(&tickets[first + (1LL << level)], members))
            return;
        Partial *group = matrix + first * pitch;
        fold_matrix<Fold>(group, members, width, pitch << level, [&](int column, Partial value) {
            if (top)
                store(column, value);
            else
                group[column] = value;
        });
    }
}

// Folds thread 0's value from each of `parts` blocks, and calls store(result) once.
template <class Fold, class Partial, class Store>
__device__ __forceinline__ void fold_parts(Partial value, unsigned part, unsigned parts,
                                           Partial *partials, unsigned *tickets, Store store) {
    if (threadIdx.x == 0 && parts == 1)
        store(value);
    else if (threadIdx.x == 0)
        partials[part] = value;
    fold_blocks<Fold>(partials, part, parts, 1, 1, tickets,
                      [&](int, Partial result) { store(result); });
}
