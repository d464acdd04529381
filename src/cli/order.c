#include "cli/order.h"

#include "base/job_file.h"
#include "base/json_write.h"
#include "base/system.h"
#include "cli/arrays.h"
#include "cli/show.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <utlist.h>

bool member_set(cJSON *object, const char *key, cJSON *value) {
    cJSON_DeleteItemFromObjectCaseSensitive(object, key);
    return cJSON_AddItemToObject(object, key, value);
}

cJSON *member_container(cJSON *object, const char *key, bool list) {
    const cJSON *member = json_get(object, key);
    if (list ? !cJSON_IsArray(member) : !cJSON_IsObject(member))
        member_set(object, key, list ? cJSON_CreateArray() : cJSON_CreateObject());
    return cJSON_GetObjectItemCaseSensitive(object, key);
}

static const char *resolve(struct cli *cli, const char *base, const char *path) {
    return arena_adopt(&cli->arena, path_beside(base, path));
}

/* The operand */

static bool is_source(const char *operand) {
    const char *dot = operand ? strrchr(operand, '.') : NULL;
    return dot && !fnmatch(".@(cu|cuh|cpp|cc|h|hpp)", dot, FNM_EXTMATCH | FNM_CASEFOLD);
}

static cJSON *read_input(struct cli *cli) {
    struct bytes text = {0};
    cJSON *tree = NULL;
    if (!fd_read_all(STDIN_FILENO, GIB, &text))
        cli_trouble(cli, "cannot read standard input: %m");
    else if (!(tree = json_parse(text.data, text.size, JSON_KEEP_NUMBERS, &cli->error)))
        fail(&cli->error, cli->error.kind, cli->error.field, "standard input: %s",
             cli->error.message);
    bytes_free(&text);
    return tree;
}

bool order_open(struct cli *cli, const char *operand, struct order *order) {
    *order = (struct order){0};
    if (!operand && isatty(STDIN_FILENO))
        return cli_usage(cli, "give a template's name, a job file or a .cu file");
    if (!operand || strcmp(operand, "-") == 0) {
        order->tree = read_input(cli);
    } else if (is_source(operand) || !strpbrk(operand, "./")) {
        order->tree = cJSON_CreateObject();
        cJSON_AddStringToObject(order->tree, is_source(operand) ? "source_file" : "template",
                                operand);
    } else {
        order->tree = json_read_file(operand, JSON_KEEP_NUMBERS, &cli->error);
        order->base = operand;
    }
    if (!order->tree || !job_inline_sources(order->tree, order->base, &cli->error))
        return false;
    if (is_source(operand)) {
        char *stem = arena_strdup(&cli->arena, basename(operand));
        *strrchr(stem, '.') = '\0';
        cJSON_AddStringToObject(order->tree, "entry", stem);
    }
    return true;
}

/* Options */

/* Not word_name(), since a macro's name may have parameters, with commas between them. */
static bool apply_define(struct cli *cli, cJSON *job, const char *definition) {
    char *value = arena_strdup(&cli->arena, definition), *name = strsep(&value, "=");
    return member_set(member_container(job, "defines", false), name,
                      cJSON_CreateString(value ? value : "1"));
}

static bool apply_pair(struct cli *cli, cJSON *job, const struct setting *setting) {
    const char *value, *name = word_name(cli, setting->value, &value);
    if (!name)
        return cli_usage(cli, "--%s takes NAME=VALUE, not \"%s\"", option_name(setting->option),
                         setting->value);
    cJSON *parsed = word_parse(cli, value), *table = job;
    if (setting->option == OPTION_CONSTANT)
        table = member_container(job, "constants", false);
    if (setting->option == OPTION_TRY && parsed) {
        static const char *const keys[] = {"block", "shared_bytes", "carveout", NULL};
        table = member_container(job, "space", false);
        if (!names_include(keys, name))
            table = member_container(table, "defines", false);
        if (!cJSON_IsArray(parsed))
            return cJSON_AddItemToArray(member_container(table, name, true), parsed);
    }
    return member_set(table, name, parsed);
}

