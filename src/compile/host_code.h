/* NVRTC refuses host code, and people's files have main() beside their kernels. This cuts out what
 * NVRTC's errors point at, unless it is meant for the device. Line numbers stay as they were. */
#pragma once

#include "compile/includes.h"

struct host_code {
    struct strings names;   /* of what was cut */
    struct strings reasons; /* for each, the error that it had if NVRTC did not call it host code */
};

/* Changes the texts in `includes`, and returns whether it did. It cuts what the log calls host
 * code or, with `unclear`, what has other errors, as `std::vector<int> load() {…}` does. */
bool host_code_cut(struct host_code *cut, struct includes *includes, const struct spec *spec,
                   const char *log, bool unclear, struct arena *arena);

/* Adds to a message that names something which was cut. */
void host_code_explain(const struct host_code *cut, struct arena *arena, struct error *error);

/* The log with a list of what was cut. */
const char *host_code_note(const struct host_code *cut, const char *log, struct arena *arena);
