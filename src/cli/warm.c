/* `kjit warm` and `kjit wait`. */
#include "base/job_file.h"
#include "base/spin.h"
#include "base/system.h"
#include "cli/order.h"
#include "cli/show.h"

#include <string.h>
#include <unistd.h>

#define SECONDS_TO_APPEAR 5

static bool add_kernels(struct cli *cli, const char *operand, cJSON *kernels) {
    struct order order;
    bool ok = order_open(cli, operand, &order);
    cJSON *list = cJSON_GetObjectItemCaseSensitive(order.tree, "warm");
    if (!list)
        list = cJSON_GetObjectItemCaseSensitive(order.tree, "kernels");
    ok = ok && (!list || job_inline_sources(list, order.base, &cli->error));
    if (!list)
        list = order.tree;
    bool many = cJSON_IsArray(list);
    for (const cJSON *job = many ? list->child : list; ok && job; job = many ? job->next : NULL) {
        cJSON *kernel = cJSON_Duplicate(job, true);
        cJSON_AddItemToArray(kernels, kernel);
        ok = order_apply_options(cli, kernel) && order_describe_files(cli, &order, kernel);
    }
    order_free(&order);
    return ok;
}

static void draw_progress(void *context, const char *method, const char *params) {
    cJSON *progress = cJSON_Parse(params);
    double done = number_at(progress, "done"), total = number_at(progress, "total");
    if (strcmp(method, "warm.progress") == 0 && total > 0) {
        fputs("\r[", context);
        show_bar(context, done / total, 40);
        fprintf(context, "] %.0f/%.0f", done, total);
    }
    cJSON_Delete(progress);
}

static void show_failures(const cJSON *failures, const char *key) {
    const cJSON *failure;
    cJSON_ArrayForEach (failure, failures) {
        printf("%s ", key);
        show_value(stdout, json_get(failure, key));
        fputs(" failed: ", stdout);
        show_lines(stdout, "", text_at(failure, "message"));
        show_lines(stdout, "  ", text_at(failure, "log"));
    }
}

static void view_warm(cJSON *result) {
    show_failures(json_get(result, "failed"), "index");
    printf("%.0f compiled, %.0f already cached\n", number_at(result, "compiled"),
           number_at(result, "cached"));
}

static bool show_warmed(struct cli *cli, cJSON *result, const char *key, void (*view)(cJSON *)) {
    int failures = cJSON_GetArraySize(json_get(result, key));
    return cli_show(cli, result, view) &&
           (!failures || cli_trouble(cli, "%d kernel%s not be warmed", failures,
                                     failures > 1 ? "s could" : " could"));
}

bool command_warm(struct cli *cli) {
    cJSON *params = cJSON_CreateObject(), *kernels = cJSON_AddArrayToObject(params, "kernels");
    bool ok = true;
    for (size_t i = 0; ok && i < max_u64(cli->operand_count, 1); i++)
        ok = add_kernels(cli, cli->operands[i], kernels);
    if (!ok || !cli_connect(cli)) {
        cJSON_Delete(params);
        return false;
    }
    bool progress = isatty(STDERR_FILENO);
    if (progress) {
        cJSON_AddTrueToObject(params, "progress");
        kjit_listen(cli->client, draw_progress, stderr);
    }
    cJSON *result = cli_call(cli, "warm", params);
    fputs(progress ? "\r\033[K" : "", stderr);
    return show_warmed(cli, result, "failed", view_warm);
}

static void view_wait(cJSON *info) {
    show_failures(json_get(info, "warm_failed"), "entry");
    printf("kjitd %s is ready\n", text_at(info, "version"));
}

bool command_wait(struct cli *cli) {
    double seconds = SECONDS_TO_APPEAR;
    if (!cli_number(cli, OPTION_TIMEOUT, 0.001, 1e9, &seconds))
        return false;
    uint64_t deadline = clock_ns() + (uint64_t)(seconds * SECONDS);
    if (!cli_await_daemon(cli, deadline, 0))
        return false;
    cJSON *info = cli_call_until(cli, "wait", cli->options[OPTION_TIMEOUT] ? deadline : UINT64_MAX);
    return show_warmed(cli, info, "warm_failed", view_wait);
}
