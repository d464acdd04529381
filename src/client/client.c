#include "client/client.h"

#include "base/json_write.h"
#include "base/system.h"
#include "client/array.h"
#include "client/host.h"
#include "client/request.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define RING_BYTES (256 * KIB)
#define WATCH_INTERVAL (100 * MILLISECONDS)

/* The library's only global: getpid() would cost every run a system call. */
static unsigned fork_count;

static void count_fork(void) {
    fork_count++;
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, count_fork);
}

const char *kjit_version(void) {
    return KJIT_VERSION;
}

const char *kjit_status_name(kjit_status status) {
    return (unsigned)status <= KJIT_DISCONNECTED ? error_kind_name(status) : "unknown";
}

const char *kjit_type_name(kjit_type type) {
    return (unsigned)type <= KJIT_F64 ? type_name(type) : "unknown";
}

size_t kjit_type_size(kjit_type type) {
    return (unsigned)type <= KJIT_F64 ? type_size(type) : 0;
}

const kjit_error *kjit_last_error(kjit_client *client) {
    const struct error *error = &client->error;
    client->public_error =
        (kjit_error){error->kind, error->message, error->field, error->log ? error->log : ""};
    return &client->public_error;
}

bool client_is_inherited(const kjit_client *client) {
    return client->fork_count != fork_count;
}

bool client_is_live(const kjit_client *client) {
    return !client_is_inherited(client) && !client->lost.kind;
}

bool client_usable(kjit_client *client) {
    if (client_is_live(client))
        return true;
    if (client_is_inherited(client))
        return fail(&client->error, KJIT_DISCONNECTED, NULL,
                    "this client was connected before a fork, and belongs to the parent process; "
                    "connect again in the child");
    error_copy(&client->error, &client->lost);
    return false;
}

void client_lose(kjit_client *client, const char *reason, const char *detail) {
    if (client->lost.kind)
        return;
    fail(&client->lost, KJIT_DISCONNECTED, NULL, "%s: %s", reason, detail);
    /* Unlike close(), this also ends the connection where a forked child has a copy. */
    shutdown(client->socket, SHUT_RDWR);
    request_fail_all(client);
}

/* Receiving */

bool client_exchange(kjit_client *client) {
    struct channel *channel = &client->channel;
    if (client->lost.kind)
        return false;
    uint64_t consumed = channel->consumed;
    bool moved = channel_backlog(channel) && channel_flush(channel);
    struct frame frame;
    while (!client->lost.kind && channel_receive(channel, UINT32_MAX, &frame)) {
        request_take_frame(client, &frame);
        moved = true;
    }
    if (channel->broken)
        client_lose(client, "the ring to kjitd is broken", "a message on it could not be read");
    return moved || channel->consumed != consumed || client->lost.kind;
}

static void take_lines(kjit_client *client) {
    struct bytes *line = &client->line;
    size_t taken = 0;
    for (char *end; (end = memchr(line->data + taken, '\n', line->size - taken));) {
        size_t size = (size_t)(end - line->data) - taken;
        if (size)
            request_take_json(client, line->data + taken, size);
        taken += size + 1;
    }
    bytes_drop_front(line, taken);
}

/* True if the socket had anything to say. */
static bool read_socket(kjit_client *client, int timeout_ms) {
    if (poll(&(struct pollfd){client->socket, POLLIN, 0}, 1, timeout_ms) <= 0)
        return false;
    char chunk[4096];
    int fd = -1;
    ssize_t size = socket_receive(client->socket, chunk, sizeof chunk, &fd);
    if (fd >= 0) {
        if (client->received_fd >= 0)
            close(client->received_fd);
        client->received_fd = fd;
    }
    if (size > 0) {
        bytes_append(&client->line, chunk, (size_t)size);
        take_lines(client);
    } else {
        while (client_exchange(client)) /* its last replies still count */
            continue;
        client_lose(client, "the connection to kjitd is lost",
                    "it stopped or was killed; start it and connect again");
    }
    return true;
}

