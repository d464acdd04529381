/* libkjit: run CUDA kernels through a kjitd daemon.
 *
 * A client, with its jobs and host memory, serves one thread at a time. Clients share nothing, and
 * a result is independent of its client. Everything may be freed in any order, and NULL may be
 * freed too. Strings are copied. A function that returns a status leaves the details of a failure
 * in kjit_last_error(); a mistake made while building a job is reported when the job is used. */
#ifndef KJIT_H
#define KJIT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define KJIT_API __attribute__((visibility("default")))

#define KJIT_VERSION "0.1.0"
#define KJIT_PROTOCOL 1
#define KJIT_MAX_RANK 8
#define KJIT_HANDLE_SIZE 128

/* X(constant, name on the wire, NumPy's name, name in CUDA C++, bytes) */
#define KJIT_TYPE_MAP(X)                                                                           \
    X(I8, "i8", "int8", "signed char", 1)                                                          \
    X(I16, "i16", "int16", "short", 2)                                                             \
    X(I32, "i32", "int32", "int", 4)                                                               \
    X(I64, "i64", "int64", "long long", 8)                                                         \
    X(U8, "u8", "uint8", "unsigned char", 1)                                                       \
    X(U16, "u16", "uint16", "unsigned short", 2)                                                   \
    X(U32, "u32", "uint32", "unsigned int", 4)                                                     \
    X(U64, "u64", "uint64", "unsigned long long", 8)                                               \
    X(F16, "f16", "float16", "__half", 2)                                                          \
    X(BF16, "bf16", "bfloat16", "__nv_bfloat16", 2)                                                \
    X(F32, "f32", "float32", "float", 4)                                                           \
    X(F64, "f64", "float64", "double", 8)

/* X(constant, kind on the wire, JSON-RPC code) */
#define KJIT_ERROR_MAP(X)                                                                          \
    X(INVALID, "invalid", -32602)                                                                  \
    X(COMPILE_FAILED, "compile_failed", -32001)                                                    \
    X(NOT_FOUND, "not_found", -32002)                                                              \
    X(LIMIT, "limit", -32003)                                                                      \
    X(NO_DEVICE, "no_device", -32004)                                                              \
    X(OUT_OF_MEMORY, "out_of_memory", -32005)                                                      \
    X(TIMEOUT, "timeout", -32006)                                                                  \
    X(KERNEL_FAULT, "kernel_fault", -32007)                                                        \
    X(INTERRUPTED, "interrupted", -32008)                                                          \
    X(TAINTED, "tainted", -32009)                                                                  \
    X(INTERNAL, "internal", -32603)                                                                \
    X(DISCONNECTED, "disconnected", -32010)

#define KJIT_ENUMERATOR(constant, ...) KJIT_##constant,
typedef enum kjit_type { KJIT_UNTYPED, KJIT_TYPE_MAP(KJIT_ENUMERATOR) } kjit_type;
typedef enum kjit_status { KJIT_OK, KJIT_ERROR_MAP(KJIT_ENUMERATOR) } kjit_status;
#undef KJIT_ENUMERATOR

typedef struct kjit_client kjit_client;
typedef struct kjit_job kjit_job;
typedef struct kjit_value kjit_value; /* one argument or constant of a job, which owns it */
typedef struct kjit_result kjit_result;

typedef struct kjit_error {
    kjit_status status;
    const char *message;
    const char *field; /* the part of the request at fault, or "" */
    const char *log;   /* what the compiler or the device said, or "" */
} kjit_error;

/* Contiguous and row-major. KJIT_UNTYPED is plain bytes, as for a struct passed by value. */
typedef struct kjit_array {
    kjit_type type;
    uint32_t rank;
    uint64_t shape[KJIT_MAX_RANK];
    void *data;
} kjit_array;

static inline kjit_array kjit_scalar(kjit_type type, const void *data) {
    kjit_array array = {type, 0, {0}, (void *)data};
    return array;
}

static inline kjit_array kjit_vector(kjit_type type, const void *data, uint64_t count) {
    kjit_array array = {type, 1, {count}, (void *)data};
    return array;
}

static inline kjit_array kjit_matrix(kjit_type type, const void *data, uint64_t rows,
                                     uint64_t columns) {
    kjit_array array = {type, 2, {rows, columns}, (void *)data};
    return array;
}

