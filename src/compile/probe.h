/* Learns types from the compiler, through the names that headers/probe.cuh makes for them. */
#pragma once

#include "job/kernel.h"

void probe_put_header(struct bytes *out);

/* Name expressions, whose lowered names the functions below read. */
const char *probe_for_signature(const char *entry, struct arena *arena);
const char *probe_for_variable(const char *name, struct arena *arena);

/* Sets all of each param but its offset. */
void probe_read_signature(const char *lowered, struct kernel *kernel, struct arena *arena);
/* Sets the variable's type, and returns false if it is const. */
bool probe_read_variable(const char *lowered, struct variable *variable, struct arena *arena);

/* A symbol as the source would spell it. */
const char *source_spelling(const char *symbol, struct arena *arena);
