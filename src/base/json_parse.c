/* A pass before cJSON and a pass after it, which mend what it lets through. */
#include "base/decimal.h"
#include "base/json.h"
#include "base/utf8.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define PACK_MIN_COUNT ((size_t)256)

/* A long list of numbers, which cJSON is shown as "[]". */
struct pack {
    size_t ordinal;    /* among all the lists, in the order in which they open */
    size_t start, end; /* of the text between its brackets */
    struct bytes numbers;
};

struct scan {
    const char *text;
    size_t size;
    struct bytes packs;
    size_t lists_seen, packs_used, nodes, most_nodes;
    struct error *error;
};

static struct pack *packs_of(const struct scan *scan, size_t *count) {
    *count = scan->packs.size / sizeof(struct pack);
    return (struct pack *)scan->packs.data;
}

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

static bool is_space(char c) {
    return c == ' ' || c == '\n' || c == '\r' || c == '\t';
}

static size_t skip_space(const struct scan *scan, size_t at) {
    while (at < scan->size && is_space(scan->text[at]))
        at++;
    return at;
}

/* Packs the list whose contents begin at `start`, and returns where scanning goes on. */
static size_t try_packing(struct scan *scan, size_t start) {
    size_t first = skip_space(scan, start), at = first;
    const char *text = scan->text;
    if (text[first] != '-' && (text[first] < '0' || text[first] > '9'))
        return start;
    if (scan->size - first < 2 * PACK_MIN_COUNT || memchr(text + first, ']', 2 * PACK_MIN_COUNT))
        return start;
    struct pack pack = {.ordinal = scan->lists_seen, .start = start};
    for (;; at = skip_space(scan, at + 1)) {
        double number;
        const char *end = decimal_scan(text + at, &number);
        if (!end || isinf(number))
            break;
        bytes_append(&pack.numbers, &number, sizeof number);
        at = skip_space(scan, (size_t)(end - text));
        if (text[at] == ']' && pack.numbers.size >= PACK_MIN_COUNT * sizeof number) {
            pack.end = at;
            bytes_append(&scan->packs, &pack, sizeof pack);
            return at;
        }
        if (text[at] != ',')
            break;
    }
    bytes_free(&pack.numbers);
    return start;
}

/* Whether eight bytes hold no quote, backslash, NUL or non-ASCII byte. */
static bool is_plain_word(const char *text) {
    const uint64_t ones = 0x0101010101010101;
    uint64_t word;
    memcpy(&word, text, sizeof word);
    uint64_t quotes = word ^ ones * '"', slashes = word ^ ones * '\\';
    return !((word | (word - ones) | (quotes - ones) | (slashes - ones)) & ones * 0x80);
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
static bool scan_string(const struct scan *scan, size_t *at) {
    const char *text = scan->text;
    for (size_t i = *at; i < scan->size;) {
        if (scan->size - i >= 8 && is_plain_word(text + i)) {
            i += 8;
            continue;
        }
        if (text[i] == '"') {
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
                        "JSON may hold %zu values besides long flat lists of numbers; send arrays "
                        "flat with a shape, or as base64",
                        scan->most_nodes);
        if (c == '[') {
            at = mode == JSON_PACK_NUMBERS ? try_packing(scan, at) : at;
            scan->lists_seen++;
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
        while (before && is_space(scan->text[before - 1]))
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

static cJSON *parse_around_packs(const struct scan *scan) {
    size_t count, copied = 0;
    const struct pack *packs = packs_of(scan, &count);
    struct bytes rest = {0};
    for (size_t i = 0; i < count; copied = packs[i++].end)
        bytes_append(&rest, scan->text + copied, packs[i].start - copied);
    if (count)
        bytes_append(&rest, scan->text + copied, scan->size - copied);
    const char *text = count ? rest.data : scan->text, *stop = text;
    cJSON *root = cJSON_ParseWithLengthOpts(text, count ? rest.size : scan->size, &stop, false);
    size_t at = (size_t)(stop - text);
    for (size_t i = 0; i < count && packs[i].start <= at; i++)
        at += packs[i].end - packs[i].start;
    bytes_free(&rest);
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

static bool finish_tree(struct scan *scan, cJSON *node) {
    size_t pack_count, index = 0;
    struct pack *packs = packs_of(scan, &pack_count);
    const char *key;
    if (node->type == cJSON_Array) {
        if (scan->packs_used < pack_count && packs[scan->packs_used].ordinal == scan->lists_seen) {
            struct bytes *numbers = &packs[scan->packs_used++].numbers;
            node->type = cJSON_Raw;
            node->valuestring = numbers->data;
            node->valuedouble = (double)numbers->size / sizeof(double);
            *numbers = (struct bytes){0};
        }
        scan->lists_seen++;
    } else if (node->type == cJSON_Object && (key = repeated_key(node))) {
        return fail(scan->error, KJIT_INVALID, key, "the key \"%.60s\" is given twice", key);
    } else if (node->type == cJSON_Number && isinf(node->valuedouble)) {
        return fail(scan->error, KJIT_INVALID, NULL,
                    "this number is too large for any type; infinity is \"inf\"");
    }
    for (cJSON *child = node->child; child; child = child->next, index++)
        if (!finish_tree(scan, child))
            return child->string ? fail_within(scan->error, "%s", child->string)
                                 : fail_within(scan->error, "[%zu]", index);
    return true;
}

cJSON *json_parse_suspect(const char *text, size_t size, enum json_mode mode, size_t *nodes,
                          struct error *error) {
    size_t mark = size >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0, count;
    struct scan scan = {
        .text = text + mark, .size = size - mark, .most_nodes = *nodes, .error = error};
    error_clear(error);
    cJSON *root = scan_text(&scan, mode) ? parse_around_packs(&scan) : NULL;
    *nodes = scan.nodes;
    scan.lists_seen = 0;
    if (root && !error->kind)
        finish_tree(&scan, root);
    struct pack *packs = packs_of(&scan, &count);
    for (size_t i = 0; i < count; i++)
        bytes_free(&packs[i].numbers);
    bytes_free(&scan.packs);
    return root;
}

cJSON *json_parse(const char *text, size_t size, enum json_mode mode, struct error *error) {
    cJSON *root = json_parse_suspect(text, size, mode, &(size_t){JSON_MAX_NODES}, error);
    if (!error->kind)
        return root;
    cJSON_Delete(root);
    return NULL;
}

const double *json_packed(const cJSON *node, size_t *count) {
    if (!cJSON_IsRaw(node))
        return NULL;
    *count = (size_t)node->valuedouble;
    return (const double *)node->valuestring;
}
