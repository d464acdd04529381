/* The front's side of the GPUs: their executors, what is loaded and mapped there, what is in
 * flight, and who is to blame when an executor dies. */
#pragma once

#include "base/channel.h"
#include "executor/protocol.h"
#include "job/kernel.h"
#include "supervisor/ranges.h"

#include <uthash.h>
#include <uv.h>

/* After WAITING, ask again once on_change has run. */
enum readiness { READY, WAITING, REFUSED };

struct device_limits {
    uint64_t device_memory_bytes, pinned_memory_bytes, modules;
};

/* Device memory or pinned host memory, of which each GPU has its own. */
struct space {
    bool host;
    struct ranges addresses;
    struct slab *pool; /* empty slabs, the latest first */
    uint64_t bytes;
};

struct gpu {
    struct supervisor *supervisor;
    unsigned index;
    struct gpu_info info;

    struct executor_process *executor, *dying;
    bool opened;
    unsigned failed_starts;
    struct error problem; /* why it last failed to open */
    uint64_t problem_at;

    struct flight *flights; /* by sequence */
    uint64_t last_sequence;
    struct ranges lane_ids;
    struct lane **lanes; /* by id */
    struct lane *alone;  /* the lane that has claimed the device for one job */
    uv_timer_t alone_timer, watchdog;

    struct space device, host;
    struct slab *slabs, *slabs_wanted;
    unsigned slabs_mapping, slabs_restoring, slabs_releasing;
    uint64_t slabs_released;
    uv_timer_t trim_timer;

    struct gpu_module *modules, *modules_by_id, *unused_modules;
    uint32_t last_module;
};

struct supervisor {
    uv_loop_t *loop;
    const char *device; /* "auto", "sim" or "none" */
    unsigned simulated_count;
    const struct device_limits *limits;
    void (*on_change)(struct supervisor *supervisor);

    unsigned compiler_version; /* for the message when a driver is too old for it */
    bool known, stopping;
    struct error problem; /* why there is no GPU */
    unsigned gpu_count;
    struct gpu gpus[MAX_GPUS]; /* with none, the first has an H100's limits, to plan against */
    struct executor_process *processes, *standby;
    uv_timer_t standby_timer;
    uint64_t restarts, graph_launches;
};

/* The caller has set the first five fields. */
void supervisor_start(struct supervisor *supervisor);
/* Every lane, extent and module must have been given back. */
void supervisor_stop(struct supervisor *supervisor);

bool supervisor_poll(struct supervisor *supervisor);  /* true if there was news */
bool supervisor_flush(struct supervisor *supervisor); /* true if orders moved */
bool supervisor_sleep(struct supervisor *supervisor); /* false if there is news already */

/* Adds the cores that the executors with work are on. */
void supervisor_add_cores(const struct supervisor *supervisor, cpu_set_t *cores);

/* Starts the GPU's executor if it has none. */
enum readiness gpu_open(struct gpu *gpu, struct error *error);
const char *gpu_state_name(const struct gpu *gpu);

/* Flights: flights.c */

struct outcome {
    enum {
        FLIGHT_LANDED,
        FLIGHT_FAILED,   /* through its own fault */
        FLIGHT_LOST,     /* may have run, wholly or in part, when the executor died */
        FLIGHT_RETURNED, /* never started */
    } kind;
    const struct error *error; /* why it failed or was lost */
    bool started;
    bool suspect; /* lost, and perhaps the cause */
    bool only;    /* lost, and no other flight of its lane was */
    int step;     /* failed there, or -1 if that is not known */
    const double *step_us;
    const char *printed;
    size_t printed_size;
    bool printed_more;
};

/* One plan on its way through an executor. */
struct flight {
    struct flight *prev, *next, *lane_prev, *lane_next;
    struct lane *lane;
    uint64_t sequence, sent_at_ms;
    uint32_t timeout_ms;
    bool has_kernels;
    bool needs_report; /* the executor has more to do after its last kernel */
};

typedef void flight_ended(struct flight *flight, const struct outcome *outcome);

/* One connection's flights on one GPU. They end in the order in which they were sent. */
struct lane {
    struct gpu *gpu;
    uint32_t id, epoch;
    struct flight *flights;
    uint64_t alone_after, alone_patience_ms;
    flight_ended *on_outcome;
};

enum company { WITH_OTHERS, ALONE_AT_FIRST, ALONE_THROUGHOUT };

struct run;

/* The caller keeps below MAX_LANES. */
void lane_open(struct lane *lane, struct gpu *gpu, flight_ended *on_outcome);
void lane_close(struct lane *lane); /* it has no flights */
/* Whether an open GPU takes a plan now; if so, lane_send() must follow. */
bool lane_admit(struct lane *lane, enum company company);
void lane_send(struct lane *lane, struct flight *flight, const struct run *run, uint32_t timeout_ms,
               bool clear_clean_area);
void lane_cancel(struct lane *lane);

/* Memory: slabs.c */

/* The slabs that one owner is using. Zero-initialised it is empty. */
struct heap {
    struct slab *slabs;
    uint64_t bytes;
};

struct extent {
    struct slab *slab; /* NULL when it holds nothing */
    uint64_t address, bytes;
};

/* Gives an empty extent memory, and tells whether an extent's memory is mapped. */
enum readiness extent_acquire(struct extent *extent, struct gpu *gpu, struct heap *heap, bool host,
                              uint64_t bytes, struct error *error);
/* Makes an extent of a client's memfd, which stays the caller's. */
bool extent_adopt(struct extent *extent, struct gpu *gpu, int fd, uint64_t bytes,
                  struct error *error);
enum readiness extent_readiness(const struct extent *extent, struct error *error);
void extent_release(struct extent *extent);

char *extent_memory(const struct extent *extent); /* of acquired host memory */
/* The slab's descriptor, for a client to map. That slab will serve no other owner. */
int extent_export(const struct extent *extent, uint64_t *slab_bytes, uint64_t *offset);

/* Modules: modules.c */

/* A kernel's module on one GPU. It holds no reference, so the kernel can leave the memory cache. */
struct gpu_module {
    struct digest key;
    struct gpu *gpu;
    uint32_t id; /* 0 while no executor has been told to load it */
    bool loaded;
    bool faulted; /* its last launch brought the device down */
    struct error *failure;
    unsigned users, fatal_loads;
    uint64_t launches;
    char entry[64];
    struct gpu_module *prev, *next;
    UT_hash_handle hh, by_id;
};

struct gpu_module *gpu_module_acquire(struct gpu *gpu, const struct kernel *kernel);
enum readiness gpu_module_load(struct gpu_module *module, const struct kernel *kernel,
                               struct error *error);
void gpu_module_release(struct gpu_module *module); /* takes NULL */
