// The types that follow from a template's T. `Sum`, `Real` and `Math` are the manifest's
// "sum", "real" and "math".
#pragma once

template <bool CONDITION, class Yes, class No> struct Picker { using Type = Yes; };
template <class Yes, class No> struct Picker<false, Yes, No> { using Type = No; };
template <bool CONDITION, class Yes, class No>
using Pick = typename Picker<CONDITION, Yes, No>::Type;

template <class V, class... Others> constexpr bool is_one_of = (is_one_of<V, Others> || ...);
template <class V, class Other> constexpr bool is_one_of<V, Other> = false;
template <class V> constexpr bool is_one_of<V, V> = true;

using Index = long long;
using Unsigned = unsigned long long;

constexpr bool IS_SIGNED = is_one_of<T, signed char, short, int, long long>;
constexpr bool IS_UNSIGNED = is_one_of<T, unsigned char, unsigned short, unsigned, Unsigned>;
constexpr bool IS_FLOAT = !IS_SIGNED && !IS_UNSIGNED;

using Math = Pick<is_one_of<T, double>, double, float>;
using Real = Pick<IS_FLOAT, T, float>;
using Sum = Pick<IS_FLOAT, Math, Pick<IS_SIGNED, long long, Unsigned>>;
using Total = Pick<IS_FLOAT, Math, Unsigned>;                      // a Sum that may wrap around
using Value = Pick<IS_FLOAT, Math, Pick<(sizeof(T) < 4), int, T>>; // a T, as a register holds it
using Subtotal = Pick<!IS_FLOAT && (sizeof(T) < 4), int, Total>;   // holds the sum of 2^15 Ts

template <class To, class From> __device__ __forceinline__ To from_bits(const From &from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

template <class V> __device__ constexpr V lesser(V a, V b) {
    return b < a ? b : a;
}

template <class V> __device__ constexpr V greater(V a, V b) {
    return b > a ? b : a;
}

// Rounded up.
__device__ inline int log2_of(unsigned count) {
    return count > 1 ? 32 - __clz(count - 1) : 0;
}
