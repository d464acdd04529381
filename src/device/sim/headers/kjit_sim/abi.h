/* What a kernel built for sim may ask of the executor. Read as C and as C++. */
#pragma once

/* What fresh shared memory holds: a NaN in every float type, and a large integer. */
#define KJIT_SIM_POISON 0x7ffb7ffb7ffb7ffbull

enum kjit_sim_wait {
    KJIT_SIM_POLL,     /* the thread may be spinning: now and then others get a turn */
    KJIT_SIM_SLEEP,    /* for `value` nanoseconds */
    KJIT_SIM_WARP,     /* for the lanes in `mask`, which all learn each other's `value` */
    KJIT_SIM_CONVERGE, /* for the lanes that come to the same call */
    KJIT_SIM_BLOCK,
    KJIT_SIM_GRID,
};

struct kjit_sim_reply {
    unsigned met; /* the mask of lanes that met, or how many of a block gave a true `value` */
    const unsigned long long *values; /* by lane; valid until the next wait */
};

struct kjit_sim_host {
    void *(*locate)(unsigned long offset); /* the running thread's view of a thread_local */
    struct kjit_sim_reply (*wait)(enum kjit_sim_wait kind, unsigned mask, unsigned long long value);
    int (*print)(const char *format, __builtin_va_list arguments);
    void (*fault)(const char *format, ...); /* does not return */
    unsigned long (*clock_ns)(void);
};
