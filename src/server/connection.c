#include "server/connection.h"

#include "base/system.h"
#include "server/rpc.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <utlist.h>

/* What one client may read or write in one turn of the loop. */
#define READ_BYTES (128 * KIB)
#define WRITE_BYTES (256 * KIB)
#define FRAMES_PER_TURN 16

uint64_t connection_backlog(const struct connection *connection) {
    return connection->output_bytes + channel_backlog(&connection->ring);
}

static bool wants_input(const struct connection *connection) {
    return connection->session && session_has_room(connection->session) &&
           connection_backlog(connection) < MOST_UNREAD_BYTES;
}

static bool reads_ring(const struct connection *connection) {
    return connection->ring.mapping && !connection->ring_stopped && wants_input(connection);
}

void connection_review(struct connection *connection) {
    if (!connection->unflushed && !connection->closing)
        DL_APPEND2(connection->server->unflushed, connection, unflushed_prev, unflushed_next);
    connection->unflushed = !connection->closing;
}

static void set_polled(struct connection *connection, bool polled) {
    struct server *server = connection->server;
    if (polled && !connection->polled && connection->ring.mapping) {
        DL_APPEND2(server->polled, connection, polled_prev, polled_next);
        channel_wake(&connection->ring);
        connection->polled = true;
    } else if (!polled && connection->polled) {
        DL_DELETE2(server->polled, connection, polled_prev, polled_next);
        connection->polled = false;
    }
    connection->ring_used_at = server->now;
}

static void drop_first_output(struct connection *connection) {
    struct outgoing *first = connection->output;
    DL_DELETE(connection->output, first);
    connection->output_bytes -= first->bytes.size - first->sent;
    if (first->fd >= 0)
        close(first->fd);
    server_free_bytes(connection->server, &first->bytes);
    free(first);
}

/* The client will read nothing more. What it has sent may still be waiting to be read. */
static void hang_up(struct connection *connection) {
    connection->hung_up = true;
    while (connection->output)
        drop_first_output(connection);
    server_free_bytes(connection->server, &connection->ring.outbox);
    connection->ring.outbox_sent = 0;
    connection_review(connection);
}

/* Moves `from` to the end of `to`, with no copy if `to` is empty and `from` is large. */
static void move_bytes(struct server *server, struct bytes *to, struct bytes *from) {
    if (to->size || from->size < LARGE_BYTES) {
        bytes_append(to, from->data, from->size);
        return;
    }
    server_free_bytes(server, to);
    *to = *from;
    *from = (struct bytes){0};
}

static void write_socket(struct connection *connection) {
    for (uint64_t budget = WRITE_BYTES; connection->output && budget;) {
        struct outgoing *first = connection->output;
        ssize_t sent = socket_send(connection->fd, first->bytes.data + first->sent,
                                   min_u64(first->bytes.size - first->sent, budget),
                                   first->sent ? -1 : first->fd);
        if (sent < 0) {
            if (errno != EAGAIN)
                hang_up(connection);
            return;
        }
        budget -= (uint64_t)sent;
        first->sent += (size_t)sent;
        connection->output_bytes -= (uint64_t)sent;
        connection->bytes_moved += (uint64_t)sent;
        if (first->sent == first->bytes.size)
            drop_first_output(connection);
    }
}

void connection_send(struct connection *connection, bool on_ring, struct bytes *message, int fd) {
    if (connection->hung_up)
        return;
    connection_review(connection);
    /* A client that waits for this reply alone gets it before the request is cleared away. */
    bool awaited = connection->session->requests == 1;
    if (on_ring) {
        move_bytes(connection->server, &connection->ring.outbox, message);
        connection->bytes_moved += awaited && channel_flush(&connection->ring);
        return;
    }
    struct outgoing *last = connection->output ? connection->output->prev : NULL;
    if (!last || fd >= 0 || last->bytes.size + message->size > LARGE_BYTES) {
        last = xcalloc(1, sizeof *last);
        last->fd = fd < 0 ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, 0);
        DL_APPEND(connection->output, last);
    }
    connection->output_bytes += message->size;
    move_bytes(connection->server, &last->bytes, message);
    if (awaited)
        write_socket(connection);
}

