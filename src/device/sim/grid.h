/* Runs launches on the calling thread: blocks in index order, and a block's threads as fibers. */
#pragma once

#include "device/sim/module.h"

extern const struct kjit_sim_host grid_host;

/* Once for the process, before any launch: turns a kernel's signals into faults. */
void grid_catch_signals(void);

/* False after a fault, which ends the thread's use for launches. */
bool grid_run(const struct device_op *launch, struct error *error);
