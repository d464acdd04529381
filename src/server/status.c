/* The methods `info` and `stats`. */
#include "server/methods.h"
#include "server/warm.h"

#include <stdio.h>
#include <unistd.h>

#define LISTED_CLIENTS 64
#define LISTED_KERNELS 32

static cJSON *add_entry(cJSON *list) {
    cJSON *entry = cJSON_CreateObject();
    cJSON_AddItemToArray(list, entry);
    return entry;
}

static void add_device(cJSON *device, const struct gpu *gpu) {
    char arch[16];
    snprintf(arch, sizeof arch, "sm_%u", gpu->info.capability);
    json_add_count(device, "index", gpu->index);
    cJSON_AddStringToObject(device, "name", gpu->info.name);
    cJSON_AddStringToObject(device, "arch", arch);
    json_add_count(device, "memory_bytes", gpu->info.memory_bytes);
    json_add_count(device, "multiprocessors", gpu->info.multiprocessors);
    json_add_count(device, "shared_bytes_per_block", gpu->info.shared_per_block);
    json_add_count(device, "driver_version", gpu->info.driver_version);
    cJSON_AddBoolToObject(device, "simulated", gpu->info.simulated);
    cJSON_AddStringToObject(device, "state", gpu_state_name(gpu));
    if (gpu->problem.kind)
        cJSON_AddStringToObject(device, "problem", gpu->problem.message);
}

static void add_compiler(cJSON *object, const struct compiler_info *compiler) {
    json_add_count(object, "version", compiler->version);
    cJSON_AddStringToObject(object, "library", compiler->library);
    cJSON_AddStringToObject(object, "include_dir", compiler->include_dir);
    if (compiler->problem.kind)
        cJSON_AddStringToObject(object, "problem", compiler->problem.message);
}

cJSON *info_of(const struct server *server) {
    const struct supervisor *supervisor = &server->supervisor;
    const struct compiler_info *compiler = kernels_compiler(server->kernels);
    cJSON *info = cJSON_CreateObject();
    cJSON_AddStringToObject(info, "version", KJIT_VERSION);
    json_add_count(info, "protocol", KJIT_PROTOCOL);
    json_add_count(info, "pid", (uint64_t)getpid());
    warming_add_info(server, info);
    cJSON *devices = cJSON_AddArrayToObject(info, "devices");
    for (unsigned i = 0; i < supervisor->gpu_count; i++)
        add_device(add_entry(devices), &supervisor->gpus[i]);
    if (supervisor->problem.kind)
        cJSON_AddStringToObject(info, "device_problem", supervisor->problem.message);
    if (compiler)
        add_compiler(cJSON_AddObjectToObject(info, "compiler"), compiler);
    cJSON_AddStringToObject(info, "cache_dir", server->config->cache_dir);
    cJSON *limits = cJSON_AddObjectToObject(info, "limits");
    limits_add_json(&server->config->limits, limits);
    json_add_count(limits, "cache_max_bytes", server->config->cache_max_bytes);
    return info;
}

static enum readiness advance_info(struct request *request) {
    return request_answer(request, info_of(request->session->server));
}

/* Four buckets to each doubling. */
static size_t bucket_of(uint64_t nanoseconds) {
    size_t doubling = (size_t)(63 - __builtin_clzll(nanoseconds | 4));
    return 4 * doubling + (nanoseconds >> (doubling - 2) & 3);
}

static double percentile_us(const struct counters *counters, double share) {
    uint64_t seen = 0;
    size_t bucket = 0;
    while (bucket + 1 < LATENCY_BUCKETS &&
           (double)(seen += counters->latencies[bucket]) < share * (double)counters->jobs)
        bucket++;
    return counters->jobs ? (double)((uint64_t)1 << bucket / 4) *
                                (1.125 + 0.25 * (double)(bucket % 4)) / MICROSECONDS
                          : 0;
}

void stats_count_job(const struct request *request) {
    struct server *server = request->session->server;
    struct counters *counters = &server->counters;
    uint64_t latency = server->now - min_u64(request->arrived_at, server->now);
    request->session->jobs++;
    counters->jobs++;
    counters->jobs_failed += request->error.kind != KJIT_OK;
    counters->faults += request->error.kind == KJIT_KERNEL_FAULT;
    counters->timeouts += request->error.kind == KJIT_TIMEOUT;
    counters->interrupted += request->error.kind == KJIT_INTERRUPTED;
    counters->latency_sum_ns += latency;
    counters->latencies[bucket_of(latency)]++;
}

