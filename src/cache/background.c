#include "cache/background.h"

#include "base/memory.h"

#include <stdlib.h>

struct background {
    uv_work_t request;
    background_step *work, *done;
};

static void on_thread(uv_work_t *request) {
    CONTAINER_OF(request, struct background, request)->work(request->data);
}

static void on_loop(uv_work_t *request, int status) {
    (void)status;
    struct background *background = CONTAINER_OF(request, struct background, request);
    if (background->done)
        background->done(request->data);
    free(background);
}

void background_run(uv_loop_t *loop, background_step *work, background_step *done, void *context) {
    struct background *background = xcalloc(1, sizeof *background);
    *background = (struct background){.request.data = context, .work = work, .done = done};
    uv_queue_work(loop, &background->request, on_thread, on_loop);
}
