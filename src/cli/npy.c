#include "cli/npy.h"

#include <ctype.h>
#include <string.h>

#define MAGIC "\x93NUMPY"
#define MAGIC_SIZE 6
#define TILE 32

/* The header is a Python literal: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), } */
struct scanner {
    const char *next, *end;
};

static void skip_space(struct scanner *scanner) {
    while (scanner->next < scanner->end && isspace((unsigned char)*scanner->next))
        scanner->next++;
}

static bool accept_text(struct scanner *scanner, const char *text) {
    skip_space(scanner);
    size_t size = strlen(text);
    if ((size_t)(scanner->end - scanner->next) < size || memcmp(scanner->next, text, size) != 0)
        return false;
    scanner->next += size;
    return true;
}

static bool scan_string(struct scanner *scanner, char *text, size_t room) {
    if (!accept_text(scanner, "'") && !accept_text(scanner, "\""))
        return false;
    const char *close =
        memchr(scanner->next, scanner->next[-1], (size_t)(scanner->end - scanner->next));
    if (!close || (size_t)(close - scanner->next) >= room)
        return false;
    *(char *)mempcpy(text, scanner->next, (size_t)(close - scanner->next)) = '\0';
    scanner->next = close + 1;
    return true;
}

static bool malformed(struct error *error) {
    return fail(error, KJIT_INVALID, NULL, "its .npy header is damaged");
}

static bool scan_shape(struct scanner *scanner, struct shape *shape, struct error *error) {
    if (!accept_text(scanner, "("))
        return malformed(error);
    for (bool open = true; !accept_text(scanner, ")"); open = accept_text(scanner, ",")) {
        const char *start = scanner->next;
        uint64_t extent = 0;
        for (; scanner->next < scanner->end && isdigit((unsigned char)*scanner->next);
             scanner->next++)
            extent = min_u64(extent * 10 + (uint64_t)(*scanner->next - '0'), 2 * SHAPE_MAX_COUNT);
        if (!open || scanner->next == start)
            return malformed(error);
        if (shape->rank == KJIT_MAX_RANK)
            return fail(error, KJIT_INVALID, NULL, "it has more than %d dimensions; reshape it",
                        KJIT_MAX_RANK);
        shape->dims[shape->rank++] = extent;
        accept_text(scanner, "L"); /* from Python 2 */
    }
    return shape_check(shape, error);
}

static char kind_letter(kjit_type type) {
    return (char)(type_is_float(type) ? 'f' : type_is_unsigned(type) ? 'u' : 'i');
}

static bool scan_type(struct scanner *scanner, struct npy *npy, struct error *error) {
    char text[32];
    if (accept_text(scanner, "["))
        return fail(error, KJIT_INVALID, NULL, "it holds records; save each field as an array");
    if (!scan_string(scanner, text, sizeof text) || !*text)
        return malformed(error);
    const char *code = text + (strchr("<>|=", *text) != NULL);
    if (strcmp(code, "b1") == 0)
        code = "u1";
    for (kjit_type type = KJIT_I8; type <= KJIT_F64; type++)
        if (type != KJIT_BF16 &&
            strcmp(code, (char[]){kind_letter(type), (char)('0' + type_size(type)), 0}) == 0) {
            npy->type = type;
            npy->big_endian = *text == '>' && type_size(type) > 1;
            return true;
        }
    return fail(error, KJIT_INVALID, NULL,
                "its type is '%s'; convert it with astype() to bool, an integer type, float16, "
                "float32 or float64",
                text);
}

static bool scan_order(struct scanner *scanner, struct npy *npy, struct error *error) {
    npy->fortran = accept_text(scanner, "True");
    return npy->fortran || accept_text(scanner, "False") || malformed(error);
}

static bool scan_header(struct scanner *scanner, struct npy *npy, struct error *error) {
    enum { TYPE = 1, ORDER = 2, SHAPE = 4 };
    unsigned seen = 0;
    if (!accept_text(scanner, "{"))
        return malformed(error);
    for (bool open = true; !accept_text(scanner, "}"); open = accept_text(scanner, ",")) {
        char name[16];
        if (!open || !scan_string(scanner, name, sizeof name) || !accept_text(scanner, ":"))
            return malformed(error);
        unsigned key = !strcmp(name, "descr")           ? TYPE
                       : !strcmp(name, "fortran_order") ? ORDER
                       : !strcmp(name, "shape")         ? SHAPE
                                                        : 0;
        if (!key || seen & key)
            return malformed(error);
        seen |= key;
        if (!(key == TYPE    ? scan_type(scanner, npy, error)
              : key == ORDER ? scan_order(scanner, npy, error)
                             : scan_shape(scanner, &npy->shape, error)))
            return false;
    }
    skip_space(scanner);
    return (seen == (TYPE | ORDER | SHAPE) && scanner->next == scanner->end) || malformed(error);
}

