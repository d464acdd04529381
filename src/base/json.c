#include "base/json.h"

#include "base/number.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

const cJSON *json_get(const cJSON *object, const char *key) {
    for (const cJSON *member = object ? object->child : NULL; member && member->string;
         member = member->next)
        if (member->string[0] == key[0] && strcmp(member->string, key) == 0)
            return member;
    return NULL;
}

const char *json_text(const cJSON *object, const char *key) {
    return cJSON_GetStringValue(json_get(object, key));
}

#define LONGEST_WORD 40

static size_t edit_distance(const char *a, const char *b) {
    size_t row[LONGEST_WORD + 1], width = strnlen(b, LONGEST_WORD);
    for (size_t j = 0; j <= width; j++)
        row[j] = j;
    for (size_t i = 0; a[i] && i < LONGEST_WORD; i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= width; j++) {
            bool differs = tolower((unsigned char)a[i]) != tolower((unsigned char)b[j - 1]);
            size_t replaced = diagonal + differs;
            diagonal = row[j];
            row[j] = min_u64(replaced, min_u64(row[j], row[j - 1]) + 1);
        }
    }
    return row[width];
}

const char *nearest_name(const char *word, const char *const *names) {
    const char *nearest = NULL;
    size_t best = strnlen(word, LONGEST_WORD) / 3 + 2;
    for (; *names; names++) {
        /* A name that lacks only its namespace is as near as one with a slip in it. */
        const char *scope = strrchr(*names, ':');
        size_t distance =
            scope ? min_u64(edit_distance(word, *names), edit_distance(word, scope + 1) + 1)
                  : edit_distance(word, *names);
        if (distance < best && distance < max_u64(strlen(word), strlen(*names))) {
            best = distance;
            nearest = *names;
        }
    }
    return nearest;
}

bool names_include(const char *const *names, const char *name) {
    for (; names && *names; names++)
        if (**names == *name && strcmp(*names, name) == 0)
            return true;
    return false;
}

bool fail_unknown(struct error *error, kjit_status kind, const char *field, const char *noun,
                  const char *word, const char *const *names) {
    const char *nearest = nearest_name(word, names);
    struct bytes advice = {0};
    if (nearest)
        bytes_printf(&advice, "did you mean \"%s\"?", nearest);
    else
        bytes_put(&advice, *names ? "the choices are" : "there are none here");
    for (const char *const *name = names; *name && !nearest; name++)
        bytes_printf(&advice, "%s %s", name == names ? "" : ",", *name);
    fail(error, kind, field, "unknown %s \"%.80s\"; %s", noun, word, advice.data);
    bytes_free(&advice);
    return false;
}

bool json_check_keys(const cJSON *object, const char *const *keys, struct error *error) {
    if (!cJSON_IsObject(object))
        return fail(error, KJIT_INVALID, NULL, "expected an object");
    for (const cJSON *member = object->child; member; member = member->next)
        if (!names_include(keys, member->string))
            return fail_unknown(error, KJIT_INVALID, member->string, "key", member->string, keys);
    return true;
}

bool json_get_string(const cJSON *object, const char *key, const char **value,
                     struct error *error) {
    const cJSON *node = json_get(object, key);
    if (node && !cJSON_IsString(node))
        return fail(error, KJIT_INVALID, key, "\"%s\" must be a string", key);
    if (node)
        *value = node->valuestring;
    return true;
}

bool json_get_bool(const cJSON *object, const char *key, bool *value, struct error *error) {
    const cJSON *node = json_get(object, key);
    if (node && !cJSON_IsBool(node))
        return fail(error, KJIT_INVALID, key, "\"%s\" must be true or false", key);
    if (node)
        *value = cJSON_IsTrue(node);
    return true;
}

bool json_as_u64(const cJSON *node, uint64_t low, uint64_t high, uint64_t *value,
                 struct error *error) {
    struct number number = {NUMBER_REAL, .real = node->valuedouble};
    bool numeric = cJSON_IsNumber(node) ||
                   (cJSON_IsString(node) && number_from_string(node->valuestring, &number));
    uint64_t read;
    if (numeric && number_store(number, KJIT_U64, &read, error) && read >= low && read <= high) {
        *value = read;
        return true;
    }
    fail(error, KJIT_INVALID, NULL, "expected a whole number from %" PRIu64 " to %" PRIu64, low,
         high);
    return numeric ? fail(error, KJIT_INVALID, NULL, "%s, not %.15g", error->message,
                          number_as_double(number))
                   : false;
}

bool json_get_u64(const cJSON *object, const char *key, uint64_t low, uint64_t high,
                  uint64_t *value, struct error *error) {
    const cJSON *node = json_get(object, key);
    return !node || json_as_u64(node, low, high, value, error) || fail_at(error, key);
}

bool json_get_type(const cJSON *object, const char *key, kjit_type *value, struct error *error) {
    const char *name = NULL;
    return json_get_string(object, key, &name, error) &&
           (!name || type_parse(name, value, error) || fail_at(error, key));
}

bool json_get_shape(const cJSON *object, const char *key, struct shape *value,
                    struct error *error) {
    const cJSON *node = json_get(object, key);
    if (!node)
        return true;
    if (!cJSON_IsArray(node) || cJSON_GetArraySize(node) > KJIT_MAX_RANK)
        return fail(error, KJIT_INVALID, key, "\"%s\" must be a list of at most %d extents", key,
                    KJIT_MAX_RANK);
    value->rank = 0;
    for (const cJSON *extent = node->child; extent; extent = extent->next)
        if (!json_as_u64(extent, 0, SHAPE_MAX_COUNT, &value->dims[value->rank++], error))
            return fail_at(error, key);
    return shape_check(value, error) || fail_at(error, key);
}

bool json_get_strings(const cJSON *object, const char *key, struct arena *arena,
                      const char *const **value, struct error *error) {
    const cJSON *node = json_get(object, key);
    if (!node)
        return true;
    const char **strings = ARENA_NEW(arena, const char *, (size_t)cJSON_GetArraySize(node) + 1);
    const cJSON *item = node->child;
    for (size_t count = 0; cJSON_IsString(item); item = item->next)
        strings[count++] = item->valuestring;
    if (item || !cJSON_IsArray(node))
        return fail(error, KJIT_INVALID, key, "\"%s\" must be a list of strings", key);
    *value = strings;
    return true;
}

void json_add_count(cJSON *object, const char *key, uint64_t count) {
    cJSON_AddNumberToObject(object, key, (double)count);
}
