/* Memory shared with the daemon: the caller's own, and stages that ordinary memory goes through. */
#pragma once

#include "client/client.h"

#define STAGE_ALIGNMENT 256

struct host;

/* Sets place->handle to NULL for ordinary memory. Refuses an array that overruns host memory. */
bool host_find(kjit_client *client, const void *data, uint64_t size, struct place *place);

/* Waits for earlier requests if the pool is full. NULL on failure. */
struct host *stage_acquire(kjit_client *client, uint64_t size);
/* Whether that failure was for want of memory or descriptors. */
bool host_was_refused(const kjit_client *client);
/* Gives out the stage's next `size` bytes, rounded up to STAGE_ALIGNMENT. */
void *stage_take(struct host *stage, uint64_t size, struct place *place);
const char *stage_handle(const struct host *stage);
/* NULL unless the stage holds all of those bytes. */
const void *stage_at(const struct host *stage, uint64_t offset, uint64_t size);
void stage_release(kjit_client *client, struct host **stage); /* *stage may be NULL */
/* Drops a stage that is larger than its contents need, if another of `size` might not fit beside
 * it. */
bool stage_give_way(kjit_client *client, struct host **stage, uint64_t size);
void stage_free_all(kjit_client *client);
