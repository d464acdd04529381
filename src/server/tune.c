/* The `tune` method: compiles every candidate, then tries each on copies of the job's arrays. */
#include "server/dispatch.h"
#include "server/methods.h"
#include "server/tunings.h"
#include "server/variants.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define MOST_CANDIDATES 1024
#define TIMED_RUNS 7

struct candidate {
    struct search *search;
    char *discarded; /* why, or NULL */
    double microseconds[TIMED_RUNS];
    size_t runs; /* the first is checked, and the rest are timed */
};

struct search {
    struct request *request;
    struct session *session; /* the trials' own, beside the client's */
    struct variants variants;
    double tolerance; /* negative for the default */
    struct candidate *candidates, *best;
    size_t count, next;
    struct bytes kernels;
    struct bytes reference; /* the outputs of the first candidate that ran */
    bool has_reference, saved;
    struct error first_failure, save_failure;
    cJSON *record;
};

static size_t index_of(const struct candidate *candidate) {
    return (size_t)(candidate - candidate->search->candidates);
}

static bool add_axis(struct variants *variants, const char *group, const cJSON *values,
                     struct error *error) {
    if (!cJSON_IsRaw(values) && !(cJSON_IsArray(values) && values->child))
        return fail(error, KJIT_INVALID, values->string, "expected a list of values to try");
    if (variants->axis_count == MOST_AXES)
        return fail(error, KJIT_LIMIT, values->string, "a space has at most %d lists", MOST_AXES);
    variants_add(variants, group, values->string, values);
    return true;
}

static bool parse_space(struct search *search, const cJSON *space, struct error *error) {
    const cJSON *defines = json_get(space, "defines");
    if (!json_check_keys(space, KEYS("block", "defines", "shared_bytes", "carveout"), error))
        return false;
    if (defines && !cJSON_IsObject(defines))
        return fail(error, KJIT_INVALID, "defines", "expected an object of lists");
    for (const cJSON *values = space->child; values; values = values->next)
        if (values != defines && !add_axis(&search->variants, NULL, values, error))
            return false;
    for (const cJSON *values = defines ? defines->child : NULL; values; values = values->next)
        if (!add_axis(&search->variants, "defines", values, error))
            return fail_within(error, "defines");
    search->count = variants_count(&search->variants);
    if (!search->variants.axis_count)
        return fail(error, KJIT_INVALID, NULL,
                    "give lists of block, shared_bytes, carveout or defines to try");
    return search->count <= MOST_CANDIDATES ||
           fail(error, KJIT_LIMIT, NULL, "the space has %zu candidates, and %d are allowed",
                search->count, MOST_CANDIDATES);
}

static bool parse_tune(struct request *request, const struct job_setting *setting) {
    (void)setting;
    struct search *search = request->state = ARENA_NEW(&request->run.arena, struct search, 1);
    const cJSON *space = request_set_aside(request, "space"),
                *tolerance = request_set_aside(request, "tolerance");
    request_set_aside(request, "tuned");
    search->request = request;
    search->variants.base = request->params;
    search->tolerance = tolerance ? cJSON_GetNumberValue(tolerance) : -1;
    if (tolerance && !(search->tolerance >= 0 && search->tolerance < 1))
        return fail(&request->error, KJIT_INVALID, "tolerance",
                    "a tolerance is a fraction of an output's largest value, from 0 to below 1");
    if (json_get(request->params, "job"))
        return fail(&request->error, KJIT_INVALID, "job",
                    "tune takes the job itself, not a prepared one");
    if (!parse_space(search, space, &request->error))
        return fail_within(&request->error, "space");
    search->candidates = ARENA_NEW(&request->run.arena, struct candidate, search->count);
    return true;
}

static void end_trial(struct request *trial) {
    struct candidate *candidate = trial->context;
    struct search *search = candidate->search;
    if (trial->error.kind && !search->first_failure.kind)
        error_copy(&search->first_failure, &trial->error);
    if (trial->error.kind)
        candidate->discarded = arena_strdup(&search->request->run.arena, trial->error.message);
    request_wake(search->request);
}

