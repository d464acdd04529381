/* A pass before cJSON and a pass after it, which mend what it lets through. */
#include "base/json_pack.h"
#include "base/utf8.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

struct scan {
    const char *text;
    size_t size;
    struct packs packs;
    const char *last_string; /* just inside it */
    size_t nodes, most_nodes;
    struct error *error;
};

static bool fail_near(const struct scan *scan, size_t offset, const char *problem) {
    size_t line = 1, line_start = 0;
    for (size_t i = 0; i < offset; i++) {
        if (scan->text[i] == '\n') {
            line++;
            line_start = i + 1;
        }
    }
    return fail(scan->error, KJIT_INVALID, NULL, "line %zu, column %zu: %s", line,
                offset - line_start + 1, problem);
}

static size_t skip_space(const struct scan *scan, size_t at) {
    return (size_t)(json_skip_space(scan->text + at, scan->text + scan->size) - scan->text);
}

typedef signed char block __attribute__((vector_size(16)));

/* How many bytes at the start of a block are no quote, backslash, NUL or non-ASCII byte. */
static size_t plain_prefix(const char *text) {
    block bytes;
    uint64_t halves[2];
    memcpy(&bytes, text, sizeof bytes);
    bytes = (block)((bytes <= 0) | (bytes == '"') | (bytes == '\\'));
    memcpy(halves, &bytes, sizeof halves);
    if (!(halves[0] | halves[1]))
        return sizeof bytes;
    return (size_t)(halves[0] ? __builtin_ctzll(halves[0]) : 64 + __builtin_ctzll(halves[1])) / 8;
}

/* cJSON ends a string at a NUL, and reads a \u that lacks its digits as one. */
static const char *cuts_string_short(const char *text) {
    bool coded = text[0] == '\\' && text[1] == 'u';
    for (size_t i = 2; coded && i < 6; i++)
        if (!isxdigit((unsigned char)text[i]))
            return "\\u takes four hex digits; write a backslash itself as \\\\";
    bool nul = coded ? memcmp(text + 2, "0000", 4) == 0 : !*text;
    return nul ? "a string may not hold NUL (\\u0000)" : NULL;
}

/* Moves *at from just inside a string to just past it. */
static bool scan_string(struct scan *scan, size_t *at) {
    const char *text = scan->text;
    for (size_t i = *at; i < scan->size;) {
        size_t plain = scan->size - i >= sizeof(block) ? plain_prefix(text + i) : 0;
        if (plain == sizeof(block)) {
            i += sizeof(block);
            continue;
        }
        i += plain;
        if (text[i] == '"') {
            packs_try_string(&scan->packs, text, *at, i);
            scan->last_string = text + *at;
            *at = i + 1;
            return true;
        }
        const char *problem = cuts_string_short(text + i);
        if (problem && !scan->error->kind) /* the rest can still be read */
            fail_near(scan, i, problem);
        size_t length = text[i] == '\\' ? 2 : utf8_length(text + i, scan->size - i);
        if (!length)
            return fail_near(scan, i, "this text is not UTF-8; save or send it as UTF-8");
        i += length;
    }
    return fail_near(scan, *at - 1, "this string never ends");
}

/* These keys take lists whose items stand each for itself. */
static bool follows_key_of_items(const struct scan *scan) {
    static const char *const keys[] = {"args\"", "block\""};
    for (size_t i = 0; scan->last_string && i < COUNT_OF(keys); i++)
        if (text_after(scan->last_string, keys[i]))
            return true;
    return false;
}

static bool scan_text(struct scan *scan, enum json_mode mode) {
    size_t depth = 0;
    for (size_t at = 0; at < scan->size;) {
        char c = scan->text[at++];
        if (c == '"' && !scan_string(scan, &at))
            return false;
        if (c == '\0' || (unsigned char)c >= 0xfe)
            return fail_near(scan, at - 1, "this is UTF-16 or binary; save or send it as UTF-8");
        depth -= depth && (c == ']' || c == '}');
        if ((c == '[' || c == '{') && ++depth > JSON_MAX_DEPTH)
            return fail(scan->error, KJIT_LIMIT, NULL, "JSON may nest %d deep at most",
                        JSON_MAX_DEPTH);
        if ((c == '[' || c == '{' || c == ',') && ++scan->nodes > scan->most_nodes)
            return fail(scan->error, KJIT_LIMIT, NULL,
                        "JSON may hold %zu values besides long, even lists of numbers; send arrays "
                        "as those, or as base64",
                        scan->most_nodes);
        if (c == '[') {
            if (mode != JSON_PLAIN && !follows_key_of_items(scan))
                at = packs_try_list(&scan->packs, scan->text, at, scan->size, mode);
            else
                packs_pass_over(&scan->packs);
            scan->last_string = NULL;
        }
    }
    return true;
}

