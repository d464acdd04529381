/* What the fuzz targets share. A target aborts when a property that it checks does not hold. */
#pragma once

#include "server/rpc.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Parses a message and expands its templates. Every refusal must be a well-formed reply. */
void fuzz_message(struct message *message);

/* Expands a job of templates for an H100. Other jobs need a compiler or a daemon's buffers. */
void fuzz_expand(struct run *run, struct error *error);
