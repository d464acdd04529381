#include "cache/folder.h"

#include "base/spin.h"
#include "base/system.h"
#include "cache/entry.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* A file is ours only if it is named by 64 hex digits and one of these. */
#define ENTRY ".kjit"
#define LATEST ".kjit-latest"
#define PARTIAL ".kjit-partial"

struct file_name {
    char text[DIGEST_HEX_SIZE + sizeof PARTIAL];
};

static struct file_name file_name(const struct digest *key, const char *suffix) {
    struct file_name name;
    digest_to_hex(key, name.text);
    memcpy(name.text + DIGEST_HEX_SIZE - 1, suffix, strlen(suffix) + 1);
    return name;
}

static bool is_named(const char *name, const char *suffix, struct digest *key) {
    char hex[DIGEST_HEX_SIZE] = "";
    size_t digits = strspn(name, "0123456789abcdef");
    if (digits != sizeof hex - 1 || strcmp(name + digits, suffix) != 0)
        return false;
    memcpy(hex, name, digits);
    return digest_from_hex(hex, key);
}

static void close_keeping_errno(int fd) {
    int cause = errno;
    close(fd);
    errno = cause;
}

static bool check_writers(int folder, const char *path, struct error *error) {
    struct stat status;
    struct statvfs mount;
    if (fstat(folder, &status) != 0)
        return fail(error, KJIT_INVALID, "cache_dir", "cannot read %s: %s", path, strerror(errno));
    if (status.st_mode & (S_IWGRP | S_IWOTH))
        return fail(error, KJIT_INVALID, "cache_dir",
                    "other users can write to %s (mode %04o), and could plant code there; run "
                    "`chmod go-w` on it, or choose another cache_dir",
                    path, status.st_mode & 07777);
    /* Whoever mounted it read-only vouches for it, as for the programs in an image. */
    if (status.st_uid == geteuid() || status.st_uid == 0 ||
        (fstatvfs(folder, &mount) == 0 && (mount.f_flag & ST_RDONLY)))
        return true;
    return fail(error, KJIT_INVALID, "cache_dir",
                "%s belongs to another user (%u), who could write code there; chown it, mount it "
                "read-only, or choose another cache_dir",
                path, status.st_uid);
}

bool folder_check(const char *path, struct error *error) {
    int folder = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return access(path, F_OK) != 0 ||
               fail(error, KJIT_INVALID, "cache_dir", "%s is not a folder", path);
    bool safe = check_writers(folder, path, error);
    close(folder);
    return safe;
}

int folder_open(const char *path) {
    struct error error = {0};
    int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0 || check_writers(folder, path, &error))
        return folder;
    close(folder);
    errno = EPERM;
    return -1;
}

bool folder_read(int folder, const char *name, size_t max_size, struct bytes *contents) {
    struct stat status;
    if (fstatat(folder, name, &status, 0) != 0)
        return false;
    errno = S_ISDIR(status.st_mode) ? EISDIR : EINVAL;
    int fd = S_ISREG(status.st_mode) ? openat(folder, name, O_RDONLY | O_NONBLOCK | O_CLOEXEC) : -1;
    if (fd < 0)
        return false;
    bool read = fd_read_all(fd, max_size, contents);
    close_keeping_errno(fd);
    return read;
}

