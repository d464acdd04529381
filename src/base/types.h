/* The twelve element types, and the shapes of arrays. */
#pragma once

#include "base/error.h"
#include "base/memory.h"

#include <string.h>

const char *type_name(kjit_type type);
const char *type_cuda_name(kjit_type type);
size_t type_size(kjit_type type); /* 1 for KJIT_UNTYPED */
bool type_is_float(kjit_type type);
bool type_is_unsigned(kjit_type type);

/* A constant size makes each memcpy() one move. */
static inline void element_copy(void *to, const void *from, size_t size) {
    switch (size) {
    case 1: memcpy(to, from, 1); break;
    case 2: memcpy(to, from, 2); break;
    case 4: memcpy(to, from, 4); break;
    default: memcpy(to, from, 8);
    }
}

/* Takes "f32", "F32" and "float32". The error lists the types and has no field. */
bool type_parse(const char *name, kjit_type *type, struct error *error);

/* Far above any device's memory, and low enough that sizes in bytes never wrap. */
#define SHAPE_MAX_COUNT ((uint64_t)1 << 48)

struct shape {
    uint32_t rank;
    uint64_t dims[KJIT_MAX_RANK];
};

/* Refuses a shape with an extent or a count above SHAPE_MAX_COUNT. */
bool shape_check(const struct shape *shape, struct error *error);
uint64_t shape_count(const struct shape *shape); /* of a checked shape */
