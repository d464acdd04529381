/* What a flight's end means for its request, its buffers and its client. */
#include "server/dispatch.h"

#include <inttypes.h>
#include <string.h>

#define ATTEMPTS_BEFORE_ALONE 2
#define MOST_ATTEMPTS 8

#define STRIKES_TO_RUN_ALONE 2
#define STRIKES_FORGOTTEN_AFTER (60 * SECONDS)
#define FIRST_BACKOFF_MS 25

static bool has_recent_strikes(const struct session *session) {
    return session->server->now - session->last_strike_at < STRIKES_FORGOTTEN_AFTER;
}

enum company outcome_company(const struct request *request) {
    const struct session *session = request->session;
    if (request->attempts >= ATTEMPTS_BEFORE_ALONE)
        return ALONE_THROUGHOUT;
    bool doubtful = request->suspect ||
                    (session->strikes >= STRIKES_TO_RUN_ALONE && has_recent_strikes(session));
    for (size_t i = 0; i < request->run.launch_count; i++)
        doubtful |= request->modules[i]->faulted;
    return doubtful && request->run.launch_count ? ALONE_AT_FIRST : WITH_OTHERS;
}

static void on_backoff_over(uv_timer_t *timer) {
    struct session *session = CONTAINER_OF(timer, struct session, backoff);
    waiter_wake(session->server, &session->waiter);
}

/* Each fault costs every client a new context, so one that keeps causing them is slowed down. */
static void strike(struct session *session) {
    struct server *server = session->server;
    server->now = clock_ns();
    session->strikes = has_recent_strikes(session) ? session->strikes + 1 : 1;
    session->last_strike_at = server->now;
    session->faults++;
    if (session->strikes <= STRIKES_TO_RUN_ALONE)
        return;
    uint64_t pause = (uint64_t)FIRST_BACKOFF_MS
                     << min_u64(session->strikes - STRIKES_TO_RUN_ALONE, 20);
    uv_timer_start(&session->backoff, on_backoff_over,
                   min_u64(pause, server->config->limits.fault_backoff_ms), 0);
}

static void put_kernel_names(struct bytes *out, const struct run *run, int step) {
    struct bytes names = {0};
    size_t count = 0;
    bytes_put(&names, "");
    for (size_t i = 0; i < run->launch_count && names.size < 200; i++) {
        const char *entry = run->launches[i].kernel->spec.entry;
        bool seen = false;
        for (size_t j = 0; j < i; j++)
            seen |= strcmp(run->launches[j].kernel->spec.entry, entry) == 0 &&
                    (step < 0 || run->launches[j].step == (uint32_t)step);
        if (!seen && (step < 0 || run->launches[i].step == (uint32_t)step))
            bytes_printf(&names, "%s%s", count++ ? ", " : "", entry);
    }
    bytes_printf(out, "%s%s",
                 count > 1 ? "one of the kernels "
                 : count   ? "kernel "
                           : "the copy",
                 names.data);
    bytes_free(&names);
}

/* The line of the device's output that tells of a failed assert. */
static void put_assertion(struct bytes *out, const char *log) {
    const char *found = log ? strstr(log, "Assertion `") : NULL, *start = found;
    while (start && start > log && start[-1] != '\n')
        start--;
    if (found)
        bytes_printf(out, ": %.*s", (int)strcspn(start, "\n"), start);
}

static void blame(struct request *request, const struct outcome *outcome) {
    struct session *session = request->session;
    struct error *error = &request->error;
    struct bytes message = {0};
    kjit_status kind = outcome->error->kind;
    put_kernel_names(&message, &request->run, outcome->step);
    if (kind == KJIT_TIMEOUT) {
        uint64_t own = request->job ? request->job->timeout_ms : 0;
        bytes_printf(
            &message,
            " ran for more than %" PRIu64
            " ms and was stopped; look for a loop that never ends, or raise \"timeout_ms\"",
            own ? own : session->server->config->limits.timeout_ms);
    } else {
        bytes_printf(&message, "%s: %s", kind == KJIT_KERNEL_FAULT ? " faulted" : "",
                     outcome->error->message);
        put_assertion(&message, outcome->error->log);
    }
    if (outcome->started && attachments_taint(request))
        bytes_put(&message, "; the buffers that it could write are tainted");
    fail(error, kind, NULL, "%s", message.data);
    error->log = outcome->error->log ? xstrdup(outcome->error->log) : NULL;
    if (outcome->step >= 0)
        job_fail_in_step(request->job, (uint32_t)outcome->step, error);
    bytes_free(&message);
    for (size_t i = 0; i < request->run.launch_count; i++)
        request->modules[i]->faulted |= kind == KJIT_KERNEL_FAULT;
    if (kind == KJIT_KERNEL_FAULT || kind == KJIT_TIMEOUT)
        strike(session);
}

static void retry_or_interrupt(struct request *request, const struct outcome *outcome) {
    request->suspect |= outcome->suspect;
    if (attachments_allow_retry(request, outcome->only) && ++request->attempts < MOST_ATTEMPTS) {
        request->session->server->counters.retries++;
        return;
    }
    /* It cannot be tried alone, so its next run is. */
    for (size_t i = 0; i < request->run.launch_count; i++)
        request->modules[i]->faulted |= outcome->suspect;
    bool tainted = attachments_taint(request);
    fail(&request->error, KJIT_INTERRUPTED, NULL, "the job was cut off, since %s; %s",
         outcome->error->message,
         tainted ? "the buffers that it could write are tainted"
         : request->attempts < MOST_ATTEMPTS
             ? "host memory that it works on in place may be half written"
             : "so were all its retries");
}

static void land(struct request *request, const struct outcome *outcome) {
    struct run *run = &request->run;
    for (size_t i = 0; i < run->launch_count; i++) {
        request->modules[i]->launches += request->job->repeat;
        request->modules[i]->faulted = false;
    }
    if (request->job && request->job->timed)
        request->step_us =
            arena_copy(&run->arena, outcome->step_us, request->job->step_count * sizeof(double));
    if (outcome->printed_size)
        request->printed =
            (struct blob){arena_copy(&run->arena, outcome->printed, outcome->printed_size),
                          outcome->printed_size};
    request->printed_more = outcome->printed_more;
    attachments_heal(request);
    if ((!run->guarded || run_check_guards(run, &request->error)) && request->method->landed)
        request->method->landed(request);
}

void outcome_arrived(struct flight *flight, const struct outcome *outcome) {
    struct request *request = CONTAINER_OF(flight, struct request, flight);
    struct session *session = request->session;
    request->flying = false;
    waiter_wake(session->server, &session->waiter);
    if (outcome->kind == FLIGHT_LANDED)
        land(request, outcome);
    else if (outcome->kind == FLIGHT_FAILED)
        blame(request, outcome);
    else if (outcome->kind == FLIGHT_LOST)
        retry_or_interrupt(request, outcome);
    if (outcome->kind != FLIGHT_LANDED || request->error.kind)
        CONTAINER_OF(flight->lane, struct seat, lane)->clean = false;
    if (outcome->kind != FLIGHT_LANDED) {
        request->staged = false;
        session_recall(request);
    }
}
