/* A launch's shape: read from a job, and checked against the kernel and the device. */
#pragma once

#include "base/gpu.h"
#include "job/kernel.h"

#define GEOMETRY_KEYS "block", "grid", "threads", "carveout", "cluster", "cooperative"

/* Reads GEOMETRY_KEYS from `object`, or where it lacks one from `inherited`. What is not given
 * stays 0. */
bool geometry_parse(const cJSON *object, const cJSON *inherited, struct geometry *geometry,
                    struct error *error);

bool geometry_check(const struct geometry *geometry, const struct kernel *kernel,
                    const struct gpu_info *gpu, struct error *error);

/* The dynamic shared memory that is built into the kernel's code, or 0. */
uint32_t compiled_shared_bytes(const struct kernel *kernel);

/* The largest block that the kernel's registers and launch bounds allow. */
uint32_t largest_block(const struct kernel *kernel, const struct gpu_info *gpu);

struct occupancy {
    uint32_t blocks, warps; /* on one multiprocessor */
    double percent;
    const char *limited_by;
};

struct occupancy occupancy_of(const struct geometry *geometry, const struct kernel *kernel,
                              const struct gpu_info *gpu);
