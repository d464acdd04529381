/* The `cuda` device: contexts, memory, modules and streams. */
#include "device/cuda/launch.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The driver overwrites what does not fit, silently, so this holds far more than a reply does. */
#define PRINTF_FIFO_BYTES (64 * MIB)

static uint32_t attribute(CUdevice device, CUdevice_attribute name) {
    int value = 0;
    driver.cuDeviceGetAttribute(&value, name, device);
    return (uint32_t)value;
}

static void describe(CUdevice device, struct gpu_info *gpu) {
#define GET(name) attribute(device, CU_DEVICE_ATTRIBUTE_##name)
    *gpu = (struct gpu_info){
        .capability = GET(COMPUTE_CAPABILITY_MAJOR) * 10 + GET(COMPUTE_CAPABILITY_MINOR),
        .multiprocessors = GET(MULTIPROCESSOR_COUNT),
        .threads_per_block = GET(MAX_THREADS_PER_BLOCK),
        .threads_per_multiprocessor = GET(MAX_THREADS_PER_MULTIPROCESSOR),
        .registers_per_multiprocessor = GET(MAX_REGISTERS_PER_MULTIPROCESSOR),
        .shared_per_block = GET(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
        .shared_per_multiprocessor = GET(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
        .shared_reserved_per_block = GET(RESERVED_SHARED_MEMORY_PER_BLOCK),
        .max_block = {GET(MAX_BLOCK_DIM_X), GET(MAX_BLOCK_DIM_Y), GET(MAX_BLOCK_DIM_Z)},
        .max_grid = {GET(MAX_GRID_DIM_X), GET(MAX_GRID_DIM_Y), GET(MAX_GRID_DIM_Z)}};
#undef GET
    size_t memory = 0;
    int version = 0;
    CUuuid uuid = {0};
    driver.cuDeviceGetName(gpu->name, sizeof gpu->name, device);
    driver.cuDeviceTotalMem(&memory, device);
    driver.cuDriverGetVersion(&version);
    driver.cuDeviceGetUuid(&uuid, device);
    memcpy(gpu->uuid, uuid.bytes, sizeof gpu->uuid);
    gpu->memory_bytes = memory;
    gpu->driver_version = (uint32_t)version;
}

static bool start(unsigned simulated_count, struct gpu_info gpus[MAX_GPUS], unsigned *count,
                  struct error *error) {
    (void)simulated_count;
    int found = 0;
    if (!driver_load(error) || !driver_ok(driver.cuInit(0), "start the driver", error) ||
        !driver_ok(driver.cuDeviceGetCount(&found), "count the GPUs", error))
        return false;
    *count = (unsigned)min_u64((unsigned)found, MAX_GPUS);
    for (unsigned ordinal = 0; ordinal < *count; ordinal++) {
        CUdevice device;
        if (!driver_ok(driver.cuDeviceGet(&device, (int)ordinal), "find a GPU", error))
            return false;
        describe(device, &gpus[ordinal]);
    }
    return true;
}

static void enter_thread(void) {
    driver.cuCtxSetCurrent(driver.context);
}

static bool open_device(unsigned ordinal, struct error *error) {
    CUdeviceptr space = 0;
    if (!driver_ok(driver.cuDeviceGet(&driver.device, (int)ordinal), "find the GPU", error) ||
        !driver_ok(driver.cuDevicePrimaryCtxRetain(&driver.context, driver.device),
                   "make a context", error))
        return false;
    enter_thread();
    if (!driver_ok(driver.cuMemAddressReserve(&space, SPACE_BYTES, GIB, DEVICE_SPACE_BASE, 0),
                   "reserve addresses", error))
        return false;
    if (space != DEVICE_SPACE_BASE ||
        !attribute(driver.device, CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM))
        return fail(error, KJIT_NO_DEVICE, NULL,
                    "this driver cannot put memory at fixed addresses");
    return attribute(driver.device, CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS) ||
           fail(error, KJIT_NO_DEVICE, NULL,
                "this GPU's streams cannot write 64-bit values, by which kjit follows their "
                "progress");
}

static CUmemLocation on_device(void) {
    return (CUmemLocation){.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = driver.device};
}

static bool make_allocation(uint64_t bytes, int *fd, CUmemGenericAllocationHandle *handle,
                            struct error *error) {
    const CUmemAllocationHandleType descriptor = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    if (*fd >= 0)
        return driver_ok(
            driver.cuMemImportFromShareableHandle(handle, (void *)(intptr_t)*fd, descriptor),
            "take over device memory", error);
    CUmemAllocationProp properties = {CU_MEM_ALLOCATION_TYPE_PINNED, descriptor,
                                      .location = on_device()};
    if (!driver_ok(driver.cuMemCreate(handle, bytes, &properties, 0), "allocate device memory",
                   error))
        return false;
    if (driver_ok(driver.cuMemExportToShareableHandle(fd, *handle, descriptor, 0),
                  "export device memory", error))
        return true;
    driver.cuMemRelease(*handle);
    return false;
}

static void slab_unmap(uint64_t address, uint64_t bytes) {
    driver.cuMemUnmap(address, bytes);
}

static bool slab_map(uint64_t address, uint64_t bytes, int *fd, struct error *error) {
    CUmemGenericAllocationHandle handle;
    if (!make_allocation(bytes, fd, &handle, error))
        return false;
    bool mapped =
        driver_ok(driver.cuMemMap(address, bytes, 0, handle, 0), "map device memory", error);
    driver.cuMemRelease(handle); /* the mapping and the descriptor keep the memory */
    CUmemAccessDesc access = {on_device(), CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    if (!mapped ||
        driver_ok(driver.cuMemSetAccess(address, bytes, &access, 1), "open device memory", error))
        return mapped;
    slab_unmap(address, bytes);
    return false;
}

static bool host_pin(void *memory, uint64_t bytes, struct error *error) {
    return driver_ok(driver.cuMemHostRegister(memory, bytes, CU_MEMHOSTREGISTER_DEVICEMAP),
                     "pin host memory", error);
}

static void host_unpin(void *memory) {
    driver.cuMemHostUnregister(memory);
}

/* A limit is raised while the device is idle; a launch that needed it would wait for every kernel.
 */
static void raise_limit(CUlimit limit, size_t needed) {
    size_t current = 0;
    if (driver.cuCtxGetLimit(&current, limit) == CUDA_SUCCESS && current < needed)
        driver.cuCtxSetLimit(limit, needed);
}

static void module_unload(struct device_module *module) {
    if (module->module)
        driver.cuModuleUnload(module->module);
    free(module);
}

static struct device_module *module_load(const void *image, size_t size, const char *symbol,
                                         bool prints, struct error *error) {
    (void)size;
    if (prints)
        raise_limit(CU_LIMIT_PRINTF_FIFO_SIZE, PRINTF_FIFO_BYTES);
    struct device_module *module = xcalloc(1, sizeof *module);
    if (!driver_ok(driver.cuModuleLoadData(&module->module, image), "load the kernel", error) ||
        !driver_ok(driver.cuModuleGetFunction(&module->function, module->module, symbol),
                   "load the kernel", error)) {
        module_unload(module);
        return NULL;
    }
    int local_bytes = 0, shared_allowed = 0;
    driver.cuFuncGetAttribute(&local_bytes, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, module->function);
    driver.cuFuncGetAttribute(&shared_allowed, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                              module->function);
    if (local_bytes)
        raise_limit(CU_LIMIT_STACK_SIZE, (size_t)local_bytes);
    module->shared_allowed = (uint32_t)shared_allowed;
    return module;
}

static bool module_variable(struct device_module *module, const char *symbol, uint64_t *address,
                            uint64_t *bytes) {
    CUdeviceptr pointer = 0;
    size_t size = 0;
    bool found = driver.cuModuleGetGlobal(&pointer, &size, module->module, symbol) == CUDA_SUCCESS;
    *address = pointer;
    *bytes = size;
    return found;
}

static void snapshot_free(uint64_t copy) {
    driver.cuMemFree(copy);
}

static bool snapshot(uint64_t address, uint64_t bytes, uint64_t *copy, struct error *error) {
    CUdeviceptr pointer;
    if (!driver_ok(driver.cuMemAlloc(&pointer, bytes), "keep a variable's initial value", error))
        return false;
    if (driver_ok(driver.cuMemcpyAsync(pointer, address, bytes, NULL), "copy", error) &&
        driver_ok(driver.cuStreamSynchronize(NULL), "copy", error)) {
        *copy = pointer;
        return true;
    }
    snapshot_free(pointer);
    return false;
}

static struct device_stream *stream_create(struct error *error) {
    CUstream stream = NULL;
    driver_ok(driver.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "make a stream", error);
    return (struct device_stream *)stream;
}

static bool mark(struct device_stream *stream, _Atomic uint64_t *word, uint64_t value,
                 struct error *error) {
    return driver_ok(driver.cuStreamWriteValue64((CUstream)stream, (CUdeviceptr)word, value, 0),
                     "mark a stream", error);
}

static bool stream_drain(struct device_stream *stream, struct error *error) {
    bool drained =
        driver_ok(driver.cuStreamSynchronize((CUstream)stream), "finish a stream", error);
    fflush(stdout);
    return drained;
}

static bool stream_check(struct device_stream *stream, struct error *error) {
    CUresult result = driver.cuStreamQuery((CUstream)stream);
    if (result == CUDA_ERROR_NOT_READY || driver_ok(result, "query a stream", error))
        return true;
    error->kind = KJIT_KERNEL_FAULT;
    driver.cuCtxSynchronize(); /* returns at once, and writes out a failed assert */
    fflush(stdout);
    return false;
}

static void stamp_free(struct device_stamp *stamp) {
    driver.cuEventDestroy((CUevent)stamp);
}

static struct device_stamp *stamp(struct device_stream *stream, struct error *error) {
    CUevent event;
    if (!driver_ok(driver.cuEventCreate(&event, CU_EVENT_DEFAULT), "make an event", error))
        return NULL;
    if (driver_ok(driver.cuEventRecord(event, (CUstream)stream), "record an event", error))
        return (struct device_stamp *)event;
    driver.cuEventDestroy(event);
    return NULL;
}

static double stamp_microseconds(struct device_stamp *from, struct device_stamp *to) {
    float milliseconds = 0;
    driver.cuEventSynchronize((CUevent)to);
    driver.cuEventElapsedTime(&milliseconds, (CUevent)from, (CUevent)to);
    return milliseconds * 1000.0;
}

const struct device_api cuda_device = {
    .start = start,
    .open = open_device,
    .enter_thread = enter_thread,
    .slab_map = slab_map,
    .slab_unmap = slab_unmap,
    .host_pin = host_pin,
    .host_unpin = host_unpin,
    .module_load = module_load,
    .module_unload = module_unload,
    .module_variable = module_variable,
    .snapshot = snapshot,
    .snapshot_free = snapshot_free,
    .stream_create = stream_create,
    .submit = cuda_submit,
    .mark = mark,
    .stream_check = stream_check,
    .stream_drain = stream_drain,
    .stamp = stamp,
    .stamp_microseconds = stamp_microseconds,
    .stamp_free = stamp_free,
    .graph_create = cuda_graph_create,
    .graph_update = cuda_graph_update,
    .graph_submit = cuda_graph_submit,
    .graph_free = cuda_graph_free,
};
