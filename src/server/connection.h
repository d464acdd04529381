/* One client's two transports: lines on its socket, and frames on its ring. */
#pragma once

#include "server/session.h"

#define UNCLAIMED_FDS 16

/* Past this, a client that does not read its replies is not read from, and its jobs wait. */
#define MOST_UNREAD_BYTES (32 * MIB)

/* Bytes on their way to the socket. */
struct outgoing {
    struct outgoing *prev, *next;
    struct bytes bytes;
    size_t sent;
    int fd; /* goes with the first byte, or -1 */
};

struct connection {
    struct connection *prev, *next;
    struct connection *polled_prev, *polled_next, *unflushed_prev, *unflushed_next;
    struct server *server;
    struct session *session; /* NULL once its last request has been answered */
    int fd, events;
    uv_poll_t poll;

    struct bytes input;
    size_t scanned;   /* of the input, known to hold no newline */
    bool discarding;  /* the rest of a line that was refused */
    bool input_ended; /* no more requests are taken from the socket */
    bool at_end, hung_up;
    int fds[UNCLAIMED_FDS];
    unsigned fd_count;

    struct outgoing *output;
    uint64_t output_bytes, charged, bytes_moved, bytes_moved_before;
    bool unflushed, closing;

    struct channel ring;
    bool polled, ring_stopped;
    uint64_t ring_used_at;
    uint64_t ring_end; /* when the daemon is stopping, how far the ring is still read */
};

void connection_accept(struct server *server, int fd);
bool connections_poll(struct server *server);
bool connections_flush(struct server *server);
bool connections_sleep(struct server *server); /* false if a ring has work */
void connections_stop_reading(struct server *server);
void connections_drop_stalled(struct server *server);

/* Sends whole lines or frames, and a copy of `fd` unless that is -1. May take over `message`. */
void connection_send(struct connection *connection, bool on_ring, struct bytes *message, int fd);
uint64_t connection_backlog(const struct connection *connection);
/* Has the connection look again at whether to read, write or close. */
void connection_review(struct connection *connection);

/* The oldest descriptor that came on the socket, which the caller then owns; or -1. A method takes
 * its own before it checks anything, or the next call would get it. */
int connection_take_fd(struct connection *connection, struct error *error);
bool connection_open_ring(struct connection *connection, int fd, struct error *error);
