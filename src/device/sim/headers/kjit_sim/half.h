// The toolkit's half headers have host code for arithmetic and conversions. This adds the rest.
#pragma once

#define __KJIT_HALF_MATH(H, H2, name, ...)                                                         \
    __KJIT_LAZY H h##name(H half) { float a = half; return __VA_ARGS__; }                          \
    __KJIT_A(H2, h2##name, H2, H2(h##name(a.x), h##name(a.y)))
#define __KJIT_HALF_LIBM(H, H2, name) __KJIT_HALF_MATH(H, H2, name, name##f(a))

#define __KJIT_HALF_FMA(H, H2, suffix, ...)                                                        \
    __KJIT_ABC(H, __hfma##suffix, H, __VA_ARGS__)                                                  \
    __KJIT_ABC(H2, __hfma2##suffix, H2,                                                            \
               H2(__hfma##suffix(a.x, b.x, c.x), __hfma##suffix(a.y, b.y, c.y)))

#define __KJIT_HALF(H, H2, to_integer)                                                             \
    __KJIT_HALF_LIBM(H, H2, sqrt) __KJIT_HALF_LIBM(H, H2, rsqrt) __KJIT_HALF_LIBM(H, H2, exp)      \
    __KJIT_HALF_LIBM(H, H2, exp2) __KJIT_HALF_LIBM(H, H2, exp10) __KJIT_HALF_LIBM(H, H2, log)      \
    __KJIT_HALF_LIBM(H, H2, log2) __KJIT_HALF_LIBM(H, H2, log10) __KJIT_HALF_LIBM(H, H2, sin)      \
    __KJIT_HALF_LIBM(H, H2, cos) __KJIT_HALF_LIBM(H, H2, tanh) __KJIT_HALF_LIBM(H, H2, ceil)       \
    __KJIT_HALF_LIBM(H, H2, floor) __KJIT_HALF_LIBM(H, H2, trunc) __KJIT_HALF_LIBM(H, H2, rint)    \
    __KJIT_HALF_MATH(H, H2, rcp, 1 / a)                                                            \
    __KJIT_HALF_FMA(H, H2, , H(fma(double(float(a)), double(float(b)), double(float(c)))))         \
    __KJIT_HALF_FMA(H, H2, _sat, H(__saturatef(__hfma(a, b, c))))                                  \
    __KJIT_HALF_FMA(H, H2, _relu, __hmax_nan(__hfma(a, b, c), H(0.0f)))                            \
    __KJIT_INTEGERS(to_integer, H)                                                                 \
    to_integer(H, short, short) to_integer(H, ushort, unsigned short)                              \
    __KJIT_SHUFFLES(H) __KJIT_SHUFFLES(H2)                                                         \
    __KJIT_ATOMIC_AS(atomicAdd, H, __hadd(a, b)) __KJIT_ATOMIC_AS(atomicAdd, H2, __hadd2(a, b))
