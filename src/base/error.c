#include "base/error.h"

#include "base/memory.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define KIND_ROW(constant, name, code) [KJIT_##constant] = {name, code},
static const struct {
    const char *name;
    int code;
} kinds[] = {[KJIT_OK] = {"ok", 0}, KJIT_ERROR_MAP(KIND_ROW)};

bool fail(struct error *error, kjit_status kind, const char *field, const char *format, ...) {
    struct error fresh = {.kind = kind};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(fresh.message, sizeof fresh.message, format, arguments);
    va_end(arguments);
    fail_at(&fresh, field);
    free(error->log);
    *error = fresh;
    return false;
}

bool fail_at(struct error *error, const char *field) {
    if (field && !error->field[0])
        snprintf(error->field, sizeof error->field, "%s", field);
    return false;
}

bool fail_within(struct error *error, const char *outer, ...) {
    char path[2 * sizeof error->field];
    va_list arguments;
    va_start(arguments, outer);
    vsnprintf(path, sizeof error->field, outer, arguments);
    va_end(arguments);
    size_t length = strlen(path);
    bool dot = length && error->field[0] && error->field[0] != '[';
    snprintf(path + length, sizeof path - length, "%s%s", dot ? "." : "", error->field);
    memcpy(error->field, path, min_u64(strlen(path) + 1, sizeof error->field - 1));
    return false;
}

void error_copy(struct error *to, const struct error *from) {
    free(to->log);
    *to = *from;
    to->log = from->log ? strdup(from->log) : NULL;
}

void error_clear(struct error *error) {
    free(error->log);
    error->log = NULL;
    error->kind = KJIT_OK;
    error->field[0] = error->message[0] = '\0';
}

const char *error_kind_name(kjit_status kind) {
    return kinds[kind].name;
}

kjit_status error_kind_from_name(const char *name) {
    for (size_t kind = 1; name && kind < COUNT_OF(kinds); kind++)
        if (strcmp(name, kinds[kind].name) == 0)
            return (kjit_status)kind;
    return KJIT_INTERNAL;
}

int error_kind_code(kjit_status kind) {
    return kinds[kind].code;
}