/* No fsync: a file that a power cut tears fails its checksum. */
static bool publish_once(int folder, const char *name, const void *data, size_t size) {
    struct digest random;
    if (getrandom(&random, sizeof random, 0) != sizeof random)
        return false;
    struct file_name partial = file_name(&random, PARTIAL);
    int fd = openat(folder, partial.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return false;
    flock(fd, LOCK_EX | LOCK_NB); /* tells folder_tidy() that the writer is alive */
    bool published = fd_write_all(fd, data, size) && !renameat(folder, partial.text, folder, name);
    int cause = errno;
    if (!published)
        unlinkat(folder, partial.text, 0);
    close(fd);
    errno = cause;
    return published;
}

bool folder_publish(int folder, const char *name, const void *data, size_t size) {
    /* Another daemon may tidy the file away in the moment before it is locked. */
    return publish_once(folder, name, data, size) ||
           (errno == ENOENT && publish_once(folder, name, data, size));
}

struct kernel *folder_load(int folder, const struct digest *name) {
    struct bytes encoded = {0};
    if (!folder_read(folder, file_name(name, ENTRY).text, ENTRY_MAX_BYTES, &encoded) &&
        !folder_read(folder, file_name(name, LATEST).text, ENTRY_MAX_BYTES, &encoded)) {
        bytes_free(&encoded);
        return NULL;
    }
    struct kernel *kernel = entry_decode(&encoded, name);
    errno = EBADMSG;
    return kernel;
}

bool folder_store(int folder, const struct kernel *kernel, int64_t *replaced) {
    struct file_name name = file_name(&kernel->key, ENTRY);
    struct stat status;
    *replaced = fstatat(folder, name.text, &status, 0) == 0 ? status.st_size : -1;
    if (!folder_publish(folder, name.text, kernel->encoded.data, kernel->encoded.size))
        return false;
    if (!kernel->dependency_count)
        return true;
    struct digest lookup = entry_lookup_key(kernel);
    struct file_name link = file_name(&lookup, LATEST);
    unlinkat(folder, link.text, 0);
    return symlinkat(name.text, folder, link.text) == 0 || errno == EEXIST;
}

bool folder_touch(int folder, const struct digest *key) {
    return !utimensat(folder, file_name(key, ENTRY).text, NULL, AT_SYMLINK_NOFOLLOW) ||
           errno != ENOENT;
}

bool folder_remove(int folder, const struct digest *key) {
    return unlinkat(folder, file_name(key, ENTRY).text, 0) == 0 || errno == ENOENT;
}

static DIR *open_listing(int folder) {
    int fd = openat(folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 ? NULL : fdopendir(fd);
}

static int newest_first(const void *left, const void *right) {
    const struct folder_entry *a = left, *b = right;
    return (a->used_ns < b->used_ns) - (a->used_ns > b->used_ns);
}

struct folder_entry *folder_scan(int folder, size_t *count) {
    struct bytes list = {0};
    DIR *listing = open_listing(folder);
    for (struct dirent *file; listing && (file = readdir(listing));) {
        struct folder_entry entry;
        struct stat status;
        if (!is_named(file->d_name, ENTRY, &entry.key) ||
            fstatat(folder, file->d_name, &status, 0) != 0 || !S_ISREG(status.st_mode))
            continue;
        entry.bytes = (uint64_t)status.st_size;
        entry.used_ns = (uint64_t)status.st_mtime * SECONDS + (uint64_t)status.st_mtim.tv_nsec;
        bytes_append(&list, &entry, sizeof entry);
    }
    if (listing)
        closedir(listing);
    *count = list.size / sizeof(struct folder_entry);
    if (*count)
        qsort(list.data, *count, sizeof(struct folder_entry), newest_first);
    return (struct folder_entry *)list.data;
}

static bool is_abandoned(int folder, const char *name) {
    struct digest key;
    if (is_named(name, LATEST, &key))
        return faccessat(folder, name, F_OK, 0) != 0 && errno == ENOENT;
    if (!is_named(name, PARTIAL, &key))
        return false;
    int fd = openat(folder, name, O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return false;
    bool unlocked = flock(fd, LOCK_SH | LOCK_NB) == 0;
    close(fd);
    return unlocked;
}

void folder_tidy(int folder) {
    DIR *listing = open_listing(folder);
    if (!listing)
        return;
    for (struct dirent *file; (file = readdir(listing));)
        if (is_abandoned(folder, file->d_name))
            unlinkat(folder, file->d_name, 0);
    closedir(listing);
}