/* Any line wakes the client, so the bell is needed only when none is on its way. */
static void ring_bell(struct channel *ring) {
    struct connection *connection = CONTAINER_OF(ring, struct connection, ring);
    if (!connection->output)
        socket_send(connection->fd, "\n", 1, -1);
}

static void refuse_oversize(struct connection *connection, bool budget) {
    const struct limits *limits = &connection->server->config->limits;
    struct error error = {0};
    if (budget)
        fail(&error, KJIT_LIMIT, NULL,
             "the daemon's %" PRIu64
             " bytes for messages (limits.message_memory_bytes) are in use; try again",
             limits->message_memory_bytes);
    else
        fail(&error, KJIT_LIMIT, NULL,
             "a message may have %" PRIu64 " bytes (limits.message_bytes); write large arrays to a "
             "buffer in pieces, or use libkjit",
             limits->message_bytes);
    rpc_refuse(connection->session, FROM_SOCKET, connection->input.data, connection->input.size,
               &error);
}

static bool is_blank(const char *text, size_t size) {
    return strspn(text, " \t\r") >= size;
}

static void take_lines(struct connection *connection) {
    struct bytes *input = &connection->input;
    const struct limits *limits = &connection->server->config->limits;
    size_t start = 0;
    while (connection->scanned < input->size && wants_input(connection)) {
        char *newline =
            memchr(input->data + connection->scanned, '\n', input->size - connection->scanned);
        size_t end = newline ? (size_t)(newline - input->data) : input->size, size = end - start;
        bool over_budget =
            size > LARGE_BYTES && connection->server->message_memory > limits->message_memory_bytes;
        connection->scanned = end + (newline != NULL);
        if (!connection->discarding && (size > limits->message_bytes || over_budget)) {
            bytes_drop_front(input, start);
            connection->scanned -= start;
            start = 0;
            refuse_oversize(connection, size <= limits->message_bytes);
            connection->discarding = true;
        }
        if (connection->discarding) {
            connection->discarding = !newline;
        } else if (!newline) {
            break;
        } else if (!is_blank(input->data + start, size)) {
            struct message message = {FROM_SOCKET, input->data + start, .size = size};
            if (size >= LARGE_BYTES) {
                message.storage = bytes_take_front(input, connection->scanned);
                connection->scanned = 0;
            }
            connection->server->last_socket_request_at = connection->server->now = clock_ns();
            rpc_receive(connection->session, &message);
        }
        start = connection->scanned;
    }
    bytes_drop_front(input, start);
    connection->scanned -= start;
    if (!input->size && input->capacity > 4 * KIB)
        server_free_bytes(connection->server, input);
}

static void end_input(struct connection *connection) {
    /* The last line needs no newline. */
    if (!connection->input_ended && connection->input.size)
        bytes_put(&connection->input, "\n");
    connection->input_ended = true;
}

static void read_socket(struct connection *connection) {
    char block[READ_BYTES];
    int fd;
    ssize_t got = socket_receive(connection->fd, block, sizeof block, &fd);
    if (fd >= 0 && connection->fd_count < UNCLAIMED_FDS)
        connection->fds[connection->fd_count++] = fd;
    else if (fd >= 0)
        close(fd);
    ssize_t bells = 0;
    while (!connection->input.size && !connection->discarding && bells < got &&
           block[bells] == '\n')
        bells++;
    if (got > bells && !connection->input_ended)
        bytes_append(&connection->input, block + bells, (size_t)(got - bells));
    connection->at_end = got == 0 || (got < 0 && errno != EAGAIN);
    if (connection->at_end)
        end_input(connection);
}

static void on_socket(uv_poll_t *poll, int status, int events) {
    struct connection *connection = poll->data;
    if (status < 0)
        connection->events = 0; /* libuv has stopped the handle */
    if (status < 0 || events & UV_PRIORITIZED)
        hang_up(connection);
    if (status < 0 || events & UV_READABLE) {
        read_socket(connection);
        take_lines(connection);
    }
    connection->server->now = clock_ns();
    if (connection->input.size || connection->output) /* a long line is on its way */
        connection->server->last_socket_request_at = connection->server->now;
    set_polled(connection, true);
    connection_review(connection);
}

