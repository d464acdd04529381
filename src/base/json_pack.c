#include "base/json_pack.h"

#include "base/decimal.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define FEWEST_NUMBERS ((size_t)256)
#define SHORTEST_STRING 128

/* The contents of a cJSON_Raw node. */
struct packed_list {
    struct shape shape;
    double numbers[];
};

const double *json_packed(const cJSON *node, struct shape *shape) {
    if (!cJSON_IsRaw(node))
        return NULL;
    const struct packed_list *list = (const struct packed_list *)node->valuestring;
    *shape = list->shape;
    return list->numbers;
}

static const char *scan_word(const char *text, double *number) {
    static const struct {
        const char *text;
        double number;
    } words[] = {{"\"nan\"", NAN}, {"\"inf\"", INFINITY}, {"\"-inf\"", -INFINITY}};
    const char *rest = NULL;
    for (size_t i = 0; i < COUNT_OF(words) && !rest; i++) {
        rest = text_after(text, words[i].text);
        *number = words[i].number;
    }
    return rest;
}

struct list_scan {
    const char *end;
    struct shape shape; /* an extent is 0 until the first list on that axis has closed */
    struct bytes contents;
};

__attribute__((flatten)) static inline const char *scan_number(struct list_scan *scan,
                                                               const char *text) {
    double *number = bytes_extend(&scan->contents, sizeof *number);
    if (*text == '"')
        return scan_word(text, number);
    text = decimal_scan(text, scan->end, number);
    return text && !isinf(*number) ? text : NULL;
}

/* From just inside a list to its closing bracket; NULL unless it fits the shape. */
static const char *scan_axis(struct list_scan *scan, const char *text, uint32_t axis) {
    bool innermost = axis + 1 == scan->shape.rank;
    for (uint64_t count = 1;; count++, text++) {
        text = json_skip_space(text, scan->end);
        if (innermost)
            text = scan_number(scan, text);
        else
            text = *text == '[' ? scan_axis(scan, text + 1, axis + 1) : NULL;
        if (!text)
            return NULL;
        text = json_skip_space(text + !innermost, scan->end);
        if (*text == ',')
            continue;
        uint64_t *extent = &scan->shape.dims[axis];
        *extent = *extent ? *extent : count;
        return *text == ']' && *extent == count ? text : NULL;
    }
}

size_t packs_try_list(struct packs *packs, const char *text, size_t start, size_t size) {
    size_t ordinal = packs->opened++;
    struct list_scan scan = {text + size, .shape.rank = 1};
    const char *first = json_skip_space(text + start, scan.end);
    for (; *first == '[' && scan.shape.rank < KJIT_MAX_RANK; scan.shape.rank++)
        first = json_skip_space(first + 1, scan.end);
    if ((size_t)(scan.end - first) < 2 * FEWEST_NUMBERS || *first == '{' ||
        (scan.shape.rank == 1 && memchr(first, ']', 2 * FEWEST_NUMBERS - 1)))
        return start;
    bytes_extend(&scan.contents, sizeof(struct packed_list));
    const char *close = scan_axis(&scan, text + start, 0);
    if (!close || shape_count(&scan.shape) < FEWEST_NUMBERS) {
        bytes_free(&scan.contents);
        return start;
    }
    ((struct packed_list *)scan.contents.data)->shape = scan.shape;
    struct pack pack = {ordinal, start, (size_t)(close - text), scan.contents.data};
    bytes_append(&packs->list, &pack, sizeof pack);
    return pack.end;
}

/* False at any escape but the simple ones. */
static bool unescape(char *to, const char *text, const char *end) {
    static const char letters[] = "n\\\"tr/bf", meanings[] = "\n\\\"\t\r/\b\f";
    for (const char *slash; (slash = memchr(text, '\\', (size_t)(end - text))); text = slash + 2) {
        const char *letter = memchr(letters, slash[1], strlen(letters));
        if (!letter)
            return false;
        to = mempcpy(to, text, (size_t)(slash - text));
        *to++ = meanings[letter - letters];
    }
    *(char *)mempcpy(to, text, (size_t)(end - text)) = '\0';
    return true;
}

void packs_try_string(struct packs *packs, const char *text, size_t start, size_t end) {
    struct pack pack = {packs->opened++, start, end, NULL};
    if (end - start < SHORTEST_STRING || !(pack.contents = bulk_alloc(end - start + 1)))
        return;
    if (unescape(pack.contents, text + start, text + end))
        bytes_append(&packs->list, &pack, sizeof pack);
    else
        free(pack.contents);
}

static struct pack *pack_at(const struct packs *packs, size_t index) {
    return index < packs->list.size / sizeof(struct pack) ? (struct pack *)packs->list.data + index
                                                          : NULL;
}

/* If the next list or string was packed, its contents replace *string. */
static bool restore(struct packs *packs, char **string) {
    const struct pack *pack = pack_at(packs, packs->used);
    if (!pack || pack->ordinal != packs->opened++)
        return false;
    cJSON_free(*string);
    *string = pack->contents;
    packs->used++;
    return true;
}

static void restore_all(struct packs *packs, cJSON *node) {
    if (node->string)
        restore(packs, &node->string);
    if (node->type == cJSON_String)
        restore(packs, &node->valuestring);
    if (node->type == cJSON_Array && restore(packs, &node->valuestring))
        node->type = cJSON_Raw;
    for (cJSON *child = node->child; child; child = child->next)
        restore_all(packs, child);
}

cJSON *packs_parse_around(struct packs *packs, const char *text, size_t size, size_t *stop) {
    struct bytes rest = {0};
    const struct pack *pack;
    size_t copied = 0;
    for (size_t i = 0; (pack = pack_at(packs, i)); i++, copied = pack->end)
        bytes_append(&rest, text + copied, pack->start - copied);
    if (copied)
        bytes_append(&rest, text + copied, size - copied);
    const char *shown = copied ? rest.data : text, *reached = shown;
    cJSON *root = cJSON_ParseWithLengthOpts(shown, copied ? rest.size : size, &reached, false);
    *stop = (size_t)(reached - shown);
    for (size_t i = 0; (pack = pack_at(packs, i)) && pack->start <= *stop; i++)
        *stop += pack->end - pack->start;
    bytes_free(&rest);
    packs->opened = 0;
    if (root && copied)
        restore_all(packs, root);
    return root;
}

void packs_free(struct packs *packs) {
    for (const struct pack *pack; (pack = pack_at(packs, packs->used)); packs->used++)
        free(pack->contents);
    bytes_free(&packs->list);
}
