#include "job/plan.h"

#include "job/arguments.h"
#include "job/run.h"

#include <string.h>

/* From here on, overlapping a copy with kernels gains more than the hand-over between streams
 * costs. */
#define BULK_BYTES MIB

_Static_assert(sizeof(struct geometry) % 8 == 0, "parameters follow it, aligned");

struct writer {
    struct bytes *out;
    const struct run *run;
    struct plan plan;
    size_t start;
    size_t last_op; /* its offset in `out`, or 0 at the start of a section */
    bool in_body;
};

static struct plan_op *last_op(const struct writer *writer) {
    return (struct plan_op *)(writer->out->data + writer->last_op);
}

static void note_in_routine(struct writer *writer, uint64_t word) {
    writer->plan.routine = hash_mix(writer->plan.routine, word);
}

/* Returns the `extra` bytes after the op. */
static char *put_op(struct writer *writer, struct plan_op op, size_t extra) {
    op.size = (uint16_t)(sizeof op + round_up(extra, 8));
    writer->last_op = writer->out->size;
    char *record = bytes_extend(writer->out, op.size);
    memset(record + op.size - 8, 0, 8); /* a graph compares its ops byte for byte */
    memcpy(record, &op, sizeof op);
    if (writer->in_body) {
        writer->plan.body_ops++;
        note_in_routine(writer, (uint64_t)op.module << 8 | op.kind);
        note_in_routine(writer, op.bytes);
    }
    return record + sizeof op;
}

static void put_copy(struct writer *writer, uint64_t to, uint64_t from, uint64_t bytes) {
    struct plan_op *last = writer->last_op ? last_op(writer) : NULL;
    if (last && last->kind == PLAN_COPY && last->to + last->bytes == to &&
        last->from + last->bytes == from)
        last->bytes += bytes;
    else if (bytes)
        put_op(writer, (struct plan_op){PLAN_COPY, .to = to, .from = from, .bytes = bytes}, 0);
}

static void put_zero(struct writer *writer, uint64_t to, uint64_t bytes) {
    if (bytes)
        put_op(writer, (struct plan_op){PLAN_ZERO, .to = to, .bytes = bytes}, 0);
}

static uint64_t staging_address(const struct run *run, const struct placement *placement) {
    return run->staging_address + placement->staging_offset;
}

static uint64_t home_address(const struct run *run, const struct placement *placement) {
    switch (placement->home) {
    case HOME_STAGING: return staging_address(run, placement);
    case HOME_SCRATCH: return run->scratch_address + placement->device_offset;
    case HOME_CLEAN: return run->clean_address + placement->device_offset;
    default: return placement->operand->from_address;
    }
}

static uint64_t guard_address(const struct run *run, const struct placement *placement) {
    return run->staging_address + guard_offset(placement);
}

static bool is_bulk(const struct placement *placement) {
    return placement->home == HOME_SCRATCH && placement->size >= BULK_BYTES;
}

/* Gives scratch memory its first contents, and its guard. */
static void put_fill(struct writer *writer, const struct placement *placement, bool bulk) {
    const struct operand *operand = placement->operand;
    enum array_source source = operand->value.array.source;
    uint64_t home = home_address(writer->run, placement);
    if (source == ARRAY_ZEROS && !bulk && operand->role == OPERAND_GIVEN)
        put_zero(writer, home, placement->size);
    if (bulk != is_bulk(placement))
        return;
    if (source == ARRAY_LIST || source == ARRAY_BYTES) {
        put_copy(writer, home, staging_address(writer->run, placement), placement->span);
        return;
    }
    if (source == ARRAY_HOST)
        put_copy(writer, home, operand->from_address, placement->size);
    if (placement->guarded)
        put_copy(writer, home + placement->size, guard_address(writer->run, placement),
                 GUARD_BYTES);
}

