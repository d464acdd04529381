/* Maps slabs on a thread of its own: pinning a large one takes far longer than a launch. */
#include "base/system.h"
#include "executor/executor.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Leaves a range unusable but taken, so that nothing else is mapped there. */
static bool reserve_host(uint64_t address, uint64_t bytes, int placement) {
    return mmap((void *)address, bytes, PROT_NONE,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | placement, -1, 0) != MAP_FAILED;
}

static void map_host(const struct device_api *device, const struct slab_order *order, int fd,
                     struct error *error) {
    /* Populating first keeps page faults out of the driver's lock, which launches need too. */
    void *memory = mmap((void *)order->address, order->bytes, PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_FIXED | MAP_POPULATE, fd, 0);
    if (memory == MAP_FAILED)
        fail(error, errno == ENOMEM ? KJIT_OUT_OF_MEMORY : KJIT_INVALID, NULL,
             "cannot map host memory for writing: %s", strerror(errno));
    if (memory == MAP_FAILED || !device->host_pin(memory, order->bytes, error))
        reserve_host(order->address, order->bytes, MAP_FIXED);
}

static void *serve_slabs(void *context) {
    const struct device_api *device = context;
    device->enter_thread();
    struct slab_order order;
    for (int fd; socket_receive(EXECUTOR_SLAB_FD, &order, sizeof order, &fd) == sizeof order;) {
        struct outcome_news news = {.subject = order.address};
        bool fresh = fd < 0;
        if (order.host)
            map_host(device, &order, fd, &news.error);
        else
            device->slab_map(order.address, order.bytes, &fd, &news.error);
        socket_send(EXECUTOR_SLAB_FD, &news, sizeof news, fresh && !news.error.kind ? fd : -1);
        if (fd >= 0)
            close(fd);
    }
    return NULL;
}

bool slab_thread_start(struct executor *executor, struct error *error) {
    pthread_t thread;
    if (!reserve_host(HOST_SPACE_BASE, SPACE_BYTES, MAP_FIXED_NOREPLACE))
        return fail(error, KJIT_NO_DEVICE, NULL,
                    "cannot reserve addresses (is `ulimit -v` set?): %s", strerror(errno));
    return pthread_create(&thread, NULL, serve_slabs, (void *)executor->device) == 0 ||
           fail(error, KJIT_OUT_OF_MEMORY, NULL, "cannot start a thread");
}

void slab_release(struct executor *executor, const struct slab_order *order) {
    if (order->host) {
        executor->device->host_unpin((void *)order->address);
        reserve_host(order->address, order->bytes, MAP_FIXED);
    } else {
        executor->device->slab_unmap(order->address, order->bytes);
    }
    channel_put(&executor->front, NEWS_RELEASED, order, sizeof *order);
}
