// The five operations of `reduce`, as one Fold that OP selects.
#pragma once

#include "fold.cuh"
#include "pack.cuh"

enum { SUM, MIN, MAX, ARGMIN, ARGMAX };
constexpr bool FINDS_INDEX = OP == ARGMIN || OP == ARGMAX, SEEKS_LEAST = OP == MIN || OP == ARGMIN;

using Result = Pick<OP == SUM, Sum, Pick<FINDS_INDEX, Index, T>>;

struct Found {
    Value value;
    Index index;
};

__device__ __forceinline__ Found shuffle_xor(Found found, int distance) {
    return {shuffle_xor(found.value, distance), shuffle_xor(found.index, distance)};
}

// The element that changes no result.
__device__ inline T neutral() {
    if constexpr (OP == SUM)
        return T(0.0f);
    else if constexpr (IS_FLOAT)
        return T(__uint_as_float(SEEKS_LEAST ? 0x7f800000 : 0xff800000)); // an infinity
    constexpr Unsigned HIGHEST = ~0ULL >> (64 - 8 * sizeof(T) + IS_SIGNED);
    return T(SEEKS_LEAST ? HIGHEST : ~HIGHEST);
}

// As in NumPy, NaN beats every number.
__device__ __forceinline__ bool beats(Value a, Value b) {
    return !(SEEKS_LEAST ? a >= b : a <= b) && b == b;
}

template <class V> __device__ __forceinline__ V combine(V a, V b) {
    if constexpr (OP == SUM)
        return a + b;
#if __CUDA_ARCH__ >= 800 && !defined KJIT_SIM
    if constexpr (is_one_of<V, float>) { // one instruction in place of three
        if constexpr (SEEKS_LEAST)
            asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
        else
            asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
        return a;
    }
#endif
    return beats(b, a) ? b : a;
}

__device__ __forceinline__ auto combine(const Pack<T> &pack) {
    Pick<OP == SUM, Subtotal, Value> value = Value(pack[0]);
#pragma unroll
    for (int i = 1; i < PER_PACK; i++)
        value = combine<decltype(value)>(value, Value(pack[i]));
    return value;
}

// In both, add() takes the elements at `index`, which must come after those it has taken.
struct FoldValues {
    using Partial = Pick<OP == SUM, Total, Value>;
    __device__ static Partial identity() {
        return Value(neutral());
    }
    __device__ static Partial merge(Partial a, Partial b) {
        return combine(a, b);
    }
    __device__ static void add(Partial &partial, Value value, Index) {
        partial = combine<Partial>(partial, value);
    }
    __device__ static void add(Partial &partial, const Pack<T> &pack, Index) {
        partial = combine<Partial>(partial, combine(pack));
    }
    __device__ static Partial moved(Partial partial, Index) {
        return partial;
    }
    __device__ static Result result(Partial partial) {
        return Result(partial);
    }
};

struct FoldIndices {
    using Partial = Found;
    // If nothing beats it, all the elements are equal and the first is the answer.
    __device__ static Found identity() {
        return {Value(neutral()), 0};
    }
    __device__ static Found merge(Found a, Found b) {
        bool second = b.index < a.index ? !beats(a.value, b.value) : beats(b.value, a.value);
        return {second ? b.value : a.value, second ? b.index : a.index};
    }
    __device__ static void add(Found &found, Value value, Index index) {
        if (beats(value, found.value))
            found = {value, index};
    }
    __device__ static void add(Found &found, const Pack<T> &pack, Index index) {
        Value best = combine(pack);
        if (!beats(best, found.value))
            return;
        int first = PER_PACK - 1;
#pragma unroll
        for (int i = PER_PACK - 2; i >= 0; i--)
            first = beats(best, Value(pack[i])) ? first : i;
        found = {best, index + first};
    }
    __device__ static Found moved(Found found, Index by) {
        return {found.value, found.index + by};
    }
    __device__ static Index result(Found found) {
        return found.index;
    }
};

using Fold = Pick<FINDS_INDEX, FoldIndices, FoldValues>;
using Partial = Fold::Partial;

// PACKS folds at once, whose shuffles overlap.
struct Batch {
    using Partial = Batch;
    Fold::Partial of[PACKS];

    __device__ static Batch merge(Batch a, const Batch &b) {
#pragma unroll
        for (int k = 0; k < PACKS; k++)
            a.of[k] = Fold::merge(a.of[k], b.of[k]);
        return a;
    }
};

__device__ __forceinline__ Batch shuffle_xor(Batch batch, int distance) {
#pragma unroll
    for (int k = 0; k < PACKS; k++)
        batch.of[k] = shuffle_xor(batch.of[k], distance);
    return batch;
}
