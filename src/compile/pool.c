#include "compile/pool.h"

#include "base/log.h"
#include "base/system.h"
#include "compile/messages.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/personality.h>
#include <unistd.h>
#include <uthash.h>
#include <utlist.h>

#define WATCH_INTERVAL_MS 50
#define SPARED_FOR_MS 100
#define FIRST_RESPAWN_DELAY_MS 50
#define LAST_RESPAWN_DELAY_MS 60000
#define MAX_FAILED_STARTS 5
#define MAX_CRASHES 2
#define MAX_KILLS 10
#define READ_BYTES (64 * KIB)

struct task {
    const struct spec *spec;
    struct target target;
    const void *owner;
    compile_done *done;
    void *context;
    unsigned crashes, kills;
    struct task *prev, *next;
};

/* One owner's waiting tasks. The table keeps queues in the order of their turns. */
struct queue {
    const void *owner;
    struct task *tasks;
    UT_hash_handle hh;
};

struct worker {
    struct compile_pool *pool;
    uv_process_t process;
    uv_pipe_t pipe;
    uv_write_t write;
    struct bytes inbox, outbox;
    enum { WORKER_STARTING, WORKER_READY, WORKER_ENDING } state;
    bool writing;
    unsigned open_handles;
    struct digest fingerprint;
    struct task *task;
    uint64_t started_ms;
    struct worker *prev, *next;
};

struct compile_pool {
    cpu_set_t spared;
    uint64_t spared_until;
    uv_loop_t *loop;
    const struct compile_limits *limits;
    char *scratch_dir;
    void (*on_compiler)(void *context);
    void *context;
    struct compiler_info compiler;
    bool compiler_known, stopping;
    struct queue *queues;
    struct worker *workers;
    uv_timer_t watch, respawn;
    unsigned failed_starts, open_handles;
};

static void advance(struct compile_pool *pool);

static void enqueue(struct compile_pool *pool, struct task *task) {
    struct queue *queue;
    HASH_FIND_PTR(pool->queues, &task->owner, queue);
    if (!queue) {
        queue = xcalloc(1, sizeof *queue);
        queue->owner = task->owner;
        HASH_ADD_PTR(pool->queues, owner, queue);
    }
    if (task->crashes || task->kills)
        DL_PREPEND(queue->tasks, task);
    else
        DL_APPEND(queue->tasks, task);
}

static struct task *dequeue(struct compile_pool *pool) {
    struct queue *queue = pool->queues;
    struct task *task = queue->tasks;
    DL_DELETE(queue->tasks, task);
    HASH_DEL(pool->queues, queue);
    if (queue->tasks)
        HASH_ADD_PTR(pool->queues, owner, queue);
    else
        free(queue);
    return task;
}

static void finish(struct task *task, struct kernel *kernel, const struct error *error) {
    task->done(task->context, kernel, kernel ? NULL : error);
    free(task);
}

static struct task *take_task(struct worker *worker) {
    struct task *task = worker->task;
    worker->task = NULL;
    return task;
}

static void release_pool(struct compile_pool *pool) {
    if (--pool->open_handles)
        return;
    free(pool->scratch_dir);
    free(pool);
}

static void on_timer_closed(uv_handle_t *handle) {
    release_pool(handle->data);
}

static void on_worker_handle_closed(uv_handle_t *handle) {
    struct worker *worker = handle->data;
    if (--worker->open_handles)
        return;
    release_pool(worker->pool);
    bytes_free(&worker->inbox);
    bytes_free(&worker->outbox);
    free(worker);
}

static void close_worker(struct worker *worker) {
    worker->state = WORKER_ENDING;
    DL_DELETE(worker->pool->workers, worker);
    uv_close((uv_handle_t *)&worker->pipe, on_worker_handle_closed);
    uv_close((uv_handle_t *)&worker->process, on_worker_handle_closed);
}

/* on_worker_exit() follows, and ends its children. */
static void end_worker(struct worker *worker) {
    worker->state = WORKER_ENDING;
    uv_process_kill(&worker->process, SIGKILL);
}

