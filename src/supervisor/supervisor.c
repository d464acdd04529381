/* Keeps an executor on each GPU that is in use, and one more standing by. */
#include "base/log.h"
#include "base/spin.h"
#include "device/device.h"
#include "supervisor/internal.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define NEWS_PER_POLL 64
#define STANDBY_RESPAWN_MS 100
#define MOST_FAILED_STARTS 5
#define RETRY_OPEN_AFTER SECONDS

static void start_standby(uv_timer_t *timer) {
    struct supervisor *supervisor = timer->data;
    struct error error = {0};
    if (!supervisor->standby && !(supervisor->standby = process_spawn(supervisor, &error)))
        log_warning("no standby executor: %s", error.message);
}

static void give_up_on(struct gpu *gpu, const struct error *cause) {
    struct supervisor *supervisor = gpu->supervisor;
    fail(&gpu->problem, cause->kind == KJIT_OUT_OF_MEMORY ? cause->kind : KJIT_NO_DEVICE, NULL,
         "%s", cause->message);
    gpu->problem_at = clock_ns();
    gpu->failed_starts = 0;
    if (supervisor->known) {
        log_error("device %u: %s", gpu->index, cause->message);
    } else {
        supervisor->known = true;
        error_copy(&supervisor->problem, &gpu->problem);
        log_warning("no GPU, so jobs can be compiled but not run: %s", cause->message);
    }
    supervisor->on_change(supervisor);
}

static void promote_standby(struct gpu *gpu) {
    struct supervisor *supervisor = gpu->supervisor;
    struct error error = {0};
    error_clear(&gpu->problem);
    gpu->executor = supervisor->standby ? supervisor->standby : process_spawn(supervisor, &error);
    supervisor->standby = NULL;
    if (!gpu->executor) {
        give_up_on(gpu, &error);
        return;
    }
    gpu->executor->gpu = gpu;
    channel_put(&gpu->executor->channel, ORDER_OPEN, &(uint32_t){gpu->index}, sizeof(uint32_t));
}

/* The successor makes its context while the old one goes; flights are settled once it has gone. */
static void replace_executor(struct gpu *gpu) {
    gpu->dying = gpu->executor;
    gpu->opened = false;
    gpu->supervisor->restarts++;
    slabs_executor_lost(gpu);
    gpu_modules_executor_lost(gpu);
    promote_standby(gpu);
}

static void note_refusal(struct executor_process *process, const struct error *error) {
    process->refused = true;
    if (process->supervisor->standby == process)
        process->supervisor->standby = NULL;
    if (!process->gpu)
        return;
    process->gpu->executor = NULL;
    give_up_on(process->gpu, error);
}

static void note_devices(struct executor_process *process, const struct devices_news *news) {
    struct supervisor *supervisor = process->supervisor;
    process->listed_devices = true;
    if (news->error.kind) {
        note_refusal(process, &news->error);
    } else if (!supervisor->known) {
        supervisor->known = true;
        supervisor->gpu_count = news->count;
        for (unsigned i = 0; i < news->count; i++) {
            supervisor->gpus[i].info = news->gpus[i];
            log_info("device %u: %s", i, news->gpus[i].name);
        }
    }
}

static void note_opened(struct executor_process *process, const struct outcome_news *news) {
    struct gpu *gpu = process->gpu;
    if (news->error.kind) {
        note_refusal(process, &news->error);
        return;
    }
    gpu->opened = true;
    gpu->failed_starts = 0;
    slabs_executor_opened(gpu);
    /* Not sooner, nor at once: starting the driver slows the jobs that have been waiting. */
    uv_timer_start(&gpu->supervisor->standby_timer, start_standby, STANDBY_RESPAWN_MS / 4, 0);
}

static void take_news(struct executor_process *process, const struct frame *news) {
    struct gpu *gpu = process->gpu;
    bool current = gpu && gpu->executor == process;
    if (news->kind == NEWS_DONE)
        flights_done(gpu, news);
    else if (news->kind == NEWS_FAILED)
        flights_failed(gpu, (const struct failed_news *)news->data);
    else if (news->kind == NEWS_DEVICES)
        note_devices(process, (const struct devices_news *)news->data);
    else if (news->kind == NEWS_OPENED)
        note_opened(process, (const struct outcome_news *)news->data);
    else if (news->kind == NEWS_LOADED && current)
        gpu_modules_loaded(gpu, (const struct outcome_news *)news->data);
    else if (news->kind == NEWS_RELEASED && current)
        slabs_released(gpu, ((const struct slab_order *)news->data)->address);
    else if (news->kind == NEWS_FAULT)
        error_copy(&process->fault, (const struct error *)news->data);
    else if (news->kind == NEWS_TIMEOUT)
        bytes_append(&process->timeouts, news->data, news->size);
    if (current && (news->kind == NEWS_FAULT || news->kind == NEWS_TIMEOUT))
        replace_executor(gpu);
}

static bool poll_process(struct executor_process *process) {
    struct frame news;
    int count = 0;
    channel_wake(&process->channel);
    for (; count < NEWS_PER_POLL && channel_receive(&process->channel, UINT32_MAX, &news); count++)
        take_news(process, &news);
    if (count)
        process->supervisor->on_change(process->supervisor);
    return count;
}