KJIT_API const char *kjit_version(void);
KJIT_API const char *kjit_status_name(kjit_status status);
KJIT_API const char *kjit_type_name(kjit_type type);
KJIT_API size_t kjit_type_size(kjit_type type);

/* Connecting */

/* A NULL `socket` is $KJIT_SOCKET, or else the user's default. Sets *client even when it fails,
 * to hold the error. A lost connection stays lost, and a forked child needs a client of its own. */
KJIT_API kjit_status kjit_connect(const char *socket, kjit_client **client);
/* Waits for posted jobs, and abandons submitted ones. */
KJIT_API void kjit_close(kjit_client *client);
/* Valid until the client's next call. */
KJIT_API const kjit_error *kjit_last_error(kjit_client *client);
/* Asks `give_up`, which must not use the client, every 100 ms of a wait for the daemon. On true the
 * call returns KJIT_INTERRUPTED: its job may go on, but its reply is dropped and no output in
 * ordinary memory is written. */
typedef bool kjit_watcher(void *context);
KJIT_API void kjit_watch(kjit_client *client, kjit_watcher *give_up, void *context);

/* Describing a job. None of these talks to the daemon, or returns NULL. */

KJIT_API kjit_job *kjit_job_template(kjit_client *client, const char *name);
/* A step may leave `source` NULL to inherit it, and a job with steps may leave `entry` NULL. */
KJIT_API kjit_job *kjit_job_source(kjit_client *client, const char *source, const char *entry);
/* Any job of the protocol. Each {"var": NAME} in it is set through kjit_arg(job, NAME). */
KJIT_API kjit_job *kjit_job_json(kjit_client *client, const char *json);
/* Makes `step` the last step of `job`, which then owns it. Returns `step`, to describe further. */
KJIT_API kjit_job *kjit_job_append(kjit_job *job, kjit_job *step);
KJIT_API void kjit_job_free(kjit_job *job);

KJIT_API void kjit_job_type(kjit_job *job, kjit_type type);
/* `key` is "grid", "threads", "block" or "cluster". */
KJIT_API void kjit_job_dims(kjit_job *job, const char *key, uint64_t x, uint64_t y, uint64_t z);
/* Any other key, such as "shared_bytes" or "defines". A NULL `json` removes it. */
KJIT_API void kjit_job_option(kjit_job *job, const char *key, const char *json);

/* Setting its values. Each holds for every later run, until it is set again. */

KJIT_API kjit_value *kjit_arg(kjit_job *job, const char *name);      /* of a template, or a var */
KJIT_API kjit_value *kjit_arg_at(kjit_job *job, size_t position);    /* of a kernel, from 0 */
KJIT_API kjit_value *kjit_constant(kjit_job *job, const char *name); /* a __constant__ variable */

KJIT_API void kjit_set_bool(kjit_value *value, bool flag);
KJIT_API void kjit_set_int(kjit_value *value, int64_t number);
KJIT_API void kjit_set_uint(kjit_value *value, uint64_t number);
KJIT_API void kjit_set_float(kjit_value *value, double number);
KJIT_API void kjit_set_text(kjit_value *value, const char *text);
/* Copies an array of KJIT_F64, whose numbers take the type that the kernel has for them. */
KJIT_API void kjit_set_list(kjit_value *value, kjit_array numbers);
/* Any other form, such as {"temp": "t"}. This one is part of the job's description. */
KJIT_API void kjit_set_json(kjit_value *value, const char *json);

/* An array's elements are not copied here: each run reads or writes them anew. NULL data is zeros
 * for an input. An output starts as zeros; with NULL data it comes back in the result, under its
 * name or position ("y", "2"; in step 3, "3.y"), as do a template's outputs that were not set. */
KJIT_API void kjit_set_input(kjit_value *value, kjit_array array);
KJIT_API void kjit_set_output(kjit_value *value, kjit_array array);
KJIT_API void kjit_set_inout(kjit_value *value, kjit_array array);
KJIT_API void kjit_set_buffer(kjit_value *value, const char *buffer);
/* Part of a buffer, from `offset` elements in, with the type and shape of `like`. */
KJIT_API void kjit_set_view(kjit_value *value, const char *buffer, uint64_t offset,
                            kjit_array like);

/* Running it. `result` may always be NULL; if not, *result is the caller's to free. */

/* Compiles and checks the job once, so that runs send only its values. Changing its description,
 * or adding a value, undoes this. Costs nothing when the job is prepared already. */
