/* Loads, unloads, releases and some first launches. The driver makes each wait for every running
 * kernel, and stops all launches meanwhile, so they are done only on an idle device.
 *
 * To get one, all lanes pause for a moment. If some kernel outlasts the pause, the lanes go on, and
 * the next pause comes when the kernels that were running have ended. The last lane to end them is
 * held back, or a lane of long kernels back to back would put the chores off for ever. */
#include "executor/executor.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#define PAUSE (200 * MICROSECONDS)
#define LONGEST_SITTING (400 * MICROSECONDS) /* while lanes wait */
#define LONGEST_CHORE (120 * SECONDS)
#define REST (200 * MICROSECONDS)

struct chore {
    struct chore *prev, *next;
    enum order kind;
    alignas(16) char order[];
};

void chores_add(struct executor *executor, const struct frame *order) {
    struct chore *chore = xcalloc(1, sizeof *chore + order->size);
    chore->kind = order->kind;
    memcpy(chore->order, order->data, order->size);
    DL_APPEND(executor->chores, chore);
}

static void enter_phase(struct executor *executor, int phase) {
    executor->chore_phase = phase;
    executor->chore_phase_since = executor->now;
    executor->paused = phase == CHORES_PAUSING;
}

static void do_chores(struct executor *executor) {
    uint64_t deadline = executor->now + LONGEST_SITTING;
    /* The driver may take its time over PTX, and no kernel is running that could time out. */
    atomic_store(&executor->board->watched_at, executor->now + LONGEST_CHORE);
    for (struct chore *chore; (chore = executor->chores) && executor->now < deadline;
         executor->now = clock_ns()) {
        if (chore->kind == ORDER_LOAD)
            module_load(executor, (const struct load_order *)chore->order);
        else if (chore->kind == ORDER_UNLOAD)
            module_unload(executor, *(const uint32_t *)chore->order);
        else if (chore->kind == ORDER_RELEASE)
            slab_release(executor, (const struct slab_order *)chore->order);
        else
            lane_start_modules(executor, *(const uint32_t *)chore->order);
        deadline = chore->kind == ORDER_PLAN ? 0 : deadline; /* the device is idle no longer */
        DL_DELETE(executor->chores, chore);
        free(chore);
    }
    atomic_store(&executor->board->watched_at, executor->now);
    executor->sittings++;
    enter_phase(executor, CHORES_RESTING);
}

static void await_running_kernels(struct executor *executor) {
    struct lane *lane;
    DL_FOREACH (executor->active, lane) {
        lane->awaited = lane_is_busy(lane);
        lane->awaited_marks = lane->marks_issued;
    }
    enter_phase(executor, CHORES_WAITING);
}

static void watch_awaited_lanes(struct executor *executor) {
    struct lane *lane, *last = NULL;
    unsigned remaining = 0;
    DL_FOREACH (executor->active, lane) {
        lane->awaited &= (int32_t)(lane->awaited_marks - lane->marks_passed) > 0;
        remaining += lane->awaited;
        last = lane->awaited ? lane : last;
    }
    if (remaining == 1) {
        /* Its hold lapses, so a lane of short kernels is not left to wait for a long one. */
        last->awaited_marks = last->marks_issued;
        last->held_until =
            executor->now + 2 * (executor->now - executor->chore_phase_since) + 2 * MILLISECONDS;
        last->held_for_sitting = executor->sittings;
    } else if (remaining == 0) {
        enter_phase(executor, CHORES_PAUSING);
    }
}

bool chores_tend(struct executor *executor) {
    if (!executor->chores || executor->exit_at)
        return false;
    uint64_t elapsed = executor->now - executor->chore_phase_since;
    if (executor->chore_phase == CHORES_RESTING && executor->active && elapsed < REST)
        return false;
    bool idle = true;
    for (const struct lane *lane = executor->active; lane; lane = lane->next)
        idle &= !lane_is_busy(lane);
    if (idle)
        do_chores(executor);
    else if (executor->chore_phase == CHORES_RESTING)
        enter_phase(executor, CHORES_PAUSING);
    else if (executor->chore_phase == CHORES_WAITING)
        watch_awaited_lanes(executor);
    else if (elapsed >= PAUSE)
        await_running_kernels(executor);
    return idle;
}
