// What threads do together: barriers, warp operations, atomics and fences.
#pragma once

inline void __kjit_poll() { __kjit_host.wait(KJIT_SIM_POLL, 0, 0); }
inline void __nanosleep(unsigned ns) { __kjit_host.wait(KJIT_SIM_SLEEP, 0, ns); }

// A GPU's clock runs at about 2 GHz.
inline long long clock64() { return __kjit_poll(), 2 * __kjit_host.clock_ns(); }
__KJIT_LAZY clock_t clock() { return (unsigned)clock64(); }

inline int __syncthreads_count(int vote) { return __kjit_host.wait(KJIT_SIM_BLOCK, 0, !!vote).met; }
inline int __syncthreads_and(int vote) { return !__syncthreads_count(!vote); }
inline int __syncthreads_or(int vote) { return !!__syncthreads_count(vote); }
inline void __syncthreads() { __syncthreads_count(0); }

inline void __threadfence_block() { __kjit_poll(); }
__KJIT_UNWATCHED inline void __threadfence() {
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    __kjit_poll();
}
inline void __threadfence_system() { __threadfence(); }

// Warps.

inline unsigned __kjit_rank() {
    return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
}

template <class V> inline kjit_sim_reply __kjit_meet(unsigned mask, V value) {
    return __kjit_host.wait(KJIT_SIM_WARP, mask, __kjit_bits<unsigned long long>(value));
}

// The lanes that met and gave `value`.
template <class V> inline unsigned __kjit_matching(kjit_sim_reply lanes, V value) {
    unsigned found = 0;
    for (unsigned lane = 0; lane < 32; lane++)
        found |= unsigned(lanes.values[lane] == __kjit_bits<unsigned long long>(value)) << lane;
    return found & lanes.met;
}

// Takes the value of lane `from` of the caller's segment, or its own if there is no such lane.
template <class V> inline V __kjit_shuffle(unsigned mask, V value, int from, int width) {
    unsigned own = __kjit_rank() % 32;
    unsigned lane = from >= 0 && from < width ? (own & -width) + from : own;
    kjit_sim_reply lanes = __kjit_meet(mask, value);
    return __kjit_bits<V>(lanes.met >> lane & 1 ? lanes.values[lane] : KJIT_SIM_POISON);
}

inline int __kjit_place(int width) { return __kjit_rank() & (width - 1); }

#define __KJIT_SHUFFLES(V)                                                                         \
    __KJIT_LAZY V __shfl_sync(unsigned mask, V value, int lane, int width = 32) {                  \
        return __kjit_shuffle(mask, value, lane & (width - 1), width);                             \
    }                                                                                              \
    __KJIT_LAZY V __shfl_up_sync(unsigned mask, V value, unsigned by, int width = 32) {            \
        return __kjit_shuffle(mask, value, __kjit_place(width) - by % 32, width);                  \
    }                                                                                              \
    __KJIT_LAZY V __shfl_down_sync(unsigned mask, V value, unsigned by, int width = 32) {          \
        return __kjit_shuffle(mask, value, __kjit_place(width) + by % 32, width);                  \
    }                                                                                              \
    __KJIT_LAZY V __shfl_xor_sync(unsigned mask, V value, int bits, int width = 32) {              \
        int own = __kjit_place(32), from = own ^ (bits & 31); /* earlier segments are in reach */  \
        return __kjit_shuffle(mask, value, from <= (own | (width - 1)) ? from : own, 32);          \
    }
#define __KJIT_EXCHANGES(V)                                                                        \
    __KJIT_SHUFFLES(V)                                                                             \
    __KJIT_LAZY unsigned __match_any_sync(unsigned mask, V value) {                                \
        return __kjit_matching(__kjit_meet(mask, value), value);                                   \
    }                                                                                              \
    __KJIT_LAZY unsigned __match_all_sync(unsigned mask, V value, int *same) {                     \
        kjit_sim_reply lanes = __kjit_meet(mask, value);                                           \
        return (*same = __kjit_matching(lanes, value) == lanes.met) ? mask : 0;                    \
    }
__KJIT_EXCHANGES(int)
__KJIT_EXCHANGES(unsigned)
__KJIT_EXCHANGES(long)
__KJIT_EXCHANGES(unsigned long)
__KJIT_EXCHANGES(long long)
__KJIT_EXCHANGES(unsigned long long)
__KJIT_EXCHANGES(float)
__KJIT_EXCHANGES(double)

__KJIT_LAZY void __syncwarp(unsigned mask = ~0u) { __kjit_meet(mask, 0); }
__KJIT_LAZY unsigned __ballot_sync(unsigned mask, int vote) {
    return __kjit_matching(__kjit_meet(mask, !!vote), true);
}
__KJIT_LAZY int __any_sync(unsigned mask, int vote) { return !!__ballot_sync(mask, vote); }
__KJIT_LAZY int __all_sync(unsigned mask, int vote) { return !__ballot_sync(mask, !vote); }
__KJIT_LAZY int __uni_sync(unsigned mask, int vote) {
    int same;
    return __match_all_sync(mask, !!vote, &same), same;
}

