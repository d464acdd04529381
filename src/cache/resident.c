#include "cache/resident.h"

#include "cache/entry.h"
#include "cache/table.h"

#include <time.h>
#include <utlist.h>

/* Keeps a trim cheap when most kernels are pinned; the next one goes on where it stopped. */
#define MAX_PINNED_SKIPS 64

struct resident_entry {
    struct kernel *kernel;
    struct digest lookup_key;
    bool latest; /* it is in by_lookup_key */
    uint64_t uses;
    struct resident_entry *prev, *next;
    UT_hash_handle hh, lookup_hh;
};

static struct resident_entry *find_key(const struct resident *resident, const struct digest *key) {
    struct resident_entry *entry;
    HASH_FIND(hh, resident->by_key, key, sizeof *key, entry);
    return entry;
}

static struct resident_entry *find_latest(const struct resident *resident,
                                          const struct digest *key) {
    struct resident_entry *entry;
    HASH_FIND(lookup_hh, resident->by_lookup_key, key, sizeof *key, entry);
    return entry;
}

static void retire(struct resident *resident, struct resident_entry *entry) {
    if (entry && entry->latest) {
        /* NOLINTNEXTLINE(*.NullDereference): a table that holds an entry is not empty */
        HASH_DELETE(lookup_hh, resident->by_lookup_key, entry);
        entry->latest = false;
    }
}

static void refresh(struct resident *resident, struct resident_entry *entry) {
    DL_DELETE(resident->by_age, entry);
    DL_APPEND(resident->by_age, entry);
}

static uint64_t footprint(const struct kernel *kernel) {
    return sizeof(struct resident_entry) + sizeof *kernel + kernel->encoded.size;
}

static void move_uses(struct resident_entry *entry, struct uses *to) {
    if (entry->uses)
        uses_add(to, &(struct use){entry->kernel->key, entry->uses, time(NULL)}, 1);
    entry->uses = 0;
}

static void drop(struct resident *resident, struct resident_entry *entry) {
    retire(resident, entry);
    HASH_DELETE(hh, resident->by_key, entry); /* NOLINT(*.NullDereference): as in retire() */
    DL_DELETE(resident->by_age, entry);
    resident->bytes -= footprint(entry->kernel);
    resident->count--;
    kernel_release(entry->kernel);
    free(entry);
}

struct kernel *resident_find(struct resident *resident, const struct digest *name) {
    struct resident_entry *entry = find_key(resident, name);
    if (!entry && !(entry = find_latest(resident, name)))
        return NULL;
    refresh(resident, entry);
    return entry->kernel;
}

struct kernel *resident_add(struct resident *resident, struct kernel *kernel) {
    struct resident_entry *entry = find_key(resident, &kernel->key);
    if (entry) {
        kernel_release(kernel);
    } else {
        entry = xcalloc(1, sizeof *entry);
        entry->kernel = kernel;
        entry->lookup_key = entry_lookup_key(kernel);
        HASH_ADD_KEYPTR(hh, resident->by_key, &kernel->key, sizeof kernel->key, entry);
        DL_APPEND(resident->by_age, entry);
        resident->bytes += footprint(kernel);
        resident->count++;
    }
    if (entry->kernel->dependency_count && !entry->latest) {
        retire(resident, find_latest(resident, &entry->lookup_key));
        HASH_ADD(lookup_hh, resident->by_lookup_key, lookup_key, sizeof entry->lookup_key, entry);
        entry->latest = true;
    }
    return kernel_retain(entry->kernel);
}

void resident_remove(struct resident *resident, const struct digest *key) {
    struct resident_entry *entry = find_key(resident, key);
    if (entry)
        drop(resident, entry);
}

void resident_trim(struct resident *resident) {
    uint64_t skips = min_u64(resident->count, MAX_PINNED_SKIPS);
    while (resident->bytes > *resident->max_bytes && skips) {
        struct resident_entry *oldest = resident->by_age;
        if (oldest->kernel->references > 1) {
            refresh(resident, oldest);
            skips--;
            continue;
        }
        move_uses(oldest, &resident->evicted_uses);
        drop(resident, oldest);
        resident->evictions++;
    }
}

void resident_free(struct resident *resident) {
    while (resident->by_age)
        drop(resident, resident->by_age);
    uses_free(&resident->evicted_uses);
}

void resident_count_use(struct resident *resident, const struct digest *key) {
    struct resident_entry *entry = find_key(resident, key);
    if (entry)
        entry->uses++;
}

struct uses resident_take_uses(struct resident *resident) {
    struct uses uses = resident->evicted_uses;
    resident->evicted_uses = (struct uses){0};
    for (struct resident_entry *entry = resident->by_age; entry; entry = entry->next)
        move_uses(entry, &uses);
    return uses;
}

struct kernel **resident_snapshot(const struct resident *resident) {
    struct kernel **snapshot = xcalloc(resident->count + 1, sizeof(struct kernel *));
    size_t left = resident->count;
    for (struct resident_entry *entry = resident->by_age; entry; entry = entry->next)
        snapshot[--left] = kernel_retain(entry->kernel);
    return snapshot;
}

void resident_release_snapshot(struct kernel **snapshot) {
    for (struct kernel **kernel = snapshot; *kernel; kernel++)
        kernel_release(*kernel);
    free(snapshot);
}
