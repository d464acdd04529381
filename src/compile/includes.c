#include "compile/includes.h"

#include "base/embedded.h"
#include "base/system.h"
#include "compile/token.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <uthash.h>

#define SHIM_FOLDER "src/compile/headers/std/"
#define MAX_INCLUDE_DEPTH 200

/* A header in memory under its name, or a place on disk under its path. */
struct header {
    const char *name;
    const char *text; /* NULL where there is no file */
    enum { HEADER_INLINE, HEADER_SHIM, HEADER_FILE } kind;
    bool scanned, hidden;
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

static void read_file(struct scan *scan, struct header *file) {
    struct bytes text = {0};
    if (stat(file->name, &file->status) != 0 ? errno == ENOENT || errno == ENOTDIR
                                             : S_ISDIR(file->status.st_mode))
        return;
    if (file->status.st_mode && !S_ISREG(file->status.st_mode)) {
        scan->failed = !fail(scan->error, KJIT_LIMIT, "source",
                             "%s is included, but is not a regular file, so reading it might "
                             "never end",
                             file->name);
    } else if (!file_read(file->name, 256 * MIB, &text)) {
        scan->failed =
            !fail(scan->error, errno == EFBIG ? KJIT_LIMIT : KJIT_COMPILE_FAILED, "source",
                  "the daemon cannot read the header %s: %s", file->name, strerror(errno));
    } else {
        file->text = arena_copy(scan->arena, text.data, text.size + 1);
        file->contents = digest_of(text.data, text.size);
    }
    bytes_free(&text);
}

/* Notes the path as a dependency, and returns the file if there is one. */
static struct header *look_at(struct scan *scan, const char *path) {
    struct header *file = find_header(scan, path);
    if (!file) {
        file = add_header(scan, (struct header){.name = path, .kind = HEADER_FILE});
        read_file(scan, file);
    }
    return file->text ? file : NULL;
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

static void follow(struct scan *scan, const struct header *from, const char *name, bool quoted,
                   bool conditional) {
    struct header *header = name[0] == '/' ? NULL : find_header(scan, name);
    bool is_shim = header && header->kind == HEADER_SHIM;
    bool in_toolkit = !is_shim && toolkit_has(scan, name);
    struct header *file = !header || is_shim ? search_disk(scan, from, name, quoted) : NULL;
    if (file && is_shim)
        header->hidden = true;
    header = file ? file : header;
    if (header && header->kind != HEADER_SHIM && (is_shim || in_toolkit))
        scan->includes->shadows_toolkit = true;
    if (header && header->kind == HEADER_SHIM && strstr(header->text, "#include <cu"))
        note_toolkit_header(scan, name, conditional);
    else if (header && header->kind != HEADER_SHIM)
        scan_text(scan, header, conditional);
    else if (!header && in_toolkit)
        note_toolkit_header(scan, name, conditional);
}

/* NVRTC matches headers in memory by their spelling alone, so a name that is relative to the
 * including header is replaced with the full one. */
static const char *respell(struct scan *scan, struct reading *reading, struct token name) {
    const char *written = token_text(name, scan->arena);
    const char *full =
        name_beside(reading->header ? reading->header->name : "", written, scan->arena);
    struct header *header = find_header(scan, full);
    if (!header || header->kind != HEADER_INLINE || !strcmp(full, written))
        return written;
    bytes_append(&reading->rewritten, reading->copied, (size_t)(name.start - reading->copied));
    bytes_put(&reading->rewritten, full);
    reading->copied = name.start + name.size;
    return full;
}

static void read_header_name(struct scan *scan, struct reading *reading, bool conditional) {
    const char *rest = reading->cursor, *opener = token_next(&rest).start;
    bool quoted = *opener == '"';
    if (!quoted && *opener != '<') {
        scan->includes->incomplete = scan->configured = true;
        return;
    }
    struct token name = {opener + 1, strcspn(opener + 1, quoted ? "\"\n" : ">\n")};
    bool in_memory = !reading->header || reading->header->kind == HEADER_INLINE;
    follow(scan, reading->header,
           quoted && in_memory ? respell(scan, reading, name) : token_text(name, scan->arena),
           quoted, conditional);
    reading->cursor = name.start + name.size + (name.start[name.size] == (quoted ? '"' : '>'));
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
        read_header_name(scan, reading, conditional || reading->conditions);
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
    reading.cursor += strncmp(*text, "\xEF\xBB\xBF", 3) ? 0 : 3;
    bool line_start = true;
    for (struct token token; (token = token_next(&reading.cursor)).size;) {
        if (line_start && token_is(token, "#"))
            read_directive(scan, &reading, conditional);
        else if (token_is(token, "__has_include") && token_is(token_next(&reading.cursor), "("))
            read_header_name(scan, &reading, true);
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
    }
    struct header *file = in_toolkit ? NULL : look_at(scan, path);
    if (file)
        scan_text(scan, file, true);
}

static int compare_headers(const struct header *a, const struct header *b) {
    return a->kind != b->kind ? (int)a->kind - (int)b->kind : strcmp(a->name, b->name);
}

static void collect(struct scan *scan) {
    struct includes *includes = scan->includes;
    struct hasher state;
    hasher_start(&state);
    HASH_SORT(scan->headers, compare_headers);
    includes->dependencies = ARENA_NEW(scan->arena, struct dependency, HASH_COUNT(scan->headers));
    for (struct header *header = scan->headers; header; header = header->hh.next) {
        if (header->kind == HEADER_FILE) {
            includes->dependencies[includes->dependency_count++] =
                (struct dependency){header->name, !header->text, header->contents};
            includes->reads_files |= header->text != NULL;
            hasher_add_string(&state, header->name);
            hasher_add(&state, &header->contents, sizeof header->contents);
            hasher_add(&state, &header->status.st_ctim,
                       header->text ? sizeof header->status.st_ctim : 0);
        } else if (!header->hidden) {
            strings_add(&includes->header_names, scan->arena, header->name);
            strings_add(&includes->header_texts, scan->arena, header->text);
        }
    }
    includes->state = hasher_finish(&state);
    includes->incomplete |= includes->shadows_toolkit && includes->reads_files;
    includes->reads_files |= includes->incomplete;
}

bool includes_scan(const struct toolkit *toolkit, const struct spec *spec,
                   const struct strings *also_read, struct arena *arena, struct includes *includes,
                   struct error *error) {
    struct scan scan = {
        .toolkit = toolkit, .spec = spec, .arena = arena, .includes = includes, .error = error};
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
