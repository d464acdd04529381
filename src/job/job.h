/* A job as it was asked for: parsed once, and run any number of times. */
#pragma once

#include "job/template.h"

#define JOB_MAX_STEPS 1024
#define JOB_MAX_SLOTS 65536
#define JOB_MAX_REPEAT 1000000000

/* A value that the job gives, or a place for one that each run gives. */
struct slot {
    struct value value;
    const char *field;
    const char *var, *temp; /* at most one is set */
    const char *out;        /* for a var or a temp: return it under this name */
};

struct slot_use {
    const char *name; /* NULL for a positional argument */
    uint32_t slot;
};

struct slot_uses {
    struct slot_use *uses;
    uint32_t count;
};

struct step {
    const struct template *template; /* NULL for a user's kernel */
    struct spec spec;                /* for a template, only its settings */
    struct geometry geometry;        /* for a template, only what the job overrides */
    struct slot_uses args, constants, inits;
    struct kernel *kernel; /* a user's kernel, once found; the job holds this reference */
};

struct job {
    unsigned references;
    cJSON *tree;
    struct template_set *templates;
    struct arena arena;
    struct step *steps;
    struct slot *slots;
    struct slot_name *vars;
    uint32_t step_count, slot_count, var_count;
    struct bytes pinned; /* of struct kernel *: those that its templates came to */
    bool kernel_only, has_steps, timed, base64, tuned, tuning_found;
    uint64_t repeat, timeout_ms; /* a timeout of 0 takes the daemon's */
    int device;                  /* -1 takes that of its buffers, or the first */
};

struct job_setting {
    struct template_set *templates;
    const char *const *include_dirs;
    bool kernel_only; /* launch keys and arguments may be missing, as for `compile` */
};

/* Takes over `tree`, even on failure. */
struct job *job_parse(cJSON *tree, const struct job_setting *setting, struct error *error);
struct job *job_retain(struct job *job);
void job_release(struct job *job); /* takes NULL */
void job_pin_kernels(struct job *job, const struct launch *launches, size_t count);
/* After this, another thread may release the job. */
void job_release_kernels(struct job *job);

bool job_find_var(const struct job *job, const char *name, uint32_t *slot);

/* A list of references that keep kernels in memory. */
void kernel_list_add(struct bytes *list, struct kernel *kernel);
void kernel_list_release(struct bytes *list);

/* Puts "steps[N]" before the error's field, in a job that has steps. Returns false. */
bool job_fail_in_step(const struct job *job, uint32_t step, struct error *error);

/* Reads "encoding". */
bool encoding_parse(const cJSON *object, bool *base64, struct error *error);
