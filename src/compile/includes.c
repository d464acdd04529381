#include "compile/includes.h"

#include "base/embedded.h"
#include "base/system.h"
#include "compile/token.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <uthash.h>

#define SHIM_FOLDER "src/compile/headers/std/"
#define MAX_INCLUDE_DEPTH 200
#define MAX_HEADER_BYTES (256 * MIB)

/* A header in memory under its name, or a place on disk under its path. */
struct header {
    const char *name;
    const char *text; /* NULL where there is no file */
    enum { HEADER_INLINE, HEADER_SHIM, HEADER_FILE } kind;
    bool scanned, hidden, includes_by_macro;
    struct header *original; /* the first path that led to the same file */
    struct digest contents;
    struct stat status;
    UT_hash_handle hh;
};

struct scan {
    const struct toolkit *toolkit;
    const struct spec *spec;
    struct arena *arena;
    struct includes *includes;
    struct error *error;
    struct header *headers;
    unsigned depth;
    bool respells;   /* NVRTC gets every header from memory, and never searches include_dirs */
    bool configured; /* a macro that the toolkit reads may have been set by now */
    bool failed;
};

/* Where the scan of one text stands. */
struct reading {
    struct header *header; /* NULL for the source */
    const char *cursor;
    unsigned directives, conditions;
    struct token guard; /* the macro of the include guard that is open, if one is */
    struct bytes rewritten;
    const char *copied; /* how much of the text `rewritten` covers */
};

static void scan_text(struct scan *scan, struct header *header, bool conditional);

bool macro_configures_toolkit(const char *name) {
    static const char *const prefixes[] = {"_",           "NDEBUG",   "CUB_",       "CCCL_",
                                           "LIBCUDACXX_", "THRUST_",  "QUALIFIERS", "CUDA_NO_",
                                           "CUDA_FORCE_", "CUDA_API_"};
    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        if (!strncmp(name, prefixes[i], strlen(prefixes[i])))
            return true;
    return false;
}

static struct header *find_header(struct scan *scan, const char *name) {
    struct header *header;
    HASH_FIND_STR(scan->headers, name, header);
    return header;
}

static struct header *add_header(struct scan *scan, struct header value) {
    struct header *header = arena_copy(scan->arena, &value, sizeof value);
    HASH_ADD_KEYPTR(hh, scan->headers, header->name, strlen(header->name), header);
    return header;
}

static void add_shim(struct scan *scan, const char *name, const char *text) {
    if (find_header(scan, name))
        scan->includes->shadows_toolkit = true;
    else
        add_header(scan, (struct header){.name = name, .text = text, .kind = HEADER_SHIM});
}

/* Each shim of C's also serves under its C++ name: <math.h> as <cmath>. */
static void add_shims(struct scan *scan) {
    for (const struct embedded_file *file = embedded_files; file->path; file++) {
        if (strncmp(file->path, SHIM_FOLDER, strlen(SHIM_FOLDER)) != 0)
            continue;
        const char *name = file->path + strlen(SHIM_FOLDER), *dot = strchr(name, '.');
        add_shim(scan, name, file->text);
        if (dot && !strpbrk(name, "/_"))
            add_shim(scan, arena_printf(scan->arena, "c%.*s", (int)(dot - name), name), file->text);
    }
}

/* NVRTC refuses a byte-order mark, and takes a NUL or a 0xFF for the end of the text. */
static const char *text_for_nvrtc(const struct bytes *raw, struct arena *arena) {
    if (memchr(raw->data, '\0', raw->size))
        return "#error this header holds NUL bytes; if it is UTF-16, save it as UTF-8\n";
    char *text = arena_strdup(arena, without_byte_order_mark(raw->data));
    for (char *next = text; (next = strchr(next, '\xFF'));)
        *next = '?';
    return text;
}

static bool read_file(struct scan *scan, struct header *file) {
    const char *path = file->name;
    if (stat(path, &file->status) != 0 ? errno == ENOENT || errno == ENOTDIR
                                       : S_ISDIR(file->status.st_mode))
        return true;
    if (file->status.st_mode && !S_ISREG(file->status.st_mode))
        return fail(scan->error, KJIT_LIMIT, "source",
                    "%s is included, but is not a regular file, so reading it might never end",
                    path);
    struct bytes raw = {0};
    if (file_read(path, MAX_HEADER_BYTES, &raw)) {
        file->text = text_for_nvrtc(&raw, scan->arena);
        file->contents = digest_of(raw.data, raw.size);
    } else {
        fail(scan->error, errno == EFBIG ? KJIT_LIMIT : KJIT_COMPILE_FAILED, "source",
             "the daemon cannot read the header %s: %s", path, strerror(errno));
    }
    bytes_free(&raw);
    return file->text != NULL;
}