static bool apply_option(struct cli *cli, cJSON *job, const struct setting *setting) {
    const char *key = option_name(setting->option), *value = setting->value;
    switch (setting->option) {
    case OPTION_GRID:
    case OPTION_THREADS:
        cJSON_DeleteItemFromObjectCaseSensitive(job, "grid");
        cJSON_DeleteItemFromObjectCaseSensitive(job, "threads");
        return member_set(job, key, word_parse(cli, value));
    case OPTION_TYPE:
    case OPTION_ARCH:
    case OPTION_BLOCK:
    case OPTION_CARVEOUT:
    case OPTION_DEVICE: return member_set(job, key, word_parse(cli, value));
    case OPTION_SHARED_BYTES: return member_set(job, "shared_bytes", word_parse(cli, value));
    case OPTION_ENTRY: return member_set(job, key, cJSON_CreateString(value));
    case OPTION_TIME:
    case OPTION_TUNED: return member_set(job, key, cJSON_CreateTrue());
    case OPTION_INCLUDE:
        return cJSON_AddItemToArray(member_container(job, "include_dirs", true),
                                    cJSON_CreateString(resolve(cli, NULL, value)));
    case OPTION_PTX:
    case OPTION_CUBIN:
        return cJSON_AddItemToArray(member_container(job, "emit", true), cJSON_CreateString(key));
    case OPTION_DEFINE: return apply_define(cli, job, value);
    case OPTION_CONSTANT:
    case OPTION_SET:
    case OPTION_TRY: return apply_pair(cli, job, setting);
    default: return true;
    }
}

bool order_apply_options(struct cli *cli, cJSON *job) {
    if (!cJSON_IsObject(job))
        return fail(&cli->error, KJIT_INVALID, NULL, "a job must be a JSON object");
    for (size_t i = 0; i < cli->setting_count; i++)
        if (!apply_option(cli, job, &cli->settings[i]))
            return false;
    return true;
}

/* Values */

/* Keeps the node's key and its place, and takes `contents` over. */
static void become(cJSON *parent, cJSON *node, cJSON *contents) {
    if (node->string)
        cJSON_ReplaceItemInObjectCaseSensitive(parent, node->string, contents);
    else
        cJSON_ReplaceItemViaPointer(parent, node, contents);
}

static bool fill_var(cJSON *parent, const char *name, const cJSON *value) {
    bool filled = false;
    for (cJSON *node = parent->child, *next; node; node = next) {
        next = node->next;
        bool matches = strcmp(text_at(node, "var"), name) == 0;
        filled |= matches || fill_var(node, name, value);
        if (matches)
            become(parent, node, cJSON_Duplicate(value, true));
    }
    return filled;
}

static bool add_positional(struct cli *cli, cJSON *job, const char *out, cJSON *value) {
    if (out && cJSON_IsArray(value)) {
        cJSON *list = value;
        member_set(value = cJSON_CreateObject(), "data", list);
    }
    cJSON_AddItemToArray(member_container(job, "args", true), value);
    if (out && !cJSON_IsObject(value))
        return cli_usage(cli,
                         "%s= makes an output, which must be an array; a kernel's other "
                         "arguments go in order, with no names",
                         out);
    return !out || member_set(value, "out", cJSON_CreateString(out));
}

static bool add_value(struct cli *cli, cJSON *job, const char *word) {
    const char *text, *name = word_name(cli, word, &text);
    if (!fnmatch("[!@]*.npy", text, 0))
        return cli_usage(cli, "a file takes an @ before its name: @%s", text);
    cJSON *value = word_parse(cli, text);
    if (!value)
        return false;
    if (is_source(cli->operands[0]))
        return add_positional(cli, job, name, value);
    bool filled = name && fill_var(job, name, value);
    if (name && !filled && json_get(job, "template"))
        return member_set(member_container(job, "args", false), name, value);
    cJSON_Delete(value);
    return filled || (name ? cli_usage(cli, "the job has no {\"var\": \"%s\"}", name)
                           : cli_usage(cli, "\"%s\" needs a name: NAME=VALUE", word));
}

/* Files */

static bool may_hold_arrays(const cJSON *node) {
    static const char *const texts[] = {"defines", "headers", "space", "data", NULL};
    return node->child && !(node->string && names_include(texts, node->string));
}

