#include "base/value.h"

#include "base/base64.h"

#include <inttypes.h>
#include <string.h>

static bool is_list(const cJSON *node) {
    return cJSON_IsArray(node) || cJSON_IsRaw(node);
}

static bool list_has_shape(const cJSON *node, const struct shape *shape, uint32_t axis) {
    struct shape packed;
    if (json_packed(node, &packed))
        return axis + packed.rank == shape->rank &&
               memcmp(packed.dims, shape->dims + axis, packed.rank * sizeof *packed.dims) == 0;
    if (axis == shape->rank || !is_list(node))
        return axis == shape->rank && !is_list(node);
    if ((uint64_t)cJSON_GetArraySize(node) != shape->dims[axis])
        return false;
    for (const cJSON *item = node->child; item; item = item->next)
        if (!list_has_shape(item, shape, axis + 1))
            return false;
    return true;
}

static bool parse_list(const cJSON *list, struct array *array, struct error *error) {
    struct shape shape = {0};
    for (const cJSON *node = list; is_list(node); node = node->child) {
        struct shape part = {1, {(uint64_t)cJSON_GetArraySize(node)}};
        json_packed(node, &part);
        if (shape.rank + part.rank > KJIT_MAX_RANK)
            return fail(error, KJIT_INVALID, NULL, "an array has at most %d axes", KJIT_MAX_RANK);
        for (uint32_t axis = 0; axis < part.rank; axis++)
            shape.dims[shape.rank++] = part.dims[axis];
    }
    if (!shape.rank)
        return fail(error, KJIT_INVALID, NULL, "expected a list of numbers");
    if (!list_has_shape(list, &shape, 0))
        return fail(error, KJIT_INVALID, NULL, "nested lists must all have the same length");
    if (array->shaped && shape_count(&shape) != shape_count(&array->shape))
        return fail(error, KJIT_INVALID, NULL,
                    "the shape calls for %" PRIu64 " elements, but the list has %" PRIu64,
                    shape_count(&array->shape), shape_count(&shape));
    if (!array->shaped)
        array->shape = shape;
    array->shaped = true;
    array->source = ARRAY_LIST;
    array->list = list;
    return true;
}

static bool parse_base64(const cJSON *node, struct arena *arena, struct array *array,
                         struct error *error) {
    size_t size = cJSON_IsString(node) ? strlen(node->valuestring) : 0, decoded;
    void *bytes = arena_alloc_unset(arena, size / 4 * 3 + 2);
    if (!cJSON_IsString(node) || !base64_decode(node->valuestring, size, bytes, &decoded))
        return fail(error, KJIT_INVALID, NULL, "expected a string of standard base64");
    array->source = ARRAY_BYTES;
    array->bytes = bytes;
    array->byte_count = decoded;
    return true;
}

static bool parse_place(const cJSON *object, const char *key, struct place *place,
                        struct error *error) {
    return json_get_string(object, key, &place->handle, error) &&
           json_get_u64(object, "offset", 0, SHAPE_MAX_COUNT, &place->offset, error);
}

bool place_parse(const cJSON *into, struct place *place, struct error *error) {
    static const char *const keys[] = {"host", "offset", NULL};
    return json_check_keys(into, keys, error) && parse_place(into, "host", place, error) &&
           (place->handle || fail(error, KJIT_INVALID, "host", "expected a handle from host.map"));
}

static const char *const source_keys[] = {"data", "base64", "count", "buffer", "host", NULL};

static bool parse_source(const cJSON *object, const cJSON *source, struct arena *arena,
                         struct array *array, struct error *error) {
    if (strcmp(source->string, "data") == 0)
        return parse_list(source, array, error);
    if (strcmp(source->string, "base64") == 0)
        return parse_base64(source, arena, array, error);
    if (strcmp(source->string, "count") != 0) {
        array->source = strcmp(source->string, "host") == 0 ? ARRAY_HOST : ARRAY_BUFFER;
        return parse_place(object, source->string, &array->from, error);
    }
    uint64_t count;
    if (!json_as_u64(source, 0, SHAPE_MAX_COUNT, &count, error))
        return false;
    if (array->shaped)
        return count == shape_count(&array->shape) ||
               fail(error, KJIT_INVALID, NULL, "\"count\" and \"shape\" disagree");
    array->shaped = true;
    array->shape = (struct shape){1, {count}};
    return true;
}

/* A key that is no slip of an array's is most likely a struct's member. */
static bool fail_unknown_key(const char *key, const char *const *keys, struct error *error) {
    fail_unknown(error, KJIT_INVALID, key, "key", key, keys);
    return !nearest_name(key, keys) &&
           fail(error, KJIT_INVALID, key,
                "%s. A struct is passed as {\"base64\"} of its bytes, and a pointer in it must "
                "become a parameter of its own",
                error->message);
}

