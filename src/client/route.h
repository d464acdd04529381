/* Checks a job's values, and chooses how each array travels. */
#pragma once

#include "client/job.h"

struct load {
    uint32_t value_count;
    uint64_t staged_bytes, input_bytes;
    uint64_t room_bytes; /* of the large outputs with NULL data */
    uint64_t forms;      /* a hash of the arrays' types and shapes */
    bool delivers;       /* an output goes to ordinary memory */
};

bool job_check(const kjit_job *job);
/* Checks the job and each value, before anything is copied or sent. */
bool job_weigh(kjit_job *job, struct load *load);

/* Gives the request the stage that the load needs, if any. */
bool job_take_stage(kjit_job *job, const struct load *load, kjit_result *request);

/* Fills in each array's form on the wire, and copies large inputs to the stage; with none, they
 * keep only their type and shape. The `receiver`, if any, will write the outputs to their arrays.
 */
void job_route(kjit_job *job, struct host *stage, kjit_result *receiver);
