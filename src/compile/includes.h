/* Follows a source's #include lines ahead of NVRTC, to learn what the compile can depend on.
 * Conditions are not evaluated, so it finds every header that might be read. */
#pragma once

#include "compile/toolkit.h"

struct includes {
    const char *source;                        /* with its headers' names spelt out */
    struct strings header_names, header_texts; /* all that NVRTC gets in memory */
    struct named_text *own_headers; /* the user's among those, each with a #line at its start */
    size_t own_count;
    struct strings texts; /* the source and all of the user's headers that it reaches */

    /* Toolkit headers in order of use; `leading` can move to the top with no change of meaning. */
    struct strings toolkit, leading;

    struct dependency *dependencies; /* sorted by path */
    size_t dependency_count;
    struct digest state; /* of those files, with their times of change */

    bool has_host_headers;
    bool shadows_toolkit; /* one of the user's headers stands in for the toolkit's or a shim */
    bool incomplete;      /* NVRTC must search include_dirs itself, and list what it reads */
};

/* `also_read` are paths that an earlier compile of the spec was seen to read. */
bool includes_scan(const struct toolkit *toolkit, const struct spec *spec,
                   const struct strings *also_read, struct arena *arena, struct includes *includes,
                   struct error *error);

/* Whether a macro may be one that the toolkit's headers read. */
bool macro_configures_toolkit(const char *name);
