/* The floor under each workload: the bare Driver API in one thread, on the cubins that kjit made.
 */
#include "contest.h"

#include <cuda.h>
#include <dlfcn.h>

#define STREAMS 8
#define MARK_STRIDE 16 /* a cache line for each stream */

/* clang-format off */
#define FUNCTIONS(X)                                                                               \
    X(cuInit) X(cuGetErrorName) X(cuDeviceGet) X(cuDevicePrimaryCtxRetain) X(cuCtxSetCurrent)      \
    X(cuCtxSynchronize) X(cuModuleLoadData) X(cuModuleGetFunction) X(cuMemAlloc) X(cuMemHostAlloc) \
    X(cuMemcpyHtoD) X(cuMemcpyDtoH) X(cuMemcpyHtoDAsync) X(cuMemcpyDtoHAsync) X(cuStreamCreate)    \
    X(cuStreamSynchronize) X(cuStreamWriteValue32) X(cuLaunchKernel) X(cuGraphCreate)              \
    X(cuGraphAddKernelNode) X(cuGraphInstantiateWithFlags) X(cuGraphLaunch)                        \
    X(cuGraphExecKernelNodeSetParams) X(cuEventCreate) X(cuEventRecord) X(cuStreamWaitEvent)
/* clang-format on */

#define POINTER(name) __typeof__(name) *name; /* NOLINT(bugprone-macro-parentheses) */
static struct { FUNCTIONS(POINTER) } driver;

enum { UPLOADS, DOWNLOADS }; /* streams */

struct state {
    CUmodule basic;
    CUfunction add, affine;
    CUstream streams[STREAMS];
    volatile uint32_t *marks; /* what each stream has finished */
    uint32_t issued[STREAMS];
    CUdeviceptr counters[STREAMS], inputs[JOBS_IN_FLIGHT], outputs[JOBS_IN_FLIGHT];
    float *x, *y[JOBS_IN_FLIGHT];
    CUevent uploaded[JOBS_IN_FLIGHT], computed[JOBS_IN_FLIGHT];
    CUgraphExec graph;
    CUgraphNode nodes[MOST_STAGES];
    CUfunction stages[MOST_STAGES];
};

#define MUST(call) must(driver.call, #call)
static void must(CUresult result, const char *call) {
    if (result == CUDA_SUCCESS)
        return;
    const char *name = NULL;
    driver.cuGetErrorName(result, &name);
    errx(1, "%s: %s", call, name);
}

static void load_driver(void) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
#define TEXT_OF(name) #name
#define LOAD(name) loaded = loaded && (driver.name = dlsym(library, TEXT_OF(name)));
    bool loaded = library;
    FUNCTIONS(LOAD)
    if (!loaded)
        errx(1, "%s", dlerror());
}

static void *allocate_pinned(size_t size) {
    void *memory;
    MUST(cuMemHostAlloc(&memory, size, CU_MEMHOSTALLOC_DEVICEMAP));
    return memset(memory, 0, size);
}

/* A write behind the stream's work, polled for, is quicker than cuStreamSynchronize(). */
static void mark(struct state *state, size_t stream) {
    CUdeviceptr place = (CUdeviceptr)&state->marks[stream * MARK_STRIDE];
    MUST(cuStreamWriteValue32(state->streams[stream], place, ++state->issued[stream], 0));
}

static void await_mark(const struct state *state, size_t stream) {
    for (unsigned polls = 1; state->marks[stream * MARK_STRIDE] != state->issued[stream]; polls++)
        if (polls % (1U << 28) == 0) /* a fault never writes the mark */
            MUST(cuStreamSynchronize(state->streams[stream]));
}

static void finish(struct state *state) {
    mark(state, 0);
    await_mark(state, 0);
}

/* Launches on counters */

static void set_up_counters(struct state *state, const struct terms *terms) {
    (void)terms;
    uint32_t x[COUNTERS];
    start_counters(x);
    for (size_t i = 0; i < STREAMS; i++) {
        MUST(cuMemAlloc(&state->counters[i], sizeof x));
        MUST(cuMemcpyHtoD(state->counters[i], x, sizeof x));
    }
    MUST(cuCtxSynchronize());
}

static uint32_t *read_counters(const struct state *state, size_t stream, uint32_t *x) {
    MUST(cuCtxSynchronize());
    MUST(cuMemcpyDtoH(x, state->counters[stream], COUNTERS * sizeof *x));
    return x;
}

