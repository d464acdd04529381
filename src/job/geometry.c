#include "job/geometry.h"

#include <cuda_occupancy.h>
#include <inttypes.h>
#include <string.h>

#define WARP 32
#define LARGEST_CLUSTER 8
#define FIRST_CLUSTER_CAPABILITY 90

static const char axes[] = "xyz";

static bool parse_extents(const cJSON *node, uint64_t low, uint64_t high, uint64_t extents[3],
                          struct error *error) {
    extents[1] = extents[2] = 1;
    if (!cJSON_IsArray(node))
        return json_as_u64(node, low, high, &extents[0], error) || fail_at(error, node->string);
    if (!node->child || cJSON_GetArraySize(node) > 3)
        return fail(error, KJIT_INVALID, node->string, "expected one to three numbers, x first");
    for (const cJSON *item = node->child; item; item = item->next)
        if (!json_as_u64(item, low, high, extents++, error))
            return fail_at(error, node->string);
    return true;
}

/* Reads an extent for each axis; with `per`, a total that is rounded up to those units. */
static bool parse_dimensions(const cJSON *node, uint64_t low, const uint32_t per[3],
                             uint32_t dimensions[3], struct error *error) {
    uint64_t extents[3] = {0};
    if (node && !parse_extents(node, low, per ? SHAPE_MAX_COUNT : INT32_MAX, extents, error))
        return false;
    for (int axis = 0; node && axis < 3; axis++) {
        uint64_t extent = per ? divide_up(extents[axis], per[axis]) : extents[axis];
        if (extent > INT32_MAX)
            return fail(error, KJIT_LIMIT, node->string,
                        "that takes %" PRIu64 " blocks in %c, and a grid has at most %d", extent,
                        axes[axis], INT32_MAX);
        dimensions[axis] = (uint32_t)extent;
    }
    return true;
}

static bool parse_carveout(const cJSON *node, int32_t *carveout, struct error *error) {
    const char *word = cJSON_IsString(node) ? node->valuestring : "";
    uint64_t percent;
    if (!node || strcmp(word, "default") == 0)
        *carveout = CARVEOUT_DEFAULT;
    else if (strcmp(word, "shared") == 0 || strcmp(word, "l1") == 0)
        *carveout = word[0] == 's' ? 100 : 0;
    else if (json_as_u64(node, 0, 100, &percent, error))
        *carveout = (int32_t)percent;
    else
        return fail(error, KJIT_INVALID, "carveout",
                    "a carveout is a whole percentage, \"shared\", \"l1\" or \"default\"");
    return true;
}

static const cJSON *holder_of(const char *key, const cJSON *object, const cJSON *inherited) {
    return json_get(object, key) ? object : inherited;
}

bool geometry_parse(const cJSON *object, const cJSON *inherited, struct geometry *geometry,
                    struct error *error) {
#define SETTING(key) json_get(holder_of(key, object, inherited), key)
    const cJSON *sized =
        json_get(object, "threads") ? object : holder_of("grid", object, inherited);
    const cJSON *grid = json_get(sized, "grid"), *threads = json_get(sized, "threads");
    bool cooperative = false;
    if (!parse_dimensions(SETTING("block"), 1, NULL, geometry->block, error) ||
        !parse_dimensions(SETTING("cluster"), 1, NULL, geometry->cluster, error) ||
        !parse_carveout(SETTING("carveout"), &geometry->carveout, error) ||
        !json_get_bool(holder_of("cooperative", object, inherited), "cooperative", &cooperative,
                       error))
        return false;
#undef SETTING
    geometry->cooperative = cooperative;
    if (grid && threads)
        return fail(error, KJIT_INVALID, "threads", "give \"grid\" or \"threads\", not both");
    if (threads && !geometry->block[0])
        return fail(error, KJIT_INVALID, "block", "\"threads\" needs a \"block\" to be divided by");
    return parse_dimensions(grid, 0, NULL, geometry->grid, error) &&
           parse_dimensions(threads, 0, geometry->block, geometry->grid, error);
}

