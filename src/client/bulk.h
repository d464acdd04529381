/* Large copies, shared among helper threads: one core copies at a fifth of the bus's speed. */
#pragma once

#include "base/memory.h"

#include <pthread.h>
#include <stdatomic.h>

#define MOST_HELPERS 11

/* Zero-initialised it has no helpers. Copies start them, and they sleep in between. */
struct crew {
    char *to;
    const char *from;
    size_t size;
    _Atomic size_t unclaimed, uncopied; /* pieces */
    _Atomic uint32_t calls;             /* a futex, which rises when there is something to do */
    _Atomic bool dismissed;
    size_t helper_count;
    pthread_t helpers[MOST_HELPERS];
};

void bulk_copy(struct crew *crew, void *to, const void *from, size_t size);
void crew_dismiss(struct crew *crew); /* not after a fork, which leaves the helpers behind */
