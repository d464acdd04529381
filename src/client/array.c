#include "client/array.h"

#include "base/json_write.h"

#include <string.h>

bool array_measure(const kjit_array *array, struct shape *shape, uint64_t *size,
                   struct error *error) {
    if ((unsigned)array->type > KJIT_F64)
        return fail(error, KJIT_INVALID, NULL, "%d is not a kjit_type", array->type);
    if (array->rank > KJIT_MAX_RANK)
        return fail(error, KJIT_INVALID, NULL, "the array has %u dimensions, and %d are allowed",
                    array->rank, KJIT_MAX_RANK);
    shape->rank = array->rank;
    memcpy(shape->dims, array->shape, sizeof shape->dims);
    if (!shape_check(shape, error))
        return false;
    *size = shape_count(shape) * type_size(array->type);
    return true;
}

void array_put_host(struct bytes *out, struct place place) {
    bytes_put(out, "\"host\":");
    json_put_string(out, place.handle);
    bytes_put(out, ",\"offset\":");
    bytes_put_u64(out, place.offset);
}

bool out_of_memory(struct error *error, uint64_t bytes) {
    return fail(error, KJIT_OUT_OF_MEMORY, NULL, "this process could not allocate %llu bytes",
                (unsigned long long)bytes);
}
