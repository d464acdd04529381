/* The reply to `run`. It is written for every job, so it stays clear of printf. */
#include "base/base64.h"
#include "base/json_write.h"
#include "server/methods.h"

#include <string.h>

static void put_extents(struct bytes *out, const char *opening, const uint32_t extents[3]) {
    char text[64], *next = stpcpy(text, opening);
    for (int axis = 0; axis < 3; axis++) {
        next += format_u64(extents[axis], next);
        *next++ = axis < 2 ? ',' : ']';
    }
    bytes_append(out, text, (size_t)(next - text));
}

void geometry_put_json(struct bytes *out, const struct geometry *geometry) {
    put_extents(out, "{\"grid\":[", geometry->grid);
    put_extents(out, ",\"block\":[", geometry->block);
    if (geometry->cluster[0])
        put_extents(out, ",\"cluster\":[", geometry->cluster);
    bytes_put(out, geometry->cooperative ? ",\"cooperative\":true,\"shared_bytes\":"
                                         : ",\"shared_bytes\":");
    bytes_put_u64(out, geometry->shared_bytes);
    if (geometry->carveout == CARVEOUT_DEFAULT) {
        bytes_put(out, ",\"carveout\":\"default\"}");
        return;
    }
    bytes_put(out, ",\"carveout\":");
    bytes_put_u64(out, (uint64_t)geometry->carveout);
    bytes_put(out, "}");
}

void run_put_array(const struct request *request, const struct placement *placement,
                   struct bytes *out) {
    const struct array *array = &placement->operand->value.array;
    bytes_put(out, "{");
    json_put_form(out, array->type, &array->shape);
    if (array->out && request->run.staging) {
        const char *elements = request->run.staging + placement->staging_offset;
        bytes_put(out, request->base64 ? ",\"base64\":\"" : ",\"data\":");
        if (request->base64)
            base64_put(out, elements, placement->size);
        else
            json_put_elements(out, array->type, elements, shape_count(&array->shape));
        bytes_put(out, request->base64 ? "\"" : "");
    }
    bytes_put(out, "}");
}

void run_put_outputs(const struct request *request, struct bytes *out) {
    size_t count = 0;
    bytes_put(out, "\"outputs\":{");
    for (const struct placement *placement = request->run.placements; placement;
         placement = placement->next) {
        if (!placement->operand->value.array.out)
            continue;
        bytes_put(out, count++ ? "," : "");
        json_put_string(out, placement->operand->value.array.out);
        bytes_put(out, ":");
        run_put_array(request, placement, out);
    }
    bytes_put(out, "}");
}

static void put_warning(struct bytes *out, size_t *count, const char *warning) {
    bytes_put(out, (*count)++ ? "," : ",\"warnings\":[");
    json_put_string(out, warning);
}

void run_put_warnings(const struct request *request, struct bytes *out) {
    const struct launch *launches = request->run.launches;
    size_t count = 0;
    for (size_t i = 0; i < request->run.launch_count; i++) {
        const char *const *warning = launches[i].kernel->warnings;
        for (size_t earlier = 0; warning && *warning && earlier < i; earlier++)
            warning = launches[earlier].kernel == launches[i].kernel ? NULL : warning;
        for (; warning && *warning; warning++)
            put_warning(out, &count, *warning);
    }
    if (request->printed_more)
        put_warning(out, &count,
                    "stdout was cut: the kernel printed more than limits.stdout_bytes, and some of "
                    "that is left out");
    if (request->job->tuned && !request->job->tuning_found)
        put_warning(
            out, &count,
            "this job has not been tuned on this model of GPU, so it ran with its own settings");
    if (count)
        bytes_put(out, "]");
}

void run_put_details(const struct request *request, struct bytes *out) {
    const struct launch *first = request->run.launches;
    bytes_put(out, "\"cache\":\"");
    bytes_put(out, cache_tier_name(request->tier));
    bytes_put(out, "\"");
    if (request->run.launch_count) {
        bytes_put(out, ",\"kernel\":\"");
        bytes_append(out, first->kernel->key_hex, DIGEST_HEX_SIZE - 1);
        bytes_put(out, "\",\"launch\":");
        geometry_put_json(out, &first->geometry);
    }
    run_put_warnings(request, out);
    if (request->printed.size) {
        bytes_put(out, ",\"stdout\":");
        json_put_text(out, request->printed.data, request->printed.size);
    }
    if (request->step_us) {
        bytes_put(out, request->job->has_steps ? ",\"gpu_us\":[" : ",\"gpu_us\":");
        for (uint32_t step = 0; step < request->job->step_count; step++)
            bytes_printf(out, "%s%.3f", step ? "," : "", request->step_us[step]);
        bytes_put(out, request->job->has_steps ? "]" : "");
    }
    bytes_put(out, "}");
}

void run_put_result(const struct request *request, struct bytes *out) {
    bytes_put(out, "{");
    run_put_outputs(request, out);
    bytes_put(out, ",");
    run_put_details(request, out);
}
