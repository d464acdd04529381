/* The daemon's configuration: defaults, then the file, then the command line. */
#pragma once

#include "base/log.h"
#include "server/kernels.h"
#include "supervisor/supervisor.h"

struct limits {
    uint64_t message_bytes, reply_bytes, message_memory_bytes;
    uint64_t connections, jobs_in_flight, prepared_jobs, buffers, descriptors;
    uint64_t timeout_ms, fault_backoff_ms;
    uint64_t memory_cache_bytes;
    struct device_limits device;
    struct compile_limits compile;
};

/* Added to a warm entry whose source file cannot be read, with the reason. */
#define UNREADABLE_KEY "\x01unreadable"

/* What the command line gave; any may be NULL. */
struct config_flags {
    const char *file, *socket, *cache_dir, *device, *log_level;
};

struct config {
    cJSON *tree;
    struct arena arena;
    const char *socket; /* NULL takes the default */
    const char *socket_group, *cache_dir, *device;
    const char *const *archs, *const *include_dirs, *const *template_dirs;
    bool archs_given;
    const cJSON *warm, *remote_cache;
    uint64_t cache_max_bytes, warm_recent, sim_devices;
    enum log_level log_level;
    struct limits limits;
    struct template_set *templates;
};

/* Reads and checks everything, the templates too, and changes nothing. */
struct config *config_load(const struct config_flags *flags, struct error *error);
void config_free(struct config *config);

struct kernels_config config_for_kernels(const struct config *config);
void limits_add_json(const struct limits *limits, cJSON *object);
