#include "compile/diagnose.h"

#include "compile/probe.h"
#include "compile/token.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#define LOG_MAX_BYTES (256 * KIB)
#define NAME_MAP "__nv_name_map" /* the file that NVRTC says name expressions are in */

static struct token next_line(const char **cursor) {
    struct token line = {*cursor, strcspn(*cursor, "\n")};
    *cursor += line.size + (line.start[line.size] == '\n');
    return line;
}

static bool line_has(struct token line, const char *text) {
    return memmem(line.start, line.size, text, strlen(text)) != NULL;
}

/* Indented lines quote the source. */
struct token diagnose_next_error(const char **cursor) {
    static const char *const marks[] = {"error: ", "error #", "error   :", "fatal   :"};
    while (**cursor) {
        struct token line = next_line(cursor);
        for (size_t i = 0; *line.start != ' ' && i < COUNT_OF(marks); i++)
            if (line_has(line, marks[i]))
                return line;
    }
    return (struct token){"", 0};
}

const char *diagnose_clean_log(const char *log, struct arena *arena) {
    static const char *const noise[] = {"ptxas info ", "ptxas         .", ("\"" UNIT_NAME "\": "),
                                        "Remark: The warnings can be", "Compilation terminated"};
    struct bytes kept = {0};
    bool in_probe = false;
    while (*log && kept.size < LOG_MAX_BYTES) {
        struct token line = next_line(&log);
        in_probe = token_starts_with(line, NAME_MAP) ||
                   (token_starts_with(line, "<kjit>") && line_has(line, "__kjit_signature")) ||
                   (in_probe && *line.start == ' ');
        bool drop = in_probe || line_has(line, "in the compilation of \"" UNIT_NAME) ||
                    line_has(line, " bytes stack frame, ");
        for (size_t i = 0; i < COUNT_OF(noise); i++)
            drop |= token_starts_with(line, noise[i]);
        if (!drop && (line.size || kept.size))
            bytes_printf(&kept, "%.*s\n", (int)min_u64(line.size, 4 * KIB), line.start);
    }
    while (kept.size > 1 && kept.data[kept.size - 2] == '\n')
        bytes_truncate(&kept, kept.size - 1);
    const char *clean =
        arena_printf(arena, "%s%s", kept.size ? kept.data : "", *log ? "[the rest is cut]\n" : "");
    bytes_free(&kept);
    return clean;
}

const char *diagnose_missing_header(const char *log, const struct strings *included) {
    static const struct {
        const char *pattern, *header;
    } homes[] = {
        {"@(*bfloat16*)", "cuda_bf16.h"},
        {"@(half|half2|__half*|__*2half*)", "cuda_fp16.h"},
        {"@(?(u)int@(8|16|32|64|ptr)_t|?(U)INT@(8|16|32|64)_M@(IN|AX)|SIZE_MAX)", "stdint.h"},
        {"@(INFINITY|NAN|HUGE_VAL*|M_@(PI*|E|SQRT*|LN*|LOG*|[12]_*))", "math.h"},
        {"@(FLT|DBL)_@(MAX|MIN|EPSILON)", "float.h"},
        {"@(CHAR_BIT|?([US])@(CHAR|SHRT|INT|LONG|LLONG)_M@(IN|AX))", "limits.h"},
        {"@(uint|ushort|ulong)", "sys/types.h"},
        {"offsetof", "stddef.h"},
        {"RAND_MAX", "stdlib.h"},
        {"std::@(min|max|clamp|swap)", "algorithm"},
        {"std::numeric_limits", "limits"},
        {"std::?(u)int@(8|16|32|64|ptr)_t", "cstdint"},
        {"std::@(?(f)@(abs|min|max)|sqrt|exp|log|pow|sin|cos|tan*|floor|ceil|is@(nan|inf))",
         "cmath"},
    };
    for (struct token line; (line = diagnose_next_error(&log)).size;) {
        if (!strings_have(included, "math.h") && line_has(line, "more than one instance") &&
            strstr(log, "(float") && strstr(log, "(declared implicitly)"))
            return "math.h"; /* for its overloads that take integers and mixed types */
        char name[64] = "std::";
        const char *plain = memmem(line.start, line.size, "identifier \"", 12);
        const char *member = memmem(line.start, line.size, "\"std\" has no member \"", 21);
        if (plain ? sscanf(plain + 12, "%63[^\"]", name) != 1
                  : !member || sscanf(member + 21, "%58[^\"]", name + 5) != 1)
            continue;
        for (size_t i = 0; i < COUNT_OF(homes); i++)
            if (!fnmatch(homes[i].pattern, name, FNM_EXTMATCH) &&
                !strings_have(included, homes[i].header))
                return homes[i].header;
    }
    return NULL;
}

