/* Standard padded base64. */
#pragma once

#include "base/memory.h"

void base64_put(struct bytes *out, const void *data, size_t size);

/* `data` needs room for size / 4 * 3 + 2 bytes. Line breaks and missing padding are accepted. */
bool base64_decode(const char *text, size_t size, void *data, size_t *decoded);
