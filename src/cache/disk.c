#include "cache/disk.h"

#include "base/log.h"
#include "base/system.h"
#include "cache/entry.h"
#include "cache/folder.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <utlist.h>

/* A sweep frees this part of the limit. Writing as much also starts one, since other daemons'
 * writes are seen only then. So a write's share of the scans stays the same as the cache grows. */
#define SWEEP_FRACTION 16

struct disk {
    uv_loop_t *loop;
    char *path;
    const uint64_t *max_bytes;
    struct task *tasks;  /* the first is running */
    struct uses unsaved; /* only the running task touches it */
    struct disk_stats stats;
    uint64_t written_since_sweep;
    int logged_failure;
    bool sweep_queued, stopping;
};

struct task {
    struct disk *disk;
    void (*work)(struct task *task, int folder);
    void (*finish)(struct task *task); /* may be NULL */
    bool writes;
    int failure; /* an errno */
    uint64_t max_bytes;

    struct kernel *kernel;
    bool replace, stored;
    int64_t replaced;
    struct uses uses;
    struct disk_stats swept;
    disk_work *visit;

    background_step *done; /* may be NULL */
    void *context;
    struct task *prev, *next;
};

static void free_disk(struct disk *disk) {
    uses_free(&disk->unsaved);
    free(disk->path);
    free(disk);
}

/* The folder is opened for each task, so that it may be deleted under a running daemon. */
static void run_task(void *context) {
    struct task *task = context;
    int folder = folder_open(task->disk->path);
    if (folder < 0 && errno == ENOENT && task->writes && folder_create(task->disk->path))
        folder = folder_open(task->disk->path);
    task->failure = folder < 0 && task->writes ? errno : 0;
    task->work(task, folder);
    if (folder >= 0)
        close(folder);
}

static void note_failure(struct disk *disk, int failure) {
    disk->stats.write_failures++;
    if (failure != disk->logged_failure)
        log_warning("cannot write to the cache in %s: %s; new kernels stay in memory only",
                    disk->path, strerror(failure));
    disk->logged_failure = failure;
}

static void end_task(void *context) {
    struct task *task = context;
    struct disk *disk = task->disk;
    if (task->failure)
        note_failure(disk, task->failure);
    if (task->finish)
        task->finish(task);
    if (task->done)
        task->done(task->context);
    DL_DELETE(disk->tasks, task);
    free(task);
    if (disk->tasks)
        background_run(disk->loop, run_task, end_task, disk->tasks);
    else if (disk->stopping)
        free_disk(disk);
}

static void enqueue(struct disk *disk, struct task settings) {
    struct task *task = xcalloc(1, sizeof *task);
    *task = settings;
    task->disk = disk;
    task->max_bytes = *disk->max_bytes;
    DL_APPEND(disk->tasks, task);
    if (disk->tasks == task)
        background_run(disk->loop, run_task, end_task, task);
}

static void sweep(struct task *task, int folder) {
    struct disk_stats *left = &task->swept;
    size_t count;
    struct folder_entry *entries = folder_scan(folder, &count);
    for (size_t i = 0; i < count; i++)
        left->bytes += entries[i].bytes;
    uint64_t goal = task->max_bytes;
    if (left->bytes > goal)
        goal -= goal / SWEEP_FRACTION;
    for (size_t i = count; i-- && left->bytes > goal && folder_remove(folder, &entries[i].key);) {
        left->bytes -= entries[i].bytes;
        left->evictions++;
    }
    left->entries = count - left->evictions;
    free(entries);
    folder_tidy(folder);
}

static void finish_sweep(struct task *task) {
    struct disk *disk = task->disk;
    disk->stats.bytes = task->swept.bytes;
    disk->stats.entries = task->swept.entries;
    disk->stats.evictions += task->swept.evictions;
    disk->written_since_sweep = 0;
    disk->sweep_queued = false;
}

void disk_sweep(struct disk *disk, background_step *done, void *context) {
    disk->sweep_queued = true;
    enqueue(disk,
            (struct task){.work = sweep, .finish = finish_sweep, .done = done, .context = context});
}

static void store(struct task *task, int folder) {
    const struct kernel *kernel = task->kernel;
    if (folder < 0 || kernel->encoded.size > min_u64(task->max_bytes, ENTRY_MAX_BYTES) ||
        (!task->replace && folder_touch(folder, &kernel->key)))
        return;
    task->stored = folder_store(folder, kernel, &task->replaced);
    task->failure = task->stored ? 0 : errno;
}

