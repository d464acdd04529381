/* Finds a spec's kernel: in memory, on disk, in the fleet's cache, or by compiling it once. */
#pragma once

#include "compile/pool.h"

struct kernels_config {
    const char *cache_dir;
    const cJSON *remote_cache; /* the configuration's object, or NULL */
    /* Read at each use, so that a reload can change them; they must outlive `kernels`. */
    const uint64_t *disk_max_bytes, *memory_max_bytes;
    const struct compile_limits *compile_limits;
};

enum cache_tier { TIER_MEMORY, TIER_DISK, TIER_REMOTE, TIER_MISS };

const char *cache_tier_name(enum cache_tier tier);

struct kernels;

/* Checks what kernels_start() would refuse, and changes nothing. */
bool kernels_check_config(const struct kernels_config *config, struct error *error);

/* `on_compiler` is passed on from the pool. Requests made before it runs wait for it. */
struct kernels *kernels_start(uv_loop_t *loop, const struct kernels_config *config,
                              void (*on_compiler)(void *context), void *context,
                              struct error *error);

/* Finishes writes to the caches, saves the use counts, and frees all once its handles close. */
void kernels_stop(struct kernels *kernels);

const struct compiler_info *kernels_compiler(const struct kernels *kernels);

/* The hot path: a new reference if memory alone can answer, else NULL. Counts a hit and a use.
 * A kernel that anyone else holds a reference to is pinned in memory. */
struct kernel *kernels_find(struct kernels *kernels, const struct spec *spec,
                            const struct target *target);

/* See compile_pool_spare(). */
void kernels_spare_cores(struct kernels *kernels, const cpu_set_t *cores);

/* Counts a use of a kernel that a prepared job holds. */
void kernels_count_use(struct kernels *kernels, const struct kernel *kernel);

/* Gets a reference to the kernel, or NULL and an error that it may not keep. Of several that wait
 * for one compile, the first is told TIER_MISS and the rest TIER_MEMORY. */
typedef void kernel_fetched(void *context, struct kernel *kernel, enum cache_tier tier,
                            const struct error *error);

struct kernel_fetch {
    const struct spec *spec; /* must live until `done` */
    struct target target;
    const void *owner; /* see compile_pool_submit() */
    bool patient;      /* warming: waits out another machine's compile, and counts no use */
    kernel_fetched *done;
    void *context;
};

/* Calls `done` exactly once, later. */
void kernels_fetch(struct kernels *kernels, const struct kernel_fetch *fetch);

/* Gives a JSON list of the specs most used by earlier daemons, most used first, each as
 * spec_put_json() wrote it. The callee owns the list. */
void kernels_most_used(struct kernels *kernels, size_t count,
                       void (*done)(void *context, cJSON *specs), void *context);

/* Adds `compiles`, `hits`, `cache` and the like to the reply to `stats`. */
void kernels_add_stats(const struct kernels *kernels, cJSON *stats);

/* A method's result as JSON text, which the callee may take over; or NULL and an error. */
typedef void kernels_answer(void *context, struct bytes *result, const struct error *error);

/* `cache.list`, `cache.clear` and `cache.explain`. Each answers exactly once, maybe at once.
 * The arguments must live until then. */
void kernels_list(struct kernels *kernels, const cJSON *params, kernels_answer *answer,
                  void *context);
void kernels_clear(struct kernels *kernels, const cJSON *params, kernels_answer *answer,
                   void *context);
void kernels_explain(struct kernels *kernels, const struct spec *spec, const struct target *target,
                     kernels_answer *answer, void *context);
