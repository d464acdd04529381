/* A kernel's shared object, loaded. */
#pragma once

#include "device/device.h"
#include "device/sim/headers/kjit_sim/abi.h"

/* Shared memory and the built-in indices are thread_local in a kernel's source, but never get
 * real thread-local storage: the module asks kjit_sim_host.locate for them. Static shared memory
 * has the offsets that the linker gave it, and what the module leaves undefined gets these. */
enum sim_slot {
    SLOT_THREAD_INDEX = 1 << 30,
    SLOT_BLOCK_INDEX,
    SLOT_BLOCK_EXTENTS,
    SLOT_GRID_EXTENTS,
    SLOT_DYNAMIC_SHARED,
};

struct device_module {
    void (*entry)(const void *params);
    uint64_t static_shared_bytes; /* a multiple of its alignment */
    uint64_t dynamic_shared_alignment;
    struct bytes image;
    void *library;
    _Atomic unsigned references;
};

struct device_module *sim_module_load(const void *image, size_t size,
                                      const struct kjit_sim_host *host, struct error *error);
void sim_module_release(struct device_module *module);

/* `symbol` is the variable's name in the PTX. */
bool sim_module_variable(struct device_module *module, const char *symbol, uint64_t *address,
                         uint64_t *bytes);
