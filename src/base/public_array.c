#include "base/public_array.h"

#include <string.h>

kjit_array array_of(kjit_type type, const struct shape *shape, const void *data) {
    kjit_array array = {.type = type, .rank = shape->rank, .data = (void *)data};
    memcpy(array.shape, shape->dims, shape->rank * sizeof *shape->dims);
    return array;
}

bool array_from_json(const cJSON *object, kjit_array *array, struct error *error) {
    kjit_type type = KJIT_UNTYPED;
    struct shape shape = {0};
    if (!json_get_type(object, "type", &type, error) ||
        !json_get_shape(object, "shape", &shape, error))
        return false;
    *array = array_of(type, &shape, NULL);
    return true;
}
