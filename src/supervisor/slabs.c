/* Device memory and pinned host memory, in slabs whose descriptors the front keeps.
 *
 * A slab has one owner at a time and unmapped addresses after it, so a small overrun cannot reach
 * another client. Empty slabs rest in a pool, since mapping one costs as much as fifty launches. */
#include "base/system.h"
#include "device/device.h"
#include "supervisor/internal.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <utlist.h>

#define EXTENT_ALIGNMENT 256
#define HOST_GRANULE (256 * KIB)
#define LARGEST_GROWTH (64 * MIB)
#define MOST_MAPPING 32 /* the slab socket holds this many without blocking */
#define POOL_REST_MS 5000
#define POOL_KEPT 4 /* of the smallest slabs, so that a new client need not wait for one */

struct slab {
    uint64_t address, bytes, used;
    struct gpu *gpu;
    struct space *space;
    struct heap *heap; /* NULL in the pool, and for a client's own memory */
    struct ranges room;
    int fd;
    char *memory;
    enum { SLAB_WANTED, SLAB_MAPPING, SLAB_MAPPED, SLAB_FAILED, SLAB_RELEASING } state;
    bool mapped; /* by the present executor, even if its descriptor then went missing */
    bool foreign, exported, restoring, doomed;
    struct error *failure;
    uint64_t releases_before; /* how many had been done when it was ordered */
    uint64_t pooled_at;
    struct slab *prev, *next, *wanted_prev, *wanted_next;
    UT_hash_handle hh;
};

static uint64_t granule(const struct space *space) {
    return space->host ? HOST_GRANULE : SLAB_GRANULE;
}

static uint64_t footprint(uint64_t bytes) {
    return round_up(bytes, SLAB_GRANULE) + SLAB_GRANULE;
}

static void order_wanted(struct gpu *gpu) {
    for (struct slab *slab;
         gpu->opened && gpu->slabs_mapping < MOST_MAPPING && (slab = gpu->slabs_wanted);) {
        DL_DELETE2(gpu->slabs_wanted, slab, wanted_prev, wanted_next);
        slab->state = SLAB_MAPPING;
        slab->releases_before = gpu->slabs_released;
        gpu->slabs_mapping++;
        struct slab_order order = {slab->address, slab->bytes, slab->space->host};
        socket_send(gpu->executor->slab_fd, &order, sizeof order, slab->fd);
    }
}

static void want(struct slab *slab) {
    slab->state = SLAB_WANTED;
    DL_APPEND2(slab->gpu->slabs_wanted, slab, wanted_prev, wanted_next);
    order_wanted(slab->gpu);
}

static void set_restoring(struct slab *slab, bool restoring) {
    slab->gpu->slabs_restoring += (unsigned)(restoring - slab->restoring);
    slab->restoring = restoring;
}

/* The last reference to a large slab takes milliseconds to drop. */
struct remains {
    uv_work_t work;
    int fd;
    char *memory;
    uint64_t bytes;
    bool makes_room; /* one that could not be mapped took none */
};

static void clear_remains(uv_work_t *work) {
    struct remains *remains = (struct remains *)work;
    if (remains->memory)
        munmap(remains->memory, remains->bytes);
    if (remains->fd >= 0)
        close(remains->fd);
}

static void remains_cleared(uv_work_t *work, int status) {
    (void)status;
    struct gpu *gpu = work->data;
    gpu->slabs_releasing--;
    gpu->slabs_released += ((struct remains *)work)->makes_room;
    gpu->supervisor->on_change(gpu->supervisor);
    free(work);
}

static void destroy(struct slab *slab) {
    struct gpu *gpu = slab->gpu;
    if (slab->state == SLAB_WANTED)
        DL_DELETE2(gpu->slabs_wanted, slab, wanted_prev, wanted_next);
    set_restoring(slab, false);
    HASH_DEL(gpu->slabs, slab);
    ranges_give(&slab->space->addresses, slab->address, footprint(slab->bytes));
    gpu->slabs_releasing -= slab->state == SLAB_RELEASING;
    if (slab->fd >= 0) {
        struct remains *remains = xcalloc(1, sizeof *remains);
        *remains =
            (struct remains){{.data = gpu}, slab->fd, slab->memory, slab->bytes, !slab->failure};
        gpu->slabs_releasing++;
        uv_queue_work(gpu->supervisor->loop, &remains->work, clear_remains, remains_cleared);
    }
    bytes_free(&slab->room.free);
    free(slab->failure);
    free(slab);
}

