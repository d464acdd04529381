/* Precompiled toolkit headers, in a folder that workers and daemons share. */
#pragma once

#include "compile/toolkit.h"

/* `prefix` is a unit that holds only #include lines and the header stop. Returns the path of its
 * precompiled header, made now if need be; or NULL, and the caller compiles without one. */
const char *pch_obtain(const struct toolkit *toolkit, const char *folder,
                       const struct nvrtc_input *prefix, struct arena *arena);
