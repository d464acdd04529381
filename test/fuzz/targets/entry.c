/* A cache entry, less its checksum. What decodes must keep its key when it is stored again. */
#include "../fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct bytes entry = {0};
    struct error error = {0};
    struct digest checksum = digest_of(data, size);
    bytes_append(&entry, data, size);
    bytes_append(&entry, &checksum, sizeof checksum);
    struct kernel *kernel = kernel_decode(&entry, &error);
    if (!kernel)
        return 0;

    kernel_encode(kernel, &entry);
    struct kernel *again = kernel_decode(&entry, &error);
    assert(again && digest_equal(&kernel->key, &again->key));
    kernel_release(kernel);
    kernel_release(again);
    return 0;
}
