/* `kjit cache`. */
#include "cli/order.h"
#include "cli/show.h"

static void view_list(cJSON *result) {
    static const char *const columns[] = {"key",   "entry", "type", "arch", "shared_bytes",
                                          "bytes", "uses",  "held", NULL};
    const cJSON *entries = json_get(result, "entries");
    show_table(entries, columns, 0);
    printf("%d of %.0f kernels\n", cJSON_GetArraySize(entries), number_at(result, "total"));
}

bool command_cache_list(struct cli *cli) {
    uint64_t limit = 0;
    if (!cli_count(cli, OPTION_LIMIT, &limit))
        return false;
    cJSON *params = cJSON_CreateObject();
    if (cli->options[OPTION_LIMIT])
        json_add_count(params, "limit", limit);
    return cli_show(cli, cli_call(cli, "cache.list", params), view_list);
}

bool command_cache_clear(struct cli *cli) {
    cJSON *params = cJSON_CreateObject();
    if (cli->operand_count)
        member_set(params, "kernels",
                   cJSON_CreateStringArray(cli->operands, (int)cli->operand_count));
    return cli_show(cli, cli_call(cli, "cache.clear", params), show_object);
}

static void view_explain(cJSON *result) {
    const cJSON *nearest = json_get(result, "nearest");
    if (json_get(result, "kernel")) {
        printf("a hit, from %s: %s\n", text_at(result, "cache"), text_at(result, "kernel"));
    } else if (!cJSON_IsObject(nearest)) {
        printf("a miss: none of the %.0f cached kernels is like it\n",
               number_at(result, "searched"));
    } else {
        printf("a miss: it differs from the nearest kernel, %.*s (", SHORT_KEY_LENGTH,
               text_at(nearest, "key"));
        show_text(stdout, text_at(nearest, "entry"));
        puts("), in");
        static const char *const columns[] = {"part", "name", "cached", "requested", NULL};
        show_table(json_get(result, "differences"), columns, 2);
    }
}

bool command_cache_explain(struct cli *cli) {
    struct order order;
    bool ok = order_read(cli, &order) &&
              cli_show(cli, order_call(cli, &order, "cache.explain"), view_explain);
    order_free(&order);
    return ok;
}
