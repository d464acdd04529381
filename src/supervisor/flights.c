/* Plans on their way through an executor, and what became of each when it died. */
#include "base/log.h"
#include "base/spin.h"
#include "supervisor/internal.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <utlist.h>

#define GLANCED_FLIGHTS 8
#define WATCHDOG_MS 2000
#define FIRST_PATIENCE_MS 5
/* A fault nearly always shows within this, so a longer job need not keep the others out. */
#define ALONE_AT_FIRST_MS 1000

void lane_open(struct lane *lane, struct gpu *gpu, flight_ended *on_outcome) {
    uint64_t id = 0;
    ranges_take(&gpu->lane_ids, 1, &id);
    *lane = (struct lane){gpu, (uint32_t)id, .on_outcome = on_outcome};
    if (!gpu->lanes)
        gpu->lanes = xcalloc(MAX_LANES, sizeof(struct lane *));
    gpu->lanes[id] = lane;
}

static void order_about(struct lane *lane, enum order order) {
    if (lane->gpu->opened)
        channel_put(&lane->gpu->executor->channel, order,
                    &(struct lane_order){lane->id, lane->epoch}, sizeof(struct lane_order));
}

void lane_cancel(struct lane *lane) {
    if (lane->flights)
        order_about(lane, ORDER_CANCEL);
}

static void end_claim(struct gpu *gpu) {
    gpu->alone = NULL;
    uv_timer_stop(&gpu->alone_timer);
    gpu->supervisor->on_change(gpu->supervisor);
}

void lane_close(struct lane *lane) {
    if (lane->gpu->alone == lane)
        end_claim(lane->gpu);
    order_about(lane, ORDER_FORGET);
    lane->gpu->lanes[lane->id] = NULL;
    ranges_give(&lane->gpu->lane_ids, lane->id, 1);
}

/* Others do not wait for a long kernel on the claimant's behalf: it asks again, with more
 * patience, once what was in the way has landed. */
static void on_claim_expired(uv_timer_t *timer) {
    struct gpu *gpu = CONTAINER_OF(timer, struct gpu, alone_timer);
    gpu->alone->alone_after = gpu->last_sequence;
    gpu->alone->alone_patience_ms *= 2;
    end_claim(gpu);
}

static void claim(struct lane *lane, uint64_t milliseconds) {
    struct gpu *gpu = lane->gpu;
    gpu->alone = lane;
    uv_update_time(gpu->supervisor->loop);
    uv_timer_start(&gpu->alone_timer, on_claim_expired, milliseconds, 0);
}

bool lane_admit(struct lane *lane, enum company company) {
    struct gpu *gpu = lane->gpu;
    if (gpu->alone && (gpu->alone != lane || gpu->flights))
        return false;
    if (company == WITH_OTHERS)
        return true;
    if (!gpu->flights) {
        lane->alone_patience_ms = 0;
        claim(lane, company == ALONE_THROUGHOUT ? UINT32_MAX : ALONE_AT_FIRST_MS);
        return true;
    }
    if (!lane->flights && gpu->flights->sequence > lane->alone_after) {
        lane->alone_patience_ms = max_u64(lane->alone_patience_ms, FIRST_PATIENCE_MS);
        claim(lane, lane->alone_patience_ms);
    }
    return false;
}

/* The executor enforces timeouts itself, but not while it is stuck inside the driver. */
static void on_watchdog(uv_timer_t *timer) {
    struct gpu *gpu = CONTAINER_OF(timer, struct gpu, watchdog);
    struct executor_process *process = gpu->dying ? gpu->dying : gpu->executor;
    if (!gpu->flights) {
        uv_timer_stop(timer);
        return;
    }
    uint64_t shortest_ms = UINT32_MAX,
             watched_at_ms = atomic_load(&process->board->watched_at) / MILLISECONDS;
    for (const struct flight *flight = gpu->flights; flight; flight = flight->next)
        shortest_ms = min_u64(shortest_ms, flight->timeout_ms);
    if (clock_ns() / MILLISECONDS >
        max_u64(watched_at_ms, gpu->flights->sent_at_ms) + shortest_ms + WATCHDOG_MS) {
        log_error("device %u: the executor has stopped answering", gpu->index);
        uv_process_kill(&process->handle, SIGKILL);
    }
}

