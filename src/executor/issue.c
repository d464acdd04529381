/* Gives lanes their turns on the device.
 *
 * A mark tells how far a lane has come, and costs about half a launch. Work that has not been timed
 * gets one after every step, so that a timeout or a fault can be pinned on it. Work that was brisk
 * last time goes in groups or as a graph, and the quickest jobs even share a mark. */
#include "executor/executor.h"

#include <stdatomic.h>

#define TURN_OPS 16
/* A launch blocks, and all lanes with it, once the driver's queue for its stream is full. */
#define WINDOW_OPS 256

#define GRAPH_FEWEST_OPS 3
#define GRAPH_UNROLLED_OPS 128
#define GRAPH_MOST_OPS 1024
#define GRAPH_SPLIT_OPS 18

/* A group has one launch's time limit, so it is formed only where that is generous. */
#define SHORTEST_GROUP_TIMEOUT_MS 10000
#define GROUP_MARGIN 64
#define QUICK_STREAK 4

static bool submit_op(struct executor *executor, struct device_stream *stream,
                      const struct plan_op *op, struct error *error) {
    struct device_op resolved;
    return !op_resolve(executor, op, &resolved) ||
           executor->device->submit(stream, &resolved, error);
}

/* A copy between checked addresses, or a mark, fails only when the device is beyond use. */
static void must(struct executor *executor, bool succeeded, struct error *error) {
    if (!succeeded) {
        error->kind = KJIT_KERNEL_FAULT;
        executor_exit_if_lost(executor, error);
    }
}

uint64_t submit_bulk(struct executor *executor, const struct task *task,
                     enum plan_section section) {
    const struct plan *plan = task_plan(task);
    struct copy_stream *copies = section == PLAN_UPLOAD ? &executor->upload : &executor->download;
    struct error error = {0};
    for (uint32_t at = plan_section_start(plan, section); at < plan->section_end[section];
         at += plan_op_at(plan, at)->size)
        must(executor, submit_op(executor, copies->stream, plan_op_at(plan, at), &error), &error);
    must(executor,
         executor->device->mark(copies->stream, copies->word, ++copies->marks_issued, &error),
         &error);
    return copies->marks_issued;
}

static void close_group(struct executor *executor, struct lane *lane) {
    if (!lane->open.sequence)
        return;
    struct group *group = &lane->groups[lane->marks_issued % MAX_MARKS];
    *group = lane->open;
    uint64_t mark =
        lane->issued_through << MARK_TICK_BITS | ((lane->marks_issued + 1) & MARK_TICK_MASK);
    if (!lane_is_busy(lane))
        lane->running_since = lane->clock_start = executor->now;
    lane->marks_issued++;
    lane->ops_outstanding += group->ops;
    lane->open = (struct group){0};
    struct error error = {0};
    must(executor,
         executor->device->mark(lane->stream, &executor->board->lanes[lane->id].mark, mark, &error),
         &error);
}

/* A long body goes as two graphs, so that the device runs the first third while the arguments of
 * the rest are being updated. */
static void choose_piece(struct executor *executor, struct lane *lane, struct task *task) {
    const struct plan *plan = task_plan(task);
    uint32_t end = plan->section_end[PLAN_BODY];
    bool leading = !task->step && plan->repeat == 1 && plan->body_ops >= GRAPH_SPLIT_OPS;
    struct piece piece = {.start = task->step ? task->cursor : plan->section_end[PLAN_PROLOGUE],
                          .first_step = task->step};
    piece.end = piece.start;
    for (bool enough = false; piece.end < end && !enough; piece.ops++) {
        const struct plan_op *op = plan_op_at(plan, piece.end);
        piece.end += op->size;
        piece.steps += op->ends_step;
        enough = leading && op->ends_step && piece.ops >= plan->body_ops / 3;
    }
    task->piece = piece;
    task->graph = graph_for(executor, lane, task);
    /* Once the first is running, the second could be built only if the frame were brief. */
    if (leading && task->graph)
        graph_build_ahead(executor, lane, task,
                          &(struct piece){piece.end, end, plan->body_ops - piece.ops, piece.steps,
                                          plan->step_count - piece.steps});
}

/* Decides, from the routine's last time, how the next iterations go to the device. */
static void choose_pace(struct executor *executor, struct lane *lane, struct task *task) {
    const struct plan *plan = task_plan(task);
    const struct timing *timing = &executor->timings[plan->routine % KNOWN_ROUTINES];
    uint32_t untimed = plan->repeat - plan->timed;
    task->unroll = (uint32_t)min_u64(max_u64(GRAPH_UNROLLED_OPS / plan->body_ops, 1), untimed);
    task->brisk = timing->routine == plan->routine &&
                  plan->timeout_ms >= SHORTEST_GROUP_TIMEOUT_MS &&
                  timing->ns * max_u64(task->unroll, TURN_OPS) <
                      plan->timeout_ms * MILLISECONDS / GROUP_MARGIN;
    task->brief = task->brisk && timing->ns * max_u64(task->unroll, 1) < BRIEF_NS;
    task->quick = task->brisk && timing->ns * plan->repeat < QUICK_NS && !plan->timed &&
                  !plan->prints && !plan_has(plan, PLAN_DOWNLOAD) &&
                  lane->quick_streak >= QUICK_STREAK;
    if (task->unroll * plan->body_ops >= GRAPH_FEWEST_OPS && plan->body_ops <= GRAPH_MOST_OPS)
        choose_piece(executor, lane, task);
}

