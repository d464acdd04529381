#include "compile/probe.h"

#include "base/embedded.h"

#include <stdlib.h>
#include <string.h>

#define FACT "__kjit_fact<"
#define SPELLED "__kjit_spelled<"

/* The C++ runtime's demangler, which has no header for C. */
char *demangle(const char *symbol, char *buffer, size_t *size,
               int *status) __asm__("__cxa_demangle");

/* `vector` is the stem of CUDA's vectors of the type: "uchar" for uchar4. */
static const struct {
    const char *name, *vector;
    kjit_type type;
} ELEMENTS[] = {
    {"char", NULL, KJIT_I8},
    {"signed char", "char", KJIT_I8},
    {"short", "short", KJIT_I16},
    {"int", "int", KJIT_I32},
    {"long", "long", KJIT_I64},
    {"long long", "longlong", KJIT_I64},
    {"bool", NULL, KJIT_U8},
    {"unsigned char", "uchar", KJIT_U8},
    {"unsigned short", "ushort", KJIT_U16},
    {"char16_t", NULL, KJIT_U16},
    {"char32_t", NULL, KJIT_U32},
    {"unsigned int", "uint", KJIT_U32},
    {"unsigned int", "dim", KJIT_U32},
    {"unsigned long", "ulong", KJIT_U64},
    {"unsigned long long", "ulonglong", KJIT_U64},
    {"__half", "__half", KJIT_F16},
    {"__nv_bfloat16", "__nv_bfloat16", KJIT_BF16},
    {"float", "float", KJIT_F32},
    {"double", "double", KJIT_F64},
};

void probe_put_header(struct bytes *out) {
    for (const struct embedded_file *file = embedded_files; file->path; file++)
        if (!strcmp(file->path, "src/compile/headers/probe.cuh"))
            bytes_put(out, file->text);
}

const char *probe_for_signature(const char *entry, struct arena *arena) {
    return arena_printf(arena, "&__kjit_probe<decltype(__kjit_signature(%s))>", entry);
}

const char *probe_for_variable(const char *name, struct arena *arena) {
    return arena_printf(arena, "&__kjit_probe<decltype(__kjit_variable(::%s))>", name);
}

/* Cuts out each scope that starts with `opening`. */
static void remove_scopes(char *name, const char *opening) {
    for (char *start, *end; (start = strstr(name, opening)) && (end = strstr(start, "::"));)
        memmove(start, end + 2, strlen(end + 2) + 1);
}

const char *source_spelling(const char *symbol, struct arena *arena) {
    int status;
    char *demangled = strncmp(symbol, "_Z", 2) ? NULL : demangle(symbol, NULL, NULL, &status);
    char *name = arena_strdup(arena, demangled ? demangled : symbol);
    free(demangled);
    remove_scopes(name, "_INTERNAL_");
    remove_scopes(name, "(anonymous namespace)");
    return name;
}

static bool is_vector_of(const char *name, const char *stem) {
    if (!stem || strncmp(name, stem, strlen(stem)) != 0)
        return false;
    name += strlen(stem);
    return *name >= '1' && *name <= '4' &&
           (!name[1] || !strcmp(name + 1, "_16a") || !strcmp(name + 1, "_32a"));
}

static void classify(const char *element, struct param *param) {
    param->kind = PARAM_STRUCT;
    param->any_sign = !strcmp(element, "char");
    for (size_t i = 0; param->kind == PARAM_STRUCT && i < COUNT_OF(ELEMENTS); i++) {
        if (!strcmp(element, ELEMENTS[i].name))
            param->kind = strcmp(element, "bool") ? PARAM_NUMBER : PARAM_BOOL;
        else if (is_vector_of(element, ELEMENTS[i].vector))
            param->kind = PARAM_VECTOR;
        param->type = param->kind == PARAM_STRUCT ? KJIT_UNTYPED : ELEMENTS[i].type;
    }
}

/* One template argument, from `text` to its closing bracket. "float const*" becomes "const float*".
 */
static const char *read_spelling(const char *text, struct arena *arena) {
    int size = 0, qualifier = 0;
    bool indirect = false;
    for (int depth = 0; text[size] && (depth || text[size] != '>'); size++) {
        depth += (text[size] == '<') - (text[size] == '>');
        indirect |= !depth && text[size] == '*';
        if (!depth && !indirect && !strncmp(text + size, " const", 6))
            qualifier = size;
    }
    size -= size && text[size - 1] == ' ';
    if (!qualifier)
        return arena_printf(arena, "%.*s", size, text);
    return arena_printf(arena, "const %.*s%.*s", qualifier, text, size - qualifier - 6,
                        text + qualifier + 6);
}

static const char *next_argument(const char *text) {
    text += strcspn(text, ",");
    return text + strspn(text, ", ");
}

/* Reads the first fact in `text`, and returns where to look for the next; or NULL. */
static const char *read_fact(const char *text, struct param *param, struct arena *arena) {
    const char *size = strstr(text, FACT), *spelled = size ? strstr(size, SPELLED) : NULL;
    if (!spelled)
        return NULL;
    size += strlen(FACT);
    const char *alignment = next_argument(size), *pointer = next_argument(alignment);
    const char *constant = next_argument(pointer), *element = next_argument(constant);
    *param = (struct param){.size = (uint32_t)strtoull(size, NULL, 10),
                            .alignment = (uint32_t)strtoul(alignment, NULL, 10),
                            .read_only = *constant == 't',
                            .spelling = read_spelling(spelled + strlen(SPELLED), arena)};
    classify(arena_printf(arena, "%.*s", (int)strcspn(element, ","), element), param);
    if (*pointer == 't')
        param->kind = PARAM_POINTER;
    return spelled;
}

void probe_read_signature(const char *lowered, struct kernel *kernel, struct arena *arena) {
    struct bytes params = {0};
    struct param param;
    for (const char *text = source_spelling(lowered, arena);
         (text = read_fact(text, &param, arena));)
        bytes_append(&params, &param, sizeof param);
    kernel->param_count = params.size / sizeof param;
    kernel->params = params.size ? arena_copy(arena, params.data, params.size) : NULL;
    bytes_free(&params);
}

bool probe_read_variable(const char *lowered, struct variable *variable, struct arena *arena) {
    struct param fact = {0};
    read_fact(source_spelling(lowered, arena), &fact, arena);
    variable->type = fact.type;
    return !fact.read_only;
}