static bool compiler_works(const struct compile_pool *pool) {
    return pool->compiler_known && pool->compiler.problem.kind == KJIT_OK;
}

static void set_compiler(struct compile_pool *pool, const struct compiler_info *compiler) {
    bool same = pool->compiler_known &&
                digest_equal(&pool->compiler.fingerprint, &compiler->fingerprint) &&
                !strcmp(pool->compiler.problem.message, compiler->problem.message);
    pool->compiler = *compiler;
    pool->compiler_known = true;
    if (!same)
        pool->on_compiler(pool->context);
}

static void on_respawn(uv_timer_t *timer) {
    advance(timer->data);
}

/* Starts come ever more slowly. `problem` is reported once no worker is left to compile. */
static void note_failed_start(struct compile_pool *pool, const struct error *problem,
                              bool certain) {
    uint64_t delay = (uint64_t)FIRST_RESPAWN_DELAY_MS << min_u64(pool->failed_starts++, 20);
    uv_timer_start(&pool->respawn, on_respawn,
                   certain ? LAST_RESPAWN_DELAY_MS : min_u64(delay, LAST_RESPAWN_DELAY_MS), 0);
    struct worker *worker;
    DL_SEARCH_SCALAR(pool->workers, worker, state, WORKER_READY);
    if (!worker && (certain || pool->failed_starts >= MAX_FAILED_STARTS))
        set_compiler(pool, &(struct compiler_info){.problem = *problem});
}

/* A crash is most likely the source's doing, and a kill somebody else's. */
static void retry_or_fail(struct compile_pool *pool, struct task *task, int signal_number) {
    bool killed = signal_number == SIGKILL;
    struct error error = {0};
    if (killed ? ++task->kills < MAX_KILLS : ++task->crashes < MAX_CRASHES) {
        enqueue(pool, task);
        return;
    }
    if (killed)
        fail(&error, KJIT_OUT_OF_MEMORY, "source",
             "the compiler was killed %d times, most likely for lack of memory; lower "
             "limits.compile_workers",
             MAX_KILLS);
    else
        fail(&error, KJIT_COMPILE_FAILED, "source",
             "the compiler crashes on this source (%s); look for very deep nesting or a huge "
             "initialised array",
             signal_number ? strsignal(signal_number) : "it gave up");
    finish(task, NULL, &error);
}

static void on_worker_exit(uv_process_t *process, int64_t status, int signal_number) {
    struct worker *worker = process->data;
    struct compile_pool *pool = worker->pool;
    bool starting = worker->state == WORKER_STARTING, expected = worker->state == WORKER_ENDING;
    uv_kill(-process->pid, SIGKILL);
    close_worker(worker);
    struct error error = {0};
    fail(&error, KJIT_INTERNAL, NULL, "a compile worker ended (%s, status %" PRId64 ")",
         signal_number ? strsignal(signal_number) : "no signal", status);
    if (!expected)
        log_warning("%s", error.message);
    if (starting && signal_number != SIGKILL)
        note_failed_start(pool, &error, false);
    if (worker->task)
        retry_or_fail(pool, take_task(worker), signal_number);
    advance(pool);
}

/* What a process and its descendants hold, without the files that they map. */
static uint64_t memory_in_use(long pid) {
    char path[64];
    struct bytes text = {0};
    uint64_t total = 0;
    snprintf(path, sizeof path, "/proc/%ld/statm", pid);
    if (file_read(path, KIB, &text) && text.size) {
        char *next = text.data + strcspn(text.data, " ");
        uint64_t resident = strtoull(next, &next, 10), shared = strtoull(next, NULL, 10);
        total = (resident - min_u64(shared, resident)) * (uint64_t)sysconf(_SC_PAGESIZE);
    }
    bytes_free(&text);
    snprintf(path, sizeof path, "/proc/%ld/task/%ld/children", pid, pid);
    if (file_read(path, KIB, &text) && text.size)
        for (char *next = text.data; (pid = strtol(next, &next, 10)) > 0;)
            total += memory_in_use(pid);
    bytes_free(&text);
    return total;
}

