#include "executor/executor.h"

#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

/* Streams beyond the driver's hardware queues would wait for each other. Each queue makes a
 * context slower to create and to tear down, and so every fault dearer. */
#define QUEUES_VARIABLE "CUDA_DEVICE_MAX_CONNECTIONS"
#define DEFAULT_QUEUES "16"
#define COPY_QUEUES_VARIABLE "CUDA_DEVICE_MAX_COPY_CONNECTIONS"
#define DEFAULT_COPY_QUEUES "2"

#define ORDERS_PER_PASS 64
#define WATCH_INTERVAL (500 * MICROSECONDS)
#define SHORTEST_NAP (20 * MICROSECONDS)
#define LONGEST_NAP MILLISECONDS

static void ring_bell(struct channel *channel) {
    (void)channel;
    send(EXECUTOR_BELL_FD, "\n", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

/* Sleeps until the bell, or for `nap_ns` if that is not 0. */
static void sleep_for_front(struct executor *executor, bool reading, uint64_t nap_ns) {
    if (!channel_sleep(&executor->front, reading))
        return;
    struct pollfd bell = {EXECUTOR_BELL_FD, .events = POLLIN};
    char rings[64];
    if (ppoll(&bell, 1, nap_ns ? &(struct timespec){.tv_nsec = (long)nap_ns} : NULL, NULL) > 0 &&
        recv(EXECUTOR_BELL_FD, rings, sizeof rings, MSG_DONTWAIT) == 0)
        _exit(EXIT_SUCCESS);
    channel_wake(&executor->front);
}

static _Noreturn void flush_and_exit(struct executor *executor) {
    for (channel_flush(&executor->front); channel_backlog(&executor->front);
         channel_flush(&executor->front))
        sleep_for_front(executor, false, 0);
    _exit(EXIT_FAILURE);
}

void executor_exit_if_lost(struct executor *executor, const struct error *error) {
    if (error->kind != KJIT_KERNEL_FAULT)
        return;
    /* A check makes the driver write out the text of a failed assert. */
    executor->device->stream_check(executor->upload.stream, &(struct error){0});
    channel_put(&executor->front, NEWS_FAULT, error, sizeof *error);
    flush_and_exit(executor);
}

static bool create_streams(struct executor *executor, struct error *error) {
    const struct device_api *device = executor->device;
    const char *queues = getenv(QUEUES_VARIABLE);
    uint64_t count = min_u64(max_u64(queues ? strtoul(queues, NULL, 10) : 0, 1), MAX_STREAMS);
    while (executor->free_stream_count < count)
        executor->free_streams[executor->free_stream_count++] = device->stream_create(error);
    /* Made last, they share queues with the streams that are lent least often. */
    executor->upload =
        (struct copy_stream){device->stream_create(error), .word = &executor->board->uploaded};
    executor->download =
        (struct copy_stream){device->stream_create(error), .word = &executor->board->downloaded};
    return !error->kind;
}

static bool open_device(struct executor *executor, unsigned ordinal, struct error *error) {
    executor->board = mmap(NULL, sizeof *executor->board, PROT_READ | PROT_WRITE, MAP_SHARED,
                           EXECUTOR_BOARD_FD, 0);
    if (executor->board == MAP_FAILED)
        return fail(error, KJIT_OUT_OF_MEMORY, NULL, "cannot map the executor's board");
    return executor->device->open(ordinal, error) &&
           executor->device->host_pin(executor->board, sizeof *executor->board, error) &&
           create_streams(executor, error) && slab_thread_start(executor, error);
}

/* Lists the devices, and stands by until it is given one. */
static void start(struct executor *executor, unsigned simulated_count) {
    struct devices_news devices = {0};
    bool started =
        executor->device->start(simulated_count, devices.gpus, &devices.count, &devices.error);
    channel_put(&executor->front, NEWS_DEVICES, &devices, sizeof devices);
    if (!started)
        flush_and_exit(executor);
    channel_flush(&executor->front);

    struct frame order;
    while (!channel_receive(&executor->front, UINT32_MAX, &order))
        sleep_for_front(executor, true, 0);
    uint32_t ordinal = *(const uint32_t *)order.data;
    struct outcome_news opened = {0};
    executor->gpu = devices.gpus[ordinal];
    open_device(executor, ordinal, &opened.error);
    channel_put(&executor->front, NEWS_OPENED, &opened, sizeof opened);
    if (opened.error.kind)
        flush_and_exit(executor);
}

static bool take_orders(struct executor *executor) {
    struct frame order;
    int count = 0;
    for (; count < ORDERS_PER_PASS && channel_receive(&executor->front, UINT32_MAX, &order);
         count++) {
        if (order.kind == ORDER_PLAN)
            lanes_accept(executor, &order);
        else if (order.kind == ORDER_CANCEL)
            lanes_cancel(executor, (const struct lane_order *)order.data);
        else if (order.kind == ORDER_FORGET)
            lanes_forget(executor, (const struct lane_order *)order.data);
        else
            chores_add(executor, &order);
    }
    return count;
}

static _Noreturn void serve(struct executor *executor) {
    struct spin spin;
    spin_init(&spin);
    for (uint64_t last_work = clock_ns(), last_watch = last_work;; executor->pass++) {
        executor->now = clock_ns();
        bool worked = lanes_finish(executor);
        worked |= channel_flush(&executor->front);
        worked |= take_orders(executor);
        worked |= chores_tend(executor);
        worked |= lanes_issue(executor);
        if (executor->now - last_watch >= WATCH_INTERVAL) {
            last_watch = executor->now;
            lanes_watch(executor);
        }
        if (executor->exit_at && executor->now >= executor->exit_at)
            flush_and_exit(executor);

        /* The device rings no bell, so a long wait is slept in naps of a small part of it. */
        bool awaiting = executor->active || executor->chores || executor->exit_at;
        uint64_t quiet = executor->now - last_work;
        if (worked)
            last_work = executor->now;
        else if (!spin_again(&spin, quiet, awaiting))
            sleep_for_front(executor, true,
                            awaiting ? min_u64(max_u64(quiet / 64, SHORTEST_NAP), LONGEST_NAP) : 0);
    }
}

int executor_main(const char *device, unsigned simulated_count) {
    /* The front decides when jobs end, also when a terminal or systemd signals the whole group. */
    signal(SIGINT, SIG_IGN);
    signal(SIGTERM, SIG_IGN);
    signal(SIGHUP, SIG_IGN);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_NAME, "kjitd-executor");
    prctl(PR_SET_TIMERSLACK, MICROSECONDS);
    setenv(QUEUES_VARIABLE, DEFAULT_QUEUES, false);
    setenv(COPY_QUEUES_VARIABLE, DEFAULT_COPY_QUEUES, false);

    static struct executor executor;
    executor.device = strcmp(device, "sim") == 0 ? &sim_device : &cuda_device;
    if (!channel_attach(&executor.front, EXECUTOR_RING_FD, CHANNEL_PEER, ring_bell,
                        &(struct error){0}))
        return EXIT_FAILURE;
    start(&executor, simulated_count);
    serve(&executor);
}
