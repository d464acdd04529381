/* Source files that the build puts inside kjitd: templates, and the headers that kernels see. */
#pragma once

#include <stddef.h>

struct embedded_file {
    const char *path; /* from the top of the source tree */
    const char *text; /* followed by a NUL */
    size_t size;
};

/* Sorted by path, and ended by a NULL path. */
extern const struct embedded_file embedded_files[];
