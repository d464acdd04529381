/* The executor's state, shared by its parts: main.c (the loop), lane.c and issue.c (plans),
 * graphs.c, modules.c, chores.c (what needs an idle device) and slabs.c. */
#pragma once

#include "base/channel.h"
#include "base/spin.h"
#include "device/device.h"
#include "executor/protocol.h"

#include <uthash.h>

#define MAX_STREAMS 32
#define MAX_MARKS 256 /* outstanding on one lane */
#define GRAPHS_PER_LANE 32
#define KNOWN_ROUTINES 4096
#define BRIEF_NS (2 * MILLISECONDS)
#define QUICK_NS (50 * MICROSECONDS) /* a job this short may share a mark with the next */

/* Keeps newcomers from overtaking a task that waits. Waiters ask again in each pass. */
struct turnstile {
    uint64_t ticket, pass;
};

struct module_variable {
    uint64_t address, bytes, initial; /* all 0 for one that the module left out */
};

struct module {
    uint32_t id;
    struct device_module *loaded;
    struct module_variable *variables;
    uint32_t variable_count;
    bool unstarted; /* its first launch sets up printf or malloc, and waits for every kernel */
    /* Tasks of one lane run in order; across lanes, one that changes a variable runs alone. */
    uint32_t holders, changers;
    const struct lane *sole_lane;
    struct turnstile turnstile;
    UT_hash_handle hh;
};

/* Whole steps of a body, which can go to the device as one graph. */
struct piece {
    uint32_t start, end; /* in bytes from the start of the plan */
    uint32_t ops, first_step, steps;
};

struct task {
    struct task *prev, *next;
    uint64_t ticket;                     /* its place in turnstiles, once it could start */
    uint64_t upload_mark, download_mark; /* 0 until those copies are submitted */
    bool begun, awaits_idle, in_step, holds_modules;
    bool brisk, brief,
        quick; /* by its last time: far within its limit; within BRIEF_NS; QUICK_NS */
    uint32_t iteration, step, cursor;
    struct piece piece;
    struct device_graph *graph; /* of that piece, `unroll` times over */
    uint32_t unroll, graph_launches;
    struct device_stamp **stamps; /* two a step */
    alignas(8) char plan_bytes[];
};

/* The ops between two marks. */
struct group {
    uint64_t first_sequence, sequence, routine, blocks;
    uint32_t ops, iterations, step, timeout_ms;
};

struct cached_graph {
    uint64_t routine, last_used;
    uint32_t first_step, steps, unroll;
    size_t nodes_per_copy;
    bool refused; /* the driver would not build it */
    struct device_graph *graph;
    struct bytes body; /* the ops that it holds now */
};

/* One connection's plans, in order. */
struct lane {
    uint32_t id, epoch;
    struct lane *prev, *next; /* among the lanes that have tasks */
    struct task *tasks, *issuing;
    struct device_stream *stream; /* borrowed while it has work on the device */
    uint64_t issued_through;      /* the last plan that was issued whole */

    struct group open, groups[MAX_MARKS];
    uint32_t marks_issued, marks_passed, ops_outstanding;
    /* The counts of marks that follow its last launch, and its last that is not known to be brief.
     */
    uint32_t kernels_end_at, long_kernels_end_at;
    uint64_t running_since, clock_start; /* of the oldest group */
    uint64_t iteration_ns;
    uint32_t quick_streak;

    struct error failure; /* of `issuing`, reported once the lane has drained */
    uint32_t awaited_marks;
    bool awaited, timed_out;
    uint64_t held_until, held_for_sitting;
    struct cached_graph graphs[GRAPHS_PER_LANE];
};

struct copy_stream {
    struct device_stream *stream;
    _Atomic uint64_t *word;
    uint64_t marks_issued;
};

struct executor {
    const struct device_api *device;
    struct gpu_info gpu;
    struct channel front;
    struct board *board;
    uint64_t now, pass, last_ticket;

    struct lane *lanes[MAX_LANES], *active;
    struct device_stream *free_streams[MAX_STREAMS];
    unsigned free_stream_count;
    struct turnstile stream_turnstile, printer_turnstile;
    const struct lane *printer;
    struct copy_stream upload, download;
    struct module *modules;
    size_t unstarted_modules;

    /* How long one iteration of a routine took when it last ran. */
    struct timing {
        uint64_t routine, ns;
    } timings[KNOWN_ROUTINES];

    struct chore *chores;
    enum { CHORES_RESTING, CHORES_PAUSING, CHORES_WAITING } chore_phase;
    uint64_t chore_phase_since, sittings;
    bool paused;      /* no lane may issue */
    uint64_t exit_at; /* after a timeout; else 0 */
};

static inline const struct plan *task_plan(const struct task *task) {
    return (const struct plan *)task->plan_bytes;
}

static inline bool lane_is_busy(const struct lane *lane) {
    return lane->marks_passed != lane->marks_issued;
}

/* Whether the lane has yet to pass that many marks, the open group's among them. */
static inline bool lane_is_before(const struct lane *lane, uint32_t marks) {
    uint32_t to_go = marks - lane->marks_passed;
    return to_go && to_go <= lane->marks_issued + (lane->open.sequence != 0) - lane->marks_passed;
}

/* main.c */
/* Reports the fault and exits, if that is what the error is. */
void executor_exit_if_lost(struct executor *executor, const struct error *error);

/* lane.c */
void lanes_accept(struct executor *executor, const struct frame *frame);
void lanes_cancel(struct executor *executor, const struct lane_order *order);
void lanes_forget(struct executor *executor, const struct lane_order *order);
bool lanes_finish(struct executor *executor); /* true if anything happened */
void lanes_watch(struct executor *executor);  /* for faults and timeouts */

/* issue.c */
bool lanes_issue(struct executor *executor);
/* On an idle device: gives a turn to a lane whose task has been waiting for that. */
void lane_start_modules(struct executor *executor, uint32_t id);
/* Submits a bulk section and returns its mark. */
uint64_t submit_bulk(struct executor *executor, const struct task *task, enum plan_section section);

/* graphs.c */
/* The graph for the task's piece, with its arguments, or NULL for now. */
struct device_graph *graph_for(struct executor *executor, struct lane *lane,
                               const struct task *task);
void graph_build_ahead(struct executor *executor, struct lane *lane, const struct task *task,
                       const struct piece *piece);
void graphs_forget(struct executor *executor, struct lane *lane);

/* modules.c */
void module_load(struct executor *executor, const struct load_order *order);
void module_unload(struct executor *executor, uint32_t id);
/* False for an op that has nothing to do. */
bool op_resolve(const struct executor *executor, const struct plan_op *op,
                struct device_op *resolved);
bool turnstile_pass(const struct executor *executor, struct turnstile *turnstile,
                    const struct task *task, bool open);
bool modules_are_free(struct executor *executor, const struct lane *lane, const struct task *task);
void modules_hold(struct executor *executor, const struct lane *lane, struct task *task);
/* Whether the task launches any unstarted module; with `starting`, they then count as started. */
bool modules_unstarted(struct executor *executor, const struct task *task, bool starting);
void modules_release(struct executor *executor, struct task *task);

/* chores.c */
void chores_add(struct executor *executor, const struct frame *order);
bool chores_tend(struct executor *executor);

/* slabs.c */
bool slab_thread_start(struct executor *executor, struct error *error);
void slab_release(struct executor *executor, const struct slab_order *order);
