#include "cache/explain.h"

#include "base/json_write.h"
#include "cache/catalog.h"
#include "cache/entry.h"
#include "cache/folder.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#define MAX_SEARCHED 2000 /* from each tier, most recently used first */
#define EXCERPT_BYTES 72
#define SOURCE_WEIGHT 4 /* another source or entry is farther off than a few other settings */

struct comparison {
    struct bytes json;
    struct arena arena;
    unsigned distance;
};

static bool same(const char *a, const char *b) {
    return a && b ? strcmp(a, b) == 0 : a == b;
}

static void put_or_null(struct bytes *out, const char *member, const char *text) {
    bytes_printf(out, ",\"%s\":%s", member, text ? "" : "null");
    if (text)
        json_put_string(out, text);
}

static bool compare(struct comparison *c, const char *part, const char *name, const char *cached,
                    const char *requested) {
    if (same(cached, requested))
        return false;
    bytes_printf(&c->json, "%s{\"part\":\"%s\"", c->distance++ ? "," : "", part);
    if (name)
        put_or_null(&c->json, "name", name);
    put_or_null(&c->json, "cached", cached);
    put_or_null(&c->json, "requested", requested);
    bytes_put(&c->json, "}");
    return true;
}

/* The part of `text` around `at`, where it first differs from another. */
static const char *excerpt(struct arena *arena, const char *text, size_t at) {
    size_t start = at, line = 1;
    while (start && text[start - 1] != '\n' && at - start < EXCERPT_BYTES / 2)
        start--;
    for (size_t i = 0; i < start; i++)
        line += text[i] == '\n';
    size_t end = at + strcspn(text + at, "\n");
    const char *rest = text[end] ? "\\n" : "";
    if (end - start > EXCERPT_BYTES) {
        end = start + EXCERPT_BYTES;
        rest = "...";
    }
    return arena_printf(arena, "line %zu: %.*s%s", line, (int)(end - start), text + start, rest);
}

static bool compare_text(struct comparison *c, const char *part, const char *name,
                         const char *cached, const char *requested) {
    size_t at = 0;
    if (same(cached, requested))
        return false;
    while (cached && requested && cached[at] == requested[at])
        at++;
    return compare(c, part, name, cached ? excerpt(&c->arena, cached, at) : NULL,
                   requested ? excerpt(&c->arena, requested, at) : NULL);
}

typedef bool comparer(struct comparison *c, const char *part, const char *name, const char *cached,
                      const char *requested);

static void compare_named(struct comparison *c, const char *part, comparer *compare_one,
                          const struct named_text *a, size_t a_count, const struct named_text *b,
                          size_t b_count) {
    for (size_t i = 0, j = 0; i < a_count || j < b_count;) {
        int order = i == a_count ? 1 : j == b_count ? -1 : strcmp(a[i].name, b[j].name);
        compare_one(c, part, order <= 0 ? a[i].name : b[j].name, order <= 0 ? a[i].text : NULL,
                    order >= 0 ? b[j].text : NULL);
        i += order <= 0;
        j += order >= 0;
    }
}

static const char *keep(struct arena *arena, struct bytes *text) {
    const char *kept = text->size ? arena_strdup(arena, text->data) : NULL;
    bytes_free(text);
    return kept;
}

static const char *list_text(struct arena *arena, const char *const *list) {
    struct bytes text = {0};
    for (size_t i = 0; list && list[i]; i++)
        bytes_printf(&text, "%s%s", i ? " " : "", list[i]);
    return keep(arena, &text);
}

static const char *shared_text(struct arena *arena, const struct spec *spec) {
    static const char *const inits[] = {[SHARED_INIT_NONE] = "",
                                        [SHARED_INIT_ZERO] = " = zero",
                                        [SHARED_INIT_VALUES] = " = values"};
    struct bytes text = {0};
    for (size_t i = 0; i < spec->shared_count; i++) {
        const struct shared_array *array = &spec->shared[i];
        bytes_printf(&text, "%s%s %s", i ? "; " : "", type_name(array->type), array->name);
        json_put_shape(&text, &array->shape);
        bytes_put(&text, inits[array->init]);
    }
    if (!spec->shared_count && spec->specialize_shared)
        bytes_printf(&text, "%u bytes", spec->shared_bytes);
    return keep(arena, &text);
}

static const char *type_text(kjit_type type) {
    return type == KJIT_UNTYPED ? NULL : type_name(type);
}

