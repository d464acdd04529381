#include "base/system.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <linux/magic.h>
#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

bool fd_read_all(int fd, size_t max_size, struct bytes *contents) {
    struct stat status;
    size_t start = contents->size;
    size_t expected =
        fstat(fd, &status) == 0 && S_ISREG(status.st_mode) ? (size_t)status.st_size : 0;
    while (expected <= max_size && contents->size - start <= max_size) {
        if (!bytes_reserve(contents, contents->size == start ? max_u64(expected + 1, 4096) : 1))
            return false;
        ssize_t got =
            read(fd, contents->data + contents->size, contents->capacity - contents->size - 1);
        if (got <= 0 && (got == 0 || errno != EINTR))
            return got == 0;
        bytes_extend(contents, got > 0 ? (size_t)got : 0);
    }
    errno = EFBIG;
    return false;
}

bool file_read(const char *path, size_t max_size, struct bytes *contents) {
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    bool done = fd_read_all(fd, max_size, contents);
    int cause = errno;
    close(fd);
    errno = cause;
    return done;
}

bool fd_write_all(int fd, const void *data, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t written = write(fd, (const char *)data + done, size - done);
        if (written < 0 && errno != EINTR)
            return false;
        done += written > 0 ? (size_t)written : 0;
    }
    return true;
}

bool file_replace(const char *path, const void *data, size_t size) {
    char *temporary = xasprintf("%s.XXXXXX", path);
    int fd = mkostemp(temporary, O_CLOEXEC);
    bool done =
        fd >= 0 && fd_write_all(fd, data, size) && fsync(fd) == 0 && rename(temporary, path) == 0;
    int cause = errno;
    if (fd >= 0 && !done)
        unlink(temporary);
    if (fd >= 0)
        close(fd);
    free(temporary);
    errno = cause;
    return done;
}

bool folder_create(const char *path) {
    char *partial = xstrdup(path);
    for (char *slash = partial; *slash && (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(partial, 0700);
    }
    free(partial);
    return mkdir(path, 0700) == 0 || errno == EEXIST;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk) {
    (void)status, (void)type, (void)walk;
    return remove(path);
}

void folder_remove_all(const char *path) {
    nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

cJSON *json_read_file(const char *path, enum json_mode mode, struct error *error) {
    struct bytes text = {0};
    cJSON *root = NULL;
    if (!file_read(path, LARGEST_TEXT_FILE, &text))
        fail(error, KJIT_NOT_FOUND, NULL, "cannot read %s: %s", path, strerror(errno));
    else if (!(root = json_parse(text.data, text.size, mode, error)))
        fail(error, error->kind, error->field, "%s: %s", path, error->message);
    bytes_free(&text);
    return root;
}

char *path_beside(const char *base, const char *path) {
    if (path[0] == '/')
        return xstrdup(path);
    const char *slash = base ? strrchr(base, '/') : NULL;
    int folder_length = slash ? (int)(slash - base) + 1 : 0;
    char *working = base && base[0] == '/' ? NULL : getcwd(NULL, 0);
    char *joined = xasprintf("%s%s%.*s%s", working ? working : "", working ? "/" : "",
                             folder_length, slash ? base : "", path);
    free(working);
    return joined;
}

bool socket_address(const char *path, struct sockaddr_un *address, struct error *error) {
    const char *chosen = path ? path : getenv("KJIT_SOCKET"), *runtime = getenv("XDG_RUNTIME_DIR");
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    char *text = address->sun_path;
    size_t room = sizeof address->sun_path;
    int length = chosen && *chosen     ? snprintf(text, room, "%s", chosen)
                 : runtime && *runtime ? snprintf(text, room, "%s/kjit/kjit.sock", runtime)
                                       : snprintf(text, room, "/tmp/kjit-%u/kjit.sock", geteuid());
    if ((size_t)length >= room)
        return fail(error, KJIT_INVALID, "socket",
                    "the socket's path has %d bytes, and Linux allows %zu; choose a shorter one",
                    length, room - 1);
    return true;
}

#define CONTROL_BYTES CMSG_SPACE(sizeof(int))

ssize_t socket_send(int socket, const void *data, size_t size, int fd) {
    alignas(struct cmsghdr) char control[CONTROL_BYTES] = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){(void *)data, size}, .msg_iovlen = 1};
    if (fd >= 0) {
        message.msg_control = control;
        message.msg_controllen = sizeof control;
        struct cmsghdr *header = (struct cmsghdr *)control;
        *header = (struct cmsghdr){
            .cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(CMSG_DATA(header), &fd, sizeof fd);
    }
    return TEMP_FAILURE_RETRY(sendmsg(socket, &message, MSG_NOSIGNAL));
}

ssize_t socket_receive(int socket, void *data, size_t size, int *fd) {
    alignas(struct cmsghdr) char control[CONTROL_BYTES];
    /* Room for exactly one descriptor: the kernel closes any others. */
    struct msghdr message = {.msg_iov = &(struct iovec){data, size},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = CMSG_LEN(sizeof *fd)};
    ssize_t got = TEMP_FAILURE_RETRY(recvmsg(socket, &message, MSG_CMSG_CLOEXEC));
    struct cmsghdr *header = got >= 0 ? CMSG_FIRSTHDR(&message) : NULL;
    *fd = -1;
    if (header && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS)
        memcpy(fd, CMSG_DATA(header), sizeof *fd);
    return got;
}

int memfd_create_sealed(const char *name, size_t size, struct error *error) {
    int fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd >= 0 && ftruncate(fd, (off_t)size) == 0 &&
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0)
        return fd;
    fail(error, errno == EMFILE ? KJIT_LIMIT : KJIT_OUT_OF_MEMORY, NULL,
         "cannot make %zu bytes of shared memory: %s", size, strerror(errno));
    if (fd >= 0)
        close(fd);
    return -1;
}

bool memfd_check_sealed(int fd, size_t *size, struct error *error) {
    int seals = fcntl(fd, F_GET_SEALS);
    struct statfs filesystem;
    struct stat status;
    /* A hole in huge pages can fault too, so only ordinary memfds will do. */
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstatfs(fd, &filesystem) != 0 ||
        filesystem.f_type != TMPFS_MAGIC || fstat(fd, &status) != 0)
        return fail(error, KJIT_INVALID, NULL, "the descriptor must be a memfd with F_SEAL_SHRINK");
    *size = (size_t)status.st_size;
    return true;
}
