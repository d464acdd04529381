/* From a job and its vars to launches. */
#include "job/run.h"

#include "job/geometry.h"

#include <string.h>

/* Clients mostly give vars in the job's own order, so the slot after the last is tried first. */
static bool find_var(const struct job *job, const char *name, uint32_t *slot) {
    const char *next = ++*slot < job->slot_count ? job->slots[*slot].var : NULL;
    return (next && strcmp(next, name) == 0) || job_find_var(job, name, slot);
}

static bool fail_unknown_var(struct run *run, const char *name, struct error *error) {
    const char **names = ARENA_NEW(&run->arena, const char *, run->job->var_count + 1),
               **next = names;
    for (uint32_t i = 0; i < run->job->slot_count; i++)
        if (run->job->slots[i].var)
            *next++ = run->job->slots[i].var;
    fail_unknown(error, KJIT_INVALID, name, "var", name, names);
    return fail_within(error, "vars");
}

bool run_take_vars(struct run *run, const struct job *job, const struct named_value *vars,
                   size_t var_count, struct error *error) {
    run->job = job;
    run->partial = !vars && job->var_count;
    run->operand_count = job->slot_count;
    run->operands = ARENA_NEW(&run->arena, struct operand, job->slot_count);
    for (uint32_t i = 0; i < job->slot_count; i++) {
        const struct slot *slot = &job->slots[i];
        run->operands[i].field = slot->field;
        run->operands[i].unbound = slot->var;
        if (!slot->var)
            run->operands[i].value = slot->value;
    }
    for (uint32_t i = 0, slot = UINT32_MAX; i < var_count; i++) {
        if (!find_var(job, vars[i].name, &slot))
            return fail_unknown_var(run, vars[i].name, error);
        if (!run->operands[slot].unbound)
            return fail(error, KJIT_INVALID, job->slots[slot].field, "this var is given twice");
        run->operands[slot].value = vars[i].value;
        run->operands[slot].unbound = false;
    }
    for (uint32_t i = 0; i < job->slot_count; i++) {
        const struct slot *slot = &job->slots[i];
        if (vars && run->operands[i].unbound)
            return fail(error, KJIT_INVALID, slot->field, "each run must give \"%s\" in \"vars\"",
                        slot->var);
        if (slot->out && vars && run->operands[i].value.kind != VALUE_ARRAY)
            return fail(error, KJIT_INVALID, slot->field, "only an array can be returned");
        if (slot->out)
            run->operands[i].value.array.out = slot->out;
    }
    return true;
}

static struct named_operand *named_operands(struct run *run, const struct slot_uses *list) {
    struct named_operand *named =
        list->count ? ARENA_NEW(&run->arena, struct named_operand, list->count) : NULL;
    for (uint32_t i = 0; i < list->count; i++)
        named[i] = (struct named_operand){list->uses[i].name, &run->operands[list->uses[i].slot]};
    return named;
}

static struct launch *add_launches(struct run *run, size_t count, size_t *capacity) {
    if (run->launch_count + count > *capacity) {
        *capacity = max_u64(2 * *capacity, run->launch_count + count + run->job->step_count - 1);
        struct launch *larger = ARENA_NEW(&run->arena, struct launch, *capacity);
        if (run->launch_count)
            memcpy(larger, run->launches, run->launch_count * sizeof *larger);
        run->launches = larger;
    }
    run->launch_count += count;
    return run->launches + run->launch_count - count;
}

static void expand_kernel(struct run *run, const struct step *step, struct launch *launch) {
    launch->spec = &step->spec;
    launch->kernel = kernel_retain(step->kernel);
    launch->geometry = step->geometry;
    /* A kernel named by its key brings its own size, unless the job gives another. */
    bool own_size = step->spec.source || step->spec.shared_bytes;
    launch->geometry.shared_bytes =
        own_size ? step->spec.shared_bytes : compiled_shared_bytes(step->kernel);
    launch->arg_count = step->args.count;
    launch->args = ARENA_NEW(&run->arena, struct operand *, step->args.count);
    for (uint32_t i = 0; i < step->args.count; i++)
        launch->args[i] = &run->operands[step->args.uses[i].slot];
    launch->constants = named_operands(run, &step->constants);
    launch->constant_count = step->constants.count;
    launch->inits = named_operands(run, &step->inits);
    launch->init_count = step->inits.count;
}

static bool expand_template(struct run *run, const struct step *step, const struct gpu_info *gpu,
                            struct launch **launches, size_t *count, struct error *error) {
    struct template_call call = {.template = step->template,
                                 .settings = &step->spec,
                                 .args = named_operands(run, &step->args),
                                 .arg_count = step->args.count,
                                 .block = step->geometry.block[0],
                                 .shared_bytes = step->geometry.shared_bytes,
                                 .carveout = step->geometry.carveout};
    /* Its launches depend on its arguments, so with one unbound there is nothing to check yet. */
    for (size_t i = 0; i < call.arg_count; i++)
        if (call.args[i].operand->unbound)
            return true;
    return template_expand(&call, gpu, &run->arena, launches, count, error);
}

bool run_expand(struct run *run, const struct gpu_info *gpu, struct error *error) {
    size_t capacity = 0;
    for (uint32_t index = 0; index < run->job->step_count; index++) {
        const struct step *step = &run->job->steps[index];
        if (!step->template) {
            struct launch *launch = add_launches(run, 1, &capacity);
            launch->step = index;
            expand_kernel(run, step, launch);
            continue;
        }
        struct launch *passes = NULL;
        size_t count = 0;
        if (!expand_template(run, step, gpu, &passes, &count, error))
            return job_fail_in_step(run->job, index, error);
        for (size_t i = 0; i < count; i++) {
            passes[i].step = index;
            passes[i].from_template = true;
            *add_launches(run, 1, &capacity) = passes[i];
        }
    }
    return true;
}
