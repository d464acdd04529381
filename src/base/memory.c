#include "base/memory.h"

#include <malloc.h>
#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static void *required(void *memory) {
    if (!memory)
        abort();
    return memory;
}

void *xcalloc(size_t count, size_t size) {
    return required(calloc(count ? count : 1, size ? size : 1));
}

void *xrealloc(void *memory, size_t size) {
    return required(realloc(memory, size ? size : 1));
}

char *xstrdup(const char *text) {
    return required(strdup(text));
}

static char *__attribute__((format(printf, 1, 0))) formatted(const char *format, va_list values) {
    char *text;
    return required(vasprintf(&text, format, values) < 0 ? NULL : text);
}

char *xasprintf(const char *format, ...) {
    va_list values;
    va_start(values, format);
    char *text = formatted(format, values);
    va_end(values);
    return text;
}

/* Faulting in a large block page by page costs more than parsing it. */
static void *with_huge_pages(void *memory, size_t size) {
    if (memory && size >= 4 * MIB) {
        size_t before = (uintptr_t)memory % (size_t)getpagesize();
        madvise((char *)memory - before, before + malloc_usable_size(memory), MADV_HUGEPAGE);
    }
    return memory;
}

void *bulk_alloc(size_t size) {
    return with_huge_pages(malloc(size), size);
}

bool bytes_reserve(struct bytes *bytes, size_t extra) {
    if (extra < bytes->capacity - bytes->size)
        return true;
    if (extra > SIZE_MAX / 4 - bytes->size)
        return false;
    size_t capacity = max_u64(bytes->size + extra + 1, max_u64(2 * bytes->capacity, 256));
    char *data = with_huge_pages(realloc(bytes->data, capacity), capacity);
    if (!data)
        return false;
    data[bytes->size] = '\0';
    bytes->data = data;
    bytes->capacity = capacity;
    return true;
}

void *bytes_extend(struct bytes *bytes, size_t size) {
    char *start = required(bytes_reserve(bytes, size) ? bytes->data + bytes->size : NULL);
    bytes->size += size;
    start[size] = '\0';
    return start;
}

void bytes_append(struct bytes *bytes, const void *data, size_t size) {
    void *start = bytes_extend(bytes, size);
    if (size)
        memcpy(start, data, size);
}

void bytes_put(struct bytes *bytes, const char *text) {
    bytes_append(bytes, text, strlen(text));
}

void bytes_put_u64(struct bytes *bytes, uint64_t value) {
    char digits[U64_DIGITS];
    size_t count = format_u64(value, digits);
    bytes_append(bytes, digits, count);
}

/* The eight digits of a value below 10^8, the first in the lowest byte. Each step halves the
 * lanes, and divides in all of them by one multiplication. */
static inline uint64_t spread_digits(uint64_t value) {
    uint64_t lanes = value / 10000 | value % 10000 << 32;
    uint64_t hundreds = lanes * 5243 >> 19 & 0x0000007f0000007f;
    lanes = hundreds | (lanes - hundreds * 100) << 16;
    uint64_t tens = lanes * 103 >> 10 & 0x000f000f000f000f;
    return tens | (lanes - tens * 10) << 8;
}

size_t format_u64(uint64_t value, char digits[U64_DIGITS]) {
    const uint64_t group = 100000000, zeros = 0x3030303030303030;
    size_t groups = (value >= group) + (value >= group * group);
    uint64_t first = spread_digits(groups == 2 ? value / (group * group)
                                   : groups    ? value / group
                                               : value);
    size_t skipped = (size_t)__builtin_ctzll(first | (uint64_t)1 << 56) / 8, count = 8 - skipped;
    memset(digits, 0, U64_DIGITS);
    memcpy(digits, &(uint64_t){(first | zeros) >> 8 * skipped}, 8);
    for (; groups; groups--, count += 8)
        memcpy(digits + count,
               &(uint64_t){spread_digits((groups == 2 ? value / group : value) % group) | zeros},
               8);
    return count;
}

const char *text_after(const char *text, const char *prefix) {
    size_t size = strlen(prefix);
    return strncmp(text, prefix, size) ? NULL : text + size;
}

void bytes_printf(struct bytes *bytes, const char *format, ...) {
    va_list values;
    va_start(values, format);
    char *text = formatted(format, values);
    va_end(values);
    bytes_put(bytes, text);
    free(text);
}

void bytes_truncate(struct bytes *bytes, size_t size) {
    bytes->size = size;
    if (bytes->data)
        bytes->data[size] = '\0';
}

void bytes_drop_front(struct bytes *bytes, size_t size) {
    if (size && size < bytes->size)
        memmove(bytes->data, bytes->data + size, bytes->size - size);
    bytes_truncate(bytes, bytes->size - size);
}

struct bytes bytes_take_front(struct bytes *bytes, size_t size) {
    struct bytes front = *bytes;
    *bytes = (struct bytes){0};
    bytes_append(bytes, front.data + size, front.size - size);
    bytes_truncate(&front, size);
    return front;
}

void bytes_free(struct bytes *bytes) {
    free(bytes->data);
    *bytes = (struct bytes){0};
}

struct arena_block {
    struct arena_block *next;
    size_t size;
    alignas(max_align_t) char data[];
};

#define ARENA_FIRST_BLOCK 4000
#define ARENA_LARGEST_BLOCK 64000

void *arena_alloc_unset(struct arena *arena, size_t size) {
    size = round_up(size, alignof(max_align_t));
    struct arena_block *block = arena->blocks;
    if (!block || size > block->size - arena->used) {
        size_t usual = block ? min_u64(4 * block->size, ARENA_LARGEST_BLOCK) : ARENA_FIRST_BLOCK;
        size_t block_size = max_u64(size, usual);
        block = required(bulk_alloc(sizeof *block + block_size));
        block->next = arena->blocks;
        block->size = block_size;
        *arena = (struct arena){.blocks = block};
    }
    void *memory = block->data + arena->used;
    arena->used += size;
    return memory;
}

void *arena_alloc(struct arena *arena, size_t size) {
    return memset(arena_alloc_unset(arena, size), 0, size);
}

void *arena_copy(struct arena *arena, const void *data, size_t size) {
    void *copy = arena_alloc_unset(arena, size);
    return size ? memcpy(copy, data, size) : copy;
}

char *arena_strdup(struct arena *arena, const char *text) {
    return arena_copy(arena, text, strlen(text) + 1);
}

char *arena_adopt(struct arena *arena, char *text) {
    char *copy = arena_strdup(arena, text);
    free(text);
    return copy;
}

char *arena_printf(struct arena *arena, const char *format, ...) {
    va_list values;
    va_start(values, format);
    char *text = formatted(format, values);
    va_end(values);
    return arena_adopt(arena, text);
}

void arena_free(struct arena *arena) {
    for (struct arena_block *block = arena->blocks, *next; block; block = next) {
        next = block->next;
        free(block);
    }
    *arena = (struct arena){0};
}