bool supervisor_poll(struct supervisor *supervisor) {
    bool heard = false;
    for (unsigned i = 0; i < supervisor->gpu_count; i++)
        heard |= flights_glance(&supervisor->gpus[i]);
    if (heard)
        supervisor->on_change(supervisor);
    for (struct executor_process *process = supervisor->processes; process && !supervisor->stopping;
         process = process->next)
        heard |= poll_process(process);
    return heard;
}

bool supervisor_flush(struct supervisor *supervisor) {
    bool moved = false;
    for (struct executor_process *process = supervisor->processes; process; process = process->next)
        moved |= channel_flush(&process->channel);
    return moved;
}

void supervisor_add_cores(const struct supervisor *supervisor, cpu_set_t *cores) {
    for (const struct gpu *gpu = supervisor->gpus; gpu < supervisor->gpus + MAX_GPUS; gpu++)
        if (gpu->opened && gpu->flights)
            CPU_SET((size_t)channel_peer_core(&gpu->executor->channel), cores);
}

bool supervisor_sleep(struct supervisor *supervisor) {
    bool quiet = true;
    for (struct executor_process *process = supervisor->processes; process && !supervisor->stopping;
         process = process->next)
        quiet &= channel_sleep(&process->channel, true);
    return quiet;
}

static void note_unexpected_exit(struct executor_process *process, int64_t status, int signal) {
    struct gpu *gpu = process->gpu;
    struct error cause = {0};
    char *console = process_console(process);
    fail(&cause, KJIT_NO_DEVICE, NULL, "the executor ended with status %" PRId64 ", signal %d",
         status, signal);
    log_warning("%s%s%s", cause.message, console ? ": " : "", console ? console : "");
    free(console);
    if (gpu && gpu->opened && !gpu->dying) {
        replace_executor(gpu);
    } else if (gpu) {
        gpu->opened = false;
        gpu->executor = NULL;
        slabs_executor_lost(gpu);
        gpu_modules_executor_lost(gpu);
        if (++gpu->failed_starts < MOST_FAILED_STARTS)
            promote_standby(gpu);
        else
            give_up_on(gpu, &cause);
    } else if (process->listed_devices || signal == SIGKILL) {
        uv_timer_start(&process->supervisor->standby_timer, start_standby, STANDBY_RESPAWN_MS, 0);
    }
}

void supervisor_process_exited(struct executor_process *process, int64_t status, int signal) {
    struct supervisor *supervisor = process->supervisor;
    if (supervisor->stopping)
        return;
    if (supervisor->standby == process)
        supervisor->standby = NULL;
    while (poll_process(process)) {
    }
    struct gpu *gpu = process->gpu;
    if (!process->refused && !(gpu && gpu->dying == process))
        note_unexpected_exit(process, status, signal);
    if (gpu && gpu->dying == process) {
        flights_settle(gpu, process);
        gpu->dying = NULL;
    }
    supervisor->on_change(supervisor);
}

enum readiness gpu_open(struct gpu *gpu, struct error *error) {
    if (gpu->opened)
        return gpu->dying || gpu->slabs_restoring ? WAITING : READY;
    if (!gpu->executor && (!gpu->problem.kind || clock_ns() - gpu->problem_at > RETRY_OPEN_AFTER))
        promote_standby(gpu);
    if (gpu->executor || gpu->dying)
        return WAITING;
    error_copy(error, &gpu->problem);
    return REFUSED;
}

const char *gpu_state_name(const struct gpu *gpu) {
    return gpu->opened         ? "ready"
           : gpu->executor     ? "starting"
           : gpu->problem.kind ? "failed"
                               : "unused";
}

void supervisor_start(struct supervisor *supervisor) {
    uv_timer_init(supervisor->loop, &supervisor->standby_timer);
    supervisor->standby_timer.data = supervisor;
    struct gpu_info nominal[MAX_GPUS];
    sim_device.start(1, nominal, &(unsigned){0}, &supervisor->problem);
    nominal[0].simulated = false;
    for (unsigned i = 0; i < MAX_GPUS; i++) {
        struct gpu *gpu = &supervisor->gpus[i];
        *gpu = (struct gpu){.supervisor = supervisor, .index = i, .info = nominal[0]};
        uv_timer_init(supervisor->loop, &gpu->alone_timer);
        uv_timer_init(supervisor->loop, &gpu->watchdog);
        ranges_give(&gpu->lane_ids, 0, MAX_LANES);
        slabs_start(gpu);
    }
    supervisor->known = strcmp(supervisor->device, "none") == 0;
    if (supervisor->known)
        fail(&supervisor->problem, KJIT_NO_DEVICE, NULL,
             "the daemon was started with device \"none\"");
    else
        promote_standby(&supervisor->gpus[0]);
}

void supervisor_stop(struct supervisor *supervisor) {
    supervisor->stopping = true;
    for (struct executor_process *process = supervisor->processes; process; process = process->next)
        uv_process_kill(&process->handle, SIGKILL);
    uv_close((uv_handle_t *)&supervisor->standby_timer, NULL);
    for (struct gpu *gpu = supervisor->gpus; gpu < supervisor->gpus + MAX_GPUS; gpu++) {
        gpu->executor = NULL;
        gpu->opened = false;
        uv_close((uv_handle_t *)&gpu->alone_timer, NULL);
        uv_close((uv_handle_t *)&gpu->watchdog, NULL);
        bytes_free(&gpu->lane_ids.free);
        free(gpu->lanes);
        slabs_stop(gpu);
        gpu_modules_stop(gpu);
    }
}
