/* The fleet's tier: signed entries in Redis, and leases that say who is compiling what. Nothing
 * here fails: without Redis every load misses, and nobody else holds a lease. */
#pragma once

#include "cache/disk.h"
#include "cache/remote_config.h"

struct remote;
struct lease;

struct remote *remote_start(uv_loop_t *loop, const cJSON *settings, struct error *error);
/* Call it when no load or claim is under way. Uploads finish, and then it is freed. */
void remote_stop(struct remote *remote);

const struct remote_config *remote_config(const struct remote *remote);
void remote_add_stats(const struct remote *remote, cJSON *stats);

/* Calls `done` exactly once, maybe at once. */
void remote_load(struct remote *remote, const struct digest *name, kernel_loaded *done,
                 void *context);

/* `taken` says that another machine holds the lease; `lease` is NULL then, and without Redis. */
typedef void lease_claimed(void *context, struct lease *lease, bool taken);

/* Calls `done` exactly once, maybe at once. A lease is renewed until it is released. */
void remote_claim(struct remote *remote, const struct digest *name, lease_claimed *done,
                  void *context);
void remote_release(struct lease *lease); /* takes NULL */

/* Uploads a new kernel, and then releases `lease`, which may be NULL. */
void remote_store(struct remote *remote, struct kernel *kernel, struct lease *lease);
/* Uploads a kernel unless Redis has it. */
void remote_offer(struct remote *remote, struct kernel *kernel);
