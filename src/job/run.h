/* One run of a job: its values, its launches, and where each array lives meanwhile.
 *
 *   run_take_vars → (the server binds buffers) → run_expand → (finds kernels) → run_check
 *     → (allocates memory, loads modules) → run_stage → plan_write → run_check_guards → outputs
 *
 * A buffer call is a run with operands and no job. */
#pragma once

#include "job/job.h"

struct named_value {
    const char *name;
    struct value value;
};

enum home {
    HOME_SOURCE,  /* where it already is: a buffer, or host memory that is only copied from */
    HOME_STAGING, /* pinned host memory that the front fills and reads, and kernels can reach */
    HOME_SCRATCH, /* device memory for this run alone */
    HOME_CLEAN,   /* the connection's area of zeros */
    HOME_NONE,    /* zeros that are only copied from */
};

struct placement {
    struct operand *operand;
    struct placement *next;
    uint32_t step;     /* the first that uses it */
    uint32_t launches; /* how many take it as an argument */
    unsigned access;
    bool needs_device; /* some launch would be slow or wrong with it in host memory */
    bool staged, guarded;
    enum home home;
    uint64_t size, span; /* the span adds the guard and padding */
    uint64_t staging_offset, device_offset;
    const char *name_in_room; /* as an output, if it goes to the client's room */
};

struct run {
    struct arena arena;
    const struct job *job;
    struct operand *operands; /* one for each of the job's slots */
    struct launch *launches;
    size_t operand_count, launch_count;
    bool partial; /* some vars are unbound, and the templates that take them are left out */

    /* Host memory that the client offers for large outputs. */
    struct {
        const char *handle;
        uint64_t address, bytes;
        uint64_t wanted; /* by all the large outputs, whether or not they fit */
    } room;

    /* From run_check(). */
    struct placement *placements, **last_placement;
    uint64_t staging_bytes, scratch_bytes, staged_input_bytes, output_count, output_bytes;
    bool uses_clean, guarded;

    /* From the server. */
    char *staging;
    uint64_t staging_address, scratch_address, clean_address;
};

/* Makes the operands. NULL `vars` leaves them unbound, to check a job that is being prepared. */
bool run_take_vars(struct run *run, const struct job *job, const struct named_value *vars,
                   size_t var_count, struct error *error);

/* Makes the launches. Each takes a reference to its step's kernel; templates' have none yet. */
bool run_expand(struct run *run, const struct gpu_info *gpu, struct error *error);

/* Checks every launch against its kernel and the device, and lays out the run's memory. */
bool run_check(struct run *run, const struct gpu_info *gpu, struct error *error);

/* Fills the staging memory; without any, only checks that the lists' numbers fit. */
bool run_stage(const struct run *run, struct error *error);

/* After the device is done: fails if a kernel wrote just past a returned array. */
bool run_check_guards(const struct run *run, struct error *error);

/* The bytes that follow a guarded array. */
#define GUARD_BYTES 256

/* Within staging. An array that goes straight to the client's memory has only its guard there. */
static inline uint64_t guard_offset(const struct placement *placement) {
    return placement->staging_offset + (placement->staged ? placement->size : 0);
}
