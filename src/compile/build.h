/* One compile inside a worker, from a spec to all that a kernel's entry holds. */
#pragma once

#include "compile/toolkit.h"

/* Fills in a kernel that has its spec and target. Precompiled headers go in `pch_folder`, and
 * none are used if it is NULL. */
bool build_kernel(const struct toolkit *toolkit, const char *pch_folder, struct kernel *kernel,
                  struct arena *arena, struct error *error);
