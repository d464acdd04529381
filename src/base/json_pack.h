/* Long lists of numbers and long strings, read apart from cJSON, which is slow at both. */
#pragma once

#include "base/json.h"

/* A list or a string that cJSON is shown empty. */
struct pack {
    size_t ordinal;    /* among all the lists and strings, in the order in which they open */
    size_t start, end; /* of the text between its brackets or quotes */
    char *contents;
};

/* Zero-initialised it is empty. */
struct packs {
    struct bytes list;
    size_t opened, used;
};

static inline const char *json_skip_space(const char *text, const char *end) {
    while ((unsigned char)*text <= ' ' && text < end &&
           (*text == ' ' || *text == '\n' || *text == '\r' || *text == '\t'))
        text++;
    return text;
}

/* One of these is called for each list and string of the text, in order. The first returns where
 * scanning goes on: at `start`, or at the closing bracket. */
size_t packs_try_list(struct packs *packs, const char *text, size_t start, size_t size,
                      enum json_mode mode);
void packs_try_string(struct packs *packs, const char *text, size_t start, size_t end);
static inline void packs_pass_over(struct packs *packs) {
    packs->opened++;
}

/* Has cJSON parse the rest, and puts the packs in its tree. *stop is where in the text it ended. */
cJSON *packs_parse_around(struct packs *packs, const char *text, size_t size, size_t *stop);
void packs_free(struct packs *packs);
