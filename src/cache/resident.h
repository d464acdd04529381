/* The memory tier: least recently used first, and never a kernel that someone else holds. */
#pragma once

#include "cache/uses.h"
#include "job/kernel.h"

/* Zero-initialised and given `max_bytes`, it is empty. */
struct resident {
    const uint64_t *max_bytes;
    uint64_t bytes, count, evictions;
    struct resident_entry *by_key, *by_lookup_key, *by_age;
    struct uses evicted_uses;
};

/* The kernel under a key or a lookup key, or NULL. Gives no reference. */
struct kernel *resident_find(struct resident *resident, const struct digest *name);

/* Takes over a reference, and returns one to the resident kernel of that key. */
struct kernel *resident_add(struct resident *resident, struct kernel *kernel);
void resident_remove(struct resident *resident, const struct digest *key);
void resident_trim(struct resident *resident);
void resident_free(struct resident *resident);

void resident_count_use(struct resident *resident, const struct digest *key);
/* The uses since the last call, for the caller to free. */
struct uses resident_take_uses(struct resident *resident);

/* A reference to each kernel, in a NULL-ended list that another thread may read. */
struct kernel **resident_snapshot(const struct resident *resident);
void resident_release_snapshot(struct kernel **snapshot);
