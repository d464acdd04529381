/* A client's last few jobs by their text, so that sending one again costs no parse. */
#pragma once

#include "job/job.h"

#define MEMO_JOBS 8
#define MEMO_BYTES MIB /* of all their texts */

/* Zero-initialised it is empty. */
struct job_memo {
    struct remembered_job {
        struct bytes text;
        struct job *job;
    } entries[MEMO_JOBS];
    size_t next, bytes;
};

/* A new reference to a job that nobody else is using, with its kernels still to be found; or NULL.
 */
struct job *job_memo_recall(struct job_memo *memo, struct blob text,
                            const struct template_set *templates);
void job_memo_keep(struct job_memo *memo, struct blob text, struct job *job);
void job_memo_free(struct job_memo *memo);
