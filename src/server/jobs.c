/* The methods that take a job: run, prepare, compile, inspect and cache.explain. */
#include "job/geometry.h"
#include "server/dispatch.h"
#include "server/methods.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static bool parse_vars(struct request *request, const cJSON *vars) {
    size_t count = (size_t)cJSON_GetArraySize(vars);
    if (!cJSON_IsObject(vars) || count > JOB_MAX_SLOTS)
        return fail(&request->error, KJIT_INVALID, "vars",
                    "expected an object of at most %d named values", JOB_MAX_SLOTS);
    request->vars = ARENA_NEW(&request->run.arena, struct named_value, count);
    for (const cJSON *node = vars->child; node; node = node->next) {
        struct named_value *var = &request->vars[request->var_count++];
        var->name = node->string;
        if (!value_parse(node, NULL, &request->run.arena, &var->value, &request->error))
            return fail_within(&request->error, "vars.%s", node->string);
    }
    return true;
}

const cJSON *request_set_aside(struct request *request, const char *key) {
    cJSON *member = (cJSON *)json_get(request->params, key);
    if (member && !request->envelope)
        request->envelope = cJSON_CreateObject();
    if (member)
        cJSON_AddItemToArray(request->envelope,
                             cJSON_DetachItemViaPointer(request->params, member));
    return member;
}

bool job_parse_whole(struct request *request, const struct job_setting *setting) {
    const cJSON *vars = request_set_aside(request, "vars");
    if (vars && !parse_vars(request, vars))
        return false;
    if (json_get(request->params, "job"))
        return json_check_keys(request->params, KEYS("job", "vars"), &request->error) &&
               json_get_string(request->params, "job", &request->prepared, &request->error);
    request->job = job_parse(request->params, setting, &request->error);
    request->params = NULL;
    return request->job;
}

bool job_parse_kernels(struct request *request, const struct job_setting *setting) {
    struct job_setting lenient = *setting;
    lenient.kernel_only = true;
    return job_parse_whole(request, &lenient);
}

static struct prepared *find_prepared(struct request *request) {
    struct prepared *prepared;
    HASH_FIND_STR(request->session->prepared, request->prepared, prepared);
    if (!prepared)
        fail(&request->error, KJIT_NOT_FOUND, "job",
             "there is no prepared job \"%.40s\": it was released, or is another connection's, or "
             "from before a restart",
             request->prepared);
    return prepared;
}

bool job_arrive(struct request *request) {
    const struct prepared *prepared = request->prepared ? find_prepared(request) : NULL;
    if (prepared)
        request->job = job_retain(prepared->job);
    if (!request->job)
        return false;
    request->base64 = request->job->base64;
    return dispatch_seek_steps(request) != REFUSED;
}

static bool arrive_run(struct request *request) {
    request->tier = request->session->unreported_tier;
    request->session->unreported_tier = TIER_MEMORY;
    return job_arrive(request);
}

/* All that a run would check. */
static enum readiness check_only(struct request *request) {
    enum readiness readiness = dispatch_check(request, FOR_CHECKING);
    return readiness == READY ? dispatch_stage(request) : readiness;
}

static enum readiness advance_prepare(struct request *request) {
    struct session *session = request->session;
    uint64_t most = session->server->config->limits.prepared_jobs;
    enum readiness readiness = check_only(request);
    if (readiness != READY)
        return readiness;
    if (HASH_COUNT(session->prepared) >= most) {
        fail(&request->error, KJIT_LIMIT, NULL,
             "a connection has at most %" PRIu64
             " prepared jobs (limits.prepared_jobs); release some",
             most);
        return REFUSED;
    }
    struct prepared *prepared = xcalloc(1, sizeof *prepared);
    prepared->job = job_retain(request->job);
    prepared->charged = request->charged;
    session->server->message_memory += prepared->charged;
    job_pin_kernels(prepared->job, request->run.launches, request->run.launch_count);
    server_new_handle(session->server, 'j', prepared->handle);
    HASH_ADD_STR(session->prepared, handle, prepared);
    bytes_printf(&request->result, "{\"job\":\"%s\"}", prepared->handle);
    return READY;
}

static void release_prepared(struct session *session, struct prepared *prepared) {
    HASH_DEL(session->prepared, prepared);
    session->server->message_memory -= prepared->charged;
    job_release(prepared->job);
    free(prepared);
}

void prepared_release_all(struct session *session) {
    while (session->prepared)
        release_prepared(session, session->prepared);
}

