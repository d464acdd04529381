#include "server/dispatch.h"

#include "server/connection.h"
#include "server/tunings.h"

#include <inttypes.h>
#include <string.h>

/* How far one client may run ahead of the device. */
#define MOST_FLYING_BYTES (3 * GIB)

bool dispatch_knows_targets(const struct server *server) {
    return server->supervisor.known && kernels_compiler(server->kernels);
}

struct target dispatch_target(const struct server *server, const struct gpu *gpu,
                              const struct spec *spec) {
    struct target target = {.simulated = gpu->info.simulated};
    const char *named = spec->arch                     ? spec->arch
                        : server->supervisor.gpu_count ? NULL
                                                       : server->config->archs[0];
    unsigned newest = kernels_compiler(server->kernels)->newest_arch;
    if (named) {
        strncpy(target.arch, named, sizeof target.arch - 1);
    } else {
        /* For a GPU newer than NVRTC, the driver finishes the PTX. */
        bool too_new = newest && gpu->info.capability > newest;
        char digits[U64_DIGITS];
        format_u64(too_new ? newest : gpu->info.capability, digits);
        stpcpy(stpcpy(target.arch, too_new ? "compute_" : "sm_"), digits);
    }
    return target;
}

struct seeker {
    struct request *request;
    struct kernel **found;
    uint32_t step;
};

static void on_fetched(void *context, struct kernel *kernel, enum cache_tier tier,
                       const struct error *error) {
    struct seeker *seeker = context;
    struct request *request = seeker->request;
    *seeker->found = kernel;
    if (kernel && tier > request->tier) {
        request->tier = tier;
    } else if (!kernel && !request->error.kind) {
        error_copy(&request->error, error);
        job_fail_in_step(request->job, seeker->step, &request->error);
    }
    request_wake(request);
}

static void seek(struct request *request, const struct spec *spec, const struct target *target,
                 struct kernel **found, uint32_t step) {
    struct kernels *kernels = request->session->server->kernels;
    if (!request->warming && (*found = kernels_find(kernels, spec, target)))
        return;
    struct seeker *seeker = ARENA_NEW(&request->run.arena, struct seeker, 1);
    *seeker = (struct seeker){request, found, step};
    request->busy++;
    kernels_fetch(kernels, &(struct kernel_fetch){spec, *target, request->session, request->warming,
                                                  on_fetched, seeker});
}

static struct gpu *gpu_numbered(struct request *request, int device) {
    struct supervisor *supervisor = &request->session->server->supervisor;
    if (device < (int)max_u64(supervisor->gpu_count, 1))
        return &supervisor->gpus[device < 0 ? 0 : device];
    fail(&request->error, KJIT_NO_DEVICE, "device", "there is no device %d; the daemon has %u",
         device, supervisor->gpu_count);
    return NULL;
}

enum readiness dispatch_seek_steps(struct request *request) {
    struct server *server = request->session->server;
    if (request->stage == STAGE_NEW) {
        if (!dispatch_knows_targets(server))
            return request_block(request);
        const struct gpu *gpu = gpu_numbered(request, request->job->device);
        if (!gpu || (request->job->tuned && !request->prepared &&
                     !tunings_apply(server->tunings, request, gpu)))
            return REFUSED;
        struct job *job = request->job;
        for (uint32_t i = 0; i < job->step_count; i++) {
            struct step *step = &job->steps[i];
            if (step->kernel) {
                kernels_count_use(server->kernels, step->kernel);
            } else if (!step->template) {
                struct target target = dispatch_target(server, gpu, &step->spec);
                seek(request, &step->spec, &target, &step->kernel, i);
            }
        }
        request->stage = STAGE_STEPS_SOUGHT;
    }
    return request->busy ? WAITING : request->error.kind ? REFUSED : READY;
}

bool dispatch_bind(struct request *request, int device, bool needs_device) {
    const struct supervisor *supervisor = &request->session->server->supervisor;
    if (needs_device && !supervisor->gpu_count)
        return fail(&request->error, KJIT_NO_DEVICE, NULL,
                    "there is no GPU to run on: %s. Kernels can still be compiled, and `kjitd "
                    "--device sim` runs them on the CPU",
                    supervisor->problem.message);
    if ((device >= 0 && !(request->gpu = gpu_numbered(request, device))) ||
        !attachments_find(request))
        return false;
    request->gpu = request->gpu ? request->gpu : gpu_numbered(request, 0);
    return attachments_address(request);
}

static bool bind_and_expand(struct request *request, enum purpose purpose) {
    /* NULL vars would mean that they are yet to come. */
    static const struct named_value no_vars[1];
    const struct named_value *vars =
        request->vars || purpose != FOR_RUNNING ? request->vars : no_vars;
    return run_take_vars(&request->run, request->job, vars, request->var_count, &request->error) &&
           dispatch_bind(request, request->job->device, purpose == FOR_RUNNING) &&
           run_expand(&request->run, &request->gpu->info, &request->error);
}

