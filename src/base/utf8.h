#pragma once

#include <stddef.h>

/* The length of the well-formed UTF-8 sequence at `text`, or 0. */
static inline size_t utf8_length(const char *text, size_t available) {
    const unsigned char *byte = (const unsigned char *)text;
    size_t length = byte[0] < 0x80   ? 1
                    : byte[0] < 0xc2 ? 0
                    : byte[0] < 0xe0 ? 2
                    : byte[0] < 0xf0 ? 3
                                     : 4;
    if (length < 2 || length > available || byte[0] > 0xf4)
        return length == 1;
    unsigned code = byte[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((byte[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (byte[i] & 0x3f);
    }
    unsigned lowest = length == 2 ? 0x80 : length == 3 ? 0x800 : 0x10000;
    return code < lowest || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff) ? 0 : length;
}
