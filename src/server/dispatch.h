/* Takes a request from its job to a device and back. Every method that runs, checks or compiles
 * goes this one way, as far as it needs to:
 *
 *   seek the steps' kernels → bind and expand → seek the launches' kernels → check → fly
 *
 * Each call does what is left of the stages up to its own, and is made again after WAITING. */
#pragma once

#include "server/session.h"

/* False at boot, until the GPUs and the compiler have been heard from. */
bool dispatch_knows_targets(const struct server *server);
/* What a spec is compiled for on this GPU, or with none. */
struct target dispatch_target(const struct server *server, const struct gpu *gpu,
                              const struct spec *spec);

/* Starts on users' kernels, so that a job's compile need not wait for the jobs before it. */
enum readiness dispatch_seek_steps(struct request *request);

/* Finds the operands' buffers and settles the GPU; `device` may be -1. */
bool dispatch_bind(struct request *request, int device, bool needs_device);

enum purpose {
    FOR_KERNELS, /* users' kernels need no arguments, and there need be no GPU */
    FOR_CHECKING,
    FOR_RUNNING,
};

enum readiness dispatch_find_kernels(struct request *request, enum purpose purpose);
enum readiness dispatch_check(struct request *request, enum purpose purpose);
enum readiness dispatch_load(struct request *request);

/* Memory on the request's GPU, from `heap` or else the session's own. */
enum readiness dispatch_acquire(struct request *request, struct extent *extent, struct heap *heap,
                                bool host, uint64_t bytes);

/* Converts the run's lists, into its staging memory if it has any. */
enum readiness dispatch_stage(struct request *request);

/* Sends a run whose kernels have been found. */
enum readiness dispatch_fly(struct request *request);

/* Counts a request into or out of its session's `flying`. */
void dispatch_account(struct request *request, bool entering);
void dispatch_release(struct request *request);

/* outcomes.c */
void outcome_arrived(struct flight *flight, const struct outcome *outcome);
enum company outcome_company(const struct request *request);
