#include "base/channel.h"

#include "base/system.h"

#include <errno.h>
#include <sched.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Cores fetch cache lines in pairs, so no two words or frames share a pair. */
#define LINE_PAIR 128
#define HINTED_BYTES KIB

#define PORTS_BYTES 4096
#define SMALLEST_RING 4096
#define LARGEST_RING (64 * MIB)
/* A buffer that one large frame made grow is given back. */
#define KEPT_BUFFER_BYTES (4 * MIB)

enum { WAKE_FOR_DATA = 1, WAKE_FOR_ROOM = 2 };

/* What one end publishes. */
struct channel_port {
    alignas(LINE_PAIR) _Atomic uint64_t written;
    _Atomic int core; /* where it ran when it last wrote */
    alignas(LINE_PAIR) _Atomic uint64_t consumed;
    alignas(LINE_PAIR) _Atomic uint32_t wake_for;
};

struct frame_header {
    uint32_t kind, size;
};

static size_t frame_span(size_t size) {
    return round_up(sizeof(struct frame_header) + size + 1, LINE_PAIR);
}

int channel_create(size_t capacity, struct error *error) {
    return memfd_create_sealed("kjit-ring", PORTS_BYTES + 2 * capacity, error);
}

bool channel_attach(struct channel *channel, int fd, enum channel_end end,
                    void (*ring_bell)(struct channel *), struct error *error) {
    size_t size;
    if (!memfd_check_sealed(fd, &size, error))
        return false;
    size_t capacity = (size - PORTS_BYTES) / 2;
    if (capacity < SMALLEST_RING || capacity > LARGEST_RING || (capacity & (capacity - 1)))
        return fail(error, KJIT_INVALID, NULL, "%zu bytes is not the size of a ring", size);
    char *mapping =
        mmap(NULL, PORTS_BYTES + 2 * capacity, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (mapping == MAP_FAILED)
        return fail(error, KJIT_OUT_OF_MEMORY, NULL, "cannot map a ring: %s", strerror(errno));
    struct channel_port *ports = (struct channel_port *)mapping;
    size_t own = end == CHANNEL_PEER, peer = !own;
    *channel = (struct channel){.own = &ports[own],
                                .peer = &ports[peer],
                                .send_ring = mapping + PORTS_BYTES + own * capacity,
                                .receive_ring = mapping + PORTS_BYTES + peer * capacity,
                                .mapping = mapping,
                                .capacity = capacity,
                                .ring_bell = ring_bell};
    return true;
}

void channel_close(struct channel *channel) {
    if (channel->mapping)
        munmap(channel->mapping, PORTS_BYTES + 2 * channel->capacity);
    bytes_free(&channel->outbox);
    bytes_free(&channel->inbox);
    *channel = (struct channel){0};
}

size_t frame_begin(struct bytes *out, uint32_t kind) {
    size_t start = out->size;
    bytes_append(out, &(struct frame_header){.kind = kind}, sizeof(struct frame_header));
    return start;
}

void frame_end(struct bytes *out, size_t start) {
    uint32_t size = (uint32_t)(out->size - start - sizeof(struct frame_header));
    memcpy(out->data + start + offsetof(struct frame_header, size), &size, sizeof size);
    size_t padding = start + frame_span(size) - out->size;
    memset(bytes_extend(out, padding), 0, padding);
}

void channel_put(struct channel *channel, uint32_t kind, const void *data, size_t size) {
    size_t start = frame_begin(&channel->outbox, kind);
    bytes_append(&channel->outbox, data, size);
    frame_end(&channel->outbox, start);
}

/* The caller has just published, and channel_sleep() does the mirror image, so one of the two ends
 * always sees the other. */
static void wake_peer_for(struct channel *channel, uint32_t reason) {
    atomic_thread_fence(memory_order_seq_cst);
    if (atomic_load(&channel->peer->wake_for) & reason &&
        atomic_exchange(&channel->peer->wake_for, 0))
        channel->ring_bell(channel);
}

/* Forgets the first *done bytes, when that is cheap beside the work that they were. */
static void discard_done(struct bytes *bytes, size_t *done) {
    if (*done < bytes->size / 2 || !*done)
        return;
    bytes_drop_front(bytes, *done);
    *done = 0;
    if (!bytes->size && bytes->capacity > KEPT_BUFFER_BYTES)
        bytes_free(bytes);
}

size_t channel_backlog(const struct channel *channel) {
    return channel->outbox.size - channel->outbox_sent;
}

/* Moves a short message to the cache that cores share, and claims the lines for the next one. Both
 * are hints, which older processors ignore; on a Xeon they take 40% off a hop. */
static void hand_over_lines(const struct channel *channel, uint64_t at, uint64_t size) {
#ifdef __x86_64__
    for (uint64_t line = 0; line < size && size <= HINTED_BYTES; line += 64)
        __asm__ volatile("cldemote %0" : : "m"(channel->send_ring[at + line]));
    for (uint64_t line = 0; line < 256; line += 64)
        __asm__ volatile(
            "prefetchw %0"
            :
            : "m"(channel->send_ring[(channel->written + line) & (channel->capacity - 1)]));
#else
    (void)channel, (void)at, (void)size;
#endif
}

bool channel_flush(struct channel *channel) {
    uint64_t backlog = channel_backlog(channel), capacity = channel->capacity;
    if (!backlog || channel->broken)
        return false;
    if (channel->written - channel->peer_consumed + backlog > capacity)
        channel->peer_consumed = atomic_load(&channel->peer->consumed);
    uint64_t used = channel->written - channel->peer_consumed;
    channel->broken = used > capacity;
    if (used >= capacity)
        return false;

    uint64_t size = min_u64(backlog, capacity - used), at = channel->written & (capacity - 1);
    uint64_t before_wrap = min_u64(size, capacity - at);
    const char *data = channel->outbox.data + channel->outbox_sent;
    memcpy(channel->send_ring + at, data, before_wrap);
    memcpy(channel->send_ring, data + before_wrap, size - before_wrap);
    channel->written += size;
    atomic_store_explicit(&channel->own->core, sched_getcpu(), memory_order_relaxed);
    atomic_store_explicit(&channel->own->written, channel->written, memory_order_release);
    hand_over_lines(channel, at, before_wrap);
    wake_peer_for(channel, WAKE_FOR_DATA);

    channel->outbox_sent += size;
    discard_done(&channel->outbox, &channel->outbox_sent);
    return true;
}

static bool fill_inbox(struct channel *channel) {
    uint64_t capacity = channel->capacity, at = channel->consumed & (capacity - 1);
    uint64_t size = atomic_load(&channel->peer->written) - channel->consumed;
    discard_done(&channel->inbox, &channel->inbox_taken);
    if (!size)
        return false;
    if (size > capacity || !bytes_reserve(&channel->inbox, size)) {
        channel->broken = true;
        return false;
    }
    uint64_t before_wrap = min_u64(size, capacity - at);
    char *data = bytes_extend(&channel->inbox, size);
    memcpy(data, channel->receive_ring + at, before_wrap);
    memcpy(data + before_wrap, channel->receive_ring, size - before_wrap);
    channel->consumed += size;
    /* The peer needs to know only before its ring is full, so it is told at each quarter. */
    if ((channel->consumed ^ (channel->consumed - size)) >= capacity / 4) {
        atomic_store_explicit(&channel->own->consumed, channel->consumed, memory_order_release);
        wake_peer_for(channel, WAKE_FOR_ROOM);
    }
    return true;
}

static bool take_frame(struct channel *channel, size_t max_size, struct frame *frame) {
    size_t available = channel->inbox.size - channel->inbox_taken;
    struct frame_header header;
    if (available < sizeof header)
        return false;
    char *start = channel->inbox.data + channel->inbox_taken;
    memcpy(&header, start, sizeof header);
    channel->broken = header.size > max_size;
    if (channel->broken || available < frame_span(header.size))
        return false;
    *frame = (struct frame){header.kind, header.size, start + sizeof header};
    frame->data[frame->size] = '\0';
    channel->inbox_taken += frame_span(header.size);
    return true;
}

bool channel_receive(struct channel *channel, size_t max_size, struct frame *frame) {
    if (channel->broken)
        return false;
    return take_frame(channel, max_size, frame) ||
           (!channel->broken && fill_inbox(channel) && take_frame(channel, max_size, frame));
}

struct bytes channel_take_inbox(struct channel *channel) {
    size_t taken = channel->inbox_taken;
    channel->inbox_taken = 0;
    return bytes_take_front(&channel->inbox, taken);
}

int channel_peer_core(const struct channel *channel) {
    return atomic_load_explicit(&channel->peer->core, memory_order_relaxed);
}

bool channel_sleep(struct channel *channel, bool reading) {
    bool writing = channel_backlog(channel);
    atomic_store(&channel->own->wake_for,
                 (reading ? WAKE_FOR_DATA : 0) | (writing ? WAKE_FOR_ROOM : 0));
    bool data = reading && atomic_load(&channel->peer->written) != channel->consumed;
    bool room =
        writing && channel->written - atomic_load(&channel->peer->consumed) != channel->capacity;
    if (channel->broken || (!data && !room))
        return true;
    channel_wake(channel);
    return false;
}

void channel_wake(struct channel *channel) {
    if (atomic_load_explicit(&channel->own->wake_for, memory_order_relaxed))
        atomic_store(&channel->own->wake_for, 0);
}