bool diagnose_blames_entry(const char *log) {
    return token_starts_with(diagnose_next_error(&log), NAME_MAP);
}

/* NVRTC takes `void k(T* x)` for a variable, and its errors then say nothing of T. */
static bool lacks_type(struct token line, const struct spec *spec) {
    bool used = false;
    const char *quote = line.start + line.size + (line.start[line.size] == '\n');
    for (struct token token; (token = token_next(&quote)).size && !token_is(token, "\n");)
        used |= token_is(token, "T");
    const char *text = spec->source;
    struct token previous = {"", 0};
    for (struct token token; used && (token = token_next(&text)).size; previous = token)
        if (token_is(token, "T") &&
            (token_among(previous, "class typename struct using define") || *text == ';'))
            return false;
    return used && spec->type == KJIT_UNTYPED && line_has(line, "does not apply here");
}

static const char *advice_for(struct token line, const char *log, const struct spec *spec,
                              struct arena *arena) {
    static const struct {
        const char *sign, *advice;
    } known[] = {
        {"identifier \"T\" is undefined", "T exists only in a job that has a type"},
        {"\"KJIT_SHARED_BYTES\" is undefined", "specialize_shared: false leaves it undefined"},
        {"cannot open source file", "give your own headers in headers or include_dirs, and put "
                                    "the host's under #ifndef __CUDACC_RTC__"},
        {"too much shared data", "static __shared__ arrays are limited to 48 KiB; larger ones go "
                                 "in shared or shared_bytes"},
        {"device-side kernel launch", "a kernel cannot launch another; give the job steps"},
        {"texture is not a template",
         "CUDA has dropped texture references; read through a const __restrict__ pointer"},
        {"unrecognized token", "text from a web page may hold curly quotes, long dashes or "
                               "no-break spaces; type it again there"},
        {"identifier \"rand\" is undefined", "only the host has it; see curand_kernel.h"},
        {"--nv_arch", "this architecture does not take that suffix"},
        {"not allowed in JIT mode", "mark it __device__, or put it under #ifndef __CUDACC_RTC__"},
        {"namespace \"std\" has no member",
         "device code has only a small part of the standard library"},
    };
    if (lacks_type(line, spec))
        return known[0].advice;
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (line_has(line, known[i].sign))
            return known[i].advice;
    if (!fnmatch("*identifier \"__@(shfl?(_up|_down|_xor)|ballot|any|all)\"*",
                 token_text(line, arena), FNM_EXTMATCH))
        return "use its _sync form, whose first argument is a mask of lanes such as 0xffffffff";
    if (strstr(log, "  \xEF\xBB\xBF"))
        return "a header starts with a byte-order mark; save it without one";
    if (!spec->shared_count && strstr(log, "kjit::shared"))
        return "kjit::shared() exists only in a job that lists its arrays in shared";
    return NULL;
}

