/* libkjit against the daemon at $KJIT_SOCKET. test_library.py runs it, one test at a time. */
#include <kjit.h>

#include <dirent.h>
#include <poll.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

/* One kernel serves nearly every test, so that there is one compile. */
static const char source[] =
    "__constant__ int bias[1];\n"
    "__global__ void affine(const int* x, int* y, int factor, int count) {\n"
    "    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += blockDim.x * "
    "gridDim.x)\n"
    "        y[i] += x[i] * factor + bias[0];\n"
    "}";

#define UNUSED __attribute__((unused))

enum { X, Y, FACTOR, COUNT };

static kjit_client *client;

#define assert_ok(call)                                                                            \
    do {                                                                                           \
        if ((call) != KJIT_OK)                                                                     \
            fail_msg("%s: %s", #call, kjit_last_error(client)->message);                           \
    } while (0)

static void assert_error(kjit_status status, kjit_status expected, const char *part) {
    const kjit_error *error = kjit_last_error(client);
    if (status != expected || error->status != expected || !strstr(error->message, part))
        fail_msg("%s: %s", kjit_status_name(status), error->message);
}

static kjit_array ints(const int *data, uint64_t count) {
    return kjit_vector(KJIT_I32, data, count);
}

static int *counting(int *data, int count, int first) {
    for (int i = 0; i < count; i++)
        data[i] = first + i;
    return data;
}

static void assert_multiples(const int *data, int count, int first, int factor) {
    for (int i = 0; i < count; i++)
        if (data[i] != (first + i) * factor)
            fail_msg("element %d of %d is %d", i, count, data[i]);
}

static void set_arrays(kjit_job *job, const int *x, int *y, int count) {
    kjit_set_input(kjit_arg_at(job, X), ints(x, count));
    kjit_set_output(kjit_arg_at(job, Y), ints(y, count));
    kjit_set_int(kjit_arg_at(job, COUNT), count);
}

static kjit_job *affine(const int *x, int *y, int factor, int count) {
    kjit_job *job = kjit_job_source(client, source, "affine");
    kjit_job_dims(job, "grid", 2, 1, 1);
    kjit_job_dims(job, "block", 4, 1, 1);
    kjit_set_int(kjit_arg_at(job, FACTOR), factor);
    set_arrays(job, x, y, count);
    return job;
}

static void run_once(kjit_job *job) {
    assert_ok(kjit_run(job, NULL));
    kjit_job_free(job);
}

static void template_outputs_land_in_the_result_or_the_callers_array(UNUSED void **state) {
    int64_t a[] = {1, 2, (1LL << 60) + 1}, b[] = {4, 5, 1}, sum = 0;
    kjit_job *job = kjit_job_template(client, "dot");
    kjit_set_input(kjit_arg(job, "a"), kjit_vector(KJIT_I64, a, 3));
    kjit_set_input(kjit_arg(job, "b"), kjit_vector(KJIT_I64, b, 3));
    kjit_result *result;
    assert_ok(kjit_run(job, &result));
    b[0] = 5;
    kjit_set_output(kjit_arg(job, "result"), kjit_scalar(KJIT_I64, &sum));
    run_once(job);
    assert_true(sum == (1LL << 60) + 16);

    const char *name;
    const kjit_array *output = kjit_result_output_at(result, 0, &name);
    assert_string_equal(name, "result");
    assert_ptr_equal(output, kjit_result_output(result, "result"));
    assert_true(output->type == KJIT_I64 && output->rank == 0);
    assert_true(*(int64_t *)output->data == (1LL << 60) + 15);
    assert_null(kjit_result_output_at(result, 1, NULL));
    assert_null(kjit_result_output(result, "other"));
    assert_non_null(strstr(kjit_result_json(result), "\"launch\""));
    kjit_result_free(result);
}

static void a_prepared_job_takes_new_values_and_a_new_description(UNUSED void **state) {
    int x[5], y[5];
    kjit_job *job = affine(counting(x, 5, 0), y, 0, 5);
    assert_ok(kjit_prepare(job));
    for (int factor = 1; factor <= 5; factor++) {
        kjit_set_int(kjit_arg_at(job, FACTOR), factor);
        set_arrays(job, counting(x, 5, factor), y, factor);
        assert_ok(kjit_run(job, NULL));
        assert_multiples(y, factor, factor, factor);
    }
    kjit_set_int(kjit_constant(job, "bias"), 5);
    assert_ok(kjit_run(job, NULL));
    assert_multiples(y, 5, 6, 5);
    assert_ok(kjit_prepare(job));
    kjit_set_json(kjit_constant(job, "bias"), "[10]");
    run_once(job);
    assert_multiples(y, 5, 7, 5);
}

static void arrays_of_every_size_go_in_and_out(UNUSED void **state) {
    static const int counts[] = {0, 1, 4096, 4097, 70001, 1200003, 5};
    for (size_t i = 0; i < sizeof counts / sizeof *counts; i++) {
        int count = counts[i], *x = counting(malloc(4 * count + 4), count, 7);
        int *y = counting(malloc(4 * count + 4), count + 1, 7);
        kjit_job *job = affine(x, NULL, 3, count);
        kjit_result *result;
        assert_ok(kjit_run(job, &result));
        const kjit_array *kept = kjit_result_output(result, "1");
        assert_int_equal(kept->shape[0], count);

        kjit_set_inout(kjit_arg_at(job, Y), ints(y, count));
        assert_ok(kjit_run(job, NULL));
        assert_multiples(y, count, 7, 4);
        kjit_set_output(kjit_arg_at(job, Y), ints(y, count));
        kjit_set_int(kjit_arg_at(job, FACTOR), 2);
        run_once(job);
        assert_multiples(y, count, 7, 2);
        assert_int_equal(y[count], 7 + count);
        assert_multiples(kept->data, count, 7, 3);
        kjit_result_free(result);
        free(x);
        free(y);
    }
}

static void a_templates_large_output_needs_no_array(UNUSED void **state) {
    enum { MOST = 400000 }; /* more than this daemon's limit on a reply */
    int *x = counting(malloc(4 * MOST), MOST, 0);
    kjit_job *job = kjit_job_template(client, "reverse");
    static const int counts[] = {MOST, MOST, MOST - 9, 3};
    for (size_t i = 0; i < 4; i++) {
        kjit_set_input(kjit_arg(job, "x"), ints(x, counts[i]));
        assert_ok(kjit_prepare(job));
        kjit_result *result;
        assert_ok(kjit_run(job, &result));
        const kjit_array *y = kjit_result_output(result, "y");
        assert_int_equal(y->shape[0], counts[i]);
        assert_multiples(y->data, counts[i], 1 - counts[i], -1);
        kjit_result_free(result);
    }
    kjit_job_free(job);
    free(x);
}

static long jobs_counted(void) {
    kjit_result *result;
    assert_ok(kjit_call(client, "stats", NULL, &result));
    long count = atol(strstr(kjit_result_json(result), "\"jobs\":") + strlen("\"jobs\":"));
    kjit_result_free(result);
    return count;
}

static void outputs_named_in_json_may_be_of_any_size(UNUSED void **state) {
    enum { MOST = 500001 };
    static const int counts[] = {40000, MOST, 300000, MOST, 3, 300000, 300000, MOST, 3};
    int *x = counting(malloc(4 * MOST), MOST, 1), zero = 0, runs;
    char counter[KJIT_HANDLE_SIZE], json[64];
    assert_ok(kjit_buffer_create(client, ints(&zero, 1), NULL, counter));
    kjit_job *job =
        kjit_job_source(client,
                        "__global__ void twice(const int* x, int* y, int* z, int n, int* runs) {\n"
                        "    for (int i = 0; i < n; i++) y[i] = 2 * x[i], z[i] = 3 * x[i];\n"
                        "    ++*runs;\n"
                        "}",
                        "twice");
    kjit_job_dims(job, "grid", 1, 1, 1);
    kjit_job_dims(job, "block", 1, 1, 1);
    kjit_set_buffer(kjit_arg_at(job, 4), counter);
    long before = jobs_counted();
    for (int i = 0; i < 9; i++) {
        kjit_set_input(kjit_arg_at(job, 0), ints(x, counts[i]));
        for (int out = 0; out < 2; out++) {
            snprintf(json, sizeof json, "{\"count\": %d, \"out\": \"%c\"}", counts[i], "yz"[out]);
            kjit_set_json(kjit_arg_at(job, 1 + out), json);
        }
        kjit_set_int(kjit_arg_at(job, 3), counts[i]);
        kjit_result *result;
        if (i >= 5)
            assert_ok(kjit_submit(job, 0));
        assert_ok(i >= 5 ? kjit_poll(client, -1, &result) : kjit_run(job, &result));
        assert_non_null(strstr(kjit_result_json(result), i ? "\"memory\"" : "\"miss\""));
        assert_int_equal(kjit_result_output(result, "z")->shape[0], counts[i]);
        assert_multiples(kjit_result_output(result, "y")->data, counts[i], 1, 2);
        assert_multiples(kjit_result_output(result, "z")->data, counts[i], 1, 3);
        kjit_result_free(result);
    }
    assert_ok(kjit_buffer_read(client, counter, 0, ints(&runs, 1)));
    assert_true(runs == 9 && jobs_counted() - before == 9);

    kjit_set_input(kjit_arg_at(job, 0), ints(x, MOST));
    kjit_set_json(kjit_arg_at(job, 1), "{\"count\": 40000, \"out\": \"z\"}");
    assert_ok(kjit_submit(job, 0));
    assert_error(kjit_poll(client, -1, NULL), KJIT_INVALID, "two outputs");
    kjit_job_free(job);
    free(x);
}

static void a_failed_post_stops_a_run_that_needs_room(UNUSED void **state) {
    enum { EACH = 100000 };
    char buffer[KJIT_HANDLE_SIZE];
    assert_ok(kjit_buffer_create(client, ints(NULL, EACH), NULL, buffer));
    kjit_job *bad = kjit_job_template(client, "reverse"),
             *good = kjit_job_template(client, "reverse");
    kjit_set_buffer(kjit_arg(bad, "x"), "missing");
    kjit_set_buffer(kjit_arg(good, "x"), buffer);
    assert_ok(kjit_post(bad));
    assert_error(kjit_run(good, NULL), KJIT_NOT_FOUND, "missing");
    run_once(good);
    kjit_job_free(bad);
}

/* Each is too long to parse on the loop, and together they are too long to remember. */
static void long_sources_are_told_apart(UNUSED void **state) {
    for (int run = 0, x = 1, y; run < 9; run++) {
        int factor = 2 + run / 2 % 3;
        char *text;
        assert_true(
            asprintf(&text,
                     "%400000s__global__ void k(const int* x, int* y, int) { *y = *x * %d; }", "",
                     factor) > 0);
        kjit_job *job = kjit_job_source(client, text, "k");
        kjit_job_dims(job, "grid", 1, 1, 1);
        kjit_job_dims(job, "block", 1, 1, 1);
        kjit_set_input(kjit_arg_at(job, X), ints(&x, 1));
        kjit_set_output(kjit_arg_at(job, Y), ints(&y, 1));
        kjit_set_int(kjit_arg_at(job, 2), 0);
        run_once(job);
        assert_int_equal(y, factor * x++);
        free(text);
    }
}

static kjit_status submit_and_poll(kjit_job *job) {
    kjit_status status = kjit_submit(job, 0);
    return status ? status : kjit_poll(client, -1, NULL);
}

/* The daemon allows replies of 1 MiB, and 32 MiB of pinned memory. */
static void a_room_follows_its_job_and_keeps_within_the_limit(UNUSED void **state) {
    void *x = calloc(24, 1 << 20);
    kjit_job *job = kjit_job_template(client, "scan");
    kjit_value *input = kjit_arg(job, "x");
    const kjit_array doubles = kjit_vector(KJIT_F64, x, 1 << 18);
    kjit_set_input(input, doubles);
    assert_ok(submit_and_poll(job));
    kjit_set_input(input, ints(x, 3));
    assert_ok(kjit_run(job, NULL));
    kjit_set_input(input, doubles);
    assert_ok(submit_and_poll(job));
    kjit_set_input(input, ints(x, 1 << 19)); /* as many bytes, and twice the output */
    assert_ok(submit_and_poll(job));

    kjit_set_input(input, ints(NULL, 5 << 20));
    assert_error(kjit_run(job, NULL), KJIT_LIMIT, "reply_bytes");
    kjit_set_input(input, ints(x, 3));
    run_once(job);

    job = affine(x, NULL, 1, 0);
    kjit_set_input(kjit_arg_at(job, X), ints(x, 6 << 20));
    assert_ok(kjit_run(job, NULL));
    kjit_set_input(kjit_arg_at(job, X), ints(x, 3 << 20));
    kjit_set_output(kjit_arg_at(job, Y), ints(NULL, 3 << 20));
    run_once(job);
    free(x);
}

static void long_lists_given_as_args_are_still_separate(UNUSED void **state) {
    char list[2 * 3000 + 2] = "[", *args;
    for (int i = 0; i < 3000; i++)
        memcpy(list + 1 + 2 * i, i < 2999 ? "0," : "0]", 2);
    assert_true(asprintf(&args, "[%s,%s]", list, list) > 0);
    kjit_job *job = kjit_job_source(client, source, "affine");
    kjit_job_option(job, "args", args);
    kjit_job_dims(job, "grid", 1, 1, 1);
    kjit_job_dims(job, "block", 1, 1, 1);
    kjit_set_int(kjit_arg_at(job, FACTOR), 1);
    kjit_set_int(kjit_arg_at(job, COUNT), 1);
    run_once(job);
    free(args);
}

static bool give_up(UNUSED void *context) {
    return true;
}

static kjit_job *spinning_on(const char *device, int *runs, bool endless) {
    kjit_job *job = kjit_job_source(client,
                                    "__global__ void k(int* runs, bool endless) { ++*runs; for "
                                    "(volatile bool on = endless; on;); }",
                                    "k");
    kjit_job_dims(job, "grid", 1, 1, 1);
    kjit_job_dims(job, "block", 1, 1, 1);
    kjit_job_option(job, "device", device);
    kjit_job_option(job, "timeout_ms", endless ? "700" : NULL);
    kjit_set_inout(kjit_arg_at(job, 0), ints(runs, 1));
    kjit_set_bool(kjit_arg_at(job, 1), endless);
    assert_ok(kjit_prepare(job));
    return job;
}

static void a_run_that_is_turned_back_keeps_the_order_across_devices(UNUSED void **state) {
    int *runs = kjit_host_alloc(client, 8);
    kjit_job *first = spinning_on("0", runs, true), *last = spinning_on("1", runs + 1, false),
             *between = spinning_on("1", NULL, false);
    assert_ok(kjit_run(last, NULL));
    kjit_set_json(kjit_arg_at(between, 0), "{\"count\": 100000, \"out\": \"y\"}");
    kjit_set_input(kjit_arg_at(first, 0),
                   ints(runs, 1)); /* later jobs wait for a post with an output */
    assert_ok(kjit_post(first));
    kjit_watch(client, give_up, NULL);
    assert_int_not_equal(kjit_run(between, NULL), KJIT_OK);
    kjit_watch(client, NULL, NULL);
    run_once(last);
    assert_int_equal(runs[1], 2);
    kjit_job_free(first);
    kjit_job_free(between);
    kjit_host_free(runs);
}

static void a_list_is_copied_and_takes_the_parameters_type(UNUSED void **state) {
    int y[4], x[4] = {1, 2, 3, 4};
    double numbers[] = {5, 6, 7, 8};
    char buffer[KJIT_HANDLE_SIZE];
    kjit_job *job = affine(NULL, y, 2, 4);
    kjit_set_list(kjit_arg_at(job, X), kjit_matrix(KJIT_F64, numbers, 2, 2));
    numbers[2] = 0.5;
    assert_ok(kjit_job_call(job, "inspect", NULL));
    assert_ok(kjit_run(job, NULL));
    assert_multiples(y, 4, 5, 2);
    kjit_set_list(kjit_arg_at(job, X), kjit_matrix(KJIT_F64, numbers, 2, 2));
    assert_error(kjit_run(job, NULL), KJIT_INVALID, "0.5 is not a whole number");
    assert_string_equal(kjit_last_error(client)->field, "vars.0[1][0]");
    assert_ok(kjit_buffer_create(client, ints(x, 4), NULL, buffer));
    kjit_set_buffer(kjit_arg_at(job, X), buffer);
    assert_ok(kjit_run(job, NULL));
    assert_multiples(y, 4, 1, 2);
    kjit_set_list(kjit_arg_at(job, X), ints(x, 4));
    assert_error(kjit_run(job, NULL), KJIT_INVALID, "KJIT_F64");
    kjit_job_free(job);
}

static void host_memory_goes_by_reference(UNUSED void **state) {
    int *blocks[5];
    for (int i = 0; i < 5; i++)
        assert_non_null(blocks[i] = kjit_host_alloc(client, 8192));
    kjit_host_free(blocks[2]);
    int *x = counting(blocks[0] + 3, 100, 1), *y = blocks[4] + 1000, *z = blocks[1];
    /* The second job is sent before the first has written what it reads. */
    kjit_job *first = affine(x, y, 2, 100), *second = affine(y, z, 3, 100);
    assert_ok(kjit_post(first));
    assert_ok(kjit_post(second));
    assert_ok(kjit_sync(client));
    assert_multiples(z, 100, 1, 6);
    assert_true(y[-1] == 0 && y[100] == 0);

    set_arrays(first, x, y, 1049);
    assert_error(kjit_run(first, NULL), KJIT_INVALID, "host memory ends after 4192");
    assert_null(kjit_host_alloc(client, SIZE_MAX));
    assert_int_equal(kjit_last_error(client)->status, KJIT_OUT_OF_MEMORY);
    kjit_job_free(first);
    kjit_job_free(second);
    for (int i = 0; i < 5; i++)
        kjit_host_free(i == 2 ? NULL : blocks[i]);
}

/* The daemon allows 32 MiB of pinned memory. */
static void staging_and_host_memory_keep_within_the_daemons_limit(UNUSED void **state) {
    enum { COUNT_EACH = 1 << 20, JOBS = 7 };
    int *x = malloc(4 * COUNT_EACH), *y = calloc(JOBS, 4 * COUNT_EACH);
    for (int i = 0; i < 4; i++) {
        void *most = kjit_host_alloc(client, 24 << 20);
        assert_non_null(most);
        run_once(affine(most, most, 1, 1));
        kjit_host_free(most);
    }
    kjit_job *job = affine(x, y, 1, COUNT_EACH);
    for (int i = 0; i < JOBS; i++) {
        set_arrays(job, counting(x, COUNT_EACH, i * COUNT_EACH), y + i * COUNT_EACH, COUNT_EACH);
        assert_ok(kjit_submit(job, 0));
    }
    for (int i = 0; i < JOBS; i++)
        assert_ok(kjit_poll(client, -1, NULL));
    assert_multiples(y, JOBS * COUNT_EACH, 0, 1);
    assert_null(kjit_host_alloc(client, 64 << 20));
    assert_int_equal(kjit_last_error(client)->status, KJIT_OUT_OF_MEMORY);
    void *most = kjit_host_alloc(client, 30 << 20); /* idle stages give way */
    set_arrays(job, most, most, 1);
    assert_ok(kjit_run(job, NULL));
    kjit_host_free(most);
    free(x);
    kjit_job_free(job);
    free(y);
}

/* Requests and replies are each many times the ring, and nothing is polled until all are sent. */
static void submissions_keep_their_tags_while_replies_pile_up(UNUSED void **state) {
    enum { JOBS = 600, EACH = 2000, BAD = 77 };
    int x[EACH] = {0};
    bool seen[JOBS] = {0};
    kjit_job *job = affine(x, NULL, 0, EACH);
    assert_ok(kjit_prepare(job));
    for (int tag = 0; tag < JOBS; tag++) {
        counting(x, EACH, tag);
        kjit_set_float(kjit_arg_at(job, FACTOR), tag == BAD ? 0.5 : tag);
        assert_ok(kjit_submit(job, tag));
    }
    kjit_job_free(job);
    kjit_result *result;
    for (int i = 0; i < JOBS; i++) {
        kjit_status status = kjit_poll(client, -1, &result);
        int tag = (int)kjit_result_tag(result);
        assert_false(seen[tag]);
        seen[tag] = true;
        assert_int_equal(status, tag == BAD ? KJIT_INVALID : KJIT_OK);
        if (tag != BAD)
            assert_multiples(kjit_result_output(result, "1")->data, EACH, tag, tag);
        kjit_result_free(result);
    }
    assert_ok(kjit_poll(client, -1, &result));
    assert_null(result);
}

static bool is_readable(int fd, int timeout_ms) {
    return poll(&(struct pollfd){fd, POLLIN, 0}, 1, timeout_ms) == 1;
}

static int take_ready(void) {
    int taken = 0;
    for (kjit_result *result;; taken++) {
        assert_ok(kjit_poll(client, 0, &result));
        if (!result)
            return taken;
        kjit_result_free(result);
    }
}

static void host_memory_is_shared_while_the_daemon_waits_to_be_read(UNUSED void **state) {
    kjit_result *result;
    assert_ok(kjit_call(client, "buffer.create",
                        "{\"name\":\"wide\",\"type\":\"u8\",\"count\":28000000}", NULL));
    assert_ok(kjit_submit_call(client, "buffer.read",
                               "{\"buffer\":\"wide\",\"encoding\":\"base64\"}", 0));
    struct pollfd reply = {kjit_descriptor(client), .events = POLLIN};
    assert_int_equal(poll(&reply, 1, 60000), 1);
    kjit_host_free(kjit_host_alloc(client, 1));
    assert_ok(kjit_poll(client, -1, &result));
    kjit_result_free(result);
    assert_ok(kjit_call(client, "buffer.free", "{\"buffer\":\"wide\"}", NULL));
}

static void the_descriptor_announces_every_result(UNUSED void **state) {
    int x[] = {1, 2}, y[2], fd = kjit_descriptor(client);
    kjit_job *job = affine(x, y, 2, 2);
    for (int round = 0; round < 200; round++) {
        int due = 1 + round % 3;
        for (int i = 0; i < due; i++)
            assert_ok(kjit_submit(job, 0));
        if (round % 2) /* this takes the replies off the ring */
            assert_ok(kjit_run(job, NULL));
        for (; due; due -= take_ready())
            assert_true(is_readable(fd, 60000));
    }
    for (int late_bells = 0; is_readable(fd, 10); late_bells++)
        assert_true(take_ready() == 0 && late_bells < 5);
    kjit_job_free(job);
}

static kjit_job *accumulate_into(char *sum, const char *options) {
    static const int one = 1;
    assert_ok(kjit_buffer_create(client, ints(NULL, 1), options, sum));
    kjit_job *job = affine(&one, NULL, 1, 1);
    kjit_set_buffer(kjit_arg_at(job, Y), sum);
    assert_ok(kjit_prepare(job));
    return job;
}

static int read_int(const char *buffer) {
    int value = -1;
    assert_ok(kjit_buffer_read(client, buffer, 0, ints(&value, 1)));
    return value;
}

static void a_failed_post_stops_later_ones_and_is_reported(UNUSED void **state) {
    char sum[KJIT_HANDLE_SIZE];
    kjit_job *job = accumulate_into(sum, NULL);
    void *host = kjit_host_alloc(client, 1);
    for (int i = 0; i < 5000; i++) {
        kjit_set_float(kjit_arg_at(job, FACTOR), i == 4000 ? 1.5 : 1);
        assert_ok(kjit_post(job));
    }
    kjit_job_free(job); /* neither of these may swallow the error */
    kjit_host_free(host);
    assert_error(kjit_sync(client), KJIT_INVALID, "1.5");
    assert_int_equal(read_int(sum), 4000);
}

static void closing_lets_posts_finish_and_writes_no_output(UNUSED void **state) {
    char sum[KJIT_HANDLE_SIZE];
    int x = 1, *y = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    kjit_job *job = accumulate_into(sum, "{\"name\": \"closing\"}"), *other = affine(&x, y, 1, 1);
    int *host = kjit_host_alloc(client, 4);
    for (int i = 0; i < 300; i++)
        assert_ok(kjit_post(job));
    assert_ok(kjit_submit(other, 0));
    kjit_close(client);
    assert_int_equal(kjit_run(job, NULL), KJIT_DISCONNECTED);
    *host = 1;
    kjit_job_free(job);
    kjit_host_free(host);
    kjit_job_free(other);
    assert_ok(kjit_connect(NULL, &client));
    assert_int_equal(read_int("closing"), 300);
    assert_ok(kjit_buffer_free(client, "closing"));
}

static void steps_share_temps_and_keep_their_own_values(UNUSED void **state) {
    int x[6], y[6];
    kjit_job *job = kjit_job_source(client, source, NULL);
    kjit_job_option(job, "temps", "{\"t\": {\"type\": \"i32\", \"count\": 6}}");
    kjit_job *first = kjit_job_append(job, affine(counting(x, 6, 1), NULL, 2, 6));
    kjit_job *second = kjit_job_append(job, kjit_job_source(client, NULL, "affine"));
    kjit_set_json(kjit_arg_at(first, Y), "{\"temp\": \"t\"}");
    kjit_job_dims(second, "grid", 1, 1, 1);
    kjit_job_dims(second, "block", 2, 1, 1);
    set_arrays(second, NULL, y, 6);
    kjit_set_json(kjit_arg_at(second, X), "{\"temp\": \"t\"}");
    assert_ok(kjit_prepare(job));
    for (int factor = 1; factor < 5; factor++) {
        kjit_set_int(kjit_arg_at(second, FACTOR), factor);
        assert_ok(kjit_run(job, NULL));
        assert_multiples(y, 6, 1, 2 * factor);
    }
    kjit_result *result;
    kjit_set_output(kjit_arg_at(second, Y), ints(NULL, 6));
    assert_ok(kjit_run(job, &result));
    assert_multiples(kjit_result_output(result, "1.1")->data, 6, 1, 8);
    kjit_result_free(result);
    assert_error(kjit_run(second, NULL), KJIT_INVALID, "is a step");
    kjit_job_free(job);
}

static void a_json_job_takes_its_vars_and_a_struct(UNUSED void **state) {
    struct {
        char tag;
        double weight;
    } item = {3, 0.1};
    double out[2];
    kjit_job *job = kjit_job_json(
        client,
        "{\"source\": \"struct item { char tag; double weight; }; __global__ void k(item i, "
        "unsigned long long n, bool b, double* y) { y[0] = i.tag * i.weight; y[1] = n % 10 + "
        "b; }\", \"entry\": \"k\", \"grid\": 1, \"block\": 1, \"args\": [{\"var\": \"item\"}, "
        "0, {\"var\": \"flag\"}, {\"var\": \"y\"}]}");
    kjit_set_input(kjit_arg(job, "item"), kjit_vector(KJIT_UNTYPED, &item, sizeof item));
    kjit_set_uint(kjit_arg_at(job, 1), UINT64_MAX);
    kjit_set_bool(kjit_arg_at(job, 2), true);
    assert_error(kjit_run(job, NULL), KJIT_INVALID, "\"y\" was given no value");
    kjit_set_output(kjit_arg(job, "y"), kjit_vector(KJIT_F64, out, 2));
    kjit_result *result;
    assert_ok(kjit_job_call(job, "inspect", &result));
    assert_non_null(strstr(kjit_result_json(result), "\"occupancy\""));
    kjit_result_free(result);
    run_once(job);
    assert_true(out[0] == 3 * 0.1 && out[1] == 6);
}

static void buffers_move_bytes_in_every_way(UNUSED void **state) {
    enum { ROWS = 300, COLUMNS = 100, ALL = ROWS * COLUMNS };
    static int data[ALL], back[ALL];
    char buffer[KJIT_HANDLE_SIZE];
    int *host = counting(kjit_host_alloc(client, 4 * ALL), ALL, 0);
    assert_ok(kjit_buffer_create(
        client, kjit_matrix(KJIT_I32, counting(data, ALL, 9), ROWS, COLUMNS), NULL, buffer));
    kjit_array form;
    assert_ok(kjit_buffer_describe(client, buffer, &form));
    assert_true(form.type == KJIT_I32 && form.rank == 2 && form.shape[1] == COLUMNS);
    form.data = back;
    assert_ok(kjit_buffer_read(client, buffer, 0, form));
    assert_multiples(back, ALL, 9, 1);

    assert_ok(kjit_buffer_write(client, buffer, 0, ints(counting(data, ALL, 0), 10)));
    assert_ok(kjit_buffer_write(client, buffer, 10, ints(data + 10, 9990)));
    assert_ok(kjit_buffer_write(client, buffer, 10000, ints(host + 10000, ALL - 10000)));
    assert_ok(kjit_buffer_write(client, buffer, 5, ints(NULL, 0)));
    assert_ok(kjit_buffer_read(client, buffer, 5, ints(NULL, 0)));
    assert_ok(kjit_buffer_read(client, buffer, 5, ints(host, ALL - 5)));
    assert_multiples(host, ALL - 5, 5, 1);

    kjit_job *job = affine(NULL, back, 2, 50);
    kjit_set_view(kjit_arg_at(job, X), buffer, 700, ints(NULL, 50));
    assert_ok(kjit_run(job, NULL));
    assert_multiples(back, 50, 700, 2);
    kjit_set_buffer(kjit_arg_at(job, X), buffer);
    assert_ok(kjit_run(job, NULL));
    assert_multiples(back, 50, 0, 2);
    kjit_set_buffer(kjit_arg_at(job, X), "other");
    assert_error(kjit_run(job, NULL), KJIT_NOT_FOUND, "other");
    kjit_set_view(kjit_arg_at(job, X), buffer, 700, ints(NULL, 50));
    run_once(job);

    assert_int_equal(kjit_buffer_read(client, buffer, ALL - 1, ints(back, 2)), KJIT_INVALID);
    assert_int_equal(kjit_buffer_read(client, buffer, 0, kjit_vector(KJIT_U8, back, 8)),
                     KJIT_INVALID);
    assert_multiples(back, 50, 700, 2);
    assert_ok(kjit_buffer_free(client, buffer));
    assert_int_equal(kjit_buffer_describe(client, buffer, &form), KJIT_NOT_FOUND);
    kjit_host_free(host);
}

static void a_buffer_is_exported_with_a_descriptor(UNUSED void **state) {
    char buffer[KJIT_HANDLE_SIZE];
    int value = 1234, fd;
    kjit_result *result;
    assert_ok(kjit_buffer_create(client, ints(&value, 1), NULL, buffer));
    assert_ok(kjit_buffer_export(client, buffer, &fd, &result));
    const char *json = kjit_result_json(result), *offset = strstr(json, "\"offset\":");
    assert_non_null(offset);
    if (strstr(json, "\"simulated\":true")) {
        value = 0;
        assert_int_equal(pread(fd, &value, 4, atoll(offset + 9)), 4);
        assert_int_equal(value, 1234);
    }
    assert_int_equal(close(fd), 0);
    kjit_result_free(result);
    assert_int_equal(kjit_buffer_export(client, "none", &fd, &result), KJIT_NOT_FOUND);
    assert_true(fd == -1 && !result);
}

static void refuse(kjit_job *job, kjit_status status, const char *part) {
    kjit_result *result;
    assert_error(kjit_run(job, &result), status, part);
    assert_null(result);
    kjit_job_free(job);
}

static void mistakes_are_reported_and_the_client_goes_on(UNUSED void **state) {
    int x = 4, y = -1;
    refuse(kjit_job_json(client, "{\"template\": \"dot\",\n}"), KJIT_INVALID, "line 2");
    refuse(kjit_job_json(client, "[]"), KJIT_INVALID, "object");
    refuse(kjit_job_template(client, NULL), KJIT_INVALID, "NULL");
    refuse(kjit_job_template(client, "\"}"), KJIT_NOT_FOUND, "\"}");

    kjit_job *job = affine(&x, &y, 1, 1);
    kjit_set_int(kjit_arg(job, "factor"), 1);
    refuse(job, KJIT_INVALID, "by position");
    kjit_job_option(job = affine(&x, &y, 1, 1), "defines", "{} 1");
    refuse(job, KJIT_INVALID, "");
    assert_string_equal(kjit_last_error(client)->field, "defines");
    kjit_set_input(kjit_arg_at(job = affine(&x, &y, 1, 1), X),
                   kjit_matrix(KJIT_I32, &x, 1ULL << 40, 1ULL << 40));
    refuse(job, KJIT_LIMIT, "at most");
    kjit_set_output(kjit_arg_at(job = affine(&x, &y, 1, 1), Y), kjit_vector(KJIT_UNTYPED, &y, 4));
    refuse(job, KJIT_INVALID, "KJIT_UNTYPED");
    kjit_set_output(kjit_arg_at(job = affine(&x, &y, 1, 1), Y), kjit_vector(KJIT_U8, &y, 4));
    refuse(job, KJIT_INVALID, "u8");
    kjit_job_option(job = affine(&x, &y, 1, 1), "source", "\"__global__ void affine() { oops; }\"");
    refuse(job, KJIT_COMPILE_FAILED, "");
    assert_non_null(strstr(kjit_last_error(client)->log, "oops"));
    assert_int_equal(y, -1);

    assert_error(kjit_call(client, "info", "{", NULL), KJIT_INVALID, "line 1");
    assert_error(kjit_call(client, "info", "7", NULL), KJIT_INVALID, "object");
    assert_int_not_equal(kjit_call(client, "nothing", NULL, NULL), KJIT_OK);
    run_once(affine(&x, &y, 2, 1));
    assert_int_equal(y, 8);
}

static int count_descriptors(void) {
    struct dirent **entries;
    int count = scandir("/proc/self/fd", &entries, NULL, NULL);
    for (int i = 0; i < count; i++)
        free(entries[i]);
    free(entries);
    return count;
}

static void closing_leaves_no_descriptor(UNUSED void **state) {
    static int x[9000], y[9000];
    kjit_close(client);
    int before = count_descriptors();
    assert_ok(kjit_connect(NULL, &client));
    assert_true(kjit_descriptor(client) >= 0);
    run_once(affine(x, y, 1, 9000));
    kjit_close(client);
    client = NULL;
    assert_int_equal(count_descriptors(), before);
}

static void a_forked_child_is_refused_and_harms_nothing(UNUSED void **state) {
    int x = 4, y = 0, *host = kjit_host_alloc(client, 4), status;
    kjit_job *job = affine(&x, host, 2, 1);
    int *large = calloc(1 << 20, 4); /* its copy starts helpers, which the child will not have */
    run_once(affine(large, large, 1, 1 << 20));
    free(large);
    assert_ok(kjit_prepare(job));
    assert_ok(kjit_submit(job, 5));
    pid_t child = fork();
    if (child == 0) {
        bool refused = kjit_poll(client, -1, NULL) == KJIT_DISCONNECTED &&
                       kjit_run(job, NULL) == KJIT_DISCONNECTED &&
                       strstr(kjit_last_error(client)->message, "fork");
        kjit_job_free(job);
        kjit_host_free(host);
        kjit_close(client);
        kjit_connect(NULL, &client);
        _exit(!(refused && kjit_run(affine(&x, &y, 3, 1), NULL) == KJIT_OK && y == 12));
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    assert_ok(kjit_poll(client, -1, NULL));
    x = 5;
    run_once(job);
    assert_int_equal(*host, 10);
    kjit_host_free(host);
}

static bool is_stopped(pid_t pid) {
    char path[32], state = 0;
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    FILE *file = fopen(path, "r");
    assert_int_equal(fscanf(file, "%*d %*s %c", &state), 1);
    fclose(file);
    return state == 'T';
}

static void a_dead_daemon_fails_every_request(UNUSED void **state) {
    int x = 1, y = 0;
    kjit_job *job = affine(&x, &y, 1, 1);
    assert_ok(kjit_prepare(job));
    pid_t daemon = atoi(getenv("KJIT_TEST_DAEMON_PID"));
    assert_true(daemon > 1 && kill(daemon, SIGSTOP) == 0);
    while (!is_stopped(daemon))
        usleep(1000);
    for (int tag = 1; tag <= 3; tag++)
        assert_ok(kjit_submit(job, tag));
    kjit_result *result;
    assert_ok(kjit_poll(client, 20, &result));
    assert_null(result);
    kjit_watch(client, give_up, NULL);
    assert_error(kjit_run(job, NULL), KJIT_INTERRUPTED, "gave up");
    kjit_watch(client, NULL, NULL);
    kill(daemon, SIGKILL);
    for (int tag = 1; tag <= 3; tag++) {
        assert_error(kjit_poll(client, -1, &result), KJIT_DISCONNECTED, "lost");
        assert_int_equal(kjit_result_tag(result), tag);
        kjit_result_free(result);
    }
    assert_error(kjit_poll(client, -1, &result), KJIT_DISCONNECTED, "lost");
    assert_null(result);
    assert_error(kjit_post(job), KJIT_DISCONNECTED, "lost");
    assert_null(kjit_host_alloc(client, 1));
    kjit_job_free(job);
}

static void a_slow_reader_gets_a_large_reply_from_a_stopping_daemon(UNUSED void **state) {
    char buffer[KJIT_HANDLE_SIZE], params[256];
    assert_ok(kjit_buffer_create(client, kjit_vector(KJIT_U8, NULL, 30000000), NULL, buffer));
    snprintf(params, sizeof params, "{\"buffer\":\"%s\",\"encoding\":\"base64\"}", buffer);
    assert_ok(kjit_submit_call(client, "buffer.read", params, 1));
    assert_int_equal(kill(atoi(getenv("KJIT_TEST_DAEMON_PID")), SIGTERM), 0);
    usleep(500000); /* until the ring is full and the daemon asleep */
    kjit_result *result;
    assert_ok(kjit_poll(client, -1, &result));
    assert_true(strlen(kjit_result_json(result)) > 40000000);
    kjit_result_free(result);
}

static int connect_client(UNUSED void **state) {
    return kjit_connect(NULL, &client) != KJIT_OK;
}

static int close_client(UNUSED void **state) {
    kjit_close(client);
    return 0;
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, connect_client, close_client)

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        TEST(template_outputs_land_in_the_result_or_the_callers_array),
        TEST(a_prepared_job_takes_new_values_and_a_new_description),
        TEST(arrays_of_every_size_go_in_and_out),
        TEST(a_templates_large_output_needs_no_array),
        TEST(outputs_named_in_json_may_be_of_any_size),
        TEST(a_failed_post_stops_a_run_that_needs_room),
        TEST(long_sources_are_told_apart),
        TEST(a_list_is_copied_and_takes_the_parameters_type),
        TEST(a_room_follows_its_job_and_keeps_within_the_limit),
        TEST(long_lists_given_as_args_are_still_separate),
        TEST(a_run_that_is_turned_back_keeps_the_order_across_devices),
        TEST(host_memory_goes_by_reference),
        TEST(staging_and_host_memory_keep_within_the_daemons_limit),
        TEST(submissions_keep_their_tags_while_replies_pile_up),
        TEST(host_memory_is_shared_while_the_daemon_waits_to_be_read),
        TEST(the_descriptor_announces_every_result),
        TEST(a_failed_post_stops_later_ones_and_is_reported),
        TEST(closing_lets_posts_finish_and_writes_no_output),
        TEST(steps_share_temps_and_keep_their_own_values),
        TEST(a_json_job_takes_its_vars_and_a_struct),
        TEST(buffers_move_bytes_in_every_way),
        TEST(a_buffer_is_exported_with_a_descriptor),
        TEST(mistakes_are_reported_and_the_client_goes_on),
        TEST(closing_leaves_no_descriptor),
        TEST(a_forked_child_is_refused_and_harms_nothing),
        TEST(a_dead_daemon_fails_every_request),
        TEST(a_slow_reader_gets_a_large_reply_from_a_stopping_daemon),
    };
    if (!getenv("KJIT_TEST_DAEMON_PID"))
        return fputs("test_library.py runs this, with a daemon that it may kill\n", stderr), 2;
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
