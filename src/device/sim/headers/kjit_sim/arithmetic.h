// CUDA's math library, on the host's, and its integer and floating-point intrinsics.
#pragma once

// A function of libm: name(double), namef(float) and name(float). In `params`, F is the type.
#define __KJIT_LIBM(Result, name, params, arguments)                                               \
    extern "C" Result(double) name params(double) noexcept;                                        \
    extern "C" Result(float) name##f params(float) noexcept;                                       \
    __KJIT_LAZY Result(float) name params(float) { return name##f arguments; }
#define __KJIT_REAL(F) F
#define __KJIT_INT(F) int
#define __KJIT_LONG(F) long
#define __KJIT_LONG_LONG(F) long long
#define __KJIT_X(F) (F x)
#define __KJIT_XY(F) (F x, F y)
#define __KJIT_XYZ(F) (F x, F y, F z)
#define __KJIT_X_INT(F) (F x, int y)
#define __KJIT_X_INT_OUT(F) (F x, int *y)
#define __KJIT_XY_INT_OUT(F) (F x, F y, int *z)
#define __KJIT_X_OUT(F) (F x, F *y)
#define __KJIT_X_OUT_OUT(F) (F x, F *y, F *z)
#define __KJIT_VOID(F) void
#define __KJIT_1(name) __KJIT_LIBM(__KJIT_REAL, name, __KJIT_X, (x))
#define __KJIT_2(name) __KJIT_LIBM(__KJIT_REAL, name, __KJIT_XY, (x, y))

__KJIT_1(sqrt) __KJIT_1(cbrt) __KJIT_1(fabs) __KJIT_1(exp) __KJIT_1(exp2) __KJIT_1(exp10)
__KJIT_1(expm1) __KJIT_1(log) __KJIT_1(log2) __KJIT_1(log10) __KJIT_1(log1p) __KJIT_1(logb)
__KJIT_1(sin) __KJIT_1(cos) __KJIT_1(tan) __KJIT_1(asin) __KJIT_1(acos) __KJIT_1(atan)
__KJIT_1(sinh) __KJIT_1(cosh) __KJIT_1(tanh) __KJIT_1(asinh) __KJIT_1(acosh) __KJIT_1(atanh)
__KJIT_1(erf) __KJIT_1(erfc) __KJIT_1(lgamma) __KJIT_1(tgamma) __KJIT_1(j0) __KJIT_1(j1)
__KJIT_1(y0) __KJIT_1(y1) __KJIT_1(ceil) __KJIT_1(floor) __KJIT_1(trunc) __KJIT_1(round)
__KJIT_1(rint) __KJIT_1(nearbyint)
__KJIT_2(pow) __KJIT_2(atan2) __KJIT_2(hypot) __KJIT_2(fmod) __KJIT_2(remainder) __KJIT_2(fdim)
__KJIT_2(fmin) __KJIT_2(fmax) __KJIT_2(copysign) __KJIT_2(nextafter)
__KJIT_LIBM(__KJIT_REAL, fma, __KJIT_XYZ, (x, y, z))
__KJIT_LIBM(__KJIT_REAL, ldexp, __KJIT_X_INT, (x, y))
__KJIT_LIBM(__KJIT_REAL, scalbn, __KJIT_X_INT, (x, y))
__KJIT_LIBM(__KJIT_REAL, frexp, __KJIT_X_INT_OUT, (x, y))
__KJIT_LIBM(__KJIT_REAL, remquo, __KJIT_XY_INT_OUT, (x, y, z))
__KJIT_LIBM(__KJIT_REAL, modf, __KJIT_X_OUT, (x, y))
__KJIT_LIBM(__KJIT_VOID, sincos, __KJIT_X_OUT_OUT, (x, y, z))
__KJIT_LIBM(__KJIT_INT, ilogb, __KJIT_X, (x))
__KJIT_LIBM(__KJIT_LONG, lrint, __KJIT_X, (x))
__KJIT_LIBM(__KJIT_LONG, lround, __KJIT_X, (x))
__KJIT_LIBM(__KJIT_LONG_LONG, llrint, __KJIT_X, (x))
__KJIT_LIBM(__KJIT_LONG_LONG, llround, __KJIT_X, (x))

extern "C" {
double nan(const char *) noexcept;
float nanf(const char *) noexcept;
int abs(int) noexcept;
long labs(long) noexcept;
long long llabs(long long) noexcept;
}

// One-line functions of one, two and three arguments.
#define __KJIT_A(R, name, V, ...) __KJIT_LAZY R name(V a) { return __VA_ARGS__; }
#define __KJIT_AB(R, name, V, ...) __KJIT_LAZY R name(V a, V b) { return __VA_ARGS__; }
#define __KJIT_ABC(R, name, V, ...) __KJIT_LAZY R name(V a, V b, V c) { return __VA_ARGS__; }

// What CUDA adds to libm, worked out in double.
#define __KJIT_EXTRA(name, ...)                                                                    \
    __KJIT_A(double, name, double, __VA_ARGS__)                                                    \
    __KJIT_A(float, name##f, float, name(double(a)))                                               \
    __KJIT_A(float, name, float, name(double(a)))
__KJIT_EXTRA(rsqrt, 1 / sqrt(a))
__KJIT_EXTRA(rcbrt, 1 / cbrt(a))
__KJIT_EXTRA(sinpi, a == rint(a) ? 0 * a : sin(remainder(a, 2.0) * 3.141592653589793))
__KJIT_EXTRA(cospi, sinpi(0.5 - fabs(remainder(a, 2.0))))
__KJIT_EXTRA(normcdf, erfc(-a / sqrt(2.0)) / 2)
// The x at which a rising function has this value, by halving.
template <class Function> inline double __kjit_invert(Function f, double value, double low, double high) {
    if (!(value > low && value < high))
        return value == low ? -__builtin_inf() : value == high ? __builtin_inf() : __builtin_nan("");
    double left = -40, right = 40, x = 0;
    for (; left < x && x < right && f(x) != value; x = (left + right) / 2)
        (f(x) < value ? left : right) = x;
    return x;
}
__KJIT_EXTRA(erfinv, __kjit_invert([](double x) { return erf(x); }, a, -1, 1))
__KJIT_EXTRA(erfcinv, -__kjit_invert([](double x) { return erfc(-x); }, a, 0, 2))
__KJIT_EXTRA(normcdfinv, -sqrt(2.0) * erfcinv(2 * a))
__KJIT_LAZY void sincospi(double a, double *s, double *c) { *s = sinpi(a), *c = cospi(a); }
__KJIT_LAZY void sincospif(float a, float *s, float *c) { *s = sinpi(a), *c = cospi(a); }
__KJIT_AB(float, rhypotf, float, 1 / hypotf(a, b))
__KJIT_ABC(float, norm3df, float, hypot(hypot(double(a), double(b)), double(c)))
__KJIT_ABC(float, rnorm3df, float, 1 / norm3df(a, b, c))

#define __KJIT_FLOAT_OVERLOADS(F)                                                                  \
    __KJIT_A(bool, isnan, F, __builtin_isnan(a))                                                   \
    __KJIT_A(bool, isinf, F, __builtin_isinf(a))                                                   \
    __KJIT_A(bool, isfinite, F, __builtin_isfinite(a))                                             \
    __KJIT_A(bool, signbit, F, __builtin_signbit(a))                                               \
    __KJIT_A(F, abs, F, fabs(a))
__KJIT_FLOAT_OVERLOADS(float)
__KJIT_FLOAT_OVERLOADS(double)
__KJIT_A(long, abs, long, labs(a))
__KJIT_A(long long, abs, long long, llabs(a))

#define __KJIT_MIN_MAX(R, A, B, low, high)                                                         \
    __KJIT_LAZY R min(A x, B y) { R a = x, b = y; return low; }                                    \
    __KJIT_LAZY R max(A x, B y) { R a = x, b = y; return high; }
#define __KJIT_MIN_MAX_PAIR(Narrow, Wide, ...)                                                     \
    __KJIT_MIN_MAX(Narrow, Narrow, Narrow, __VA_ARGS__)                                            \
    __KJIT_MIN_MAX(Wide, Wide, Wide, __VA_ARGS__)                                                  \
    __KJIT_MIN_MAX(Wide, Narrow, Wide, __VA_ARGS__)                                                \
    __KJIT_MIN_MAX(Wide, Wide, Narrow, __VA_ARGS__)
__KJIT_MIN_MAX_PAIR(int, unsigned, a < b ? a : b, a > b ? a : b)
__KJIT_MIN_MAX_PAIR(long, unsigned long, a < b ? a : b, a > b ? a : b)
__KJIT_MIN_MAX_PAIR(long long, unsigned long long, a < b ? a : b, a > b ? a : b)
__KJIT_MIN_MAX_PAIR(float, double, fmin(a, b), fmax(a, b))
#define __KJIT_NAMED_MIN_MAX(prefix, V)                                                            \
    __KJIT_AB(V, prefix##min, V, min(a, b)) __KJIT_AB(V, prefix##max, V, max(a, b))
__KJIT_NAMED_MIN_MAX(u, unsigned)
__KJIT_NAMED_MIN_MAX(ll, long long)
__KJIT_NAMED_MIN_MAX(ull, unsigned long long)

// The fast forms are as exact as the others here. <math.h> declares these names too.
extern "C" {
#define __KJIT_FAST(name) inline float __##name(float a) noexcept { return name(a); }
__KJIT_FAST(expf) __KJIT_FAST(exp10f) __KJIT_FAST(logf) __KJIT_FAST(log2f) __KJIT_FAST(log10f)
__KJIT_FAST(sinf) __KJIT_FAST(cosf) __KJIT_FAST(tanf) __KJIT_FAST(tanhf)
inline void __sincosf(float a, float *s, float *c) noexcept { sincosf(a, s, c); }
inline float __powf(float a, float b) noexcept { return powf(a, b); }
}
__KJIT_AB(float, __fdividef, float, a / b)
__KJIT_AB(float, fdividef, float, a / b)
__KJIT_A(float, __saturatef, float, a > 0 ? fminf(a, 1) : 0)
__KJIT_A(float, __frsqrt_rn, float, rsqrtf(a))
__KJIT_ABC(float, __fmaf_rn, float, fmaf(a, b, c))
__KJIT_ABC(double, __fma_rn, double, fma(a, b, c))
#define __KJIT_ROUNDED(letter, F)                                                                  \
    __KJIT_AB(F, __##letter##add_rn, F, a + b) __KJIT_AB(F, __##letter##sub_rn, F, a - b)          \
    __KJIT_AB(F, __##letter##mul_rn, F, a * b) __KJIT_AB(F, __##letter##div_rn, F, a / b)          \
    __KJIT_A(F, __##letter##rcp_rn, F, 1 / a) __KJIT_A(F, __##letter##sqrt_rn, F, sqrt(a))
__KJIT_ROUNDED(f, float)
__KJIT_ROUNDED(d, double)

// Conversions. Those to integers saturate, and NaN gives the top bit if either type has 64 bits.
template <class I, class F> inline I __kjit_saturate(F whole) {
    if (whole != whole)
        return sizeof(I) == 8 || sizeof(F) == 8 ? I(1ull << (8 * sizeof(I) - 1)) : 0;
    I high = I(-1) < 0 ? I(~0ull >> (65 - 8 * sizeof(I))) : I(-1), low = ~high;
    return whole >= double(high) ? high : whole <= double(low) ? low : I(whole);
}
#define __KJIT_TO_INTEGER(name, F, Wide, I)                                                        \
    __KJIT_A(I, name##_rn, F, __kjit_saturate<I>(rint(Wide(a))))                                 \
    __KJIT_A(I, name##_ru, F, __kjit_saturate<I>(ceil(Wide(a))))                                 \
    __KJIT_A(I, name##_rd, F, __kjit_saturate<I>(floor(Wide(a))))
#define __KJIT_CONVERT(F, name, I)                                                                 \
    __KJIT_TO_INTEGER(__##F##2##name, F, F, I)                                                     \
    __KJIT_A(I, __##F##2##name##_rz, F, __kjit_saturate<I>(trunc(a)))                      \
    __KJIT_A(F, __##name##2##F##_rn, I, a)
#define __KJIT_INTEGERS(X, F)                                                                      \
    X(F, int, int) X(F, uint, unsigned) X(F, ll, long long) X(F, ull, unsigned long long)
__KJIT_INTEGERS(__KJIT_CONVERT, float)
__KJIT_INTEGERS(__KJIT_CONVERT, double)
__KJIT_A(float, __double2float_rn, double, a)

#define __KJIT_REINTERPRET(F, name, I)                                                             \
    __KJIT_A(I, __##F##_as_##name, F, __kjit_bits<I>(a))                                           \
    __KJIT_A(F, __##name##_as_##F, I, __kjit_bits<F>(a))
__KJIT_REINTERPRET(float, int, int)
__KJIT_REINTERPRET(float, uint, unsigned)
__KJIT_REINTERPRET(double, longlong, long long)
__KJIT_A(int, __double2hiint, double, __double_as_longlong(a) >> 32)
__KJIT_A(int, __double2loint, double, __double_as_longlong(a))
__KJIT_AB(double, __hiloint2double, int, __kjit_bits<double>(int2{b, a}))

// Integers.
__KJIT_A(int, __popc, unsigned, __builtin_popcount(a))
__KJIT_A(int, __popcll, unsigned long long, __builtin_popcountll(a))
__KJIT_A(int, __clz, int, a ? __builtin_clz(a) : 32)
__KJIT_A(int, __clzll, long long, a ? __builtin_clzll(a) : 64)
__KJIT_A(int, __ffs, int, __builtin_ffs(a))
__KJIT_A(int, __ffsll, long long, __builtin_ffsll(a))
__KJIT_LAZY unsigned long long __brevll(unsigned long long bits) {
    unsigned long long reversed = 0;
    for (int i = 0; i < 64; i++)
        reversed = reversed << 1 | (bits >> i & 1);
    return reversed;
}
__KJIT_A(unsigned, __brev, unsigned, __brevll(a) >> 32)
__KJIT_AB(int, __mul24, int, (a << 8 >> 8) * (b << 8 >> 8))
__KJIT_AB(unsigned, __umul24, unsigned, (a & 0xffffff) * (b & 0xffffff))
__KJIT_AB(int, __mulhi, int, (long long)a * b >> 32)
__KJIT_AB(unsigned, __umulhi, unsigned, (unsigned long long)a * b >> 32)
__KJIT_AB(long long, __mul64hi, long long, (__int128)a * b >> 64)
__KJIT_AB(unsigned long long, __umul64hi, unsigned long long, (unsigned __int128)a * b >> 64)
__KJIT_AB(int, __hadd, int, ((long long)a + b) >> 1)
__KJIT_AB(int, __rhadd, int, ((long long)a + b + 1) >> 1)
__KJIT_AB(unsigned, __uhadd, unsigned, ((unsigned long long)a + b) >> 1)
__KJIT_AB(unsigned, __urhadd, unsigned, ((unsigned long long)a + b + 1) >> 1)
__KJIT_ABC(unsigned, __sad, int, max(a, b) - min(a, b) + c)
__KJIT_ABC(unsigned, __usad, unsigned, max(a, b) - min(a, b) + c)

__KJIT_AB(unsigned long long, __kjit_join, unsigned, (unsigned long long)b << 32 | a)
__KJIT_ABC(unsigned, __funnelshift_l, unsigned, __kjit_join(a, b) << c % 32 >> 32)
__KJIT_ABC(unsigned, __funnelshift_lc, unsigned, __kjit_join(a, b) << min(c, 32u) >> 32)
__KJIT_ABC(unsigned, __funnelshift_r, unsigned, __kjit_join(a, b) >> c % 32)
__KJIT_ABC(unsigned, __funnelshift_rc, unsigned, __kjit_join(a, b) >> min(c, 32u))
__KJIT_LAZY unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
    unsigned result = 0;
    for (int i = 0; i < 4; i++)
        result |= (__kjit_join(low, high) >> 8 * (selectors >> 4 * i & 7) & 0xff) << 8 * i;
    return result;
}

#define __KJIT_DP4A(I, Bytes)                                                                      \
    __KJIT_LAZY I __dp4a(Bytes a, Bytes b, I c) {                                                  \
        return a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w + c;                                  \
    }                                                                                              \
    __KJIT_ABC(I, __dp4a, I, __dp4a(__kjit_bits<Bytes>(a), __kjit_bits<Bytes>(b), c))
__KJIT_DP4A(int, char4)
__KJIT_DP4A(unsigned, uchar4)