/* Notes the path as a dependency, and returns the file if there is one. */
static struct header *look_at(struct scan *scan, const char *path) {
    struct header *file = find_header(scan, path);
    if (file)
        return file->original;
    file = add_header(scan, (struct header){.name = path, .kind = HEADER_FILE});
    scan->failed |= !read_file(scan, file);
    for (struct header *other = scan->headers; file->text && !file->original;
         other = other->hh.next)
        if (other->text && other->kind == HEADER_FILE &&
            other->status.st_ino == file->status.st_ino &&
            other->status.st_dev == file->status.st_dev)
            file->original = other;
    return file->original;
}

/* `name` in the folder of `base`, with "." and ".." resolved by spelling alone. */
static const char *name_beside(const char *base, const char *name, struct arena *arena) {
    const char *end = strrchr(base, '/');
    size_t size = end ? (size_t)(end - base) + 1 : 0;
    while (!strncmp(name, "./", 2) || (size && !strncmp(name, "../", 3))) {
        if (name[1] == '.')
            for (size--; size && base[size - 1] != '/';)
                size--;
        name = strchr(name, '/') + 1;
    }
    return arena_printf(arena, "%.*s%s", (int)size, base, name);
}

static struct header *search_disk(struct scan *scan, const struct header *from, const char *name,
                                  bool quoted) {
    if (name[0] == '/')
        return look_at(scan, name);
    struct header *file = NULL;
    if (quoted && from && from->kind == HEADER_FILE) {
        int folder = (int)(strrchr(from->name, '/') - from->name);
        file = look_at(scan, arena_printf(scan->arena, "%.*s/%s", folder, from->name, name));
    }
    for (const char *const *dir = scan->spec->include_dirs; !file && dir && *dir; dir++)
        file = look_at(scan, arena_printf(scan->arena, "%s/%s", *dir, name));
    return file;
}

static bool toolkit_has(struct scan *scan, const char *name) {
    struct stat status;
    for (size_t i = 0; i < COUNT_OF(scan->toolkit->include_dirs); i++)
        if (!stat(arena_printf(scan->arena, "%s/%s", scan->toolkit->include_dirs[i], name),
                  &status))
            return true;
    return false;
}

static void note_toolkit_header(struct scan *scan, const char *name, bool conditional) {
    struct includes *includes = scan->includes;
    if (!strings_have(&includes->toolkit, name))
        strings_add(&includes->toolkit, scan->arena, name);
    if (!conditional && !scan->configured && !strings_have(&includes->leading, name))
        strings_add(&includes->leading, scan->arena, name);
}

/* The user's header or the shim that an #include finds, in NVRTC's order; or NULL. */
static struct header *resolve(struct scan *scan, const struct header *from, const char *name,
                              bool quoted) {
    struct header *header = NULL;
    if (quoted && (!from || from->kind == HEADER_INLINE))
        header = find_header(scan, name_beside(from ? from->name : "", name, scan->arena));
    if (!header || header->kind != HEADER_INLINE)
        header = name[0] == '/' ? NULL : find_header(scan, name);
    struct header *file =
        header && header->kind == HEADER_INLINE ? NULL : search_disk(scan, from, name, quoted);
    if (file && header)
        header->hidden = !scan->respells;
    return file ? file : header;
}

/* NVRTC matches headers in memory by spelling alone, even from inside the toolkit's own. So each
 * #include gets a name that only its header has: an absolute path, or "./" and an inline name. */
static const char *served_name(struct scan *scan, const struct header *header) {
    return header->kind == HEADER_INLINE && scan->respells
               ? arena_printf(scan->arena, "./%s", header->name)
               : header->name;
}

static void respell(struct reading *reading, struct token written, const char *name) {
    bytes_append(&reading->rewritten, reading->copied, (size_t)(written.start - reading->copied));
    bytes_put(&reading->rewritten, name);
    reading->copied = written.start + written.size;
}

