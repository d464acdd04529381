/* Checks a run's launches, and decides where each of their arrays lives. */
#include "job/arguments.h"
#include "job/geometry.h"
#include "job/run.h"

#include <inttypes.h>
#include <string.h>

#define ARRAY_ALIGNMENT 256

/* Kernels reach host memory across the bus, which beats two copies only for a little traffic. */
#define MAPPED_BYTES (8 * KIB)
#define MAPPED_STREAMED_BYTES (64 * KIB)
#define MAPPED_THREADS 4096

static struct placement *place(struct run *run, struct operand *operand, uint32_t step,
                               unsigned access) {
    if (!operand->placement) {
        operand->placement = ARENA_NEW(&run->arena, struct placement, 1);
        operand->placement->operand = operand;
        operand->placement->step = step;
        *run->last_placement = operand->placement;
        run->last_placement = &operand->placement->next;
    }
    operand->placement->access |= access;
    return operand->placement;
}

static bool is_array(const struct operand *operand) {
    return !operand->unbound && operand->value.kind == VALUE_ARRAY;
}

static void place_operands_of(struct run *run, const struct launch *launch) {
    const struct geometry *geometry = &launch->geometry;
    bool light = volume(geometry->grid) <= MAPPED_THREADS / volume(geometry->block) &&
                 !launch->kernel->uses_global_atomics && !run->job->timed;
    /* A template fills its outputs whole; a user's kernel may read what it writes. */
    unsigned writing = launch->from_template ? ACCESS_WRITE : ACCESS_READ | ACCESS_WRITE;
    for (uint32_t i = 0; i < launch->arg_count; i++) {
        const struct param *param = &launch->kernel->params[i];
        struct operand *operand = launch->args[i];
        if (param->kind != PARAM_POINTER || !is_array(operand))
            continue;
        struct placement *placement =
            place(run, operand, launch->step, param->read_only ? ACCESS_READ : writing);
        placement->launches++;
        placement->needs_device |= !operand->streamed && (!light || placement->launches > 1);
    }
    for (uint32_t i = 0; i < launch->cleared_count; i++)
        place(run, launch->cleared[i], launch->step, ACCESS_WRITE)->needs_device = true;
    for (uint32_t i = 0; i < launch->constant_count; i++)
        if (is_array(launch->constants[i].operand))
            place(run, launch->constants[i].operand, launch->step, ACCESS_READ);
    for (uint32_t i = 0; i < launch->init_count; i++)
        if (is_array(launch->inits[i].operand))
            place(run, launch->inits[i].operand, launch->step, ACCESS_READ);
}

static bool check_launch(struct run *run, struct launch *launch, const struct gpu_info *gpu,
                         struct error *error) {
    if (!geometry_check(&launch->geometry, launch->kernel, gpu, error) ||
        !arguments_check(launch, &run->arena, error) ||
        !variables_check(launch, &run->arena, error))
        return false;
    place_operands_of(run, launch);
    return true;
}

static enum home choose_home(const struct run *run, const struct placement *placement) {
    const struct operand *operand = placement->operand;
    const struct array *array = &operand->value.array;
    if (operand->role == OPERAND_CLEAN)
        return HOME_CLEAN;
    if (array->source == ARRAY_BUFFER)
        return HOME_SOURCE;
    /* The driver would make the executor wait for a copy from host to host. */
    if (array->into.handle || (array->source == ARRAY_HOST && (array->out || placement->launches)))
        return HOME_SCRATCH;
    if (array->source == ARRAY_HOST)
        return HOME_SOURCE;
    if (!placement->launches)
        return array->source == ARRAY_ZEROS && operand->into_address ? HOME_NONE : HOME_STAGING;
    bool mappable = !placement->needs_device && run->job->repeat == 1;
    return mappable && placement->size <= (operand->streamed ? MAPPED_STREAMED_BYTES : MAPPED_BYTES)
               ? HOME_STAGING
               : HOME_SCRATCH;
}

static bool is_literal(const struct array *array) {
    return array->source == ARRAY_LIST || array->source == ARRAY_BYTES;
}

static void offer_room(struct run *run, struct placement *placement) {
    struct array *array = &placement->operand->value.array;
    if (!array->out || array->into.handle || placement->size < ROOM_OUTPUT_BYTES)
        return;
    uint64_t offset = run->room.wanted;
    run->room.wanted += round_up(placement->size, ARRAY_ALIGNMENT);
    if (run->room.wanted > run->room.bytes)
        return;
    placement->name_in_room = array->out;
    placement->operand->into_address = run->room.address + offset;
    array->into = (struct place){run->room.handle, offset};
    array->out = NULL;
}

static void lay_out(struct run *run, struct placement *placement, uint64_t *clean_bytes) {
    const struct operand *operand = placement->operand;
    const struct array *array = &operand->value.array;
    placement->size = array_size(array);
    run->output_count += array->out != NULL;
    offer_room(run, placement);
    placement->home = choose_home(run, placement);
    placement->staged = placement->home == HOME_STAGING || is_literal(array) || array->out;
    placement->guarded = (placement->home == HOME_STAGING || placement->home == HOME_SCRATCH) &&
                         placement->access & ACCESS_WRITE && (array->out || array->into.handle);
    uint64_t guard = placement->guarded ? GUARD_BYTES : 0;
    placement->span = round_up(max_u64(placement->size + guard, 1), ARRAY_ALIGNMENT);
    placement->staging_offset = run->staging_bytes;
    run->staging_bytes += placement->staged ? placement->span : guard;
    run->staged_input_bytes +=
        is_literal(array) || placement->home == HOME_STAGING ? placement->size : 0;
    if (placement->home == HOME_SCRATCH || placement->home == HOME_CLEAN) {
        uint64_t *used = placement->home == HOME_CLEAN ? clean_bytes : &run->scratch_bytes;
        placement->device_offset = *used;
        *used += placement->span;
    }
    run->uses_clean |= placement->home == HOME_CLEAN;
    run->guarded |= placement->guarded;
    run->output_bytes += array->out ? placement->size : 0;
}

