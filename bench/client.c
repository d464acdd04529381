/* kjit's contestant: each workload through libkjit, or as JSON lines on a plain socket. */
#include "contest.h"

#include "base/base64.h"
#include "base/json_write.h"

#include <sys/socket.h>
#include <unistd.h>

struct state {
    kjit_client *client;
    kjit_job *job;
    char counters[KJIT_HANDLE_SIZE];
    kjit_value *changing[MOST_STAGES];
    float *x, *y[JOBS_IN_FLIGHT];
    char *source;
    uint32_t salt, salt_total;
    int socket;
    struct bytes line;
    size_t head_size; /* of the part of the line that never changes */
    char reply[4096];
};

static void take_result(struct state *state) {
    kjit_result *result;
    must_succeed(state->client, kjit_poll(state->client, -1, &result));
    kjit_result_free(result);
}

/* Launches on a buffer of counters */

static void create_counters(struct state *state) {
    uint32_t x[COUNTERS];
    start_counters(x);
    kjit_array contents = kjit_vector(KJIT_U32, x, COUNTERS);
    must_succeed(state->client, kjit_buffer_create(state->client, contents, NULL, state->counters));
}

static uint32_t *read_counters(struct state *state, uint32_t *x) {
    kjit_array into = kjit_vector(KJIT_U32, x, COUNTERS);
    must_succeed(state->client, kjit_buffer_read(state->client, state->counters, 0, into));
    return x;
}

static kjit_job *counter_job(struct state *state, const char *source, const char *entry) {
    kjit_job *job = kjit_job_source(state->client, source, entry);
    kjit_job_dims(job, "grid", 1, 1, 1);
    kjit_job_dims(job, "block", COUNTERS, 1, 1);
    kjit_set_buffer(kjit_arg_at(job, 0), state->counters);
    return job;
}

static void set_up_unprepared(struct state *state, const struct terms *terms) {
    (void)terms;
    create_counters(state);
    state->job = counter_job(state, read_whole("basic.cu"), "add");
    kjit_set_int(kjit_arg_at(state->job, 1), 1);
}

static void set_up_launch(struct state *state, const struct terms *terms) {
    set_up_unprepared(state, terms);
    must_succeed(state->client, kjit_prepare(state->job));
}

static void set_up_repeat(struct state *state, const struct terms *terms) {
    set_up_unprepared(state, terms);
    kjit_job_option(state->job, "repeat", xasprintf("%" PRIu64, terms->count));
    must_succeed(state->client, kjit_prepare(state->job));
}

static void run_once(struct state *state, const struct terms *terms) {
    (void)terms;
    must_succeed(state->client, kjit_run(state->job, NULL));
}

static void run_burst(struct state *state, const struct terms *terms) {
    for (uint64_t i = 0; i < terms->count; i++)
        must_succeed(state->client, kjit_post(state->job));
    must_succeed(state->client, kjit_sync(state->client));
}

static void check_launches(struct state *state, const struct terms *terms) {
    uint32_t x[COUNTERS];
    expect_counters(read_counters(state, x), 1, (uint32_t)(terms->runs * terms->count));
}

static void set_up_frame(struct state *state, const struct terms *terms) {
    create_counters(state);
    state->job = kjit_job_source(state->client, read_whole("frame.cu"), NULL);
    for (unsigned stage = 0; stage < terms->size; stage++) {
        kjit_job *step = counter_job(state, NULL, xasprintf("stage%u", FIRST_STAGE + stage));
        state->changing[stage] = kjit_arg_at(kjit_job_append(state->job, step), 1);
    }
    must_succeed(state->client, kjit_prepare(state->job));
}

static void run_frame(struct state *state, const struct terms *terms) {
    for (unsigned stage = 0; stage < terms->size; stage++)
        kjit_set_uint(state->changing[stage], terms->runs + stage);
    run_once(state, terms);
}

static void check_frames(struct state *state, const struct terms *terms) {
    uint32_t x[COUNTERS];
    expect_frames(read_counters(state, x), terms);
}

/* Kernels that no cache holds */

static void set_up_new(struct state *state, const char *file) {
    create_counters(state);
    state->source = read_whole(file);
    state->salt = (uint32_t)clock_ns();
    state->salt_total = 0;
}

static void set_up_new_plain(struct state *state, const struct terms *terms) {
    (void)terms;
    set_up_new(state, "new_plain.cu");
}

static void set_up_new_cub(struct state *state, const struct terms *terms) {
    (void)terms;
    set_up_new(state, "new_cub.cu");
}

static void run_new(struct state *state, const struct terms *terms) {
    for (uint64_t i = 0; i < terms->count; i++) {
        state->salt_total += ++state->salt;
        char *source =
            xasprintf("%s__device__ unsigned salt() { return %uu; }\n", state->source, state->salt);
        kjit_job *job = counter_job(state, source, "salted");
        must_succeed(state->client, kjit_submit(job, i));
        kjit_job_free(job);
        free(source);
    }
    for (uint64_t i = 0; i < terms->count; i++)
        take_result(state);
}

static void check_new(struct state *state, const struct terms *terms) {
    (void)terms;
    uint32_t x[COUNTERS];
    expect_counters(read_counters(state, x), 1, state->salt_total);
}

/* Arrays in and out */

static float *allocate(struct state *state, uint64_t size, bool pinned) {
    float *array = pinned ? kjit_host_alloc(state->client, size * sizeof *array)
                          : malloc(size * sizeof *array);
    if (!array)
        errx(1, "no memory for %" PRIu64 " elements", size);
    return memset(array, 0xff, size * sizeof *array);
}

