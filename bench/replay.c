/* libkjit's contestant for interfaces.py. It repeats what case.json describes, on the arrays in
 * NAME.bin, and leaves the answer in a file for that script to check. */
#include "contest.h"

#include "base/public_array.h"

struct state {
    kjit_client *client;
    cJSON *described;
    kjit_job *job;
    kjit_result *result;
    char buffer[KJIT_HANDLE_SIZE];
    kjit_array written, read;
};

static size_t size_of(const kjit_array *array) {
    size_t size = kjit_type_size(array->type);
    for (uint32_t i = 0; i < array->rank; i++)
        size *= array->shape[i];
    return size;
}

static void answer(const void *data, size_t size) {
    if (!file_replace("answer", data, size))
        err(1, "answer");
}

static void read_case(struct state *state, const struct terms *terms) {
    (void)terms;
    state->described = cJSON_Parse(read_whole("case.json"));
}

static kjit_array load_array(const cJSON *form) {
    kjit_array array;
    struct error error = {0};
    if (!array_from_json(form, &array, &error))
        errx(1, "%s", error.message);
    array.data = read_whole(xasprintf("%s.bin", form->string));
    return array;
}

static void set_up_job(struct state *state, const struct terms *terms) {
    read_case(state, terms);
    state->job = kjit_job_json(state->client, json_get(state->described, "job")->valuestring);
    const cJSON *form;
    cJSON_ArrayForEach (form, json_get(state->described, "arrays"))
        kjit_set_input(kjit_arg(state->job, form->string), load_array(form));
}

static void run_job(struct state *state, const struct terms *terms) {
    (void)terms;
    kjit_result_free(state->result);
    must_succeed(state->client, kjit_run(state->job, &state->result));
}

static void answer_output(struct state *state, const struct terms *terms) {
    (void)terms;
    const kjit_array *output = kjit_result_output_at(state->result, 0, NULL);
    answer(output->data, size_of(output));
}

static void set_up_buffer(struct state *state, const struct terms *terms) {
    read_case(state, terms);
    state->read = state->written = load_array(json_get(state->described, "arrays")->child);
    state->read.data = xcalloc(1, size_of(&state->read));
    must_succeed(state->client,
                 kjit_buffer_create(state->client, state->read, NULL, state->buffer));
}

static void run_buffer(struct state *state, const struct terms *terms) {
    (void)terms;
    must_succeed(state->client, kjit_buffer_write(state->client, state->buffer, 0, state->written));
    must_succeed(state->client, kjit_buffer_read(state->client, state->buffer, 0, state->read));
}

static void answer_buffer(struct state *state, const struct terms *terms) {
    (void)terms;
    answer(state->read.data, size_of(&state->read));
}

/* A method, and then the one that undoes it, given the member of the result that names it. */
static void run_method(struct state *state, const struct terms *terms) {
    (void)terms;
    const char *method = json_get(state->described, "method")->valuestring,
               *params = json_get(state->described, "params")->valuestring,
               *undo = cJSON_GetStringValue(json_get(state->described, "undo"));
    kjit_result_free(state->result);
    must_succeed(state->client, kjit_call(state->client, method, params, &state->result));
    if (!undo)
        return;
    const char *reply = kjit_result_json(state->result);
    char *handle = xasprintf("%.*s}", (int)strcspn(reply, ",}"), reply);
    must_succeed(state->client, kjit_call(state->client, undo, handle, NULL));
    free(handle);
}

static void answer_reply(struct state *state, const struct terms *terms) {
    (void)terms;
    answer(kjit_result_json(state->result), strlen(kjit_result_json(state->result)));
}

static const struct workload workloads[] = {
    {"job", set_up_job, run_job, answer_output},
    {"buffer", set_up_buffer, run_buffer, answer_buffer},
    {"method", read_case, run_method, answer_reply},
};

int main(void) {
    struct state state = {.client = connect_client()};
    serve(workloads, COUNT_OF(workloads), &state);
    kjit_close(state.client);
    return 0;
}
