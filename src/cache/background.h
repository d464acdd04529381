/* Work that may block, moved off the loop. */
#pragma once

#include <uv.h>

typedef void background_step(void *context);

/* Runs `work` on libuv's thread pool, then `done`, which may be NULL, on the loop. */
void background_run(uv_loop_t *loop, background_step *work, background_step *done, void *context);
