/* What the executor is told to do for one run: checked, binary, and with every address filled in.
 */
#pragma once

#include "base/gpu.h"
#include "base/memory.h"

enum plan_section {
    PLAN_UPLOAD,   /* bulk copies to scratch memory, beside earlier jobs' kernels */
    PLAN_PROLOGUE, /* this and the next two run on the connection's own stream */
    PLAN_BODY,     /* `repeat` times */
    PLAN_EPILOGUE,
    PLAN_DOWNLOAD, /* bulk copies from scratch memory, beside later jobs' kernels */
    PLAN_SECTIONS,
};

enum plan_op_kind {
    PLAN_COPY,
    PLAN_ZERO,
    PLAN_SET_VARIABLE,   /* copies to the module's variable number `to` */
    PLAN_RESET_VARIABLE, /* gives it back the source's value */
    PLAN_LAUNCH,         /* followed by the geometry, and `bytes` of parameters */
};

struct plan_op {
    uint8_t kind;
    bool ends_step;
    uint16_t size; /* with what follows it */
    uint32_t module;
    uint64_t to, from, bytes;
};

/* Followed by the ops, section by section. */
struct plan {
    uint64_t sequence;    /* rises by device */
    uint64_t routine;     /* equal for bodies that differ only in arguments and addresses */
    uint64_t most_blocks; /* of any launch */
    uint32_t lane, lane_epoch;
    uint32_t repeat, timeout_ms;
    uint32_t body_ops, step_count;
    uint32_t section_end[PLAN_SECTIONS]; /* in bytes from the start of the plan */
    bool timed, prints, has_variables;
};

struct run;

/* Appends the plan of a staged run. `head` brings the fields that the run does not know. */
void plan_write(struct bytes *out, const struct run *run, const struct plan *head,
                bool clear_clean_area);

static inline uint32_t plan_section_start(const struct plan *plan, enum plan_section section) {
    return section ? plan->section_end[section - 1] : sizeof *plan;
}

static inline bool plan_has(const struct plan *plan, enum plan_section section) {
    return plan->section_end[section] > plan_section_start(plan, section);
}

static inline const struct plan_op *plan_op_at(const struct plan *plan, uint32_t offset) {
    return (const struct plan_op *)((const char *)plan + offset);
}