KJIT_API kjit_status kjit_prepare(kjit_job *job);
KJIT_API kjit_status kjit_run(kjit_job *job, kjit_result **result);

/* Starts a run that kjit_poll() finishes. The job and its inputs may then be changed or freed, but
 * for those in host memory; its outputs' arrays must stay until the result is taken. */
KJIT_API kjit_status kjit_submit(kjit_job *job, uint64_t tag);
/* Takes one finished submission and returns its status, or sets *result to NULL when none is in
 * flight or none finishes in `timeout_ms` (-1 for no limit). */
KJIT_API kjit_status kjit_poll(kjit_client *client, int timeout_ms, kjit_result **result);
/* For an event loop: when this is readable, call kjit_poll(client, 0, ...) until it gives no
 * result. The client owns it. -1 on failure. */
KJIT_API int kjit_descriptor(kjit_client *client);

/* Starts a run that has no reply. If it fails, later posts are skipped, and the next run, buffer
 * call or kjit_sync() gets its error. With outputs or large inputs in ordinary memory, it waits. */
KJIT_API kjit_status kjit_post(kjit_job *job);
/* Waits for every job sent so far. */
KJIT_API kjit_status kjit_sync(kjit_client *client);

/* Any method of the protocol. `params` is a JSON object, or NULL. */
KJIT_API kjit_status kjit_call(kjit_client *client, const char *method, const char *params,
                               kjit_result **result);
KJIT_API kjit_status kjit_submit_call(kjit_client *client, const char *method, const char *params,
                                      uint64_t tag);
/* "compile", "inspect", "tune" or "cache.explain" of the job with its values. Writes no output. */
KJIT_API kjit_status kjit_job_call(kjit_job *job, const char *method, kjit_result **result);
/* Gets the daemon's notifications, such as "warm.progress", from inside the client's other calls.
 * It must not use the client. */
typedef void kjit_listener(void *context, const char *method, const char *params);
KJIT_API void kjit_listen(kjit_client *client, kjit_listener *listener, void *context);

/* Results. What these return lives until the result is freed. */

KJIT_API uint64_t kjit_result_tag(const kjit_result *result);
/* The method's result; a run's has no `outputs`. */
KJIT_API const char *kjit_result_json(const kjit_result *result);
/* NULL if there is no such output. `name` may be NULL in the second. */
KJIT_API const kjit_array *kjit_result_output(const kjit_result *result, const char *name);
KJIT_API const kjit_array *kjit_result_output_at(const kjit_result *result, size_t index,
                                                 const char **name);
KJIT_API void kjit_result_free(kjit_result *result);

/* Host memory: zeroed, page-aligned and shared with the daemon. The GPU copies an array in it
 * directly, while the job runs. Slow to allocate, so reuse it. NULL on failure. */

KJIT_API void *kjit_host_alloc(kjit_client *client, size_t size);
KJIT_API void kjit_host_free(void *memory);

/* Buffers: device memory, known by a handle or a name. Offsets count elements. */

/* NULL data is zeros. `options` is a JSON object with "name", "readonly" or "device", or NULL. */
KJIT_API kjit_status kjit_buffer_create(kjit_client *client, kjit_array contents,
                                        const char *options, char buffer[KJIT_HANDLE_SIZE]);
KJIT_API kjit_status kjit_buffer_write(kjit_client *client, const char *buffer, uint64_t offset,
                                       kjit_array from);
KJIT_API kjit_status kjit_buffer_read(kjit_client *client, const char *buffer, uint64_t offset,
                                      kjit_array into);
/* Gives its type and shape, and NULL data. */
KJIT_API kjit_status kjit_buffer_describe(kjit_client *client, const char *buffer,
                                          kjit_array *array);
KJIT_API kjit_status kjit_buffer_free(kjit_client *client, const char *buffer);
/* The same as a post, for a destructor. Jobs sent earlier still get the buffer. */
KJIT_API void kjit_buffer_drop(kjit_client *client, const char *buffer);
/* Gives a descriptor for cuMemImportFromShareableHandle(), which the caller closes. The result says
 * where the buffer lies in it. */
KJIT_API kjit_status kjit_buffer_export(kjit_client *client, const char *buffer, int *descriptor,
                                        kjit_result **result);

#ifdef __cplusplus
}
#endif

#endif
