#include "cache/entry.h"

#include "cache/folder.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>

struct digest entry_lookup_key(const struct kernel *kernel) {
    return kernel_key(&kernel->spec, &kernel->target, &kernel->compiler, NULL, 0);
}

struct kernel *entry_decode(struct bytes *encoded, const struct digest *name) {
    struct error error = {0};
    struct kernel *kernel = kernel_decode(encoded, &error);
    error_clear(&error);
    if (!kernel)
        return NULL;
    struct digest lookup = entry_lookup_key(kernel);
    if (digest_equal(&kernel->key, name) || digest_equal(&lookup, name))
        return kernel;
    kernel_release(kernel);
    return NULL;
}

bool entry_read_dependency(const char *path, struct dependency *now) {
    struct bytes text = {0};
    *now = (struct dependency){.path = path};
    bool read = folder_read(AT_FDCWD, path, ENTRY_MAX_BYTES, &text);
    if (read)
        now->contents = digest_of(text.data, text.size);
    else
        now->absent = errno == ENOENT || errno == ENOTDIR || errno == EISDIR;
    bytes_free(&text);
    return read || now->absent;
}

bool entry_current_key(const struct kernel *kernel, struct digest *key) {
    size_t count = kernel->dependency_count;
    struct dependency *now = xcalloc(count, sizeof *now);
    bool readable = true;
    for (size_t i = 0; i < count && readable; i++)
        readable = entry_read_dependency(kernel->dependencies[i].path, &now[i]);
    if (readable)
        *key = kernel_key(&kernel->spec, &kernel->target, &kernel->compiler, now, count);
    free(now);
    return readable;
}