static void on_compiled(struct request *trial) {
    for (size_t i = 0; !trial->error.kind && i < trial->run.launch_count; i++)
        kernel_list_add(&((struct candidate *)trial->context)->search->kernels,
                        trial->run.launches[i].kernel);
    end_trial(trial);
}

static enum readiness advance_compiling(struct request *trial) {
    return dispatch_find_kernels(trial, FOR_RUNNING);
}

/* What a trial may write becomes a copy, returned to be compared or else dropped. */
static void divert_writes(struct request *trial, bool compared) {
    struct run *run = &trial->run;
    size_t count = 0;
    for (const struct launch *launch = run->launches; launch < run->launches + run->launch_count;
         launch++) {
        for (size_t i = 0; i < launch->arg_count && i < launch->kernel->param_count; i++) {
            struct operand *operand = launch->args[i];
            struct array *array = &operand->value.array;
            if (launch->kernel->params[i].kind != PARAM_POINTER ||
                launch->kernel->params[i].read_only)
                continue;
            bool result = array->out || array->into.handle || array->source == ARRAY_BUFFER;
            array->source = array->source == ARRAY_BUFFER ? ARRAY_HOST : array->source;
            array->out = result && compared ? arena_printf(&run->arena, "\x01%zu", count++) : NULL;
        }
    }
    for (struct attachment *attachment = trial->attachments; attachment;
         attachment = attachment->next) {
        attachment->operand->value.array.into.handle = NULL;
        attachment->operand->into_address = 0;
        attachment->into = false;
    }
}

/* Sums taken in another order differ in their last digits, and templates' settings reorder them. */
static double tolerance_for(const struct request *trial, kjit_type type) {
    const struct search *search = ((const struct candidate *)trial->context)->search;
    if (search->tolerance >= 0 || !trial->job->steps[0].template)
        return fmax(search->tolerance, 0);
    return type == KJIT_F64 ? 1e-12 : type == KJIT_F32 ? 1e-4 : 1e-2;
}

static bool is_close(kjit_type type, const char *expected, const char *got, uint64_t size,
                     double tolerance) {
    if (memcmp(expected, got, size) == 0)
        return true;
    double largest = 0, worst = 0;
    for (uint64_t at = 0; at < size && type_is_float(type); at += type_size(type)) {
        double a = number_load(type, expected + at).real, b = number_load(type, got + at).real;
        if (isfinite(a) && isfinite(b)) {
            largest = fmax(largest, fabs(a));
            worst = fmax(worst, fabs(a - b));
        } else if (a != b && !(isnan(a) && isnan(b))) {
            return false;
        }
    }
    return type_is_float(type) && worst <= tolerance * largest;
}

static void compare_on_thread(uv_work_t *work) {
    struct request *trial = work->data;
    struct search *search = ((struct candidate *)trial->context)->search;
    uint64_t at = 0;
    bool same = !search->has_reference || search->reference.size == trial->run.output_bytes;
    for (const struct placement *placement = trial->run.placements; placement && same;
         placement = placement->next) {
        const struct array *array = &placement->operand->value.array;
        if (!array->out)
            continue;
        const char *got = trial->run.staging + placement->staging_offset;
        if (!search->has_reference)
            bytes_append(&search->reference, got, placement->size);
        same = is_close(array->type, search->reference.data + at, got, placement->size,
                        tolerance_for(trial, array->type));
        at += placement->size;
    }
    search->has_reference = true;
    if (!same)
        fail(&trial->error, KJIT_INVALID, NULL, "its output differs from the first candidate's");
}

static enum readiness advance_trial(struct request *trial) {
    enum readiness readiness = dispatch_find_kernels(trial, FOR_RUNNING);
    if (readiness == READY && trial->stage < STAGE_CHECKED) {
        trial->job->timed = true;
        divert_writes(trial, !((struct candidate *)trial->context)->runs);
    }
    return readiness == READY ? dispatch_fly(trial) : readiness;
}

static bool land_trial(struct request *trial) {
    if (!((struct candidate *)trial->context)->runs)
        request_offload(trial, compare_on_thread);
    return true;
}

