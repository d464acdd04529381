#include "server/warm.h"

#include "base/json_write.h"
#include "server/dispatch.h"
#include "server/methods.h"
#include "server/rpc.h"
#include "server/variants.h"

#include <stdlib.h>
#include <string.h>
#include <systemd/sd-daemon.h>

#define MOST_KERNELS 100000
#define MOST_AT_ONCE 256
#define PROGRESS_INTERVAL (50 * MILLISECONDS)

/* The daemon's own warming. */
struct warming {
    unsigned running;
    bool ready;
    uint64_t started_at;
    size_t done, total;
    cJSON *failed;
    struct bytes pinned; /* of struct kernel * */
    struct waiter readiness;
    struct server *server;
};

/* One `warm` request. Each kernel is a request of its own, down the path that a job takes. */
struct tour {
    struct request *request;
    cJSON *archs;
    const cJSON *entry;
    struct variants variants;
    size_t index, variant, running, done, total, compiled, cached;
    uint64_t progress_at;
    bool progress;
    cJSON *failed;
    struct bytes kernels; /* of struct kernel *, when they are to be pinned */
};

struct visit {
    struct tour *tour;
    size_t index;
    const cJSON *entry;
    cJSON *label;
};

/* An entry's `type`, `shared_bytes` and `arch` may each be a list. */
static void list_variants(struct variants *variants, const cJSON *entry, const cJSON *archs) {
    static const char *const keys[] = {"type", "shared_bytes", "arch"};
    *variants = (struct variants){.base = entry};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        const cJSON *values = json_get(entry, keys[i]);
        if (cJSON_IsArray(values) || cJSON_IsRaw(values))
            variants_add(variants, NULL, keys[i], values);
    }
    if (archs && !json_get(entry, "arch") && !json_get(entry, "kernel"))
        variants_add(variants, NULL, "arch", archs);
}

static bool check_entry(const cJSON *entry, const struct variants *variants, struct error *error) {
    const char *unreadable = json_text(entry, UNREADABLE_KEY);
    if (unreadable)
        return fail(error, KJIT_NOT_FOUND, "source_file", "%s", unreadable);
    if (!cJSON_IsObject(entry))
        return fail(error, KJIT_INVALID, NULL, "expected a kernel or a job");
    return variants_count(variants) ||
           fail(error, KJIT_INVALID, NULL, "an empty list leaves nothing to warm");
}

bool warm_check(const struct config *config, struct error *error) {
    struct job_setting setting = {config->templates, config->include_dirs, .kernel_only = true};
    size_t index = 0;
    for (const cJSON *entry = config->warm ? config->warm->child : NULL; entry;
         entry = entry->next, index++) {
        struct variants variants;
        list_variants(&variants, entry, NULL);
        check_entry(entry, &variants, error);
        for (size_t i = 0; !error->kind && i < min_u64(variants_count(&variants), MOST_KERNELS);
             i++)
            job_release(job_parse(variants_job(&variants, i), &setting, error));
        if (error->kind)
            return fail_within(error, "warm[%zu]", index);
    }
    return true;
}

/* Only a kernel for the GPU's own architecture is loaded. */
static enum readiness advance_visit(struct request *request) {
    const struct server *server = request->session->server;
    enum readiness readiness = dispatch_find_kernels(request, FOR_KERNELS);
    if (readiness != READY || !server->supervisor.gpu_count || !request->run.launch_count ||
        server->stopping)
        return readiness;
    const struct kernel *kernel = request->run.launches->kernel;
    struct target own = dispatch_target(server, request->gpu, &(struct spec){0});
    bool loadable =
        text_after(kernel->target.arch, own.arch) && (!own.simulated || kernel->host_code.size);
    return loadable ? dispatch_load(request) : READY;
}

static bool arrive_visit(struct request *request) {
    request->warming = true;
    return job_arrive(request);
}

static const struct method visit_method = {"warm", .parse = job_parse_kernels,
                                           .arrive = arrive_visit, .advance = advance_visit};

static void note_failure(struct tour *tour, size_t index, const cJSON *entry, cJSON *label,
                         const struct error *error) {
    const cJSON *name =
        json_get(entry, "entry") ? json_get(entry, "entry") : json_get(entry, "template");
    json_add_count(label, "index", index);
    cJSON_AddStringToObject(label, "entry", cJSON_IsString(name) ? name->valuestring : "");
    cJSON_AddStringToObject(label, "kind", error_kind_name(error->kind));
    cJSON_AddStringToObject(label, "message", error->message);
    if (error->field[0])
        cJSON_AddStringToObject(label, "field", error->field);
    if (error->log)
        cJSON_AddStringToObject(label, "log", error->log);
    cJSON_AddItemToArray(tour->failed, label);
}