static void add_latencies(cJSON *object, const struct counters *counters) {
    json_add_count(object, "count", counters->jobs);
    json_add_count(object, "sum", counters->latency_sum_ns / MICROSECONDS);
    cJSON_AddNumberToObject(object, "p50", percentile_us(counters, 0.5));
    cJSON_AddNumberToObject(object, "p90", percentile_us(counters, 0.9));
    cJSON_AddNumberToObject(object, "p99", percentile_us(counters, 0.99));
}

static void add_memory(cJSON *object, const struct server *server) {
    uint64_t device = 0, pinned = 0, modules = 0;
    for (const struct gpu *gpu = server->supervisor.gpus; gpu < server->supervisor.gpus + MAX_GPUS;
         gpu++) {
        device += gpu->device.bytes;
        pinned += gpu->host.bytes;
        modules += HASH_CNT(by_id, gpu->modules_by_id);
    }
    json_add_count(object, "device_bytes", device);
    json_add_count(object, "pinned_bytes", pinned);
    json_add_count(object, "message_bytes", server->message_memory);
    json_add_count(object, "modules", modules);
    json_add_count(object, "buffers", server->buffer_count);
}

/* The `capacity` items with the highest scores, highest first. */
struct ranking {
    size_t count, capacity;
    struct {
        uint64_t score;
        const void *item;
    } ranks[LISTED_CLIENTS + 1];
};

static void rank(struct ranking *ranking, const void *item, uint64_t score) {
    size_t at = ranking->count;
    for (; at && ranking->ranks[at - 1].score < score; at--)
        ranking->ranks[at] = ranking->ranks[at - 1];
    ranking->ranks[at].score = score;
    ranking->ranks[at].item = item;
    ranking->count += ranking->count < ranking->capacity;
}

static void add_clients(cJSON *list, const struct server *server) {
    struct ranking busiest = {.capacity = LISTED_CLIENTS};
    for (const struct session *session = server->sessions; session; session = session->next)
        if (session->connection)
            rank(&busiest, session, session->jobs);
    for (size_t i = 0; i < busiest.count; i++) {
        const struct session *session = busiest.ranks[i].item;
        cJSON *client = add_entry(list);
        json_add_count(client, "id", session->id);
        json_add_count(client, "pid", (uint64_t)session->pid);
        json_add_count(client, "jobs", session->jobs);
        json_add_count(client, "in_flight", session->requests);
        json_add_count(client, "faults", session->faults);
    }
}

static void add_kernels(cJSON *list, const struct supervisor *supervisor) {
    struct ranking busiest = {.capacity = LISTED_KERNELS};
    for (unsigned i = 0; i < supervisor->gpu_count; i++)
        for (const struct gpu_module *module = supervisor->gpus[i].modules; module;
             module = module->hh.next)
            rank(&busiest, module, module->launches);
    for (size_t i = 0; i < busiest.count; i++) {
        const struct gpu_module *module = busiest.ranks[i].item;
        char key[DIGEST_HEX_SIZE];
        digest_to_hex(&module->key, key);
        cJSON *kernel = add_entry(list);
        cJSON_AddStringToObject(kernel, "kernel", key);
        cJSON_AddStringToObject(kernel, "entry", module->entry);
        json_add_count(kernel, "device", module->gpu->index);
        json_add_count(kernel, "launches", module->launches);
    }
}

static enum readiness advance_stats(struct request *request) {
    const struct server *server = request->session->server;
    const struct counters *counters = &server->counters;
    cJSON *stats = cJSON_CreateObject();
    cJSON_AddNumberToObject(stats, "uptime_s", (double)(clock_ns() - server->started_at) / SECONDS);
    json_add_count(stats, "connections", server->connection_count);
    json_add_count(stats, "jobs", counters->jobs);
    json_add_count(stats, "jobs_failed", counters->jobs_failed);
    json_add_count(stats, "faults", counters->faults);
    json_add_count(stats, "timeouts", counters->timeouts);
    json_add_count(stats, "interrupted", counters->interrupted);
    json_add_count(stats, "retries", counters->retries);
    json_add_count(stats, "executor_restarts", server->supervisor.restarts);
    json_add_count(stats, "graph_launches", server->supervisor.graph_launches);
    kernels_add_stats(server->kernels, stats);
    add_latencies(cJSON_AddObjectToObject(stats, "latency_us"), counters);
    add_memory(cJSON_AddObjectToObject(stats, "memory"), server);
    add_clients(cJSON_AddArrayToObject(stats, "clients"), server);
    add_kernels(cJSON_AddArrayToObject(stats, "kernels"), &server->supervisor);
    return request_answer(request, stats);
}

const struct method info_method = {"info", KEYS(NULL), .advance = advance_info};
const struct method stats_method = {"stats", KEYS(NULL), .advance = advance_stats};
