/* How often each kernel was used, by all the daemons of a cache folder. */
#pragma once

#include "job/spec.h"

struct use {
    struct digest key;
    uint64_t count;
    int64_t last_used; /* in seconds since 1970 */
};

/* Zero-initialised it is empty. */
struct uses {
    struct use *items;
    size_t count;
};

void uses_add(struct uses *uses, const struct use *items, size_t count);
void uses_free(struct uses *uses);

/* Adds the folder's counts to `uses`, leaving one item a key, in the order of the keys. Blocks. */
void uses_load(int folder, struct uses *uses);
/* Of loaded counts; NULL for a key that has none. */
struct use *uses_find(const struct uses *uses, const struct digest *key);

/* Adds `uses` to the folder's counts and empties it; or keeps it, with errno set. Blocks. */
bool uses_save(int folder, struct uses *uses);

/* Drops the counts of `keys` from `unsaved` and from the folder. Blocks. */
void uses_forget(int folder, struct uses *unsaved, const struct digest *keys, size_t count);

/* The specs of the most used entries, as a JSON list with each spec once. Blocks. */
cJSON *uses_top_specs(int folder, size_t count);
