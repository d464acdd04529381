/* The `kjit` command: its tables of commands and options, which drive parsing and help. */
#include "cli/cli.h"
#include "cli/show.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const struct option_form {
    const char *name;
    char letter;
    const char *value; /* NULL for a flag */
    const char *help;
} option_forms[OPTION_COUNT] = {
    [OPTION_TYPE] = {"type", 't', "TYPE", "the element type, T in a kernel: f32, i64, ..."},
    [OPTION_ENTRY] = {"entry", 'e', "NAME", "the kernel in the source, such as 'blur<T,5>'"},
    [OPTION_DEFINE] = {"define", 'D', "NAME=VALUE", "define a macro"},
    [OPTION_INCLUDE] = {"include", 'I', "FOLDER", "search this folder for headers"},
    [OPTION_SHARED_BYTES] = {"shared-bytes", 0, "N", "dynamic shared memory for each block"},
    [OPTION_ARCH] = {"arch", 0, "ARCH", "compile for this architecture, such as sm_90"},
    [OPTION_SET] = {"set", 0, "KEY=VALUE", "set any other key of the job"},
    [OPTION_GRID] = {"grid", 'g', "X[,Y[,Z]]", "the number of blocks"},
    [OPTION_THREADS] = {"threads", 'n', "X[,Y[,Z]]", "or of threads in all"},
    [OPTION_BLOCK] = {"block", 'b', "X[,Y[,Z]]", "the threads in a block"},
    [OPTION_CARVEOUT] = {"carveout", 0, "PERCENT", "shared memory against L1; or shared, or l1"},
    [OPTION_CONSTANT] = {"constant", 'c', "NAME=VALUE", "set a __constant__ variable"},
    [OPTION_DEVICE] = {"device", 0, "INDEX", "which GPU"},
    [OPTION_TIME] = {"time", 0, NULL, "report the time on the GPU"},
    [OPTION_TUNED] = {"tuned", 0, NULL, "use the values that `kjit tune` found"},
    [OPTION_OUT] = {"out", 'o', "[NAME=]FILE", "save an output as a .npy file"},
    [OPTION_TRY] = {"try", 0, "KEY=A,B,...", "values of block, shared_bytes, carveout or a macro"},
    [OPTION_PTX] = {"ptx", 0, "FILE", "save the PTX"},
    [OPTION_CUBIN] = {"cubin", 0, "FILE", "save the cubin"},
    [OPTION_TIMEOUT] = {"timeout", 0, "SECONDS", "give up after this long"},
    [OPTION_PROMETHEUS] = {"prometheus", 0, NULL, "print Prometheus's text format"},
    [OPTION_INTERVAL] = {"interval", 0, "SECONDS", "the time between updates (1)"},
    [OPTION_LIMIT] = {"limit", 0, "N", "stop after this many"},
    [OPTION_OFFSET] = {"offset", 0, "N", "start this many elements in"},
    [OPTION_SHAPE] = {"shape", 0, "A[,B...]", "take a part of this shape"},
    [OPTION_READONLY] = {"readonly", 0, NULL, "let nothing write to it"},
    [OPTION_SOCKET] = {"socket", 's', "PATH", "the daemon's socket; else $KJIT_SOCKET"},
    [OPTION_JSON] = {"json", 0, NULL, "print JSON, as in a pipe"},
    [OPTION_TEXT] = {"text", 0, NULL, "print for a person, as on a terminal"},
    [OPTION_HELP] = {"help", 'h', NULL, "show this help"},
};

#define ONE(option) ((uint64_t)1 << OPTION_##option)
#define SPAN(first, last) (2 * ONE(last) - ONE(first))
#define COMMON SPAN(SOCKET, HELP)
#define KERNEL SPAN(TYPE, SET)
#define JOB SPAN(TYPE, DEVICE)
#define ANY SIZE_MAX

