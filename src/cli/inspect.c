/* `kjit compile` and `kjit inspect`: what a kernel takes, and how much of a GPU it fills. */
#include "base/base64.h"
#include "cli/order.h"
#include "cli/show.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define MAP_WIDTH 64
#define BAR_WIDTH 20

static void label(const char *text) {
    printf("%-11s", text);
}

static void show_declaration(const cJSON *variable) {
    show_text(stdout, text_at(variable, "type"));
    putchar(' ');
    show_text(stdout, text_at(variable, "name"));
    const cJSON *extent;
    cJSON_ArrayForEach (extent, json_get(variable, "shape")) {
        printf("[%.0f]", extent->valuedouble);
    }
}

static char letter_of(int index) {
    return (char)('A' + index % 26);
}

/* To scale, but for each array and each gap getting at least one cell. */
static void show_shared_map(const cJSON *arrays, double total) {
    printf("%11s|", "");
    double end = 0;
    int index = 0;
    const cJSON *array;
    cJSON_ArrayForEach (array, arrays) {
        double offset = number_at(array, "offset"), bytes = number_at(array, "bytes");
        if (offset > end)
            putchar('.');
        for (long cells = lround(fmax(1, bytes / total * MAP_WIDTH)); cells; cells--)
            putchar(letter_of(index));
        end = offset + bytes;
        index++;
    }
    puts(end < total ? ".|" : "|");
    index = 0;
    cJSON_ArrayForEach (array, arrays) {
        printf("%11s%c  at %6.0f  %6.0f bytes  ", "", letter_of(index++),
               number_at(array, "offset"), number_at(array, "bytes"));
        show_declaration(array);
        putchar('\n');
    }
}

static void show_kernel(const cJSON *kernel) {
    const char *entry = text_at(kernel, "entry");
    show_text(stdout, *entry ? entry : "kernel");
    putchar('(');
    const cJSON *item;
    cJSON_ArrayForEach (item, json_get(kernel, "params")) {
        show_text(stdout, text_at(item, "type"));
        fputs(item->next ? ", " : "", stdout);
    }
    puts(")");
    label("key");
    puts(text_at(kernel, "kernel"));
    label("registers");
    printf("%.0f a thread; %.0f bytes spilled, %.0f of local memory\n",
           number_at(kernel, "registers"), number_at(kernel, "spill_bytes"),
           number_at(kernel, "local_bytes"));
    cJSON_ArrayForEach (item, json_get(kernel, "constants")) {
        label("constant");
        show_declaration(item);
        printf(", %.0f bytes\n", number_at(item, "bytes"));
    }
    double dynamic = number_at(kernel, "shared.dynamic_bytes");
    label("shared");
    printf("%.0f bytes static, %.0f dynamic\n", number_at(kernel, "shared.static_bytes"), dynamic);
    if (cJSON_GetArraySize(node_at(kernel, "shared.arrays")) && dynamic > 0)
        show_shared_map(node_at(kernel, "shared.arrays"), dynamic);
}

static void show_occupancy(const cJSON *occupancy) {
    show_bar(stdout, number_at(occupancy, "percent") / 100, BAR_WIDTH);
    printf(" %3.0f%%  limited by ", number_at(occupancy, "percent"));
    show_value(stdout, json_get(occupancy, "limited_by"));
    putchar('\n');
}

static void show_sweep(const cJSON *rows, const char *key) {
    if (cJSON_GetArraySize(rows))
        printf("\nby %s\n", key);
    const cJSON *row;
    cJSON_ArrayForEach (row, rows) {
        printf("%9.0f  ", number_at(row, key));
        show_occupancy(row);
    }
}

static void show_extents(const cJSON *extents) {
    const cJSON *extent;
    cJSON_ArrayForEach (extent, extents) {
        printf("%.0f%s", extent->valuedouble, extent->next ? "x" : "");
    }
}

static void show_launch(const cJSON *launch) {
    show_kernel(launch);
    label("launch");
    show_extents(node_at(launch, "launch.grid"));
    fputs(" blocks of ", stdout);
    show_extents(node_at(launch, "launch.block"));
    fputs(" threads; carveout ", stdout);
    show_value(stdout, node_at(launch, "launch.carveout"));
    putchar('\n');
    label("occupancy");
    show_occupancy(json_get(launch, "occupancy"));
    printf("%11s%.0f blocks and %.0f warps on each multiprocessor\n", "",
           number_at(launch, "occupancy.blocks_per_sm"),
           number_at(launch, "occupancy.warps_per_sm"));
    show_sweep(json_get(launch, "by_block"), "block");
    show_sweep(json_get(launch, "by_carveout"), "carveout");
    show_messages(launch);
}

static void view_inspect(cJSON *result) {
    const cJSON *launch;
    cJSON_ArrayForEach (launch, json_get(result, "launches")) {
        show_launch(launch);
        fputs(launch->next ? "\n" : "", stdout);
    }
}

bool command_inspect(struct cli *cli) {
    struct order order;
    bool ok =
        order_read(cli, &order) && cli_show(cli, order_call(cli, &order, "inspect"), view_inspect);
    order_free(&order);
    return ok;
}

static void view_compile(cJSON *result) {
    show_kernel(result);
    label("cache");
    puts(text_at(result, "cache"));
    show_messages(result);
    show_lines(stderr, "", text_at(result, "log"));
}

/* Moves the result's "ptx" or "cubin" to the file that its option names. */
static bool save_code(struct cli *cli, cJSON *result, enum option option) {
    const char *path = cli->options[option], *key = option_name(option);
    if (!path)
        return true;
    const char *text = text_at(result, key);
    size_t size = strlen(text);
    if (option == OPTION_CUBIN) {
        char *code = arena_alloc(&cli->arena, size);
        if (!base64_decode(text, size, code, &size))
            size = 0;
        text = code;
    }
    bool ok = size ? cli_write_file(cli, path, NULL, 0, text, size)
                   : cli_trouble(cli, "this kernel has no %s", key);
    cJSON_DeleteItemFromObjectCaseSensitive(result, key);
    return ok;
}

bool command_compile(struct cli *cli) {
    struct order order;
    cJSON *result = NULL;
    bool ok = order_read(cli, &order) && (result = order_call(cli, &order, "compile")) &&
              save_code(cli, result, OPTION_PTX) && save_code(cli, result, OPTION_CUBIN);
    if (ok)
        cli_show(cli, result, view_compile);
    else
        cJSON_Delete(result);
    order_free(&order);
    return ok;
}
