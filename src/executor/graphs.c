/* Each lane's recent bodies as graphs: built when one comes again, and updated where it differs. */
#include "executor/executor.h"

#include <stdlib.h>
#include <string.h>

static void drop(struct executor *executor, struct cached_graph *cached) {
    if (cached->graph)
        executor->device->graph_free(cached->graph);
    bytes_free(&cached->body);
    *cached = (struct cached_graph){0};
}

void graphs_forget(struct executor *executor, struct lane *lane) {
    for (size_t i = 0; i < GRAPHS_PER_LANE; i++)
        drop(executor, &lane->graphs[i]);
}

static const struct plan_op *op_in(const char *body, size_t at) {
    return (const struct plan_op *)(body + at);
}

/* Now and then the driver makes a build wait for the kernels that are running, and with it all
 * lanes. So a graph is built only beside brief ones; until then its launches go one by one. */
static bool may_build(const struct executor *executor) {
    for (const struct lane *lane = executor->active; lane; lane = lane->next)
        if (lane_is_before(lane, lane->long_kernels_end_at) ||
            (lane_is_busy(lane) && lane_is_before(lane, lane->kernels_end_at) &&
             executor->now - lane->running_since > BRIEF_NS))
            return false;
    return true;
}

static void hold_body(struct cached_graph *cached, const char *body, size_t size) {
    bytes_truncate(&cached->body, 0);
    bytes_append(&cached->body, body, size);
}

static void build(struct executor *executor, struct cached_graph *cached, const struct task *task,
                  const struct piece *piece) {
    if (cached->graph || cached->refused || !task->brisk || !may_build(executor))
        return;
    const char *body = task->plan_bytes + piece->start;
    size_t size = piece->end - piece->start, count = 0;
    struct device_op *ops = xcalloc((size_t)piece->ops * cached->unroll + 1, sizeof *ops);
    for (size_t at = 0; at < size; at += op_in(body, at)->size)
        count += op_resolve(executor, op_in(body, at), &ops[count]);
    for (cached->nodes_per_copy = count; count < cached->nodes_per_copy * cached->unroll; count++)
        ops[count] = ops[count - cached->nodes_per_copy];
    struct error error = {0};
    cached->graph = count ? executor->device->graph_create(ops, count, &error) : NULL;
    cached->refused = !cached->graph;
    hold_body(cached, body, size);
    free(ops);
    executor_exit_if_lost(executor, &error);
}

static bool same_but_for_arguments(const struct plan_op *a, const struct plan_op *b) {
    return a->kind == b->kind && a->size == b->size && a->module == b->module &&
           a->bytes == b->bytes &&
           (a->kind != PLAN_LAUNCH || memcmp(a + 1, b + 1, sizeof(struct geometry)) == 0);
}

static bool update(struct executor *executor, struct cached_graph *cached, const char *body,
                   size_t size) {
    if (cached->body.size != size)
        return false;
    size_t node = 0;
    for (size_t at = 0; at < size; at += op_in(body, at)->size) {
        const struct plan_op *op = op_in(body, at), *held = op_in(cached->body.data, at);
        struct device_op resolved;
        if (!same_but_for_arguments(op, held) || (op->module && op->to != held->to))
            return false;
        if (!op_resolve(executor, op, &resolved))
            continue;
        bool changed = memcmp(op, held, op->size) != 0;
        for (uint32_t copy = 0; changed && copy < cached->unroll; copy++)
            if (!executor->device->graph_update(cached->graph, copy * cached->nodes_per_copy + node,
                                                &resolved))
                return false;
        node++;
    }
    hold_body(cached, body, size);
    return true;
}

static struct cached_graph *find(struct lane *lane, const struct task *task,
                                 const struct piece *piece) {
    for (struct cached_graph *entry = lane->graphs; entry < lane->graphs + GRAPHS_PER_LANE; entry++)
        if (entry->routine == task_plan(task)->routine && entry->first_step == piece->first_step &&
            entry->unroll == task->unroll && entry->steps == piece->steps)
            return entry;
    return NULL;
}

static void note_first_sight(struct executor *executor, struct lane *lane,
                             const struct task *task) {
    struct cached_graph *oldest = lane->graphs;
    for (struct cached_graph *entry = lane->graphs; entry < lane->graphs + GRAPHS_PER_LANE; entry++)
        oldest = entry->last_used < oldest->last_used ? entry : oldest;
    drop(executor, oldest);
    *oldest = (struct cached_graph){task_plan(task)->routine, executor->now, task->piece.first_step,
                                    task->piece.steps, .unroll = task->unroll};
}

struct device_graph *graph_for(struct executor *executor, struct lane *lane,
                               const struct task *task) {
    const struct piece *piece = &task->piece;
    struct cached_graph *cached = find(lane, task, piece);
    /* Building costs as much as many launches, so it waits for a second sight. */
    if (!cached) {
        note_first_sight(executor, lane, task);
        return NULL;
    }
    cached->last_used = executor->now;
    if (!task->brisk)
        return NULL;
    if (cached->graph &&
        !update(executor, cached, task->plan_bytes + piece->start, piece->end - piece->start)) {
        executor->device->graph_free(cached->graph);
        cached->graph = NULL;
    }
    build(executor, cached, task, piece);
    return cached->graph;
}

void graph_build_ahead(struct executor *executor, struct lane *lane, const struct task *task,
                       const struct piece *piece) {
    struct cached_graph *cached = find(lane, task, piece);
    if (cached)
        build(executor, cached, task, piece);
}