static void let_go(struct slab *slab) {
    if (slab->mapped) {
        slab->state = SLAB_RELEASING;
        slab->gpu->slabs_releasing++;
        struct slab_order order = {slab->address, slab->bytes, slab->space->host};
        channel_put(&slab->gpu->executor->channel, ORDER_RELEASE, &order, sizeof order);
    } else if (slab->state != SLAB_MAPPING) {
        destroy(slab);
    }
}

/* Gives up a slab that is in no heap or pool. */
static void discard(struct slab *slab) {
    slab->space->bytes -= slab->bytes;
    slab->doomed = true;
    let_go(slab);
}

/* Discards what was pooled before `before`, but for `kept` small slabs. True if more will be due.
 */
static bool trim(struct space *space, uint64_t before, unsigned kept) {
    struct slab *slab, *next;
    bool more = false;
    DL_FOREACH_SAFE (space->pool, slab, next) {
        if (kept && slab->bytes == granule(space)) {
            kept--;
        } else if (slab->pooled_at > before) {
            more = true;
        } else {
            DL_DELETE(space->pool, slab);
            discard(slab);
        }
    }
    return more;
}

static void on_trim(uv_timer_t *timer) {
    struct gpu *gpu = CONTAINER_OF(timer, struct gpu, trim_timer);
    uint64_t before = uv_now(timer->loop) - POOL_REST_MS;
    bool more = trim(&gpu->device, before, POOL_KEPT);
    if (trim(&gpu->host, before, POOL_KEPT) || more)
        uv_timer_start(timer, on_trim, POOL_REST_MS, 0);
}

static void rest_in_pool(struct slab *slab) {
    uv_timer_t *timer = &slab->gpu->trim_timer;
    slab->pooled_at = uv_now(timer->loop);
    DL_PREPEND(slab->space->pool, slab);
    if (!uv_is_active((uv_handle_t *)timer))
        uv_timer_start(timer, on_trim, POOL_REST_MS, 0);
}

static uint64_t limit_of(const struct gpu *gpu, const struct space *space) {
    const struct device_limits *limits = gpu->supervisor->limits;
    return space->host ? limits->pinned_memory_bytes
                       : min_u64(limits->device_memory_bytes, gpu->info.memory_bytes);
}

static struct slab *new_slab(struct gpu *gpu, struct space *space, uint64_t bytes,
                             struct error *error) {
    uint64_t limit = limit_of(gpu, space), address;
    if (space->bytes + bytes > limit)
        trim(space, UINT64_MAX, 0);
    if (space->bytes + bytes > limit ||
        !ranges_take(&space->addresses, footprint(bytes), &address)) {
        fail(error, KJIT_OUT_OF_MEMORY, NULL,
             "this needs %" PRIu64 " bytes of %s memory, and %" PRIu64 " of %" PRIu64
             " are in use; free buffers, or raise limits.%s_memory_bytes",
             bytes, space->host ? "pinned host" : "device", space->bytes, limit,
             space->host ? "pinned" : "device");
        return NULL;
    }
    struct slab *slab = xcalloc(1, sizeof *slab);
    *slab =
        (struct slab){address, bytes, .gpu = gpu, .space = space, .fd = -1, .state = SLAB_FAILED};
    space->bytes += bytes;
    ranges_give(&slab->room, address, bytes);
    HASH_ADD(hh, gpu->slabs, address, sizeof address, slab);
    return slab;
}

