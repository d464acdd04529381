/* Which kernels each GPU has loaded: a bounded set, least recently used out first. */
#include "supervisor/internal.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#define MOST_FATAL_LOADS 5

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

static void forget_module(struct gpu_module *module) {
    if (module->id)
        HASH_DELETE(by_id, module->gpu->modules_by_id, module);
    module->id = 0;
    module->loaded = false;
}

static void destroy(struct gpu_module *module) {
    struct gpu *gpu = module->gpu;
    if (module->id && gpu->opened)
        channel_put(&gpu->executor->channel, ORDER_UNLOAD, &module->id, sizeof module->id);
    forget_module(module);
    DL_DELETE(gpu->unused_modules, module);
    HASH_DEL(gpu->modules, module);
    free(module->failure);
    free(module);
}

static void evict(struct gpu *gpu, uint64_t most) {
    while (gpu->unused_modules && HASH_COUNT(gpu->modules) > most)
        destroy(gpu->unused_modules); /* NOLINT(*.Malloc): destroy() unlinks it */
}

struct gpu_module *gpu_module_acquire(struct gpu *gpu, const struct kernel *kernel) {
    struct gpu_module *module;
    unsigned hash;
    memcpy(&hash, &kernel->key, sizeof hash);
    HASH_FIND_BYHASHVALUE(hh, gpu->modules, &kernel->key, sizeof kernel->key, hash, module);
    if (!module) {
        module = xcalloc(1, sizeof *module);
        module->key = kernel->key;
        module->gpu = gpu;
        snprintf(module->entry, sizeof module->entry, "%s", kernel->spec.entry);
        HASH_ADD_BYHASHVALUE(hh, gpu->modules, key, sizeof module->key, hash, module);
        evict(gpu, gpu->supervisor->limits->modules);
    } else if (!module->users) {
        DL_DELETE(gpu->unused_modules, module);
    }
    module->users++;
    return module;
}

void gpu_module_release(struct gpu_module *module) {
    if (!module || --module->users)
        return;
    struct gpu *gpu = module->gpu;
    DL_APPEND(gpu->unused_modules, module);
    if (module->failure)
        destroy(module);
    evict(gpu, gpu->supervisor->limits->modules);
}

static void order_load(struct gpu_module *module, const struct kernel *kernel) {
    struct gpu *gpu = module->gpu;
    struct bytes *out = &gpu->executor->channel.outbox;
    struct blob image = image_of(gpu, kernel);
    module->id = ++gpu->last_module;
    HASH_ADD(by_id, gpu->modules_by_id, id, sizeof module->id, module);
    struct load_order order = {image.size, module->id, (uint32_t)kernel->variable_count,
                               kernel->prints, strstr(kernel->ptx, ".extern .func")};
    size_t start = frame_begin(out, ORDER_LOAD);
    bytes_append(out, &order, sizeof order);
    bytes_append(out, image.data, image.size);
    bytes_append(out, kernel->symbol, strlen(kernel->symbol) + 1);
    for (size_t i = 0; i < kernel->variable_count; i++)
        bytes_append(out, kernel->variables[i].symbol, strlen(kernel->variables[i].symbol) + 1);
    frame_end(out, start);
}

enum readiness gpu_module_load(struct gpu_module *module, const struct kernel *kernel,
                               struct error *error) {
    if (module->loaded)
        return READY;
    if (module->failure) {
        error_copy(error, module->failure);
        return REFUSED;
    }
    if (!module->id && !gpu_can_run(module->gpu, kernel, error))
        return REFUSED;
    if (!module->id && module->gpu->opened)
        order_load(module, kernel);
    return WAITING;
}

void gpu_modules_loaded(struct gpu *gpu, const struct outcome_news *news) {
    struct gpu_module *module;
    uint32_t id = (uint32_t)news->subject;
    HASH_FIND(by_id, gpu->modules_by_id, &id, sizeof id, module);
    if (!module)
        return;
    module->loaded = !news->error.kind;
    if (module->loaded)
        return;
    unsigned driver = gpu->info.driver_version, nvrtc = gpu->supervisor->compiler_version;
    module->failure = xcalloc(1, sizeof *module->failure);
    error_copy(module->failure, &news->error);
    if (!gpu->info.simulated)
        fail(module->failure, news->error.kind, NULL,
             "%s; NVRTC is %u.%u, and the driver supports CUDA %u.%u", news->error.message,
             nvrtc / 1000, nvrtc % 1000 / 10, driver / 1000, driver % 1000 / 10);
    if (!module->users)
        destroy(module);
}

void gpu_modules_executor_lost(struct gpu *gpu) {
    const struct executor_process *lost = gpu->dying;
    bool unexplained = lost && !lost->fault.kind && !lost->timeouts.size;
    for (struct gpu_module *module; (module = gpu->modules_by_id); forget_module(module)) {
        if (module->loaded || module->failure || !module->users || !unexplained ||
            ++module->fatal_loads < MOST_FATAL_LOADS)
            continue;
        module->failure = xcalloc(1, sizeof *module->failure);
        fail(module->failure, KJIT_KERNEL_FAULT, NULL,
             "the executor died %d times while it loaded kernel %s", MOST_FATAL_LOADS,
             module->entry);
    }
}

void gpu_modules_stop(struct gpu *gpu) {
    evict(gpu, 0);
}
