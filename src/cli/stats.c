/* `kjit stats`, and its Prometheus text format. */
#include "cli/cli.h"
#include "cli/show.h"

#include <string.h>

/* Rows without a type are further samples of the metric above them. */
static const struct metric {
    const char *path, *sample, *type, *help;
} metrics[] = {
    {"uptime_s", "uptime_seconds", "gauge", "Time since the daemon started."},
    {"connections", "connections", "gauge", "Open connections."},
    {"jobs", "jobs_total", "counter", "Jobs that have ended."},
    {"jobs_failed", "jobs_failed_total", "counter", "Jobs that ended with an error."},
    {"faults", "faults_total", "counter", "Kernels that faulted."},
    {"timeouts", "timeouts_total", "counter", "Kernels that ran past their time limit."},
    {"interrupted", "interrupted_total", "counter", "Jobs cut short by another's fault."},
    {"executor_restarts", "executor_restarts_total", "counter", "Executors that were replaced."},
    {"retries", "retries_total", "counter", "Jobs run again after another's fault."},
    {"graph_launches", "graph_launches_total", "counter", "Jobs run as a CUDA graph."},
    {"latency_us.p50", "job_seconds{quantile=\"0.5\"}", "summary", "Time from request to reply."},
    {"latency_us.p90", "job_seconds{quantile=\"0.9\"}", NULL, NULL},
    {"latency_us.p99", "job_seconds{quantile=\"0.99\"}", NULL, NULL},
    {"latency_us.sum", "job_seconds_sum", NULL, NULL},
    {"latency_us.count", "job_seconds_count", NULL, NULL},
    {"compiles", "compiles_total", "counter", "Kernels compiled."},
    {"compile_failures", "compile_failures_total", "counter", "Compiles that failed."},
    {"cache.in_flight", "cache_fetches", "gauge", "Kernels being found or compiled."},
    {"hits.memory", "cache_hits_total{tier=\"memory\"}", "counter", "Kernels found in a cache."},
    {"hits.disk", "cache_hits_total{tier=\"disk\"}", NULL, NULL},
    {"hits.remote", "cache_hits_total{tier=\"remote\"}", NULL, NULL},
    {"cache.memory_bytes", "cache_bytes{tier=\"memory\"}", "gauge", "Size of a cache."},
    {"cache.disk_bytes", "cache_bytes{tier=\"disk\"}", NULL, NULL},
    {"cache.memory_entries", "cache_entries{tier=\"memory\"}", "gauge", "Kernels in a cache."},
    {"cache.disk_entries", "cache_entries{tier=\"disk\"}", NULL, NULL},
    {"cache.memory_evictions", "cache_evictions_total{tier=\"memory\"}", "counter",
     "Kernels dropped to make room."},
    {"cache.disk_evictions", "cache_evictions_total{tier=\"disk\"}", NULL, NULL},
    {"cache.disk_damaged", "cache_damaged_total", "counter", "Damaged entries found on disk."},
    {"cache.disk_write_failures", "cache_write_failures_total", "counter",
     "Entries that could not be written to disk."},
    {"remote.connected", "remote_connected", "gauge", "1 while the remote cache is reachable."},
    {"remote.uploads", "remote_uploads_total", "counter", "Kernels sent to the remote cache."},
    {"remote.rejected", "remote_rejected_total", "counter", "Remote entries that failed a check."},
    {"remote.errors", "remote_errors_total", "counter", "Failed calls to the remote cache."},
    {"memory.device_bytes", "device_bytes", "gauge", "Device memory in use."},
    {"memory.pinned_bytes", "pinned_bytes", "gauge", "Clients' host memory that is pinned."},
    {"memory.message_bytes", "message_bytes", "gauge", "Memory held by requests and replies."},
    {"memory.modules", "modules", "gauge", "Loaded modules."},
    {"memory.buffers", "buffers", "gauge", "Device buffers."},
};

static void put_heading(const char *sample, const char *type, const char *help) {
    int length = (int)strcspn(sample, "{");
    printf("# HELP kjit_%.*s %s\n# TYPE kjit_%.*s %s\n", length, sample, help, length, sample,
           type);
}

static void put_label(const char *name, const char *value) {
    printf("%s=\"", name);
    for (; *value; value++) {
        if (strchr("\\\"\n", *value))
            putchar('\\');
        putchar(*value == '\n' ? 'n' : *value);
    }
    putchar('"');
}

static void view_prometheus(cJSON *stats) {
    for (const struct metric *metric = metrics; metric < metrics + COUNT_OF(metrics); metric++) {
        if (!node_at(stats, metric->path))
            continue;
        if (metric->type)
            put_heading(metric->sample, metric->type, metric->help);
        bool microseconds = strstr(metric->path, "_us.") && !strstr(metric->path, ".count");
        printf("kjit_%s %.15g\n", metric->sample,
               number_at(stats, metric->path) / (microseconds ? 1e6 : 1));
    }
    put_heading("kernel_launches_total", "counter", "Launches of each loaded kernel.");
    const cJSON *kernel;
    cJSON_ArrayForEach (kernel, json_get(stats, "kernels")) {
        put_label("kjit_kernel_launches_total{kernel", text_at(kernel, "kernel"));
        put_label(",entry", text_at(kernel, "entry"));
        printf(",device=\"%.0f\"} %.0f\n", number_at(kernel, "device"),
               number_at(kernel, "launches"));
    }
}

bool command_stats(struct cli *cli) {
    bool prometheus = cli->options[OPTION_PROMETHEUS];
    cli->readable |= prometheus;
    return cli_show(cli, cli_call(cli, "stats", NULL), prometheus ? view_prometheus : show_object);
}