static const char *syntax_problem(const struct scan *scan, size_t at) {
    if (at + 1 >= scan->size && skip_space(scan, 0) == scan->size)
        return "there is no JSON here";
    /* cJSON stops on the culprit or just after it. */
    for (size_t i = at ? at - 1 : 0; i <= at && i < scan->size; i++) {
        char c = scan->text[i];
        size_t before = i;
        while (before && isspace((unsigned char)scan->text[before - 1]))
            before--;
        if (c == '/' || c == '#')
            return "JSON has no comments";
        if (c == '\'' || c == '\xe2')
            return "JSON strings take straight double quotes";
        if ((c == ']' || c == '}') && before && scan->text[before - 1] == ',')
            return "JSON takes no comma before a closing bracket";
        if (c == 'N' || c == 'I')
            return "not valid JSON; NaN and infinities are the strings \"nan\", \"inf\" and "
                   "\"-inf\"";
    }
    return at + 1 >= scan->size ? "the JSON ends too soon" : "not valid JSON";
}

static cJSON *parse_around_packs(struct scan *scan) {
    size_t at;
    cJSON *root = packs_parse_around(&scan->packs, scan->text, scan->size, &at);
    if (root && skip_space(scan, at) == scan->size)
        return root;
    fail_near(scan, root ? skip_space(scan, at) : at,
              root ? "more text follows the JSON value" : syntax_problem(scan, at));
    cJSON_Delete(root);
    return NULL;
}

static int compare_keys(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static const char *repeated_key(const cJSON *object) {
    size_t count = (size_t)cJSON_GetArraySize(object), filled = 0;
    if (count <= 16) {
        for (const cJSON *a = object->child; a; a = a->next)
            for (const cJSON *b = a->next; b; b = b->next)
                if (a->string[0] == b->string[0] && strcmp(a->string, b->string) == 0)
                    return a->string;
        return NULL;
    }
    const char **keys = xcalloc(count, sizeof *keys), *repeated = NULL;
    for (const cJSON *member = object->child; member; member = member->next)
        keys[filled++] = member->string;
    qsort(keys, count, sizeof *keys, compare_keys);
    for (size_t i = 1; i < count && !repeated; i++)
        repeated = strcmp(keys[i - 1], keys[i]) == 0 ? keys[i] : NULL;
    free(keys);
    return repeated;
}

static bool check_tree(struct scan *scan, const cJSON *node) {
    size_t index = 0;
    const char *key;
    if (node->type == cJSON_Object && (key = repeated_key(node)))
        return fail(scan->error, KJIT_INVALID, key, "the key \"%.60s\" is given twice", key);
    if (node->type == cJSON_Number && isinf(node->valuedouble))
        return fail(scan->error, KJIT_INVALID, NULL,
                    "this number is too large for any type; infinity is \"inf\"");
    for (const cJSON *child = node->child; child; child = child->next, index++)
        if (!check_tree(scan, child))
            return child->string ? fail_within(scan->error, "%s", child->string)
                                 : fail_within(scan->error, "[%zu]", index);
    return true;
}

cJSON *json_parse_suspect(const char *text, size_t size, enum json_mode mode, size_t *nodes,
                          struct error *error) {
    size_t mark = size >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    struct scan scan = {
        .text = text + mark, .size = size - mark, .most_nodes = *nodes, .error = error};
    error_clear(error);
    cJSON *root = scan_text(&scan, mode) ? parse_around_packs(&scan) : NULL;
    *nodes = scan.nodes;
    if (root && !error->kind)
        check_tree(&scan, root);
    packs_free(&scan.packs);
    return root;
}

cJSON *json_parse(const char *text, size_t size, enum json_mode mode, struct error *error) {
    cJSON *root = json_parse_suspect(text, size, mode, &(size_t){JSON_MAX_NODES}, error);
    if (!error->kind)
        return root;
    cJSON_Delete(root);
    return NULL;
}
