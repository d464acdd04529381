/* What the front and an executor say to each other. Both are the same binary. */
#pragma once

#include "base/error.h"
#include "job/plan.h"

#include <stdalign.h>

/* An executor's descriptors. Its standard output and error are one memfd, the console. */
enum { EXECUTOR_RING_FD = 3, EXECUTOR_BELL_FD, EXECUTOR_SLAB_FD, EXECUTOR_BOARD_FD, EXECUTOR_FDS };

#define EXECUTOR_RING_BYTES MIB
#define MAX_LANES 16384
#define STDOUT_MAX_BYTES (64 * KIB)

/* Frames on the ring. An error's `log` is always NULL. */
enum order {
    ORDER_OPEN = 1, /* uint32_t: the device's ordinal */
    ORDER_PLAN,     /* struct plan */
    ORDER_CANCEL,   /* struct lane_order: fail what the lane has not yet issued */
    ORDER_FORGET,   /* struct lane_order: its connection is gone */
    ORDER_LOAD,     /* struct load_order */
    ORDER_UNLOAD,   /* uint32_t: the module */
    ORDER_RELEASE,  /* struct slab_order */
};

enum news {
    NEWS_DEVICES = 1, /* struct devices_news, unasked */
    NEWS_OPENED,      /* struct outcome_news */
    NEWS_LOADED,      /* struct outcome_news, of a module */
    NEWS_RELEASED,    /* struct slab_order */
    NEWS_DONE,        /* struct done_news */
    NEWS_FAILED,      /* struct failed_news: the lane's later plans of that epoch are dropped */
    NEWS_FAULT,       /* struct error; the executor then exits */
    NEWS_TIMEOUT,     /* struct failed_news; the executor lets others finish, briefly, and exits */
};

struct lane_order {
    uint32_t lane, epoch;
};

/* Followed by the image, then the entry's symbol and each variable's, each with its NUL. */
struct load_order {
    uint64_t image_size;
    uint32_t module, variable_count;
    bool prints;
    bool calls_driver; /* for printf, malloc or assert */
};

struct devices_news {
    struct error error;
    unsigned count;
    struct gpu_info gpus[MAX_GPUS];
};

struct outcome_news {
    uint64_t subject;
    struct error error;
};

/* Followed by a double for each timed step, then what the kernels printed. */
struct done_news {
    uint64_t sequence;
    uint32_t lane, timed_steps;
    uint64_t graph_launches;
    uint64_t printed_bytes; /* in all; at most STDOUT_MAX_BYTES of them follow */
};

struct failed_news {
    uint64_t sequence;
    uint32_t lane, step;
    bool started;
    struct error error;
    bool alone; /* a timeout: no other job shared its mark */
};

/* To map a slab, this goes on the slab socket with its descriptor, or without one for new device
 * memory. An outcome_news about its address comes back, with the new descriptor. */
struct slab_order {
    uint64_t address, bytes, host;
};

/* Progress, in memory that the device writes too. It outlives the executor, so the front can tell
 * afterwards which jobs had finished, and which may have started. */
#define MARK_TICK_BITS 16
#define MARK_TICK_MASK ((1U << MARK_TICK_BITS) - 1)

struct board_lane {
    /* The last finished plan's sequence, above a tick that tells marks within a plan apart. */
    alignas(64) _Atomic uint64_t mark;
};

struct board_start {
    _Atomic uint64_t issued; /* the last plan of which any op went to the device */
    _Atomic uint64_t joined; /* the last plan that followed another with no mark between */
};

struct board {
    alignas(64) _Atomic uint64_t uploaded, downloaded;
    alignas(64) _Atomic uint64_t watched_at; /* when the executor last looked for timeouts */
    struct board_lane lanes[MAX_LANES];
    struct board_start starts[MAX_LANES];
};

/* The whole of `kjitd --executor DEVICE COUNT`. */
int executor_main(const char *device, unsigned simulated_count);