bool client_progress(kjit_client *client, uint64_t deadline) {
    if (client->event_set >= 0)
        channel_wake(&client->channel);
    if (client_exchange(client))
        return true;
    for (uint64_t start = clock_ns(), now = start; now < deadline; now = clock_ns()) {
        bool heard = false;
        if ((client->awaiting_line || !spin_again(&client->spin, now - start, true)) &&
            channel_sleep(&client->channel, true)) {
            heard =
                read_socket(client, (int)min_u64(divide_up(deadline - now, MILLISECONDS), INT_MAX));
            channel_wake(&client->channel);
        }
        if (client_exchange(client) || heard)
            return true;
    }
    return false;
}

bool client_wait(kjit_client *client) {
    return client_progress(client, client->give_up ? clock_ns() + WATCH_INTERVAL : NO_DEADLINE) ||
           !client->give_up(client->give_up_context) ||
           fail(&client->error, KJIT_INTERRUPTED, NULL, "the caller gave up waiting");
}

void kjit_watch(kjit_client *client, kjit_watcher *give_up, void *context) {
    client->give_up = give_up;
    client->give_up_context = context;
}

bool client_flush(kjit_client *client) {
    channel_flush(&client->channel);
    while (channel_backlog(&client->channel) && !client->lost.kind)
        if (!client_wait(client))
            return false;
    return client_usable(client);
}

/* Event loops. The socket alone would not do: a result that another call took off the ring has no
 * bell left to ring. */

void client_glance(kjit_client *client) {
    uint64_t now = clock_ns();
    if (client->event_set < 0 && now - client->socket_read_at < MILLISECONDS)
        return;
    client->socket_read_at = now;
    read_socket(client, 0);
    client_exchange(client);
}

static void arm_events(kjit_client *client) {
    while (client->pending && !client->finished && !channel_sleep(&client->channel, true))
        client_exchange(client);
    bool raised = client->finished != NULL;
    if (raised == client->event_raised)
        return;
    client->event_raised = raised;
    if (raised)
        eventfd_write(client->event, 1);
    else
        eventfd_read(client->event, &(eventfd_t){0});
}

kjit_status client_return(kjit_client *client, bool ok) {
    if (client->event_set >= 0 && client_is_live(client))
        arm_events(client);
    return ok ? KJIT_OK : client->error.kind;
}

static bool watch(int set, int fd) {
    return epoll_ctl(set, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN}) == 0;
}

int kjit_descriptor(kjit_client *client) {
    if (client->event_set >= 0 || !client_usable(client))
        return client->event_set;
    int set = epoll_create1(EPOLL_CLOEXEC), event = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (set < 0 || event < 0 || !watch(set, event) || !watch(set, client->socket)) {
        fail(&client->error, KJIT_LIMIT, NULL, "cannot make a descriptor: %m");
        close(set);
        close(event);
        return -1;
    }
    client->event_set = set;
    client->event = event;
    client_return(client, true);
    return set;
}

/* Calls */

static void put_request(struct bytes *out, uint64_t id, const char *method, const char *params) {
    bytes_put(out, "{\"jsonrpc\":\"2.0\",");
    if (id) {
        bytes_put(out, "\"id\":");
        bytes_put_u64(out, id);
        bytes_put(out, ",");
    }
    bytes_put(out, "\"method\":");
    json_put_string(out, method);
    bytes_put(out, ",\"params\":");
    bytes_put(out, params);
    bytes_put(out, "}");
}

static bool queue(kjit_client *client, uint64_t id, const char *method, const char *params) {
    struct bytes *out = &client->channel.outbox;
    size_t bound = 128 + 6 * strlen(method) + strlen(params);
    if (bound > UINT32_MAX || !bytes_reserve(out, bound))
        return out_of_memory(&client->error, bound);
    size_t start = frame_begin(out, WIRE_JSON);
    put_request(out, id, method, params);
    frame_end(out, start);
    return true;
}

