/* One run's launches and their operands: what templates and users' kernels both come down to. */
#pragma once

#include "base/gpu.h"
#include "base/value.h"
#include "job/kernel.h"

enum operand_role {
    OPERAND_GIVEN,   /* holds its value when the job starts */
    OPERAND_SCRATCH, /* an array that starts with any contents; a launch writes before it reads */
    OPERAND_CLEAN,   /* an array that starts as zeros, and that the step leaves as zeros */
};

/* What all of one step's OPERAND_CLEAN arrays may take together. */
#define CLEAN_AREA_BYTES MIB

enum access { ACCESS_READ = 1, ACCESS_WRITE = 2 };

/* A value in one run. Launches that point at the same operand share its memory. */
struct operand {
    struct value value; /* a buffer's view has its type and shape by the time templates see it */
    const char *field;  /* for errors: "args[2]" */
    enum operand_role role;
    bool streamed; /* each element is touched about once, so host memory serves a small one */

    /* Set when buffers and host memory are bound. */
    uint64_t from_address, into_address;
    bool read_only;

    bool unbound; /* a var of a job that is only being prepared */

    /* The planner's. */
    struct placement *placement;
};

struct named_operand {
    const char *name;
    struct operand *operand;
};

struct launch {
    const struct spec *spec;
    struct kernel *kernel; /* found from `spec` before planning */
    struct geometry geometry;
    struct operand **args;
    struct named_operand *constants; /* __constant__ variables by name */
    struct named_operand *inits;     /* shared arrays by name */
    struct operand **cleared;        /* arrays that are zeroed just before this launch */
    uint32_t arg_count, constant_count, init_count, cleared_count;
    uint32_t step;
    bool from_template;

    uint32_t module; /* the executor's name for `kernel`, set before the plan is written */
    char *params;    /* the planner's */
};
