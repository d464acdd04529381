#include "compile/ptx.h"

#include "compile/prelude.h"
#include "compile/probe.h"
#include "compile/token.h"

#include <ctype.h>
#include <elf.h>
#include <stdlib.h>
#include <string.h>
#include <uthash.h>

enum item_kind { ITEM_NONE, ITEM_ENTRY, ITEM_FUNCTION, ITEM_GLOBAL, ITEM_CONSTANT, ITEM_SHARED };

/* A function or variable at the top level of a module. */
struct item {
    enum item_kind kind;
    struct token name;
    const char *end; /* of its body or initialiser */
    uint64_t bytes;
    bool external, reached;
    struct item *next_to_visit;
    UT_hash_handle hh;
};

static enum item_kind kind_named(struct token token) {
    static const char *const names[] = {"", ".entry", ".func", ".global", ".const", ".shared"};
    for (enum item_kind kind = ITEM_ENTRY; kind < COUNT_OF(names); kind++)
        if (token_is(token, names[kind]))
            return kind;
    return ITEM_NONE;
}

/* Takes one token from outside all parentheses and braces: ".global .align 4 .b8 name[12]". */
static void read_declaration(struct item *item, struct token token) {
    const char *text = token.start;
    if (!item->kind) {
        item->external |= token_is(token, ".extern");
        item->kind = kind_named(token);
    } else if (item->name.size) {
        item->bytes *= *text == '[' ? strtoull(text + 1, NULL, 10) : 1;
    } else if (*text == '.' && token.size > 2 && isdigit((unsigned char)text[2])) {
        unsigned long number = strtoul(text + 2, NULL, 10);
        item->bytes *= text[1] == 'v' ? number : number / 8;
    } else if (isalpha((unsigned char)*text) || *text == '_' || *text == '$') {
        item->name = token;
    }
}

static struct item *find_item(struct item *items, struct token name) {
    struct item *item;
    HASH_FIND(hh, items, name.start, name.size, item);
    return item;
}

/* A definition replaces the prototype that came before it. */
static struct item *read_items(const char *ptx, struct arena *arena) {
    struct item *items = NULL, item = {.bytes = 1};
    int depth = 0;
    bool in_pragma = false;
    for (struct token token; (token = token_next(&ptx)).size;) {
        char mark = *token.start;
        depth += (mark == '(' || mark == '{') - (mark == ')' || mark == '}');
        if (depth)
            continue;
        if (mark == '}' || (mark == ';' && !in_pragma)) {
            item.end = ptx;
            struct item *known = item.name.size ? find_item(items, item.name) : NULL;
            if (known) {
                known->name = item.name;
                known->end = item.end;
                known->bytes = item.bytes;
            } else if (item.name.size) {
                known = arena_copy(arena, &item, sizeof item);
                HASH_ADD_KEYPTR(hh, items, item.name.start, item.name.size, known);
            }
            item = (struct item){.bytes = 1};
        } else {
            in_pragma = token_is(token, ".pragma") || (in_pragma && mark != ';');
            read_declaration(&item, token);
        }
    }
    return items;
}

struct strings ptx_entries(const char *ptx, struct arena *arena) {
    struct strings entries = {0};
    struct item *items = read_items(ptx, arena);
    for (struct item *item = items; item; item = item->hh.next)
        if (item->kind == ITEM_ENTRY)
            strings_add(&entries, arena, token_text(item->name, arena));
    HASH_CLEAR(hh, items);
    return entries;
}

static void read_extents(const char *text, uint32_t extents[3]) {
    extents[0] = extents[1] = extents[2] = 1;
    for (int i = 0; i < 3 && (!i || *text++ == ','); i++)
        extents[i] = (uint32_t)strtoul(text, (char **)&text, 10);
}

static void note_token(struct kernel *kernel, struct token token, bool in_entry) {
    if (token_starts_with(token, "atom.") || token_starts_with(token, "red.")) {
        kernel->uses_global_atomics |= !memmem(token.start, token.size, ".shared", 7);
    } else if (token_is(token, "vprintf")) {
        kernel->prints = true;
    } else if (in_entry && (token_is(token, ".maxntid") || token_is(token, ".reqntid"))) {
        uint32_t block[3];
        read_extents(token.start + token.size, block);
        kernel->max_threads = block[0] * block[1] * block[2];
    } else if (in_entry && token_is(token, ".reqnctapercluster")) {
        read_extents(token.start + token.size, kernel->cluster);
    }
}

static void visit_from(struct item *entry, struct item *items, struct kernel *kernel) {
    entry->reached = true;
    for (struct item *item = entry; item; item = item->next_to_visit) {
        const char *cursor = item->name.start;
        kernel->calls_shared_init |= memmem(cursor, (size_t)(item->end - cursor), SHARED_INIT_MARK,
                                            strlen(SHARED_INIT_MARK)) != NULL;
        while (cursor < item->end) {
            struct token token = token_next(&cursor);
            struct item *used = find_item(items, token);
            note_token(kernel, token, item == entry);
            if (used && !used->reached) {
                used->reached = true;
                used->next_to_visit = item->next_to_visit;
                item->next_to_visit = used;
            }
        }
    }
}

/* String literals, math tables, the initialisers of local arrays and virtual tables. */
static bool is_compilers_own(struct token name) {
    static const char *const prefixes[] = {"$",        "__unnamed_", "__cudart_", "__const_",
                                           "__const$", "__nv_",      "_ZTV",      "_ZTT"};
    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        if (token_starts_with(name, prefixes[i]))
            return true;
    return false;
}