static void seek_launches(struct request *request) {
    struct server *server = request->session->server;
    /* The steps' kernels were sought for the first GPU, before buffers could choose another. */
    bool moved = request->job->device < 0 &&
                 request->gpu->info.capability != server->supervisor.gpus[0].info.capability;
    for (struct launch *launch = request->run.launches;
         launch < request->run.launches + request->run.launch_count; launch++) {
        if (launch->kernel && !moved)
            continue;
        struct target target = dispatch_target(server, request->gpu, launch->spec);
        kernel_release(launch->kernel);
        launch->kernel = NULL;
        seek(request, launch->spec, &target, &launch->kernel, launch->step);
    }
}

enum readiness dispatch_find_kernels(struct request *request, enum purpose purpose) {
    enum readiness readiness = dispatch_seek_steps(request);
    if (readiness != READY || request->stage >= STAGE_LAUNCHES_SOUGHT)
        return readiness;
    if (!bind_and_expand(request, purpose))
        return REFUSED;
    request->stage = STAGE_LAUNCHES_SOUGHT;
    seek_launches(request);
    return request->busy ? WAITING : READY;
}

static uint64_t reply_size(const struct request *request) {
    /* The most characters that an element of each size prints as, with its comma. */
    static const uint8_t printed[] = {[1] = 5, [2] = 15, [4] = 17, [8] = 25};
    uint64_t size = 0;
    if (request->transport == FROM_WITHIN)
        return 0;
    if (request->transport == FROM_RING_BINARY)
        return request->run.output_bytes;
    for (const struct placement *placement = request->run.placements; placement;
         placement = placement->next) {
        size_t element = type_size(placement->operand->value.array.type);
        if (placement->operand->value.array.out)
            size += request->base64 ? placement->size / 3 * 4
                                    : placement->size / element * printed[element];
    }
    return size;
}

static bool check_reply_size(struct request *request) {
    uint64_t most = request->session->server->config->limits.reply_bytes;
    request->reply_bytes = request->run.output_count ? reply_size(request) : 0;
    if (request->reply_bytes > most)
        return fail(&request->error, KJIT_LIMIT, NULL,
                    "the reply could take %" PRIu64 " bytes, and %" PRIu64
                    " are allowed (limits.reply_bytes); use \"encoding\": \"base64\", "
                    "or keep the array in a buffer and read it in pieces",
                    request->reply_bytes, most);
    return true;
}

enum readiness dispatch_check(struct request *request, enum purpose purpose) {
    enum readiness readiness = request->job ? dispatch_find_kernels(request, purpose) : READY;
    if (readiness != READY || request->stage == STAGE_CHECKED)
        return readiness;
    if (!run_check(&request->run, &request->gpu->info, &request->error) ||
        !attachments_check_bounds(request))
        return REFUSED;
    request->turned_back =
        request->asking == WIRE_ONLY_ASK || (request->asking == WIRE_ASK_IF_SHORT &&
                                             request->run.room.wanted > request->run.room.bytes);
    if (purpose == FOR_RUNNING && !request->turned_back && !check_reply_size(request))
        return REFUSED;
    request->stage = STAGE_CHECKED;
    return READY;
}

static enum readiness or_block(struct request *request, enum readiness readiness) {
    return readiness == WAITING ? request_block(request) : readiness;
}

enum readiness dispatch_load(struct request *request) {
    struct run *run = &request->run;
    enum readiness all = gpu_open(request->gpu, &request->error);
    if (!request->modules)
        request->modules = ARENA_NEW(&run->arena, struct gpu_module *, run->launch_count);
    for (size_t i = 0; i < run->launch_count && all != REFUSED; i++) {
        struct launch *launch = &run->launches[i];
        if (!request->modules[i])
            request->modules[i] = gpu_module_acquire(request->gpu, launch->kernel);
        enum readiness readiness =
            gpu_module_load(request->modules[i], launch->kernel, &request->error);
        launch->module = request->modules[i]->id;
        if (readiness == REFUSED)
            job_fail_in_step(request->job, launch->step, &request->error);
        all = readiness == READY ? all : readiness;
    }
    return or_block(request, all);
}

static struct seat *seat_of(struct request *request) {
    struct seat **seat = &request->session->seats[request->gpu->index];
    if (!*seat) {
        *seat = xcalloc(1, sizeof **seat);
        lane_open(&(*seat)->lane, request->gpu, outcome_arrived);
    }
    return *seat;
}

