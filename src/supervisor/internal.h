/* What the supervisor's own files share. */
#pragma once

#include "supervisor/supervisor.h"

struct executor_process {
    struct executor_process *prev, *next;
    struct supervisor *supervisor;
    struct gpu *gpu; /* NULL for the standby */
    uv_process_t handle;
    uv_poll_t bell, slab_news;
    int bell_fd, slab_fd, console_fd;
    unsigned open_handles;
    struct channel channel;
    struct board *board;

    bool listed_devices, refused;
    struct error fault;
    struct bytes timeouts; /* of struct failed_news */
};

/* process.c */
struct executor_process *process_spawn(struct supervisor *supervisor, struct error *error);
/* The end of what it wrote to standard output and error; owned, or NULL if nothing. */
char *process_console(const struct executor_process *process);

/* supervisor.c */
void supervisor_process_exited(struct executor_process *process, int64_t status, int signal);

/* flights.c */
void flights_done(struct gpu *gpu, const struct frame *frame);
/* Lands the oldest flights on their marks alone, a hop sooner than their news. */
bool flights_glance(struct gpu *gpu);
void flights_failed(struct gpu *gpu, const struct failed_news *news);
/* Ends every flight of an executor that has exited. */
void flights_settle(struct gpu *gpu, struct executor_process *process);

/* slabs.c */
void slabs_start(struct gpu *gpu);
void slabs_stop(struct gpu *gpu);
void slabs_executor_opened(struct gpu *gpu);
void slabs_executor_lost(struct gpu *gpu);
void slabs_mapped(struct gpu *gpu, const struct outcome_news *news, int fd);
void slabs_released(struct gpu *gpu, uint64_t address);

/* modules.c */
void gpu_modules_loaded(struct gpu *gpu, const struct outcome_news *news);
void gpu_modules_executor_lost(struct gpu *gpu);
void gpu_modules_stop(struct gpu *gpu);