uint32_t compiled_shared_bytes(const struct kernel *kernel) {
    const struct spec *spec = &kernel->spec;
    return spec->specialize_shared || spec->shared_count ? spec->shared_bytes : 0;
}

uint32_t largest_block(const struct kernel *kernel, const struct gpu_info *gpu) {
    /* Each quarter of a multiprocessor gives registers to whole warps, 256 at a time. */
    uint64_t per_warp = round_up(max_u64(kernel->registers, 1) * WARP, 256);
    uint64_t threads = gpu->registers_per_multiprocessor / 4 / per_warp * 4 * WARP;
    threads = min_u64(threads, gpu->threads_per_block);
    return (uint32_t)(kernel->max_threads ? min_u64(threads, kernel->max_threads) : threads);
}

struct occupancy occupancy_of(const struct geometry *geometry, const struct kernel *kernel,
                              const struct gpu_info *gpu) {
    cudaOccDeviceProp device = {.computeMajor = (int)gpu->capability / 10,
                                .computeMinor = (int)gpu->capability % 10,
                                .maxThreadsPerBlock = (int)gpu->threads_per_block,
                                .maxThreadsPerMultiprocessor = (int)gpu->threads_per_multiprocessor,
                                .regsPerBlock = (int)gpu->registers_per_multiprocessor,
                                .regsPerMultiprocessor = (int)gpu->registers_per_multiprocessor,
                                .warpSize = WARP,
                                .sharedMemPerBlock = 48 * KIB,
                                .sharedMemPerMultiprocessor = gpu->shared_per_multiprocessor,
                                .numSms = (int)gpu->multiprocessors,
                                .sharedMemPerBlockOptin = gpu->shared_per_block,
                                .reservedSharedMemPerBlock = gpu->shared_reserved_per_block};
    cudaOccFuncAttributes function = {.maxThreadsPerBlock = (int)largest_block(kernel, gpu),
                                      .numRegs = (int)kernel->registers,
                                      .sharedSizeBytes = kernel->static_shared_bytes,
                                      .shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN,
                                      .maxDynamicSharedSizeBytes =
                                          gpu->shared_per_block - kernel->static_shared_bytes,
                                      .numBlockBarriers = 1};
    cudaOccDeviceState state = {.carveoutConfig = geometry->carveout};
    cudaOccResult result = {0};
    uint32_t threads = (uint32_t)volume(geometry->block);
    if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &device, &function, &state, (int)threads,
                                                geometry->shared_bytes) != CUDA_OCC_SUCCESS)
        return (struct occupancy){.limited_by = "unknown"};

    struct occupancy occupancy = {.blocks = (uint32_t)result.activeBlocksPerMultiprocessor};
    occupancy.warps = occupancy.blocks * (uint32_t)divide_up(threads, WARP);
    occupancy.percent = 100.0 * occupancy.warps * WARP / gpu->threads_per_multiprocessor;
    occupancy.limited_by = result.limitingFactors & OCC_LIMIT_WARPS           ? "warps"
                           : result.limitingFactors & OCC_LIMIT_REGISTERS     ? "registers"
                           : result.limitingFactors & OCC_LIMIT_SHARED_MEMORY ? "shared memory"
                                                                              : "blocks";
    return occupancy;
}

static bool check_extents(const char *field, const uint32_t extents[3], const uint32_t most[3],
                          struct error *error) {
    for (int axis = 0; axis < 3; axis++)
        if (extents[axis] > most[axis])
            return fail(error, KJIT_LIMIT, field, "the %s is %u in %c, and this device allows %u",
                        field, extents[axis], axes[axis], most[axis]);
    return true;
}

