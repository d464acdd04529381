/* An argument as a client gives it, whichever transport carried it. */
#pragma once

#include "base/json.h"
#include "base/number.h"

enum array_source {
    ARRAY_ZEROS,
    ARRAY_LIST,
    ARRAY_BYTES,
    ARRAY_BUFFER,
    ARRAY_HOST, /* shared memory that the client gave to `host.map` */
};

/* A buffer and an offset in elements, or mapped host memory and an offset in bytes. */
struct place {
    const char *handle;
    uint64_t offset;
};

/* From this size, an output that has no place of its own pays for one in host memory. */
#define ROOM_OUTPUT_BYTES (128 * KIB)

struct array {
    enum array_source source;
    kjit_type type; /* KJIT_UNTYPED takes the type from where the array is used */
    bool shaped;    /* false for bytes, a whole buffer, or an output that a template shapes */
    struct shape shape;
    const cJSON *list; /* or NULL for a list whose `bytes` are doubles */
    const void *bytes;
    uint64_t byte_count;
    struct place from;
    const char *out;   /* return it in the reply under this name */
    struct place into; /* or copy it to host memory */
};

enum value_kind { VALUE_NULL, VALUE_BOOL, VALUE_NUMBER, VALUE_TEXT, VALUE_ARRAY };

struct value {
    enum value_kind kind;
    struct number number; /* 0 or 1 for VALUE_BOOL */
    const char *text;
    struct array array;
};

/* The value points into `node` and `arena`. `extra_keys` are other keys that an array's object may
 * have, NULL-ended, or NULL. */
bool value_parse(const cJSON *node, const char *const *extra_keys, struct arena *arena,
                 struct value *value, struct error *error);

/* Reads {"host", "offset"}. */
bool place_parse(const cJSON *into, struct place *place, struct error *error);

/* Gives an untyped array `type`, and an unshaped one of bytes its length; checks the byte count. */
bool array_settle(struct array *array, kjit_type type, struct error *error);

uint64_t array_size(const struct array *array); /* in bytes, once settled */

/* Writes a settled array of zeros, a list or bytes to `elements`. */
bool array_store(const struct array *array, void *elements, struct error *error);