static int compare_times(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median_of(const struct candidate *candidate) {
    return candidate->microseconds[TIMED_RUNS / 2];
}

static void note_time(struct candidate *candidate, const struct request *trial) {
    struct search *search = candidate->search;
    for (uint32_t step = 0; candidate->runs && step < trial->job->step_count; step++)
        candidate->microseconds[candidate->runs - 1] += trial->step_us[step];
    if (candidate->runs++ < TIMED_RUNS)
        return;
    qsort(candidate->microseconds, TIMED_RUNS, sizeof(double), compare_times);
    if (search->best && median_of(search->best) <= median_of(candidate))
        return;
    search->best = candidate;
    cJSON_Delete(search->record);
    search->record = tuning_new(trial, variants_values(&search->variants, index_of(candidate)),
                                median_of(candidate));
}

static void on_tried(struct request *trial) {
    if (!trial->error.kind)
        note_time(trial->context, trial);
    end_trial(trial);
}

static const struct method compiling_method = {"tune", .parse = job_parse_whole,
                                               .arrive = job_arrive, .advance = advance_compiling};
static const struct method trial_method = {"tune",
                                           .order = IN_ORDER,
                                           .parse = job_parse_whole,
                                           .arrive = job_arrive,
                                           .advance = advance_trial,
                                           .landed = land_trial};

static void start(struct candidate *candidate, const struct method *method,
                  void (*answer)(struct request *)) {
    struct search *search = candidate->search;
    search->request->busy++;
    session_call(search->session, method, variants_job(&search->variants, index_of(candidate)),
                 answer, candidate);
}

static void release_search(struct request *request) {
    struct search *search = request->state;
    request->session->child = NULL;
    session_end_input(search->session, false);
    kernel_list_release(&search->kernels);
    server_free_bytes(request->session->server, &search->reference);
    error_clear(&search->first_failure);
    cJSON_Delete(search->record);
}

static void save_on_thread(uv_work_t *work) {
    struct request *request = work->data;
    struct search *search = request->state;
    tunings_save(request->session->server->tunings, search->record, &search->save_failure);
}

static cJSON *describe(const struct candidate *candidate) {
    cJSON *entry = variants_values(&candidate->search->variants, index_of(candidate));
    if (candidate->discarded)
        cJSON_AddStringToObject(entry, "discarded", candidate->discarded);
    else
        cJSON_AddNumberToObject(entry, "us", round(median_of(candidate) * 1000) / 1000);
    return entry;
}

static enum readiness answer(struct search *search) {
    cJSON *result = cJSON_CreateObject();
    cJSON_AddItemToObject(result, "best", describe(search->best));
    cJSON *candidates = cJSON_AddArrayToObject(result, "candidates");
    for (size_t i = 0; i < search->count; i++)
        cJSON_AddItemToArray(candidates, describe(&search->candidates[i]));
    if (search->save_failure.kind)
        cJSON_AddItemToArray(cJSON_AddArrayToObject(result, "warnings"),
                             cJSON_CreateString(search->save_failure.message));
    return request_answer(search->request, result);
}

static enum readiness advance_tune(struct request *request) {
    struct search *search = request->state;
    struct server *server = request->session->server;
    if (!search->session) {
        search->session = request->session->child = session_open(server, NULL);
        search->session->parent = request->session;
        request->release_state = release_search;
        for (size_t i = 0; i < search->count; i++) {
            search->candidates[i].search = search;
            start(&search->candidates[i], &compiling_method, on_compiled);
        }
        return WAITING;
    }
    for (; search->next < search->count; search->next++) {
        struct candidate *candidate = &search->candidates[search->next];
        if (!candidate->discarded && candidate->runs <= TIMED_RUNS) {
            start(candidate, &trial_method, on_tried);
            return WAITING;
        }
    }
    if (!search->best) {
        error_copy(&request->error, &search->first_failure);
        return REFUSED;
    }
    if (search->saved)
        return answer(search);
    search->saved = true;
    tunings_add(server->tunings, search->record);
    return request_offload(request, save_on_thread);
}

const struct method tune_method = {"tune", .order = AT_REST, .parse = parse_tune,
                                   .advance = advance_tune};
