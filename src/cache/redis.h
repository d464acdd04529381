/* One connection to Redis that times out quickly, and comes back by itself. */
#pragma once

#include <hiredis/hiredis.h>
#include <stdbool.h>
#include <stdint.h>
#include <uv.h>

struct redis_config {
    const char *host, *socket;       /* one of them */
    const char *username, *password; /* each may be NULL */
    uint64_t port, database, timeout_ms;
};

enum redis_state { REDIS_STARTING, REDIS_UP, REDIS_DOWN };

struct redis;

/* `config` must live until redis_stop(). `on_change` runs when the state has changed. */
struct redis *redis_start(uv_loop_t *loop, const struct redis_config *config,
                          void (*on_change)(void *context), void *context);
/* Waits for the replies that are due, then frees all. */
void redis_stop(struct redis *redis);

enum redis_state redis_state(const struct redis *redis);
uint64_t redis_errors(const struct redis *redis);

/* `reply` is NULL if Redis refused the command or was lost. */
typedef void redis_answered(void *context, const redisReply *reply);

/* Takes hiredis's format. False, and no call of `done` (which may be NULL), unless it is up. */
bool redis_send(struct redis *redis, redis_answered *done, void *context, const char *format, ...);
