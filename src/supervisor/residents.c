/* Which kernels each GPU has loaded: a bounded set, least recently used out first. */
#include "supervisor/internal.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

/* A cubin runs within its own generation, and PTX on anything later; "sm_90a" only on sm_90. */
static bool suits(const struct gpu *gpu, const struct kernel *kernel, bool as_cubin) {
    char *suffix;
    uint32_t built = (uint32_t)strtoul(strchr(kernel->target.arch, '_') + 1, &suffix, 10);
    uint32_t own = gpu->info.capability;
    bool same_family = built / 10 == own / 10 || (!as_cubin && !*suffix);
    return (!as_cubin || kernel->cubin.size) && same_family &&
           (*suffix == 'a' ? built == own : built <= own);
}

static bool gpu_can_run(const struct gpu *gpu, const struct kernel *kernel, struct error *error) {
    if (!suits(gpu, kernel, false))
        return fail(error, KJIT_INVALID, "arch",
                    "the kernel was compiled for %s, and this device is sm_%u", kernel->target.arch,
                    gpu->info.capability);
    if (gpu->info.simulated && !kernel->host_code.size)
        return fail(error, KJIT_INVALID, "source", "%s",
                    kernel->sim_refusal ? kernel->sim_refusal
                                        : "the kernel was not compiled for sim");
    return true;
}

static struct blob image_of(const struct gpu *gpu, const struct kernel *kernel) {
    if (gpu->info.simulated)
        return kernel->host_code;
    return suits(gpu, kernel, true) ? kernel->cubin
                                    : (struct blob){kernel->ptx, strlen(kernel->ptx) + 1};
}

static void forget_module(struct resident *resident) {
    if (resident->module)
        HASH_DELETE(by_id, resident->gpu->residents_by_id, resident);
    resident->module = 0;
    resident->loaded = false;
}

static void destroy(struct resident *resident) {
    struct gpu *gpu = resident->gpu;
    if (resident->module && gpu->opened)
        process_order(gpu->executor, ORDER_UNLOAD, &resident->module, sizeof resident->module);
    forget_module(resident);
    DL_DELETE(gpu->unused_residents, resident);
    HASH_DEL(gpu->residents, resident);
    free(resident->failure);
    free(resident);
}

static void evict(struct gpu *gpu, uint64_t most) {
    while (gpu->unused_residents && HASH_COUNT(gpu->residents) > most)
        destroy(gpu->unused_residents);
}

struct resident *resident_acquire(struct gpu *gpu, const struct kernel *kernel) {
    struct resident *resident;
    unsigned hash;
    memcpy(&hash, &kernel->key, sizeof hash);
    HASH_FIND_BYHASHVALUE(hh, gpu->residents, &kernel->key, sizeof kernel->key, hash, resident);
    if (!resident) {
        resident = xcalloc(1, sizeof *resident);
        resident->key = kernel->key;
        resident->gpu = gpu;
        snprintf(resident->entry, sizeof resident->entry, "%s", kernel->spec.entry);
        HASH_ADD_BYHASHVALUE(hh, gpu->residents, key, sizeof resident->key, hash, resident);
        evict(gpu, gpu->supervisor->limits->modules);
    } else if (!resident->users) {
        DL_DELETE(gpu->unused_residents, resident);
    }
    resident->users++;
    return resident;
}

void resident_release(struct resident *resident) {
    if (!resident || --resident->users)
        return;
    struct gpu *gpu = resident->gpu;
    DL_APPEND(gpu->unused_residents, resident);
    if (resident->failure)
        destroy(resident);
    evict(gpu, gpu->supervisor->limits->modules);
}

static void order_load(struct resident *resident, const struct kernel *kernel) {
    struct gpu *gpu = resident->gpu;
    struct bytes *out = &gpu->executor->channel.outbox;
    struct blob image = image_of(gpu, kernel);
    resident->module = ++gpu->last_module;
    HASH_ADD(by_id, gpu->residents_by_id, module, sizeof resident->module, resident);
    struct load_order order = {image.size, resident->module, (uint32_t)kernel->variable_count,
                               kernel->prints};
    size_t start = frame_begin(out, ORDER_LOAD);
    bytes_append(out, &order, sizeof order);
    bytes_append(out, image.data, image.size);
    bytes_append(out, kernel->symbol, strlen(kernel->symbol) + 1);
    for (size_t i = 0; i < kernel->variable_count; i++)
        bytes_append(out, kernel->variables[i].symbol, strlen(kernel->variables[i].symbol) + 1);
    frame_end(out, start);
}

enum readiness resident_load(struct resident *resident, const struct kernel *kernel,
                             struct error *error) {
    if (resident->loaded)
        return READY;
    if (resident->failure) {
        error_copy(error, resident->failure);
        return REFUSED;
    }
    if (!resident->module && !gpu_can_run(resident->gpu, kernel, error))
        return REFUSED;
    if (!resident->module && resident->gpu->opened)
        order_load(resident, kernel);
    return WAITING;
}

void residents_loaded(struct gpu *gpu, const struct outcome_news *news) {
    struct resident *resident;
    uint32_t module = (uint32_t)news->subject;
    HASH_FIND(by_id, gpu->residents_by_id, &module, sizeof module, resident);
    if (!resident)
        return;
    resident->loaded = !news->error.kind;
    if (resident->loaded)
        return;
    unsigned driver = gpu->info.driver_version, nvrtc = gpu->supervisor->compiler_version;
    resident->failure = xcalloc(1, sizeof *resident->failure);
    error_copy(resident->failure, &news->error);
    if (!gpu->info.simulated)
        fail(resident->failure, news->error.kind, NULL,
             "%s; NVRTC is %u.%u, and the driver supports CUDA %u.%u", news->error.message,
             nvrtc / 1000, nvrtc % 1000 / 10, driver / 1000, driver % 1000 / 10);
    if (!resident->users)
        destroy(resident);
}

void residents_executor_lost(struct gpu *gpu) {
    while (gpu->residents_by_id)
        forget_module(gpu->residents_by_id);
}

void residents_stop(struct gpu *gpu) {
    evict(gpu, 0);
}
