/* Errors as users see them: a kind, the field at fault and a message with the way out. */
#pragma once

#include <kjit.h>
#include <stdbool.h>

struct error {
    kjit_status kind;
    char field[96];
    char message[768];
    char *log; /* compiler or device output; owned, may be NULL */
};

/* Fills a zeroed or used error and returns false, so that callers can `return fail(...)`.
 * `field` may be NULL. The arguments may point into the error itself. */
bool fail(struct error *error, kjit_status kind, const char *field, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

/* Names the field of an error from code that did not know it. Returns false. */
bool fail_at(struct error *error, const char *field);

/* Puts `outer` in front of the error's field: "block" becomes "steps[2].block". Returns false. */
bool fail_within(struct error *error, const char *outer, ...) __attribute__((format(printf, 2, 3)));

void error_copy(struct error *to, const struct error *from);
void error_clear(struct error *error);

const char *error_kind_name(kjit_status kind);
kjit_status error_kind_from_name(const char *name); /* KJIT_INTERNAL if unknown */
int error_kind_code(kjit_status kind);
