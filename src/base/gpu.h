/* What a device allows, and the shape of one launch on it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define MAX_GPUS 16

struct gpu_info {
    char name[96];
    uint8_t uuid[16];
    uint32_t capability; /* 90 for sm_90 */
    uint32_t driver_version;
    uint32_t multiprocessors;
    uint32_t threads_per_block, threads_per_multiprocessor;
    uint32_t registers_per_multiprocessor;
    uint32_t shared_per_block; /* the opt-in limit, static use included */
    uint32_t shared_per_multiprocessor, shared_reserved_per_block;
    uint32_t max_block[3], max_grid[3];
    bool simulated;
    uint64_t memory_bytes;
};

#define CARVEOUT_DEFAULT (-1)

struct geometry {
    uint32_t grid[3], block[3];
    uint32_t cluster[3]; /* all 0 when the launch sets none */
    uint32_t shared_bytes;
    int32_t carveout; /* a percentage, or CARVEOUT_DEFAULT */
    uint32_t cooperative;
};

static inline uint64_t volume(const uint32_t extents[3]) {
    return (uint64_t)extents[0] * extents[1] * extents[2];
}
