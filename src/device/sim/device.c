/* The sim device: an H100's limits, memory in memfds, and a thread for each stream. */
#include "base/spin.h"
#include "base/system.h"
#include "device/sim/grid.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <utlist.h>

#define RESERVED (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)
#define PARAM_ALIGNMENT 128

struct device_stamp {
    _Atomic uint64_t ns;
    _Atomic unsigned references;
};

/* One thing for a stream to do. An op has its own parameters, and a reference to its module. */
struct work {
    enum { WORK_OP, WORK_MARK, WORK_STAMP } kind;
    struct device_op op;
    _Atomic uint64_t *word;
    uint64_t value;
    struct device_stamp *stamp;
    struct work *prev, *next;
};

struct device_stream {
    struct work *queue; /* the first stays here until it is done */
    pthread_cond_t has_work;
};

struct device_graph {
    size_t count;
    struct device_op ops[];
};

static struct {
    pthread_mutex_t lock; /* for every queue, and to set the fault */
    pthread_cond_t drained;
    _Atomic bool lost;
    struct error fault;
} device = {.lock = PTHREAD_MUTEX_INITIALIZER, .drained = PTHREAD_COND_INITIALIZER};

static bool sim_start(unsigned simulated_count, struct gpu_info gpus[MAX_GPUS], unsigned *count,
                      struct error *error) {
    (void)error;
    *count = simulated_count;
    for (unsigned i = 0; i < simulated_count; i++)
        gpus[i] = (struct gpu_info){
            .name = "sim (an H100's limits, on the CPU)",
            .capability = 90,
            .multiprocessors = 132,
            .threads_per_block = 1024,
            .threads_per_multiprocessor = 2048,
            .registers_per_multiprocessor = 65536,
            .shared_per_block = 232448,
            .shared_per_multiprocessor = 233472,
            .shared_reserved_per_block = 1024,
            .max_block = {1024, 1024, 64},
            .max_grid = {INT32_MAX, 65535, 65535},
            .memory_bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)getpagesize() / 2,
            .simulated = true,
        };
    return true;
}

static bool sim_open(unsigned ordinal, struct error *error) {
    (void)ordinal;
    void *base = (void *)DEVICE_SPACE_BASE;
    if (mmap(base, SPACE_BYTES, PROT_NONE, RESERVED | MAP_FIXED_NOREPLACE, -1, 0) != base)
        return fail(error, KJIT_NO_DEVICE, NULL, "sim cannot reserve %lu GiB of addresses: %s",
                    SPACE_BYTES / GIB, strerror(errno));
    grid_catch_signals();
    return true;
}

static void sim_enter_thread(void) {}

/* Memory and modules. */

static bool sim_slab_map(uint64_t address, uint64_t bytes, int *fd, struct error *error) {
    int slab = *fd >= 0 ? *fd : memfd_create_sealed("kjit-slab", bytes, error);
    if (slab < 0)
        return false;
    if (mmap((void *)address, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, slab, 0) ==
        MAP_FAILED) {
        fail(error, KJIT_OUT_OF_MEMORY, NULL, "sim cannot map %lu bytes: %s", bytes,
             strerror(errno));
        if (*fd < 0)
            close(slab);
        return false;
    }
    *fd = slab;
    return true;
}

static void sim_slab_unmap(uint64_t address, uint64_t bytes) {
    if (mmap((void *)address, bytes, PROT_NONE, RESERVED | MAP_FIXED, -1, 0) == MAP_FAILED)
        abort(); /* a freed slab must not stay within kernels' reach */
}

static bool sim_host_pin(void *memory, uint64_t bytes, struct error *error) {
    (void)memory, (void)bytes, (void)error;
    return true;
}

static void sim_host_unpin(void *memory) {
    (void)memory;
}

static struct device_module *sim_load(const void *image, size_t size, const char *symbol,
                                      bool prints, struct error *error) {
    (void)symbol, (void)prints;
    return sim_module_load(image, size, &grid_host, error);
}

static bool sim_snapshot(uint64_t address, uint64_t bytes, uint64_t *copy, struct error *error) {
    (void)error;
    *copy = (uint64_t)memcpy(xcalloc(1, bytes), (void *)address, bytes);
    return true;
}

static void sim_snapshot_free(uint64_t copy) {
    free((void *)copy);
}

/* Ops. */

static struct device_op op_copy(const struct device_op *op) {
    struct device_op copy = *op;
    if (op->kind == DEVICE_LAUNCH) {
        void *params = aligned_alloc(PARAM_ALIGNMENT, round_up(op->bytes + 1, PARAM_ALIGNMENT));
        if (!params)
            abort();
        copy.params = op->bytes ? memcpy(params, op->params, op->bytes) : params;
        op->module->references++;
    }
    return copy;
}

static void op_free(struct device_op *op) {
    if (op->kind == DEVICE_LAUNCH) {
        free((void *)op->params);
        sim_module_release(op->module);
    }
}

static bool op_run(const struct device_op *op, struct error *error) {
    if (op->kind == DEVICE_LAUNCH)
        return grid_run(op, error);
    if (op->bytes && op->kind == DEVICE_COPY)
        memmove((void *)op->to, (void *)op->from, op->bytes);
    else if (op->bytes)
        memset((void *)op->to, 0, op->bytes);
    return true;
}

/* Streams. */

static void sim_stamp_free(struct device_stamp *stamp) {
    if (!--stamp->references)
        free(stamp);
}

