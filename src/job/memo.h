/* A client's last few jobs by their text, so that sending one again costs no parse. */
#pragma once

#include "job/job.h"

#define MEMO_JOBS 8

/* Zero-initialised it is empty. */
struct job_memo {
    struct remembered_job {
        struct bytes text;
        struct job *job;
    } entries[MEMO_JOBS];
    size_t next;
};

/* Gives a job that nobody else is using, with its kernels still to be found. `memo` may be NULL. */
struct job *job_from_text(struct job_memo *memo, const char *text, size_t size,
                          const struct job_setting *setting, struct error *error);
void job_memo_free(struct job_memo *memo);
