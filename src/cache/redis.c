#include "cache/redis.h"

#include "base/log.h"
#include "base/memory.h"

#include <fcntl.h>
#include <hiredis/adapters/libuv.h>
#include <hiredis/async.h>
#include <inttypes.h>
#include <stdarg.h>

#define FIRST_RETRY_MS 100
#define LAST_RETRY_MS 10000
#define SENT_BYTES_PER_MS 10000 /* what a large command may add to the timeout */

struct redis {
    uv_loop_t *loop;
    struct redis_config config;
    char *name; /* for the log */
    void (*on_change)(void *context);
    void *context;

    enum redis_state state;
    redisAsyncContext *link;
    uv_timer_t timer; /* the timeout while an answer is due, else the next try */
    uv_getaddrinfo_t lookup;
    struct addrinfo *addresses, *next_address;
    uint64_t commands_due, bytes_due, retry_ms, errors;
    bool resolving, logged_refusal, stopping, closed;
};

struct command {
    struct redis *redis;
    size_t size;
    redis_answered *done;
    void *context;
};

static void connect_next(struct redis *redis);
static void on_retry(uv_timer_t *timer);

static void free_redis(struct redis *redis) {
    uv_freeaddrinfo(redis->addresses);
    free(redis->name);
    free(redis);
}

static void on_closed(uv_handle_t *timer) {
    struct redis *redis = timer->data;
    redis->closed = true;
    if (!redis->resolving)
        free_redis(redis);
}

static void set_state(struct redis *redis, enum redis_state state) {
    redis->state = state;
    if (!redis->stopping)
        redis->on_change(redis->context);
}

/* Every command that is due gets its NULL reply. */
static void hang_up(struct redis *redis) {
    redisAsyncContext *link = redis->link;
    redis->link = NULL;
    if (link)
        redisAsyncFree(link);
}

static void close_redis(struct redis *redis) {
    hang_up(redis);
    if (!uv_is_closing((uv_handle_t *)&redis->timer))
        uv_close((uv_handle_t *)&redis->timer, on_closed);
}

static void give_up(struct redis *redis, const char *cause) {
    if (redis->stopping) {
        close_redis(redis);
        return;
    }
    if (redis->state != REDIS_UP && redis->next_address) {
        hang_up(redis);
        uv_timer_start(&redis->timer, on_retry, 0, 0);
        return;
    }
    if (redis->state != REDIS_DOWN)
        log_warning("going on without the remote cache at %s until it answers: %s", redis->name,
                    cause);
    redis->errors++;
    redis->state = REDIS_DOWN;
    uv_timer_start(&redis->timer, on_retry, redis->retry_ms, 0);
    redis->retry_ms = min_u64(2 * redis->retry_ms, LAST_RETRY_MS);
    hang_up(redis);
    set_state(redis, REDIS_DOWN);
}

static void on_timeout(uv_timer_t *timer) {
    struct redis *redis = timer->data;
    /* hiredis 0.14's adapter passes over a socket's errors, so they show only here. */
    int cause = 0;
    socklen_t size = sizeof cause;
    if (redis->link)
        getsockopt(redis->link->c.fd, SOL_SOCKET, SO_ERROR, &cause, &size);
    give_up(redis, strerror(cause ? cause : ETIMEDOUT));
}

static void watch(struct redis *redis) {
    uv_update_time(redis->loop);
    uv_timer_start(&redis->timer, on_timeout,
                   redis->config.timeout_ms + redis->bytes_due / SENT_BYTES_PER_MS, 0);
}

/* hiredis is freeing the connection already. */
static void on_disconnect(const redisAsyncContext *link, int status) {
    (void)status;
    struct redis *redis = link->data;
    if (redis->link != link)
        return;
    redis->link = NULL;
    give_up(redis, link->err ? link->errstr : "the connection closed");
}

static void on_reply(redisAsyncContext *link, void *answer, void *context) {
    struct command command = *(struct command *)context;
    struct redis *redis = command.redis;
    const redisReply *reply = answer;
    free(context);
    redis->commands_due--;
    redis->bytes_due -= command.size;
    if (!reply)
        on_disconnect(link, REDIS_ERR);
    else if (redis->commands_due)
        watch(redis);
    else
        uv_timer_stop(&redis->timer);

    if (reply && reply->type == REDIS_REPLY_ERROR) {
        if (!redis->logged_refusal)
            log_warning("the remote cache at %s refused a command: %.80s", redis->name, reply->str);
        redis->logged_refusal = true;
        redis->errors++;
        reply = NULL;
    }
    if (command.done)
        command.done(command.context, reply);
    if (redis->stopping && !redis->commands_due)
        close_redis(redis);
}

