/* First-fit allocation of ranges: of addresses for slabs, and of bytes within one. */
#pragma once

#include "base/memory.h"

struct ranges {
    struct bytes free; /* sorted, and never touching */
};

bool ranges_take(struct ranges *ranges, uint64_t size, uint64_t *start);
void ranges_give(struct ranges *ranges, uint64_t start, uint64_t size);