static void work_run(struct work *work, struct error *error) {
    if (work->kind == WORK_MARK) {
        *work->word = work->value;
    } else if (work->kind == WORK_STAMP) {
        work->stamp->ns = clock_ns();
        sim_stamp_free(work->stamp);
    } else {
        if (!op_run(&work->op, error))
            fflush(stdout);
        op_free(&work->op);
    }
}

static void *stream_thread(void *argument) {
    struct device_stream *stream = argument;
    struct error error = {0};
    pthread_mutex_lock(&device.lock);
    for (;;) {
        while (!stream->queue || device.lost)
            pthread_cond_wait(&stream->has_work, &device.lock);
        struct work *work = stream->queue;
        pthread_mutex_unlock(&device.lock);
        work_run(work, &error);
        pthread_mutex_lock(&device.lock);
        DL_DELETE(stream->queue, work);
        free(work);
        if (error.kind && !device.lost) {
            device.fault = error;
            device.lost = true;
        }
        if (!stream->queue || device.lost)
            pthread_cond_broadcast(&device.drained);
    }
    return NULL;
}

static struct device_stream *sim_stream_create(struct error *error) {
    struct device_stream *stream = xcalloc(1, sizeof *stream);
    pthread_cond_init(&stream->has_work, NULL);
    pthread_t thread;
    int problem = pthread_create(&thread, NULL, stream_thread, stream);
    if (!problem)
        return stream;
    fail(error, KJIT_OUT_OF_MEMORY, NULL, "sim cannot start a stream's thread: %s",
         strerror(problem));
    free(stream);
    return NULL;
}

static bool sim_stream_check(struct device_stream *stream, struct error *error) {
    (void)stream;
    if (!device.lost)
        return true;
    error_copy(error, &device.fault);
    return false;
}

static bool sim_stream_drain(struct device_stream *stream, struct error *error) {
    pthread_mutex_lock(&device.lock);
    while (stream->queue && !device.lost)
        pthread_cond_wait(&device.drained, &device.lock);
    pthread_mutex_unlock(&device.lock);
    fflush(stdout);
    return sim_stream_check(stream, error);
}

static void enqueue(struct device_stream *stream, struct work contents) {
    struct work *work = xcalloc(1, sizeof *work);
    *work = contents;
    pthread_mutex_lock(&device.lock);
    DL_APPEND(stream->queue, work);
    pthread_mutex_unlock(&device.lock);
    pthread_cond_signal(&stream->has_work);
}

static bool sim_submit(struct device_stream *stream, const struct device_op *op,
                       struct error *error) {
    if (op->kind == DEVICE_LAUNCH && volume(op->geometry.cluster) > 1)
        return fail(error, KJIT_INVALID, "cluster", "sim cannot run clusters; they need a GPU");
    enqueue(stream, (struct work){.kind = WORK_OP, .op = op_copy(op)});
    return true;
}

static bool sim_mark(struct device_stream *stream, _Atomic uint64_t *word, uint64_t value,
                     struct error *error) {
    (void)error;
    enqueue(stream, (struct work){.kind = WORK_MARK, .word = word, .value = value});
    return true;
}

static struct device_stamp *sim_stamp(struct device_stream *stream, struct error *error) {
    (void)error;
    struct device_stamp *stamp = xcalloc(1, sizeof *stamp);
    stamp->references = 2;
    enqueue(stream, (struct work){.kind = WORK_STAMP, .stamp = stamp});
    return stamp;
}

static double sim_stamp_microseconds(struct device_stamp *from, struct device_stamp *to) {
    return (double)(to->ns - from->ns) / MICROSECONDS;
}

/* Graphs. */

static struct device_graph *sim_graph_create(const struct device_op *ops, size_t count,
                                             struct error *error) {
    (void)error;
    struct device_graph *graph = xcalloc(1, sizeof *graph + count * sizeof *ops);
    graph->count = count;
    for (size_t i = 0; i < count; i++)
        graph->ops[i] = op_copy(&ops[i]);
    return graph;
}

static bool sim_graph_update(struct device_graph *graph, size_t index, const struct device_op *op) {
    struct device_op earlier = graph->ops[index];
    graph->ops[index] = op_copy(op);
    op_free(&earlier);
    return true;
}

static bool sim_graph_submit(struct device_stream *stream, struct device_graph *graph,
                             struct error *error) {
    for (size_t i = 0; i < graph->count; i++)
        if (!sim_submit(stream, &graph->ops[i], error))
            return false;
    return true;
}

static void sim_graph_free(struct device_graph *graph) {
    for (size_t i = 0; i < graph->count; i++)
        op_free(&graph->ops[i]);
    free(graph);
}

const struct device_api sim_device = {
    .start = sim_start,
    .open = sim_open,
    .enter_thread = sim_enter_thread,
    .slab_map = sim_slab_map,
    .slab_unmap = sim_slab_unmap,
    .host_pin = sim_host_pin,
    .host_unpin = sim_host_unpin,
    .module_load = sim_load,
    .module_unload = sim_module_release,
    .module_variable = sim_module_variable,
    .snapshot = sim_snapshot,
    .snapshot_free = sim_snapshot_free,
    .stream_create = sim_stream_create,
    .submit = sim_submit,
    .mark = sim_mark,
    .stream_check = sim_stream_check,
    .stream_drain = sim_stream_drain,
    .stamp = sim_stamp,
    .stamp_microseconds = sim_stamp_microseconds,
    .stamp_free = sim_stamp_free,
    .graph_create = sim_graph_create,
    .graph_update = sim_graph_update,
    .graph_submit = sim_graph_submit,
    .graph_free = sim_graph_free,
};
