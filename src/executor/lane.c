/* Lanes' queues: plans come in, marks pass, and outcomes go back in order. */
#include "executor/executor.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <utlist.h>

/* After a timeout, how long other lanes' kernels get to finish before the device is given up. */
#define TIMEOUT_GRACE (250 * MILLISECONDS)
#define CHECK_AFTER (200 * MICROSECONDS)

void lanes_accept(struct executor *executor, const struct frame *frame) {
    const struct plan *plan = (const struct plan *)frame->data;
    struct lane *lane = executor->lanes[plan->lane];
    if (!lane) {
        lane = executor->lanes[plan->lane] = xcalloc(1, sizeof *lane);
        lane->id = plan->lane;
        lane->epoch = plan->lane_epoch;
        atomic_store(&executor->board->lanes[lane->id].mark, 0);
    }
    if (plan->lane_epoch != lane->epoch)
        return;
    struct task *task = xrealloc(NULL, sizeof *task + frame->size);
    *task = (struct task){.cursor = plan->section_end[PLAN_UPLOAD]};
    memcpy(task->plan_bytes, plan, frame->size);
    if (!lane->tasks)
        DL_APPEND(executor->active, lane);
    DL_APPEND(lane->tasks, task);
    if (!lane->issuing)
        lane->issuing = task;
}

void lanes_cancel(struct executor *executor, const struct lane_order *order) {
    struct lane *lane = executor->lanes[order->lane];
    if (lane && lane->epoch == order->epoch && lane->issuing && !lane->failure.kind)
        fail(&lane->failure, KJIT_INTERRUPTED, NULL, "the job's client has gone");
}

void lanes_forget(struct executor *executor, const struct lane_order *order) {
    lanes_finish(executor); /* the front may have seen its last mark first */
    if (executor->lanes[order->lane])
        graphs_forget(executor, executor->lanes[order->lane]);
    free(executor->lanes[order->lane]);
    executor->lanes[order->lane] = NULL;
}

static void remove_task(struct executor *executor, struct lane *lane, struct task *task) {
    for (size_t i = 0; task->stamps && i < 2 * (size_t)task_plan(task)->step_count; i++)
        if (task->stamps[i])
            executor->device->stamp_free(task->stamps[i]);
    modules_release(executor, task);
    DL_DELETE(lane->tasks, task);
    free(task->stamps);
    free(task);
}

/* Moves what the lane's job printed from the console to `out`, and returns how much it was. */
static uint64_t collect_printed(struct executor *executor, struct lane *lane, struct bytes *out) {
    struct error error = {0};
    if (!executor->device->stream_drain(lane->stream, &error))
        executor_exit_if_lost(executor, &error);
    struct stat console = {0};
    fstat(STDOUT_FILENO, &console);
    size_t start = out->size, kept = min_u64((uint64_t)console.st_size, STDOUT_MAX_BYTES);
    ssize_t got = pread(STDOUT_FILENO, bytes_extend(out, kept), kept, 0);
    bytes_truncate(out, start + (got > 0 ? (size_t)got : 0));
    executor->printer = NULL;
    return ftruncate(STDOUT_FILENO, 0) == 0 ? (uint64_t)console.st_size : kept;
}

static void report_done(struct executor *executor, struct lane *lane, const struct task *task) {
    const struct plan *plan = task_plan(task);
    struct done_news news = {plan->sequence, lane->id,
                             .timed_steps = plan->timed ? plan->step_count : 0,
                             .graph_launches = task->graph_launches};
    struct bytes printed = {0}, *out = &executor->front.outbox;
    if (plan->prints)
        news.printed_bytes = collect_printed(executor, lane, &printed);
    size_t start = frame_begin(out, NEWS_DONE);
    bytes_append(out, &news, sizeof news);
    for (size_t step = 0; step < news.timed_steps; step++) {
        double microseconds = executor->device->stamp_microseconds(task->stamps[2 * step],
                                                                   task->stamps[2 * step + 1]);
        bytes_append(out, &microseconds, sizeof microseconds);
    }
    bytes_append(out, printed.data, printed.size);
    frame_end(out, start);
    bytes_free(&printed);
}

/* Learns from the groups that have ended. Those that are seen at once share the time.
 */
static bool pass_marks(struct executor *executor, struct lane *lane, uint64_t mark) {
    uint32_t passed = (uint32_t)(mark - lane->marks_passed) & MARK_TICK_MASK;
    uint64_t elapsed = executor->now - lane->running_since;
    for (uint32_t i = 0; i < passed; i++) {
        const struct group *group = &lane->groups[lane->marks_passed++ % MAX_MARKS];
        lane->ops_outstanding -= group->ops;
        lane->iteration_ns += elapsed / passed;
        if (!group->iterations)
            continue;
        uint64_t each = lane->iteration_ns / group->iterations;
        executor->timings[group->routine % KNOWN_ROUTINES] = (struct timing){group->routine, each};
        lane->quick_streak = each < QUICK_NS ? lane->quick_streak + 1 : 0;
        lane->iteration_ns = 0;
    }
    if (passed)
        lane->running_since = lane->clock_start = executor->now;
    return passed;
}