enum readiness dispatch_acquire(struct request *request, struct extent *extent, struct heap *heap,
                                bool host, uint64_t bytes) {
    struct seat *seat = seat_of(request);
    enum readiness readiness = gpu_open(request->gpu, &request->error);
    if (readiness == READY)
        readiness = extent_acquire(extent, request->gpu,
                                   heap   ? heap
                                   : host ? &seat->host_heap
                                          : &seat->device_heap,
                                   host, bytes, &request->error);
    /* The client's own earlier jobs are about to give memory back. */
    if (readiness == REFUSED && request->error.kind == KJIT_OUT_OF_MEMORY &&
        request->session->flying) {
        error_clear(&request->error);
        return WAITING;
    }
    return or_block(request, readiness);
}

static enum readiness acquire_memory(struct request *request, struct seat *seat) {
    struct run *run = &request->run;
    enum readiness readiness = READY;
    if (run->scratch_bytes)
        readiness = dispatch_acquire(request, &request->scratch, NULL, false, run->scratch_bytes);
    if (run->staging_bytes && readiness == READY)
        readiness = dispatch_acquire(request, &request->staging, NULL, true, run->staging_bytes);
    if (run->uses_clean && readiness == READY)
        readiness = dispatch_acquire(request, &seat->clean_area, NULL, false, CLEAN_AREA_BYTES);
    char *staging = request->staging.slab ? extent_memory(&request->staging) : NULL;
    request->staged &= staging == run->staging;
    run->staging = staging;
    run->staging_address = request->staging.address;
    run->scratch_address = request->scratch.address;
    run->clean_address = seat->clean_area.address;
    return readiness;
}

static void stage_on_thread(uv_work_t *work) {
    struct request *request = work->data;
    run_stage(&request->run, &request->error);
}

enum readiness dispatch_stage(struct request *request) {
    if (request->staged || !request->run.staging_bytes)
        return READY;
    request->staged = true;
    if (request->run.staged_input_bytes >= LARGE_BYTES)
        return request_offload(request, stage_on_thread);
    return run_stage(&request->run, &request->error) ? READY : REFUSED;
}

static uint64_t memory_of(const struct request *request) {
    return request->run.staging_bytes + request->run.scratch_bytes;
}

/* Whatever it waits for here wakes the session when it ends. */
static bool must_wait(struct request *request) {
    struct session *session = request->session;
    uint64_t backlog = session->connection ? connection_backlog(session->connection) : 0;
    if (uv_is_active((uv_handle_t *)&session->backoff) && !session->server->stopping)
        return true;
    if (session->flying &&
        ((session->flying->prev->gpu && session->flying->prev->gpu != request->gpu) ||
         session->flying_bytes + memory_of(request) > MOST_FLYING_BYTES ||
         session->flying_reply_bytes > MOST_UNREAD_BYTES))
        return true;
    session->awaits_reader = backlog > MOST_UNREAD_BYTES;
    return session->awaits_reader;
}

static void take_off(struct request *request, struct seat *seat) {
    const struct job *job = request->job;
    uint64_t timeout_ms = job && job->timeout_ms
                              ? job->timeout_ms
                              : request->session->server->config->limits.timeout_ms;
    bool clearing = request->run.uses_clean && !seat->clean;
    seat->clean |= clearing;
    /* A broken guard shows only at the end, and the jobs after a failed notification must not run.
     */
    request->barrier |= request->notification && request->run.guarded;
    request->flying = true;
    lane_send(&seat->lane, &request->flight, &request->run, (uint32_t)timeout_ms, clearing);
}

enum readiness dispatch_fly(struct request *request) {
    enum readiness readiness = dispatch_check(request, FOR_RUNNING);
    if (readiness != READY)
        return readiness;
    /* It must not stand between flights, each of which is ordered only by the one before it. */
    if (request->turned_back)
        return request->session->flying ? WAITING : READY;
    if (must_wait(request))
        return WAITING;
    if (!request->reply_charged && !request_charge(request, request->reply_bytes))
        return REFUSED;
    request->reply_charged = true;
    struct seat *seat = seat_of(request);
    if ((readiness = dispatch_load(request)) != READY ||
        (readiness = acquire_memory(request, seat)) != READY ||
        (readiness = dispatch_stage(request)) != READY ||
        (readiness = attachments_ready(request)) != READY)
        return readiness;
    if (!lane_admit(&seat->lane, outcome_company(request)))
        return request_block(request);
    take_off(request, seat);
    return READY;
}

void dispatch_account(struct request *request, bool entering) {
    struct session *session = request->session;
    request->dispatched = entering;
    session->flying_bytes += entering ? memory_of(request) : -memory_of(request);
    session->flying_reply_bytes += entering ? request->reply_bytes : -request->reply_bytes;
}

void dispatch_release(struct request *request) {
    for (size_t i = 0; i < request->run.launch_count; i++) {
        kernel_release(request->run.launches[i].kernel);
        gpu_module_release(request->modules ? request->modules[i] : NULL);
    }
    extent_release(&request->staging);
    extent_release(&request->scratch);
    attachments_release(request);
}
