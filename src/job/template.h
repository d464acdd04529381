/* Templates: a .cu file and a manifest that says how arguments become launches. */
#pragma once

#include "job/launch.h"

struct template;
struct template_set;

/* The stock templates, then those in `dirs` (NULL-ended, or NULL), which may replace them. */
struct template_set *template_set_load(const char *const *dirs, struct error *error);
/* Jobs hold the set that they were parsed with, across reloads. Thread-safe. */
struct template_set *template_set_retain(struct template_set *set);
void template_set_release(struct template_set *set);

/* The error is not_found, and lists the templates. */
const struct template *template_find(const struct template_set *set, const char *name,
                                     struct error *error);
const char *template_name(const struct template *template);

/* The `args` object of the template's example, which lives as long as the set. */
const cJSON *template_example_args(const struct template *template);

/* The list in the reply to `templates`. */
void template_set_put_json(struct bytes *out, const struct template_set *set);

struct template_call {
    const struct template *template;
    const struct spec *settings; /* the job's type, defines, options and arch */
    const struct named_operand *args;
    size_t arg_count;
    uint32_t block;        /* the job's own, or 0 */
    uint32_t shared_bytes; /* the job's own, or 0 */
    int32_t carveout;      /* the job's own, or CARVEOUT_DEFAULT */
};

/* Checks the call, settles its arrays and makes its launches in `arena`, with sealed specs. Outputs
 * that `args` does not place become operands with `out` set. Runs for every job: keep it quick. */
bool template_expand(const struct template_call *call, const struct gpu_info *gpu,
                     struct arena *arena, struct launch **launches, size_t *launch_count,
                     struct error *error);
