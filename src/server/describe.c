/* The replies to `compile` and `inspect`: what a kernel takes, and how it would fill the device. */
#include "base/base64.h"
#include "base/json_write.h"
#include "job/geometry.h"
#include "server/methods.h"

#include <inttypes.h>

static void put_named(struct bytes *out, size_t index, const char *key, const char *name) {
    bytes_printf(out, "%s{\"%s\":", index ? "," : "", key);
    json_put_string(out, name);
}

static void put_shared(struct bytes *out, const struct launch *launch) {
    const struct spec *spec = &launch->kernel->spec;
    bytes_printf(out, ",\"shared\":{\"static_bytes\":%u,\"dynamic_bytes\":%u,\"arrays\":[",
                 launch->kernel->static_shared_bytes, launch->geometry.shared_bytes);
    for (size_t i = 0; i < spec->shared_count; i++) {
        const struct shared_array *array = &spec->shared[i];
        put_named(out, i, "name", array->name);
        bytes_printf(out, ",\"type\":\"%s\",\"offset\":%u,\"bytes\":%u,\"shape\":",
                     type_name(array->type), array->offset, array->bytes);
        json_put_shape(out, &array->shape);
        bytes_put(out, "}");
    }
    bytes_put(out, "]}");
}

static void put_kernel(struct bytes *out, const struct launch *launch) {
    const struct kernel *kernel = launch->kernel;
    bytes_printf(out, "\"kernel\":\"%s\",\"arch\":\"%s\",\"entry\":", kernel->key_hex,
                 kernel->target.arch);
    json_put_string(out, kernel->spec.entry);
    bytes_put(out, ",\"symbol\":");
    json_put_string(out, kernel->symbol);
    bytes_put(out, ",\"params\":[");
    for (size_t i = 0; i < kernel->param_count; i++) {
        put_named(out, i, "type", kernel->params[i].spelling);
        bytes_printf(out, ",\"size\":%u}", kernel->params[i].size);
    }
    bytes_put(out, "],\"constants\":[");
    for (size_t i = 0, count = 0; i < kernel->variable_count; i++) {
        const struct variable *variable = &kernel->variables[i];
        if (variable->kind != VARIABLE_CONSTANT)
            continue;
        put_named(out, count++, "name", variable->name);
        bytes_printf(out, ",\"type\":\"%s\",\"bytes\":%" PRIu64 "}", type_name(variable->type),
                     variable->bytes);
    }
    bytes_printf(out, "],\"registers\":%u,\"spill_bytes\":%u,\"local_bytes\":%u", kernel->registers,
                 kernel->spill_bytes, kernel->local_bytes);
    put_shared(out, launch);
    bytes_put(out, ",\"log\":");
    json_put_string(out, kernel->log ? kernel->log : "");
}

void describe_compiled(const struct request *request, bool ptx, bool cubin, struct bytes *out) {
    const struct kernel *kernel = request->run.launches->kernel;
    bytes_printf(out, "{\"cache\":\"%s\",", cache_tier_name(request->tier));
    put_kernel(out, request->run.launches);
    run_put_warnings(request, out);
    if (ptx) {
        bytes_put(out, ",\"ptx\":");
        json_put_string(out, kernel->ptx);
    }
    if (cubin && kernel->cubin.size) {
        bytes_put(out, ",\"cubin\":\"");
        base64_put(out, kernel->cubin.data, kernel->cubin.size);
        bytes_put(out, "\"");
    }
    bytes_put(out, "}");
}

static void put_occupancy(struct bytes *out, const struct geometry *geometry,
                          const struct kernel *kernel, const struct gpu_info *gpu) {
    struct occupancy occupancy = occupancy_of(geometry, kernel, gpu);
    bytes_printf(out,
                 "\"blocks_per_sm\":%u,\"warps_per_sm\":%u,\"percent\":%.4g,\"limited_by\":\"%s\"}",
                 occupancy.blocks, occupancy.warps, occupancy.percent, occupancy.limited_by);
}

static void put_launch(struct bytes *out, const struct launch *launch, const struct gpu_info *gpu) {
    static const uint32_t blocks[] = {32, 64, 96, 128, 192, 256, 384, 512, 768, 1024};
    const struct kernel *kernel = launch->kernel;
    put_kernel(out, launch);
    bytes_printf(out, ",\"step\":%u,\"largest_block\":%u,\"launch\":", launch->step,
                 largest_block(kernel, gpu));
    geometry_put_json(out, &launch->geometry);
    bytes_put(out, ",\"occupancy\":{");
    put_occupancy(out, &launch->geometry, kernel, gpu);
    bytes_put(out, ",\"by_block\":[");
    for (size_t i = 0; i < COUNT_OF(blocks) && blocks[i] <= largest_block(kernel, gpu); i++) {
        struct geometry other = {.block = {blocks[i], 1, 1},
                                 .shared_bytes = launch->geometry.shared_bytes,
                                 .carveout = launch->geometry.carveout};
        bytes_printf(out, "%s{\"block\":%u,", i ? "," : "", blocks[i]);
        put_occupancy(out, &other, kernel, gpu);
    }
    bytes_put(out, "],\"by_carveout\":[");
    for (struct geometry other = {.carveout = 0}; other.carveout <= 100; other.carveout += 25) {
        other = (struct geometry){.block = {(uint32_t)volume(launch->geometry.block), 1, 1},
                                  .shared_bytes = launch->geometry.shared_bytes,
                                  .carveout = other.carveout};
        bytes_printf(out, "%s{\"carveout\":%d,", other.carveout ? "," : "", other.carveout);
        put_occupancy(out, &other, kernel, gpu);
    }
    bytes_put(out, "]");
}

void describe_inspected(const struct request *request, struct bytes *out) {
    const struct run *run = &request->run;
    bytes_printf(out, "{\"cache\":\"%s\",", cache_tier_name(request->tier));
    put_launch(out, run->launches, &request->gpu->info);
    run_put_warnings(request, out);
    bytes_put(out, ",");
    run_put_outputs(request, out);
    bytes_put(out, ",\"launches\":[");
    for (size_t i = 0; i < run->launch_count; i++) {
        bytes_put(out, i ? ",{" : "{");
        put_launch(out, &run->launches[i], &request->gpu->info);
        bytes_put(out, "}");
    }
    bytes_put(out, "]}");
}
