#include "server/config.h"

#include "base/job_file.h"
#include "base/system.h"
#include "job/job.h"

#include <grp.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define HUGE_LIMIT ((uint64_t)1 << 50)

static const struct limit_row {
    const char *name;
    size_t offset;
    uint64_t usual, low, high; /* a usual value of 0 depends on the machine */
} limit_rows[] = {
#define AT(member) offsetof(struct limits, member)
    {"message_bytes", AT(message_bytes), 256 * MIB, KIB, 2 * GIB},
    {"reply_bytes", AT(reply_bytes), GIB, KIB, 3 * GIB},
    {"message_memory_bytes", AT(message_memory_bytes), 4 * GIB, MIB, HUGE_LIMIT},
    {"connections", AT(connections), 4096, 1, MAX_LANES / 2},
    {"jobs_in_flight", AT(jobs_in_flight), 1024, 1, 65536},
    {"prepared_jobs", AT(prepared_jobs), 4096, 1, 1 << 24},
    {"buffers", AT(buffers), 65536, 1, 1 << 24},
    {"descriptors", AT(descriptors), 256, 1, 65536},
    {"timeout_ms", AT(timeout_ms), 60000, 1, INT32_MAX},
    {"fault_backoff_ms", AT(fault_backoff_ms), 1000, 0, 3600000},
    {"device_memory_bytes", AT(device.device_memory_bytes), HUGE_LIMIT, 2 * MIB, HUGE_LIMIT},
    {"pinned_memory_bytes", AT(device.pinned_memory_bytes), 0, MIB, HUGE_LIMIT},
    {"modules", AT(device.modules), 4096, 1, 1 << 24},
    {"memory_cache_bytes", AT(memory_cache_bytes), 512 * MIB, 0, HUGE_LIMIT},
    {"compile_workers", AT(compile.workers), 0, 1, 256},
    {"compile_ms", AT(compile.time_ms), 120000, 1, INT32_MAX},
    {"compile_memory_bytes", AT(compile.memory_bytes), 4 * GIB, 64 * MIB, HUGE_LIMIT},
#undef AT
};

static uint64_t *limit_in(const struct limits *limits, const struct limit_row *row) {
    return (uint64_t *)((char *)limits + row->offset);
}

void limits_add_json(const struct limits *limits, cJSON *object) {
    for (size_t i = 0; i < COUNT_OF(limit_rows); i++)
        json_add_count(object, limit_rows[i].name, *limit_in(limits, &limit_rows[i]));
    cJSON_AddNumberToObject(object, "nesting", JSON_MAX_DEPTH);
    cJSON_AddNumberToObject(object, "json_values", JSON_MAX_NODES);
    cJSON_AddNumberToObject(object, "steps", JOB_MAX_STEPS);
    cJSON_AddNumberToObject(object, "stdout_bytes", STDOUT_MAX_BYTES);
}

/* libuv before 1.45 knows only the first version of cgroups. */
static uint64_t usable_memory(void) {
    struct bytes text = {0};
    uint64_t old_limit = uv_get_constrained_memory();
    uint64_t limit =
        file_read("/sys/fs/cgroup/memory.max", KIB, &text) ? strtoull(text.data, NULL, 10) : 0;
    bytes_free(&text);
    return min_u64(uv_get_total_memory(), limit ? limit : old_limit ? old_limit : UINT64_MAX);
}

static bool read_limits(const cJSON *object, struct limits *limits, struct error *error) {
    const char *names[COUNT_OF(limit_rows) + 1] = {0};
    for (size_t i = 0; i < COUNT_OF(limit_rows); i++) {
        names[i] = limit_rows[i].name;
        *limit_in(limits, &limit_rows[i]) = limit_rows[i].usual;
    }
    limits->device.pinned_memory_bytes = usable_memory() / 2;
    limits->compile.workers = min_u64(uv_available_parallelism(), 32);
    if (object && !json_check_keys(object, names, error))
        return false;
    for (const struct limit_row *row = limit_rows; row < limit_rows + COUNT_OF(limit_rows); row++)
        if (!json_get_u64(object, row->name, row->low, row->high, limit_in(limits, row), error))
            return false;
    return true;
}

static const char *home_folder(void) {
    const char *home = getenv("HOME");
    const struct passwd *user = home && *home ? NULL : getpwuid(geteuid());
    return user ? user->pw_dir : home;
}

static const char *resolved(struct config *config, const char *base, const char *path) {
    if (text_after(path, "~/") && home_folder())
        return arena_printf(&config->arena, "%s%s", home_folder(), path + 1);
    return arena_adopt(&config->arena, path_beside(base, path));
}

/* A flag is relative to the working folder, and a key to the file. */
static bool read_path(struct config *config, const char *file, const char *key, const char *flag,
                      const char **path, struct error *error) {
    if (!json_get_string(config->tree, key, path, error))
        return false;
    if (flag || *path)
        *path = resolved(config, flag ? NULL : file, flag ? flag : *path);
    return true;
}

static bool read_paths(struct config *config, const char *file, const char *key,
                       const char *const **paths, struct error *error) {
    if (!json_get_strings(config->tree, key, &config->arena, paths, error))
        return false;
    for (const char **path = (const char **)*paths; path && *path; path++)
        *path = resolved(config, file, *path);
    return true;
}

static bool default_cache_dir(struct config *config, struct error *error) {
    const char *cache = getenv("XDG_CACHE_HOME");
    if (cache && cache[0] == '/')
        config->cache_dir = arena_printf(&config->arena, "%s/kjit", cache);
    else if (home_folder())
        config->cache_dir = arena_printf(&config->arena, "%s/.cache/kjit", home_folder());
    return config->cache_dir ||
           fail(error, KJIT_INVALID, "cache_dir", "this user has no home folder; give --cache-dir");
}

