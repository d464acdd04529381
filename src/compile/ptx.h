/* Reads what a kernel uses from its module's PTX and from ptxas's report. */
#pragma once

#include "compile/strings.h"
#include "job/kernel.h"

/* From the kernel's spec, symbol and ptx: sets its variables (with no types yet), launch bounds,
 * flags and warnings. Only code that the entry can reach counts. */
void ptx_describe(struct kernel *kernel, struct arena *arena);

/* The symbols of the module's kernels. */
struct strings ptx_entries(const char *ptx, struct arena *arena);

/* Sets registers and memory from what `ptxas -v` wrote in the log. False if it is not there. */
bool ptxas_read_report(const char *log, struct kernel *kernel, struct arena *arena);

/* Sets the params' offsets and param_bytes from the cubin, which alone has them for structs that
 * are aligned to more than 16 bytes. False if it disagrees with the params' count or sizes. */
bool cubin_place_params(struct kernel *kernel, struct arena *arena);