static const char job_help[] =
    "JOB is a template's name, a job file, a .cu file, or - for standard input. A template's\n"
    "arguments and a job file's vars are NAME=VALUE. A .cu file's arguments go in order, and\n"
    "there NAME=VALUE also makes the array an output. A VALUE is a number, a word, JSON, or:\n"
    "  1,2,3   a list          zeros:4,8   zeros of a shape\n"
    "  @x.npy  a NumPy file    buffer:b    a named buffer\n"
    "\n"
    "  kjit run dot a=1,2,3 b=@b.npy\n"
    "  kjit run scale.cu -t f32 -n 1000 -b 256 x=@x.npy 2.5 1000 -o scaled.npy\n";

static const struct command {
    const char *name, *subcommand; /* the first of a name is its default */
    command_function *function;
    const char *operands;
    size_t fewest, most;
    uint64_t options;
    const char *summary, *details;
} commands[] = {
    {"run", NULL, command_run, "JOB [VALUE...]", 0, ANY, JOB | SPAN(TIME, OUT),
     "Run a job and print its outputs", job_help},
    {"compile", NULL, command_compile, "JOB [VALUE...]", 0, ANY, KERNEL | SPAN(PTX, CUBIN),
     "Compile a kernel into the cache", job_help},
    {"inspect", NULL, command_inspect, "JOB [VALUE...]", 0, ANY, JOB | ONE(TUNED),
     "Show a job's registers, shared memory and occupancy", job_help},
    {"tune", NULL, command_tune, "JOB [VALUE...]", 0, ANY, JOB | ONE(TRY),
     "Find and keep a job's fastest settings", job_help},
    {"warm", NULL, command_warm, "JOB...", 0, ANY, KERNEL, "Compile many kernels in parallel",
     "Each JOB is a template's name, a .cu file, or a file with a job, a list of jobs or a\n"
     "daemon's configuration. --type and --shared-bytes take lists.\n"
     "\n"
     "  kjit warm dot reduce --type f32,f64\n"},
    {"wait", NULL, command_wait, "", 0, 0, ONE(TIMEOUT), "Wait until the daemon has warmed up",
     "With no --timeout, the daemon has 5 seconds to appear and any time to warm up.\n"},
    {"templates", NULL, command_templates, "[NAME]", 0, 1, 0, "List the templates, or show one",
     NULL},
    {"info", NULL, command_info, "", 0, 0, 0, "Show the daemon's devices, compiler and limits",
     NULL},
    {"stats", NULL, command_stats, "", 0, 0, ONE(PROMETHEUS), "Show the daemon's counters", NULL},
    {"top", NULL, command_top, "", 0, 0, SPAN(INTERVAL, LIMIT),
     "Watch clients, kernels, hit rates and latencies", NULL},
    {"cache", "list", command_cache_list, "", 0, 0, ONE(LIMIT), "List cached kernels", NULL},
    {"cache", "clear", command_cache_clear, "[KEY...]", 0, ANY, 0,
     "Remove these kernels, or all of them", "The start of a key is enough.\n"},
    {"cache", "explain", command_cache_explain, "JOB [VALUE...]", 0, ANY, KERNEL,
     "Say why a kernel would miss the cache", job_help},
    {"buffer", "list", command_buffer_list, "", 0, 0, 0, "List the named buffers", NULL},
    {"buffer", "create", command_buffer_create, "NAME VALUE", 2, 2,
     ONE(TYPE) | ONE(DEVICE) | ONE(READONLY), "Make a named buffer on the GPU",
     "  kjit buffer create image @image.npy\n"
     "  kjit buffer create sums zeros:768 --type f32\n"},
    {"buffer", "write", command_buffer_write, "NAME VALUE", 2, 2, ONE(OFFSET),
     "Write a list or a .npy file to a buffer", NULL},
    {"buffer", "read", command_buffer_read, "NAME", 1, 1, ONE(OUT) | SPAN(OFFSET, SHAPE),
     "Print or save a buffer", NULL},
    {"buffer", "free", command_buffer_free, "NAME", 1, 1, 0, "Free a buffer", NULL},
    {"buffer", "accept", command_buffer_accept, "NAME", 1, 1, 0, "Use a tainted buffer as it is",
     NULL},
    {"doctor", NULL, command_doctor, "", 0, 0, 0, "Check the installation, and say how to mend it",
     "With no daemon running, it starts one of its own for the checks.\n"},
};

