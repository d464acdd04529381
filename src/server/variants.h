/* A job multiplied out over lists of values, for warming and for tuning. */
#pragma once

#include "base/json.h"

#define MOST_AXES 16

struct variants {
    const cJSON *base;
    size_t axis_count;
    struct axis {
        const char *group, *key; /* the member `key`, of the object `group` unless that is NULL */
        const cJSON *values;
        size_t count;
    } axes[MOST_AXES];
};

void variants_add(struct variants *variants, const char *group, const char *key,
                  const cJSON *values);
size_t variants_count(const struct variants *variants); /* stops growing at 2^32 */

/* The values of one variant, in the form that they have in a job. */
cJSON *variants_values(const struct variants *variants, size_t index);
/* The base with those values. It refers to the base's members, which must outlive it. */
cJSON *variants_job(const struct variants *variants, size_t index);

/* Moves the members of `values` into `object`, merging those that are objects in both. */
void json_override(cJSON *object, cJSON *values);