static bool check_limits(const struct worker *worker, struct error *error) {
    const struct compile_limits *limits = worker->pool->limits;
    uint64_t elapsed = uv_now(worker->pool->loop) - worker->started_ms;
    if (elapsed > limits->time_ms)
        return fail(error, KJIT_LIMIT, "source",
                    "the compile took more than %" PRIu64 " ms; look for macros, templates or "
                    "inlining that multiply, or raise limits.compile_ms",
                    limits->time_ms);
    uint64_t memory = elapsed < WATCH_INTERVAL_MS ? 0 : memory_in_use(worker->process.pid);
    return memory <= limits->memory_bytes ||
           fail(error, KJIT_LIMIT, "source",
                "the compile took %" PRIu64 " bytes of memory, and %" PRIu64 " are allowed; look "
                "for macros, templates or arrays that multiply, or raise "
                "limits.compile_memory_bytes",
                memory, limits->memory_bytes);
}

static void on_watch(uv_timer_t *timer) {
    struct compile_pool *pool = timer->data;
    struct worker *worker;
    struct error error = {0};
    bool busy = false;
    DL_FOREACH (pool->workers, worker) {
        busy |= worker->task != NULL;
        if (worker->task && !check_limits(worker, &error)) {
            end_worker(worker);
            finish(take_task(worker), NULL, &error);
        }
    }
    if (!busy)
        uv_timer_stop(timer);
    advance(pool);
}

static void on_hello(struct worker *worker, const struct compiler_info *compiler) {
    struct compile_pool *pool = worker->pool;
    if (compiler->problem.kind != KJIT_OK) {
        end_worker(worker);
        note_failed_start(pool, &compiler->problem, true);
        return;
    }
    worker->state = WORKER_READY;
    worker->fingerprint = compiler->fingerprint;
    pool->failed_starts = 0;
    set_compiler(pool, compiler);
}

static void on_result(struct worker *worker, enum message_kind kind, struct bytes *body) {
    struct error error = {0};
    struct kernel *kernel = NULL;
    if (kind == MESSAGE_KERNEL) {
        kernel = kernel_decode(body, &error);
    } else {
        memcpy(&error, body->data, sizeof error);
        error.log = body->size > sizeof error ? body->data + sizeof error : NULL;
    }
    /* What one compile leaves behind must not count against the next. */
    if (memory_in_use(worker->process.pid) > worker->pool->limits->memory_bytes / 2)
        end_worker(worker);
    finish(take_task(worker), kernel, &error);
}

/* A worker says one thing, and then waits to be spoken to. */
static void on_message(struct worker *worker, enum message_kind kind, struct bytes *body) {
    if (worker->state == WORKER_STARTING && kind == MESSAGE_HELLO &&
        body->size == sizeof(struct compiler_info))
        on_hello(worker, (const struct compiler_info *)body->data);
    else if (worker->task && (kind == MESSAGE_KERNEL ||
                              (kind == MESSAGE_ERROR && body->size >= sizeof(struct error))))
        on_result(worker, kind, body);
    else
        end_worker(worker);
}

static void on_allocate(uv_handle_t *handle, size_t suggested, uv_buf_t *buffer) {
    struct bytes *inbox = &((struct worker *)handle->data)->inbox;
    (void)suggested;
    *buffer = bytes_reserve(inbox, READ_BYTES) ? uv_buf_init(inbox->data + inbox->size, READ_BYTES)
                                               : uv_buf_init(NULL, 0);
}

