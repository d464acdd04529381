/* NumPy's .npy format, versions 1 to 3, as pure functions on bytes. */
#pragma once

#include "base/types.h"

struct npy {
    kjit_type type; /* booleans are KJIT_U8 */
    struct shape shape;
    bool fortran, big_endian;
    const char *elements; /* in the parsed bytes */
    uint64_t size;
};

bool npy_parse(const void *bytes, size_t size, struct npy *npy, struct error *error);

/* True if the elements are row-major and little-endian as they lie. */
bool npy_is_plain(const struct npy *npy);
/* Writes them so, to `npy->size` bytes. */
void npy_copy_plain(const struct npy *npy, void *elements);

/* What goes before a plain array's elements. NumPy has no KJIT_BF16. */
void npy_put_header(struct bytes *out, kjit_type type, const struct shape *shape);
