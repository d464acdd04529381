#include "base/types.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>

#define TYPE_ROW(constant, name, numpy, cuda, size) [KJIT_##constant] = {name, numpy, cuda, size},
static const struct {
    const char *name, *numpy_name, *cuda_name;
    size_t size;
} types[] = {[KJIT_UNTYPED] = {"untyped", "", "void", 1}, KJIT_TYPE_MAP(TYPE_ROW)};

const char *type_name(kjit_type type) {
    return types[type].name;
}

const char *type_cuda_name(kjit_type type) {
    return types[type].cuda_name;
}

size_t type_size(kjit_type type) {
    return types[type].size;
}

bool type_is_float(kjit_type type) {
    return type >= KJIT_F16;
}

bool type_is_unsigned(kjit_type type) {
    return type >= KJIT_U8 && type <= KJIT_U64;
}

bool type_parse(const char *name, kjit_type *type, struct error *error) {
    for (size_t i = COUNT_OF(types) - 1; i > KJIT_UNTYPED; i--) {
        if (strcasecmp(name, types[i].name) == 0 || strcasecmp(name, types[i].numpy_name) == 0) {
            *type = (kjit_type)i;
            return true;
        }
    }
#define LISTED(constant, name, ...) " " name
    return fail(error, KJIT_INVALID, NULL, "unknown type \"%.40s\"; the types are%s", name,
                KJIT_TYPE_MAP(LISTED));
}

bool shape_check(const struct shape *shape, struct error *error) {
    /* Empty extents count as 1, so that no product of some of the extents wraps either. */
    uint64_t count = 1;
    for (uint32_t i = 0; i < shape->rank; i++)
        if (__builtin_mul_overflow(count, max_u64(shape->dims[i], 1), &count) ||
            count > SHAPE_MAX_COUNT)
            return fail(error, KJIT_LIMIT, NULL, "an array holds at most %" PRIu64 " elements",
                        SHAPE_MAX_COUNT);
    return true;
}

uint64_t shape_count(const struct shape *shape) {
    uint64_t count = 1;
    for (uint32_t i = 0; i < shape->rank; i++)
        count *= shape->dims[i];
    return count;
}
