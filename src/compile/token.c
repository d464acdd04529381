#include "compile/token.h"

#include <ctype.h>
#include <string.h>

static const char *past(const char *text, const char *closer) {
    const char *end = strstr(text, closer);
    return end ? end + strlen(closer) : text + strlen(text);
}

static size_t escaped_break_size(const char *text) {
    return text[0] != '\\' ? 0 : text[1] == '\n' ? 2 : text[1] == '\r' && text[2] == '\n' ? 3 : 0;
}

static const char *skip_blanks(const char *text) {
    for (;;)
        if (*text != '\n' && isspace((unsigned char)*text))
            text++;
        else if (escaped_break_size(text))
            text += escaped_break_size(text);
        else if (text[0] == '/' && text[1] == '*')
            text = past(text + 2, "*/");
        else if (text[0] == '/' && text[1] == '/')
            text += strcspn(text, "\n");
        else
            return text;
}

static bool is_word_character(char character) {
    return isalnum((unsigned char)character) || (character && strchr("_$.%", character));
}

/* A quote that nothing closes on its line stands alone. */
static const char *past_literal(const char *text) {
    const char *end = text + 1;
    while (*end && *end != *text && *end != '\n')
        end += *end == '\\' && end[1] ? 2 : 1;
    return *end == *text ? end + 1 : text + 1;
}

struct token token_next(const char **cursor) {
    const char *start = skip_blanks(*cursor), *end = start;
    if (!strncmp(start, "R\"(", 3))
        end = past(start, ")\"");
    else if (*start == '"' || *start == '\'')
        end = past_literal(start);
    else if (!is_word_character(*start))
        end += *start != '\0';
    else
        while (is_word_character(*end))
            end++;
    *cursor = end;
    return (struct token){start, (size_t)(end - start)};
}

bool token_starts_with(struct token token, const char *prefix) {
    return token.size >= strlen(prefix) && !memcmp(token.start, prefix, strlen(prefix));
}

bool token_is(struct token token, const char *text) {
    return token.size == strlen(text) && token_starts_with(token, text);
}

bool token_among(struct token token, const char *words) {
    for (size_t size; (size = strcspn(words, " ")); words += size + (words[size] == ' '))
        if (size == token.size && !memcmp(words, token.start, size))
            return true;
    return false;
}

char *token_text(struct token token, struct arena *arena) {
    return memcpy(arena_alloc(arena, token.size + 1), token.start, token.size);
}
