#include "cache/uses.h"

#include "cache/folder.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

/* The file is its items and then their digest. Its name holds the format's version. */
#define FILE_NAME "uses-1"
#define MAX_ITEMS 65536
#define HALF_LIFE_SECONDS (7 * 24 * 3600.0)

void uses_add(struct uses *uses, const struct use *items, size_t count) {
    if (!count)
        return;
    uses->items = xrealloc(uses->items, (uses->count + count) * sizeof *items);
    memcpy(uses->items + uses->count, items, count * sizeof *items);
    uses->count += count;
}

void uses_free(struct uses *uses) {
    free(uses->items);
    *uses = (struct uses){0};
}

/* A count weighs half as much for each week that its kernel has gone unused. */
static double rank(const struct use *use) {
    return log2((double)use->count) + (double)use->last_used / HALF_LIFE_SECONDS;
}

static int by_rank(const void *a, const void *b) {
    double left = rank(a), right = rank(b);
    return (left < right) - (left > right);
}

static void sort(struct uses *uses, int (*order)(const void *, const void *)) {
    if (uses->count)
        qsort(uses->items, uses->count, sizeof *uses->items, order);
}

/* Leaves one item for each key that has a count. */
static void merge(struct uses *uses) {
    size_t kept = 0;
    sort(uses, digest_compare);
    for (size_t i = 0; i < uses->count; i++) {
        const struct use *use = &uses->items[i];
        struct use *last = kept ? &uses->items[kept - 1] : NULL;
        if (last && digest_equal(&last->key, &use->key)) {
            last->count += use->count;
            last->last_used = last->last_used > use->last_used ? last->last_used : use->last_used;
        } else if (use->count) {
            uses->items[kept++] = *use;
        }
    }
    uses->count = kept;
}

static void bound(struct uses *uses) {
    merge(uses);
    if (uses->count > MAX_ITEMS) {
        sort(uses, by_rank);
        uses->count = MAX_ITEMS;
    }
}

void uses_load(int folder, struct uses *uses) {
    struct bytes file = {0};
    if (folder_read(folder, FILE_NAME, (MAX_ITEMS + 1) * sizeof(struct use), &file) &&
        file.size % sizeof(struct use) == sizeof(struct digest)) {
        size_t size = file.size - sizeof(struct digest);
        struct digest sum = digest_of(file.data, size);
        if (memcmp(&sum, file.data + size, sizeof sum) == 0)
            uses_add(uses, (const struct use *)file.data, size / sizeof(struct use));
    }
    bytes_free(&file);
    merge(uses);
}

struct use *uses_find(const struct uses *uses, const struct digest *key) {
    return uses->count ? bsearch(key, uses->items, uses->count, sizeof *uses->items, digest_compare)
                       : NULL;
}

static void drop(struct uses *uses, const struct digest *keys, size_t count) {
    for (size_t i = 0; i < count; i++) {
        struct use *use = uses_find(uses, &keys[i]);
        if (use)
            use->count = 0;
    }
}

/* Gives up after a second: a stopped daemon that holds the lock may cost counts, but no more. */
static void lock(int folder) {
    for (int tries = 0; tries < 500; tries++) {
        if (flock(folder, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK)
            return;
        usleep(2000);
    }
}

static bool rewrite(int folder, struct uses *added, const struct digest *dropped, size_t count) {
    struct uses all = {0};
    struct bytes file = {0};
    bound(added);
    uses_add(&all, added->items, added->count);
    lock(folder);
    uses_load(folder, &all);
    drop(&all, dropped, count);
    bound(&all);
    for (size_t i = 0; i < all.count; i++)
        bytes_append(&file, &all.items[i], sizeof *all.items);
    struct digest sum = digest_of(file.data, file.size);
    bytes_append(&file, &sum, sizeof sum);
    bool saved = folder_publish(folder, FILE_NAME, file.data, file.size);
    int cause = errno;
    flock(folder, LOCK_UN);
    if (saved)
        uses_free(added);
    uses_free(&all);
    bytes_free(&file);
    errno = cause;
    return saved;
}

bool uses_save(int folder, struct uses *uses) {
    return rewrite(folder, uses, NULL, 0);
}

void uses_forget(int folder, struct uses *unsaved, const struct digest *keys, size_t count) {
    merge(unsaved);
    drop(unsaved, keys, count);
    rewrite(folder, unsaved, keys, count);
}

/* One spec has an entry for each compiler, and for each version of its headers. */
static bool is_repeat(struct bytes *seen, const struct spec *spec) {
    struct hasher hasher;
    hasher_start(&hasher);
    hasher_add(&hasher, &spec->digest, sizeof spec->digest);
    hasher_add_string(&hasher, spec->arch);
    struct digest identity = hasher_finish(&hasher);
    if (seen->size && memmem(seen->data, seen->size, &identity, sizeof identity))
        return true;
    bytes_append(seen, &identity, sizeof identity);
    return false;
}

cJSON *uses_top_specs(int folder, size_t count) {
    cJSON *specs = cJSON_CreateArray();
    struct uses uses = {0};
    struct bytes seen = {0}, text = {0};
    uses_load(folder, &uses);
    sort(&uses, by_rank);
    for (size_t i = 0; i < uses.count && count; i++) {
        struct kernel *kernel = folder_load(folder, &uses.items[i].key);
        if (kernel && !is_repeat(&seen, &kernel->spec)) {
            spec_put_json(&text, &kernel->spec);
            cJSON_AddItemToArray(specs, cJSON_ParseWithLength(text.data, text.size));
            bytes_truncate(&text, 0);
            count--;
        }
        kernel_release(kernel);
    }
    bytes_free(&text);
    bytes_free(&seen);
    uses_free(&uses);
    return specs;
}
