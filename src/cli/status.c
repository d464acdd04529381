/* `kjit info`, `kjit templates` and `kjit top`. */
#include "base/spin.h"
#include "cli/cli.h"
#include "cli/show.h"

#include <math.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define HEADER_LINES 9

static void view_info(cJSON *info) {
    /* A device has too many members for a row of a table. */
    cJSON *devices = cJSON_DetachItemFromObjectCaseSensitive(info, "devices");
    for (int index = 0; devices && devices->child; index++) {
        char key[24];
        snprintf(key, sizeof key, "device %d", index);
        cJSON_AddItemToObject(info, key, cJSON_DetachItemFromArray(devices, 0));
    }
    cJSON_Delete(devices);
    show_object(info);
}

bool command_info(struct cli *cli) {
    return cli_show(cli, cli_call(cli, "info", NULL), view_info);
}

static void view_templates(cJSON *result) {
    show_table(json_get(result, "templates"), (const char *const[]){"name", "summary", NULL}, 0);
    puts("\n`kjit templates NAME` shows one's arguments.");
}

bool command_templates(struct cli *cli) {
    cJSON *result = cli_call(cli, "templates", NULL);
    if (!result || !cli->operand_count)
        return cli_show(cli, result, view_templates);
    cJSON *list = cJSON_GetObjectItemCaseSensitive(result, "templates"), *each;
    const char **names = ARENA_NEW(&cli->arena, const char *, (size_t)cJSON_GetArraySize(list) + 1);
    size_t count = 0;
    cJSON_ArrayForEach (each, list) {
        if (strcmp(names[count++] = text_at(each, "name"), cli->operands[0]) == 0)
            break;
    }
    bool ok =
        each ? cli_show(cli, cJSON_DetachItemViaPointer(list, each), show_object)
             : fail_unknown(&cli->error, KJIT_NOT_FOUND, NULL, "template", cli->operands[0], names);
    cJSON_Delete(result);
    return ok;
}

/* top */

/* Gives each row a "per_s": how fast its `counter` grew, matching the earlier rows by `key`. */
static void add_rates(cJSON *rows, const cJSON *earlier, const char *key, const char *counter,
                      double seconds) {
    cJSON *row;
    cJSON_ArrayForEach (row, rows) {
        const cJSON *before = earlier ? earlier->child : NULL;
        while (before && (!cJSON_Compare(json_get(before, key), json_get(row, key), true) ||
                          number_at(before, "device") != number_at(row, "device")))
            before = before->next;
        cJSON_AddNumberToObject(row, "per_s",
                                (number_at(row, counter) - number_at(before, counter)) / seconds);
    }
}

static void show_busiest(cJSON *rows, const char *const *columns, int room) {
    cJSON *busiest = cJSON_CreateArray();
    for (; room > 0 && rows && rows->child; room--) {
        cJSON *row, *best = rows->child;
        cJSON_ArrayForEach (row, rows) {
            if (number_at(row, "per_s") > number_at(best, "per_s"))
                best = row;
        }
        cJSON_AddItemToArray(busiest, cJSON_DetachItemViaPointer(rows, best));
    }
    putchar('\n');
    show_table(busiest, columns, 0);
    cJSON_Delete(busiest);
}

static void view_top(cJSON *stats) {
    struct winsize window = {.ws_row = 24};
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) == 0)
        fputs("\033[H\033[J", stdout);
    double hits = number_at(stats, "hits.memory") + number_at(stats, "hits.disk") +
                  number_at(stats, "hits.remote");
    double compiles = number_at(stats, "compiles");
    printf("jobs     %.0f/s; %.0f in all, %.0f failed, %.0f faults; up %.0f s\n",
           number_at(stats, "jobs_per_s"), number_at(stats, "jobs"),
           number_at(stats, "jobs_failed"), number_at(stats, "faults"),
           number_at(stats, "uptime_s"));
    printf("latency  p50 %.0f, p90 %.0f, p99 %.0f \xc2\xb5s\n", number_at(stats, "latency_us.p50"),
           number_at(stats, "latency_us.p90"), number_at(stats, "latency_us.p99"));
    printf("cache    %.1f%% hits: %.0f memory, %.0f disk, %.0f remote; %.0f compiles\n",
           hits ? 100 * hits / (hits + compiles) : 0, number_at(stats, "hits.memory"),
           number_at(stats, "hits.disk"), number_at(stats, "hits.remote"), compiles);
    printf("memory   %.1f MiB on devices, %.1f pinned; %.0f buffers, %.0f modules\n",
           number_at(stats, "memory.device_bytes") / MIB,
           number_at(stats, "memory.pinned_bytes") / MIB, number_at(stats, "memory.buffers"),
           number_at(stats, "memory.modules"));
    int room = ((window.ws_row > HEADER_LINES + 2 ? window.ws_row : 24) - HEADER_LINES) / 2;
    show_busiest(cJSON_GetObjectItemCaseSensitive(stats, "clients"),
                 (const char *const[]){"id", "pid", "per_s", "jobs", "in_flight", "faults", NULL},
                 room);
    show_busiest(cJSON_GetObjectItemCaseSensitive(stats, "kernels"),
                 (const char *const[]){"kernel", "device", "per_s", "launches", "entry", NULL},
                 room);
}

bool command_top(struct cli *cli) {
    double interval = 1;
    uint64_t limit = SHAPE_MAX_COUNT, earlier_at = 0;
    cJSON *earlier = NULL, *stats = NULL;
    if (!cli_number(cli, OPTION_INTERVAL, 0.01, 3600, &interval) ||
        !cli_count(cli, OPTION_LIMIT, &limit))
        return false;
    for (uint64_t shown = 0; shown < limit && !ferror(stdout); shown++) {
        if (shown)
            usleep((useconds_t)(interval * 1e6));
        if (!(stats = cli_call(cli, "stats", NULL)))
            break;
        /* The first rates are averages since the daemon started. */
        uint64_t now = clock_ns();
        double seconds =
            earlier ? (double)(now - earlier_at) / SECONDS : fmax(number_at(stats, "uptime_s"), 1);
        cJSON_AddNumberToObject(stats, "jobs_per_s",
                                (number_at(stats, "jobs") - number_at(earlier, "jobs")) / seconds);
        add_rates(cJSON_GetObjectItemCaseSensitive(stats, "clients"), json_get(earlier, "clients"),
                  "id", "jobs", seconds);
        add_rates(cJSON_GetObjectItemCaseSensitive(stats, "kernels"), json_get(earlier, "kernels"),
                  "kernel", "launches", seconds);
        cJSON_Delete(earlier);
        earlier = stats;
        earlier_at = now;
        cli_show(cli, cJSON_Duplicate(stats, true), view_top);
        fflush(stdout);
    }
    cJSON_Delete(earlier);
    return !cli->error.kind;
}