bool npy_parse(const void *bytes, size_t size, struct npy *npy, struct error *error) {
    const unsigned char *byte = bytes;
    *npy = (struct npy){0};
    if (size >= 2 && memcmp(bytes, "PK", 2) == 0)
        return fail(error, KJIT_INVALID, NULL,
                    "it is an archive, as .npz files are; unzip it to get the .npy files");
    if (size < MAGIC_SIZE + 6 || memcmp(bytes, MAGIC, MAGIC_SIZE) != 0)
        return fail(error, KJIT_INVALID, NULL, "it is not a .npy file; write it with numpy.save()");
    unsigned version = byte[MAGIC_SIZE];
    if (version < 1 || version > 3)
        return fail(error, KJIT_INVALID, NULL, "its .npy version is %u, and 1 to 3 are known",
                    version);
    size_t length_size = version == 1 ? 2 : 4, start = MAGIC_SIZE + 2 + length_size;
    uint32_t length = 0;
    memcpy(&length, byte + MAGIC_SIZE + 2, length_size);
    if (length > size - start)
        return malformed(error);
    struct scanner scanner = {(const char *)bytes + start, (const char *)bytes + start + length};
    if (!scan_header(&scanner, npy, error))
        return false;
    npy->elements = scanner.end;
    npy->size = shape_count(&npy->shape) * type_size(npy->type);
    size_t present = size - start - length;
    return present == npy->size ||
           fail(error, KJIT_INVALID, NULL, "its shape takes %llu bytes, but it has %zu; %s",
                (unsigned long long)npy->size, present,
                present < npy->size ? "it was cut short" : "save one array to a file");
}

static bool is_transposed(const struct npy *npy) {
    return npy->fortran && npy->shape.rank > 1;
}

bool npy_is_plain(const struct npy *npy) {
    return !npy->size || (!is_transposed(npy) && !npy->big_endian);
}

/* Swaps the first and last axes of one plane, in tiles that stay in the cache. */
static void transpose_plane(char *to, const char *from, uint64_t rows, uint64_t columns,
                            uint64_t planes, size_t size) {
    for (uint64_t top = 0; top < rows; top += TILE)
        for (uint64_t left = 0; left < columns; left += TILE)
            for (uint64_t row = top; row < min_u64(top + TILE, rows); row++)
                for (uint64_t column = left; column < min_u64(left + TILE, columns); column++)
                    element_copy(to + (row * planes * columns + column) * size,
                                 from + (column * planes * rows + row) * size, size);
}

static void reverse_axes(const struct npy *npy, char *to) {
    const struct shape *shape = &npy->shape;
    size_t size = type_size(npy->type);
    uint64_t rows = shape->dims[0], columns = shape->dims[shape->rank - 1];
    uint64_t planes = shape_count(shape) / rows / columns;
    for (uint64_t plane = 0; plane < planes; plane++) {
        uint64_t rest = plane, source = 0;
        for (uint32_t axis = shape->rank - 2; axis > 0; rest /= shape->dims[axis--])
            source = source * shape->dims[axis] + rest % shape->dims[axis];
        transpose_plane(to + plane * columns * size, npy->elements + source * rows * size, rows,
                        columns, planes, size);
    }
}

static void swap_bytes(char *elements, uint64_t total, size_t size) {
    for (char *element = elements; element < elements + total; element += size) {
        uint64_t bits = 0;
        element_copy(&bits, element, size);
        bits = __builtin_bswap64(bits) >> (64 - 8 * size);
        element_copy(element, &bits, size);
    }
}

void npy_copy_plain(const struct npy *npy, void *elements) {
    if (!npy->size)
        return;
    if (is_transposed(npy))
        reverse_axes(npy, elements);
    else
        memcpy(elements, npy->elements, npy->size);
    if (npy->big_endian)
        swap_bytes(elements, npy->size, type_size(npy->type));
}

void npy_put_header(struct bytes *out, kjit_type type, const struct shape *shape) {
    size_t start = out->size;
    bytes_append(out, MAGIC "\1\0\0\0", MAGIC_SIZE + 4);
    bytes_printf(out, "{'descr': '%c%c%zu', 'fortran_order': False, 'shape': (",
                 type_size(type) > 1 ? '<' : '|', kind_letter(type), type_size(type));
    for (uint32_t axis = 0; axis < shape->rank; axis++)
        bytes_printf(out, "%s%llu", axis ? ", " : "", (unsigned long long)shape->dims[axis]);
    bytes_put(out, shape->rank == 1 ? ",), }" : "), }");
    while ((out->size - start) % 64 != 63)
        bytes_put(out, " ");
    bytes_put(out, "\n");
    uint16_t length = (uint16_t)(out->size - start - MAGIC_SIZE - 4);
    memcpy(out->data + start + MAGIC_SIZE + 2, &length, sizeof length);
}
