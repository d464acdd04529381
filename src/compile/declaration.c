#include "compile/declaration.h"

#include "job/spec.h"

#include <string.h>

struct token declaration_token(const char **cursor) {
    bool in_directive = false;
    for (;;) {
        struct token token = token_next(cursor);
        in_directive = token_is(token, "#") || (in_directive && !token_is(token, "\n"));
        if (!token.size || (!in_directive && !token_is(token, "\n")))
            return token;
    }
}

static struct token peek(const char *cursor) {
    return declaration_token(&cursor);
}

/* With the cursor after an opening bracket. */
static void skip_group(const char **cursor, char opener, char closer) {
    struct token token;
    for (size_t depth = 1; depth && (token = declaration_token(cursor)).size;)
        depth += (size_t)((*token.start == opener) - (*token.start == closer));
}

/* Only as far as its brace for a namespace or a linkage block, whose contents stand on their own.
 */
static struct declaration read_declaration(const char *cursor) {
    struct declaration found = {.start = peek(cursor).start};
    struct token previous = {"", 0}, token;
    bool opens_scope = false, is_template = false, is_operator = false, named = false;
    for (; (token = declaration_token(&cursor)).size; previous = token) {
        if (token_is(token, ";") || token_is(token, "}") ||
            (token_is(token, ":") && token_among(previous, "public protected private") &&
             previous.start == found.start)) {
            found.body = found.body ? found.body : token.start;
            found.end = cursor;
            break;
        }
        if (token_is(token, "{")) {
            found.body = found.body ? found.body : token.start;
            named = true;
            if (opens_scope || *previous.start == '"')
                return (struct declaration){found.start, cursor, .body = token.start};
            skip_group(&cursor, '{', '}');
            found.body_end = found.body_end ? found.body_end : cursor;
            /* A constructor's initialisers may have braces too. */
            if (found.parameters && !token_among(peek(cursor), ", { ; catch")) {
                found.end = cursor;
                break;
            }
        } else if (token_is(token, "(")) {
            skip_group(&cursor, '(', ')');
            if (!named && !token_starts_with(previous, "__") &&
                !token_among(previous, "alignas decltype")) {
                found.parameters = token.start, found.parameters_end = cursor;
                found.is_class = false, named = true;
            }
        } else if (named || is_operator) {
            continue;
        } else if (token_is(token, "<")) {
            skip_group(&cursor, '<', '>');
            found.is_specialisation = is_template && !token_is(previous, "template");
        } else if (token_among(token, "= [") || (found.is_class && token_is(token, ":"))) {
            named = *token.start != '[' || found.name.size;
        } else if (identifier_size(token.start) && !token_starts_with(token, "__")) {
            opens_scope |= token_is(token, "namespace");
            is_template |= token_is(token, "template");
            is_operator |= token_is(token, "operator");
            found.is_class |=
                token_among(token, "struct class union") && !token_is(previous, "enum");
            found.name = token;
        }
    }
    return found;
}

struct declaration declaration_at(const char *text, const char *place, struct declaration *owner) {
    *owner = (struct declaration){0};
    for (;;) {
        struct declaration found = read_declaration(text);
        if (!found.end || place < found.start)
            return (struct declaration){0};
        if (place >= found.end) {
            text = found.end;
        } else if (found.is_class && found.body_end && found.body < place &&
                   place < found.body_end) {
            *owner = found;
            text = found.body + 1;
        } else {
            return found;
        }
    }
}