static bool uploaded(struct executor *executor, struct task *task) {
    /* The next job's upload starts too, so that the bus does not rest between the two. */
    for (struct task *ahead = task; ahead && (ahead == task || ahead == task->next);
         ahead = ahead->next)
        if (!ahead->upload_mark && plan_has(task_plan(ahead), PLAN_UPLOAD))
            ahead->upload_mark = submit_bulk(executor, ahead, PLAN_UPLOAD);
    return !task->upload_mark || atomic_load(executor->upload.word) >= task->upload_mark;
}

static bool take_stream(struct executor *executor, struct lane *lane, struct task *task) {
    if (!turnstile_pass(executor, &executor->stream_turnstile, task,
                        lane->stream || executor->free_stream_count))
        return false;
    if (!lane->stream)
        lane->stream = executor->free_streams[--executor->free_stream_count];
    return true;
}

static bool try_to_begin(struct executor *executor, struct lane *lane, struct task *task) {
    const struct plan *plan = task_plan(task);
    /* Collecting what a job printed waits for its stream, so nothing may follow it there. */
    if (executor->printer == lane)
        return false;
    if (!task->awaits_idle && modules_unstarted(executor, task, false)) {
        task->awaits_idle = true;
        chores_add(executor, &(struct frame){ORDER_PLAN, sizeof lane->id, (char *)&lane->id});
    }
    if (task->awaits_idle)
        return false;
    if (!task->ticket)
        task->ticket = ++executor->last_ticket;
    /* The stream comes last: a task that holds a module may need one to finish. */
    if ((plan->prints &&
         !turnstile_pass(executor, &executor->printer_turnstile, task, !executor->printer)) ||
        !modules_are_free(executor, lane, task) || !take_stream(executor, lane, task))
        return false;
    modules_hold(executor, lane, task);
    if (plan->prints)
        executor->printer = lane;
    if (plan->timed)
        task->stamps = xcalloc(2 * (size_t)plan->step_count, sizeof(struct device_stamp *));
    if (plan->step_count)
        choose_pace(executor, lane, task);
    if (!task->quick)
        close_group(executor, lane);
    struct board_start *progress = &executor->board->starts[lane->id];
    if (lane->open.sequence)
        atomic_store_explicit(&progress->joined, plan->sequence, memory_order_release);
    atomic_store_explicit(&progress->issued, plan->sequence, memory_order_release);
    task->begun = true;
    return true;
}

static bool is_in_body(const struct task *task) {
    const struct plan *plan = task_plan(task);
    return task->cursor >= plan->section_end[PLAN_PROLOGUE] &&
           task->cursor < plan->section_end[PLAN_BODY];
}

static bool graph_is_next(const struct task *task) {
    const struct plan *plan = task_plan(task);
    return task->graph && task->cursor == task->piece.start &&
           task->iteration + task->unroll + plan->timed <= plan->repeat;
}

/* Streams share the driver's few copy queues, where a copy that waits for a kernel holds up other
 * lanes' copies. So it waits here instead, unless that would fall inside a step's timing. */
static bool copy_must_wait(const struct lane *lane, const struct task *task) {
    const struct plan *plan = task_plan(task);
    if (!lane_is_before(lane, lane->kernels_end_at) ||
        task->cursor == plan->section_end[PLAN_EPILOGUE] || graph_is_next(task) ||
        (plan->timed && task->in_step))
        return false;
    enum plan_op_kind kind = plan_op_at(plan, task->cursor)->kind;
    return kind != PLAN_LAUNCH && kind != PLAN_ZERO;
}

/* Moves on after `steps` steps, which if they end the body were done `times` times over. */
static void end_steps(struct executor *executor, struct lane *lane, struct task *task,
                      uint32_t steps, uint32_t times) {
    const struct plan *plan = task_plan(task);
    task->step += steps;
    if (task->step < plan->step_count) {
        if (task->cursor == task->piece.end)
            choose_piece(executor, lane, task);
        return;
    }
    task->step = 0;
    task->iteration += times;
    lane->open.iterations += times;
    task->cursor = plan->section_end[task->iteration < plan->repeat ? PLAN_PROLOGUE : PLAN_BODY];
    if (task->iteration < plan->repeat && !task->graph)
        choose_pace(executor, lane, task);
}

static void note_launch(struct lane *lane, const struct task *task) {
    lane->kernels_end_at = lane->marks_issued + 1;
    if (!task->brief)
        lane->long_kernels_end_at = lane->kernels_end_at;
}

