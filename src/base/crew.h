/* Helper threads that share the pieces of a large copy or conversion with their caller. */
#pragma once

#include "base/memory.h"

#include <pthread.h>
#include <stdatomic.h>

#define MOST_HELPERS 11

typedef void crew_work(void *context, size_t piece);

/* Zero-initialised it has no helpers. Work starts them, and they sleep in between. */
struct crew {
    crew_work *work;
    void *context;
    _Atomic size_t unclaimed, unfinished; /* pieces */
    _Atomic uint32_t calls;               /* a futex, which rises when there is something to do */
    _Atomic bool dismissed;
    size_t helper_count;
    pthread_t helpers[MOST_HELPERS];
};

/* Returns when every piece is done. Four pieces should be worth waking a thread for. */
void crew_share(struct crew *crew, size_t pieces, crew_work *work, void *context);
void crew_copy(struct crew *crew, void *to, const void *from, size_t size);
void crew_dismiss(struct crew *crew); /* not after a fork, which leaves the helpers behind */
