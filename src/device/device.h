/* What the executor needs of a device. A process opens one device, once, and never closes it. */
#pragma once

#include "base/error.h"
#include "base/gpu.h"
#include "base/memory.h"

/* Every executor puts slabs at the addresses that the front chose within these two ranges, so
 * that a pointer outlives the process. Both lie clear of the heap, libraries and sanitizers. */
#define DEVICE_SPACE_BASE ((uint64_t)0x200000000000)
#define HOST_SPACE_BASE ((uint64_t)0x300000000000)
#define SPACE_BYTES (1024 * GIB)
#define SLAB_GRANULE (2 * MIB)

struct device_module;
struct device_stream;
struct device_stamp;
struct device_graph;

struct device_op {
    enum { DEVICE_COPY, DEVICE_ZERO, DEVICE_LAUNCH } kind;
    uint64_t to, from, bytes; /* device memory, pinned host memory or a module's variable */
    struct device_module *module;
    struct geometry geometry;
    const void *params; /* `bytes` long, laid out as the kernel takes them; copied by the call */
};

/* A call that fails with KJIT_KERNEL_FAULT has lost the device, and the process must end. Kernels
 * print to standard output, and failed asserts to standard error. */
struct device_api {
    /* Lists the devices, and makes no context. `simulated_count` is for sim alone. */
    bool (*start)(unsigned simulated_count, struct gpu_info gpus[MAX_GPUS], unsigned *count,
                  struct error *error);
    bool (*open)(unsigned ordinal, struct error *error);
    /* Lets one other thread make the three memory calls that follow. */
    void (*enter_thread)(void);

    /* Maps the memory behind *fd, or if that is -1 makes new memory and its descriptor. */
    bool (*slab_map)(uint64_t address, uint64_t bytes, int *fd, struct error *error);
    void (*slab_unmap)(uint64_t address, uint64_t bytes);
    /* Makes mapped host memory reachable by kernels and copies, at the same address. */
    bool (*host_pin)(void *memory, uint64_t bytes, struct error *error);

    /* This call and the five after it may wait for every running kernel. */
    void (*host_unpin)(void *memory);
    /* `image` is a cubin, PTX with its NUL, or sim's shared object; `symbol` its one entry. */
    struct device_module *(*module_load)(const void *image, size_t size, const char *symbol,
                                         bool prints, struct error *error);
    void (*module_unload)(struct device_module *module);
    /* False if the module has no such variable. */
    bool (*module_variable)(struct device_module *module, const char *symbol, uint64_t *address,
                            uint64_t *bytes);
    /* A private copy of device memory, such as a variable's initial value. */
    bool (*snapshot)(uint64_t address, uint64_t bytes, uint64_t *copy, struct error *error);
    void (*snapshot_free)(uint64_t copy);

    /* Work on one stream runs in order, and streams run side by side. Nothing below waits for a
     * kernel but stream_drain() and, now and then, graph_create(). */
    struct device_stream *(*stream_create)(struct error *error);
    bool (*submit)(struct device_stream *stream, const struct device_op *op, struct error *error);
    /* Stores `value` in pinned memory once the work so far is done and its writes are visible.
     * After a fault no later mark of that stream is stored. */
    bool (*mark)(struct device_stream *stream, _Atomic uint64_t *word, uint64_t value,
                 struct error *error);
    /* False after a fault, on whichever stream. */
    bool (*stream_check)(struct device_stream *stream, struct error *error);
    /* Waits for the stream, and writes out what its kernels printed. */
    bool (*stream_drain)(struct device_stream *stream, struct error *error);

    /* The time at which the stream gets here. It may be read only after that. */
    struct device_stamp *(*stamp)(struct device_stream *stream, struct error *error);
    double (*stamp_microseconds)(struct device_stamp *from, struct device_stamp *to);
    void (*stamp_free)(struct device_stamp *stamp);

    /* A chain of ops that is submitted as one. An update replaces an op with one of the same kind,
     * module and geometry, for later submissions only; false means build the graph again. */
    struct device_graph *(*graph_create)(const struct device_op *ops, size_t count,
                                         struct error *error);
    bool (*graph_update)(struct device_graph *graph, size_t index, const struct device_op *op);
    bool (*graph_submit)(struct device_stream *stream, struct device_graph *graph,
                         struct error *error);
    void (*graph_free)(struct device_graph *graph); /* submissions in flight still finish */
};

extern const struct device_api cuda_device, sim_device;