static void on_read(uv_stream_t *stream, ssize_t size, const uv_buf_t *buffer) {
    struct worker *worker = stream->data;
    struct message_head head;
    (void)buffer;
    if (size < 0 || worker->state == WORKER_ENDING) {
        uv_read_stop(stream);
        return;
    }
    bytes_extend(&worker->inbox, (size_t)size);
    if (worker->inbox.size < sizeof head)
        return;
    memcpy(&head, worker->inbox.data, sizeof head);
    if (worker->inbox.size - sizeof head < head.size)
        return;
    struct bytes body = worker->inbox;
    worker->inbox = (struct bytes){0};
    bytes_drop_front(&body, sizeof head);
    on_message(worker, head.kind, &body);
    bytes_free(&body);
    advance(worker->pool);
}

static void spawn_worker(struct compile_pool *pool) {
    struct worker *worker = xcalloc(1, sizeof *worker);
    *worker = (struct worker){.pool = pool, .open_handles = 2};
    pool->open_handles++;
    DL_APPEND(pool->workers, worker);
    uv_pipe_init(pool->loop, &worker->pipe, 0);
    uv_stdio_container_t stdio[WORKER_FD + 1] = {
        [STDERR_FILENO] = {UV_INHERIT_FD, .data.fd = STDERR_FILENO},
        [WORKER_FD] = {UV_CREATE_PIPE | UV_READABLE_PIPE | UV_WRITABLE_PIPE,
                       .data.stream = (uv_stream_t *)&worker->pipe},
    };
    uv_process_options_t options = {.file = "/proc/self/exe",
                                    .args = (char *[]){"kjitd", "--compile-worker", NULL},
                                    .exit_cb = on_worker_exit,
                                    .stdio = stdio,
                                    .stdio_count = COUNT_OF(stdio)};
    /* Workers can share precompiled headers only if NVRTC lies at one address in all of them. */
    int persona = personality(0xffffffff);
    personality(persona | ADDR_NO_RANDOMIZE);
    int status = uv_spawn(pool->loop, &worker->process, &options);
    personality(persona);
    worker->process.data = worker->pipe.data = worker->write.data = worker;
    if (!status) {
        uv_read_start((uv_stream_t *)&worker->pipe, on_allocate, on_read);
        return;
    }
    struct error error = {0};
    fail(&error, KJIT_INTERNAL, NULL, "cannot start a compile worker: %s", uv_strerror(status));
    log_warning("%s", error.message);
    close_worker(worker);
    note_failed_start(pool, &error, false);
}

static void on_written(uv_write_t *request, int status) {
    struct worker *worker = request->data;
    (void)status; /* a worker that cannot be written to is about to be reported dead */
    worker->writing = false;
    bytes_free(&worker->outbox);
    advance(worker->pool);
}

static void dispatch(struct worker *worker, struct task *task) {
    struct compile_pool *pool = worker->pool;
    struct bytes *out = &worker->outbox;
    struct message_head head = {MESSAGE_TASK, 0};
    bytes_extend(out, sizeof head);
    bytes_append(out, &(struct task_head){task->target, task->crashes > 0},
                 sizeof(struct task_head));
    bytes_append(out, pool->scratch_dir, strlen(pool->scratch_dir) + 1);
    spec_put_json(out, task->spec);
    head.size = out->size - sizeof head;
    memcpy(out->data, &head, sizeof head);
    worker->task = task;
    worker->started_ms = uv_now(pool->loop);
    worker->writing = !uv_write(&worker->write, (uv_stream_t *)&worker->pipe,
                                &(uv_buf_t){.base = out->data, .len = out->size}, 1, on_written);
    if (!worker->writing)
        end_worker(worker);
    if (!uv_is_active((uv_handle_t *)&pool->watch))
        uv_timer_start(&pool->watch, on_watch, WATCH_INTERVAL_MS, WATCH_INTERVAL_MS);
}

/* Keeps a worker off the spared cores, but leaves it more than half of all. */
static void confine(const struct worker *worker) {
    const struct compile_pool *pool = worker->pool;
    cpu_set_t cores;
    sched_getaffinity(0, sizeof cores, &cores);
    int spared = uv_now(pool->loop) < pool->spared_until ? (CPU_COUNT(&cores) - 1) / 2 : 0;
    for (int core = 0; core < CPU_SETSIZE && spared; core++) {
        if (CPU_ISSET(core, &pool->spared)) {
            CPU_CLR(core, &cores);
            spared--;
        }
    }
    sched_setaffinity(worker->process.pid, sizeof cores, &cores);
}