/* True if any frame came. */
static bool take_frames(struct connection *connection) {
    struct channel *ring = &connection->ring;
    uint64_t consumed = ring->consumed;
    struct frame frame;
    int count = 0;
    for (; count < FRAMES_PER_TURN && reads_ring(connection) &&
           channel_receive(ring, connection->server->config->limits.message_bytes, &frame);
         count++) {
        struct message message = {frame.kind == WIRE_RUN ? FROM_RING_BINARY : FROM_RING, frame.data,
                                  .size = frame.size};
        if (frame.size >= LARGE_BYTES)
            message.storage = channel_take_inbox(ring);
        rpc_receive(connection->session, &message);
    }
    bool over_budget =
        ring->inbox.size > MIB && connection->server->message_memory >
                                      connection->server->config->limits.message_memory_bytes;
    if ((ring->broken || over_budget) && !connection->ring_stopped) {
        refuse_oversize(connection, !ring->broken);
        ring->broken = connection->ring_stopped = connection->input_ended = true;
        server_free_bytes(connection->server, &ring->inbox);
    }
    return count || ring->consumed != consumed;
}

bool connections_poll(struct server *server) {
    bool worked = false;
    struct connection *connection, *next;
    DL_FOREACH_SAFE2 (server->polled, connection, next, polled_next) {
        bool moved = take_frames(connection);
        if (channel_flush(&connection->ring)) {
            connection->bytes_moved++;
            moved = true;
        }
        if (moved) {
            connection->ring_used_at = server->now;
            connection_review(connection);
        } else if (server->now - connection->ring_used_at > 2 * server->spin.awaiting_ns &&
                   channel_sleep(&connection->ring, reads_ring(connection))) {
            set_polled(connection, false);
        }
        worked |= moved;
    }
    return worked;
}

bool connections_sleep(struct server *server) {
    while (server->polled && channel_sleep(&server->polled->ring, reads_ring(server->polled)))
        set_polled(server->polled, false);
    return !server->polled;
}

static void charge_buffers(struct connection *connection, uint64_t bytes) {
    connection->server->message_memory += bytes - connection->charged;
    connection->charged = bytes;
}

static void on_closed(uv_handle_t *handle) {
    struct connection *connection = handle->data;
    close(connection->fd);
    free(connection);
}

static void close_connection(struct connection *connection) {
    struct server *server = connection->server;
    if (connection->unflushed)
        DL_DELETE2(server->unflushed, connection, unflushed_prev, unflushed_next);
    connection->closing = true;
    hang_up(connection);
    set_polled(connection, false);
    charge_buffers(connection, 0);
    while (connection->fd_count)
        close(connection->fds[--connection->fd_count]);
    server_free_bytes(server, &connection->input);
    channel_close(&connection->ring);
    DL_DELETE(server->connections, connection);
    server->connection_count--;
    uv_close((uv_handle_t *)&connection->poll, on_closed);
}

/* A hang-up shows as whichever events are watched; nothing else is ever "prioritized". */
static void watch_socket(struct connection *connection) {
    bool for_lines = wants_input(connection) && connection->scanned == connection->input.size;
    /* A line may be waiting for replies to be read, and bells that say so come behind it. */
    bool for_bells = connection->ring.mapping && connection->input.size < READ_BYTES;
    bool reading = !connection->at_end && (for_lines || for_bells);
    int events = (reading ? UV_READABLE : 0) | (connection->output ? UV_WRITABLE : 0);
    events |= events || connection->hung_up ? 0 : UV_PRIORITIZED;
    if (events != connection->events)
        uv_poll_start(&connection->poll, events, on_socket);
    connection->events = events;
}

/* Once the socket has ended, what is in the ring is all that will come. */
static bool all_input_taken(struct connection *connection) {
    if (!connection->input_ended || connection->input.size)
        return false;
    if (reads_ring(connection) &&
        (!take_frames(connection) || connection->ring.consumed > connection->ring_end))
        connection->ring_stopped = true;
    else if (reads_ring(connection))
        connection_review(connection);
    return !connection->ring.mapping || connection->ring_stopped;
}

