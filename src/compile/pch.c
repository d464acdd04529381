#include "compile/pch.h"

#include "base/system.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <time.h>
#include <unistd.h>

/* One file takes from 8 MB for the half types to 180 MB for CUB. */
#define FOLDER_MAX_BYTES GIB
#define FREE_SPACE_NEEDED (2 * GIB)
#define SUFFIX ".pch"

/* A file is an image of NVRTC's memory, so it is good only where NVRTC lies at the same address.
 * It is not synced to disk either, so it is good only until the machine restarts. */
static const char *path_for(const struct toolkit *toolkit, const char *folder,
                            const struct nvrtc_input *prefix, struct arena *arena) {
    struct bytes boot = {0};
    if (!file_read("/proc/sys/kernel/random/boot_id", KIB, &boot)) {
        bytes_free(&boot);
        return NULL;
    }
    struct hasher hasher;
    hasher_start(&hasher);
    hasher_add_string(&hasher, boot.data);
    bytes_free(&boot);
    hasher_add(&hasher, &toolkit->info.fingerprint, sizeof toolkit->info.fingerprint);
    hasher_add(&hasher, &toolkit->CompileProgram, sizeof toolkit->CompileProgram);
    hasher_add_string(&hasher, prefix->text);
    for (size_t i = 0; i < prefix->options.count; i++)
        hasher_add_string(&hasher, prefix->options.items[i]);
    struct digest digest = hasher_finish(&hasher);
    char hex[DIGEST_HEX_SIZE];
    digest_to_hex(&digest, hex);
    return arena_printf(arena, "%s/%.32s" SUFFIX, folder, hex);
}

/* Checksumming a file would cost more than it saves. Instead a whole one has its size for its time
 * of modification, which any later write undoes. The time of access orders eviction. */
static bool seal(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 &&
           utimensat(AT_FDCWD, path,
                     (struct timespec[]){{.tv_nsec = UTIME_NOW}, {status.st_size, 0}}, 0) == 0;
}

static bool use_if_sealed(const char *path) {
    struct stat status;
    if (stat(path, &status) != 0 || status.st_mtim.tv_sec != status.st_size)
        return false;
    utimensat(AT_FDCWD, path, (struct timespec[]){{.tv_nsec = UTIME_NOW}, {.tv_nsec = UTIME_OMIT}},
              0);
    return true;
}

/* Removes the least recently used file if the folder is over its bound. */
static bool evict_one(DIR *folder) {
    char oldest[sizeof(struct dirent)] = "";
    time_t oldest_time = 0;
    uint64_t total = 0;
    rewinddir(folder);
    for (struct dirent *entry; (entry = readdir(folder));) {
        struct stat status;
        if (!strstr(entry->d_name, SUFFIX) || fstatat(dirfd(folder), entry->d_name, &status, 0))
            continue;
        total += (uint64_t)status.st_size;
        if (!*oldest || status.st_atime < oldest_time) {
            oldest_time = status.st_atime;
            snprintf(oldest, sizeof oldest, "%s", entry->d_name);
        }
    }
    return total > FOLDER_MAX_BYTES && unlinkat(dirfd(folder), oldest, 0) == 0;
}

static bool create(const struct toolkit *toolkit, const char *folder, const char *path,
                   const struct nvrtc_input *prefix, struct arena *arena) {
    /* The folder's lock guards this one name, so a killed worker leaves at most one stray file. */
    const char *draft = arena_printf(arena, "%s/draft", folder);
    struct nvrtc_input input = *prefix;
    input.options = (struct strings){0};
    for (size_t i = 0; i < prefix->options.count; i++)
        strings_add(&input.options, arena, prefix->options.items[i]);
    strings_add(&input.options, arena, arena_printf(arena, "--create-pch=%s", draft));
    unlink(draft);
    bool made = toolkit_compile(toolkit, &input, arena).status == NVRTC_SUCCESS && seal(draft) &&
                rename(draft, path) == 0;
    unlink(draft);
    return made;
}

const char *pch_obtain(const struct toolkit *toolkit, const char *folder,
                       const struct nvrtc_input *prefix, struct arena *arena) {
    const char *path = path_for(toolkit, folder, prefix, arena);
    if (!path || use_if_sealed(path))
        return path;
    DIR *listing = folder_create(folder) && access(folder, W_OK) == 0 ? opendir(folder) : NULL;
    if (!listing)
        return NULL;
    /* One worker makes a file at a time; the others compile without rather than wait. */
    struct statvfs disk;
    bool ready = fstatvfs(dirfd(listing), &disk) == 0 &&
                 (uint64_t)disk.f_bavail * disk.f_frsize >= FREE_SPACE_NEEDED &&
                 flock(dirfd(listing), LOCK_EX | LOCK_NB) == 0 &&
                 (use_if_sealed(path) || create(toolkit, folder, path, prefix, arena));
    while (ready && evict_one(listing))
        continue;
    closedir(listing);
    return ready ? path : NULL;
}
