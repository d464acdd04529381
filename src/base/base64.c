#include "base/base64.h"

static const char alphabet[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

static char *put_group(char *text, uint32_t group) {
    text[0] = alphabet[group >> 18];
    text[1] = alphabet[group >> 12 & 63];
    text[2] = alphabet[group >> 6 & 63];
    text[3] = alphabet[group & 63];
    return text + 4;
}

void base64_put(struct bytes *out, const void *data, size_t size) {
    const uint8_t *next = data;
    char *text = bytes_extend(out, divide_up(size, 3) * 4);
    for (; size >= 3; size -= 3, next += 3)
        text = put_group(text, (uint32_t)(next[0] << 16 | next[1] << 8 | next[2]));
    if (size) {
        put_group(text, (uint32_t)(next[0] << 16 | (size > 1 ? next[1] << 8 : 0)));
        for (size_t i = size + 1; i < 4; i++)
            text[i] = '=';
    }
}

bool base64_decode(const char *text, size_t size, void *data, size_t *decoded) {
    int8_t values[256];
    for (size_t i = 0; i < sizeof values; i++)
        values[i] = -1;
    for (int8_t i = 0; i < 64; i++)
        values[(uint8_t)alphabet[i]] = i;

    const uint8_t *next = (const uint8_t *)text, *end = next + size;
    uint8_t *out = data;
    uint32_t pending = 0, pending_bits = 0;
    bool padded = false;
    while (next < end) {
        for (; !pending_bits && !padded && end - next >= 4; next += 4, out += 3) {
            int32_t group = values[next[0]] * (1 << 18) | values[next[1]] * (1 << 12) |
                            values[next[2]] * (1 << 6) | values[next[3]];
            if (group < 0)
                break;
            out[0] = (uint8_t)(group >> 16);
            out[1] = (uint8_t)(group >> 8);
            out[2] = (uint8_t)group;
        }
        if (next == end)
            break;
        uint8_t c = *next++;
        padded |= c == '=';
        if (c == '=' || c == '\n' || c == '\r')
            continue;
        if (padded || values[c] < 0)
            return false;
        pending = pending << 6 | (uint8_t)values[c];
        if ((pending_bits += 6) >= 8)
            *out++ = (uint8_t)(pending >> (pending_bits -= 8));
    }
    *decoded = (size_t)(out - (uint8_t *)data);
    return pending_bits != 6;
}
