/* The values that a manifest's names have in one job, starting with the job's arguments. */
#pragma once

#include "job/manifest.h"
#include "job/template.h"

struct binding {
    bool set;
    uint64_t number;         /* a size, a choice's index, a type, or an array's count */
    struct operand *operand; /* an array or a number; before it is set, what the job gave */
};

struct bindings {
    const struct template_call *call;
    const struct manifest *manifest;
    struct arena *arena;
    struct error *error;
    struct binding *of; /* by symbol */
};

/* Binds the built-in names and the arguments, and settles the input arrays. */
bool bindings_start(struct bindings *bindings, const struct gpu_info *gpu);

/* Gives the array `type`, or refuses one that has another. */
bool bindings_settle(struct bindings *bindings, symbol_id id, kjit_type type);

struct operand *bindings_new_number(struct bindings *bindings, symbol_id id, struct number number);
