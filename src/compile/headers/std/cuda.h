#pragma once
// The Driver API is host code, which NVRTC refuses. This is what kernels use of its header.
#define CUDA_VERSION (__CUDACC_VER_MAJOR__ * 1000 + __CUDACC_VER_MINOR__ * 10)
typedef struct alignas(CUDA_VERSION >= 13000 ? 128 : 64) CUtensorMap_st {
    unsigned long long opaque[16];
} CUtensorMap;
