#include "device/cuda/driver.h"

#include "base/memory.h"

#include <dlfcn.h>
#include <string.h>

/* The first with a carveout for each launch and with cuEventElapsedTime_v2. */
#define OLDEST_DRIVER 12080

struct driver driver;

#define TEXT_OF(name) #name
#define SYMBOL_ROW(name) {TEXT_OF(name), offsetof(struct driver, name)},
static const struct {
    const char *name;
    size_t offset;
} symbols[] = {DRIVER_FUNCTIONS(SYMBOL_ROW)};

bool driver_load(struct error *error) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library)
        return fail(error, KJIT_NO_DEVICE, NULL, "NVIDIA's driver is not installed (%s)",
                    dlerror());
    const char *missing = NULL;
    for (size_t i = 0; i < COUNT_OF(symbols); i++) {
        void *function = dlsym(library, symbols[i].name);
        memcpy((char *)&driver + symbols[i].offset, &function, sizeof function);
        missing = function ? missing : symbols[i].name;
    }
    int version = 0;
    if (driver.cuDriverGetVersion)
        driver.cuDriverGetVersion(&version);
    if (version < OLDEST_DRIVER || missing)
        return fail(
            error, KJIT_NO_DEVICE, NULL,
            "the driver supports CUDA %d.%d%s%s, and kjit needs %d.%d or later; upgrade the driver",
            version / 1000, version % 1000 / 10, missing ? " without " : "", missing ? missing : "",
            OLDEST_DRIVER / 1000, OLDEST_DRIVER % 1000 / 10);
    return true;
}

static kjit_status kind_of(CUresult result) {
    switch (result) {
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_LAUNCH_FAILED:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_CONTAINED:
    case CUDA_ERROR_TENSOR_MEMORY_LEAK:
    case CUDA_ERROR_MPS_CLIENT_TERMINATED:
    case CUDA_ERROR_EXTERNAL_DEVICE:
    case CUDA_ERROR_ECC_UNCORRECTABLE: return KJIT_KERNEL_FAULT;
    case CUDA_ERROR_OUT_OF_MEMORY: return KJIT_OUT_OF_MEMORY;
    case CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES:
    case CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE: return KJIT_LIMIT;
    default: return KJIT_INVALID;
    }
}

bool driver_ok(CUresult result, const char *doing, struct error *error) {
    if (result == CUDA_SUCCESS)
        return true;
    const char *name = NULL, *text = NULL;
    driver.cuGetErrorName(result, &name);
    driver.cuGetErrorString(result, &text);
    fail(error, kind_of(result), NULL, "%s (%s)", text ? text : "an unknown error",
         name ? name : "no name");
    return error->kind != KJIT_KERNEL_FAULT &&
           fail(error, error->kind, NULL, "cannot %s: %s", doing, error->message);
}
