/* `kjit run` and `kjit tune`. */
#include "cli/arrays.h"
#include "cli/order.h"
#include "cli/show.h"

#include <string.h>
#include <utlist.h>

struct output {
    struct output *next;
    const char *name, *path;
    const kjit_array *array;
};

static struct output *find_output(struct output *outputs, const char *name) {
    while (outputs && strcmp(outputs->name, name) != 0)
        outputs = outputs->next;
    return outputs;
}

static struct output *add_output(struct cli *cli, struct output **outputs, const char *name,
                                 const kjit_array *array) {
    struct output *output = ARENA_NEW(&cli->arena, struct output, 1);
    *output = (struct output){.name = name, .array = array};
    LL_APPEND(*outputs, output);
    return output;
}

static struct output *gather_outputs(struct cli *cli, const struct order *order,
                                     const kjit_result *result) {
    struct output *outputs = NULL;
    const struct attachment *attachment;
    LL_FOREACH (order->attachments, attachment) {
        if (!attachment->out)
            continue;
        const kjit_array *array = attachment->array.data
                                      ? &attachment->array
                                      : kjit_result_output(result, attachment->out);
        if (array)
            add_output(cli, &outputs, attachment->out, array)->path = attachment->save;
    }
    const char *name;
    const kjit_array *array;
    for (size_t i = 0; (array = kjit_result_output_at(result, i, &name)); i++)
        if (!find_output(outputs, name))
            add_output(cli, &outputs, name, array);
    return outputs;
}

static bool choose_files(struct cli *cli, struct output *outputs) {
    const char *names = "";
    for (const struct output *each = outputs; each; each = each->next)
        names = arena_printf(&cli->arena, "%s%s%s", names, *names ? ", " : "", each->name);
    for (size_t i = 0; i < cli->setting_count; i++) {
        if (cli->settings[i].option != OPTION_OUT)
            continue;
        const char *path, *name = word_name(cli, cli->settings[i].value, &path);
        struct output *output = name                       ? find_output(outputs, name)
                                : outputs && outputs->next ? NULL
                                                           : outputs;
        if (!output || (!name && output->path))
            return cli_usage(cli, "--out %s must name one of the job's outputs, as NAME=FILE: %s",
                             cli->settings[i].value, outputs ? names : "it has none");
        output->path = path;
    }
    return true;
}

static void view_run(cJSON *result) {
    show_messages(result);
    if (!node_at(result, "outputs")->child && !json_get(result, "stdout"))
        puts("The job ran, and returned no array.");
    if (json_get(result, "gpu_us")) {
        fputs("time on the GPU: ", stdout);
        show_value(stdout, json_get(result, "gpu_us"));
        puts(" \xc2\xb5s");
    }
}

/* The job has run, so an output that cannot be saved is printed, and the rest are still saved. */
static bool report(struct cli *cli, const struct order *order, const kjit_result *result) {
    const char *json = kjit_result_json(result);
    cJSON *tree = json_parse(json, strlen(json), JSON_PLAIN, &cli->error);
    if (!tree)
        return false;
    struct output *outputs = gather_outputs(cli, order, result);
    bool ok = choose_files(cli, outputs);
    bool base64 = strcmp(text_at(order->tree, "encoding"), "base64") == 0;
    cJSON *printed = member_container(tree, "outputs", false);
    for (const struct output *each = outputs; each; each = each->next) {
        bool saved = each->path && array_save(cli, each->path, each->array);
        ok = ok && (saved || !each->path);
        cJSON_AddItemToObject(
            printed, each->name,
            array_present(cli, each->name, each->array, saved ? each->path : NULL, base64));
    }
    return cli_show(cli, tree, view_run) && ok;
}

bool command_run(struct cli *cli) {
    struct order order;
    kjit_result *result = NULL;
    bool ok = order_read(cli, &order) && cli_check(cli, kjit_run(order.job, &result)) &&
              report(cli, &order, result);
    kjit_result_free(result);
    order_free(&order);
    return ok;
}

static void view_tune(cJSON *result) {
    show_table(json_get(result, "candidates"), NULL, 0);
    fputs("\nbest: ", stdout);
    show_value(stdout, json_get(result, "best"));
    puts("\nLater runs use it with --tuned, or \"tuned\": true.");
}

bool command_tune(struct cli *cli) {
    struct order order;
    bool ok = order_read(cli, &order) &&
              (json_get(order.tree, "space") ||
               cli_usage(cli, "say what to search, as in --try block=128,256,512")) &&
              cli_show(cli, order_call(cli, &order, "tune"), view_tune);
    order_free(&order);
    return ok;
}