static void put_results(struct writer *writer, const struct placement *placement) {
    const struct operand *operand = placement->operand;
    const struct run *run = writer->run;
    uint64_t home = home_address(run, placement);
    if (operand->into_address && placement->home == HOME_NONE)
        put_zero(writer, operand->into_address, placement->size);
    else if (operand->into_address)
        put_copy(writer, operand->into_address, home, placement->size);
    if (placement->home == HOME_STAGING)
        return;
    if (operand->value.array.out)
        put_copy(writer, staging_address(run, placement), home,
                 placement->home == HOME_SCRATCH ? placement->span : placement->size);
    else if (placement->guarded)
        put_copy(writer, guard_address(run, placement), home + placement->size, GUARD_BYTES);
}

static void put_transfers(struct writer *writer, bool inward, bool bulk) {
    for (const struct placement *placement = writer->run->placements; placement;
         placement = placement->next) {
        if (inward && placement->home == HOME_SCRATCH)
            put_fill(writer, placement, bulk);
        else if (!inward && bulk == is_bulk(placement))
            put_results(writer, placement);
    }
}

static void put_sets(struct writer *writer, const struct launch *launch,
                     const struct named_operand *values, uint32_t count, bool shared_init) {
    for (uint32_t i = 0; i < count; i++) {
        const struct placement *placement = values[i].operand->placement;
        struct plan_op op = {PLAN_SET_VARIABLE, .module = launch->module,
                             .to = variable_index(launch->kernel, values[i].name, shared_init),
                             .from = home_address(writer->run, placement),
                             .bytes = placement->size};
        if (op.bytes)
            put_op(writer, op, 0);
    }
}

static void put_reset(struct writer *writer, const struct launch *launch, uint32_t variable) {
    put_op(writer, (struct plan_op){PLAN_RESET_VARIABLE, .module = launch->module, .to = variable},
           0);
}

static bool sets_whole(const struct launch *launch, const struct variable *variable) {
    for (uint32_t i = 0; i < launch->constant_count; i++)
        if (strcmp(launch->constants[i].name, variable->name) == 0)
            return launch->constants[i].operand->placement->size == variable->bytes;
    return false;
}

/* A user's kernel has its constants put back after use, so a launch that sets none has nothing to
 * do. A template sets its own every time and leaves them, and a key may name a template's kernel.
 */
static void put_variables(struct writer *writer, const struct launch *launch) {
    const struct kernel *kernel = launch->kernel;
    for (uint32_t i = 0;
         i < kernel->variable_count && (launch->from_template || !launch->spec->source); i++)
        if (kernel->variables[i].kind == VARIABLE_CONSTANT &&
            !sets_whole(launch, &kernel->variables[i]))
            put_reset(writer, launch, i);
    put_sets(writer, launch, launch->constants, launch->constant_count, false);
    put_sets(writer, launch, launch->inits, launch->init_count, true);
}

static void put_constants_back(struct writer *writer, const struct launch *launch) {
    for (uint32_t i = 0; i < launch->constant_count && !launch->from_template; i++)
        put_reset(writer, launch, variable_index(launch->kernel, launch->constants[i].name, false));
}

static size_t launches_of_module(const struct run *run, uint32_t module, size_t before) {
    size_t count = 0;
    for (size_t i = 0; i < before; i++)
        count += run->launches[i].module == module;
    return count;
}

static bool any_written(const struct named_operand *values, uint32_t count) {
    for (uint32_t i = 0; i < count; i++) {
        const struct placement *placement = values[i].operand->placement;
        if (placement->launches || placement->operand->value.array.source == ARRAY_BUFFER)
            return true;
    }
    return false;
}

/* Whether the launch's variables can be set once, outside the body that repeats. */
static bool sets_once(const struct run *run, const struct launch *launch) {
    return launch->kernel->variable_count &&
           launches_of_module(run, launch->module, run->launch_count) == 1 &&
           !any_written(launch->constants, launch->constant_count) &&
           !any_written(launch->inits, launch->init_count);
}

static void put_prologue(struct writer *writer, bool clear_clean_area) {
    const struct run *run = writer->run;
    if (clear_clean_area)
        put_zero(writer, run->clean_address, CLEAN_AREA_BYTES);
    put_transfers(writer, true, false);
    for (size_t i = 0; i < run->launch_count; i++) {
        const struct launch *launch = &run->launches[i];
        const struct kernel *kernel = launch->kernel;
        writer->plan.prints |= kernel->prints;
        writer->plan.has_variables |= kernel->variable_count != 0;
        if (!kernel->variable_count || launches_of_module(run, launch->module, i))
            continue;
        for (uint32_t variable = 0; variable < kernel->variable_count; variable++)
            if (kernel->variables[variable].kind == VARIABLE_DEVICE)
                put_reset(writer, launch, variable);
        if (sets_once(run, launch))
            put_variables(writer, launch);
    }
}