/* Headers that only host code can use, and those whose contents NVRTC has built in. */
static bool is_for_host(const char *name) {
    static const char *const patterns[] = {
        "@(?(io|i|o|f|s)stream|ios?(fwd)|iomanip|string?(_view)|vector|list|deque|queue|stack)",
        "@(?(unordered_)@(map|set)|bitset|valarray|span|optional|variant|iterator|ranges|regex)",
        "@(memory|new|functional|numeric|random|chrono|thread|mutex|future|atomic|filesystem)",
        "@(exception|stdexcept|typeinfo|locale|format|condition_variable|execution)",
        "@(c@(time|ctype|errno|signal|stdarg|locale)|bits/stdc++.h)",
        "@(time|ctype|errno|signal|stdarg|locale|malloc|memory|strings|unistd|fcntl|getopt).h",
        "@(pthread|dirent|omp|mpi|[Ww]indows|conio|tchar|sys/*|GL/*|GLFW/*).h",
        "@(cublas?(_v2|Lt)|cufft|cusparse?(_v2)|cusolver??|cudnn|nccl|nvml|?(nvtx3/)nvToolsExt).h",
        "@(cuda_profiler_api|cuda_gl_interop|device_functions|math_functions).h",
        "thrust/@(*_vector|device_@(ptr|malloc|free)|execution_policy|sort|*scan|*reduce).h",
        "thrust/@(copy|count|extrema|fill|for_each|generate|inner_product|sequence|transform).h",
        "opencv2/*.hpp"};
    for (size_t i = 0; i < COUNT_OF(patterns); i++)
        if (!fnmatch(patterns[i], name, FNM_EXTMATCH))
            return true;
    return false;
}

static void read_header_name(struct scan *scan, struct reading *reading, bool conditional,
                             bool only_asks) {
    struct includes *includes = scan->includes;
    const char *rest = reading->cursor, *opener = token_next(&rest).start;
    bool quoted = *opener == '"';
    if (!quoted && *opener != '<') {
        includes->incomplete = scan->configured = true;
        if (reading->header)
            reading->header->includes_by_macro = true;
        return;
    }
    struct token written = {opener + 1, strcspn(opener + 1, quoted ? "\"\n" : ">\n")};
    reading->cursor = written.start + written.size;
    reading->cursor += *reading->cursor && *reading->cursor != '\n';
    const char *name = token_text(written, scan->arena);
    struct header *header = resolve(scan, reading->header, name, quoted);
    if (!header && !only_asks && is_for_host(name)) {
        respell(reading, written, "cstddef"); /* which declares the namespace std */
        includes->has_host_headers = true;
        return;
    }
    if (!header || header->kind == HEADER_SHIM) {
        if (header ? strstr(header->text, "#include <cu") != NULL : toolkit_has(scan, name))
            note_toolkit_header(scan, name, conditional);
        return;
    }
    if (header->kind == HEADER_FILE && toolkit_has(scan, name))
        includes->shadows_toolkit = includes->incomplete = true;
    includes->incomplete |= strpbrk(header->name, "\">\\") != NULL;
    if (header->kind == HEADER_INLINE || scan->respells)
        respell(reading, written, served_name(scan, header));
    scan_text(scan, header, conditional);
}

/* The macro of an include guard that opens here: "#ifndef X" and then "#define X". */
static struct token read_guard(const char *cursor) {
    struct token macro = token_next(&cursor), token;
    do
        token = token_next(&cursor);
    while (token_is(token, "\n"));
    bool defines = token_is(token, "#") && token_is(token_next(&cursor), "define");
    token = token_next(&cursor);
    bool same = token.size == macro.size && !memcmp(token.start, macro.start, macro.size);
    return defines && same ? token : (struct token){0};
}

static void read_directive(struct scan *scan, struct reading *reading, bool conditional) {
    struct token directive = token_next(&reading->cursor);
    const char *rest = reading->cursor;
    struct token operand = token_next(&rest);
    bool first = reading->header && !reading->directives;
    reading->directives += !token_is(directive, "pragma");
    if (token_is(directive, "include") || token_is(directive, "include_next")) {
        scan->includes->incomplete |= !token_is(directive, "include");
        read_header_name(scan, reading, conditional || reading->conditions, false);
    } else if (token_starts_with(directive, "if")) {
        if (first && token_is(directive, "ifndef"))
            reading->guard = read_guard(reading->cursor);
        reading->conditions += !first || !reading->guard.size;
    } else if (token_starts_with(directive, "el")) {
        reading->conditions += !reading->conditions;
    } else if (token_is(directive, "endif")) {
        reading->conditions -= reading->conditions > 0;
    } else if (token_is(directive, "define") || token_is(directive, "undef")) {
        scan->configured |=
            operand.start != reading->guard.start && macro_configures_toolkit(operand.start);
    }
}

static void scan_text(struct scan *scan, struct header *header, bool conditional) {
    if (scan->failed || (header && header->scanned))
        return;
    if (scan->depth == MAX_INCLUDE_DEPTH) {
        scan->includes->incomplete = true;
        return;
    }
    const char **text = header ? &header->text : &scan->includes->source;
    struct reading reading = {.header = header, .cursor = *text, .copied = *text};
    if (header)
        header->scanned = true;
    strings_add(&scan->includes->texts, scan->arena, *text);
    scan->depth++;
    bool line_start = true;
    for (struct token token; (token = token_next(&reading.cursor)).size;) {
        const char *rest = reading.cursor;
        if (line_start && token_is(token, "#")) {
            read_directive(scan, &reading, conditional);
        } else if (token_is(token, "__has_include") && token_is(token_next(&rest), "(")) {
            reading.cursor = rest;
            read_header_name(scan, &reading, true, true);
        }
        line_start = token_is(token, "\n");
    }
    scan->depth--;
    if (reading.rewritten.size)
        *text = arena_printf(scan->arena, "%s%s", reading.rewritten.data, reading.copied);
    bytes_free(&reading.rewritten);
}

