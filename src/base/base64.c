#include "base/base64.h"

#include <string.h>

/* Most of the work goes 16 characters at a time, in the vectors that every 64-bit processor has. */
typedef int8_t chars __attribute__((vector_size(16)));
typedef uint64_t halves __attribute__((vector_size(16)));

static uint64_t load_48_bits(const uint8_t *data) {
    uint64_t word;
    memcpy(&word, data, sizeof word);
    return __builtin_bswap64(word) >> 16;
}

/* Reads 14 bytes, and encodes 12. */
static void encode_block(const uint8_t *data, char *text) {
    halves bits = {load_48_bits(data), load_48_bits(data + 6)};
    bits = bits >> 24 | (bits & 0xffffff) << 32;
    bits = (bits >> 12 & 0xfff00000fff) | (bits & 0xfff00000fff) << 16;
    chars values = (chars)((bits >> 6 & 0x3f003f003f003f) | (bits & 0x3f003f003f003f) << 8);
    chars letters = values + (((values < 26) & 'A') | ((values > 25) & (values < 52) & ('a' - 26)) |
                              ((values > 51) & (values < 62) & ('0' - 52)) |
                              ((values == 62) & ('+' - 62)) | ((values == 63) & ('/' - 63)));
    memcpy(text, &letters, sizeof letters);
}

/* Negative for a character that is not in the alphabet. */
static inline chars values_of(chars c) {
    chars upper = (c >= 'A') & (c <= 'Z'), lower = (c >= 'a') & (c <= 'z');
    chars digit = (c >= '0') & (c <= '9'), plus = c == '+', slash = c == '/';
    chars jump = (upper & -'A') | (lower & (26 - 'a')) | (digit & (52 - '0')) |
                 (plus & (62 - '+')) | (slash & (63 - '/'));
    return (c + jump) | (jump == 0);
}

/* Decodes 12 bytes, and writes 14. */
static bool decode_block(const char *text, uint8_t *data) {
    chars letters;
    memcpy(&letters, text, sizeof letters);
    halves bits = (halves)values_of(letters);
    if ((bits[0] | bits[1]) & 0x8080808080808080)
        return false;
    bits = (bits & 0x3f003f003f003f) << 6 | (bits >> 8 & 0x3f003f003f003f);
    bits = (bits & 0xfff00000fff) << 12 | (bits >> 16 & 0xfff00000fff);
    bits = bits << 40 | bits >> 32 << 16;
    memcpy(data, &(uint64_t){__builtin_bswap64(bits[0])}, sizeof(uint64_t));
    memcpy(data + 6, &(uint64_t){__builtin_bswap64(bits[1])}, sizeof(uint64_t));
    return true;
}

void base64_put(struct bytes *out, const void *data, size_t size) {
    const uint8_t *next = data;
    char *text = bytes_extend(out, divide_up(size, 3) * 4);
    for (; size >= 14; size -= 12, next += 12, text += 16)
        encode_block(next, text);
    uint8_t rest[26] = {0};
    char letters[32];
    if (size)
        memcpy(rest, next, size);
    encode_block(rest, letters);
    encode_block(rest + 12, letters + 16);
    size_t used = divide_up(4 * size, 3);
    memset(mempcpy(text, letters, used), '=', round_up(used, 4) - used);
}

bool base64_decode(const char *text, size_t size, void *data, size_t *decoded) {
    const char *end = text + size;
    uint8_t *out = data;
    uint32_t pending = 0, pending_bits = 0;
    for (bool padded = false, line_starts = true; text < end;) {
        if (line_starts && !pending_bits && !padded)
            for (; end - text > 16 && decode_block(text, out); text += 16)
                out += 12;
        char c = *text++;
        int8_t value = values_of((chars){(int8_t)c})[0];
        line_starts = c == '\n';
        padded |= c == '=';
        if (c == '=' || c == '\n' || c == '\r')
            continue;
        if (padded || value < 0)
            return false;
        pending = pending << 6 | (uint32_t)value;
        if ((pending_bits += 6) >= 8)
            *out++ = (uint8_t)(pending >> (pending_bits -= 8));
    }
    *decoded = (size_t)(out - (uint8_t *)data);
    return pending_bits != 6;
}