static bool is_daemons_own(const struct tour *tour) {
    return tour->request->transport == FROM_WITHIN;
}

static void count_done(struct tour *tour) {
    struct server *server = tour->request->session->server;
    tour->done++;
    server->warming->done += is_daemons_own(tour);
    if (!tour->progress ||
        (tour->done < tour->total && server->now - tour->progress_at < PROGRESS_INTERVAL))
        return;
    char *params = xasprintf("{\"done\":%zu,\"total\":%zu}", tour->done, tour->total);
    rpc_notify(tour->request, "warm.progress", params);
    tour->progress_at = server->now;
    free(params);
}

static void on_visited(struct request *request) {
    struct visit *visit = request->context;
    struct tour *tour = visit->tour;
    if (request->error.kind) {
        note_failure(tour, visit->index, visit->entry, visit->label, &request->error);
    } else {
        ++*(request->tier == TIER_MISS ? &tour->compiled : &tour->cached);
        cJSON_Delete(visit->label);
        for (size_t i = 0; is_daemons_own(tour) && i < request->run.launch_count; i++)
            kernel_list_add(&tour->kernels, request->run.launches[i].kernel);
    }
    tour->running--;
    count_done(tour);
    waiter_wake(request->session->server, &tour->request->waiter);
    free(visit);
}

static void visit_next(struct tour *tour) {
    struct error error = {0};
    if (!tour->variant)
        list_variants(&tour->variants, tour->entry, tour->archs);
    if (check_entry(tour->entry, &tour->variants, &error)) {
        struct visit *visit = xcalloc(1, sizeof *visit);
        *visit = (struct visit){tour, tour->index, tour->entry,
                                variants_values(&tour->variants, tour->variant)};
        tour->running++;
        session_call(tour->request->session, &visit_method,
                     variants_job(&tour->variants, tour->variant), on_visited, visit);
    } else {
        note_failure(tour, tour->index, tour->entry, cJSON_CreateObject(), &error);
        count_done(tour);
    }
    if (error.kind || ++tour->variant == variants_count(&tour->variants)) {
        tour->entry = tour->entry->next;
        tour->index++;
        tour->variant = 0;
    }
}

static void release_tour(struct request *request) {
    struct tour *tour = request->state;
    kernel_list_release(&tour->kernels);
    cJSON_Delete(tour->failed);
    cJSON_Delete(tour->archs);
}

/* With no GPU it is every configured architecture; with one, those too only if they were given. */
static cJSON *archs_to_warm(const struct server *server) {
    const struct config *config = server->config;
    if (server->supervisor.gpu_count && !config->archs_given)
        return NULL;
    cJSON *archs = cJSON_CreateArray();
    struct target own = dispatch_target(server, server->supervisor.gpus, &(struct spec){0});
    if (!names_include(config->archs, own.arch))
        cJSON_AddItemToArray(archs, cJSON_CreateString(own.arch));
    for (const char *const *arch = config->archs; *arch; arch++)
        cJSON_AddItemToArray(archs, cJSON_CreateString(*arch));
    return archs;
}

static bool begin_tour(struct request *request) {
    struct server *server = request->session->server;
    const cJSON *list = json_get(request->params, "kernels");
    if (!cJSON_IsArray(list))
        return fail(&request->error, KJIT_INVALID, "kernels",
                    "warm needs \"kernels\", a list of kernels or jobs");
    struct tour *tour = request->state = ARENA_NEW(&request->run.arena, struct tour, 1);
    *tour =
        (struct tour){request, archs_to_warm(server), list->child, .failed = cJSON_CreateArray()};
    request->release_state = release_tour;
    for (const cJSON *entry = list->child; entry && tour->total <= MOST_KERNELS;
         entry = entry->next) {
        list_variants(&tour->variants, entry, tour->archs);
        tour->total += check_entry(entry, &tour->variants, &(struct error){0})
                           ? variants_count(&tour->variants)
                           : 1;
    }
    if (tour->total > MOST_KERNELS)
        return fail(&request->error, KJIT_LIMIT, "kernels",
                    "one call warms at most %d kernels, with its lists multiplied out",
                    MOST_KERNELS);
    server->warming->total += is_daemons_own(tour) ? tour->total : 0;
    return json_get_bool(request->params, "progress", &tour->progress, &request->error);
}

