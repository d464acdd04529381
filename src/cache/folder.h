/* The cache's files. Every call blocks, and fails with errno set. Several daemons may share them.
 */
#pragma once

#include "job/kernel.h"

/* Entries are code, so a folder that another user can write to is refused. A missing one is fine.
 */
bool folder_check(const char *path, struct error *error);

/* A descriptor of the folder if it passes that check, else -1. */
int folder_open(const char *path);

/* Reads a regular file, and never opens a FIFO or a device. */
bool folder_read(int folder, const char *name, size_t max_size, struct bytes *contents);

/* Replaces a file at once: readers see the old bytes or the new. */
bool folder_publish(int folder, const char *name, const void *data, size_t size);

/* The entry under a key or a lookup key. EBADMSG if it is damaged or of another format. */
struct kernel *folder_load(int folder, const struct digest *name);
/* `replaced` gets the size of the file that had the kernel's key, or -1. */
bool folder_store(int folder, const struct kernel *kernel, int64_t *replaced);
/* Marks an entry as just used. False if it is not there. */
bool folder_touch(int folder, const struct digest *key);
bool folder_remove(int folder, const struct digest *key);

struct folder_entry {
    struct digest key;
    uint64_t bytes, used_ns;
};

/* Every entry, most recently used first; the caller frees the list. */
struct folder_entry *folder_scan(int folder, size_t *count);

/* Removes what dead writers left, and the links to entries that have gone. */
void folder_tidy(int folder);
