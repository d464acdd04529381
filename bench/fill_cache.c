/* fill_cache FOLDER KEY COUNT: adds real entries to a cache far faster than compiling would. They
 * are copies of one entry, with "// N" after its source for each N below COUNT. */
#include "cache/folder.h"

#include <err.h>
#include <stdlib.h>

static void store_copy(int folder, const struct kernel *original, unsigned long number) {
    struct kernel copy = *original;
    struct bytes encoded = {0};
    struct error error = {0};
    char *source = xasprintf("%s// %lu", original->spec.source, number);
    copy.spec.source = source;
    kernel_encode(&copy, &encoded);
    struct kernel *keyed = kernel_decode(&encoded, &error);
    if (!keyed)
        errx(1, "%s", error.message);
    if (!folder_store(folder, keyed, &(int64_t){0}))
        err(1, "cannot store an entry");
    kernel_release(keyed);
    free(source);
}

int main(int argc, char **argv) {
    struct digest key;
    if (argc != 4 || !digest_from_hex(argv[2], &key))
        errx(2, "usage: fill_cache FOLDER KEY COUNT");
    int folder = folder_open(argv[1]);
    struct kernel *original = folder_load(folder, &key);
    if (!original)
        err(1, "%s in %s", argv[2], argv[1]);
    for (unsigned long i = 0, count = strtoul(argv[3], NULL, 10); i < count; i++)
        store_copy(folder, original, i);
    kernel_release(original);
    return 0;
}
