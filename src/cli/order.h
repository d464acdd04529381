/* A job as the command line gives it: an operand, its values and options, and the files they name.
 */
#pragma once

#include "cli/cli.h"

/* An array that the command holds itself, or an output that it saves. */
struct attachment {
    struct attachment *next;
    const char *var;  /* its var in the job, or NULL */
    const char *out;  /* its name as an output, or NULL */
    const char *save; /* the file that it goes to, or NULL */
    kjit_array array; /* a file's contents */
};

struct order {
    cJSON *tree;
    const char *base; /* the job's file, which its paths start from; or NULL */
    struct attachment *attachments;
    kjit_job *job;
};

/* Reads a template's name, a .cu file or a JSON file, whose top level need not be a job. */
bool order_open(struct cli *cli, const char *operand, struct order *order);
bool order_apply_options(struct cli *cli, cJSON *job);
/* Gives each {"npy": FILE} its type and shape in the file's place. */
bool order_describe_files(struct cli *cli, const struct order *order, cJSON *node);

/* The whole command line as one job, on a connection. Free the order even if this fails. */
bool order_read(struct cli *cli, struct order *order);
void order_free(struct order *order);

/* Calls kjit_job_call(). NULL on failure. */
cJSON *order_call(struct cli *cli, const struct order *order, const char *method);

/* The member `key`, which is made an object or a list if it is not one. */
cJSON *member_container(cJSON *object, const char *key, bool list);
/* Takes `value` over. False if it is NULL. */
bool member_set(cJSON *object, const char *key, cJSON *value);
