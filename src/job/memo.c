#include "job/memo.h"

#include <string.h>

static struct remembered_job *find(struct job_memo *memo, struct blob text) {
    for (struct remembered_job *entry = memo->entries; entry < memo->entries + MEMO_JOBS; entry++)
        if (entry->job && entry->text.size == text.size &&
            memcmp(entry->text.data, text.data, text.size) == 0)
            return entry;
    return NULL;
}

static void forget(struct job_memo *memo, struct remembered_job *entry) {
    job_release(entry->job);
    entry->job = NULL;
    memo->bytes -= entry->text.size;
    bytes_free(&entry->text);
}

struct job *job_memo_recall(struct job_memo *memo, struct blob text,
                            const struct template_set *templates) {
    struct remembered_job *entry = find(memo, text);
    if (!entry || entry->job->references != 1 || entry->job->templates != templates)
        return NULL;
    job_release_kernels(entry->job);
    return job_retain(entry->job);
}

void job_memo_keep(struct job_memo *memo, struct blob text, struct job *job) {
    /* A tuned job is rewritten once its winner is known. */
    if (job->tuned || text.size > MEMO_BYTES)
        return;
    struct remembered_job *entry = find(memo, text);
    entry = entry ? entry : &memo->entries[memo->next++ % MEMO_JOBS];
    forget(memo, entry);
    for (size_t oldest = memo->next; memo->bytes + text.size > MEMO_BYTES; oldest++)
        forget(memo, &memo->entries[oldest % MEMO_JOBS]);
    bytes_append(&entry->text, text.data, text.size);
    memo->bytes += text.size;
    entry->job = job_retain(job);
}

void job_memo_free(struct job_memo *memo) {
    for (size_t i = 0; i < MEMO_JOBS; i++)
        forget(memo, &memo->entries[i]);
}
