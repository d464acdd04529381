/* What a job in a file may say that one on the socket may not. */
#pragma once

#include "base/json.h"

/* In a job, its steps or a list of jobs: replaces `source_file` with `source` and `source_name`,
 * and makes `include_dirs` absolute, both relative to the file `base`. */
bool job_inline_sources(cJSON *job, const char *base, struct error *error);