void compile_pool_spare(struct compile_pool *pool, const cpu_set_t *cores) {
    bool same = uv_now(pool->loop) < pool->spared_until && CPU_EQUAL(cores, &pool->spared);
    pool->spared = *cores;
    pool->spared_until = uv_now(pool->loop) + SPARED_FOR_MS;
    for (const struct worker *worker = pool->workers; worker && !same; worker = worker->next)
        if (worker->task)
            confine(worker);
}

/* Hands out tasks, and brings the number of workers to what the limits say. Calls no `done`. */
static void employ_workers(struct compile_pool *pool) {
    uint64_t wanted = compiler_works(pool) ? max_u64(pool->limits->workers, 1) : 1, count = 0;
    struct worker *worker;
    DL_FOREACH (pool->workers, worker) {
        bool idle = worker->state == WORKER_READY && !worker->task && !worker->writing;
        if (idle &&
            (count >= wanted || !digest_equal(&worker->fingerprint, &pool->compiler.fingerprint))) {
            end_worker(worker);
        } else if (idle && pool->queues) {
            confine(worker);
            dispatch(worker, dequeue(pool));
        }
        count += worker->state != WORKER_ENDING;
    }
    for (; count < wanted && !uv_is_active((uv_handle_t *)&pool->respawn); count++)
        spawn_worker(pool);
}

static void advance(struct compile_pool *pool) {
    if (!pool->stopping)
        employ_workers(pool);
    while (pool->queues && pool->compiler_known && !compiler_works(pool))
        finish(dequeue(pool), NULL, &pool->compiler.problem);
}

struct compile_pool *compile_pool_start(uv_loop_t *loop, const struct compile_limits *limits,
                                        const char *scratch_dir, void (*on_compiler)(void *context),
                                        void *context) {
    struct compile_pool *pool = xcalloc(1, sizeof *pool);
    *pool = (struct compile_pool){.loop = loop,
                                  .limits = limits,
                                  .scratch_dir = path_beside(NULL, scratch_dir),
                                  .on_compiler = on_compiler,
                                  .context = context,
                                  .open_handles = 2};
    uv_timer_init(loop, &pool->watch);
    uv_timer_init(loop, &pool->respawn);
    pool->watch.data = pool->respawn.data = pool;
    employ_workers(pool);
    return pool;
}

const struct compiler_info *compile_pool_compiler(const struct compile_pool *pool) {
    return pool->compiler_known ? &pool->compiler : NULL;
}

void compile_pool_submit(struct compile_pool *pool, const struct spec *spec,
                         const struct target *target, const void *owner, compile_done *done,
                         void *context) {
    struct task *task = xcalloc(1, sizeof *task);
    *task = (struct task){
        .spec = spec, .target = *target, .owner = owner, .done = done, .context = context};
    enqueue(pool, task);
    if (pool->stopping)
        return;
    if (compiler_works(pool))
        employ_workers(pool);
    else
        uv_timer_start(&pool->watch, on_watch, 0, WATCH_INTERVAL_MS);
}

void compile_pool_stop(struct compile_pool *pool) {
    struct error error = {0};
    struct worker *worker;
    fail(&error, KJIT_INTERRUPTED, NULL, "the daemon is stopping");
    pool->stopping = true;
    DL_FOREACH (pool->workers, worker) {
        end_worker(worker);
        if (worker->task)
            finish(take_task(worker), NULL, &error);
    }
    while (pool->queues)
        finish(dequeue(pool), NULL, &error);
    uv_close((uv_handle_t *)&pool->watch, on_timer_closed);
    uv_close((uv_handle_t *)&pool->respawn, on_timer_closed);
}