static void launch_add(struct state *state, size_t stream) {
    void *args[] = {&state->counters[stream], &(uint64_t){1}};
    MUST(cuLaunchKernel(state->add, 1, 1, 1, COUNTERS, 1, 1, 0, state->streams[stream], args, 0));
}

static void run_polled(struct state *state, const struct terms *terms) {
    for (uint64_t i = 0; i < terms->count; i++)
        launch_add(state, 0);
    finish(state);
}

static void run_synchronized(struct state *state, const struct terms *terms) {
    (void)terms;
    launch_add(state, 0);
    MUST(cuStreamSynchronize(state->streams[0]));
}

static void check_launches(struct state *state, const struct terms *terms) {
    uint32_t x[COUNTERS];
    expect_counters(read_counters(state, 0, x), 1, (uint32_t)(terms->runs * terms->count));
}

/* Each stream stands for a client that waits for its last job. */
static void run_streams(struct state *state, const struct terms *terms) {
    for (uint64_t i = 0; i < terms->count; i++) {
        await_mark(state, i % STREAMS);
        launch_add(state, i % STREAMS);
        mark(state, i % STREAMS);
    }
}

static void check_streams(struct state *state, const struct terms *terms) {
    uint32_t x[COUNTERS];
    for (size_t i = 0; i < STREAMS; i++)
        expect_counters(read_counters(state, i, x), 1,
                        (uint32_t)(terms->runs * terms->count / STREAMS));
}

/* Graphs */

static CUDA_KERNEL_NODE_PARAMS node_params(CUfunction function, void **args) {
    return (CUDA_KERNEL_NODE_PARAMS){function, 1, 1, 1, COUNTERS, 1, 1, .kernelParams = args};
}

/* A chain of `count` launches, of `add` alone or of the frame's stages. */
static void build_graph(struct state *state, uint64_t count, bool staged) {
    CUgraph graph;
    CUgraphNode last = NULL, node;
    void *args[] = {&state->counters[0], &(uint64_t){1}};
    MUST(cuGraphCreate(&graph, 0));
    for (uint64_t i = 0; i < count; i++, last = node) {
        CUDA_KERNEL_NODE_PARAMS params = node_params(staged ? state->stages[i] : state->add, args);
        MUST(cuGraphAddKernelNode(&node, graph, last ? &last : NULL, last != NULL, &params));
        if (staged)
            state->nodes[i] = node;
    }
    MUST(cuGraphInstantiateWithFlags(&state->graph, graph, 0));
}

static void set_up_repeat(struct state *state, const struct terms *terms) {
    set_up_counters(state, terms);
    build_graph(state, terms->count, false);
}

static void run_graph(struct state *state, const struct terms *terms) {
    (void)terms;
    MUST(cuGraphLaunch(state->graph, state->streams[0]));
    finish(state);
}

static void set_up_frame(struct state *state, const struct terms *terms) {
    CUmodule module;
    MUST(cuModuleLoadData(&module, read_whole("frame.cubin")));
    for (unsigned i = 0; i < terms->size; i++)
        MUST(cuModuleGetFunction(&state->stages[i], module, xasprintf("stage%u", FIRST_STAGE + i)));
    set_up_counters(state, terms);
    build_graph(state, terms->size, true);
}

static void run_frame(struct state *state, const struct terms *terms) {
    for (unsigned i = 0; i < terms->size; i++) {
        void *args[] = {&state->counters[0], &(uint64_t){terms->runs + i}};
        CUDA_KERNEL_NODE_PARAMS params = node_params(state->stages[i], args);
        MUST(cuGraphExecKernelNodeSetParams(state->graph, state->nodes[i], &params));
    }
    run_graph(state, terms);
}

static void check_frames(struct state *state, const struct terms *terms) {
    uint32_t x[COUNTERS];
    expect_frames(read_counters(state, 0, x), terms);
}

/* Arrays in and out */

static void set_up_arrays(struct state *state, const struct terms *terms) {
    size_t size = terms->size * sizeof(float);
    fill_input(state->x = allocate_pinned(size), terms->size);
    for (size_t i = 0; i < min_u64(terms->count, JOBS_IN_FLIGHT); i++) {
        state->y[i] = allocate_pinned(size);
        MUST(cuMemAlloc(&state->inputs[i], size));
        MUST(cuMemAlloc(&state->outputs[i], size));
        MUST(cuEventCreate(&state->uploaded[i], CU_EVENT_DISABLE_TIMING));
        MUST(cuEventCreate(&state->computed[i], CU_EVENT_DISABLE_TIMING));
    }
}