static struct slab *create(struct gpu *gpu, struct space *space, uint64_t bytes,
                           struct error *error) {
    struct slab *slab = new_slab(gpu, space, bytes, error);
    if (slab && space->host) {
        slab->fd = memfd_create_sealed("kjit-staging", bytes, error);
        void *memory = slab->fd < 0
                           ? MAP_FAILED
                           : mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, slab->fd, 0);
        if (memory == MAP_FAILED) {
            if (slab->fd >= 0)
                fail(error, KJIT_OUT_OF_MEMORY, NULL, "cannot map %" PRIu64 " bytes: %s", bytes,
                     strerror(errno));
            discard(slab);
            return NULL;
        }
        /* Forking a worker need not copy these page tables. */
        madvise(memory, bytes, MADV_DONTFORK);
        slab->memory = memory;
    }
    if (slab)
        want(slab);
    return slab;
}

/* A heap's slabs double in size for a while, so that many small buffers take few descriptors. */
static struct slab *grow(struct gpu *gpu, struct heap *heap, struct space *space, uint64_t bytes,
                         struct error *error) {
    uint64_t needed = round_up(bytes, granule(space));
    uint64_t roomy =
        max_u64(needed, round_up(min_u64(heap->bytes / 2, LARGEST_GROWTH), granule(space)));
    struct slab *slab = space->pool;
    while (slab && (slab->bytes < needed || slab->bytes > 2 * roomy))
        slab = slab->next;
    if (slab)
        DL_DELETE(space->pool, slab);
    else if (!(slab = create(gpu, space,
                             space->bytes + roomy <= limit_of(gpu, space) ? roomy : needed, error)))
        return NULL;
    slab->heap = heap;
    heap->bytes += slab->bytes;
    DL_PREPEND(heap->slabs, slab);
    return slab;
}

static bool carve(struct extent *extent, struct slab *slab, uint64_t bytes) {
    if (slab->state == SLAB_FAILED || !ranges_take(&slab->room, bytes, &extent->address))
        return false;
    slab->used += bytes;
    extent->slab = slab;
    extent->bytes = bytes;
    return true;
}

enum readiness extent_readiness(const struct extent *extent, struct error *error) {
    if (extent->slab->state != SLAB_FAILED)
        return extent->slab->state == SLAB_MAPPED ? READY : WAITING;
    error_copy(error, extent->slab->failure);
    return REFUSED;
}

enum readiness extent_acquire(struct extent *extent, struct gpu *gpu, struct heap *heap, bool host,
                              uint64_t bytes, struct error *error) {
    struct space *space = host ? &gpu->host : &gpu->device;
    if (extent->slab && extent->slab->state == SLAB_FAILED) {
        /* Memory that is pooled, or on its way back, may be all that was missing. */
        bool hopeless = !space->pool && !gpu->slabs_releasing &&
                        extent->slab->releases_before == gpu->slabs_released;
        if (hopeless || extent->slab->failure->kind != KJIT_OUT_OF_MEMORY) {
            extent_readiness(extent, error);
            extent_release(extent);
            return REFUSED;
        }
        trim(space, UINT64_MAX, 0);
        if (gpu->slabs_releasing)
            return WAITING;
        extent_release(extent);
    }
    bytes = round_up(max_u64(bytes, 1), EXTENT_ALIGNMENT);
    for (struct slab *slab = heap->slabs; slab && !extent->slab; slab = slab->next)
        carve(extent, slab, bytes);
    if (!extent->slab) {
        struct slab *slab = grow(gpu, heap, space, bytes, error);
        if (!slab || !carve(extent, slab, bytes))
            return REFUSED;
    }
    return extent_readiness(extent, error);
}

bool extent_adopt(struct extent *extent, struct gpu *gpu, int fd, uint64_t bytes,
                  struct error *error) {
    struct slab *slab = new_slab(gpu, &gpu->host, bytes, error);
    if (!slab)
        return false;
    slab->foreign = true;
    if ((slab->fd = fcntl(fd, F_DUPFD_CLOEXEC, 0)) < 0) {
        discard(slab);
        return fail(error, KJIT_LIMIT, NULL, "the daemon has no descriptor to spare");
    }
    want(slab);
    return carve(extent, slab, bytes);
}

