/* SHA-256, which names every specialisation. */
#pragma once

#include <openssl/sha.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct digest {
    uint8_t bytes[SHA256_DIGEST_LENGTH];
};

#define DIGEST_HEX_SIZE (2 * SHA256_DIGEST_LENGTH + 1)

struct hasher {
    SHA256_CTX state;
};

void hasher_start(struct hasher *hasher);
void hasher_add(struct hasher *hasher, const void *data, size_t size);
/* Adds the NUL too, so that neighbours cannot run together. NULL counts as "". */
void hasher_add_string(struct hasher *hasher, const char *text);
struct digest hasher_finish(struct hasher *hasher);

struct digest digest_of(const void *data, size_t size);
bool digest_equal(const struct digest *a, const struct digest *b);
/* For qsort() and bsearch(), on items that start with a digest. */
int digest_compare(const void *a, const void *b);
void digest_to_hex(const struct digest *digest, char hex[DIGEST_HEX_SIZE]);
bool digest_from_hex(const char *hex, struct digest *digest);
