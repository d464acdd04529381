/* The front: one loop that owns every connection, the cache and the GPUs' supervisor. */
#pragma once

#include "base/spin.h"
#include "server/config.h"
#include "server/listener.h"

/* From this size on, a message is parsed, converted, printed and freed on the thread pool. */
#define LARGE_BYTES (64 * KIB)

#define HANDLE_SIZE 40
#define LATENCY_BUCKETS 256

/* Something that goes on later, from the loop: callbacks only wake it, so nothing re-enters. */
struct waiter {
    struct waiter *prev, *next, **list;
    void (*resume)(struct waiter *waiter);
};

struct counters {
    uint64_t jobs, jobs_failed, faults, timeouts, interrupted, retries;
    uint64_t latency_sum_ns, latencies[LATENCY_BUCKETS];
};

struct server {
    uv_loop_t loop;
    struct config_flags flags;
    struct config *config; /* as at the start, but for the limits and the templates */
    struct kernels *kernels;
    struct supervisor supervisor;
    struct tunings *tunings;

    struct listener listener;
    uv_poll_t accepting;
    uv_timer_t timer; /* to accept again, or at the end to give up on clients that do not read */
    uv_prepare_t before_sleep;
    uv_signal_t signals[3];
    struct spin spin;
    uint64_t started_at, now, last_socket_request_at; /* `now` is from this turn of the loop */
    bool may_sleep, stopping;

    struct waiter *ready;   /* resumed in this turn of the loop */
    struct waiter *blocked; /* made ready by any news of the GPUs, the compiler or warming */
    struct connection *connections, *polled, *unflushed;
    struct session *sessions;
    uint64_t connection_count, last_session, last_handle, boot_id;
    uint64_t message_memory; /* charged for parsing and for replies */
    struct bytes reply;      /* reused for small ones */
    struct holding *named_buffers;
    uint64_t buffer_count;

    struct warming *warming;
    struct counters counters;
};

/* Serves until a signal ends it. Takes over `config`. */
bool server_run(struct config *config, const struct config_flags *flags, struct error *error);

void waiter_wake(struct server *server, struct waiter *waiter);
void waiter_block(struct server *server, struct waiter *waiter);
void waiter_cancel(struct waiter *waiter);
void server_wake_blocked(struct server *server);

/* A handle that no daemon has given before. */
void server_new_handle(struct server *server, char kind, char handle[HANDLE_SIZE]);

/* Calls `dispose(garbage)` on the thread pool. */
void server_dispose(struct server *server, void (*dispose)(void *), void *garbage);
void server_free_bytes(struct server *server, struct bytes *bytes);
