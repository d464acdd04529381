/* The ring between two threads. `make tsan` runs this under ThreadSanitizer. */
#include "base/channel.h"

#include <pthread.h>
#include <semaphore.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include <cmocka.h>

#define RING_BYTES 4096
#define LARGEST_FRAME (5 * RING_BYTES)
#define FRAMES 3000
#define PATIENCE_SECONDS 60

struct end {
    struct channel channel;
    struct end *other;
    sem_t bell;
    uint32_t received, wrong, sleeps;
    bool overslept;
    atomic_bool done;
};

static void ring_bell(struct channel *channel) {
    sem_post(&CONTAINER_OF(channel, struct end, channel)->other->bell);
}

/* ThreadSanitizer goes by addresses, so both ends use one mapping. */
static void connect_ends(struct end ends[2]) {
    struct error error = {0};
    struct channel *first = &ends[0].channel;
    int fd = channel_create(RING_BYTES, &error);
    assert_true(channel_attach(first, fd, CHANNEL_CREATOR, ring_bell, &error));
    close(fd);
    ends[1].channel = (struct channel){.own = first->peer,
                                       .peer = first->own,
                                       .send_ring = first->receive_ring,
                                       .receive_ring = first->send_ring,
                                       .capacity = first->capacity,
                                       .ring_bell = ring_bell};
    for (int i = 0; i < 2; i++) {
        ends[i].other = &ends[!i];
        sem_init(&ends[i].bell, 0, 0);
    }
}

/* Mostly small and odd, so that frames wrap at every offset; some are larger than the ring. */
static uint32_t size_of_frame(uint32_t number) {
    return number * 2654435761u % (number % 50 ? 200 : LARGEST_FRAME);
}

static void put_frame(struct channel *channel, uint32_t number) {
    size_t start = frame_begin(&channel->outbox, number);
    uint8_t *data = bytes_extend(&channel->outbox, size_of_frame(number));
    for (uint32_t i = 0; i < size_of_frame(number); i++)
        data[i] = (uint8_t)(number + i % 251);
    frame_end(&channel->outbox, start);
}

static bool frame_is(const struct frame *frame, uint32_t number) {
    bool same = frame->kind == number && frame->size == size_of_frame(number);
    for (uint32_t i = 0; same && i < frame->size; i++)
        same = (uint8_t)frame->data[i] == (uint8_t)(number + i % 251);
    return same;
}

/* It never spins, so a lost wake-up stops it. */
static void *exchange(void *context) {
    struct end *end = context;
    struct channel *channel = &end->channel;
    struct timespec deadline = {.tv_sec = time(NULL) + PATIENCE_SECONDS};
    for (uint32_t sent = 0; !end->overslept;) {
        for (struct frame frame; channel_receive(channel, LARGEST_FRAME, &frame);)
            end->wrong += !frame_is(&frame, end->received++);
        do {
            if (sent < FRAMES && !channel_backlog(channel))
                put_frame(channel, sent++);
        } while (channel_flush(channel));
        if (end->received >= FRAMES && !channel_backlog(channel))
            break;
        if (channel_sleep(channel, true)) {
            end->overslept = sem_timedwait(&end->bell, &deadline) != 0;
            end->sleeps++;
            channel_wake(channel);
        }
    }
    return NULL;
}

static void frames_cross_whole_and_in_order(void **state) {
    (void)state;
    struct end ends[2] = {0};
    pthread_t thread;
    connect_ends(ends);
    pthread_create(&thread, NULL, exchange, &ends[1]);
    exchange(&ends[0]);
    pthread_join(thread, NULL);
    assert_true(ends[0].sleeps + ends[1].sleeps > 0);
    for (int i = 0; i < 2; i++) {
        assert_false(ends[i].overslept);
        assert_int_equal(ends[i].received, FRAMES);
        assert_int_equal(ends[i].wrong, 0);
        channel_close(&ends[i].channel);
    }
}

/* Writes over the counters and both rings, mostly with small numbers, which pass for real ones. */
__attribute__((no_sanitize("thread"))) static void *scribble(void *context) {
    struct end *victim = context;
    volatile uint64_t *words = victim->channel.mapping;
    size_t count = (size_t)(victim->channel.receive_ring + RING_BYTES - (char *)words) / 8;
    for (unsigned seed = 1; !victim->done;) {
        uint64_t value = (uint64_t)rand_r(&seed) % (2 * RING_BYTES);
        words[(size_t)rand_r(&seed) % count] = value % 64 ? value << value % 2 * 32 : ~value;
    }
    return NULL;
}

static void a_scribbling_peer_can_only_break_the_channel(void **state) {
    (void)state;
    for (int round = 0; round < 20; round++) {
        struct end ends[2] = {0};
        struct channel *victim = &ends[0].channel;
        pthread_t thread;
        connect_ends(ends);
        pthread_create(&thread, NULL, scribble, &ends[0]);
        for (uint32_t sent = 0; !victim->broken;) {
            struct frame frame;
            if (!channel_backlog(victim))
                put_frame(victim, sent++);
            channel_flush(victim);
            if (channel_receive(victim, RING_BYTES, &frame))
                ends[0].wrong += frame.size > RING_BYTES || frame.data[frame.size];
        }
        ends[0].done = true;
        pthread_join(thread, NULL);
        assert_int_equal(ends[0].wrong, 0);
        assert_false(channel_flush(victim) || channel_receive(victim, MIB, &(struct frame){0}));
        channel_close(victim);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(frames_cross_whole_and_in_order),
        cmocka_unit_test(a_scribbling_peer_can_only_break_the_channel)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