bool redis_send(struct redis *redis, redis_answered *done, void *context, const char *format, ...) {
    if (redis->state != REDIS_UP || !redis->link)
        return false;
    char *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    int size = redisvFormatCommand(&text, format, arguments);
    va_end(arguments);
    if (size < 0)
        return false;
    struct command *command = xcalloc(1, sizeof *command);
    *command = (struct command){redis, (size_t)size, done, context};
    bool sent =
        redisAsyncFormattedCommand(redis->link, on_reply, command, text, (size_t)size) == REDIS_OK;
    redisFreeCommand(text);
    if (!sent) {
        free(command);
        return false;
    }
    redis->bytes_due += (size_t)size;
    if (!redis->commands_due++ || size > 10 * SENT_BYTES_PER_MS)
        watch(redis);
    return true;
}

/* Answers AUTH, SELECT and PING, of which only the last has a context. */
static void on_greeting(redisAsyncContext *link, void *answer, void *last) {
    struct redis *redis = link->data;
    const redisReply *reply = answer;
    if (!reply) {
        on_disconnect(link, REDIS_ERR);
    } else if (reply->type == REDIS_REPLY_ERROR) {
        /* Only the error's code: the rest may quote the password. */
        char *cause = xasprintf("it answered %.*s; check username, password and database",
                                (int)strcspn(reply->str, " "), reply->str);
        give_up(redis, cause);
        free(cause);
    } else if (last) {
        log_info("using the remote cache at %s", redis->name);
        uv_timer_stop(&redis->timer);
        redis->retry_ms = FIRST_RETRY_MS;
        redis->next_address = NULL;
        set_state(redis, REDIS_UP);
    }
}

static void greet(struct redis *redis, redisAsyncContext *link) {
    const struct redis_config *config = &redis->config;
    if (!link || link->err || redisLibuvAttach(link, redis->loop) != REDIS_OK) {
        give_up(redis, link && link->err ? link->errstr : "out of memory");
        if (link)
            redisAsyncFree(link);
        return;
    }
    fcntl(link->c.fd, F_SETFD, FD_CLOEXEC);
    if (!config->socket)
        redisEnableKeepAlive(&link->c);
    link->data = redis;
    redis->link = link;
    redisAsyncSetDisconnectCallback(link, on_disconnect);
    if (config->username)
        redisAsyncCommand(link, on_greeting, NULL, "AUTH %s %s", config->username,
                          config->password);
    else if (config->password)
        redisAsyncCommand(link, on_greeting, NULL, "AUTH %s", config->password);
    if (config->database)
        redisAsyncCommand(link, on_greeting, NULL, "SELECT %u", (unsigned)config->database);
    redisAsyncCommand(link, on_greeting, redis, "PING");
    watch(redis);
}

static void on_resolved(uv_getaddrinfo_t *lookup, int status, struct addrinfo *addresses) {
    struct redis *redis = lookup->data;
    redis->resolving = false;
    uv_freeaddrinfo(redis->addresses);
    redis->addresses = redis->next_address = addresses;
    if (redis->closed)
        free_redis(redis);
    else if (status || redis->stopping)
        give_up(redis, uv_strerror(status ? status : UV_ECANCELED));
    else
        connect_next(redis);
}

static void connect_next(struct redis *redis) {
    const struct addrinfo *address = redis->next_address;
    if (redis->config.socket) {
        greet(redis, redisAsyncConnectUnix(redis->config.socket));
    } else if (address) {
        char numeric[INET6_ADDRSTRLEN] = "";
        uv_ip_name(address->ai_addr, numeric, sizeof numeric);
        redis->next_address = address->ai_next;
        greet(redis, redisAsyncConnect(numeric, (int)redis->config.port));
    } else if (!redis->resolving) {
        struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
        int status = uv_getaddrinfo(redis->loop, &redis->lookup, on_resolved, redis->config.host,
                                    NULL, &hints);
        redis->resolving = !status;
        if (status)
            give_up(redis, uv_strerror(status));
        else
            watch(redis);
    }
}

static void on_retry(uv_timer_t *timer) {
    connect_next(timer->data);
}

struct redis *redis_start(uv_loop_t *loop, const struct redis_config *config,
                          void (*on_change)(void *context), void *context) {
    struct redis *redis = xcalloc(1, sizeof *redis);
    *redis = (struct redis){.loop = loop,
                            .config = *config,
                            .on_change = on_change,
                            .context = context,
                            .retry_ms = FIRST_RETRY_MS};
    redis->name = config->socket ? xstrdup(config->socket)
                                 : xasprintf("%s:%" PRIu64, config->host, config->port);
    uv_timer_init(loop, &redis->timer);
    redis->timer.data = redis->lookup.data = redis;
    uv_timer_start(&redis->timer, on_retry, 0, 0);
    return redis;
}

void redis_stop(struct redis *redis) {
    redis->stopping = true;
    if (!redis->commands_due)
        close_redis(redis);
}

enum redis_state redis_state(const struct redis *redis) {
    return redis->state;
}

uint64_t redis_errors(const struct redis *redis) {
    return redis->errors;
}