bool client_send(kjit_client *client, kjit_result *request, const char *method,
                 const char *params) {
    if (!client_usable(client) || !queue(client, request->id, method, params))
        return false;
    request_sent(client, request);
    return true;
}

bool client_call(kjit_client *client, const char *method, const char *params,
                 kjit_result **result) {
    kjit_result *request = request_new(client, result);
    return request_await(client, request, client_send(client, request, method, params), result);
}

static void send_line(kjit_client *client, const char *line, size_t size, int fd) {
    for (size_t sent = 0; sent < size;) {
        ssize_t step = socket_send(client->socket, line + sent, size - sent, sent ? -1 : fd);
        if (step >= 0) {
            sent += (size_t)step;
        } else {
            const char *cause = strerror(errno);
            while (!client->lost.kind && read_socket(client, 0)) /* it may have said why */
                continue;
            client_lose(client, "cannot write to kjitd", cause);
            return;
        }
    }
}

bool client_call_with_fd(kjit_client *client, const char *method, const char *params, int fd,
                         kjit_result **result) {
    kjit_result *request = request_new(client, result);
    bool usable = client_usable(client);
    if (usable) {
        struct bytes line = {0};
        put_request(&line, request->id, method, params);
        bytes_put(&line, "\n");
        request_sent(client, request);
        send_line(client, line.data, line.size, fd);
        bytes_free(&line);
    }
    client->awaiting_line = true;
    bool ok = request_await(client, request, usable, result);
    client->awaiting_line = false;
    return ok;
}

void client_drop_handle(kjit_client *client, const char *method, const char *key,
                        const char *handle) {
    if (!client_is_live(client))
        return;
    struct bytes params = {0};
    bytes_printf(&params, "{\"%s\":", key);
    json_put_string(&params, handle);
    bytes_put(&params, "}");
    queue(client, 0, method, params.data);
    bytes_free(&params);
    channel_flush(&client->channel);
}

static bool check_params(kjit_client *client, const char *json) {
    cJSON *tree = json_parse(json, strlen(json), JSON_PACK_NUMBERS, &client->error);
    if (!tree)
        return false;
    bool ok = cJSON_IsObject(tree);
    cJSON_Delete(tree);
    return ok || fail(&client->error, KJIT_INVALID, "params", "params must be a JSON object");
}

/* The daemon could not answer broken JSON by its id, so it is refused here. */
static bool send_checked(kjit_client *client, kjit_result *request, const char *method,
                         const char *params) {
    if (!method)
        return fail(&client->error, KJIT_INVALID, "method", "the method is NULL");
    if (!params)
        return client_send(client, request, method, "{}");
    return check_params(client, params) &&
           client_send(client, request, method, strchr(params, '{'));
}

kjit_status kjit_call(kjit_client *client, const char *method, const char *params,
                      kjit_result **result) {
    kjit_result *request = request_new(client, result);
    bool sent = send_checked(client, request, method, params);
    return client_return(client, request_await(client, request, sent, result));
}

kjit_status kjit_submit_call(kjit_client *client, const char *method, const char *params,
                             uint64_t tag) {
    kjit_result *request = request_new_submission(client, tag);
    bool sent = send_checked(client, request, method, params);
    return client_return(client, request_detach(client, request, sent));
}

kjit_status kjit_sync(kjit_client *client) {
    client->posted = client->unmapping = false;
    return kjit_call(client, "sync", NULL, NULL);
}

void kjit_listen(kjit_client *client, kjit_listener *listener, void *context) {
    client->listener = listener;
    client->listener_context = context;
}

/* Connecting */

