/* uthash, for tables whose keys are digests and so need no more hashing. */
#pragma once

#include <string.h>

#define HASH_FUNCTION(key, size, hash) memcpy(&(hash), key, sizeof(hash))
#include <uthash.h>
