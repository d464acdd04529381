/* The methods, each defined beside its subject. */
#pragma once

#include "server/session.h"

extern const struct method run_method, prepare_method, release_method, sync_method, compile_method,
    inspect_method, explain_method, warm_method, wait_method, tune_method, buffer_create_method,
    buffer_read_method, buffer_write_method, buffer_free_method, buffer_accept_method,
    buffer_list_method, buffer_export_method, host_map_method, host_unmap_method, info_method,
    stats_method;

const struct method *method_find(const char *name, struct error *error);

/* A kernels_answer whose context is a busy request. */
void method_answer(void *context, struct bytes *result, const struct error *error);

/* jobs.c */
/* Takes a member out of the params, so that the rest is a job. */
const cJSON *request_set_aside(struct request *request, const char *key);
bool job_parse_whole(struct request *request, const struct job_setting *setting);
bool job_parse_kernels(struct request *request, const struct job_setting *setting);
bool job_arrive(struct request *request);
void prepared_release_all(struct session *session);

/* results.c: `run`'s reply */
void run_put_result(const struct request *request, struct bytes *out);
/* All of the result but the outputs and the opening brace. */
void run_put_details(const struct request *request, struct bytes *out);
void run_put_outputs(const struct request *request, struct bytes *out);
void run_put_warnings(const struct request *request, struct bytes *out);
void run_put_array(const struct request *request, const struct placement *placement,
                   struct bytes *out);
void geometry_put_json(struct bytes *out, const struct geometry *geometry);

/* describe.c: the replies of `compile` and `inspect` */
void describe_compiled(const struct request *request, bool ptx, bool cubin, struct bytes *out);
void describe_inspected(const struct request *request, struct bytes *out);

/* status.c */
void stats_count_job(const struct request *request);
cJSON *info_of(const struct server *server);