/* A constant is listed even if this entry never reads it, since a job's steps may share theirs. */
static void list_variables(struct item *items, struct kernel *kernel, struct arena *arena) {
    struct variable *variables = ARENA_NEW(arena, struct variable, HASH_COUNT(items));
    kernel->variables = variables;
    for (struct item *item = items; item; item = item->hh.next) {
        bool constant = item->kind == ITEM_CONSTANT;
        bool wanted = item->reached ? constant || item->kind == ITEM_GLOBAL
                                    : constant && !token_starts_with(item->name, "__");
        if (!wanted || !item->bytes || is_compilers_own(item->name))
            continue;
        struct variable *variable = &variables[kernel->variable_count++];
        variable->symbol = token_text(item->name, arena);
        variable->name = source_spelling(variable->symbol, arena);
        variable->kind = constant ? VARIABLE_CONSTANT : VARIABLE_DEVICE;
        variable->bytes = item->bytes;
        size_t index = token_starts_with(item->name, SHARED_INIT_PREFIX)
                           ? strtoul(variable->symbol + strlen(SHARED_INIT_PREFIX), NULL, 10)
                           : SIZE_MAX;
        if (index < kernel->spec.shared_count) {
            variable->kind = VARIABLE_SHARED_INIT;
            variable->name = kernel->spec.shared[index].name;
            variable->type = kernel->spec.shared[index].type;
        }
    }
}

static void note_dynamic_shared(struct item *items, struct kernel *kernel, struct arena *arena) {
    struct strings names = {0}, warnings = {0};
    for (struct item *item = items; item; item = item->hh.next)
        if (item->kind == ITEM_SHARED && item->external && item->reached)
            strings_add(&names, arena,
                        token_is(item->name, "__kjit_shared")
                            ? "kjit::shared()"
                            : source_spelling(token_text(item->name, arena), arena));
    kernel->uses_dynamic_shared = names.count > 0;
    if (names.count > 1)
        strings_add(&warnings, arena,
                    arena_printf(arena,
                                 "%s and %s share one address, as all extern __shared__ arrays do, "
                                 "so a write to one overwrites the other; for separate arrays, "
                                 "list them all in `shared` and use kjit::shared()",
                                 names.items[0], names.items[1]));
    kernel->warnings = warnings.items;
}

void ptx_describe(struct kernel *kernel, struct arena *arena) {
    struct item *items = read_items(kernel->ptx, arena);
    struct item *entry = find_item(items, (struct token){kernel->symbol, strlen(kernel->symbol)});
    if (entry)
        visit_from(entry, items, kernel);
    list_variables(items, kernel, arena);
    note_dynamic_shared(items, kernel, arena);
    HASH_CLEAR(hh, items);
}

/* The 16 of "16 bytes smem", or 0. */
static uint32_t number_before(const char *report, const char *unit) {
    const char *digits = strstr(report, unit);
    while (digits && digits > report && isdigit((unsigned char)digits[-1]))
        digits--;
    return digits ? (uint32_t)strtoul(digits, NULL, 10) : 0;
}

bool ptxas_read_report(const char *log, struct kernel *kernel, struct arena *arena) {
    const char *start =
        strstr(log, arena_printf(arena, "Function properties for %s\n", kernel->symbol));
    const char *last_line = start ? strstr(start, " registers") : NULL;
    if (!last_line)
        return false;
    const char *report = token_text(
        (struct token){start, (size_t)(last_line - start) + strcspn(last_line, "\n")}, arena);
    kernel->registers = number_before(report, " registers");
    kernel->static_shared_bytes = number_before(report, " bytes smem");
    kernel->spill_bytes = number_before(report, " bytes spill stores");
    kernel->local_bytes = (uint32_t)max_u64(number_before(report, " bytes stack frame"),
                                            number_before(report, " bytes cumulative stack"));
    return true;
}

static struct blob find_section(const char *cubin, const char *name) {
    const Elf64_Ehdr *head = (const void *)cubin;
    const Elf64_Shdr *sections = (const void *)(cubin + head->e_shoff);
    for (size_t i = 0; i < head->e_shnum; i++)
        if (!strcmp(cubin + sections[head->e_shstrndx].sh_offset + sections[i].sh_name, name))
            return (struct blob){cubin + sections[i].sh_offset, sections[i].sh_size};
    return (struct blob){0};
}

bool cubin_place_params(struct kernel *kernel, struct arena *arena) {
    enum { FORMAT_SIZED = 4, PARAM_INFO = 0x17, LARGE_PARAM_INFO = 0x45 };
    struct attribute {
        uint8_t format, kind;
        uint16_t size;
        struct {
            uint32_t index;
            uint16_t ordinal, offset;
            uint32_t bits;
        } param;
    };
    struct blob info =
        find_section(kernel->cubin.data, arena_printf(arena, ".nv.info.%s", kernel->symbol));
    struct param *params = (struct param *)kernel->params;
    size_t placed = 0;
    for (size_t at = 0; at < info.size;) {
        struct attribute attribute = {0};
        memcpy(&attribute, (const char *)info.data + at, min_u64(sizeof attribute, info.size - at));
        at += offsetof(struct attribute, param) +
              (attribute.format == FORMAT_SIZED ? attribute.size : 0);
        if (attribute.kind != PARAM_INFO && attribute.kind != LARGE_PARAM_INFO)
            continue;
        uint32_t size = attribute.kind == PARAM_INFO ? attribute.param.bits >> 18
                                                     : attribute.param.bits & UINT16_MAX;
        if (attribute.param.ordinal >= kernel->param_count ||
            params[attribute.param.ordinal].size != size)
            return false;
        params[attribute.param.ordinal].offset = attribute.param.offset;
        kernel->param_bytes = (uint32_t)max_u64(kernel->param_bytes, attribute.param.offset + size);
        placed++;
    }
    return placed == kernel->param_count;
}