static bool finish_tasks(struct executor *executor, struct lane *lane, uint64_t computed) {
    bool in_order = true, progressed = false;
    for (struct task *task = lane->tasks, *next; task && task_plan(task)->sequence <= computed;
         task = next) {
        next = task->next;
        modules_release(executor, task);
        if (!task->download_mark && plan_has(task_plan(task), PLAN_DOWNLOAD))
            task->download_mark = submit_bulk(executor, task, PLAN_DOWNLOAD);
        in_order &=
            !task->download_mark || atomic_load(executor->download.word) >= task->download_mark;
        if (in_order) {
            report_done(executor, lane, task);
            remove_task(executor, lane, task);
            progressed = true;
        }
    }
    return progressed;
}

/* A task that stopped half way may have left constants set, which later launches would see. */
static void reset_variables(struct executor *executor, const struct task *task) {
    const struct plan *plan = task_plan(task);
    struct error error = {0};
    struct device_op reset;
    for (uint32_t at = sizeof *plan; at < plan->section_end[PLAN_EPILOGUE];
         at += plan_op_at(plan, at)->size)
        if (plan_op_at(plan, at)->kind == PLAN_RESET_VARIABLE &&
            op_resolve(executor, plan_op_at(plan, at), &reset))
            executor->device->submit(executor->upload.stream, &reset, &error);
    executor->device->stream_drain(executor->upload.stream, &error);
    executor_exit_if_lost(executor, &error);
}

/* Once nothing of the lane's is left on the device, fails its first task and drops the rest. */
static bool report_failure(struct executor *executor, struct lane *lane) {
    if (lane->tasks != lane->issuing || lane_is_busy(lane))
        return false;
    for (const struct task *task = lane->tasks; task; task = task->next)
        if (task->upload_mark > atomic_load(executor->upload.word))
            return false;
    const struct task *task = lane->tasks;
    struct failed_news news = {task_plan(task)->sequence, lane->id, task->step, task->begun,
                               .error = lane->failure};
    if (task->begun && task_plan(task)->has_variables)
        reset_variables(executor, task);
    if (executor->printer == lane) {
        struct bytes printed = {0};
        collect_printed(executor, lane, &printed);
        bytes_free(&printed);
    }
    channel_put(&executor->front, NEWS_FAILED, &news, sizeof news);
    while (lane->tasks)
        remove_task(executor, lane, lane->tasks);
    lane->issuing = NULL;
    lane->epoch++;
    error_clear(&lane->failure);
    return true;
}

bool lanes_finish(struct executor *executor) {
    bool progressed = false;
    struct lane *lane, *next;
    DL_FOREACH_SAFE (executor->active, lane, next) {
        uint64_t mark =
            atomic_load_explicit(&executor->board->lanes[lane->id].mark, memory_order_acquire);
        progressed |= pass_marks(executor, lane, mark);
        progressed |= finish_tasks(executor, lane, mark >> MARK_TICK_BITS);
        if (lane->failure.kind)
            progressed |= report_failure(executor, lane);
        if (lane->stream && !lane_is_busy(lane) && executor->printer != lane) {
            executor->free_streams[executor->free_stream_count++] = lane->stream;
            lane->stream = NULL;
        }
        if (!lane->tasks)
            DL_DELETE(executor->active, lane);
    }
    return progressed;
}

static const struct group *running_group(const struct lane *lane) {
    return &lane->groups[lane->marks_passed % MAX_MARKS];
}

/* The device does not say when a kernel starts. It may still be queued while older ones fill it. */
static bool may_be_queued(const struct executor *executor, const struct lane *lane) {
    uint64_t blocks_ahead = 0;
    for (const struct lane *other = executor->active; other; other = other->next)
        if (lane_is_busy(other) && other->running_since < lane->running_since)
            blocks_ahead += running_group(other)->blocks;
    return blocks_ahead >= executor->gpu.multiprocessors;
}

static void watch_lane(struct executor *executor, struct lane *lane) {
    const struct group *group = running_group(lane);
    if (may_be_queued(executor, lane))
        lane->clock_start = executor->now;
    if (executor->now - lane->clock_start <= group->timeout_ms * MILLISECONDS || lane->timed_out)
        return;
    struct failed_news news = {group->first_sequence, lane->id, group->step, .started = true};
    news.alone = group->first_sequence == group->sequence;
    channel_put(&executor->front, NEWS_TIMEOUT, &news, sizeof news);
    lane->timed_out = true;
    if (!executor->exit_at)
        executor->exit_at = executor->now + TIMEOUT_GRACE;
}

void lanes_watch(struct executor *executor) {
    bool checked = false, others_running = false;
    atomic_store_explicit(&executor->board->watched_at, executor->now, memory_order_relaxed);
    for (struct lane *lane = executor->active; lane; lane = lane->next) {
        bool copying = lane->tasks->download_mark || lane->tasks->upload_mark;
        others_running |= (lane->tasks->begun && !lane->timed_out) || lane->tasks->download_mark;
        if (!copying && (!lane_is_busy(lane) || executor->now - lane->running_since < CHECK_AFTER))
            continue;
        struct error error = {0};
        if (!checked && !executor->device->stream_check(
                            lane->stream ? lane->stream : executor->upload.stream, &error))
            executor_exit_if_lost(executor, &error);
        checked = true;
        if (lane_is_busy(lane))
            watch_lane(executor, lane);
    }
    if (executor->exit_at && !others_running)
        executor->exit_at = executor->now;
}
