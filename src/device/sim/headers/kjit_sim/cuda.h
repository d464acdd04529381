// What NVRTC has built in, for g++. It includes hardly any standard header, since those are slow
// and declare names that a source may use for itself.
#pragma once

#include "abi.h"

#include <initializer_list>
#include <new>

#define KJIT_SIM 1

#define __shared__ thread_local
#define __constant__ __attribute__((used)) // jobs set it, so its initial value must not be folded
#define __global__
#define __device__
#define __host__
#define __managed__
#define __grid_constant__
#define __noinline__
#define __forceinline__ inline
#define __inline_hint__
#define __launch_bounds__(...)
#define __maxnreg__(...)
#define __cluster_dims__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_align__ __align__
#define __builtin_assume(condition) ((void)0)
#define __device_builtin__
#define __cudart_builtin__
#define CUDARTAPI
#define __inline__ inline

// Toolkit headers whose place this one takes.
#define __HOST_DEFINES_H__
#define __VECTOR_FUNCTIONS_H__
#define __DEVICE_LAUNCH_PARAMETERS_H__
#define __CUDA_DEVICE_RUNTIME_API_H__
#define __CUDA_RUNTIME_H__
#include <vector_types.h>

#define __CUDACC__ 1
#define __CUDACC_RTC__ 1
#define __CUDA_ARCH__ 900

// A template costs little until it is used, and yields to an overload from a standard header.
#define __KJIT_LAZY template <class = void> inline

#define NULL 0
typedef __SIZE_TYPE__ size_t;
typedef __PTRDIFF_TYPE__ ptrdiff_t;
typedef long clock_t;

// X(type of an element, name of its vectors)
#define __KJIT_VECTORS(X)                                                                          \
    X(signed char, char) X(unsigned char, uchar) X(short, short) X(unsigned short, ushort)         \
    X(int, int) X(unsigned, uint) X(long, long) X(unsigned long, ulong) X(long long, longlong)     \
    X(unsigned long long, ulonglong) X(float, float) X(double, double)
#define __KJIT_MAKE4(E, V) __KJIT_LAZY V make_##V(E x, E y, E z, E w) { return {x, y, z, w}; }
#define __KJIT_MAKE(E, V)                                                                          \
    __KJIT_LAZY V##1 make_##V##1(E x) { return {x}; }                                              \
    __KJIT_LAZY V##2 make_##V##2(E x, E y) { return {x, y}; }                                      \
    __KJIT_LAZY V##3 make_##V##3(E x, E y, E z) { return {x, y, z}; }                              \
    __KJIT_MAKE4(E, V##4)
__KJIT_VECTORS(__KJIT_MAKE)

// The executor binds these, and `extern __shared__` arrays, when it loads the module.
extern thread_local const uint3 threadIdx, blockIdx;
extern thread_local const dim3 blockDim, gridDim;
constexpr int warpSize = 32;

namespace __kjit_std {
template <class V> struct __kjit_plain { typedef V type; };
template <class V> struct __kjit_plain<V &> { typedef V type; };
template <class V> using __kjit_same = typename __kjit_plain<V>::type;
template <class V> constexpr __kjit_same<V> &&move(V &&v) { return (__kjit_same<V> &&)v; }
template <class V> constexpr V &&forward(__kjit_same<V> &v) { return (V &&)v; }
}
namespace std {
using namespace __kjit_std; // looked at only while <utility> is not included
}
using __kjit_std::__kjit_same;

template <class To, class From> inline To __kjit_bits(From from) {
    To to = To();
    __builtin_memcpy(&to, &from, sizeof to < sizeof from ? sizeof to : sizeof from);
    return to;
}

#include "runtime.h"

#include "arithmetic.h"
#include "threads.h"