static bool load_file(struct cli *cli, const struct order *order, const cJSON *node,
                      kjit_array *array) {
    static const char *const keys[] = {"npy", "out", "save", NULL};
    const char *path = NULL;
    return json_check_keys(node, keys, &cli->error) &&
           json_get_string(node, "npy", &path, &cli->error) &&
           array_load(cli, resolve(cli, order->base, path), array);
}

bool order_describe_files(struct cli *cli, const struct order *order, cJSON *node) {
    if (json_get(node, "npy")) {
        kjit_array array;
        if (!load_file(cli, order, node, &array))
            return false;
        cJSON_DeleteItemFromObjectCaseSensitive(node, "npy");
        array_add_form(node, &array);
    }
    if (cJSON_IsObject(node))
        cJSON_DeleteItemFromObjectCaseSensitive(node, "save");
    for (cJSON *child = node->child; child; child = child->next)
        if (may_hold_arrays(child) && !order_describe_files(cli, order, child))
            return false;
    return true;
}

/* Files become vars, so that the library carries them in host memory. */
static bool attach(struct cli *cli, struct order *order, cJSON *parent, cJSON *node) {
    struct attachment *attachment = ARENA_NEW(&cli->arena, struct attachment, 1);
    const char *save = NULL, *out = NULL;
    if (!json_get_string(node, "save", &save, &cli->error) ||
        !json_get_string(node, "out", &out, &cli->error))
        return false;
    if (save) {
        attachment->save = resolve(cli, order->base, save);
        if (!out)
            out = cJSON_AddStringToObject(node, "out", save)->valuestring;
        cJSON_DeleteItemFromObjectCaseSensitive(node, "save");
    }
    attachment->out = out ? arena_strdup(&cli->arena, out) : NULL;
    const struct attachment *other;
    LL_FOREACH (order->attachments, other) {
        if (out && other->out && strcmp(out, other->out) == 0)
            return fail(&cli->error, KJIT_INVALID, "out", "two outputs are named \"%s\"", out);
    }
    LL_APPEND(order->attachments, attachment);

    if (!json_get(node, "npy"))
        return true;
    if (!load_file(cli, order, node, &attachment->array))
        return false;
    attachment->var =
        out ? attachment->out : arena_printf(&cli->arena, "@%s", text_at(node, "npy"));
    cJSON *var = cJSON_CreateObject();
    cJSON_AddStringToObject(var, "var", attachment->var);
    become(parent, node, var);
    return true;
}

static bool attach_all(struct cli *cli, struct order *order, cJSON *parent) {
    for (cJSON *node = parent->child, *next; node; node = next) {
        next = node->next;
        if (!may_hold_arrays(node))
            continue;
        if (json_get(node, "var") && cJSON_GetArraySize(node) == 1)
            return cli_usage(cli, "the job needs a value: %s=VALUE", text_at(node, "var"));
        bool array = json_get(node, "npy") || json_get(node, "save") ||
                     cJSON_IsString(json_get(node, "out"));
        if (!(array ? attach(cli, order, parent, node) : attach_all(cli, order, node)))
            return false;
    }
    return true;
}

bool order_read(struct cli *cli, struct order *order) {
    if (!order_open(cli, cli->operands[0], order) || !order_apply_options(cli, order->tree))
        return false;
    for (size_t i = 1; i < cli->operand_count; i++)
        if (!add_value(cli, order->tree, cli->operands[i]))
            return false;
    if (!attach_all(cli, order, order->tree) || !cli_connect(cli))
        return false;
    order->job = kjit_job_json(cli->client, json_print(&cli->arena, order->tree));
    const struct attachment *attachment;
    LL_FOREACH (order->attachments, attachment) {
        if (attachment->var)
            (attachment->out ? kjit_set_inout : kjit_set_input)(
                kjit_arg(order->job, attachment->var), attachment->array);
    }
    return true;
}

void order_free(struct order *order) {
    kjit_job_free(order->job);
    cJSON_Delete(order->tree);
}

cJSON *order_call(struct cli *cli, const struct order *order, const char *method) {
    kjit_result *result = NULL;
    return cli_take(cli, kjit_job_call(order->job, method, &result), &result);
}
