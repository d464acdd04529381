/* Keeps a client's jobs and buffer calls in order, from arrival to reply. */
#include "base/json_write.h"
#include "server/connection.h"
#include "server/dispatch.h"
#include "server/methods.h"
#include "server/rpc.h"

#include <inttypes.h>
#include <stdlib.h>
#include <utlist.h>

/* Past this, a client's further requests stay in its socket. */
#define MOST_CHARGED (256 * MIB)
/* The jobs of a client that has gone are dropped only once all that it sent has been seen. */
#define MOST_LEFT_BEHIND 65536

static bool is_ordered(const struct request *request) {
    return request->method && request->method->order != AT_ONCE;
}

static struct waiter *waiter_of(struct request *request) {
    return is_ordered(request) ? &request->session->waiter : &request->waiter;
}

enum readiness request_block(struct request *request) {
    waiter_block(request->session->server, waiter_of(request));
    return WAITING;
}

void request_wake(struct request *request) {
    if (--request->busy == 0)
        waiter_wake(request->session->server, waiter_of(request));
}

static void on_offloaded(uv_work_t *work, int status) {
    (void)status;
    request_wake(work->data);
}

enum readiness request_offload(struct request *request, uv_work_cb work) {
    request->busy++;
    request->work.data = request;
    uv_queue_work(&request->session->server->loop, &request->work, work, on_offloaded);
    return WAITING;
}

bool request_charge(struct request *request, uint64_t bytes) {
    struct server *server = request->session->server;
    uint64_t budget = server->config->limits.message_memory_bytes;
    if (bytes > LARGE_BYTES && server->message_memory + bytes > budget)
        return fail(&request->error, KJIT_LIMIT, NULL,
                    "this needs %" PRIu64 " bytes of the daemon's %" PRIu64
                    " for messages (limits.message_memory_bytes), and %" PRIu64 " are in use",
                    bytes, budget, server->message_memory);
    request->charged += bytes;
    request->session->charged += bytes;
    server->message_memory += bytes;
    return true;
}

enum readiness request_answer(struct request *request, cJSON *result) {
    json_put_tree(&request->result, result);
    cJSON_Delete(result);
    return READY;
}

struct request *request_new(void) {
    /* calloc() would bypass the allocator's per-thread cache. */
    struct request *request = xrealloc(NULL, sizeof *request);
    *request = (struct request){.result_fd = -1};
    return request;
}

void request_free_memory(void *garbage) {
    struct request *request = garbage;
    job_release(request->job);
    cJSON_Delete(request->params);
    cJSON_Delete(request->envelope);
    arena_free(&request->run.arena);
    bytes_free(&request->storage);
    bytes_free(&request->result);
    free(request->error.log);
    free(request);
}

static void request_free(struct request *request) {
    struct session *session = request->session;
    waiter_cancel(&request->waiter);
    if (request->release_state)
        request->release_state(request);
    dispatch_release(request);
    session->charged -= request->charged;
    session->server->message_memory -= request->charged;
    session->requests--;
    if (session->connection)
        connection_review(session->connection);
    if (session->input_ended)
        waiter_wake(session->server, &session->waiter);
    if (!request->large) {
        request_free_memory(request);
        return;
    }
    if (request->job && request->job->references == 1) {
        job_release_kernels(request->job);
    } else {
        job_release(request->job);
        request->job = NULL;
    }
    server_dispose(session->server, request_free_memory, request);
}

static void finish(struct request *request) {
    rpc_reply(request);
    request_free(request);
}

/* A failed notification has no reply to carry its error, so the next request's does. */
static void finish_in_order(struct request *request) {
    struct error *failure = &request->session->failure;
    if ((request->notification || request->maybe_notification) && request->error.kind &&
        !failure->kind && !request->method->unskippable)
        error_copy(failure, &request->error);
    finish(request);
}

static void skip_after_failure(struct request *request) {
    struct error *failure = &request->session->failure;
    error_copy(&request->error, failure);
    if (!request->notification)
        error_clear(failure);
}

static void render_on_thread(uv_work_t *work) {
    rpc_render(work->data, &((struct request *)work->data)->result);
}

/* The most bytes of output that take about 100 µs to write. */
static uint64_t quickly_rendered(const struct request *request) {
    return request->transport == FROM_RING_BINARY || request->base64 ? 256 * KIB : 16 * KIB;
}

/* True once the reply can be sent without holding up the loop. */
static bool is_rendered(struct request *request) {
    if (request->rendered || request->error.kind || request->notification || request->turned_back ||
        request->run.output_bytes < quickly_rendered(request) || !request->method->render)
        return !request->busy;
    request->rendered = request->large = true;
    request_offload(request, render_on_thread);
    return false;
}

static void finish_landed(struct session *session) {
    for (struct request *request;
         (request = session->flying) && !request->flying && is_rendered(request);) {
        DL_DELETE(session->flying, request);
        dispatch_account(request, false);
        finish_in_order(request);
    }
}

static enum readiness advance(struct request *request) {
    if (request->error.kind)
        return REFUSED;
    return request->method->advance ? request->method->advance(request) : READY;
}