static bool check_block(const struct geometry *geometry, const struct kernel *kernel,
                        const struct gpu_info *gpu, struct error *error) {
    if (!check_extents("block", geometry->block, gpu->max_block, error))
        return false;
    uint64_t threads = volume(geometry->block);
    uint32_t largest = largest_block(kernel, gpu);
    if (threads <= largest)
        return true;
    if (largest == kernel->max_threads)
        fail(error, KJIT_LIMIT, "block", "the kernel's __launch_bounds__");
    else if (largest == gpu->threads_per_block)
        fail(error, KJIT_LIMIT, "block", "this device");
    else
        fail(error, KJIT_LIMIT, "block", "a kernel with %u registers a thread", kernel->registers);
    return fail(error, KJIT_LIMIT, "block",
                "a block of %" PRIu64 " threads is too large for %s; the largest that fits is %u",
                threads, error->message, largest);
}

static bool check_shared(const struct geometry *geometry, const struct kernel *kernel,
                         const struct gpu_info *gpu, struct error *error) {
    uint64_t needed = (uint64_t)geometry->shared_bytes + kernel->static_shared_bytes;
    const char *field = kernel->spec.shared_count ? "shared" : "shared_bytes";
    if (needed > gpu->shared_per_block)
        return fail(
            error, KJIT_LIMIT, field,
            "the kernel needs %" PRIu64 " bytes of shared memory a block (%u dynamic and %u "
            "static), and this device allows %u; use a smaller tile or type",
            needed, geometry->shared_bytes, kernel->static_shared_bytes, gpu->shared_per_block);
    if (geometry->shared_bytes < compiled_shared_bytes(kernel))
        return fail(error, KJIT_INVALID, "shared_bytes",
                    "the kernel was compiled for %u bytes of shared memory",
                    compiled_shared_bytes(kernel));
    if (kernel->uses_dynamic_shared && !geometry->shared_bytes && volume(geometry->grid))
        return fail(error, KJIT_INVALID, field,
                    "the kernel uses dynamic shared memory, but the job gives it none; set "
                    "\"shared_bytes\", or name its arrays in \"shared\"");
    return true;
}

static bool check_cluster(const struct geometry *geometry, const struct kernel *kernel,
                          const struct gpu_info *gpu, struct error *error) {
    const uint32_t *cluster = kernel->cluster[0] ? kernel->cluster : geometry->cluster;
    if (!cluster[0])
        return true;
    if (geometry->cluster[0] && memcmp(cluster, geometry->cluster, sizeof kernel->cluster) != 0)
        return fail(error, KJIT_INVALID, "cluster", "the kernel's __cluster_dims__ are %u, %u, %u",
                    cluster[0], cluster[1], cluster[2]);
    if (gpu->capability < FIRST_CLUSTER_CAPABILITY)
        return fail(error, KJIT_INVALID, "cluster", "clusters need sm_90, and this device is sm_%u",
                    gpu->capability);
    if ((double)cluster[0] * cluster[1] * cluster[2] > LARGEST_CLUSTER)
        return fail(error, KJIT_LIMIT, "cluster", "a cluster has at most %d blocks",
                    LARGEST_CLUSTER);
    for (int axis = 0; axis < 3; axis++)
        if (geometry->grid[axis] % max_u64(cluster[axis], 1))
            return fail(error, KJIT_INVALID, "cluster",
                        "the grid is %u in %c, which is not a multiple of the cluster's %u",
                        geometry->grid[axis], axes[axis], cluster[axis]);
    return true;
}

bool geometry_check(const struct geometry *geometry, const struct kernel *kernel,
                    const struct gpu_info *gpu, struct error *error) {
    if (!check_block(geometry, kernel, gpu, error) ||
        !check_extents("grid", geometry->grid, gpu->max_grid, error) ||
        !check_shared(geometry, kernel, gpu, error) || !check_cluster(geometry, kernel, gpu, error))
        return false;
    if (!geometry->cooperative)
        return true;
    uint64_t resident = (uint64_t)occupancy_of(geometry, kernel, gpu).blocks * gpu->multiprocessors;
    return volume(geometry->grid) <= resident ||
           fail(error, KJIT_LIMIT, "grid",
                "a cooperative launch needs all of its %" PRIu64 " blocks on the device at once, "
                "and %" PRIu64 " fit",
                volume(geometry->grid), resident);
}
