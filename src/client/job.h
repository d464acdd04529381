/* A job as the caller describes it: JSON with a {"var": NAME} wherever a value goes. */
#pragma once

#include "client/client.h"

enum direction { DIRECTION_IN = 1, DIRECTION_OUT = 2 };

struct kjit_value {
    kjit_value *prev, *next;
    kjit_job *step;
    char *name; /* on the wire: the step's prefix, then the name of its var */
    enum { FORM_UNSET, FORM_READY, FORM_ARRAY, FORM_VIEW, FORM_JSON } form;
    struct value wire;    /* for an array or a view, filled in for each run */
    struct bytes text;    /* the text, the list, the buffer's handle or the JSON */
    struct bytes encoded; /* `wire` as in a frame, until it is set again; never for an array */
    kjit_array array;
    enum direction direction;
    uint64_t size;
    struct place host; /* where the array lies, if in host memory */
};

struct kjit_job {
    kjit_client *client;
    cJSON *tree;
    kjit_job *root; /* itself, unless it is a step */
    kjit_job *prev, *next;
    char prefix[24];

    /* The rest is the root's. */
    kjit_job *steps;
    kjit_value *values;
    struct bytes text; /* empty when the description has changed */
    size_t text_estimate;
    char prepared[KJIT_HANDLE_SIZE];
    uint64_t room_bytes; /* what its large outputs took last time */
    uint64_t room_forms; /* its load's `forms` then, or 0 if the description has changed */
    struct error mistake;
};

/* The name in a {"var": NAME}, unless that is a table whose keys are the caller's own. */
const char *job_var_name(const cJSON *node);
kjit_value *job_find_value(const kjit_job *step, const char *name);

/* Writes the job's JSON. `put` writes each value but those that were given as JSON. */
typedef void value_printer(struct bytes *out, const kjit_value *value);
bool job_print(const kjit_job *job, value_printer *put, struct bytes *out);
/* Makes `job->text` current. */
bool job_update_text(kjit_job *job);
