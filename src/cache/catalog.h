/* What memory and disk hold together: `cache.list` and `cache.clear`. These calls block, and take
 * the memory tier as a snapshot. */
#pragma once

#include "cache/uses.h"
#include "job/kernel.h"

/* Adds the members that tell people which kernel this is, with no braces. */
void catalog_put_kernel(struct bytes *out, const struct kernel *kernel);

void catalog_list(int folder, const struct uses *unsaved, struct kernel *const *resident,
                  uint64_t limit, struct bytes *result);

/* Removes from disk the entries that the NULL-ended `prefixes` name, or all if that is NULL.
 * `keys` gets their digests, for the caller to remove from memory. */
bool catalog_clear(int folder, struct uses *unsaved, struct kernel *const *resident,
                   const char *const *prefixes, struct bytes *keys, struct bytes *result,
                   struct error *error);
