/* `kjit doctor`. Only kjitd knows how it finds the driver and the compiler, so the checks ask a
 * daemon: the running one, or else one started for the purpose. */
#include "base/spin.h"
#include "base/system.h"
#include "cli/cli.h"
#include "cli/show.h"

#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define PATIENCE (30 * SECONDS)

struct doctor {
    struct cli *cli;
    cJSON *checks;
    int problems;
    pid_t daemon; /* its own, or 0 */
    int log;
    char folder[32];
};

/* A NULL `fix` means that all is well. */
__attribute__((format(printf, 4, 5))) static void record(struct doctor *doctor, const char *name,
                                                         const char *fix, const char *format, ...) {
    char detail[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(detail, sizeof detail, format, arguments);
    va_end(arguments);
    cJSON *check = cJSON_CreateObject();
    cJSON_AddStringToObject(check, "check", name);
    cJSON_AddBoolToObject(check, "ok", !fix);
    cJSON_AddStringToObject(check, "detail", detail);
    if (fix && *fix)
        cJSON_AddStringToObject(check, "fix", fix);
    cJSON_AddItemToArray(doctor->checks, check);
    doctor->problems += fix != NULL;
}

/* A daemon of its own */

static void become_daemon(int log, const char *socket) {
    char self[4096] = "";
    dup2(log, STDOUT_FILENO);
    dup2(log, STDERR_FILENO);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    unsetenv("NOTIFY_SOCKET");
    if (readlink("/proc/self/exe", self, sizeof self - 1) > 0)
        execl(path_beside(self, "kjitd"), "kjitd", "--socket", socket, NULL);
    execlp("kjitd", "kjitd", "--socket", socket, NULL);
    dprintf(STDERR_FILENO, "kjitd is neither beside kjit nor on the PATH\n");
    _exit(EXIT_FAILURE);
}

static bool start_daemon(struct doctor *doctor) {
    struct cli *cli = doctor->cli;
    struct bytes log = {0};
    if (mkdtemp(doctor->folder) && (doctor->log = memfd_create("kjitd-log", MFD_CLOEXEC)) >= 0) {
        cli->options[OPTION_SOCKET] = arena_printf(&cli->arena, "%s/socket", doctor->folder);
        pid_t child = fork();
        if (child == 0)
            become_daemon(doctor->log, cli->options[OPTION_SOCKET]);
        doctor->daemon = child > 0 ? child : 0;
    }
    if (!doctor->daemon) {
        record(doctor, "kjitd", "", "cannot start one for the other checks: %m");
        return false;
    }
    if (cli_await_daemon(cli, clock_ns() + PATIENCE, doctor->daemon))
        return true;
    file_read(arena_printf(&cli->arena, "/proc/self/fd/%d", doctor->log), MIB, &log);
    record(doctor, "kjitd", "", "it does not start: %s", log.size ? log.data : "it says nothing");
    bytes_free(&log);
    return false;
}

static void stop_daemon(struct doctor *doctor) {
    if (!doctor->daemon)
        return;
    kjit_close(doctor->cli->client);
    doctor->cli->client = NULL;
    kill(doctor->daemon, SIGTERM);
    waitpid(doctor->daemon, NULL, 0);
    close(doctor->log);
    folder_remove_all(doctor->folder);
}

/* Checks */

static int major_of(const cJSON *object, const char *path) {
    return (int)number_at(object, path) / 1000;
}

/* CUDA counts 12.4 as 12040. */
static const char *version_at(struct doctor *doctor, const cJSON *object, const char *path) {
    return arena_printf(&doctor->cli->arena, "%d.%d", major_of(object, path),
                        (int)number_at(object, path) % 1000 / 10);
}

static void check_versions(struct doctor *doctor, const cJSON *info) {
    bool same = strcmp(text_at(info, "version"), kjit_version()) == 0 &&
                number_at(info, "protocol") == KJIT_PROTOCOL;
    record(doctor, "versions", same ? NULL : "restart kjitd, so that both come from one release",
           "kjit %s, kjitd %s", kjit_version(), text_at(info, "version"));
}

static bool check_compiler(struct doctor *doctor, const cJSON *info) {
    const char *problem = text_at(info, "compiler.problem");
    const char *headers = text_at(info, "compiler.include_dir");
    const char *fix = "install the CUDA toolkit, version 12.8 or later, and set CUDA_HOME to it";
    if (*problem) {
        record(doctor, "compiler", fix, "%s", problem);
        return false;
    }
    record(doctor, "compiler", NULL, "NVRTC %s, from %s",
           version_at(doctor, info, "compiler.version"), text_at(info, "compiler.library"));
    record(doctor, "headers", *headers ? NULL : fix, "%s",
           *headers ? headers : "the toolkit's headers were not found");
    return true;
}

static bool check_devices(struct doctor *doctor, const cJSON *info) {
    const cJSON *devices = json_get(info, "devices"), *device;
    const char *problem = text_at(info, "device_problem");
    if (*problem || !cJSON_GetArraySize(devices)) {
        record(doctor, "driver",
               "see that `nvidia-smi` works, and that CUDA_VISIBLE_DEVICES hides no GPU; with no "
               "GPU, `kjitd --device sim` runs kernels on the CPU",
               "%s", *problem ? problem : "this daemon has no device, so it can only compile");
        return false;
    }
    cJSON_ArrayForEach (device, devices) {
        const char *driver = version_at(doctor, device, "driver_version");
        bool simulated = cJSON_IsTrue(json_get(device, "simulated"));
        record(doctor, "device", NULL, "%s, %s%s%s", text_at(device, "name"),
               text_at(device, "arch"), simulated ? "" : ", with a driver for CUDA ",
               simulated ? "" : driver);
        if (!simulated && major_of(device, "driver_version") < major_of(info, "compiler.version"))
            record(doctor, "driver", "update the driver, or set CUDA_HOME to an older toolkit",
                   "a driver for CUDA %s cannot load what NVRTC %s makes", driver,
                   version_at(doctor, info, "compiler.version"));
    }
    return true;
}

static void check_warming(struct doctor *doctor, const cJSON *info) {
    const cJSON *failure;
    cJSON_ArrayForEach (failure, json_get(info, "warm_failed")) {
        record(doctor, "warming",
               "mend that entry of the configuration's `warm`; `kjit wait` says more", "%s",
               text_at(failure, "message"));
    }
}

/* Half floats make the compile read the toolkit's headers too. */
static void check_job(struct doctor *doctor, bool can_run) {
    kjit_client *client = doctor->cli->client;
    kjit_job *job = kjit_job_source(
        client, "__global__ void twice(T x, float* y) { *y = 2 * float(x); }", "twice");
    float doubled = 0;
    kjit_job_type(job, KJIT_F16);
    kjit_job_dims(job, "grid", 1, 1, 1);
    kjit_job_dims(job, "block", 1, 1, 1);
    kjit_set_int(kjit_arg_at(job, 0), 21);
    kjit_set_output(kjit_arg_at(job, 1), kjit_scalar(KJIT_F32, &doubled));
    if ((can_run ? kjit_run(job, NULL) : kjit_job_call(job, "compile", NULL)) != KJIT_OK)
        record(doctor, "trial", "", "%s\n%s", kjit_last_error(client)->message,
               kjit_last_error(client)->log);
    else if (can_run && doubled != 42)
        record(doctor, "trial", "test the GPU with another program", "2 * 21 came out as %g",
               doubled);
    else
        record(doctor, "trial", NULL, "a kernel compiles%s", can_run ? " and runs" : "");
    kjit_job_free(job);
}

static void examine(struct doctor *doctor) {
    struct cli *cli = doctor->cli;
    struct sockaddr_un address;
    if (cli_connect(cli) && socket_address(cli->options[OPTION_SOCKET], &address, &cli->error)) {
        record(doctor, "socket", NULL, "%s", address.sun_path);
    } else {
        record(doctor, "socket", "", "%s", cli->error.message);
        if (!start_daemon(doctor))
            return;
    }
    cJSON *info = cli_call_until(cli, "wait", clock_ns() + PATIENCE);
    if (!info) {
        record(doctor, "kjitd", "read its log, and restart it", "%s", cli->error.message);
        return;
    }
    check_versions(doctor, info);
    bool can_compile = check_compiler(doctor, info), can_run = check_devices(doctor, info);
    check_warming(doctor, info);
    if (can_compile)
        check_job(doctor, can_run);
    cJSON_Delete(info);
}

static void view_checks(cJSON *report) {
    const cJSON *check;
    cJSON_ArrayForEach (check, json_get(report, "checks")) {
        const char *detail = text_at(check, "detail"), *more = strchr(detail, '\n');
        char *first = strndup(detail, more ? (size_t)(more - detail) : SIZE_MAX);
        printf("%-8s %-9s ", number_at(check, "ok") ? "ok" : "PROBLEM", text_at(check, "check"));
        show_lines(stdout, "", first ? first : detail);
        show_lines(stdout, "                   ", more ? more + 1 : "");
        show_lines(stdout, "                   to mend it: ", text_at(check, "fix"));
        free(first);
    }
}

bool command_doctor(struct cli *cli) {
    cJSON *report = cJSON_CreateObject();
    struct doctor doctor = {.cli = cli,
                            .checks = cJSON_AddArrayToObject(report, "checks"),
                            .folder = "/tmp/kjit-doctor-XXXXXX"};
    examine(&doctor);
    stop_daemon(&doctor);
    cli_show(cli, report, view_checks);
    return !doctor.problems ||
           cli_trouble(cli, "%d problem%s found", doctor.problems, doctor.problems > 1 ? "s" : "");
}
