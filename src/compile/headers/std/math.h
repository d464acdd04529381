#ifndef __KJIT_MATH_H // NVRTC takes <math.h> and <cmath> for two files
#define __KJIT_MATH_H
#undef INFINITY
#undef NAN
#undef HUGE_VAL
#undef HUGE_VALF
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
#define INFINITY __builtin_bit_cast(float, 0x7f800000)
#define NAN __builtin_bit_cast(float, 0x7fc00000)
#else
#define INFINITY __int_as_float(0x7f800000)
#define NAN __int_as_float(0x7fc00000)
#endif
#define HUGE_VAL ((double)INFINITY)
#define HUGE_VALF INFINITY
#ifndef M_PI
#define M_E 2.718281828459045
#define M_LOG2E 1.4426950408889634
#define M_LOG10E 0.4342944819032518
#define M_LN2 0.6931471805599453
#define M_LN10 2.302585092994046
#define M_PI 3.141592653589793
#define M_PI_2 1.5707963267948966
#define M_PI_4 0.7853981633974483
#define M_1_PI 0.3183098861837907
#define M_2_PI 0.6366197723675814
#define M_2_SQRTPI 1.1283791670955126
#define M_SQRT2 1.4142135623730951
#define M_SQRT1_2 0.7071067811865476
#endif
// As in any C++ library, integers and mixed types are taken as double. NVRTC has only float and
// double, and finds pow(x, 2.0) ambiguous.
template <class> struct __kjit_number {};
#define __KJIT_NUMBER(N) template <> struct __kjit_number<N> { typedef double __real; };
#define __KJIT_NUMBERS(N) __KJIT_NUMBER(signed N) __KJIT_NUMBER(unsigned N)
__KJIT_NUMBERS(char) __KJIT_NUMBERS(short) __KJIT_NUMBERS(int) __KJIT_NUMBERS(long)
__KJIT_NUMBERS(long long) __KJIT_NUMBER(char) __KJIT_NUMBER(bool) __KJIT_NUMBER(float)
__KJIT_NUMBER(double)
#define __KJIT_UNARY_TO(R, f) template <class __A, class = typename __kjit_number<__A>::__real> \
    __device__ R f(__A __a) { return f(double(__a)); }
#define __KJIT_UNARY(f) __KJIT_UNARY_TO(double, f)
#define __KJIT_BINARY(f) template <class __A, class __B, class = typename __kjit_number<__A>::__real, \
                                   class = typename __kjit_number<__B>::__real> \
    __device__ double f(__A __a, __B __b) { return f(double(__a), double(__b)); }
__KJIT_UNARY(sqrt) __KJIT_UNARY(cbrt) __KJIT_UNARY(exp) __KJIT_UNARY(exp2) __KJIT_UNARY(expm1)
__KJIT_UNARY(log) __KJIT_UNARY(log2) __KJIT_UNARY(log10) __KJIT_UNARY(log1p) __KJIT_UNARY(fabs)
__KJIT_UNARY(sin) __KJIT_UNARY(cos) __KJIT_UNARY(tan) __KJIT_UNARY(asin) __KJIT_UNARY(acos)
__KJIT_UNARY(atan) __KJIT_UNARY(sinh) __KJIT_UNARY(cosh) __KJIT_UNARY(tanh) __KJIT_UNARY(erf)
__KJIT_UNARY(erfc) __KJIT_UNARY(lgamma) __KJIT_UNARY(tgamma) __KJIT_UNARY(ceil) __KJIT_UNARY(floor)
__KJIT_UNARY(trunc) __KJIT_UNARY(round) __KJIT_UNARY(rint) __KJIT_UNARY(nearbyint)
__KJIT_UNARY(asinh) __KJIT_UNARY(acosh) __KJIT_UNARY(atanh) __KJIT_UNARY(logb)
__KJIT_UNARY_TO(int, ilogb) __KJIT_UNARY_TO(long, lrint) __KJIT_UNARY_TO(long, lround)
__KJIT_UNARY_TO(long long, llrint) __KJIT_UNARY_TO(long long, llround)
__KJIT_BINARY(pow) __KJIT_BINARY(atan2) __KJIT_BINARY(hypot) __KJIT_BINARY(fmod) __KJIT_BINARY(fmin)
__KJIT_BINARY(fmax) __KJIT_BINARY(fdim) __KJIT_BINARY(copysign) __KJIT_BINARY(remainder)
namespace std {
using ::abs; using ::isfinite; using ::isinf; using ::isnan; using ::signbit; using ::acos;
using ::acosf; using ::acosh; using ::acoshf; using ::asin; using ::asinf; using ::asinh;
using ::asinhf; using ::atan; using ::atanf; using ::atan2; using ::atan2f; using ::atanh;
using ::atanhf; using ::cbrt; using ::cbrtf; using ::ceil; using ::ceilf; using ::copysign;
using ::copysignf; using ::cos; using ::cosf; using ::cosh; using ::coshf; using ::erf;
using ::erff; using ::erfc; using ::erfcf; using ::exp; using ::expf; using ::exp2; using ::exp2f;
using ::expm1; using ::expm1f; using ::fabs; using ::fabsf; using ::fdim; using ::fdimf;
using ::floor; using ::floorf; using ::fma; using ::fmaf; using ::fmax; using ::fmaxf; using ::fmin;
using ::fminf; using ::fmod; using ::fmodf; using ::frexp; using ::frexpf; using ::hypot;
using ::hypotf; using ::ilogb; using ::ilogbf; using ::ldexp; using ::ldexpf; using ::lgamma;
using ::lgammaf; using ::llrint; using ::llrintf; using ::llround; using ::llroundf; using ::log;
using ::logf; using ::log10; using ::log10f; using ::log1p; using ::log1pf; using ::log2;
using ::log2f; using ::logb; using ::logbf; using ::lrint; using ::lrintf; using ::lround;
using ::lroundf; using ::modf; using ::modff; using ::nan; using ::nanf; using ::nearbyint;
using ::nearbyintf; using ::nextafter; using ::nextafterf; using ::pow; using ::powf;
using ::remainder; using ::remainderf; using ::remquo; using ::remquof; using ::rint; using ::rintf;
using ::round; using ::roundf; using ::scalbn; using ::scalbnf; using ::sin; using ::sinf;
using ::sinh; using ::sinhf; using ::sqrt; using ::sqrtf; using ::tan; using ::tanf; using ::tanh;
using ::tanhf; using ::tgamma; using ::tgammaf; using ::trunc; using ::truncf;
}
#endif