static void put_launch(struct writer *writer, const struct launch *launch) {
    const struct kernel *kernel = launch->kernel;
    struct plan_op op = {PLAN_LAUNCH, .module = launch->module, .bytes = kernel->param_bytes};
    char *geometry = put_op(writer, op, sizeof launch->geometry + op.bytes);
    char *params = mempcpy(geometry, &launch->geometry, sizeof launch->geometry);
    memcpy(params, launch->params, op.bytes);
    writer->plan.most_blocks = max_u64(writer->plan.most_blocks, volume(launch->geometry.grid));
    for (uint32_t i = 0; i < launch->arg_count; i++) {
        const struct placement *placement = launch->args[i]->placement;
        if (placement && kernel->params[i].kind == PARAM_POINTER) {
            uint64_t address = home_address(writer->run, placement);
            memcpy(params + kernel->params[i].offset, &address, sizeof address);
        }
    }
    for (size_t at = 0; at < sizeof launch->geometry; at += sizeof(uint64_t)) {
        uint64_t word;
        memcpy(&word, geometry + at, sizeof word);
        note_in_routine(writer, word);
    }
}

static void put_body(struct writer *writer) {
    const struct run *run = writer->run;
    const struct launch *launch = run->launches, *end = launch + run->launch_count;
    writer->in_body = true;
    for (uint32_t step = 0; step < writer->plan.step_count; step++) {
        uint32_t ops_before = writer->plan.body_ops;
        for (; launch < end && launch->step == step; launch++) {
            bool sets_here = launch->kernel->variable_count && !sets_once(run, launch);
            for (uint32_t i = 0; i < launch->cleared_count; i++)
                put_zero(writer, home_address(run, launch->cleared[i]->placement),
                         launch->cleared[i]->placement->size);
            if (sets_here)
                put_variables(writer, launch);
            if (volume(launch->geometry.grid))
                put_launch(writer, launch);
            if (sets_here)
                put_constants_back(writer, launch);
        }
        /* An empty step still has its time reported. */
        if (writer->plan.body_ops == ops_before)
            put_op(writer, (struct plan_op){.kind = PLAN_ZERO}, 0);
        last_op(writer)->ends_step = true;
    }
    writer->in_body = false;
}

static void put_epilogue(struct writer *writer) {
    const struct run *run = writer->run;
    put_transfers(writer, false, false);
    for (size_t i = 0; i < run->launch_count; i++)
        if (sets_once(run, &run->launches[i]))
            put_constants_back(writer, &run->launches[i]);
}

static void end_section(struct writer *writer, enum plan_section section) {
    writer->plan.section_end[section] = (uint32_t)(writer->out->size - writer->start);
    writer->last_op = 0;
}

void plan_write(struct bytes *out, const struct run *run, const struct plan *head,
                bool clear_clean_area) {
    struct writer writer = {.out = out, .run = run, .plan = *head, .start = out->size};
    writer.plan.repeat = run->job ? (uint32_t)run->job->repeat : 1;
    writer.plan.step_count = run->job ? run->job->step_count : 0;
    writer.plan.timed = run->job && run->job->timed;
    bytes_extend(out, sizeof writer.plan);
    put_transfers(&writer, true, true);
    end_section(&writer, PLAN_UPLOAD);
    put_prologue(&writer, clear_clean_area);
    end_section(&writer, PLAN_PROLOGUE);
    put_body(&writer);
    end_section(&writer, PLAN_BODY);
    put_epilogue(&writer);
    end_section(&writer, PLAN_EPILOGUE);
    put_transfers(&writer, false, true);
    end_section(&writer, PLAN_DOWNLOAD);
    memcpy(out->data + writer.start, &writer.plan, sizeof writer.plan);
}