// Inlined, because the executor tells branches apart by the address of the call.
__attribute__((always_inline)) inline unsigned __activemask() {
    return __kjit_host.wait(KJIT_SIM_CONVERGE, 0, 0).met;
}

#define __KJIT_REDUCE(name, V, combined)                                                           \
    __KJIT_LAZY V __reduce_##name##_sync(unsigned mask, V value) {                                 \
        kjit_sim_reply lanes = __kjit_meet(mask, value);                                           \
        V a = lanes.values[__builtin_ctz(lanes.met)];                                              \
        while (lanes.met &= lanes.met - 1) {                                                       \
            V b = lanes.values[__builtin_ctz(lanes.met)];                                          \
            a = combined;                                                                          \
        }                                                                                          \
        return a;                                                                                  \
    }
#define __KJIT_REDUCE_NUMBERS(V)                                                                   \
    __KJIT_REDUCE(add, V, a + b) __KJIT_REDUCE(min, V, min(a, b)) __KJIT_REDUCE(max, V, max(a, b))
__KJIT_REDUCE_NUMBERS(int)
__KJIT_REDUCE_NUMBERS(unsigned)
__KJIT_REDUCE(and, unsigned, a & b)
__KJIT_REDUCE(or, unsigned, a | b)
__KJIT_REDUCE(xor, unsigned, a ^ b)

// Atomics are real ones, since streams run side by side.

template <class V, class Update>
__KJIT_UNWATCHED inline V __kjit_atomic(V *address, Update update) {
    __kjit_poll();
    V old = *address, next;
    do
        next = update(old);
    while (!__atomic_compare_exchange(address, &old, &next, true, __ATOMIC_SEQ_CST,
                                      __ATOMIC_RELAXED));
    return old;
}

#define __KJIT_ATOMIC_AS(name, V, next, ...)                                                       \
    __KJIT_LAZY V name(V *address, ##__VA_ARGS__, V b) {                                           \
        return __kjit_atomic(address, [=](V a) -> V { return next; });                             \
    }
#define __KJIT_ATOMIC(name, ...)                                                                   \
    __KJIT_ATOMIC_AS(atomic##name, __VA_ARGS__)                                                    \
    __KJIT_ATOMIC_AS(atomic##name##_block, __VA_ARGS__)                                            \
    __KJIT_ATOMIC_AS(atomic##name##_system, __VA_ARGS__)
#define __KJIT_ATOMIC_BITS(V)                                                                      \
    __KJIT_ATOMIC(Min, V, min(a, b)) __KJIT_ATOMIC(Max, V, max(a, b))                              \
    __KJIT_ATOMIC(And, V, a & b) __KJIT_ATOMIC(Or, V, a | b) __KJIT_ATOMIC(Xor, V, a ^ b)
#define __KJIT_ATOMIC_INTEGER(V)                                                                   \
    __KJIT_ATOMIC_BITS(V) __KJIT_ATOMIC(Add, V, a + b) __KJIT_ATOMIC(Exch, V, b)                   \
    __KJIT_ATOMIC(CAS, V, a == expected ? b : a, V expected)
__KJIT_ATOMIC_INTEGER(int)
__KJIT_ATOMIC_INTEGER(unsigned)
__KJIT_ATOMIC_INTEGER(unsigned long long)
__KJIT_ATOMIC_BITS(long long)
__KJIT_ATOMIC(Sub, int, a - b)
__KJIT_ATOMIC(Sub, unsigned, a - b)
__KJIT_ATOMIC(Inc, unsigned, a >= b ? 0 : a + 1)
__KJIT_ATOMIC(Dec, unsigned, a == 0 || a > b ? b : a - 1)
__KJIT_ATOMIC(CAS, unsigned short, a == expected ? b : a, unsigned short expected)
__KJIT_ATOMIC(Exch, float, b)
__KJIT_ATOMIC(Add, float, a + b)
__KJIT_ATOMIC(Add, double, a + b)

// Cache hints. The loads that skip L1 are the ones that threads spin on.
#define __KJIT_LOAD(name, first) template <class V> inline V name(const V *p) { return first, *p; }
#define __KJIT_STORE(name) template <class V> inline void name(V *p, __kjit_same<V> v) { *p = v; }
__KJIT_LOAD(__ldg, 0)
__KJIT_LOAD(__ldca, 0)
__KJIT_LOAD(__ldcs, 0)
__KJIT_LOAD(__ldlu, 0)
__KJIT_LOAD(__ldcg, __kjit_poll())
__KJIT_LOAD(__ldcv, __kjit_poll())
__KJIT_STORE(__stwb)
__KJIT_STORE(__stcg)
__KJIT_STORE(__stcs)
__KJIT_STORE(__stwt)