static enum readiness advance_warm(struct request *request) {
    struct server *server = request->session->server;
    if (!dispatch_knows_targets(server))
        return request_block(request);
    if (!request->state && !begin_tour(request))
        return REFUSED;
    struct tour *tour = request->state;
    bool unwanted = request->session->abandoned || (server->stopping && is_daemons_own(tour));
    /* Few enough at a time that stopping is quick, and enough to keep every worker busy. */
    size_t window =
        min_u64(4 * server->config->limits.compile.workers + tour->cached, MOST_AT_ONCE);
    while (tour->entry && tour->running < window && !unwanted)
        visit_next(tour);
    if (tour->running)
        return WAITING;
    bytes_printf(&request->result, "{\"compiled\":%zu,\"cached\":%zu,\"failed\":", tour->compiled,
                 tour->cached);
    json_put_tree(&request->result, tour->failed);
    bytes_put(&request->result, "}");
    return READY;
}

const struct method warm_method = {"warm", KEYS("kernels", "progress"), .advance = advance_warm};

/* Ready means that the first GPU has its context too. */
static void check_readiness(struct waiter *waiter) {
    struct warming *warming = CONTAINER_OF(waiter, struct warming, readiness);
    struct server *server = warming->server;
    struct supervisor *supervisor = &server->supervisor;
    if (warming->running || server->stopping)
        return;
    if (supervisor->gpu_count && gpu_open(supervisor->gpus, &(struct error){0}) == WAITING) {
        waiter_block(server, waiter);
        return;
    }
    warming->ready = true;
    log_info("ready after %.0f ms: %zu kernels warmed, %d failed",
             (double)(clock_ns() - warming->started_at) / MILLISECONDS, warming->done,
             cJSON_GetArraySize(warming->failed));
    sd_notify(false, "READY=1");
    server_wake_blocked(server);
}

static void end_part(struct warming *warming) {
    warming->running--;
    waiter_wake(warming->server, &warming->readiness);
}

/* A kernel that was used once may no longer compile, as when its header has gone; nobody minds. */
static void on_recent_warmed(struct request *request) {
    end_part(request->context);
}

static void on_list_warmed(struct request *request) {
    struct warming *warming = request->context;
    struct tour *tour = request->state;
    if (request->error.kind)
        note_failure(tour, 0, NULL, cJSON_CreateObject(), &request->error);
    for (const cJSON *failure = tour->failed->child; failure; failure = failure->next)
        log_error("warm[%d] failed: %s", json_get(failure, "index")->valueint,
                  json_get(failure, "message")->valuestring);
    kernel_list_release(&warming->pinned);
    cJSON_Delete(warming->failed);
    warming->pinned = tour->kernels;
    warming->failed = tour->failed;
    tour->kernels = (struct bytes){0};
    tour->failed = NULL;
    end_part(warming);
}

static void call_warm(struct warming *warming, cJSON *list, void (*answer)(struct request *)) {
    cJSON *params = cJSON_CreateObject();
    cJSON_AddItemToObject(params, "kernels", list ? list : cJSON_CreateArray());
    struct session *session = session_open(warming->server, NULL);
    session_call(session, &warm_method, params, answer, warming);
    session_end_input(session, false);
}

static void on_most_used(void *context, cJSON *specs) {
    struct warming *warming = context;
    if (!warming->server->stopping)
        call_warm(warming, specs, on_recent_warmed);
    else
        cJSON_Delete(specs);
}

void warming_start(struct server *server, const cJSON *list, uint64_t recent) {
    if (!server->warming) {
        server->warming = xcalloc(1, sizeof *server->warming);
        *server->warming = (struct warming){
            .server = server, .failed = cJSON_CreateArray(), .readiness.resume = check_readiness};
    }
    struct warming *warming = server->warming;
    if (!warming->running)
        warming->done = warming->total = 0;
    warming->started_at = clock_ns();
    warming->ready = false;
    warming->running += 1 + (recent != 0);
    call_warm(warming, cJSON_Duplicate(list, true), on_list_warmed);
    if (recent)
        kernels_most_used(server->kernels, recent, on_most_used, warming);
}

void warming_unpin(struct server *server) {
    kernel_list_release(&server->warming->pinned);
}

void warming_free(struct server *server) {
    cJSON_Delete(server->warming->failed);
    free(server->warming);
}

void warming_add_info(const struct server *server, cJSON *info) {
    const struct warming *warming = server->warming;
    cJSON_AddBoolToObject(info, "ready", warming->ready);
    cJSON *progress = cJSON_AddObjectToObject(info, "warm");
    json_add_count(progress, "done", warming->done);
    json_add_count(progress, "total", warming->total);
    cJSON_AddItemToObject(info, "warm_failed", cJSON_Duplicate(warming->failed, true));
}

static enum readiness advance_wait(struct request *request) {
    const struct server *server = request->session->server;
    return server->warming->ready || server->stopping ? request_answer(request, info_of(server))
                                                      : request_block(request);
}

const struct method wait_method = {"wait", KEYS(NULL), .advance = advance_wait};
