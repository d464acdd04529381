/* Allocation: helpers that abort when the heap is gone, a growable buffer and an arena. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))
#define KIB ((uint64_t)1 << 10)
#define MIB ((uint64_t)1 << 20)
#define GIB ((uint64_t)1 << 30)

static inline uint64_t divide_up(uint64_t value, uint64_t step) {
    return value / step + (value % step != 0);
}

static inline uint64_t round_up(uint64_t value, uint64_t step) {
    return divide_up(value, step) * step;
}

static inline uint64_t min_u64(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

static inline uint64_t max_u64(uint64_t a, uint64_t b) {
    return a > b ? a : b;
}

static inline uint64_t hash_mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * 0x9e3779b97f4a7c15;
    return hash ^ hash >> 29;
}

#define U64_DIGITS 20

/* Writes decimal digits, fills the rest with NULs, and returns how many digits. */
size_t format_u64(uint64_t value, char digits[U64_DIGITS]);

/* What follows `prefix`, or NULL if the text does not begin with it. */
const char *text_after(const char *text, const char *prefix);

void *xcalloc(size_t count, size_t size) __attribute__((returns_nonnull));
void *xrealloc(void *memory, size_t size) __attribute__((returns_nonnull));
char *xstrdup(const char *text) __attribute__((returns_nonnull));
char *xasprintf(const char *format, ...) __attribute__((format(printf, 1, 2), returns_nonnull));
void *bulk_alloc(size_t size); /* as malloc(), for what may be megabytes */

/* Zero-initialised it is empty. Once it has memory, a NUL always follows its bytes. */
struct bytes {
    char *data;
    size_t size, capacity;
};

/* Makes room for `extra` more bytes. The calls below abort where this one returns false. */
bool bytes_reserve(struct bytes *bytes, size_t extra);
/* Adds `size` unset bytes and returns the first. */
void *bytes_extend(struct bytes *bytes, size_t size) __attribute__((returns_nonnull));
void bytes_append(struct bytes *bytes, const void *data, size_t size);
void bytes_put(struct bytes *bytes, const char *text);
void bytes_put_u64(struct bytes *bytes, uint64_t value);
void bytes_printf(struct bytes *bytes, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
void bytes_truncate(struct bytes *bytes, size_t size);
void bytes_drop_front(struct bytes *bytes, size_t size);
/* Hands over the memory that holds the first `size` bytes, and keeps a copy of the rest. */
struct bytes bytes_take_front(struct bytes *bytes, size_t size);
void bytes_free(struct bytes *bytes);

/* Many small allocations that end together. Zero-initialised it is empty. */
struct arena {
    struct arena_block *blocks;
    size_t used;
};

/* Zeroed, and aligned for any type. */
void *arena_alloc(struct arena *arena, size_t size) __attribute__((returns_nonnull));
void *arena_alloc_unset(struct arena *arena, size_t size) __attribute__((returns_nonnull));
void *arena_copy(struct arena *arena, const void *data, size_t size);
char *arena_strdup(struct arena *arena, const char *text);
char *arena_adopt(struct arena *arena, char *text); /* moves it in from the heap */
char *arena_printf(struct arena *arena, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
void arena_free(struct arena *arena);

#define ARENA_NEW(arena, type, count) ((type *)arena_alloc(arena, sizeof(type) * (count)))
