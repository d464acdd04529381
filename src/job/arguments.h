/* Values against what the compiler said of a kernel: its parameters and its variables. */
#pragma once

#include "job/launch.h"

/* Converts all but the pointers into launch->params, and settles the arrays that they point to. */
bool arguments_check(struct launch *launch, struct arena *arena, struct error *error);

/* Settles the launch's constants and shared inits as arrays that fit their variables. */
bool variables_check(struct launch *launch, struct arena *arena, struct error *error);

/* The index of a variable that variables_check() has accepted. */
uint32_t variable_index(const struct kernel *kernel, const char *name, bool shared_init);