/* Runs that came before it hold the job already. */
static bool arrive_release(struct request *request) {
    if (!json_get_string(request->params, "job", &request->prepared, &request->error))
        return false;
    if (!request->prepared)
        return fail(&request->error, KJIT_INVALID, "job",
                    "release needs \"job\", a handle from prepare");
    struct prepared *prepared = find_prepared(request);
    if (prepared)
        release_prepared(request->session, prepared);
    return prepared;
}

static bool parse_compile(struct request *request, const struct job_setting *setting) {
    static const char *const kinds[] = {"ptx", "cubin", NULL};
    const char *const *emit = NULL;
    if (!json_get_strings(request->params, "emit", &request->run.arena, &emit, &request->error))
        return false;
    for (const char *const *kind = emit; kind && *kind; kind++)
        if (!names_include(kinds, *kind))
            return fail_unknown(&request->error, KJIT_INVALID, "emit", "output", *kind, kinds);
    request->state = (void *)emit;
    request_set_aside(request, "emit");
    return job_parse_kernels(request, setting);
}

static bool has_launches(struct request *request) {
    return request->run.launch_count ||
           fail(&request->error, KJIT_INVALID, "vars",
                "a template's kernels depend on its arguments; give \"vars\"");
}

static enum readiness advance_compile(struct request *request) {
    enum readiness readiness = dispatch_find_kernels(request, FOR_KERNELS);
    if (readiness != READY || !has_launches(request))
        return readiness == WAITING ? WAITING : REFUSED;
    describe_compiled(request, names_include(request->state, "ptx"),
                      names_include(request->state, "cubin"), &request->result);
    return READY;
}

/* A kernel can be inspected without its arguments. */
static bool parse_inspect(struct request *request, const struct job_setting *setting) {
    bool bare = !json_get(request->params, "args") && !json_get(request->params, "steps") &&
                !json_get(request->params, "job");
    request->state = bare ? request : NULL;
    return bare ? job_parse_kernels(request, setting) : job_parse_whole(request, setting);
}

static enum readiness advance_inspect(struct request *request) {
    bool bare = request->state && !request->job->steps[0].template;
    enum readiness readiness =
        bare ? dispatch_find_kernels(request, FOR_KERNELS) : check_only(request);
    if (readiness != READY || !has_launches(request))
        return readiness == WAITING ? WAITING : REFUSED;
    struct launch *first = request->run.launches;
    if (bare && !first->geometry.block[0])
        memcpy(first->geometry.block,
               (uint32_t[]){
                   (uint32_t)min_u64(256, largest_block(first->kernel, &request->gpu->info)), 1, 1},
               sizeof first->geometry.block);
    if (bare &&
        !geometry_check(&first->geometry, first->kernel, &request->gpu->info, &request->error))
        return REFUSED;
    describe_inspected(request, &request->result);
    return READY;
}

/* It must not compile, so it stops short of seeking kernels. */
static enum readiness advance_explain(struct request *request) {
    struct server *server = request->session->server;
    if (request->result.size)
        return READY;
    if (!dispatch_knows_targets(server))
        return request_block(request);
    if (!request->job || request->job->has_steps) {
        fail(&request->error, KJIT_INVALID, NULL,
             "cache.explain takes one kernel, or a job of one step");
        return REFUSED;
    }
    const struct step *step = request->job->steps;
    if (!run_take_vars(&request->run, request->job, request->vars, request->var_count,
                       &request->error) ||
        !dispatch_bind(request, request->job->device, false) ||
        (step->template && (!run_expand(&request->run, &request->gpu->info, &request->error) ||
                            !has_launches(request))))
        return REFUSED;
    const struct spec *spec = step->template ? request->run.launches->spec : &step->spec;
    struct target *target = ARENA_NEW(&request->run.arena, struct target, 1);
    *target = dispatch_target(server, request->gpu, spec);
    request->busy++;
    kernels_explain(server->kernels, spec, target, method_answer, request);
    return WAITING;
}

const struct method run_method = {"run",
                                  .order = IN_ORDER,
                                  .parse = job_parse_whole,
                                  .arrive = arrive_run,
                                  .advance = dispatch_fly,
                                  .render = run_put_result};
const struct method prepare_method = {"prepare", .order = AT_REST, .parse = job_parse_whole,
                                      .arrive = job_arrive, .advance = advance_prepare};
const struct method release_method = {"release", KEYS("job"), .arrive = arrive_release};
const struct method sync_method = {"sync", KEYS(NULL), .order = AT_REST};
const struct method compile_method = {"compile", .parse = parse_compile, .arrive = job_arrive,
                                      .advance = advance_compile};
const struct method inspect_method = {"inspect", .order = AT_REST, .parse = parse_inspect,
                                      .arrive = job_arrive, .advance = advance_inspect};
const struct method explain_method = {"cache.explain", .parse = job_parse_kernels,
                                      .advance = advance_explain};
