/* Turns NVRTC's log into what a user should be told. */
#pragma once

#include "compile/token.h"
#include "compile/toolkit.h"

/* The next line of a log that reports an error; its size is 0 if there is none. */
struct token diagnose_next_error(const char **cursor);

/* The log without ptxas's report and the lines about kjit's own doings. */
const char *diagnose_clean_log(const char *log, struct arena *arena);

/* The header that declares a name which the log calls undefined, and that is not in `included`;
 * or NULL. These are headers that nvcc's users get without asking. */
const char *diagnose_missing_header(const char *log, const struct strings *included);

/* True if the source is sound, and only the name expressions are not. */
bool diagnose_blames_entry(const char *log);

/* Each fills the error and returns false. `entries` are the symbols of the kernels that the source
 * instantiates by itself, and `texts` the source and its headers. */
bool diagnose_source(const struct nvrtc_output *output, const struct spec *spec,
                     struct arena *arena, struct error *error);
bool diagnose_entry(const char *log, const struct spec *spec, const struct strings *entries,
                    const struct strings *texts, struct arena *arena, struct error *error);
