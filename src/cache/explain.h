/* Why a spec misses: how it differs from the nearest cached kernel. */
#pragma once

#include "job/kernel.h"

struct wanted {
    const struct spec *spec;
    struct target target;
    struct digest compiler;
};

/* Writes the result of `cache.explain` for a miss. `resident` is a snapshot. Blocks. */
void explain_miss(int folder, struct kernel *const *resident, const struct wanted *wanted,
                  struct bytes *result);
