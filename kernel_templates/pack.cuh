// Memory runs at full speed only when each thread moves 16 bytes at once, and has several such
// loads in flight. These do that wherever the address allows, and are right everywhere else.
#pragma once

#include "types.cuh"

constexpr int PER_PACK = 16 / sizeof(T);

// N neighbouring elements. Narrow ones stay packed in words, to spare registers.
template <class V, int N = 16 / sizeof(V)> struct alignas(N * sizeof(V)) Pack {
    static constexpr bool NARROW = sizeof(V) < 4;
    using Word = Pick<NARROW, Pick<N * sizeof(V) < 4, unsigned short, unsigned>, V>;
    using Bits = Pick<sizeof(V) == 1, unsigned char, unsigned short>;
    static constexpr int PER_WORD = sizeof(Word) / sizeof(V), WORDS = N / PER_WORD;

    Word words[WORDS];

    __device__ V operator[](int i) const {
        if constexpr (NARROW)
            return from_bits<V>(Bits(words[i / PER_WORD] >> i % PER_WORD * 8 * sizeof(V)));
        else
            return words[i];
    }

    // The pack of element(0) to element(N - 1), which it calls in that order.
    template <class Element> __device__ __forceinline__ static Pack of(Element element) {
        Pack pack = {};
#pragma unroll
        for (int i = 0; i < N; i++)
            if constexpr (NARROW)
                pack.words[i / PER_WORD] |= Word(from_bits<Bits>(V(element(i))))
                                            << i % PER_WORD * 8 * sizeof(V);
            else
                pack.words[i] = V(element(i));
        return pack;
    }
};

// How many elements lie between `address` and the pack boundary before it.
template <int N, class V> __device__ int misalignment(const V *address) {
    return Unsigned(address) / sizeof(V) % N;
}

// After its last use, a line of the cache makes way before those that are still wanted.
enum Use { ANY_USE, LAST_USE };

template <Use USE = ANY_USE, int N = PER_PACK>
__device__ __forceinline__ Pack<T, N> load_aligned(const T *first) {
    if constexpr (USE == LAST_USE && N == PER_PACK)
        return from_bits<Pack<T>>(__ldcs(reinterpret_cast<const uint4 *>(first)));
    else
        return *reinterpret_cast<const Pack<T, N> *>(first);
}

template <int N = PER_PACK> __device__ __forceinline__ Pack<T, N> load_unaligned(const T *first) {
    if constexpr (sizeof(T) < 4 && N == PER_PACK) {
        // Five words cover it. None is read unless it holds a byte of the pack.
        int skip = Unsigned(first) % 4;
        auto *words = reinterpret_cast<const unsigned *>(first - skip / sizeof(T));
        Pack<T> pack;
#pragma unroll
        for (int i = 0; i < 4; i++)
            pack.words[i] = __funnelshift_r(words[i], i < 3 || skip ? words[i + 1] : 0, 8 * skip);
        return pack;
    } else {
        return Pack<T, N>::of([&](int i) { return first[i]; });
    }
}

// x[at] to x[at + N - 1], with `pad` for those outside x[0] to x[n - 1].
template <int N = PER_PACK>
__device__ __forceinline__ Pack<T, N> load_pack(const T *x, Index at, Index n, T pad) {
    using Loaded = Pack<T, N>;
    const T *first = x + at;
    if (at < 0 || at + N > n) {
        int low = at < 0 ? -at : 0, high = greater(lesser<Index>(n - at, N), 0LL);
        if (high == 0)
            return Loaded::of([&](int) { return pad; });
        return Loaded::of([&](int i) { return i >= low && i < high ? first[i] : pad; });
    }
    if (misalignment<N>(first) == 0)
        return load_aligned<ANY_USE, N>(first);
    return load_unaligned<N>(first);
}

// The packs at `at`, `at + step` and so on, where `step` is a multiple of N.
template <Use USE = ANY_USE, int N, int COUNT>
__device__ __forceinline__ void load_packs(Pack<T, N> (&packs)[COUNT], const T *x, Index at,
                                           int step, Index n, T pad = T(0.0f)) {
    Index end = at + (COUNT - 1) * step;
    bool inside = lesser(at, end) >= 0 && greater(at, end) + N <= n;
    if (inside && misalignment<N>(x + at) == 0) {
#pragma unroll
        for (int k = 0; k < COUNT; k++)
            packs[k] = load_aligned<USE, N>(x + at + k * step);
    } else if (inside) {
#pragma unroll
        for (int k = 0; k < COUNT; k++)
            packs[k] = load_unaligned<N>(x + at + k * step);
    } else {
#pragma unroll
        for (int k = 0; k < COUNT; k++)
            packs[k] = load_pack<N>(x, at + k * step, n, pad);
    }
}

// Writes what falls inside y[0] to y[n - 1].
template <Use USE = ANY_USE, class V, int N>
__device__ __forceinline__ void store_pack(V *y, Index at, Index n, const Pack<V, N> &pack) {
    if (at >= 0 && at + N <= n && misalignment<N>(y + at) == 0) {
        if constexpr (USE == LAST_USE)
            __stcs(reinterpret_cast<uint4 *>(y + at), from_bits<uint4>(pack));
        else
            *reinterpret_cast<Pack<V, N> *>(y + at) = pack;
    } else if (at < n) {
#pragma unroll
        for (int i = 0; i < N; i++)
            if (Unsigned(at + i) < Unsigned(n))
                y[at + i] = pack[i];
    }
}