/* True if the first waiting request has left the list. */
static bool move_first(struct session *session) {
    struct request *request = session->waiting;
    if (request->busy ||
        (session->flying && (session->flying->prev->barrier || request->method->order == AT_REST)))
        return false;
    if (session->abandoned && !request->error.kind && !request->method->unskippable)
        fail(&request->error, KJIT_INTERRUPTED, NULL, "the client has gone");
    if (session->failure.kind && !request->method->unskippable && !session->flying)
        skip_after_failure(request);
    if (session->failure.kind && session->flying)
        return false;
    enum readiness readiness = advance(request);
    /* An earlier notification may yet fail, and its error would come first. */
    if (readiness == WAITING || (!request->flying && session->flying && readiness == REFUSED))
        return false;
    DL_DELETE(session->waiting, request);
    if (readiness == REFUSED) {
        finish_in_order(request);
    } else {
        DL_APPEND(session->flying, request);
        dispatch_account(request, true);
    }
    return true;
}

void session_recall(struct request *request) {
    struct session *session = request->session;
    for (struct request *last = NULL; request->dispatched && last != request;) {
        last = session->flying->prev;
        DL_DELETE(session->flying, last);
        dispatch_account(last, false);
        DL_PREPEND(session->waiting, last);
    }
}

static void on_session_closed(uv_handle_t *handle) {
    free(CONTAINER_OF(handle, struct session, backoff));
}

static void close_session(struct session *session) {
    struct server *server = session->server;
    prepared_release_all(session);
    job_memo_free(&session->memo);
    holdings_free_own(session);
    for (size_t i = 0; i < MAX_GPUS; i++) {
        struct seat *seat = session->seats[i];
        if (seat) {
            extent_release(&seat->clean_area);
            lane_close(&seat->lane);
            free(seat);
        }
    }
    if (session->connection) {
        session->connection->session = NULL;
        connection_review(session->connection);
    }
    error_clear(&session->failure);
    waiter_cancel(&session->waiter);
    DL_DELETE(server->sessions, session);
    uv_close((uv_handle_t *)&session->backoff, on_session_closed);
}

static void resume_session(struct waiter *waiter) {
    struct session *session = CONTAINER_OF(waiter, struct session, waiter);
    session->awaits_reader = false;
    do
        finish_landed(session);
    while (session->waiting && move_first(session));
    if (session->input_ended && !session->requests && !session->parsing)
        close_session(session);
}

static void resume_request(struct waiter *waiter) {
    struct request *request = CONTAINER_OF(waiter, struct request, waiter);
    if (!request->busy && advance(request) != WAITING)
        finish(request);
}

void session_accept(struct session *session, struct request *request) {
    request->session = session;
    request->arrived_at = session->server->now;
    request->waiter.resume = resume_request;
    session->requests++;
    session->charged += request->charged;
    session->server->message_memory += request->charged;
    if (is_ordered(request))
        DL_APPEND(session->waiting, request);
    if (!request->error.kind && request->method->arrive)
        request->method->arrive(request);
    waiter_wake(session->server, waiter_of(request));
}

void session_call(struct session *session, const struct method *method, cJSON *params,
                  void (*answer)(struct request *), void *context) {
    const struct config *config = session->server->config;
    struct request *request = request_new();
    request->method = method;
    request->transport = FROM_WITHIN;
    request->params = params;
    request->answer = answer;
    request->context = context;
    if (method->parse)
        method->parse(request,
                      &(struct job_setting){config->templates, config->include_dirs, false});
    session_accept(session, request);
}

bool session_has_room(const struct session *session) {
    const struct server *server = session->server;
    const struct limits *limits = &server->config->limits;
    bool memory_is_short =
        session->charged > MOST_CHARGED || server->message_memory > limits->message_memory_bytes;
    uint64_t most = limits->jobs_in_flight + (session->connection->hung_up ? MOST_LEFT_BEHIND : 0);
    return !session->parsing && session->requests < most && !(memory_is_short && session->requests);
}

/* A client that sent notifications expects no replies, and so may leave before they have run. */
static bool has_notifications(const struct session *session) {
    const struct request *lists[] = {session->flying, session->waiting};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        for (const struct request *request = lists[i]; request; request = request->next)
            if (request->notification && !request->method->unskippable)
                return true;
    return false;
}

static void abandon(struct session *session) {
    session->abandoned = true;
    for (size_t i = 0; i < MAX_GPUS; i++)
        if (session->seats[i])
            lane_cancel(&session->seats[i]->lane);
    waiter_wake(session->server, &session->waiter);
    if (session->child)
        abandon(session->child);
}

void session_end_input(struct session *session, bool gone) {
    if (gone && !session->abandoned && !session->parsing && !has_notifications(session))
        abandon(session);
    if (!session->input_ended)
        waiter_wake(session->server, &session->waiter);
    session->input_ended = true;
}

struct session *session_open(struct server *server, struct connection *connection) {
    struct session *session = xcalloc(1, sizeof *session);
    session->server = server;
    session->connection = connection;
    session->id = ++server->last_session;
    session->waiter.resume = resume_session;
    uv_timer_init(&server->loop, &session->backoff);
    DL_APPEND(server->sessions, session);
    return session;
}