#define MOST_OUTPUTS 1024

static const char *output_name(const struct placement *placement) {
    return placement->name_in_room ? placement->name_in_room : placement->operand->value.array.out;
}

static bool check_output_name(const struct run *run, const struct placement *placement,
                              struct error *error) {
    const char *name = output_name(placement);
    if (run->output_count > MOST_OUTPUTS)
        return fail(error, KJIT_LIMIT, NULL, "a job returns at most %d arrays", MOST_OUTPUTS);
    for (const struct placement *other = run->placements; name && other != placement;
         other = other->next)
        if (output_name(other) && strcmp(output_name(other), name) == 0)
            return fail(error, KJIT_INVALID, placement->operand->field,
                        "two outputs are called \"%.60s\"; name one with {\"out\": NAME}, or send "
                        "it to a temp or a buffer",
                        name);
    return true;
}

static bool lay_out_all(struct run *run, struct error *error) {
    uint64_t clean_bytes = 0;
    uint32_t step = 0;
    for (struct placement *placement = run->placements; placement; placement = placement->next) {
        clean_bytes = placement->step == step ? clean_bytes : 0;
        step = placement->step;
        lay_out(run, placement, &clean_bytes);
        if (clean_bytes > CLEAN_AREA_BYTES)
            return fail(error, KJIT_LIMIT, "template",
                        "a template's clean temps may take %" PRIu64 " bytes", CLEAN_AREA_BYTES);
        if (max_u64(run->staging_bytes, run->scratch_bytes) > SHAPE_MAX_COUNT * sizeof(double))
            return fail(error, KJIT_LIMIT, NULL, "the job's arrays are larger than any device");
        if (!check_output_name(run, placement, error))
            return job_fail_in_step(run->job, step, error);
    }
    return true;
}

bool run_check(struct run *run, const struct gpu_info *gpu, struct error *error) {
    run->last_placement = &run->placements;
    for (size_t i = 0; i < run->launch_count; i++)
        if (!check_launch(run, &run->launches[i], gpu, error))
            return job_fail_in_step(run->job, run->launches[i].step, error);
    /* What no launch takes may still be returned or copied. */
    for (size_t i = 0; i < run->operand_count && !run->partial; i++) {
        struct operand *operand = &run->operands[i];
        if (!is_array(operand) || operand->placement ||
            (!operand->value.array.out && !operand->into_address))
            continue;
        if (!array_settle(&operand->value.array, KJIT_UNTYPED, error))
            return fail_at(error, operand->field);
        place(run, operand, 0, operand->value.array.from.handle ? ACCESS_READ : 0);
    }
    return lay_out_all(run, error);
}

/* Neither a small number nor a likely float in any type. */
#define GUARD_WORD "\xa5\xf7\xc3\xfb\x9e\xd1\xf6\xff"
#define TIMES_4(text) text text text text
static const char guard_pattern[GUARD_BYTES + 1] = TIMES_4(TIMES_4(GUARD_WORD GUARD_WORD));

static bool stage_array(const struct run *run, const struct placement *placement,
                        struct error *error) {
    const struct array *array = &placement->operand->value.array;
    if (!run->staging) {
        struct bytes elements = {0};
        bool fits = array->source != ARRAY_LIST ||
                    array_store(array, bytes_extend(&elements, placement->size), error);
        bytes_free(&elements);
        return fits;
    }
    if (placement->guarded)
        memcpy(run->staging + guard_offset(placement), guard_pattern, GUARD_BYTES);
    return (placement->home != HOME_STAGING && !is_literal(array)) ||
           array_store(array, run->staging + placement->staging_offset, error);
}

bool run_stage(const struct run *run, struct error *error) {
    for (const struct placement *placement = run->placements; placement;
         placement = placement->next) {
        if (!stage_array(run, placement, error)) {
            fail_within(error, "%s",
                        placement->operand->field ? placement->operand->field : "args");
            return job_fail_in_step(run->job, placement->step, error);
        }
    }
    return true;
}

bool run_check_guards(const struct run *run, struct error *error) {
    for (const struct placement *placement = run->placements; placement;
         placement = placement->next) {
        if (!placement->guarded ||
            memcmp(run->staging + guard_offset(placement), guard_pattern, GUARD_BYTES) == 0)
            continue;
        const struct launch *launch = run->launches;
        while (launch->step != placement->step)
            launch++;
        fail(error, KJIT_KERNEL_FAULT, placement->operand->field,
             "kernel %s wrote past the end of this array of %" PRIu64
             " elements; check its index against the length",
             launch->kernel->spec.entry, shape_count(&placement->operand->value.array.shape));
        return job_fail_in_step(run->job, placement->step, error);
    }
    return true;
}
