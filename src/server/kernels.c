/* The tiers' lifetime, the hot path and the counts. */
#include "server/kernels_private.h"

#include "base/system.h"
#include "cache/folder.h"

#include <stdlib.h>

#define SAVE_USES_AFTER_MS 30000

const char *cache_tier_name(enum cache_tier tier) {
    static const char *const names[] = {[TIER_MEMORY] = "memory",
                                        [TIER_DISK] = "disk",
                                        [TIER_REMOTE] = "remote",
                                        [TIER_MISS] = "miss"};
    return names[tier];
}

bool kernels_check_config(const struct kernels_config *config, struct error *error) {
    struct arena arena = {0};
    struct remote_config remote;
    bool valid = folder_check(config->cache_dir, error) &&
                 (!config->remote_cache ||
                  remote_config_parse(config->remote_cache, &arena, &remote, error));
    arena_free(&arena);
    return valid;
}

static void on_compiler_known(void *context) {
    struct kernels *kernels = context;
    if (!kernels->pool)
        return;
    kernels->compiler_copy = *compile_pool_compiler(kernels->pool);
    kernels->compiler_copy.problem.log = NULL;
    kernels->compiler = &kernels->compiler_copy;
    kernels_start_flights(kernels);
    kernels->on_compiler(kernels->context);
}

static void init_timer(struct kernels *kernels, uv_timer_t *timer) {
    uv_timer_init(kernels->loop, timer);
    timer->data = kernels;
    kernels->open_timers++;
}

struct kernels *kernels_start(uv_loop_t *loop, const struct kernels_config *config,
                              void (*on_compiler)(void *context), void *context,
                              struct error *error) {
    struct remote *remote = NULL;
    folder_create(config->cache_dir); /* if that fails, the first write says so */
    if (!folder_check(config->cache_dir, error) ||
        (config->remote_cache && !(remote = remote_start(loop, config->remote_cache, error))))
        return NULL;

    struct kernels *kernels = xcalloc(1, sizeof *kernels);
    *kernels = (struct kernels){.loop = loop,
                                .compile_limits = config->compile_limits,
                                .on_compiler = on_compiler,
                                .context = context,
                                .resident.max_bytes = config->memory_max_bytes,
                                .remote = remote,
                                .holders = 1};
    init_timer(kernels, &kernels->start_timer);
    init_timer(kernels, &kernels->poll_timer);
    init_timer(kernels, &kernels->save_timer);
    char *scratch = xasprintf("%s/scratch", config->cache_dir);
    kernels->pool =
        compile_pool_start(loop, config->compile_limits, scratch, on_compiler_known, kernels);
    free(scratch);
    kernels->disk = disk_start(loop, config->cache_dir, config->disk_max_bytes);
    return kernels;
}

static void on_timer_closed(uv_handle_t *timer) {
    struct kernels *kernels = timer->data;
    if (!--kernels->open_timers)
        free(kernels);
}

void kernels_hold(struct kernels *kernels) {
    kernels->holders++;
}

void kernels_let_go(void *context) {
    struct kernels *kernels = context;
    resident_trim(&kernels->resident);
    if (--kernels->holders)
        return;
    kernels_save_uses(kernels);
    resident_free(&kernels->resident);
    disk_stop(kernels->disk);
    if (kernels->remote)
        remote_stop(kernels->remote);
    uv_close((uv_handle_t *)&kernels->start_timer, on_timer_closed);
    uv_close((uv_handle_t *)&kernels->poll_timer, on_timer_closed);
    uv_close((uv_handle_t *)&kernels->save_timer, on_timer_closed);
}

void kernels_stop(struct kernels *kernels) {
    struct compile_pool *pool = kernels->pool;
    kernels->pool = NULL;
    kernels_ground_flights(kernels);
    compile_pool_stop(pool);
    kernels_let_go(kernels);
}

const struct compiler_info *kernels_compiler(const struct kernels *kernels) {
    return kernels->compiler;
}

struct digest kernels_lookup_key(const struct spec *spec, const struct target *target,
                                 const struct digest *compiler) {
    return spec->source ? kernel_key(spec, target, compiler, NULL, 0) : spec->digest;
}

struct kernel *kernels_find(struct kernels *kernels, const struct spec *spec,
                            const struct target *target) {
    if (!kernels->compiler)
        return NULL;
    struct digest key = kernels_lookup_key(spec, target, &kernels->compiler->fingerprint);
    struct kernel *kernel = resident_find(&kernels->resident, &key);
    /* A kernel that read header files has another key, and must have them checked. */
    if (!kernel || !digest_equal(&kernel->key, &key))
        return NULL;
    kernels->hits[TIER_MEMORY]++;
    kernels_count_use(kernels, kernel);
    return kernel_retain(kernel);
}

void kernels_save_uses(struct kernels *kernels) {
    disk_save_uses(kernels->disk, resident_take_uses(&kernels->resident));
}

static void on_save_timer(uv_timer_t *timer) {
    struct kernels *kernels = timer->data;
    resident_trim(&kernels->resident);
    kernels_save_uses(kernels);
}

void kernels_count_use(struct kernels *kernels, const struct kernel *kernel) {
    resident_count_use(&kernels->resident, &kernel->key);
    if (!uv_is_active((uv_handle_t *)&kernels->save_timer))
        uv_timer_start(&kernels->save_timer, on_save_timer, SAVE_USES_AFTER_MS, 0);
}

void kernels_spare_cores(struct kernels *kernels, const cpu_set_t *cores) {
    compile_pool_spare(kernels->pool, cores);
}

void kernels_most_used(struct kernels *kernels, size_t count,
                       void (*done)(void *context, cJSON *specs), void *context) {
    disk_load_top_specs(kernels->disk, count, done, context);
}

void kernels_add_stats(const struct kernels *kernels, cJSON *stats) {
    json_add_count(stats, "compiles", kernels->compiles);
    json_add_count(stats, "compile_failures", kernels->compile_failures);
    cJSON *hits = cJSON_AddObjectToObject(stats, "hits");
    for (enum cache_tier tier = TIER_MEMORY; tier < TIER_MISS; tier++)
        json_add_count(hits, cache_tier_name(tier), kernels->hits[tier]);

    const struct disk_stats *disk = disk_stats(kernels->disk);
    cJSON *cache = cJSON_AddObjectToObject(stats, "cache");
    json_add_count(cache, "memory_bytes", kernels->resident.bytes);
    json_add_count(cache, "memory_entries", kernels->resident.count);
    json_add_count(cache, "memory_evictions", kernels->resident.evictions);
    json_add_count(cache, "disk_bytes", disk->bytes);
    json_add_count(cache, "disk_entries", disk->entries);
    json_add_count(cache, "disk_evictions", disk->evictions);
    json_add_count(cache, "disk_damaged", disk->damaged);
    json_add_count(cache, "disk_write_failures", disk->write_failures);
    json_add_count(cache, "in_flight", kernels_count_flights(kernels));
    if (kernels->remote)
        remote_add_stats(kernels->remote, cJSON_AddObjectToObject(stats, "remote"));
}