static bool read_choice(const struct config *config, const char *key, const char *flag,
                        const char *const *choices, const char **choice, struct error *error) {
    if (!json_get_string(config->tree, key, choice, error))
        return false;
    *choice = flag ? flag : *choice;
    return names_include(choices, *choice) ||
           fail_unknown(error, KJIT_INVALID, key, key, *choice, choices);
}

static bool read_archs(struct config *config, struct error *error) {
    static const char *const usual[] = {"sm_90", NULL};
    if (!json_get_strings(config->tree, "archs", &config->arena, &config->archs, error))
        return false;
    config->archs_given = config->archs && *config->archs;
    config->archs = config->archs_given ? config->archs : usual;
    for (const char *const *arch = config->archs; *arch; arch++)
        if (!arch_check(*arch, error))
            return fail(error, error->kind, "archs", "%s", error->message);
    return true;
}

/* An entry whose file cannot be read keeps its `source_file`, and fails alone when it is warmed. */
static bool read_warm(struct config *config, const char *file, struct error *error) {
    config->warm = json_get(config->tree, "warm");
    if (config->warm && !cJSON_IsArray(config->warm))
        return fail(error, KJIT_INVALID, "warm", "\"warm\" must be a list of kernels");
    for (cJSON *entry = config->warm ? config->warm->child : NULL; entry; entry = entry->next) {
        struct error problem = {0};
        if (cJSON_IsObject(entry) && !job_inline_sources(entry, file, &problem))
            cJSON_AddStringToObject(entry, UNREADABLE_KEY, problem.message);
    }
    return true;
}

struct kernels_config config_for_kernels(const struct config *config) {
    return (struct kernels_config){config->cache_dir, config->remote_cache,
                                   &config->cache_max_bytes, &config->limits.memory_cache_bytes,
                                   &config->limits.compile};
}

/* A null stands for the default, so that an example can show every key. */
static void drop_nulls(cJSON *object) {
    for (cJSON *member = cJSON_IsObject(object) ? object->child : NULL, *next; member;
         member = next) {
        next = member->next;
        drop_nulls(member);
        if (cJSON_IsNull(member))
            cJSON_Delete(cJSON_DetachItemViaPointer(object, member));
    }
}

static bool read_all(struct config *config, const struct config_flags *flags, struct error *error) {
    static const char *const keys[] = {
        "socket",      "socket_group", "cache_dir",    "cache_max_bytes", "device",
        "sim_devices", "archs",        "include_dirs", "template_dirs",   "warm",
        "warm_recent", "limits",       "remote_cache", "log_level",       NULL};
    static const char *const devices[] = {"auto", "sim", "none", NULL};
    static const char *const levels[] = {"error", "warning", "info", "debug", NULL};
    const cJSON *tree = config->tree;
    const char *level = "info";
    drop_nulls(config->tree);
    config->remote_cache = json_get(tree, "remote_cache");
    if (!json_check_keys(tree, keys, error) ||
        !read_path(config, flags->file, "socket", flags->socket, &config->socket, error) ||
        !socket_address(config->socket, &(struct sockaddr_un){0}, error) ||
        !read_path(config, flags->file, "cache_dir", flags->cache_dir, &config->cache_dir, error) ||
        (!config->cache_dir && !default_cache_dir(config, error)) ||
        !read_paths(config, flags->file, "include_dirs", &config->include_dirs, error) ||
        !read_paths(config, flags->file, "template_dirs", &config->template_dirs, error) ||
        !read_choice(config, "device", flags->device, devices, &config->device, error) ||
        !read_choice(config, "log_level", flags->log_level, levels, &level, error) ||
        !json_get_string(tree, "socket_group", &config->socket_group, error) ||
        !json_get_u64(tree, "cache_max_bytes", 0, HUGE_LIMIT, &config->cache_max_bytes, error) ||
        !json_get_u64(tree, "warm_recent", 0, 1000000, &config->warm_recent, error) ||
        !json_get_u64(tree, "sim_devices", 1, MAX_GPUS, &config->sim_devices, error) ||
        !read_archs(config, error) || !read_warm(config, flags->file, error))
        return false;
    if (!read_limits(json_get(tree, "limits"), &config->limits, error))
        return fail_within(error, "limits");
    if (config->socket_group && !getgrnam(config->socket_group))
        return fail(error, KJIT_INVALID, "socket_group", "there is no group called \"%s\"",
                    config->socket_group);
    struct kernels_config kernels = config_for_kernels(config);
    log_level_parse(level, &config->log_level);
    config->templates = kernels_check_config(&kernels, error)
                            ? template_set_load(config->template_dirs, error)
                            : NULL;
    return config->templates;
}

struct config *config_load(const struct config_flags *flags, struct error *error) {
    struct config *config = xcalloc(1, sizeof *config);
    *config = (struct config){
        .device = "auto", .cache_max_bytes = 4 * GIB, .warm_recent = 256, .sim_devices = 1};
    config->tree =
        flags->file ? json_read_file(flags->file, JSON_PLAIN, error) : cJSON_CreateObject();
    if (config->tree && read_all(config, flags, error))
        return config;
    config_free(config);
    return NULL;
}

void config_free(struct config *config) {
    if (config->templates)
        template_set_release(config->templates);
    cJSON_Delete(config->tree);
    arena_free(&config->arena);
    free(config);
}
