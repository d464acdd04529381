/* A .npy file. What parses must read back the same once it is saved. */
#include "cli/npy.h"
#include "../fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct npy npy, again;
    struct error error = {0};
    if (!npy_parse(data, size, &npy, &error))
        return 0;

    struct bytes saved = {0};
    npy_put_header(&saved, npy.type, &npy.shape);
    npy_copy_plain(&npy, bytes_extend(&saved, npy.size));
    assert(npy_parse(saved.data, saved.size, &again, &error) && npy_is_plain(&again));
    assert(again.type == npy.type && again.size == npy.size && again.shape.rank == npy.shape.rank);
    bytes_free(&saved);
    return 0;
}
