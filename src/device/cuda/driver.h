/* The CUDA Driver API, opened at run time so that kjitd also starts where there is no driver. */
#pragma once

#include "base/error.h"

#include <cuda.h>

/* clang-format off */
#define DRIVER_FUNCTIONS(X)                                                                        \
    X(cuInit) X(cuDriverGetVersion) X(cuGetErrorName) X(cuGetErrorString)                          \
    X(cuDeviceGetCount) X(cuDeviceGet) X(cuDeviceGetName) X(cuDeviceGetAttribute)                  \
    X(cuDeviceGetUuid) X(cuDeviceTotalMem) X(cuDevicePrimaryCtxRetain) X(cuCtxSetCurrent)          \
    X(cuCtxSynchronize)                                                                            \
    X(cuCtxGetLimit) X(cuCtxSetLimit) X(cuMemAddressReserve) X(cuMemCreate) X(cuMemRelease)        \
    X(cuMemExportToShareableHandle) X(cuMemImportFromShareableHandle) X(cuMemMap) X(cuMemUnmap)    \
    X(cuMemSetAccess) X(cuMemHostRegister) X(cuMemHostUnregister) X(cuMemAlloc) X(cuMemFree)       \
    X(cuMemcpyAsync) X(cuMemsetD8Async) X(cuModuleLoadData) X(cuModuleUnload)                      \
    X(cuModuleGetFunction) X(cuModuleGetGlobal) X(cuFuncGetAttribute) X(cuFuncSetAttribute)        \
    X(cuLaunchKernelEx) X(cuStreamCreate) X(cuStreamQuery) X(cuStreamSynchronize)                  \
    X(cuStreamWriteValue64) X(cuEventCreate) X(cuEventRecord) X(cuEventSynchronize)                \
    X(cuEventElapsedTime) X(cuEventDestroy) X(cuGraphCreate) X(cuGraphDestroy)                     \
    X(cuGraphAddKernelNode) X(cuGraphAddMemcpyNode) X(cuGraphAddMemsetNode)                        \
    X(cuGraphKernelNodeSetAttribute) X(cuGraphInstantiateWithFlags) X(cuGraphLaunch)               \
    X(cuGraphExecKernelNodeSetParams) X(cuGraphExecMemcpyNodeSetParams)                            \
    X(cuGraphExecMemsetNodeSetParams) X(cuGraphExecDestroy)
/* clang-format on */

/* cuda.h turns each name into its current version, here as in calls: driver.cuInit(0). */
#define DRIVER_POINTER(name) __typeof__(name) *name; /* NOLINT(bugprone-macro-parentheses) */
extern struct driver {
    DRIVER_FUNCTIONS(DRIVER_POINTER)
    CUcontext context;
    CUdevice device;
} driver;

bool driver_load(struct error *error);

/* True for CUDA_SUCCESS. Else says what kjit was `doing`, or that the device is lost. */
bool driver_ok(CUresult result, const char *doing, struct error *error);
