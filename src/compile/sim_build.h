/* Builds a kernel for the sim device with the host's C++ compiler: $CXX, else g++. */
#pragma once

#include "job/kernel.h"

/* What NVRTC has accepted. sim brings CUDA's built-ins, and takes standard headers from the host.
 */
struct sim_unit {
    const char *text;                 /* defines, prelude and source, without the probes */
    const struct named_text *headers; /* the user's: inline, or files under their absolute paths */
    size_t header_count;
    const char *toolkit_include; /* the folder that holds cuda_fp16.h */
};

/* Reads the kernel's spec (entry, options, include_dirs), params, cluster and ptx, and sets either
 * its host_code or its sim_refusal, in `arena`. False when the fault is the machine's and not the
 * source's, as with no compiler or a full disk: such a result must not be cached. */
bool sim_build(const struct sim_unit *unit, struct kernel *kernel, struct arena *arena,
               struct error *error);
