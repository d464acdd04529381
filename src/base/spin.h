/* When to poll and when to sleep: one policy for clients, the front and the executor. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define MICROSECONDS ((uint64_t)1000)
#define MILLISECONDS ((uint64_t)1000000)
#define SECONDS ((uint64_t)1000000000)

uint64_t clock_ns(void);

struct spin {
    uint64_t idle_ns;     /* how long to poll after the last work */
    uint64_t awaiting_ns; /* the same, while an answer is due */
    uint64_t hold_ns;     /* how long to keep the core before offering it to others */
    uint64_t crowded_until, retreat_ns;
};

/* Fits the policy to the cores that this process may use. KJIT_SPIN=0 turns polling off. */
void spin_init(struct spin *spin);

/* Waits a moment and returns true, or returns false when it is time to sleep. */
bool spin_again(struct spin *spin, uint64_t ns_since_work, bool awaiting);
