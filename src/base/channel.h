/* Frames between two processes, over a pair of byte rings in a sealed memfd.
 *
 * Neither end trusts the other: bytes are copied out before they are looked at, and the peer's
 * counters are checked. An end that wants to sleep says so, and the other then rings its bell. */
#pragma once

#include "base/error.h"
#include "base/memory.h"

struct frame {
    uint32_t kind;
    uint32_t size;
    char *data; /* aligned to 8, followed by a NUL; valid until the next channel_receive() */
};

enum channel_end { CHANNEL_CREATOR, CHANNEL_PEER };

struct channel {
    struct bytes outbox; /* frames are built here, between frame_begin() and frame_end() */
    struct bytes inbox;
    size_t outbox_sent, inbox_taken;
    struct channel_port *own, *peer; /* NULL until attached */
    char *send_ring, *receive_ring;
    void *mapping;
    uint64_t capacity, written, consumed, peer_consumed;
    bool broken; /* the peer wrote nonsense; nothing more is sent or received */
    void (*ring_bell)(struct channel *channel);
};

/* Returns a memfd with two rings of `capacity` bytes, a power of two; or -1. */
int channel_create(size_t capacity, struct error *error);

/* Maps the memfd, which the caller may then close. */
bool channel_attach(struct channel *channel, int fd, enum channel_end end,
                    void (*ring_bell)(struct channel *), struct error *error);
void channel_close(struct channel *channel);

/* frame_begin() returns what frame_end() takes. */
size_t frame_begin(struct bytes *out, uint32_t kind);
void frame_end(struct bytes *out, size_t start);
/* Adds a frame of one piece to the outbox. */
void channel_put(struct channel *channel, uint32_t kind, const void *data, size_t size);

/* Moves as much of the outbox into the ring as fits. True if any of it moved. */
bool channel_flush(struct channel *channel);
size_t channel_backlog(const struct channel *channel); /* bytes that are not in the ring yet */

/* False until a whole frame has come. A frame above `max_size` breaks the channel. */
bool channel_receive(struct channel *channel, size_t max_size, struct frame *frame);

/* Hands over the memory that holds the last frame, which then stays valid. */
struct bytes channel_take_inbox(struct channel *channel);

/* The core that the peer says it last wrote from. */
int channel_peer_core(const struct channel *channel);

/* Asks for the bell. Returns false, and stays awake, if there is work already: room for the
 * backlog, or when `reading`, bytes to read. */
bool channel_sleep(struct channel *channel, bool reading);
void channel_wake(struct channel *channel);