const char *option_name(enum option option) {
    return option_forms[option].name;
}

/* Help */

static const char *full_name(struct cli *cli, const struct command *command) {
    return command->subcommand
               ? arena_printf(&cli->arena, "%s %s", command->name, command->subcommand)
               : command->name;
}

static void help_options(struct cli *cli, uint64_t options) {
    puts("\nOptions:");
    for (enum option option = 0; option < OPTION_COUNT; option++) {
        const struct option_form *form = &option_forms[option];
        if (options >> option & 1)
            printf("  %-3s --%-22s %s\n",
                   form->letter ? arena_printf(&cli->arena, "-%c,", form->letter) : "",
                   arena_printf(&cli->arena, "%s %s", form->name, form->value ? form->value : ""),
                   form->help);
    }
}

/* A NULL `name` lists them all. */
static void help_commands(struct cli *cli, const char *name) {
    printf("Usage: kjit COMMAND [ARGUMENT...]\n"
           "Compiles and runs CUDA kernels through the kjitd daemon.\n\nCommands:\n");
    for (const struct command *each = commands; each < commands + COUNT_OF(commands); each++)
        if (!name || strcmp(name, each->name) == 0)
            printf("  %-15s %s\n", full_name(cli, each), each->summary);
    help_options(cli, COMMON);
    printf("      --%-22s show the version\n\nExit codes:\n  0 success, %d trouble, %d usage",
           "version", EXIT_TROUBLE, EXIT_USAGE);
    for (kjit_status kind = 1; kind <= KJIT_DISCONNECTED; kind++)
        printf(",%s%d %s", kind % 5 == 3 ? "\n  " : " ", EXIT_USAGE + kind, error_kind_name(kind));
    puts("\n\n`kjit COMMAND --help` says more.");
}

static void help_command(struct cli *cli, const struct command *command) {
    printf("Usage: kjit %s [OPTION...] %s\n%s.\n", full_name(cli, command), command->operands,
           command->summary);
    if (command->details)
        printf("\n%s", command->details);
    help_options(cli, command->options | COMMON);
}

/* Parsing. getopt() would take a negative number for an option. */

static bool is_option(const char *word) {
    return word[0] == '-' && (word[1] == '-' || isalpha((unsigned char)word[1])) &&
           strncmp(word, "-inf", 4) != 0;
}

static bool unknown(struct cli *cli, const char *noun, const char *word, const char *const *names) {
    const char *nearest = nearest_name(word, names);
    return nearest ? cli_usage(cli, "unknown %s \"%s\"; did you mean \"%s\"?", noun, word, nearest)
                   : cli_usage(cli, "unknown %s \"%s\"", noun, word);
}

/* Advances *words past a value that is a word of its own. */
static bool parse_option(struct cli *cli, char ***words) {
    const char *word = **words, *names[OPTION_COUNT + 1] = {0};
    bool long_form = word[1] == '-';
    size_t length = long_form ? strcspn(word, "=") : 2;
    const char *given = arena_printf(&cli->arena, "%.*s", (int)length, word);
    const char *value = word[length] ? word + length + long_form : NULL;
    for (enum option option = 0; option < OPTION_COUNT; option++) {
        const struct option_form *form = &option_forms[option];
        names[option] = arena_printf(&cli->arena, "--%s", form->name);
        if (long_form ? strcmp(given, names[option]) != 0 : word[1] != form->letter)
            continue;
        if (!form->value && value)
            return cli_usage(cli, "%s takes no value", given);
        if (form->value && !value && !(value = *++*words))
            return cli_usage(cli, "%s needs a value: %s", given, form->value);
        cli->options[option] = value ? value : "";
        cli->settings[cli->setting_count++] = (struct setting){option, cli->options[option]};
        return true;
    }
    return unknown(cli, "option", given, names);
}

