/* One invocation of `kjit`: its arguments, its connection and how it ends. */
#pragma once

#include "base/json.h"

#include <sys/types.h>

enum option {
    OPTION_TYPE,
    OPTION_ENTRY,
    OPTION_DEFINE,
    OPTION_INCLUDE,
    OPTION_SHARED_BYTES,
    OPTION_ARCH,
    OPTION_SET,
    OPTION_GRID,
    OPTION_THREADS,
    OPTION_BLOCK,
    OPTION_CARVEOUT,
    OPTION_CONSTANT,
    OPTION_DEVICE,
    OPTION_TIME,
    OPTION_TUNED,
    OPTION_OUT,
    OPTION_TRY,
    OPTION_PTX,
    OPTION_CUBIN,
    OPTION_TIMEOUT,
    OPTION_PROMETHEUS,
    OPTION_INTERVAL,
    OPTION_LIMIT,
    OPTION_OFFSET,
    OPTION_SHAPE,
    OPTION_READONLY,
    OPTION_SOCKET,
    OPTION_JSON,
    OPTION_TEXT,
    OPTION_HELP,
    OPTION_COUNT,
};

struct setting {
    enum option option;
    const char *value; /* "" for a flag */
};

enum { EXIT_TROUBLE = 1, EXIT_USAGE = 2 }; /* an error of kind K exits with EXIT_USAGE + K */

struct cli {
    const char **operands;
    size_t operand_count;
    struct setting *settings; /* every option, in the order given */
    size_t setting_count;
    const char *options[OPTION_COUNT]; /* each one's last value, or NULL */
    bool readable;                     /* for a person, rather than JSON */

    kjit_client *client;
    struct arena arena;
    struct error error;
    int exit_code; /* when it is not that of the error's kind */
};

const char *option_name(enum option option);

/* Each sets the error and returns false. */
bool cli_usage(struct cli *cli, const char *format, ...) __attribute__((format(printf, 2, 3)));
bool cli_trouble(struct cli *cli, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Leaves *value alone when the option was not given. */
bool cli_number(struct cli *cli, enum option option, double low, double high, double *value);
bool cli_count(struct cli *cli, enum option option, uint64_t *value);

/* True for KJIT_OK; otherwise takes the library's error. */
bool cli_check(struct cli *cli, kjit_status status);
bool cli_connect(struct cli *cli);
/* Connects to a daemon that is starting, until a time of clock_ns() or, if it is not 0, the end of
 * the process `child`. */
bool cli_await_daemon(struct cli *cli, uint64_t deadline, pid_t child);
/* Parses and frees the result of a call that ended with `status`. NULL on failure. */
cJSON *cli_take(struct cli *cli, kjit_status status, kjit_result **result);
/* Connects and calls. Takes `params` over; it may be NULL. */
cJSON *cli_call(struct cli *cli, const char *method, cJSON *params);
/* Calls with no params, and gives up at `deadline`, a time of clock_ns(). */
cJSON *cli_call_until(struct cli *cli, const char *method, uint64_t deadline);

/* Prints a result as JSON or through `view`, and frees it. False if it is NULL. */
bool cli_show(struct cli *cli, cJSON *result, void (*view)(cJSON *result));

/* Replaces the file only once the whole of `head` and `body` is written. */
bool cli_write_file(struct cli *cli, const char *path, const void *head, size_t head_size,
                    const void *body, size_t body_size);

typedef bool command_function(struct cli *cli);
command_function command_run, command_compile, command_warm, command_tune, command_inspect;
command_function command_wait, command_templates, command_info, command_stats, command_top;
command_function command_cache_list, command_cache_clear, command_cache_explain;
command_function command_buffer_list, command_buffer_create, command_buffer_write,
    command_buffer_read, command_buffer_free, command_buffer_accept;
command_function command_doctor;
