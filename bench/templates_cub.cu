// CUB and cuBLAS as peers of the templates, for one element type T. Each call waits for its result.
#include <cub/device/device_histogram.cuh>
#include <cub/device/device_reduce.cuh>
#include <cub/device/device_scan.cuh>
#include <cublas_v2.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <thrust/iterator/transform_iterator.h>

using T = ELEMENT;
#include "../kernel_templates/types.cuh"

// Made once, so that no call pays for an allocation or for asking how much it needs.
struct Workspace {
    void *memory;
    size_t bytes;
};

template <class Call> static int finish(const Workspace *space, Call call) {
    size_t bytes = space->bytes;
    return call(space->memory, bytes) || cudaStreamSynchronize(0);
}

struct Widen {
    __device__ Sum operator()(T value) const {
        return Sum(value);
    }
};

static auto widened(const T *x) {
    if constexpr (is_one_of<T, Sum>)
        return x;
    else
        return thrust::make_transform_iterator(x, Widen());
}

extern "C" int sum(const Workspace *space, const T *x, Sum *result, int n) {
    return finish(space, [&](void *memory, size_t &bytes) {
        return cub::DeviceReduce::TransformReduce(memory, bytes, x, result, n, cuda::std::plus<>(),
                                                  Widen(), Sum(0));
    });
}

extern "C" int argmin(const Workspace *space, const T *x, Index *result, int n) {
    T *least = reinterpret_cast<T *>(static_cast<char *>(space->memory) + space->bytes / 2);
    return finish(space, [&](void *memory, size_t &bytes) {
        return cub::DeviceReduce::ArgMin(memory, bytes, x, least, result, n);
    });
}

extern "C" int scan(const Workspace *space, const T *x, Sum *y, int n) {
    return finish(space, [&](void *memory, size_t &bytes) {
        return cub::DeviceScan::InclusiveSum(memory, bytes, widened(x), y, n);
    });
}

extern "C" int histogram(const Workspace *space, const T *x, unsigned *counts, int n, int bins,
                         int low, int high) {
    using Level = Pick<IS_FLOAT, T, Pick<sizeof(T) < 4, int, T>>;
    return finish(space, [&](void *memory, size_t &bytes) {
        return cub::DeviceHistogram::HistogramEven(memory, bytes, x, counts, bins + 1, Level(low),
                                                   Level(high), n);
    });
}

#ifdef BLAS
#define JOIN(a, b, c) a##b##c
#define CUBLAS(type, name) JOIN(cublas, type, name)

static cublasHandle_t handle(cublasPointerMode_t mode) {
    static cublasHandle_t made;
    if (!made)
        cublasCreate(&made);
    cublasSetPointerMode(made, mode);
    return made;
}

extern "C" int dot(const Workspace *, const T *a, const T *b, T *result, int n) {
    return CUBLAS(BLAS, dot)(handle(CUBLAS_POINTER_MODE_DEVICE), n, a, 1, b, 1, result) ||
           cudaStreamSynchronize(0);
}

extern "C" int transpose(const Workspace *, const T *x, T *y, int height, int width) {
    const T one = 1, zero = 0;
    return CUBLAS(BLAS, geam)(handle(CUBLAS_POINTER_MODE_HOST), CUBLAS_OP_T, CUBLAS_OP_N, height,
                              width, &one, x, width, &zero, y, height, y, height) ||
           cudaStreamSynchronize(0);
}
#endif
