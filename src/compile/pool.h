/* The front's side of the compile workers: killable processes that run NVRTC. */
#pragma once

#include "job/kernel.h"

#include <sched.h>
#include <uv.h>

struct compile_limits {
    uint64_t workers, time_ms, memory_bytes;
};

/* What the workers found on this machine. */
struct compiler_info {
    struct error problem; /* KJIT_OK, or why nothing can be compiled and how to mend it */
    struct digest fingerprint;
    unsigned version;     /* as CUDA_VERSION: 13000 */
    unsigned newest_arch; /* 121 for sm_121 */
    char library[512], include_dir[512];
};

struct compile_pool;

/* `limits` is read at each compile, and must outlive the pool. Precompiled headers go under
 * `scratch_dir`. `on_compiler` runs once the compiler is known, and again if it changes. */
struct compile_pool *compile_pool_start(uv_loop_t *loop, const struct compile_limits *limits,
                                        const char *scratch_dir, void (*on_compiler)(void *context),
                                        void *context);

/* Keeps the workers off these cores for the next moment. However niced, a worker holds a core for a
 * slice of milliseconds, and a launch takes ten microseconds. */
void compile_pool_spare(struct compile_pool *pool, const cpu_set_t *cores);

/* NULL until the first worker has answered. */
const struct compiler_info *compile_pool_compiler(const struct compile_pool *pool);

/* Gets a reference to the kernel, or NULL and an error that it may not keep. */
typedef void compile_done(void *context, struct kernel *kernel, const struct error *error);

/* Calls `done` exactly once, later. Owners are served in turn, so that one client's thousand
 * compiles do not hold up another's one. `spec` must live until then. */
void compile_pool_submit(struct compile_pool *pool, const struct spec *spec,
                         const struct target *target, const void *owner, compile_done *done,
                         void *context);

/* Fails what is queued, ends the workers, and frees the pool once its handles have closed. */
void compile_pool_stop(struct compile_pool *pool);

/* The whole of `kjitd --compile-worker`. */
int compile_worker_main(void);
