/* The EVP interface allocates and locks on each use, which costs more than hashing a job does. */
#define OPENSSL_SUPPRESS_DEPRECATED

#include "job/digest.h"

#include <ctype.h>
#include <string.h>

void hasher_start(struct hasher *hasher) {
    SHA256_Init(&hasher->state);
}

void hasher_add(struct hasher *hasher, const void *data, size_t size) {
    SHA256_Update(&hasher->state, data, size);
}

void hasher_add_string(struct hasher *hasher, const char *text) {
    text = text ? text : "";
    hasher_add(hasher, text, strlen(text) + 1);
}

struct digest hasher_finish(struct hasher *hasher) {
    struct digest digest;
    SHA256_Final(digest.bytes, &hasher->state);
    return digest;
}

struct digest digest_of(const void *data, size_t size) {
    struct hasher hasher;
    hasher_start(&hasher);
    hasher_add(&hasher, data, size);
    return hasher_finish(&hasher);
}

int digest_compare(const void *a, const void *b) {
    return memcmp(a, b, sizeof(struct digest));
}

bool digest_equal(const struct digest *a, const struct digest *b) {
    return memcmp(a->bytes, b->bytes, sizeof a->bytes) == 0;
}

static const char HEX_DIGITS[] = "0123456789abcdef";

void digest_to_hex(const struct digest *digest, char hex[DIGEST_HEX_SIZE]) {
    for (size_t i = 0; i < sizeof digest->bytes; i++) {
        hex[2 * i] = HEX_DIGITS[digest->bytes[i] >> 4];
        hex[2 * i + 1] = HEX_DIGITS[digest->bytes[i] & 15];
    }
    hex[DIGEST_HEX_SIZE - 1] = '\0';
}

static unsigned hex_value(char digit) {
    return digit <= '9' ? digit - '0' : (digit | ' ') - 'a' + 10;
}

bool digest_from_hex(const char *hex, struct digest *digest) {
    for (size_t i = 0; i < sizeof digest->bytes; i++, hex += 2) {
        if (!isxdigit((unsigned char)hex[0]) || !isxdigit((unsigned char)hex[1]))
            return false;
        digest->bytes[i] = (uint8_t)(hex_value(hex[0]) << 4 | hex_value(hex[1]));
    }
    return !*hex;
}
