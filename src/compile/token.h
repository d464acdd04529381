/* Splits C++ or PTX into words, just well enough to find directives and names. */
#pragma once

#include "base/memory.h"

/* A word (dots and dollars count as letters), a quoted literal, a newline or one other character.
 * At the end of the text its size is 0. */
struct token {
    const char *start;
    size_t size;
};

/* Skips blanks, comments and escaped line breaks, and moves the cursor past the token. */
struct token token_next(const char **cursor);

bool token_is(struct token token, const char *text);
/* `words` have one space between them. */
bool token_among(struct token token, const char *words);
bool token_starts_with(struct token token, const char *prefix);
char *token_text(struct token token, struct arena *arena);
