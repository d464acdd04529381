#include "cli/cli.h"

#include "base/json_write.h"
#include "base/spin.h"
#include "base/system.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

__attribute__((format(printf, 3, 0))) static void give_up(struct cli *cli, int exit_code,
                                                          const char *format, va_list arguments) {
    char message[sizeof cli->error.message];
    vsnprintf(message, sizeof message, format, arguments);
    fail(&cli->error, KJIT_INVALID, NULL, "%s", message);
    cli->exit_code = exit_code;
}

bool cli_usage(struct cli *cli, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    give_up(cli, EXIT_USAGE, format, arguments);
    va_end(arguments);
    return false;
}

bool cli_trouble(struct cli *cli, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    give_up(cli, EXIT_TROUBLE, format, arguments);
    va_end(arguments);
    return false;
}

bool cli_number(struct cli *cli, enum option option, double low, double high, double *value) {
    const char *text = cli->options[option];
    if (!text)
        return true;
    char *end;
    *value = strtod(text, &end);
    return (end != text && !*end && *value >= low && *value <= high) ||
           cli_usage(cli, "--%s takes a number from %.16g to %.16g, not \"%s\"",
                     option_name(option), low, high, text);
}

bool cli_count(struct cli *cli, enum option option, uint64_t *value) {
    double number = (double)*value;
    if (!cli_number(cli, option, 0, (double)SHAPE_MAX_COUNT, &number))
        return false;
    *value = (uint64_t)number;
    return (double)*value == number ||
           cli_usage(cli, "--%s takes a whole number", option_name(option));
}

bool cli_check(struct cli *cli, kjit_status status) {
    if (status == KJIT_OK)
        return true;
    const kjit_error *error = kjit_last_error(cli->client);
    fail(&cli->error, status, error->field, "%s", error->message);
    cli->error.log = *error->log ? xstrdup(error->log) : NULL;
    return false;
}

bool cli_connect(struct cli *cli) {
    return cli->client || cli_check(cli, kjit_connect(cli->options[OPTION_SOCKET], &cli->client));
}

static bool has_ended(pid_t child) {
    siginfo_t ending = {0};
    return child && waitid(P_PID, (id_t)child, &ending, WEXITED | WNOHANG | WNOWAIT) == 0 &&
           ending.si_pid;
}

bool cli_await_daemon(struct cli *cli, uint64_t deadline, pid_t child) {
    for (;; usleep(5000)) {
        kjit_close(cli->client);
        cli->client = NULL;
        if (cli_connect(cli))
            return true;
        if (cli->error.kind != KJIT_DISCONNECTED || clock_ns() >= deadline || has_ended(child))
            return false;
    }
}

cJSON *cli_take(struct cli *cli, kjit_status status, kjit_result **result) {
    cJSON *tree = NULL;
    if (cli_check(cli, status)) {
        const char *json = kjit_result_json(*result);
        tree = json_parse(json, strlen(json), JSON_PLAIN, &cli->error);
    }
    kjit_result_free(*result);
    *result = NULL;
    return tree;
}

cJSON *cli_call(struct cli *cli, const char *method, cJSON *params) {
    struct bytes text = {0};
    if (params)
        json_put_tree(&text, params);
    cJSON_Delete(params);
    kjit_result *result = NULL;
    cJSON *tree = cli_connect(cli)
                      ? cli_take(cli, kjit_call(cli->client, method, text.data, &result), &result)
                      : NULL;
    bytes_free(&text);
    return tree;
}

cJSON *cli_call_until(struct cli *cli, const char *method, uint64_t deadline) {
    if (!cli_connect(cli))
        return NULL;
    kjit_result *result = NULL;
    kjit_status status = kjit_submit_call(cli->client, method, NULL, 0);
    for (uint64_t now; !status && !result && (now = clock_ns()) < deadline;)
        status = kjit_poll(cli->client,
                           (int)min_u64(divide_up(deadline - now, MILLISECONDS), INT_MAX), &result);
    if (status || result)
        return cli_take(cli, status, &result);
    fail(&cli->error, KJIT_TIMEOUT, NULL, "kjitd did not answer `%s` in time", method);
    return NULL;
}

bool cli_show(struct cli *cli, cJSON *result, void (*view)(cJSON *result)) {
    if (!result)
        return false;
    if (cli->readable) {
        view(result);
    } else {
        struct bytes text = {0};
        json_put_tree(&text, result);
        puts(text.data);
        bytes_free(&text);
    }
    cJSON_Delete(result);
    return true;
}

bool cli_write_file(struct cli *cli, const char *path, const void *head, size_t head_size,
                    const void *body, size_t body_size) {
    struct stat old;
    bool exists = stat(path, &old) == 0;
    bool in_place = exists && !S_ISREG(old.st_mode); /* a pipe or a device */
    char *resolved = realpath(path, NULL);
    const char *target = resolved ? resolved : path;
    const char *draft = in_place ? path : arena_printf(&cli->arena, "%s.%d.tmp", target, getpid());
    int fd = open(draft, O_WRONLY | O_CLOEXEC | (in_place ? 0 : O_CREAT | O_EXCL),
                  exists ? old.st_mode & 0777 : 0666);
    bool ok = fd >= 0 && fd_write_all(fd, head, head_size) && fd_write_all(fd, body, body_size);
    ok = fd >= 0 && close(fd) == 0 && ok && (in_place || rename(draft, target) == 0);
    if (!ok) {
        cli_trouble(cli, "cannot write %s: %s", path, strerror(errno));
        if (fd >= 0 && !in_place)
            unlink(draft);
    }
    free(resolved);
    return ok;
}