static void ring_bell(struct channel *channel) {
    /* A full socket has bells enough in it, and a closed one shows when it is read. */
    send(CONTAINER_OF(channel, kjit_client, channel)->socket, "\n", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

static bool owns_folder_alone(uid_t user, const char *socket_path) {
    char *path = path_beside(socket_path, ".");
    struct stat folder;
    bool alone = stat(path, &folder) == 0 && folder.st_uid == user &&
                 !(folder.st_mode & (S_IWGRP | S_IWOTH));
    free(path);
    return alone;
}

/* Sources and data must not go to whoever was first to take the socket's path. */
static bool check_owner(kjit_client *client, const char *path, bool chosen) {
    struct ucred peer;
    if (getsockopt(client->socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) != 0)
        return fail(&client->lost, KJIT_DISCONNECTED, NULL, "cannot tell who owns %s: %m", path);
    if (peer.uid == geteuid() || peer.uid == 0 || (chosen && owns_folder_alone(peer.uid, path)))
        return true;
    return fail(&client->lost, KJIT_DISCONNECTED, NULL,
                "%s is served by user %u, who is neither you nor root, so nothing was sent; a "
                "shared daemon's socket must be given by its path, and lie in a folder that only "
                "that user can write to",
                path, peer.uid);
}

static bool dial(kjit_client *client, const char *given) {
    struct sockaddr_un address;
    if (!socket_address(given, &address, &client->lost))
        return false;
    const char *path = address.sun_path, *from_environment = getenv("KJIT_SOCKET");
    client->socket = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (client->socket >= 0 &&
        TEMP_FAILURE_RETRY(connect(client->socket, (struct sockaddr *)&address, sizeof address)) ==
            0)
        return check_owner(client, path, given || (from_environment && *from_environment));
    if (errno == ENOENT || errno == ECONNREFUSED)
        return fail(&client->lost, KJIT_DISCONNECTED, NULL,
                    "no kjitd is listening on %s; start one with `kjitd &` or `systemctl --user "
                    "start kjitd`, or set KJIT_SOCKET to the socket of one that is running",
                    path);
    return fail(&client->lost, KJIT_DISCONNECTED, NULL, "cannot connect to %s: %m", path);
}

/* The reply is not awaited: frames may follow at once, and a refusal fails the first of them. */
static void open_ring(kjit_client *client) {
    int fd = channel_create(RING_BYTES, &client->lost);
    if (fd < 0)
        return;
    if (channel_attach(&client->channel, fd, CHANNEL_CREATOR, ring_bell, &client->lost)) {
        char *line = xasprintf("{\"jsonrpc\":\"2.0\",\"id\":0,\"method\":\"ring.open\","
                               "\"params\":{\"version\":%d}}\n",
                               WIRE_VERSION);
        send_line(client, line, strlen(line), fd);
        free(line);
    }
    close(fd);
}

kjit_status kjit_connect(const char *socket, kjit_client **result) {
    kjit_client *client = *result = xcalloc(1, sizeof *client);
    client->socket = client->received_fd = client->event_set = client->event = -1;
    client->references = 1;
    client->fork_count = fork_count;
    spin_init(&client->spin);
    if (dial(client, socket))
        open_ring(client);
    return client_return(client, client_usable(client));
}

kjit_client *client_retain(kjit_client *client) {
    client->references++;
    return client;
}

void client_release(kjit_client *client) {
    if (--client->references)
        return;
    request_free_all(client);
    bytes_free(&client->hosts);
    error_clear(&client->error);
    error_clear(&client->lost);
    free(client);
}

void kjit_close(kjit_client *client) {
    if (!client)
        return;
    if (client_is_live(client)) {
        request_abandon_all(client);
        if (client->posted)
            kjit_sync(client);
        client_lose(client, "the client is closed", "connect again");
    }
    request_free_all(client);
    stage_free_all(client);
    if (!client_is_inherited(client))
        crew_dismiss(&client->crew);
    channel_close(&client->channel);
    bytes_free(&client->line);
    int *fds[] = {&client->socket, &client->received_fd, &client->event_set, &client->event};
    for (size_t i = 0; i < COUNT_OF(fds); i++) {
        if (*fds[i] >= 0)
            close(*fds[i]);
        *fds[i] = -1;
    }
    client_release(client);
}