static bool submit_graph(struct executor *executor, struct lane *lane, struct task *task) {
    lane->open.ops += task->unroll * task->piece.ops;
    note_launch(lane, task);
    task->graph_launches++;
    task->cursor = task->piece.end;
    if (!executor->device->graph_submit(lane->stream, task->graph, &lane->failure))
        return false;
    end_steps(executor, lane, task, task->piece.steps, task->unroll);
    return true;
}

static bool stamp(struct executor *executor, struct lane *lane, struct task *task, bool after) {
    if (!task->stamps || task->iteration + 1 != task_plan(task)->repeat)
        return true;
    struct device_stamp **slot = &task->stamps[2 * task->step + after];
    *slot = executor->device->stamp(lane->stream, &lane->failure);
    return *slot;
}

static bool submit_at_cursor(struct executor *executor, struct lane *lane, struct task *task) {
    const struct plan *plan = task_plan(task);
    const struct plan_op *op = plan_op_at(plan, task->cursor);
    bool begins_step = !task->in_step && is_in_body(task);
    task->in_step = is_in_body(task) && !op->ends_step;
    task->cursor += op->size;
    lane->open.ops++;
    if (op->kind == PLAN_LAUNCH)
        note_launch(lane, task);
    if ((begins_step && !stamp(executor, lane, task, false)) ||
        !submit_op(executor, lane->stream, op, &lane->failure) ||
        (op->ends_step && !stamp(executor, lane, task, true)))
        return false;
    if (op->ends_step)
        end_steps(executor, lane, task, 1, 1);
    return true;
}

/* Submits one op or one graph, and the mark after it if one is due. */
static void submit_next(struct executor *executor, struct lane *lane, struct task *task) {
    const struct plan *plan = task_plan(task);
    uint32_t end = plan->section_end[PLAN_EPILOGUE];
    if (!lane->open.sequence)
        lane->open = (struct group){.first_sequence = plan->sequence, .step = task->step};
    lane->open.sequence = plan->sequence;
    lane->open.routine = plan->routine;
    lane->open.blocks = max_u64(lane->open.blocks, plan->most_blocks);
    lane->open.timeout_ms = (uint32_t)max_u64(lane->open.timeout_ms, plan->timeout_ms);
    bool was_in_body = is_in_body(task);
    if (task->cursor < end && !(graph_is_next(task) ? submit_graph(executor, lane, task)
                                                    : submit_at_cursor(executor, lane, task))) {
        executor_exit_if_lost(executor, &lane->failure);
        return;
    }
    if (task->cursor == end) {
        lane->issued_through = plan->sequence;
        lane->issuing = task->next;
    }
    if (task->cursor == end ? !task->quick : was_in_body && !task->in_step && !task->brisk)
        close_group(executor, lane);
}

/* After a timeout nothing begins, and no chore is done that a lane should wait for. */
static bool is_held(const struct executor *executor, const struct lane *lane) {
    if (executor->exit_at)
        return lane->timed_out || !lane->issuing->begun;
    return executor->paused ||
           (lane->held_for_sitting == executor->sittings && executor->now < lane->held_until);
}

static bool may_issue(const struct executor *executor, const struct lane *lane) {
    uint32_t marks = lane->marks_issued - lane->marks_passed;
    return lane->issuing && !lane->failure.kind && !is_held(executor, lane) &&
           (marks < 2 || (marks < MAX_MARKS - 2 && lane->ops_outstanding < WINDOW_OPS));
}

static bool take_turn(struct executor *executor, struct lane *lane) {
    uint32_t ops_before = lane->ops_outstanding, submitted = 0;
    for (; may_issue(executor, lane) && submitted < TURN_OPS &&
           (lane->ops_outstanding + lane->open.ops - ops_before < TURN_OPS ||
            (lane->issuing->step && graph_is_next(lane->issuing)));
         submitted++) {
        struct task *task = lane->issuing;
        if ((!task->begun && !uploaded(executor, task)) || copy_must_wait(lane, task) ||
            (task->begun ? !take_stream(executor, lane, task)
                         : !try_to_begin(executor, lane, task)))
            break;
        submit_next(executor, lane, task);
        task->ticket = ++executor->last_ticket; /* so a long job takes turns for its stream */
    }
    close_group(executor, lane);
    return submitted;
}

void lane_start_modules(struct executor *executor, uint32_t id) {
    struct lane *lane = executor->lanes[id];
    if (!lane || !lane->issuing || !lane->issuing->awaits_idle)
        return;
    lane->issuing->awaits_idle = false;
    lane->held_until = 0;
    modules_unstarted(executor, lane->issuing, true);
    take_turn(executor, lane);
}

bool lanes_issue(struct executor *executor) {
    bool issued = false;
    for (struct lane *lane = executor->active; lane; lane = lane->next)
        issued |= take_turn(executor, lane);
    return issued;
}
