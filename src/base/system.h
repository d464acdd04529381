/* Files, sockets and shared memory, as every kjit program needs them. */
#pragma once

#include "base/json.h"

#include <sys/types.h>
#include <sys/un.h>

#define LARGEST_TEXT_FILE GIB

/* Appends the file to `contents`, or returns false with errno set (EFBIG above `max_size`). */
bool file_read(const char *path, size_t max_size, struct bytes *contents);
bool fd_read_all(int fd, size_t max_size, struct bytes *contents);
bool fd_write_all(int fd, const void *data, size_t size);

/* Writes a new file and renames it over `path`, so that a reader never sees a part. */
bool file_replace(const char *path, const void *data, size_t size);

/* As `mkdir -p`, with mode 0700. False with errno set. */
bool folder_create(const char *path);
void folder_remove_all(const char *path); /* as `rm -r`; it follows no link */

/* Reads a JSON file; errors name the file and the line. */
cJSON *json_read_file(const char *path, enum json_mode mode, struct error *error);

/* `path` if absolute, else beside the file `base`; a NULL `base` is the working folder. Owned. */
char *path_beside(const char *base, const char *path);

/* `path`, else $KJIT_SOCKET, else the user's private default. Refuses a path that is too long. */
bool socket_address(const char *path, struct sockaddr_un *address, struct error *error);

/* send() and recv() with one descriptor, or -1 for none. Never raises SIGPIPE. */
ssize_t socket_send(int socket, const void *data, size_t size, int fd);
ssize_t socket_receive(int socket, void *data, size_t size, int *fd);

/* A memfd that can neither shrink nor grow, so that a mapping of it never faults; or -1. */
int memfd_create_sealed(const char *name, size_t size, struct error *error);
/* Checks that a peer's descriptor is such a memfd. */
bool memfd_check_sealed(int fd, size_t *size, struct error *error);
