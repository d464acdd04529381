/* The Unix socket: claiming it, and deciding who gets in. */
#pragma once

#include "base/error.h"

#include <sys/socket.h>
#include <sys/un.h>

struct listener {
    int fd, lock_fd; /* no lock when systemd owns the socket */
    struct sockaddr_un address;
    char *lock_path;
    bool shared;
    gid_t group;
};

/* Takes systemd's socket if there is one. `path` and `group` may be NULL. */
bool listener_open(struct listener *listener, const char *path, const char *group,
                   struct error *error);
bool listener_admits(const struct listener *listener, int connection, struct ucred *peer);
void listener_close(struct listener *listener);
