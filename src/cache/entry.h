/* How every tier names a kernel.
 *
 * A kernel is stored under its key. One that read header files is also the latest under its lookup
 * key, which is all that a spec alone can give. */
#pragma once

#include "job/kernel.h"

#define ENTRY_MAX_BYTES GIB

struct digest entry_lookup_key(const struct kernel *kernel);

/* Takes over `encoded`. NULL unless it is a whole entry that may be stored under `name`. */
struct kernel *entry_decode(struct bytes *encoded, const struct digest *name);

/* Reads the kernel's headers, and gives the key that it would have with what they hold now. False
 * if one cannot be read. Blocks. */
bool entry_current_key(const struct kernel *kernel, struct digest *key);

/* What is at a dependency's path now. False if that is no file that can be read. Blocks. */
bool entry_read_dependency(const char *path, struct dependency *now);