static void create_arrays(struct state *state, const struct terms *terms, bool pinned) {
    fill_input(state->x = allocate(state, terms->size, pinned), terms->size);
    for (unsigned i = 0; i < JOBS_IN_FLIGHT; i++)
        state->y[i] = allocate(state, terms->size, pinned);
}

static void set_up_affine(struct state *state, const struct terms *terms, bool pinned) {
    create_arrays(state, terms, pinned);
    kjit_job *job = state->job = kjit_job_source(state->client, read_whole("basic.cu"), "affine");
    kjit_job_dims(job, "threads", terms->size, 1, 1);
    kjit_job_dims(job, "block", affine_block(terms), 1, 1);
    kjit_set_input(kjit_arg_at(job, 0), kjit_vector(KJIT_F32, state->x, terms->size));
    state->changing[0] = kjit_arg_at(job, 1);
    kjit_set_output(state->changing[0], kjit_vector(KJIT_F32, state->y[0], terms->size));
    must_succeed(state->client, kjit_prepare(job));
}

static void set_up_ordinary(struct state *state, const struct terms *terms) {
    set_up_affine(state, terms, false);
}

static void set_up_pinned(struct state *state, const struct terms *terms) {
    set_up_affine(state, terms, true);
}

static void run_round_trip(struct state *state, const struct terms *terms) {
    state->x[0] = (float)terms->runs;
    run_once(state, terms);
}

static void run_stream(struct state *state, const struct terms *terms) {
    for (uint64_t i = 0; i < terms->count + JOBS_IN_FLIGHT; i++) {
        if (i >= JOBS_IN_FLIGHT)
            take_result(state);
        if (i >= terms->count)
            continue;
        float *y = state->y[i % JOBS_IN_FLIGHT];
        kjit_set_output(state->changing[0], kjit_vector(KJIT_F32, y, terms->size));
        must_succeed(state->client, kjit_submit(state->job, i));
    }
}

static void check_affine(struct state *state, const struct terms *terms) {
    for (uint64_t i = 0; i < min_u64(terms->count, JOBS_IN_FLIGHT); i++)
        expect_affine(state->x, state->y[i], terms->size);
}

/* The same as JSON lines, with encoding and decoding in the time */

/* Sends the line, and returns the string that follows `opening` in the reply. */
static const char *exchange(struct state *state, const char *opening) {
    if (!fd_write_all(state->socket, state->line.data, state->line.size))
        err(1, "write");
    size_t size = 0;
    do {
        ssize_t got = read(state->socket, state->reply + size, sizeof state->reply - 1 - size);
        if (got <= 0)
            errx(1, "no whole reply");
        size += (size_t)got;
    } while (state->reply[size - 1] != '\n');
    state->reply[size] = '\0';
    char *value = strstr(state->reply, opening);
    if (!value)
        errx(1, "%s", state->reply);
    value += strlen(opening);
    *strchrnul(value, '"') = '\0';
    return value;
}

static void begin_line(struct state *state, const char *method) {
    bytes_truncate(&state->line, 0);
    bytes_printf(&state->line, "{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"%s\",\"params\":{",
                 method);
}

static void set_up_json(struct state *state, const struct terms *terms) {
    struct sockaddr_un address;
    state->socket = socket(AF_UNIX, SOCK_STREAM, 0);
    if (!socket_address(NULL, &address, &(struct error){0}) ||
        connect(state->socket, (struct sockaddr *)&address, sizeof address) != 0)
        err(1, "connect");
    create_arrays(state, terms, false);
    begin_line(state, "prepare");
    bytes_put(&state->line, "\"source\":");
    json_put_string(&state->line, read_whole("basic.cu"));
    bytes_printf(&state->line,
                 ",\"entry\":\"affine\",\"grid\":1,\"block\":%u,\"encoding\":\"base64\","
                 "\"args\":[{\"var\":\"x\"},{\"count\":%u,\"out\":\"y\"}]}}\n",
                 affine_block(terms), affine_block(terms));
    const char *job = exchange(state, "\"job\":\"");
    begin_line(state, "run");
    bytes_printf(&state->line, "\"job\":\"%s\",\"vars\":{\"x\":{\"base64\":\"", job);
    state->head_size = state->line.size;
}

static void run_json(struct state *state, const struct terms *terms) {
    float decoded[sizeof state->reply / sizeof(float)];
    size_t size = terms->size * sizeof(float), got;
    state->x[0] = (float)terms->runs;
    bytes_truncate(&state->line, state->head_size);
    base64_put(&state->line, state->x, size);
    bytes_put(&state->line, "\"}}}}\n");
    const char *text = exchange(state, "\"base64\":\"");
    if (!base64_decode(text, strlen(text), decoded, &got) || got != size)
        errx(1, "not %zu bytes: %s", size, text);
    memcpy(state->y[0], decoded, size);
}

static const struct workload workloads[] = {
    {"launch", set_up_launch, run_once, check_launches},
    {"unprepared", set_up_unprepared, run_once, check_launches},
    {"burst", set_up_launch, run_burst, check_launches},
    {"repeat", set_up_repeat, run_once, check_launches},
    {"frame", set_up_frame, run_frame, check_frames},
    {"new_plain", set_up_new_plain, run_new, check_new},
    {"new_cub", set_up_new_cub, run_new, check_new},
    {"round_trip", set_up_ordinary, run_round_trip, check_affine},
    {"json", set_up_json, run_json, check_affine},
    {"stream_pinned", set_up_pinned, run_stream, check_affine},
    {"stream_ordinary", set_up_ordinary, run_stream, check_affine},
};

int main(void) {
    struct state state = {.client = connect_client()};
    serve(workloads, COUNT_OF(workloads), &state);
    kjit_close(state.client);
    return 0;
}