static const char *target_text(struct arena *arena, const struct target *target) {
    return arena_printf(arena, "%s%s", target->arch, target->simulated ? " (sim)" : "");
}

static const char *digest_text(struct arena *arena, const struct digest *digest) {
    char hex[DIGEST_HEX_SIZE];
    digest_to_hex(digest, hex);
    return arena_printf(arena, "%.16s", hex);
}

static const char *contents_text(struct arena *arena, const struct dependency *file) {
    return file->absent ? NULL : digest_text(arena, &file->contents);
}

static void compare_files(struct comparison *c, const struct kernel *kernel) {
    for (size_t i = 0; i < kernel->dependency_count; i++) {
        const struct dependency *then = &kernel->dependencies[i];
        struct dependency now;
        bool readable = entry_read_dependency(then->path, &now);
        compare(c, "header_file", then->path, contents_text(&c->arena, then),
                readable ? contents_text(&c->arena, &now) : "not a readable file");
    }
}

static void compare_kernel(struct comparison *c, const struct kernel *kernel,
                           const struct wanted *wanted) {
    const struct spec *a = &kernel->spec, *b = wanted->spec;
    struct arena *arena = &c->arena;
    unsigned far = compare_text(c, "source", NULL, a->source, b->source);
    compare(c, "source_name", NULL, a->source_name, b->source_name);
    far += compare(c, "entry", NULL, a->entry, b->entry);
    compare(c, "type", NULL, type_text(a->type), type_text(b->type));
    compare(c, "shared", NULL, shared_text(arena, a), shared_text(arena, b));
    compare_named(c, "defines", compare, a->defines, a->define_count, b->defines, b->define_count);
    compare(c, "options", NULL, list_text(arena, a->options), list_text(arena, b->options));
    compare_named(c, "headers", compare_text, a->headers, a->header_count, b->headers,
                  b->header_count);
    compare(c, "include_dirs", NULL, list_text(arena, a->include_dirs),
            list_text(arena, b->include_dirs));
    compare(c, "arch", NULL, target_text(arena, &kernel->target),
            target_text(arena, &wanted->target));
    compare(c, "compiler", NULL, digest_text(arena, &kernel->compiler),
            digest_text(arena, &wanted->compiler));
    /* An edited header explains the miss of this very spec, which no neighbour does better. */
    if (c->distance) {
        c->distance += far * (SOURCE_WEIGHT - 1);
    } else {
        compare_files(c, kernel);
        c->distance = 0;
    }
}

struct search {
    const struct wanted *wanted;
    struct bytes nearest;
    unsigned distance;
};

static void consider(struct search *search, const struct kernel *kernel) {
    const struct spec *spec = search->wanted->spec;
    if (!kernel || !spec->source ||
        !(same(kernel->spec.entry, spec->entry) || same(kernel->spec.source, spec->source)))
        return;
    struct comparison c = {0};
    compare_kernel(&c, kernel, search->wanted);
    if (c.json.size && c.distance < search->distance) {
        search->distance = c.distance;
        bytes_free(&search->nearest);
        bytes_put(&search->nearest, "{");
        catalog_put_kernel(&search->nearest, kernel);
        bytes_printf(&search->nearest, "},\"differences\":[%s]", c.json.data);
    }
    bytes_free(&c.json);
    arena_free(&c.arena);
}

void explain_miss(int folder, struct kernel *const *resident, const struct wanted *wanted,
                  struct bytes *result) {
    struct search search = {.wanted = wanted, .distance = UINT_MAX};
    struct bytes seen = {0};
    for (size_t i = 0; resident[i] && i < MAX_SEARCHED; i++) {
        consider(&search, resident[i]);
        bytes_append(&seen, &resident[i]->key, sizeof(struct digest));
    }
    size_t count, searched = seen.size / sizeof(struct digest);
    struct folder_entry *files = folder_scan(folder, &count);
    for (size_t i = 0; i < min_u64(count, MAX_SEARCHED); i++) {
        if (seen.size && memmem(seen.data, seen.size, &files[i].key, sizeof files[i].key))
            continue;
        struct kernel *kernel = folder_load(folder, &files[i].key);
        consider(&search, kernel);
        kernel_release(kernel);
        searched++;
    }
    bytes_printf(result, "{\"cache\":\"miss\",\"searched\":%zu,\"nearest\":%s}", searched,
                 search.nearest.size ? search.nearest.data : "null,\"differences\":[]");
    bytes_free(&search.nearest);
    bytes_free(&seen);
    free(files);
}
