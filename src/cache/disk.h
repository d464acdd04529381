/* The disk tier, as the loop sees it. Loads run side by side; all else runs in order, one task at a
 * time, so that each task sees the writes that were asked for before it. */
#pragma once

#include "cache/background.h"
#include "cache/uses.h"
#include "job/kernel.h"

struct disk;

struct disk_stats {
    uint64_t bytes, entries, evictions, damaged, write_failures;
};

/* `max_bytes` must outlive the disk. */
struct disk *disk_start(uv_loop_t *loop, const char *path, const uint64_t *max_bytes);
/* Call it when no load is under way. Queued tasks finish, and then it is freed. */
void disk_stop(struct disk *disk);
const struct disk_stats *disk_stats(const struct disk *disk);

/* Gets a reference to the kernel, or NULL. */
typedef void kernel_loaded(void *context, struct kernel *kernel);

void disk_load(struct disk *disk, const struct digest *name, kernel_loaded *done, void *context);
void disk_load_top_specs(struct disk *disk, size_t count, void (*done)(void *context, cJSON *specs),
                         void *context);

/* Holds a reference until `done`. Without `replace`, a file that is there already is kept. A
 * failure is logged and counted. */
void disk_store(struct disk *disk, struct kernel *kernel, bool replace, background_step *done,
                void *context);
/* Takes over `uses`. */
void disk_save_uses(struct disk *disk, struct uses uses);
/* Counts the folder again, and evicts what is over the limit. `done` may be NULL. */
void disk_sweep(struct disk *disk, background_step *done, void *context);

/* Runs off the loop. `folder` is -1 if there is none; `unsaved` are the uses that it lacks. */
typedef void disk_work(void *context, int folder, struct uses *unsaved);

void disk_visit(struct disk *disk, disk_work *work, background_step *done, void *context);
