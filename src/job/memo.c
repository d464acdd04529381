#include "job/memo.h"

#include <string.h>

static struct remembered_job *find(struct job_memo *memo, const char *text, size_t size) {
    for (struct remembered_job *entry = memo->entries; entry < memo->entries + MEMO_JOBS; entry++)
        if (entry->job && entry->text.size == size && memcmp(entry->text.data, text, size) == 0)
            return entry;
    return NULL;
}

static void forget(struct remembered_job *entry) {
    job_release(entry->job);
    entry->job = NULL;
    bytes_free(&entry->text);
}

struct job *job_from_text(struct job_memo *memo, const char *text, size_t size,
                          const struct job_setting *setting, struct error *error) {
    struct remembered_job *entry = memo ? find(memo, text, size) : NULL;
    if (entry && entry->job->references == 1 && entry->job->templates == setting->templates) {
        job_release_kernels(entry->job);
        return job_retain(entry->job);
    }
    cJSON *tree = json_parse(text, size, JSON_PACK_NUMBERS, error);
    struct job *job = tree ? job_parse(tree, setting, error) : NULL;
    /* A tuned job is rewritten once its winner is known. */
    if (job && memo && !job->tuned) {
        entry = entry ? entry : &memo->entries[memo->next++ % MEMO_JOBS];
        forget(entry);
        bytes_append(&entry->text, text, size);
        entry->job = job_retain(job);
    }
    return job;
}

void job_memo_free(struct job_memo *memo) {
    for (size_t i = 0; i < MEMO_JOBS; i++)
        forget(&memo->entries[i]);
}