static const char *path_under(const char *path, const char *folder) {
    size_t size = strlen(folder);
    return !strncmp(path, folder, size) && (path[size] == '/' || folder[size - 1] == '/')
               ? path + size + strspn(path + size, "/")
               : NULL;
}

/* How NVRTC came to the path is unknown, so every name that could have led to it is looked up. */
static void note_path_read(struct scan *scan, const char *path) {
    bool in_toolkit = false;
    for (size_t i = 0; i < COUNT_OF(scan->toolkit->include_dirs); i++) {
        const char *name = path_under(path, scan->toolkit->include_dirs[i]);
        in_toolkit |= name != NULL;
        if (name && scan->includes->shadows_toolkit)
            search_disk(scan, NULL, name, false);
    }
    for (const char *const *dir = scan->spec->include_dirs; dir && *dir; dir++) {
        const char *name = path_under(path, *dir);
        if (name)
            search_disk(scan, NULL, name, false);
        for (struct header *from = scan->headers; name && from; from = from->hh.next)
            if (from->includes_by_macro)
                search_disk(scan, from, name, true);
    }
    struct header *file = in_toolkit ? NULL : look_at(scan, path);
    if (file)
        scan_text(scan, file, true);
}

static int compare_headers(const struct header *a, const struct header *b) {
    return strcmp(a->name, b->name);
}

static void serve(struct scan *scan, const struct header *header) {
    struct includes *includes = scan->includes;
    const char *text = header->text;
    if (header->kind == HEADER_FILE ? !scan->respells || !header->scanned : header->hidden)
        return;
    if (header->kind != HEADER_SHIM) {
        text = arena_printf(scan->arena, "#line 1 \"%s\"\n%s", header->name, text);
        includes->own_headers[includes->own_count++] = (struct named_text){header->name, text};
    }
    strings_add(&includes->header_names, scan->arena, served_name(scan, header));
    strings_add(&includes->header_texts, scan->arena, text);
}

static void collect(struct scan *scan) {
    struct includes *includes = scan->includes;
    struct hasher state;
    hasher_start(&state);
    HASH_SORT(scan->headers, compare_headers);
    includes->own_headers = ARENA_NEW(scan->arena, struct named_text, HASH_COUNT(scan->headers));
    includes->dependencies = ARENA_NEW(scan->arena, struct dependency, HASH_COUNT(scan->headers));
    for (struct header *header = scan->headers; header; header = header->hh.next) {
        serve(scan, header);
        if (header->kind != HEADER_FILE)
            continue;
        includes->dependencies[includes->dependency_count++] =
            (struct dependency){header->name, !header->text, header->contents};
        hasher_add_string(&state, header->name);
        hasher_add(&state, &header->contents, sizeof header->contents);
        if (header->text)
            hasher_add(&state, &header->status.st_ctim, sizeof header->status.st_ctim);
    }
    includes->state = hasher_finish(&state);
}

static bool scan_all(struct scan scan, const struct strings *also_read) {
    const struct spec *spec = scan.spec;
    struct includes *includes = scan.includes;
    *includes = (struct includes){.source = spec->source};
    for (size_t i = 0; i < spec->header_count; i++)
        add_header(&scan, (struct header){.name = spec->headers[i].name,
                                          .text = spec->headers[i].text,
                                          .kind = HEADER_INLINE});
    add_shims(&scan);
    scan_text(&scan, NULL, false);
    /* A macro may name any of them. */
    for (size_t i = 0; includes->incomplete && i < spec->header_count; i++)
        scan_text(&scan, find_header(&scan, spec->headers[i].name), true);
    for (size_t i = 0; i < also_read->count; i++)
        note_path_read(&scan, also_read->items[i]);
    collect(&scan);
    HASH_CLEAR(hh, scan.headers);
    return !scan.failed;
}

bool includes_scan(const struct toolkit *toolkit, const struct spec *spec,
                   const struct strings *also_read, struct arena *arena, struct includes *includes,
                   struct error *error) {
    struct scan scan = {.toolkit = toolkit,
                        .spec = spec,
                        .arena = arena,
                        .includes = includes,
                        .error = error,
                        .respells = true};
    if (!scan_all(scan, &(struct strings){0}))
        return false;
    scan.respells = false;
    return !includes->incomplete || scan_all(scan, also_read);
}
