#include "server/listener.h"

#include "base/system.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

static bool fail_on(const char *action, const char *path, struct error *error) {
    return fail(error, KJIT_INVALID, "socket", "cannot %s %s: %s", action, path, strerror(errno));
}

/* Whoever can write to the folder can swap the socket for their own. */
static bool prepare_folder(const struct listener *listener, struct error *error) {
    struct sockaddr_un copy = listener->address;
    const char *folder = dirname(copy.sun_path);
    struct stat status;
    bool fresh = stat(folder, &status) != 0;
    if (!folder_create(folder) || stat(folder, &status) != 0)
        return fail_on("make the folder", folder, error);
    if (fresh && listener->shared &&
        (chown(folder, (uid_t)-1, listener->group) != 0 || chmod(folder, 0750) != 0))
        return fail_on("give socket_group the folder", folder, error);
    if ((status.st_uid != geteuid() && status.st_uid != 0) ||
        (status.st_mode & S_IWOTH && !(status.st_mode & S_ISVTX)))
        return fail(error, KJIT_INVALID, "socket",
                    "other users can change the folder %s; put the socket in a private one",
                    folder);
    return true;
}

static bool fail_in_use(const struct listener *listener, struct error *error) {
    return fail(error, KJIT_INVALID, "socket",
                "another daemon is already serving %s; stop it, or give another --socket",
                listener->address.sun_path);
}

static bool take_lock(struct listener *listener, struct error *error) {
    for (;;) {
        int fd = open(listener->lock_path, O_CREAT | O_RDWR | O_CLOEXEC | O_NOFOLLOW, 0600);
        if (fd < 0)
            return fail_on("make", listener->lock_path, error);
        struct stat status;
        bool locked = flock(fd, LOCK_EX | LOCK_NB) == 0;
        /* A daemon that was just leaving has removed the file that we locked. */
        if (locked && fstat(fd, &status) == 0 && status.st_nlink) {
            listener->lock_fd = fd;
            return true;
        }
        close(fd);
        if (!locked)
            return fail_in_use(listener, error);
    }
}

static bool remove_stale_socket(const struct listener *listener, struct error *error) {
    const char *path = listener->address.sun_path;
    struct stat status;
    if (lstat(path, &status) != 0)
        return true;
    if (!S_ISSOCK(status.st_mode))
        return fail(error, KJIT_INVALID, "socket",
                    "%s exists and is not a socket; move it, or give another --socket", path);
    int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    bool stale = connect(probe, (const struct sockaddr *)&listener->address,
                         sizeof listener->address) != 0 &&
                 errno == ECONNREFUSED;
    close(probe);
    return stale ? unlink(path) == 0 || fail_on("remove the stale socket", path, error)
                 : fail_in_use(listener, error);
}

static bool bind_and_listen(struct listener *listener, struct error *error) {
    const char *path = listener->address.sun_path;
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (bind(fd, (const struct sockaddr *)&listener->address, sizeof listener->address) != 0) {
        fail_on("bind", path, error);
        close(fd);
        return false;
    }
    /* Nobody can connect before listen(), so the mode is right in time. */
    listener->fd = fd;
    return (chmod(path, listener->shared ? 0660 : 0600) == 0 &&
            (!listener->shared || chown(path, (uid_t)-1, listener->group) == 0) &&
            listen(fd, SOMAXCONN) == 0) ||
           fail_on("listen on", path, error);
}

bool listener_open(struct listener *listener, const char *path, const char *group,
                   struct error *error) {
    const struct group *entry = group ? getgrnam(group) : NULL;
    *listener = (struct listener){-1, -1, .shared = entry, .group = entry ? entry->gr_gid : 0};
    if (sd_listen_fds(true) > 0) {
        listener->fd = SD_LISTEN_FDS_START;
        getsockname(listener->fd, (struct sockaddr *)&listener->address,
                    &(socklen_t){sizeof listener->address});
        return sd_is_socket_unix(listener->fd, SOCK_STREAM, true, NULL, 0) > 0 ||
               fail(error, KJIT_INVALID, "socket",
                    "systemd must pass a listening Unix stream socket");
    }
    if (!socket_address(path, &listener->address, error))
        return false;
    listener->lock_path = xasprintf("%s.lock", listener->address.sun_path);
    if (prepare_folder(listener, error) && take_lock(listener, error) &&
        remove_stale_socket(listener, error) && bind_and_listen(listener, error))
        return true;
    listener_close(listener);
    return false;
}

static bool peer_in_group(int connection, gid_t group) {
    gid_t *groups = xcalloc(NGROUPS_MAX, sizeof *groups);
    socklen_t size = NGROUPS_MAX * sizeof *groups;
    bool listed = getsockopt(connection, SOL_SOCKET, SO_PEERGROUPS, groups, &size) == 0,
         member = false;
    for (size_t i = 0; listed && i < size / sizeof *groups; i++)
        member |= groups[i] == group;
    free(groups);
    return member;
}

bool listener_admits(const struct listener *listener, int connection, struct ucred *peer) {
    if (getsockopt(connection, SOL_SOCKET, SO_PEERCRED, peer, &(socklen_t){sizeof *peer}) != 0)
        return false;
    return peer->uid == geteuid() ||
           (listener->shared && (peer->uid == 0 || peer->gid == listener->group ||
                                 peer_in_group(connection, listener->group)));
}

void listener_close(struct listener *listener) {
    if (listener->lock_fd >= 0) {
        if (listener->fd >= 0)
            unlink(listener->address.sun_path);
        unlink(listener->lock_path);
        close(listener->lock_fd);
    }
    if (listener->fd >= 0)
        close(listener->fd);
    free(listener->lock_path);
    *listener = (struct listener){.fd = -1, .lock_fd = -1};
}
