/* One executor process: its descriptors, from spawn to exit. */
#include "base/system.h"
#include "supervisor/internal.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>
#include <utlist.h>

#define CONSOLE_TAIL_BYTES (16 * KIB)

static void ring_bell(struct channel *channel) {
    send(CONTAINER_OF(channel, struct executor_process, channel)->bell_fd, "\n", 1,
         MSG_DONTWAIT | MSG_NOSIGNAL);
}

char *process_console(const struct executor_process *process) {
    off_t size = lseek(process->console_fd, 0, SEEK_END);
    if (size <= 0)
        return NULL;
    size_t kept = min_u64((uint64_t)size, CONSOLE_TAIL_BYTES);
    char *text = xcalloc(kept + 1, 1);
    if (pread(process->console_fd, text, kept, size - (off_t)kept) < 0)
        text[0] = '\0';
    return text;
}

/* The loop polls every ring after any event, so the bell has done its work by waking it. */
static void on_bell(uv_poll_t *poll, int status, int events) {
    (void)events;
    struct executor_process *process = poll->data;
    char rings[64];
    if (status < 0 || recv(process->bell_fd, rings, sizeof rings, MSG_DONTWAIT) == 0)
        uv_poll_stop(poll);
}

static void on_slab_news(uv_poll_t *poll, int status, int events) {
    (void)events;
    struct executor_process *process = poll->data;
    struct outcome_news news;
    int fd = -1;
    ssize_t got = status < 0 ? 0 : socket_receive(process->slab_fd, &news, sizeof news, &fd);
    if (got == sizeof news && process->gpu->executor == process)
        slabs_mapped(process->gpu, &news, fd);
    else if (fd >= 0)
        close(fd);
    if (got == 0)
        uv_poll_stop(poll);
}

static void close_each(const int *fds, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (fds[i] >= 0)
            close(fds[i]);
}

static void destroy(struct executor_process *process) {
    close_each((int[]){process->bell_fd, process->slab_fd, process->console_fd}, 3);
    if (process->board != MAP_FAILED)
        munmap(process->board, sizeof *process->board);
    channel_close(&process->channel);
    error_clear(&process->fault);
    bytes_free(&process->timeouts);
    free(process);
}

static void on_closed(uv_handle_t *handle) {
    struct executor_process *process = handle->data;
    if (--process->open_handles == 0)
        destroy(process);
}

static void on_exit_of(uv_process_t *handle, int64_t status, int signal) {
    struct executor_process *process = handle->data;
    supervisor_process_exited(process, status, signal);
    DL_DELETE(process->supervisor->processes, process);
    uv_close((uv_handle_t *)&process->handle, on_closed);
    uv_close((uv_handle_t *)&process->bell, on_closed);
    uv_close((uv_handle_t *)&process->slab_news, on_closed);
}

static bool make_pair(int type, int *own, int *child) {
    int pair[2];
    if (socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, pair) != 0)
        return false;
    *own = pair[0];
    *child = pair[1];
    return true;
}

/* Fills in the child's descriptors, and the process's ends of them. */
static bool make_descriptors(struct executor_process *process, int child[EXECUTOR_FDS],
                             struct error *error) {
    if ((child[EXECUTOR_RING_FD] = channel_create(EXECUTOR_RING_BYTES, error)) < 0 ||
        !channel_attach(&process->channel, child[EXECUTOR_RING_FD], CHANNEL_CREATOR, ring_bell,
                        error) ||
        (child[EXECUTOR_BOARD_FD] = memfd_create_sealed(
             "kjit-board", round_up(sizeof *process->board, 64 * KIB), error)) < 0)
        return false;
    process->board =
        mmap(NULL, sizeof *process->board, PROT_READ, MAP_SHARED, child[EXECUTOR_BOARD_FD], 0);
    process->console_fd = child[STDOUT_FILENO] = child[STDERR_FILENO] =
        memfd_create("kjit-console", MFD_CLOEXEC);
    return (process->board != MAP_FAILED && fcntl(process->console_fd, F_SETFL, O_APPEND) == 0 &&
            make_pair(SOCK_STREAM, &process->bell_fd, &child[EXECUTOR_BELL_FD]) &&
            make_pair(SOCK_SEQPACKET, &process->slab_fd, &child[EXECUTOR_SLAB_FD])) ||
           fail(error, KJIT_LIMIT, NULL, "cannot start an executor: %s", strerror(errno));
}

static bool launch(struct executor_process *process, const int child[EXECUTOR_FDS],
                   struct error *error) {
    struct supervisor *supervisor = process->supervisor;
    uv_stdio_container_t stdio[EXECUTOR_FDS];
    for (int fd = 0; fd < EXECUTOR_FDS; fd++)
        stdio[fd] =
            (uv_stdio_container_t){child[fd] < 0 ? UV_IGNORE : UV_INHERIT_FD, .data.fd = child[fd]};
    char count[24] = {0};
    format_u64(supervisor->simulated_count, count);
    uv_process_options_t options = {
        .exit_cb = on_exit_of,
        .file = "/proc/self/exe",
        .args = (char *[]){"kjitd", "--executor", (char *)supervisor->device, count, NULL},
        .stdio_count = EXECUTOR_FDS,
        .stdio = stdio};
    int result = uv_spawn(supervisor->loop, &process->handle, &options);
    process->handle.data = process;
    process->open_handles = 1;
    return result == 0 ||
           fail(error, KJIT_LIMIT, NULL, "cannot start an executor: %s", uv_strerror(result));
}

static void watch(struct executor_process *process, uv_poll_t *poll, int fd, uv_poll_cb callback) {
    uv_poll_init(process->supervisor->loop, poll, fd);
    poll->data = process;
    process->open_handles++;
    uv_poll_start(poll, UV_READABLE, callback);
}

struct executor_process *process_spawn(struct supervisor *supervisor, struct error *error) {
    struct executor_process *process = xcalloc(1, sizeof *process);
    *process = (struct executor_process){.supervisor = supervisor,
                                         .bell_fd = -1,
                                         .slab_fd = -1,
                                         .console_fd = -1,
                                         .board = MAP_FAILED};
    int child[EXECUTOR_FDS];
    memset(child, -1, sizeof child);
    bool launched = make_descriptors(process, child, error) && launch(process, child, error);
    close_each(child + EXECUTOR_RING_FD, EXECUTOR_FDS - EXECUTOR_RING_FD);
    if (!launched) {
        if (process->open_handles)
            uv_close((uv_handle_t *)&process->handle, on_closed);
        else
            destroy(process);
        return NULL;
    }
    watch(process, &process->bell, process->bell_fd, on_bell);
    watch(process, &process->slab_news, process->slab_fd, on_slab_news);
    DL_APPEND(supervisor->processes, process);
    return process;
}
