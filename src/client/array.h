/* The caller's arrays: checking and describing them. */
#pragma once

#include "base/public_array.h"
#include "base/value.h"

/* Up to this size an array travels in its message; a larger one is staged in host memory. */
#define INLINE_MAX_BYTES (16 * KIB)

bool array_measure(const kjit_array *array, struct shape *shape, uint64_t *size,
                   struct error *error);

/* The members of an object: "host":...,"offset":... */
void array_put_host(struct bytes *out, struct place place);

bool out_of_memory(struct error *error, uint64_t bytes); /* returns false */