static void launch_affine(struct state *state, const struct terms *terms, size_t stream,
                          void **args) {
    unsigned block = affine_block(terms), grid = (unsigned)(terms->size / block);
    MUST(
        cuLaunchKernel(state->affine, grid, 1, 1, block, 1, 1, 0, state->streams[stream], args, 0));
}

/* The kernel reads and writes the pinned memory itself. */
static void run_round_trip(struct state *state, const struct terms *terms) {
    state->x[0] = (float)terms->runs;
    launch_affine(state, terms, 0, (void *[]){&state->x, &state->y[0]});
    finish(state);
}

static void follow(struct state *state, size_t stream, CUevent event) {
    MUST(cuStreamWaitEvent(state->streams[stream], event, 0));
}

/* A stream for each direction, so that copies never compete with others that go the same way. */
static void run_stream(struct state *state, const struct terms *terms) {
    size_t size = terms->size * sizeof(float);
    for (uint64_t job = 0; job < terms->count; job++) {
        size_t i = job % JOBS_IN_FLIGHT;
        follow(state, UPLOADS, state->computed[i]);
        MUST(cuMemcpyHtoDAsync(state->inputs[i], state->x, size, state->streams[UPLOADS]));
        MUST(cuEventRecord(state->uploaded[i], state->streams[UPLOADS]));
        follow(state, DOWNLOADS, state->uploaded[i]);
        launch_affine(state, terms, DOWNLOADS, (void *[]){&state->inputs[i], &state->outputs[i]});
        MUST(cuEventRecord(state->computed[i], state->streams[DOWNLOADS]));
        MUST(cuMemcpyDtoHAsync(state->y[i], state->outputs[i], size, state->streams[DOWNLOADS]));
    }
    MUST(cuCtxSynchronize());
}

static void set_up_copies(struct state *state, const struct terms *terms) {
    set_up_arrays(state, terms);
    run_stream(state, terms);
}

/* What the bus allows: the same copies, with no kernel and nothing to wait for. */
static void run_copies(struct state *state, const struct terms *terms) {
    size_t size = terms->size * sizeof(float);
    for (uint64_t job = 0; job < terms->count; job++) {
        size_t i = job % JOBS_IN_FLIGHT;
        MUST(cuMemcpyHtoDAsync(state->inputs[i], state->x, size, state->streams[UPLOADS]));
        MUST(cuMemcpyDtoHAsync(state->y[i], state->outputs[i], size, state->streams[DOWNLOADS]));
    }
    MUST(cuCtxSynchronize());
}

static void check_affine(struct state *state, const struct terms *terms) {
    for (uint64_t i = 0; i < min_u64(terms->count, JOBS_IN_FLIGHT); i++)
        expect_affine(state->x, state->y[i], terms->size);
}

static const struct workload workloads[] = {
    {"launch", set_up_counters, run_polled, check_launches},
    {"launch_synchronized", set_up_counters, run_synchronized, check_launches},
    {"burst", set_up_counters, run_polled, check_launches},
    {"streams", set_up_counters, run_streams, check_streams},
    {"repeat", set_up_repeat, run_graph, check_launches},
    {"frame", set_up_frame, run_frame, check_frames},
    {"round_trip", set_up_arrays, run_round_trip, check_affine},
    {"stream_pinned", set_up_arrays, run_stream, check_affine},
    {"copies", set_up_copies, run_copies, check_affine},
};

int main(void) {
    struct state state = {0};
    CUdevice device;
    CUcontext context;
    load_driver();
    MUST(cuInit(0));
    MUST(cuDeviceGet(&device, 0));
    MUST(cuDevicePrimaryCtxRetain(&context, device));
    MUST(cuCtxSetCurrent(context));
    MUST(cuModuleLoadData(&state.basic, read_whole("basic.cubin")));
    MUST(cuModuleGetFunction(&state.add, state.basic, "add"));
    MUST(cuModuleGetFunction(&state.affine, state.basic, "affine"));
    for (size_t i = 0; i < STREAMS; i++)
        MUST(cuStreamCreate(&state.streams[i], CU_STREAM_NON_BLOCKING));
    state.marks = allocate_pinned(sizeof(uint32_t) * STREAMS * MARK_STRIDE);
    serve(workloads, COUNT_OF(workloads), &state);
    return 0;
}