static void review(struct connection *connection) {
    if (connection->ring.mapping) {
        connection->bytes_moved += channel_flush(&connection->ring);
        set_polled(connection, true);
    }
    write_socket(connection);
    if (connection->scanned < connection->input.size)
        take_lines(connection);
    if (connection->session && all_input_taken(connection))
        session_end_input(connection->session, connection->hung_up);
    if (connection->session && connection->session->awaits_reader)
        waiter_wake(connection->server, &connection->session->waiter);
    charge_buffers(connection, connection->input.size + connection->ring.inbox.size +
                                   connection_backlog(connection));
    if (connection->session || connection->output ||
        (channel_backlog(&connection->ring) && !connection->ring.broken))
        watch_socket(connection);
    else
        close_connection(connection);
}

bool connections_flush(struct server *server) {
    /* A review may ask for another, which waits for the next turn. */
    struct connection *due = server->unflushed;
    bool any = due;
    server->unflushed = NULL;
    while (due) {
        struct connection *connection = due;
        DL_DELETE2(due, connection, unflushed_prev, unflushed_next);
        connection->unflushed = false;
        review(connection);
    }
    return any;
}

void connections_stop_reading(struct server *server) {
    for (struct connection *connection = server->connections; connection;
         connection = connection->next) {
        /* What has been sent is still read. A client that sends more on its socket gets an error,
         * but one with a ring must still be able to ring the bell. */
        if (connection->ring.mapping) {
            read_socket(connection);
            end_input(connection);
        } else {
            shutdown(connection->fd, SHUT_RD);
        }
        connection_review(connection);
        connection->ring_end = connection->ring.consumed + connection->ring.capacity;
    }
}

void connections_drop_stalled(struct server *server) {
    for (struct connection *connection = server->connections; connection;
         connection = connection->next) {
        if (connection_backlog(connection) &&
            connection->bytes_moved == connection->bytes_moved_before)
            hang_up(connection);
        connection->bytes_moved_before = connection->bytes_moved;
    }
}

int connection_take_fd(struct connection *connection, struct error *error) {
    if (!connection || !connection->fd_count) {
        fail(error, KJIT_INVALID, NULL,
             "this call needs a descriptor sent with it on the socket (SCM_RIGHTS)");
        return -1;
    }
    int fd = connection->fds[0];
    memmove(connection->fds, connection->fds + 1, --connection->fd_count * sizeof fd);
    return fd;
}

bool connection_open_ring(struct connection *connection, int fd, struct error *error) {
    if (connection->ring.mapping)
        return fail(error, KJIT_INVALID, NULL, "this connection has a ring already");
    if (!channel_attach(&connection->ring, fd, CHANNEL_PEER, ring_bell, error))
        return false;
    set_polled(connection, true);
    return true;
}

static bool admit(struct server *server, int fd, struct ucred *peer, struct error *error) {
    uint64_t most = server->config->limits.connections;
    if (!listener_admits(&server->listener, fd, peer))
        return fail(error, KJIT_INVALID, NULL,
                    "this daemon serves only its own user and its socket_group");
    return server->connection_count < most ||
           fail(error, KJIT_LIMIT, NULL,
                "the daemon has its %" PRIu64 " connections (limits.connections)", most);
}

static bool start_watching(struct server *server, struct connection *connection, int fd,
                           struct error *error) {
    return uv_poll_init(&server->loop, &connection->poll, fd) == 0 ||
           fail(error, KJIT_LIMIT, NULL, "the daemon cannot watch another connection");
}

void connection_accept(struct server *server, int fd) {
    struct error error = {0};
    struct ucred peer;
    struct connection *connection = xcalloc(1, sizeof *connection);
    if (!admit(server, fd, &peer, &error) || !start_watching(server, connection, fd, &error)) {
        struct bytes line = {0};
        rpc_render(&(struct request){.error = error}, &line);
        socket_send(fd, line.data, line.size, -1);
        bytes_free(&line);
        close(fd);
        free(connection);
        return;
    }
    connection->server = server;
    connection->fd = fd;
    connection->ring_end = UINT64_MAX;
    connection->session = session_open(server, connection);
    connection->session->pid = peer.pid;
    log_debug("client %" PRIu64 " is process %d", connection->session->id, peer.pid);
    connection->poll.data = connection;
    DL_APPEND(server->connections, connection);
    server->connection_count++;
    on_socket(&connection->poll, 0, UV_READABLE);
}