static void finish_store(struct task *task) {
    struct disk *disk = task->disk;
    if (task->stored) {
        uint64_t replaced = task->replaced < 0 ? 0 : (uint64_t)task->replaced;
        disk->stats.bytes += task->kernel->encoded.size - min_u64(replaced, disk->stats.bytes);
        disk->stats.entries += task->replaced < 0;
        disk->written_since_sweep += task->kernel->encoded.size;
        if (!disk->sweep_queued && (disk->stats.bytes > task->max_bytes ||
                                    disk->written_since_sweep > task->max_bytes / SWEEP_FRACTION))
            disk_sweep(disk, NULL, NULL);
    }
    kernel_release(task->kernel);
}

void disk_store(struct disk *disk, struct kernel *kernel, bool replace, background_step *done,
                void *context) {
    enqueue(disk, (struct task){.work = store,
                                .finish = finish_store,
                                .writes = true,
                                .kernel = kernel_retain(kernel),
                                .replace = replace,
                                .done = done,
                                .context = context});
}

static void save_uses(struct task *task, int folder) {
    /* Hits in memory keep an entry young on disk too. */
    for (size_t i = 0; i < task->uses.count; i++)
        folder_touch(folder, &task->uses.items[i].key);
    uses_add(&task->disk->unsaved, task->uses.items, task->uses.count);
    uses_free(&task->uses);
    if (!uses_save(folder, &task->disk->unsaved) && folder >= 0)
        task->failure = errno;
}

void disk_save_uses(struct disk *disk, struct uses uses) {
    if (uses.count)
        enqueue(disk, (struct task){.work = save_uses, .writes = true, .uses = uses});
}

static void visit(struct task *task, int folder) {
    task->visit(task->context, folder, &task->disk->unsaved);
}

void disk_visit(struct disk *disk, disk_work *work, background_step *done, void *context) {
    enqueue(disk, (struct task){.work = visit, .visit = work, .done = done, .context = context});
}

struct load {
    struct disk *disk;
    struct digest name;
    struct kernel *kernel;
    bool damaged;
    kernel_loaded *done;
    void *context;
};

static void run_load(void *context) {
    struct load *load = context;
    int folder = folder_open(load->disk->path);
    if (folder < 0)
        return;
    if ((load->kernel = folder_load(folder, &load->name)))
        folder_touch(folder, &load->kernel->key);
    else
        load->damaged = errno == EBADMSG;
    close(folder);
}

static void end_load(void *context) {
    struct load *load = context;
    load->disk->stats.damaged += load->damaged;
    load->done(load->context, load->kernel);
    free(load);
}

void disk_load(struct disk *disk, const struct digest *name, kernel_loaded *done, void *context) {
    struct load *load = xcalloc(1, sizeof *load);
    *load = (struct load){.disk = disk, .name = *name, .done = done, .context = context};
    background_run(disk->loop, run_load, end_load, load);
}

struct top_specs {
    char *path;
    size_t count;
    cJSON *specs;
    void (*done)(void *context, cJSON *specs);
    void *context;
};

static void run_top_specs(void *context) {
    struct top_specs *top = context;
    int folder = folder_open(top->path);
    top->specs = uses_top_specs(folder, top->count);
    if (folder >= 0)
        close(folder);
}

static void end_top_specs(void *context) {
    struct top_specs *top = context;
    top->done(top->context, top->specs);
    free(top->path);
    free(top);
}

void disk_load_top_specs(struct disk *disk, size_t count, void (*done)(void *context, cJSON *specs),
                         void *context) {
    struct top_specs *top = xcalloc(1, sizeof *top);
    *top = (struct top_specs){xstrdup(disk->path), count, .done = done, .context = context};
    background_run(disk->loop, run_top_specs, end_top_specs, top);
}

struct disk *disk_start(uv_loop_t *loop, const char *path, const uint64_t *max_bytes) {
    struct disk *disk = xcalloc(1, sizeof *disk);
    *disk = (struct disk){.loop = loop, .path = xstrdup(path), .max_bytes = max_bytes};
    disk_sweep(disk, NULL, NULL);
    return disk;
}

void disk_stop(struct disk *disk) {
    disk->stopping = true;
    if (!disk->tasks)
        free_disk(disk);
}

const struct disk_stats *disk_stats(const struct disk *disk) {
    return &disk->stats;
}