static bool parse_object(const cJSON *object, const char *const *extra_keys, struct arena *arena,
                         struct array *array, struct error *error) {
    static const char *const keys[] = {"data", "base64", "count", "buffer", "host", "offset",
                                       "type", "shape",  "out",   "into",   NULL};
    const cJSON *source = NULL, *into = json_get(object, "into");
    for (const cJSON *member = object->child; member; member = member->next) {
        const char *key = member->string;
        if (names_include(extra_keys, key))
            continue;
        if (!names_include(keys, key))
            return fail_unknown_key(key, keys, error);
        if (source && names_include(source_keys, key))
            return fail(error, KJIT_INVALID, key, "an array takes \"%s\" or \"%s\", not both",
                        source->string, key);
        source = names_include(source_keys, key) ? member : source;
    }
    array->shaped = json_get(object, "shape");
    if (!json_get_type(object, "type", &array->type, error) ||
        !json_get_shape(object, "shape", &array->shape, error) ||
        !json_get_string(object, "out", &array->out, error))
        return false;
    if (into && !place_parse(into, &array->into, error))
        return fail_within(error, "into");
    if (source && !parse_source(object, source, arena, array, error))
        return fail_at(error, source->string);
    if (json_get(object, "offset") && !array->from.handle && !names_include(extra_keys, "offset"))
        return fail(error, KJIT_INVALID, "offset", "\"offset\" goes with \"buffer\" or \"host\"");
    if (!source && !array->shaped && !array->out && !into)
        return fail(error, KJIT_INVALID, NULL,
                    "an array needs one of data, base64, count, shape, buffer or host");
    return true;
}

/* Reads a number, a numeric string or a boolean. */
static bool parse_number(const cJSON *node, struct number *number) {
    *number = (struct number){NUMBER_REAL,
                              .real = cJSON_IsBool(node) ? cJSON_IsTrue(node) : node->valuedouble};
    return cJSON_IsString(node) ? number_from_string(node->valuestring, number)
                                : cJSON_IsNumber(node) || cJSON_IsBool(node);
}

bool value_parse(const cJSON *node, const char *const *extra_keys, struct arena *arena,
                 struct value *value, struct error *error) {
    *value = (struct value){.kind = VALUE_ARRAY};
    if (is_list(node))
        return parse_list(node, &value->array, error);
    if (cJSON_IsObject(node))
        return parse_object(node, extra_keys, arena, &value->array, error);
    value->text = cJSON_GetStringValue(node);
    if (parse_number(node, &value->number))
        value->kind = cJSON_IsBool(node) ? VALUE_BOOL : VALUE_NUMBER;
    else
        value->kind = value->text ? VALUE_TEXT : VALUE_NULL;
    return true;
}

bool array_settle(struct array *array, kjit_type type, struct error *error) {
    if (!array->type)
        array->type = type;
    if (!array->type)
        return fail(error, KJIT_INVALID, NULL, "this array needs a \"type\"");
    if (!array->shaped && array->source != ARRAY_BYTES)
        return fail(error, KJIT_INVALID, NULL, "this array needs a \"shape\"");
    if (!array->shaped)
        array->shape = (struct shape){1, {divide_up(array->byte_count, type_size(array->type))}};
    array->shaped = true;
    if (array->source == ARRAY_BYTES && array->byte_count != array_size(array))
        return fail(error, KJIT_INVALID, NULL,
                    "%" PRIu64 " elements of %s take %" PRIu64 " bytes, but %" PRIu64 " came",
                    shape_count(&array->shape), type_name(array->type), array_size(array),
                    array->byte_count);
    return true;
}

uint64_t array_size(const struct array *array) {
    return shape_count(&array->shape) * type_size(array->type);
}

static bool store_packed(const double *numbers, const struct shape *shape, kjit_type type,
                         char **next, struct error *error) {
    uint64_t count = shape_count(shape), index = numbers_store(numbers, count, type, *next, error);
    *next += count * type_size(type);
    if (index == count)
        return true;
    for (uint32_t axis = shape->rank; axis-- > 0; index /= shape->dims[axis])
        fail_within(error, "[%" PRIu64 "]", index % shape->dims[axis]);
    return false;
}

static bool store_list(const cJSON *list, kjit_type type, char **next, struct error *error) {
    size_t size = type_size(type), index = 0;
    struct shape shape;
    const double *packed = json_packed(list, &shape);
    if (packed)
        return store_packed(packed, &shape, type, next, error);
    for (const cJSON *item = list->child; item; item = item->next, index++) {
        struct number number;
        bool stored;
        if (is_list(item)) {
            stored = store_list(item, type, next, error);
        } else {
            stored = parse_number(item, &number) ? number_store(number, type, *next, error)
                                                 : fail(error, KJIT_INVALID, NULL,
                                                        "expected a number, \"nan\", \"inf\", "
                                                        "\"-inf\" or a whole number in a string");
            *next += size;
        }
        if (!stored)
            return fail_within(error, "[%zu]", index);
    }
    return true;
}

bool array_store(const struct array *array, void *elements, struct error *error) {
    uint64_t size = array_size(array);
    if (size && array->source == ARRAY_LIST && !array->list)
        return store_packed(array->bytes, &array->shape, array->type, &(char *){elements}, error);
    if (size && array->source == ARRAY_LIST)
        return store_list(array->list, array->type, &(char *){elements}, error);
    if (size && array->source == ARRAY_BYTES)
        memcpy(elements, array->bytes, size);
    else if (size)
        memset(elements, 0, size);
    return true;
}
