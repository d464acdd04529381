/* What the pool and a worker say to each other. Both are the same executable. */
#pragma once

#include "compile/pool.h"

#define WORKER_FD 3

enum message_kind {
    MESSAGE_HELLO = 1, /* struct compiler_info */
    MESSAGE_TASK,      /* struct task_head, the scratch folder and its NUL, the spec's JSON */
    MESSAGE_KERNEL,    /* an entry */
    MESSAGE_ERROR,     /* struct error, then its log */
};

struct message_head {
    uint64_t kind, size;
};

struct task_head {
    struct target target;
    bool crashed_before;
};
