/* `kjit buffer`. Only named buffers outlive one command. */
#include "base/json_write.h"
#include "base/value.h"
#include "cli/arrays.h"
#include "cli/order.h"
#include "cli/show.h"

#include <string.h>

static void view_nothing(cJSON *result) {
    (void)result;
}

static void view_list(cJSON *result) {
    if (!cJSON_GetArraySize(json_get(result, "buffers")))
        puts("no buffers");
    show_table(json_get(result, "buffers"), NULL, 0);
}

bool command_buffer_list(struct cli *cli) {
    return cli_show(cli, cli_call(cli, "buffer.list", NULL), view_list);
}

static bool call_on_buffer(struct cli *cli, const char *method) {
    cJSON *params = cJSON_CreateObject();
    cJSON_AddStringToObject(params, "buffer", cli->operands[0]);
    return cli_show(cli, cli_call(cli, method, params), view_nothing);
}

bool command_buffer_free(struct cli *cli) {
    return call_on_buffer(cli, "buffer.free");
}

bool command_buffer_accept(struct cli *cli) {
    return call_on_buffer(cli, "buffer.accept");
}

static bool convert(struct cli *cli, const cJSON *node, kjit_type type, kjit_array *array) {
    struct value value;
    if (!value_parse(node, NULL, &cli->arena, &value, &cli->error))
        return false;
    if (value.kind != VALUE_ARRAY || value.array.source >= ARRAY_BUFFER)
        return cli_usage(cli, "the value must be @FILE.npy, zeros:SHAPE or a list, such as \"1,\"");
    if (!type && !value.array.type)
        return cli_usage(cli, "give the buffer's --type");
    if (!array_settle(&value.array, type, &cli->error))
        return false;
    *array = array_of(value.array.type, &value.array.shape, NULL);
    return array_allocate(cli, array) && (value.array.source == ARRAY_ZEROS ||
                                          array_store(&value.array, array->data, &cli->error));
}

/* The second operand. `type` may be KJIT_UNTYPED. */
static bool read_contents(struct cli *cli, kjit_type type, kjit_array *array) {
    const char *word = cli->operands[1];
    if (*word == '@')
        return array_load(cli, word + 1, array) &&
               (!type || type == array->type ||
                fail(&cli->error, KJIT_INVALID, "type",
                     "%s holds %s, not %s; convert it with astype()", word + 1,
                     type_name(array->type), type_name(type)));
    cJSON *node = word_parse(cli, word);
    bool ok = node && convert(cli, node, type, array);
    cJSON_Delete(node);
    return ok;
}

bool command_buffer_create(struct cli *cli) {
    kjit_type type = KJIT_UNTYPED;
    uint64_t device = 0;
    kjit_array contents = {0};
    if ((cli->options[OPTION_TYPE] && !type_parse(cli->options[OPTION_TYPE], &type, &cli->error)) ||
        !cli_count(cli, OPTION_DEVICE, &device) || !read_contents(cli, type, &contents) ||
        !cli_connect(cli))
        return false;
    if (text_after(cli->operands[1], "zeros:"))
        contents.data = NULL;
    struct bytes options = {0};
    bytes_printf(&options, "{\"device\":%llu,\"readonly\":%s,\"name\":", (unsigned long long)device,
                 cli->options[OPTION_READONLY] ? "true" : "false");
    json_put_string(&options, cli->operands[0]);
    bytes_put(&options, "}");
    char handle[KJIT_HANDLE_SIZE];
    bool ok = cli_check(cli, kjit_buffer_create(cli->client, contents, options.data, handle));
    bytes_free(&options);
    if (!ok)
        return false;
    cJSON *result = cJSON_CreateObject();
    cJSON_AddStringToObject(result, "buffer", handle);
    array_add_form(result, &contents);
    return cli_show(cli, result, view_nothing);
}

static bool describe(struct cli *cli, uint64_t *offset, kjit_array *array) {
    return cli_count(cli, OPTION_OFFSET, offset) && cli_connect(cli) &&
           cli_check(cli, kjit_buffer_describe(cli->client, cli->operands[0], array));
}

bool command_buffer_write(struct cli *cli) {
    uint64_t offset = 0;
    kjit_array array;
    return describe(cli, &offset, &array) && read_contents(cli, array.type, &array) &&
           cli_check(cli, kjit_buffer_write(cli->client, cli->operands[0], offset, array)) &&
           cli_show(cli, cJSON_CreateObject(), view_nothing);
}

/* With an offset and no shape, the part is the rest of the buffer. */
static bool choose_part(struct cli *cli, uint64_t offset, kjit_array *array) {
    uint64_t count = array_count(array);
    if (!cli->options[OPTION_SHAPE]) {
        if (offset)
            *array = kjit_vector(array->type, NULL, count - min_u64(offset, count));
        return true;
    }
    cJSON *form =
        word_parse(cli, arena_printf(&cli->arena, "zeros:%s", cli->options[OPTION_SHAPE]));
    cJSON_AddStringToObject(form, "type", type_name(array->type));
    bool ok = array_from_json(form, array, &cli->error);
    cJSON_Delete(form);
    return ok && (array_count(array) <= count ||
                  fail(&cli->error, KJIT_INVALID, "shape", "the buffer has only %llu elements",
                       (unsigned long long)count));
}

bool command_buffer_read(struct cli *cli) {
    const char *path = cli->options[OPTION_OUT];
    uint64_t offset = 0;
    kjit_array array;
    return describe(cli, &offset, &array) && choose_part(cli, offset, &array) &&
           array_allocate(cli, &array) &&
           cli_check(cli, kjit_buffer_read(cli->client, cli->operands[0], offset, array)) &&
           (!path || array_save(cli, path, &array)) &&
           cli_show(cli, array_present(cli, NULL, &array, path, false), view_nothing);
}