void lane_send(struct lane *lane, struct flight *flight, const struct run *run, uint32_t timeout_ms,
               bool clear_clean_area) {
    struct gpu *gpu = lane->gpu;
    struct bytes *out = &gpu->executor->channel.outbox;
    struct plan head = {++gpu->last_sequence, .lane = lane->id, .lane_epoch = lane->epoch,
                        .timeout_ms = timeout_ms};
    size_t start = frame_begin(out, ORDER_PLAN), plan_at = out->size;
    plan_write(out, run, &head, clear_clean_area);
    frame_end(out, start);
    const struct plan *plan = (const struct plan *)(out->data + plan_at);
    *flight = (struct flight){.lane = lane,
                              .sequence = plan->sequence,
                              .sent_at_ms = uv_now(gpu->supervisor->loop),
                              .timeout_ms = timeout_ms,
                              .has_kernels = plan->most_blocks,
                              .needs_report =
                                  plan->timed || plan->prints || plan_has(plan, PLAN_DOWNLOAD)};
    /* With others queued behind it, they all go together at the end of the loop's turn. */
    if (!lane->flights)
        channel_flush(&gpu->executor->channel);
    if (!uv_is_active((uv_handle_t *)&gpu->watchdog))
        uv_timer_start(&gpu->watchdog, on_watchdog, WATCHDOG_MS / 4, WATCHDOG_MS / 4);
    DL_APPEND(gpu->flights, flight);
    DL_APPEND2(lane->flights, flight, lane_prev, lane_next);
}

static void end_flight(struct flight *flight, const struct outcome *outcome) {
    struct lane *lane = flight->lane;
    DL_DELETE(lane->gpu->flights, flight);
    DL_DELETE2(lane->flights, flight, lane_prev, lane_next);
    if (lane->gpu->alone == lane && !lane->flights)
        end_claim(lane->gpu);
    lane->on_outcome(flight, outcome);
}

void flights_done(struct gpu *gpu, const struct frame *frame) {
    const struct done_news *news = (const struct done_news *)frame->data;
    struct outcome outcome = {FLIGHT_LANDED, .started = true,
                              .step_us = (const double *)(news + 1)};
    outcome.printed = (const char *)(outcome.step_us + news->timed_steps);
    outcome.printed_size = (size_t)(frame->data + frame->size - outcome.printed);
    outcome.printed_more = news->printed_bytes > outcome.printed_size;
    gpu->supervisor->graph_launches += news->graph_launches;
    const struct lane *lane = gpu->lanes[news->lane];
    if (lane && lane->flights && lane->flights->sequence == news->sequence)
        end_flight(lane->flights, &outcome);
}

static uint64_t finished_in(const struct lane *lane, const struct board *board) {
    return atomic_load(&board->lanes[lane->id].mark) >> MARK_TICK_BITS;
}

static bool land_if_marked(struct flight *flight, const struct board *board) {
    bool landed = !flight->needs_report && flight == flight->lane->flights &&
                  flight->sequence <= finished_in(flight->lane, board);
    if (landed)
        end_flight(flight, &(struct outcome){FLIGHT_LANDED, .started = true});
    return landed;
}

bool flights_glance(struct gpu *gpu) {
    bool any = false;
    struct flight *flight = gpu->opened && !gpu->dying ? gpu->flights : NULL;
    for (int looked = 0; flight && looked < GLANCED_FLIGHTS; looked++) {
        struct flight *next = flight->next;
        any |= land_if_marked(flight, gpu->executor->board);
        flight = next;
    }
    return any;
}

void flights_failed(struct gpu *gpu, const struct failed_news *news) {
    struct lane *lane = gpu->lanes[news->lane];
    lane->epoch++;
    end_flight(lane->flights, &(struct outcome){FLIGHT_FAILED, &news->error, news->started,
                                                .step = (int)news->step});
    while (lane->flights)
        end_flight(lane->flights, &(struct outcome){.kind = FLIGHT_RETURNED});
}

