/* Strict JSON reading on top of cJSON, and checked access to what was read. */
#pragma once

#include "base/types.h"

#include <cjson/cJSON.h>

#define JSON_MAX_DEPTH 64
#define JSON_MAX_NODES 8000000

enum json_mode {
    JSON_PLAIN,
    /* A long list of numbers, flat or nested evenly, becomes one cJSON_Raw node of doubles, a tenth
     * of the memory and time. Only value_parse() reads such nodes; the tree cannot be printed or
     * duplicated. */
    JSON_PACK_NUMBERS,
    /* For a tree that is only passed on: a very long one is checked, and kept as raw text. */
    JSON_KEEP_NUMBERS,
};

/* Refuses what cJSON would misread: bad UTF-8, \u0000, a broken \u, repeated keys, trailing text.
 * Skips a byte-order mark. Syntax errors give line and column and have no field; a repeated key has
 * one. `text[size]` must be readable and be NUL or a newline. */
cJSON *json_parse(const char *text, size_t size, enum json_mode mode, struct error *error);

/* The same, but well-formed JSON is returned even when `error` is set, so that the refusal can
 * carry the request's id. *nodes comes as the most to allow, and goes back as the count. */
cJSON *json_parse_suspect(const char *text, size_t size, enum json_mode mode, size_t *nodes,
                          struct error *error);

/* The doubles of a packed list and its shape, or NULL for any other node. */
const double *json_packed(const cJSON *node, struct shape *shape);

const cJSON *json_get(const cJSON *object, const char *key);
const char *json_text(const cJSON *object, const char *key); /* NULL unless it is a string */

#define KEYS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Requires an object whose keys are all in the NULL-ended `keys`, and suggests the nearest. */
bool json_check_keys(const cJSON *object, const char *const *keys, struct error *error);

/* Each reads an optional member, and leaves *value alone when it is absent. */
bool json_get_string(const cJSON *object, const char *key, const char **value, struct error *error);
bool json_get_bool(const cJSON *object, const char *key, bool *value, struct error *error);
bool json_get_u64(const cJSON *object, const char *key, uint64_t low, uint64_t high,
                  uint64_t *value, struct error *error);
bool json_get_type(const cJSON *object, const char *key, kjit_type *value, struct error *error);
bool json_get_shape(const cJSON *object, const char *key, struct shape *value, struct error *error);
/* A NULL-ended list in `arena`; the strings stay in the tree. */
bool json_get_strings(const cJSON *object, const char *key, struct arena *arena,
                      const char *const **value, struct error *error);

void json_add_count(cJSON *object, const char *key, uint64_t count);

/* A whole number from `low` to `high`. The error has no field. */
bool json_as_u64(const cJSON *node, uint64_t low, uint64_t high, uint64_t *value,
                 struct error *error);

/* The entry of the NULL-ended `names` that `word` is most likely a misspelling of, or NULL. */
const char *nearest_name(const char *word, const char *const *names);
bool names_include(const char *const *names, const char *name); /* takes NULL for none */

/* Fails with: unknown NOUN "word", and the nearest of `names` or else all of them. */
bool fail_unknown(struct error *error, kjit_status kind, const char *field, const char *noun,
                  const char *word, const char *const *names);
