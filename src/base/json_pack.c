#include "base/json_pack.h"

#include "base/crew.h"
#include "base/decimal.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define FEWEST_NUMBERS 16 /* more than any shape or grid has */
#define FEWEST_KEPT 4096  /* more than any list of settings, which callers may edit */
#define SHORTEST_STRING 128
#define PIECE_BYTES (64 * KIB)
#define ROUND_PIECES 64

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

/* Some of the items of the outermost list. */
struct list_scan {
    const char *end;          /* of the whole text */
    const char *start, *stop; /* the stop is a comma or the closing bracket; NULL on failure */
    struct shape shape;       /* an extent is 0 until the first list on that axis has closed */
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

/* Goes to the list's closing bracket, or to its first comma from `limit` on, and adds the items to
 * *count. NULL unless they fit the shape. */
static const char *scan_items(struct list_scan *scan, const char *text, const char *limit,
                              uint32_t axis, uint64_t *count) {
    for (bool innermost = axis + 1 == scan->shape.rank;; text++) {
        text = json_skip_space(text, scan->end);
        if (innermost) {
            text = scan_number(scan, text);
        } else {
            uint64_t found = 0, *extent = &scan->shape.dims[axis + 1];
            text = *text == '[' ? scan_items(scan, text + 1, scan->end, axis + 1, &found) : NULL;
            *extent = *extent ? *extent : found;
            text = text && found == *extent ? text + 1 : NULL;
        }
        if (!text)
            return NULL;
        ++*count;
        text = json_skip_space(text, scan->end);
        if (*text != ',' || text >= limit)
            return *text == ',' || *text == ']' ? text : NULL;
    }
}

static const char *piece_after(const char *text, const char *end) {
    return text + min_u64(PIECE_BYTES, (size_t)(end - text));
}

/* Returns the first thing that is no opening bracket, and adds those before it to *depth. */
static const char *descend(const char *text, const char *end, uint32_t *depth) {
    for (text = json_skip_space(text, end); *text == '[' && *depth < KJIT_MAX_RANK; ++*depth)
        text = json_skip_space(text + 1, end);
    return text;
}

struct round {
    const struct list_scan *whole;
    struct list_scan parts[ROUND_PIECES];
};

/* Each piece guesses where the one before it will stop: at a comma before a whole item. */
static void scan_piece(void *context, size_t piece) {
    struct round *round = context;
    struct list_scan part = *round->whole;
    const char *comma = part.stop + piece * PIECE_BYTES, *limit = piece_after(comma, part.end);
    for (; (comma = memchr(comma, ',', (size_t)(limit - comma))) && piece; comma++) {
        uint32_t depth = 1;
        descend(comma + 1, part.end, &depth);
        if (depth == part.shape.rank)
            break;
    }
    part.contents = round->parts[piece].contents;
    bytes_truncate(&part.contents, 0);
    part.shape.dims[0] = 0;
    part.start = comma;
    part.stop = comma ? scan_items(&part, comma + 1, limit, 0, part.shape.dims) : NULL;
    round->parts[piece] = part;
}

static bool goes_on(const struct list_scan *scan) {
    return scan->stop && *scan->stop == ',';
}

/* A round may look past the list's end, but by no more than the list has come so far. */
static void scan_rest(struct list_scan *whole) {
    struct crew crew = {0};
    struct round *round = xcalloc(1, sizeof *round);
    for (round->whole = whole; goes_on(whole);) {
        size_t bytes =
            min_u64((size_t)(whole->stop - whole->start), (size_t)(whole->end - whole->stop));
        size_t pieces = min_u64(divide_up(bytes, PIECE_BYTES), ROUND_PIECES);
        crew_share(&crew, pieces, scan_piece, round);
        for (struct list_scan *part = round->parts; part < round->parts + pieces && goes_on(whole);
             part++) {
            if (part->start != whole->stop)
                continue;
            bytes_append(&whole->contents, part->contents.data, part->contents.size);
            whole->shape.dims[0] += part->shape.dims[0];
            whole->stop = part->stop;
        }
    }
    crew_dismiss(&crew);
    for (size_t i = 0; i < ROUND_PIECES; i++)
        bytes_free(&round->parts[i].contents);
    free(round);
}

size_t packs_try_list(struct packs *packs, const char *text, size_t start, size_t size,
                      enum json_mode mode) {
    size_t ordinal = packs->opened++,
           fewest = mode == JSON_KEEP_NUMBERS ? FEWEST_KEPT : FEWEST_NUMBERS;
    struct list_scan scan = {text + size, text + start, .shape.rank = 1};
    const char *first = descend(scan.start, scan.end, &scan.shape.rank);
    if ((size_t)(scan.end - first) < 2 * fewest || *first == '{' ||
        (scan.shape.rank == 1 && memchr(first, ']', 2 * fewest - 1)))
        return start;
    bytes_extend(&scan.contents, sizeof(struct packed_list));
    scan.stop =
        scan_items(&scan, scan.start, piece_after(scan.start, scan.end), 0, scan.shape.dims);
    if (goes_on(&scan))
        scan_rest(&scan);
    if (!scan.stop || shape_count(&scan.shape) < fewest) {
        bytes_free(&scan.contents);
        return start;
    }
    ((struct packed_list *)scan.contents.data)->shape = scan.shape;
    if (mode == JSON_KEEP_NUMBERS) {
        bytes_truncate(&scan.contents, 0);
        bytes_append(&scan.contents, scan.start - 1, (size_t)(scan.stop - scan.start) + 2);
    }
    struct pack pack = {ordinal, start, (size_t)(scan.stop - text), scan.contents.data};
    bytes_append(&packs->list, &pack, sizeof pack);
    return pack.end;
}

/* False at any escape but the simple ones. */
static bool unescape(char *to, const char *text, const char *end) {
    static const char letters[] = "n\\\"tr/bf", meanings[] = "\n\\\"\t\r/\b\f";
    for (const char *slash; (slash = memchr(text, '\\', (size_t)(end - text))); text = slash + 2) {
        const char *letter = slash[1] ? strchr(letters, slash[1]) : NULL;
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
