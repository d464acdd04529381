/* The two forms that a spec is written in: its digest, and its JSON. */
#include "job/spec.h"

#include "base/json_write.h"

#include <inttypes.h>

/* No name or listed string is empty, so an empty one ends each list. */
static void hash_named(struct hasher *hasher, const struct named_text *list, size_t count) {
    for (size_t i = 0; i < count; i++) {
        hasher_add_string(hasher, list[i].name);
        hasher_add_string(hasher, list[i].text);
    }
    hasher_add_string(hasher, "");
}

static void hash_strings(struct hasher *hasher, const char *const *list) {
    while (list && *list)
        hasher_add_string(hasher, *list++);
    hasher_add_string(hasher, "");
}

void spec_seal_text(struct spec *spec) {
    struct hasher hasher;
    hasher_start(&hasher);
    hasher_add_string(&hasher, spec->source);
    hasher_add_string(&hasher, spec->source_name);
    hash_named(&hasher, spec->headers, spec->header_count);
    spec->text_digest = hasher_finish(&hasher);
}

void spec_seal(struct spec *spec) {
    uint32_t numbers[] = {spec->type, spec->specialize_shared,
                          spec->specialize_shared ? spec->shared_bytes : 0,
                          (uint32_t)spec->shared_count};
    struct hasher hasher;
    hasher_start(&hasher);
    hasher_add(&hasher, &spec->text_digest, sizeof spec->text_digest);
    hasher_add(&hasher, numbers, sizeof numbers);
    hasher_add_string(&hasher, spec->entry);
    for (size_t i = 0; i < spec->shared_count; i++) {
        const struct shared_array *array = &spec->shared[i];
        uint8_t form[] = {array->type, array->init, array->shape.rank};
        hasher_add_string(&hasher, array->name);
        hasher_add(&hasher, form, sizeof form);
        hasher_add(&hasher, array->shape.dims, array->shape.rank * sizeof *array->shape.dims);
    }
    hash_named(&hasher, spec->defines, spec->define_count);
    hash_strings(&hasher, spec->options);
    hash_strings(&hasher, spec->include_dirs);
    spec->digest = hasher_finish(&hasher);
}

static void put_member(struct bytes *out, const char *key, const char *text) {
    if (!text)
        return;
    bytes_printf(out, ",\"%s\":", key);
    json_put_string(out, text);
}

static void put_named(struct bytes *out, const char *key, const struct named_text *list,
                      size_t count) {
    if (!count)
        return;
    bytes_printf(out, ",\"%s\":", key);
    for (size_t i = 0; i < count; i++) {
        bytes_put(out, i ? "," : "{");
        json_put_string(out, list[i].name);
        bytes_put(out, ":");
        json_put_string(out, list[i].text);
    }
    bytes_put(out, "}");
}

static void put_strings(struct bytes *out, const char *key, const char *const *list) {
    if (!list || !*list)
        return;
    bytes_printf(out, ",\"%s\":", key);
    for (size_t i = 0; list[i]; i++) {
        bytes_put(out, i ? "," : "[");
        json_put_string(out, list[i]);
    }
    bytes_put(out, "]");
}

static void put_shared(struct bytes *out, const struct spec *spec) {
    static const char *const inits[] = {"", ",\"init\":\"zero\"", ",\"init\":[]"};
    for (size_t i = 0; i < spec->shared_count; i++) {
        const struct shared_array *array = &spec->shared[i];
        bytes_printf(out,
                     "%s{\"name\":\"%s\",\"type\":\"%s\",\"shape\":", i ? "," : ",\"shared\":[",
                     array->name, type_name(array->type));
        json_put_shape(out, &array->shape);
        bytes_printf(out, "%s}", inits[array->init]);
    }
    if (spec->shared_count)
        bytes_put(out, "]");
    else if (spec->shared_bytes)
        bytes_printf(out, ",\"shared_bytes\":%" PRIu32, spec->shared_bytes);
    if (spec->source && !spec->specialize_shared)
        bytes_put(out, ",\"specialize_shared\":false");
}

void spec_put_json(struct bytes *out, const struct spec *spec) {
    char hex[DIGEST_HEX_SIZE];
    digest_to_hex(&spec->digest, hex);
    bytes_put(out, spec->source ? "{\"source\":" : "{\"kernel\":");
    json_put_string(out, spec->source ? spec->source : hex);
    put_member(out, "source_name", spec->source_name);
    put_member(out, "entry", spec->entry);
    put_member(out, "type", spec->type == KJIT_UNTYPED ? NULL : type_name(spec->type));
    put_shared(out, spec);
    put_named(out, "defines", spec->defines, spec->define_count);
    put_strings(out, "options", spec->options);
    put_named(out, "headers", spec->headers, spec->header_count);
    put_strings(out, "include_dirs", spec->include_dirs);
    put_member(out, "arch", spec->arch);
    bytes_put(out, "}");
}
