/* What the parts of kernels.h share. */
#pragma once

#include "cache/remote.h"
#include "cache/resident.h"
#include "server/kernels.h"

struct kernels {
    uv_loop_t *loop;
    const struct compile_limits *compile_limits;
    void (*on_compiler)(void *context);
    void *context;

    struct resident resident;
    struct disk *disk;
    struct remote *remote;                /* NULL unless configured */
    struct compile_pool *pool;            /* NULL once stopping */
    const struct compiler_info *compiler; /* NULL until known */
    struct compiler_info compiler_copy;

    struct flight *flights; /* a table */
    struct flight *unstarted, *backlog, *compiling, *polling;
    uv_timer_t start_timer, poll_timer, save_timer;
    size_t last_polled;

    uint64_t hits[TIER_MISS], compiles, compile_failures;
    /* Flights, writes, reports and, until kernels_stop(), the server. The last shuts all down. */
    size_t holders;
    unsigned open_timers;
};

void kernels_hold(struct kernels *kernels);
void kernels_let_go(void *context); /* takes the kernels; it is a background_step */

/* The name that each tier is first asked for. */
struct digest kernels_lookup_key(const struct spec *spec, const struct target *target,
                                 const struct digest *compiler);

/* As kernels_fetch(), but it compiles, counts and keeps nothing. A miss is not_found. */
void kernels_peek(struct kernels *kernels, const struct kernel_fetch *fetch);

/* Starts the flights that waited for the compiler. */
void kernels_start_flights(struct kernels *kernels);
/* Fails the flights that are waiting; the others fail when their step ends. */
void kernels_ground_flights(struct kernels *kernels);
size_t kernels_count_flights(const struct kernels *kernels);

void kernels_save_uses(struct kernels *kernels);
