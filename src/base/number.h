/* Numbers between text, exact values and the bytes of an element type. */
#pragma once

#include "base/decimal.h"
#include "base/types.h"

struct number {
    enum { NUMBER_REAL, NUMBER_SIGNED, NUMBER_UNSIGNED } kind;
    union {
        double real; /* from a bare JSON number, so possibly rounded */
        int64_t i64;
        uint64_t u64;
    };
};

/* Converts to `type`, or says why it does not fit. The error has no field. */
bool number_store(struct number number, kjit_type type, void *element, struct error *error);
/* The same for many. Returns how many fitted. */
size_t numbers_store(const double *numbers, size_t count, kjit_type type, void *elements,
                     struct error *error);
struct number number_load(kjit_type type, const void *element);
double number_as_double(struct number number);

/* Reads the strings that stand for numbers: "nan", "inf", "-inf" and decimal integers. */
bool number_from_string(const char *text, struct number *number);

/* From here on, a double no longer tells neighbouring integers apart. */
#define EXACT_INTEGER_LIMIT 9007199254740992.0

#define NUMBER_TEXT_MAX DECIMAL_ROOM

/* Writes one element as JSON that reads back to the same bits, and returns its length. */
size_t number_print(kjit_type type, const void *element, char text[NUMBER_TEXT_MAX]);