static bool parse_words(struct cli *cli, size_t count, char **words) {
    cli->operands = ARENA_NEW(&cli->arena, const char *, count + 1);
    cli->settings = ARENA_NEW(&cli->arena, struct setting, count + 1);
    for (bool options = true; *words; words++) {
        if (options && strcmp(*words, "--") == 0)
            options = false;
        else if (!options || !is_option(*words))
            cli->operands[cli->operand_count++] = *words;
        else if (!parse_option(cli, &words))
            return false;
    }
    return true;
}

static const char *shift(struct cli *cli) {
    if (!cli->operand_count)
        return NULL;
    cli->operand_count--;
    return *cli->operands++;
}

static const struct command *find_command(struct cli *cli, const char *name) {
    const char *names[COUNT_OF(commands) + 1] = {0}, *subcommands[COUNT_OF(commands) + 1] = {0};
    size_t subcommand_count = 0;
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        const struct command *command = &commands[i];
        names[i] = command->name;
        if (strcmp(name, command->name) != 0)
            continue;
        if (!command->subcommand || !cli->operand_count)
            return command;
        if (strcmp(cli->operands[0], command->subcommand) == 0 && shift(cli))
            return command;
        subcommands[subcommand_count++] = command->subcommand;
    }
    unknown(cli, "command", subcommand_count ? cli->operands[0] : name,
            subcommand_count ? subcommands : names);
    return NULL;
}

static bool dispatch(struct cli *cli) {
    const char *name = shift(cli);
    bool help = cli->options[OPTION_HELP] || !name;
    if (name && strcmp(name, "help") == 0) {
        help = true;
        name = shift(cli);
    }
    bool bare = !cli->operand_count;
    const struct command *command = name ? find_command(cli, name) : NULL;
    if (name && !command)
        return false;
    if (help) {
        if (!command || (command->subcommand && bare))
            help_commands(cli, name);
        else
            help_command(cli, command);
        return true;
    }
    for (enum option option = 0; option < OPTION_COUNT; option++)
        if (cli->options[option] && !((command->options | COMMON) >> option & 1))
            return cli_usage(cli, "`kjit %s` has no option --%s", full_name(cli, command),
                             option_name(option));
    if (cli->operand_count < command->fewest || cli->operand_count > command->most)
        return cli_usage(cli, "`kjit %s` takes %s", full_name(cli, command),
                         command->most ? command->operands : "no arguments");
    cli->readable =
        !cli->options[OPTION_JSON] && (cli->options[OPTION_TEXT] || isatty(STDOUT_FILENO));
    return command->function(cli);
}

static int report(const struct cli *cli) {
    const struct error *error = &cli->error;
    if (error->log)
        show_lines(stderr, "", error->log);
    fputs("kjit: ", stderr);
    if (!cli->exit_code)
        fprintf(stderr, "%s: ", error_kind_name(error->kind));
    if (*error->field) {
        show_text(stderr, error->field);
        fputs(": ", stderr);
    }
    show_lines(stderr, "", error->message);
    if (cli->exit_code == EXIT_USAGE)
        fputs("See `kjit --help`.\n", stderr);
    return cli->exit_code ? cli->exit_code : EXIT_USAGE + (int)error->kind;
}

int main(int argc, char **argv) {
    if (argc == 2 && strcmp(argv[1], "--version") == 0)
        return printf("kjit %s\n", kjit_version()) < 0;
    struct cli cli = {0};
    bool ok = parse_words(&cli, (size_t)argc, argv + 1) && dispatch(&cli);
    if ((fflush(stdout) != 0 || ferror(stdout)) && ok)
        ok = cli_trouble(&cli, "cannot write to standard output: %m");
    int exit_code = ok ? EXIT_SUCCESS : report(&cli);
    kjit_close(cli.client);
    error_clear(&cli.error);
    arena_free(&cli.arena);
    return exit_code;
}
