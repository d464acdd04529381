#include "cache/background.h"
#include "server/connection.h"
#include "server/tunings.h"
#include "server/warm.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>
#include <utlist.h>

/* A look at the sockets costs a tenth of a launch, so it is rare while only rings are busy. */
#define SOCKET_LOOK_INTERVAL (40 * MICROSECONDS)
#define SOCKETS_STAY_BUSY MILLISECONDS
#define CORES_LOOK_INTERVAL (10 * MILLISECONDS)
#define ACCEPT_AGAIN_MS 100
#define LAST_REPLIES_MS 5000

void waiter_cancel(struct waiter *waiter) {
    if (waiter->list)
        DL_DELETE(*waiter->list, waiter);
    waiter->list = NULL;
}

static void enlist(struct waiter **list, struct waiter *waiter) {
    waiter_cancel(waiter);
    waiter->list = list;
    DL_APPEND(*list, waiter);
}

void waiter_wake(struct server *server, struct waiter *waiter) {
    if (waiter->list != &server->ready)
        enlist(&server->ready, waiter);
}

void waiter_block(struct server *server, struct waiter *waiter) {
    if (!waiter->list)
        enlist(&server->blocked, waiter);
}

void server_wake_blocked(struct server *server) {
    while (server->blocked)
        enlist(&server->ready, server->blocked);
}

static bool resume_ready(struct server *server) {
    bool any = server->ready;
    for (int turns = 256; server->ready && turns; turns--) {
        struct waiter *waiter = server->ready;
        waiter_cancel(waiter);
        waiter->resume(waiter);
    }
    return any;
}

void server_new_handle(struct server *server, char kind, char handle[HANDLE_SIZE]) {
    snprintf(handle, HANDLE_SIZE, "%c:%016" PRIx64 ":%" PRIu64, kind, server->boot_id,
             ++server->last_handle);
}

void server_dispose(struct server *server, void (*dispose)(void *), void *garbage) {
    background_run(&server->loop, dispose, NULL, garbage);
}

void server_free_bytes(struct server *server, struct bytes *bytes) {
    if (bytes->capacity > MIB)
        server_dispose(server, free, bytes->data);
    else
        free(bytes->data);
    *bytes = (struct bytes){0};
}

static void on_incoming(uv_poll_t *poll, int status, int events);

static void accept_again(uv_timer_t *timer) {
    uv_poll_start(&CONTAINER_OF(timer, struct server, timer)->accepting, UV_READABLE, on_incoming);
}

