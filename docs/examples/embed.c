/* cc embed.c $(pkg-config --cflags --libs kjit) */
#include <kjit.h>
#include <stdio.h>

static const char source[] = "__global__ void scale(T* x, T factor) { x[threadIdx.x] *= factor; }";

int main(void) {
    float x[4] = {1, 2, 3, 4};
    kjit_client *client;
    kjit_connect(NULL, &client); /* if this fails, so does the run */

    kjit_job *job = kjit_job_source(client, source, "scale");
    kjit_job_type(job, KJIT_F32);
    kjit_job_dims(job, "grid", 1, 1, 1);
    kjit_job_dims(job, "block", 4, 1, 1);
    kjit_set_inout(kjit_arg_at(job, 0), kjit_vector(KJIT_F32, x, 4));
    kjit_set_float(kjit_arg_at(job, 1), 2.5);

    kjit_status status = kjit_run(job, NULL);
    if (status == KJIT_OK)
        printf("%g %g %g %g\n", x[0], x[1], x[2], x[3]);
    else
        fprintf(stderr, "%s\n%s", kjit_last_error(client)->message, kjit_last_error(client)->log);

    kjit_job_free(job);
    kjit_close(client);
    return status != KJIT_OK;
}