enum progress { FINISHED, MAYBE_RUNNING, NOT_STARTED };

/* A lane runs in order, so of its unfinished flights only the first can have started, and those
 * that share its mark. */
static enum progress progress_of(const struct flight *flight, const struct board *board) {
    const struct lane *lane = flight->lane;
    const struct board_start *progress = &board->starts[lane->id];
    uint64_t finished = finished_in(lane, board);
    if (flight->sequence <= finished)
        return FINISHED;
    bool next_up = flight == lane->flights || flight->lane_prev->sequence <= finished;
    bool reached = next_up || flight->sequence <= atomic_load(&progress->joined);
    return reached && flight->sequence <= atomic_load(&progress->issued) ? MAYBE_RUNNING
                                                                         : NOT_STARTED;
}

static const struct failed_news *timeout_in(const struct executor_process *process,
                                            const struct lane *lane) {
    const struct failed_news *timeouts = (const struct failed_news *)process->timeouts.data;
    for (size_t i = 0; i < process->timeouts.size / sizeof *timeouts; i++)
        if (timeouts[i].lane == lane->id)
            return &timeouts[i];
    return NULL;
}

struct inquest {
    const struct executor_process *process;
    size_t suspects; /* flights with kernels that may have been running */
    struct error fault, timeout, loss;
};

static struct outcome judge(const struct inquest *inquest, const struct flight *flight) {
    const struct executor_process *process = inquest->process;
    const struct failed_news *timeout = timeout_in(process, flight->lane);
    enum progress progress = progress_of(flight, process->board);
    bool running = progress == MAYBE_RUNNING && flight->has_kernels;
    if (progress == NOT_STARTED)
        return (struct outcome){.kind = FLIGHT_RETURNED};
    if (running && timeout && timeout->alone && timeout->sequence == flight->sequence)
        return (struct outcome){FLIGHT_FAILED, &inquest->timeout, true, .step = (int)timeout->step};
    if (running && process->fault.kind && inquest->suspects == 1)
        return (struct outcome){FLIGHT_FAILED, &inquest->fault, true, .step = -1};
    bool only =
        flight == flight->lane->flights &&
        (!flight->lane_next || progress_of(flight->lane_next, process->board) == NOT_STARTED);
    return (struct outcome){FLIGHT_LOST, &inquest->loss, true,
                            .suspect = running && (process->fault.kind || timeout), .only = only};
}

static void open_inquest(struct inquest *inquest) {
    const struct executor_process *process = inquest->process;
    fail(&inquest->timeout, KJIT_TIMEOUT, NULL, "it passed its time limit");
    fail(&inquest->loss, KJIT_INTERRUPTED, NULL, "%s",
         process->fault.kind      ? "one of several kernels in flight faulted"
         : process->timeouts.size ? "a kernel in flight passed its time limit"
                                  : "the executor process was killed");
    if (process->fault.kind) {
        error_copy(&inquest->fault, &process->fault);
        inquest->fault.log = process_console(process);
    }
    log_warning("device %u has a new executor: %s", process->gpu->index,
                process->fault.kind ? process->fault.message : inquest->loss.message);
}

void flights_settle(struct gpu *gpu, struct executor_process *process) {
    struct inquest inquest = {.process = process};
    open_inquest(&inquest);
    struct flight *flight, *next;
    size_t count = 0, index = 0;
    DL_FOREACH_SAFE (gpu->flights, flight, next) {
        inquest.suspects +=
            flight->has_kernels && progress_of(flight, process->board) == MAYBE_RUNNING;
        count += !land_if_marked(flight, process->board);
    }
    /* Each is judged by its neighbours in the lane, so all are judged before any is ended. */
    struct outcome *outcomes = xcalloc(count, sizeof *outcomes);
    DL_FOREACH (gpu->flights, flight)
        outcomes[index++] = judge(&inquest, flight);
    for (index = 0; index < count; index++)
        end_flight(gpu->flights, &outcomes[index]);
    free(outcomes);
    error_clear(&inquest.fault);
}