static void on_incoming(uv_poll_t *poll, int status, int events) {
    (void)status, (void)events;
    struct server *server = CONTAINER_OF(poll, struct server, accepting);
    int fd = accept4(server->listener.fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    server->last_socket_request_at = clock_ns();
    if (fd >= 0) {
        connection_accept(server, fd);
    } else if (errno == EMFILE || errno == ENFILE) {
        uv_poll_stop(poll);
        uv_timer_start(&server->timer, accept_again, ACCEPT_AGAIN_MS, 0);
    }
}

static void drop_stalled(uv_timer_t *timer) {
    connections_drop_stalled(CONTAINER_OF(timer, struct server, timer));
}

static void begin_stopping(struct server *server) {
    log_info("stopping once the jobs in flight have finished");
    sd_notify(false, "STOPPING=1");
    server->stopping = true;
    uv_close((uv_handle_t *)&server->accepting, NULL);
    listener_close(&server->listener);
    uv_timer_start(&server->timer, drop_stalled, LAST_REPLIES_MS, LAST_REPLIES_MS);
    connections_stop_reading(server);
    server_wake_blocked(server);
}

static void finish_stopping(struct server *server) {
    holdings_free_named(server);
    warming_unpin(server);
    supervisor_stop(&server->supervisor);
    kernels_stop(server->kernels);
    uv_close((uv_handle_t *)&server->timer, NULL);
    uv_close((uv_handle_t *)&server->before_sleep, NULL);
    for (size_t i = 0; i < COUNT_OF(server->signals); i++)
        uv_close((uv_handle_t *)&server->signals[i], NULL);
}

static void reload(struct server *server) {
    struct error error = {0};
    struct config *fresh = config_load(&server->flags, &error);
    if (!fresh) {
        log_error("keeping the old configuration: %s%s%s", error.field, error.field[0] ? ": " : "",
                  error.message);
        error_clear(&error);
        return;
    }
    struct config *config = server->config;
    template_set_release(config->templates);
    config->templates = template_set_retain(fresh->templates);
    config->limits = fresh->limits;
    config->cache_max_bytes = fresh->cache_max_bytes;
    log_set_level(fresh->log_level);
    warming_start(server, fresh->warm, 0);
    config_free(fresh);
    log_info("reloaded the warm list, the templates and the limits");
}

static void on_signal(uv_signal_t *handle, int number) {
    struct server *server = handle->data;
    if (number == SIGHUP && !server->stopping) {
        reload(server);
    } else if (!server->stopping) {
        begin_stopping(server);
    } else if (number != SIGHUP) {
        log_warning("a second signal: exiting at once");
        _exit(EXIT_FAILURE);
    }
}

/* One pass over everything that needs no system call. */
static bool pump(struct server *server) {
    bool worked = connections_poll(server);
    worked |= supervisor_poll(&server->supervisor);
    worked |= resume_ready(server);
    worked |= supervisor_flush(&server->supervisor);
    worked |= connections_flush(server);
    return worked;
}

static bool may_finish(const struct server *server) {
    return server->stopping && !server->sessions && !server->connections;
}

/* Timers have just run, and may have made work, so the decision to sleep is taken here. */
static void before_sleep(uv_prepare_t *handle) {
    struct server *server = CONTAINER_OF(handle, struct server, before_sleep);
    if (server->may_sleep && (pump(server) || may_finish(server) || !connections_sleep(server) ||
                              !supervisor_sleep(&server->supervisor)))
        uv_stop(&server->loop);
}

static bool awaiting_device(const struct server *server) {
    bool awaiting = false;
    for (unsigned i = 0; i < server->supervisor.gpu_count; i++)
        awaiting |= server->supervisor.gpus[i].flights || server->supervisor.gpus[i].slabs_mapping;
    return awaiting;
}

/* Keeps compiles off the cores that a job passes through. */
static void spare_cores(struct server *server) {
    cpu_set_t cores;
    CPU_ZERO(&cores);
    CPU_SET((size_t)sched_getcpu(), &cores);
    supervisor_add_cores(&server->supervisor, &cores);
    for (const struct connection *polled = server->polled; polled; polled = polled->polled_next)
        CPU_SET((size_t)channel_peer_core(&polled->ring), &cores);
    kernels_spare_cores(server->kernels, &cores);
}

static void serve(struct server *server) {
    for (uint64_t last_work = clock_ns(), last_look = 0, last_spared = 0; !may_finish(server);) {
        bool worked = pump(server);
        uint64_t now = server->now = clock_ns();
        last_work = worked ? now : last_work;
        if (now - last_spared > CORES_LOOK_INTERVAL && awaiting_device(server)) {
            last_spared = now;
            spare_cores(server);
        }
        server->may_sleep =
            !worked && !spin_again(&server->spin, now - last_work, awaiting_device(server));
        bool sockets_busy =
            now - server->last_socket_request_at < SOCKETS_STAY_BUSY && !awaiting_device(server);
        if (server->may_sleep || sockets_busy || now - last_look > SOCKET_LOOK_INTERVAL) {
            last_look = now;
            uv_run(&server->loop, server->may_sleep ? UV_RUN_ONCE : UV_RUN_NOWAIT);
        }
    }
    finish_stopping(server);
    uv_run(&server->loop, UV_RUN_DEFAULT);
}

static void on_gpu_change(struct supervisor *supervisor) {
    server_wake_blocked(CONTAINER_OF(supervisor, struct server, supervisor));
}

static void on_compiler(void *context) {
    struct server *server = context;
    server->supervisor.compiler_version = kernels_compiler(server->kernels)->version;
    server_wake_blocked(server);
}

static void start_handles(struct server *server) {
    static const int handled[] = {SIGTERM, SIGINT, SIGHUP};
    for (size_t i = 0; i < COUNT_OF(handled); i++) {
        uv_signal_init(&server->loop, &server->signals[i]);
        server->signals[i].data = server;
        uv_signal_start(&server->signals[i], on_signal, handled[i]);
    }
    uv_timer_init(&server->loop, &server->timer);
    uv_prepare_init(&server->loop, &server->before_sleep);
    uv_prepare_start(&server->before_sleep, before_sleep);
    uv_poll_init(&server->loop, &server->accepting, server->listener.fd);
    accept_again(&server->timer);
}

static bool start(struct server *server, struct error *error) {
    struct config *config = server->config;
    struct kernels_config kernels = config_for_kernels(config);
    if (getrandom(&server->boot_id, sizeof server->boot_id, 0) < 0)
        return fail(error, KJIT_INTERNAL, NULL, "cannot get random bytes");
    if (!listener_open(&server->listener, config->socket, config->socket_group, error))
        return false;
    if (!(server->kernels = kernels_start(&server->loop, &kernels, on_compiler, server, error))) {
        listener_close(&server->listener);
        return false;
    }
    start_handles(server);
    server->supervisor =
        (struct supervisor){&server->loop, config->device, (unsigned)config->sim_devices,
                            &config->limits.device, .on_change = on_gpu_change};
    supervisor_start(&server->supervisor);
    server->tunings = tunings_open(config->cache_dir);
    warming_start(server, config->warm, config->warm_recent);
    for (const char *const *folder = config->include_dirs; folder && *folder; folder++)
        if (access(*folder, X_OK) != 0)
            log_warning("include_dirs: cannot search %s: %s", *folder, strerror(errno));
    log_info("listening on %s", server->listener.address.sun_path);
    return true;
}

bool server_run(struct config *config, const struct config_flags *flags, struct error *error) {
    struct server *server = xcalloc(1, sizeof *server);
    server->config = config;
    server->flags = *flags;
    server->started_at = server->now = clock_ns();
    spin_init(&server->spin);
    int status = uv_loop_init(&server->loop);
    bool started =
        status ? fail(error, KJIT_LIMIT, NULL, "cannot start the loop: %s", uv_strerror(status))
               : start(server, error);
    if (started) {
        serve(server);
        warming_free(server);
        tunings_close(server->tunings);
    }
    if (!status)
        uv_loop_close(&server->loop);
    bytes_free(&server->reply);
    config_free(config);
    free(server);
    return started;
}
