#include "server/warm.h"

#include <fcntl.h>
#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define EXIT_USAGE 2
#define FEWEST_DESCRIPTORS 32

static const char usage[] =
    "Usage: kjitd [OPTION]...\n"
    "Compile, cache and run CUDA kernels for clients of a Unix socket.\n"
    "\n"
    "  --config FILE      a JSON configuration; none is needed\n"
    "  --socket PATH      default: $KJIT_SOCKET, else $XDG_RUNTIME_DIR/kjit/kjit.sock,\n"
    "                     else /tmp/kjit-UID/kjit.sock\n"
    "  --cache-dir DIR    default: $XDG_CACHE_HOME/kjit, else ~/.cache/kjit\n"
    "  --device DEVICE    auto: every GPU (the default); sim: the CPU; none: only compile\n"
    "  --log-level LEVEL  error, warning, info (the default) or debug\n"
    "  --check-config     check the configuration and exit\n"
    "  --help, --version\n"
    "\n"
    "It stays in the foreground. SIGTERM lets jobs in flight finish; SIGHUP reloads the\n"
    "warm list, the templates and the limits.\n";

/* Returns an exit status, or -1 to go on. */
static int parse_flags(int argc, char **argv, struct config_flags *flags, bool *check_only) {
    static const struct option options[] = {{"config", required_argument, NULL, 'c'},
                                            {"socket", required_argument, NULL, 's'},
                                            {"cache-dir", required_argument, NULL, 'C'},
                                            {"device", required_argument, NULL, 'd'},
                                            {"log-level", required_argument, NULL, 'l'},
                                            {"check-config", no_argument, NULL, 'k'},
                                            {"help", no_argument, NULL, 'h'},
                                            {"version", no_argument, NULL, 'v'},
                                            {0}};
    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        switch (option) {
        case 'c': flags->file = optarg; break;
        case 's': flags->socket = optarg; break;
        case 'C': flags->cache_dir = optarg; break;
        case 'd': flags->device = optarg; break;
        case 'l': flags->log_level = optarg; break;
        case 'k': *check_only = true; break;
        case 'h': fputs(usage, stdout); return EXIT_SUCCESS;
        case 'v': puts("kjitd " KJIT_VERSION); return EXIT_SUCCESS;
        default: fputs("Try kjitd --help.\n", stderr); return EXIT_USAGE;
        }
    }
    if (optind == argc)
        return -1;
    log_error("unexpected argument \"%s\"; a configuration file goes after --config", argv[optind]);
    return EXIT_USAGE;
}

static int report(struct error *error, int status) {
    log_error("%s%s%s", error->field, error->field[0] ? ": " : "", error->message);
    error_clear(error);
    return status;
}

static bool prepare_process(struct error *error) {
    /* If a standard stream were closed, the log would go to whatever took its number. */
    int fd;
    while ((fd = open("/dev/null", O_RDWR)) >= 0 && fd <= STDERR_FILENO)
        continue;
    close(fd);
    struct rlimit descriptors;
    getrlimit(RLIMIT_NOFILE, &descriptors);
    descriptors.rlim_cur = descriptors.rlim_max;
    setrlimit(RLIMIT_NOFILE, &descriptors);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    return descriptors.rlim_cur >= FEWEST_DESCRIPTORS ||
           fail(error, KJIT_LIMIT, NULL,
                "the daemon needs at least %d open files; raise `ulimit -n`", FEWEST_DESCRIPTORS);
}

int main(int argc, char **argv) {
    if (argc == 4 && strcmp(argv[1], "--executor") == 0)
        return executor_main(argv[2], (unsigned)strtoul(argv[3], NULL, 10));
    if (argc >= 2 && strcmp(argv[1], "--compile-worker") == 0)
        return compile_worker_main();

    struct config_flags flags = {0};
    bool check_only = false;
    int status = parse_flags(argc, argv, &flags, &check_only);
    if (status >= 0)
        return status;
    struct error error = {0};
    struct config *config = config_load(&flags, &error);
    if (!config)
        return report(&error, EXIT_USAGE);
    if (check_only) {
        bool sound = warm_check(config, &error);
        config_free(config);
        if (sound)
            puts("The configuration is valid.");
        return sound ? EXIT_SUCCESS : report(&error, EXIT_USAGE);
    }
    log_set_level(config->log_level);
    return prepare_process(&error) && server_run(config, &flags, &error)
               ? EXIT_SUCCESS
               : report(&error, EXIT_FAILURE);
}