bool diagnose_source(const struct nvrtc_output *output, const struct spec *spec,
                     struct arena *arena, struct error *error) {
    const char *cursor = output->log;
    struct token line = diagnose_next_error(&cursor);
    const char *advice = advice_for(line, output->log, spec, arena);
    const char *setting = line_has(line, "--nv_arch")                    ? "arch"
                          : output->status == NVRTC_ERROR_INVALID_OPTION ? "options"
                                                                         : NULL;
    if (output->status == NVRTC_ERROR_OUT_OF_MEMORY)
        fail(error, KJIT_OUT_OF_MEMORY, "source",
             "NVRTC ran out of memory; lower limits.compile_workers");
    else if (line.size)
        fail(error, setting ? KJIT_INVALID : KJIT_COMPILE_FAILED, setting ? setting : "source",
             "%.*s%s%s", (int)min_u64(line.size, 500), line.start, advice ? "; " : "",
             advice ? advice : "");
    else
        fail(error, KJIT_COMPILE_FAILED, "source", "NVRTC failed with %s", output->status_name);
    error->log = xstrdup(diagnose_clean_log(output->log, arena));
    return false;
}

/* The name in "__global__ void __launch_bounds__(64) name(", with the cursor after __global__. */
static struct token read_kernel_name(const char *cursor) {
    struct token name = {0};
    int depth = 0;
    for (struct token token; (token = token_next(&cursor)).size && !strchr(";{", *token.start);) {
        if (!depth && token_is(token, "(") && name.size && !token_starts_with(name, "__"))
            return name;
        depth += token_is(token, "(") - token_is(token, ")");
        if (!depth && identifier_size(token.start))
            name = token;
    }
    return (struct token){0};
}

static bool mentions(const char *text, struct token name) {
    for (struct token token; (token = token_next(&text)).size && !token_is(token, "(");)
        if (token.size == name.size && !memcmp(token.start, name.start, name.size))
            return true;
    return false;
}

/* Templates that nothing instantiates leave no code, so they are found in the text. */
static void add_templates(const char *text, struct strings *kernels, struct arena *arena) {
    bool in_template = false;
    for (struct token token; (token = token_next(&text)).size;) {
        in_template = token_is(token, "template") || (in_template && !strchr(";{", *token.start));
        struct token name = in_template && token_is(token, "__global__") ? read_kernel_name(text)
                                                                         : (struct token){0};
        const char *listed =
            arena_printf(arena, "%.*s<...>", (int)name.size, name.size ? name.start : "");
        if (name.size && !strings_have(kernels, listed))
            strings_add(kernels, arena, listed);
    }
}

/* The last name before any template arguments: "blur" in "img::blur<T,5>". */
static struct token unqualified(const char *entry) {
    struct token name = {"", 0};
    for (struct token token; (token = token_next(&entry)).size && !token_is(token, "<");)
        if (identifier_size(token.start))
            name = token;
    return name;
}

bool diagnose_entry(const char *log, const struct spec *spec, const struct strings *entries,
                    const struct strings *texts, struct arena *arena, struct error *error) {
    struct strings kernels = {0};
    for (size_t i = 0; i < entries->count; i++)
        strings_add(&kernels, arena, source_spelling(entries->items[i], arena));
    for (size_t i = 0; i < texts->count; i++)
        add_templates(texts->items[i], &kernels, arena);

    struct bytes list = {0};
    size_t namesakes = 0;
    for (size_t i = 0; i < kernels.count; i++) {
        bytes_printf(&list, "%s%s", i ? "; " : "its kernels are: ", kernels.items[i]);
        namesakes += mentions(kernels.items[i], unqualified(spec->entry));
    }
    const char *listing = list.size ? list.data : "it has no __global__ function";
    struct token reason;
    do
        reason = diagnose_next_error(&log);
    while (line_has(reason, "__kjit_"));
    const char *colon = strstr(token_text(reason, arena), "error: ");
    if (!namesakes)
        fail(error, KJIT_NOT_FOUND, "entry", "the source has no kernel \"%.100s\"; %s", spec->entry,
             listing);
    else
        fail(error, KJIT_INVALID, "entry",
             "\"%.100s\" does not name one kernel of the source (%.160s); give its namespace and "
             "template arguments, or pick an overload with a cast such as \"(void(*)(float*))f\"; "
             "%s",
             spec->entry, colon ? colon + strlen("error: ") : "it is no kernel", listing);
    bytes_free(&list);
    return false;
}
