#include "cache/catalog.h"

#include "base/json_write.h"
#include "cache/folder.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

struct item {
    struct folder_entry file;
    const struct kernel *resident;
    uint64_t uses;
    bool on_disk, chosen;
};

struct catalog {
    struct item *items;
    size_t count;
};

static int most_used_first(const void *left, const void *right) {
    const struct item *a = left, *b = right;
    if (a->uses != b->uses)
        return a->uses < b->uses ? 1 : -1;
    return (a->file.used_ns < b->file.used_ns) - (a->file.used_ns > b->file.used_ns);
}

/* In the order of the keys. */
static struct catalog gather(int folder, struct kernel *const *resident) {
    size_t file_count, resident_count = 0;
    struct folder_entry *files = folder_scan(folder, &file_count);
    while (resident[resident_count])
        resident_count++;
    struct item *items = xcalloc(file_count + resident_count + 1, sizeof *items);
    for (size_t i = 0; i < file_count; i++)
        items[i] = (struct item){.file = files[i], .on_disk = true};
    free(files);
    qsort(items, file_count, sizeof *items, digest_compare);

    size_t count = file_count;
    for (; *resident; resident++) {
        struct item *item =
            bsearch(&(*resident)->key, items, file_count, sizeof *items, digest_compare);
        if (!item) {
            item = &items[count++];
            item->file = (struct folder_entry){(*resident)->key, (*resident)->encoded.size, 0};
        }
        item->resident = *resident;
    }
    qsort(items, count, sizeof *items, digest_compare);
    return (struct catalog){items, count};
}

void catalog_put_kernel(struct bytes *out, const struct kernel *kernel) {
    const struct spec *spec = &kernel->spec;
    bytes_printf(out, "\"key\":\"%s\",\"entry\":", kernel->key_hex);
    json_put_string(out, spec->entry);
    if (spec->source_name) {
        bytes_put(out, ",\"source_name\":");
        json_put_string(out, spec->source_name);
    }
    if (spec->type == KJIT_UNTYPED)
        bytes_put(out, ",\"type\":null");
    else
        bytes_printf(out, ",\"type\":\"%s\"", type_name(spec->type));
    bytes_put(out, ",\"arch\":");
    json_put_string(out, kernel->target.arch);
    bytes_printf(out, ",\"simulated\":%s,\"shared_bytes\":%u",
                 kernel->target.simulated ? "true" : "false", spec->shared_bytes);
}

static void put_item(struct bytes *out, int folder, const struct item *item) {
    struct kernel *loaded = item->resident ? NULL : folder_load(folder, &item->file.key);
    bytes_put(out, "{");
    if (item->resident || loaded) {
        catalog_put_kernel(out, loaded ? loaded : item->resident);
    } else {
        char hex[DIGEST_HEX_SIZE];
        digest_to_hex(&item->file.key, hex);
        bytes_printf(out, "\"key\":\"%s\",\"damaged\":true", hex);
    }
    bytes_printf(out, ",\"bytes\":%" PRIu64 ",\"uses\":%" PRIu64 ",\"held\":[%s%s%s]}",
                 item->file.bytes, item->uses, item->resident ? "\"memory\"" : "",
                 item->resident && item->on_disk ? "," : "", item->on_disk ? "\"disk\"" : "");
    kernel_release(loaded);
}

void catalog_list(int folder, const struct uses *unsaved, struct kernel *const *resident,
                  uint64_t limit, struct bytes *result) {
    struct catalog catalog = gather(folder, resident);
    struct uses uses = {0};
    uses_add(&uses, unsaved->items, unsaved->count);
    uses_load(folder, &uses);
    for (size_t i = 0; i < catalog.count; i++) {
        const struct use *use = uses_find(&uses, &catalog.items[i].file.key);
        catalog.items[i].uses = use ? use->count : 0;
    }
    qsort(catalog.items, catalog.count, sizeof *catalog.items, most_used_first);

    bytes_printf(result, "{\"total\":%zu,\"entries\":[", catalog.count);
    for (size_t i = 0; i < min_u64(catalog.count, limit); i++) {
        bytes_put(result, i ? "," : "");
        put_item(result, folder, &catalog.items[i]);
    }
    bytes_put(result, "]}");
    uses_free(&uses);
    free(catalog.items);
}

static int by_prefix(const void *prefix, const void *item) {
    char hex[DIGEST_HEX_SIZE];
    digest_to_hex(item, hex);
    return strncasecmp(prefix, hex, strlen(prefix));
}

static bool choose(struct catalog *catalog, const char *prefix, struct error *error) {
    if (!*prefix)
        return fail(error, KJIT_INVALID, NULL, "a key cannot be empty");
    struct item *item = bsearch(prefix, catalog->items, catalog->count, sizeof *item, by_prefix);
    if (!item)
        return fail(error, KJIT_NOT_FOUND, NULL,
                    "no cached kernel's key starts with \"%.80s\"; cache.list gives the keys",
                    prefix);
    if ((item > catalog->items && !by_prefix(prefix, item - 1)) ||
        (item + 1 < catalog->items + catalog->count && !by_prefix(prefix, item + 1)))
        return fail(error, KJIT_INVALID, NULL,
                    "several cached kernels' keys start with \"%s\"; give more digits", prefix);
    item->chosen = true;
    return true;
}

bool catalog_clear(int folder, struct uses *unsaved, struct kernel *const *resident,
                   const char *const *prefixes, struct bytes *keys, struct bytes *result,
                   struct error *error) {
    struct catalog catalog = gather(folder, resident);
    bool ok = true;
    for (size_t i = 0; ok && prefixes && prefixes[i]; i++)
        ok = choose(&catalog, prefixes[i], error) || fail_within(error, "kernels[%zu]", i);

    size_t removed = 0;
    uint64_t bytes = 0;
    for (const struct item *item = catalog.items; ok && item < catalog.items + catalog.count;
         item++) {
        if (prefixes && !item->chosen)
            continue;
        if (item->on_disk && !folder_remove(folder, &item->file.key)) {
            ok = fail(error, KJIT_INVALID, NULL, "cannot remove entries from cache_dir: %s",
                      strerror(errno));
            break;
        }
        bytes_append(keys, &item->file.key, sizeof item->file.key);
        bytes += item->file.bytes;
        removed++;
    }
    if (removed)
        uses_forget(folder, unsaved, (const struct digest *)keys->data, removed);
    bytes_printf(result, "{\"removed\":%zu,\"bytes\":%" PRIu64 "}", removed, bytes);
    free(catalog.items);
    return ok;
}
