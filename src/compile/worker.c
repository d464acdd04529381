/* A compile worker: says what it found, then answers one task at a time until the front goes. */
#include "base/system.h"
#include "compile/build.h"
#include "compile/messages.h"

#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#define NICENESS 10

static void end_group(int signal_number) {
    (void)signal_number;
    kill(0, SIGKILL);
}

/* Only the front ends a worker, so that compiles in flight finish while a service stops. When the
 * front dies, the worker takes the host compiler with it. */
static bool settle_process(void) {
    static const int ignored[] = {SIGINT, SIGHUP, SIGTERM, SIGTTOU, SIGPIPE, SIGXFSZ};
    for (size_t i = 0; i < COUNT_OF(ignored); i++)
        signal(ignored[i], SIG_IGN);
    if (fcntl(WORKER_FD, F_SETFD, FD_CLOEXEC) != 0 || setpgid(0, 0) != 0)
        return false;
    signal(SIGUSR1, end_group);
    signal(SIGSEGV, SIG_DFL); /* NVRTC's crashes are no sanitizer's business */
    prctl(PR_SET_PDEATHSIG, SIGUSR1);
    prctl(PR_SET_NAME, "kjitd-compile");
    personality(personality(0xffffffff) & ~ADDR_NO_RANDOMIZE);
    setpriority(PRIO_PROCESS, 0,
                (int)max_u64(getpriority(PRIO_PROCESS, 0) + 20, NICENESS + 20) - 20);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    return true;
}

static bool receive(void *data, size_t size) {
    for (ssize_t got = 0; size; data = (char *)data + got, size -= (size_t)got)
        if ((got = recv(WORKER_FD, data, size, MSG_WAITALL)) <= 0)
            return false;
    return true;
}

static bool send_message(enum message_kind kind, const void *data, size_t size) {
    return fd_write_all(WORKER_FD, &(struct message_head){kind, size},
                        sizeof(struct message_head)) &&
           fd_write_all(WORKER_FD, data, size);
}

static bool answer(const struct toolkit *toolkit, const struct bytes *task) {
    struct task_head head;
    memcpy(&head, task->data, sizeof head);
    const char *scratch_dir = task->data + sizeof head, *text = strchr(scratch_dir, '\0') + 1;
    struct arena arena = {0};
    struct error error = {0};
    struct bytes reply = {0};
    struct kernel kernel = {.target = head.target};
    cJSON *json = json_parse(text, strlen(text), JSON_PLAIN, &error);
    bool built =
        json && spec_parse(json, NULL, NULL, &arena, &kernel.spec, &error) &&
        build_kernel(toolkit, head.crashed_before ? NULL : scratch_dir, &kernel, &arena, &error);
    if (built) {
        kernel_encode(&kernel, &reply);
    } else {
        bytes_append(&reply, &error, sizeof error);
        bytes_put(&reply, error.log ? error.log : "");
    }
    bool sent = send_message(built ? MESSAGE_KERNEL : MESSAGE_ERROR, reply.data, reply.size);
    bytes_free(&reply);
    error_clear(&error);
    arena_free(&arena);
    cJSON_Delete(json);
    return sent;
}

/* A process's first compile is several times slower than the rest. */
static void warm_up(const struct toolkit *toolkit) {
    struct arena arena = {0};
    struct error error = {0};
    struct kernel kernel = {
        .spec = {.source = "__global__ void k(float *x) { x[threadIdx.x] *= 2; }", .entry = "k"}};
    snprintf(kernel.target.arch, sizeof kernel.target.arch, "sm_90");
    build_kernel(toolkit, NULL, &kernel, &arena, &error);
    error_clear(&error);
    arena_free(&arena);
}

int compile_worker_main(void) {
    if (!settle_process()) {
        fputs("kjitd starts its compile workers by itself\n", stderr);
        return 2;
    }
    /* Otherwise each compile gives its heap back, and the next faults it in again. */
    mallopt(M_MMAP_THRESHOLD, 32 * MIB);
    mallopt(M_TRIM_THRESHOLD, 32 * MIB);
    struct toolkit toolkit;
    bool works = toolkit_open(&toolkit);
    /* NVRTC searches the working folder from a header in memory; this one holds no header. */
    works &= chdir("/proc/self/fdinfo") == 0 || chdir("/") == 0;
    works &= send_message(MESSAGE_HELLO, &toolkit.info, sizeof toolkit.info);
    if (works)
        warm_up(&toolkit);
    for (struct message_head head; works && receive(&head, sizeof head);) {
        struct bytes task = {0};
        works = receive(bytes_extend(&task, head.size), head.size) && answer(&toolkit, &task);
        bytes_free(&task);
    }
    _exit(0); /* NVRTC frees little, and nothing here needs to be flushed */
}