void extent_release(struct extent *extent) {
    struct slab *slab = extent->slab;
    if (!slab)
        return;
    ranges_give(&slab->room, extent->address, extent->bytes);
    slab->used -= extent->bytes;
    *extent = (struct extent){0};
    if (slab->used)
        return;
    if (slab->heap) {
        DL_DELETE(slab->heap->slabs, slab);
        slab->heap->bytes -= slab->bytes;
        slab->heap = NULL;
    }
    if (slab->foreign || slab->exported || slab->state == SLAB_FAILED)
        discard(slab);
    else
        rest_in_pool(slab);
}

char *extent_memory(const struct extent *extent) {
    return extent->slab->memory + (extent->address - extent->slab->address);
}

int extent_export(const struct extent *extent, uint64_t *slab_bytes, uint64_t *offset) {
    extent->slab->exported = true;
    *slab_bytes = extent->slab->bytes;
    *offset = extent->address - extent->slab->address;
    return extent->slab->fd;
}

static struct slab *slab_at(const struct gpu *gpu, uint64_t address) {
    struct slab *slab;
    HASH_FIND(hh, gpu->slabs, &address, sizeof address, slab);
    return slab;
}

void slabs_mapped(struct gpu *gpu, const struct outcome_news *news, int fd) {
    struct slab *slab = slab_at(gpu, news->subject);
    /* After a fault it is ordered again from the next executor. */
    if (news->error.kind == KJIT_KERNEL_FAULT)
        return;
    gpu->slabs_mapping--;
    set_restoring(slab, false);
    slab->fd = fd >= 0 ? fd : slab->fd;
    slab->state = SLAB_MAPPED;
    slab->mapped = !news->error.kind;
    if (news->error.kind || slab->fd < 0) {
        slab->state = SLAB_FAILED;
        slab->failure = xcalloc(1, sizeof *slab->failure);
        fail(slab->failure, news->error.kind ? news->error.kind : KJIT_LIMIT, NULL,
             "%s (%" PRIu64 " bytes)",
             news->error.kind ? news->error.message
                              : "the daemon has no descriptor to spare for more device memory",
             slab->bytes);
    }
    if (slab->doomed) {
        let_go(slab);
    } else if (slab->state == SLAB_FAILED && !slab->used) {
        DL_DELETE(slab->space->pool, slab);
        discard(slab);
    }
    order_wanted(gpu);
    gpu->supervisor->on_change(gpu->supervisor);
}

void slabs_released(struct gpu *gpu, uint64_t address) {
    destroy(slab_at(gpu, address));
}

void slabs_executor_opened(struct gpu *gpu) {
    struct space *spaces[] = {&gpu->host, &gpu->device};
    order_wanted(gpu);
    for (size_t i = 0; i < COUNT_OF(spaces); i++) {
        struct slab *slab =
            spaces[i]->pool ? NULL : create(gpu, spaces[i], granule(spaces[i]), &(struct error){0});
        if (slab)
            rest_in_pool(slab);
    }
}

void slabs_executor_lost(struct gpu *gpu) {
    struct slab *slab, *next;
    gpu->slabs_mapping = 0;
    HASH_ITER (hh, gpu->slabs, slab, next) {
        slab->mapped = false;
        if (slab->doomed) {
            destroy(slab);
        } else if (slab->state == SLAB_MAPPING || slab->state == SLAB_MAPPED) {
            /* A buffer may hold pointers into another, so all are back before any job runs. */
            set_restoring(slab, !slab->space->host && slab->used && slab->fd >= 0);
            want(slab);
        }
    }
    trim(&gpu->device, UINT64_MAX, 0);
    trim(&gpu->host, UINT64_MAX, 0);
}

void slabs_start(struct gpu *gpu) {
    gpu->host.host = true;
    ranges_give(&gpu->device.addresses, DEVICE_SPACE_BASE, SPACE_BYTES);
    ranges_give(&gpu->host.addresses, HOST_SPACE_BASE, SPACE_BYTES);
    uv_timer_init(gpu->supervisor->loop, &gpu->trim_timer);
}

void slabs_stop(struct gpu *gpu) {
    slabs_executor_lost(gpu);
    uv_close((uv_handle_t *)&gpu->trim_timer, NULL);
    bytes_free(&gpu->device.addresses.free);
    bytes_free(&gpu->host.addresses.free);
}
