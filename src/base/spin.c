#include "base/spin.h"

#include "base/memory.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* A client, the front and the executor each need a core to poll on, and the rest needs one too. */
#define CORES_TO_POLL_FREELY 4

/* A yield this long gave the core to something that keeps it, such as a compile. A sleeper gets its
 * core back when it is woken, but one that yields waits out the other's whole slice. */
#define CROWDED_YIELD (500 * MICROSECONDS)
#define SHORTEST_RETREAT (2 * MILLISECONDS)
#define LONGEST_RETREAT (200 * MILLISECONDS)

uint64_t clock_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * SECONDS + (uint64_t)now.tv_nsec;
}

void spin_init(struct spin *spin) {
    const char *setting = getenv("KJIT_SPIN");
    cpu_set_t cores;
    if (setting && strcmp(setting, "0") == 0)
        *spin = (struct spin){0};
    else if (sched_getaffinity(0, sizeof cores, &cores) == 0 &&
             CPU_COUNT(&cores) < CORES_TO_POLL_FREELY)
        *spin = (struct spin){.idle_ns = 50 * MICROSECONDS, .awaiting_ns = 100 * MICROSECONDS};
    else
        *spin = (struct spin){.idle_ns = 300 * MICROSECONDS,
                              .awaiting_ns = 3 * MILLISECONDS,
                              .hold_ns = 50 * MICROSECONDS};
}

bool spin_again(struct spin *spin, uint64_t ns_since_work, bool awaiting) {
    if (ns_since_work < spin->hold_ns)
        return true;
    uint64_t before = clock_ns();
    if (ns_since_work >= (awaiting ? spin->awaiting_ns : spin->idle_ns) ||
        before < spin->crowded_until)
        return false;
    sched_yield();
    uint64_t after = clock_ns();
    if (after - before > CROWDED_YIELD) {
        /* Once may be chance; a core that is taken again and again is left for longer each time. */
        bool again = before - spin->crowded_until < LONGEST_RETREAT / 4;
        spin->retreat_ns =
            again ? min_u64(4 * spin->retreat_ns, LONGEST_RETREAT) : SHORTEST_RETREAT;
        spin->crowded_until = after + spin->retreat_ns;
    }
    return true;
}
