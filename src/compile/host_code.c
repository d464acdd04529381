#include "compile/host_code.h"

#include "compile/declaration.h"
#include "compile/diagnose.h"
#include "compile/prelude.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#define HOST_SIGN "not allowed in JIT mode"
#define MAX_NAMES_NOTED 12

struct cutting {
    struct host_code *cut;
    struct arena *arena;
    struct strings device_words; /* CUDA's marks of device code, and the macros that have one */
    bool unclear;

    const char *text, *copied; /* the text at hand, and how much of it `rewritten` covers */
    struct bytes rewritten;
};

static bool is_device_word(const struct cutting *cutting, struct token token) {
    for (size_t i = 0; i < cutting->device_words.count; i++)
        if (token_is(token, cutting->device_words.items[i]))
            return true;
    return token_among(token, "__global__ __device__ __constant__ __shared__ __managed__");
}

/* Reads a macro's definition, and returns true if that makes it a new device word. */
static bool note_macro(struct cutting *cutting, struct token name, const char *definition) {
    for (struct token token; (token = token_next(&definition)).size && !token_is(token, "\n");)
        if (is_device_word(cutting, token) && !is_device_word(cutting, name)) {
            strings_add(&cutting->device_words, cutting->arena, token_text(name, cutting->arena));
            return true;
        }
    return false;
}

static void find_device_words(struct cutting *cutting, const struct spec *spec,
                              const struct strings *texts) {
    for (bool more = true; more;) {
        more = false;
        for (size_t i = 0; i < spec->define_count; i++) {
            const char *name = spec->defines[i].name;
            more |= note_macro(cutting, token_next(&name), spec->defines[i].text);
        }
        for (size_t i = 0; i < texts->count; i++)
            for (const char *text = texts->items[i]; *text;)
                if (token_is(token_next(&text), "#") && token_is(token_next(&text), "define")) {
                    struct token name = token_next(&text);
                    more |= note_macro(cutting, name, text);
                }
    }
}

static bool marked_for_device(const struct cutting *cutting, const char *start, const char *end) {
    for (struct token token; (token = declaration_token(&start)).start < end;)
        if (is_device_word(cutting, token))
            return true;
    return false;
}

static const char *find_word(const char *start, const char *end, const char *words) {
    for (struct token token; (token = declaration_token(&start)).start < end;)
        if (token_among(token, words))
            return token.start;
    return NULL;
}

/* Keeps the line breaks, and the directives but for pragmas, which may need their statement. */
static void replace(struct cutting *cutting, const char *start, const char *end, const char *with) {
    struct bytes *out = &cutting->rewritten;
    bytes_append(out, cutting->copied, (size_t)(start - cutting->copied));
    bytes_put(out, with);
    for (bool keeps = false; start < end;) {
        const char *blanks = start;
        struct token token = token_next(&start);
        const char *rest = start;
        keeps |= token_is(token, "#") && !token_is(token_next(&rest), "pragma");
        for (; blanks < start; blanks++)
            if (*blanks == '\n' || keeps)
                bytes_append(out, blanks, 1);
        keeps &= !token_is(token, "\n");
    }
    cutting->copied = end;
}

/* A deleted function keeps its place among overloads, so that device code which calls it fails,
 * and does not get another. What copies or ends an object must stay usable. */
static bool can_be_deleted(struct cutting *cutting, const struct declaration *function,
                           const struct declaration *owner) {
    const char *name = token_text(function->name, cutting->arena);
    bool copies = owner->end && (token_is(owner->name, name) || !strcmp(name, "operator")) &&
                  find_word(function->parameters, function->parameters_end,
                            token_text(owner->name, cutting->arena));
    return !copies && function->name.start[-1] != ':' && strcmp(name, "main") != 0 &&
           !find_word(function->start, function->parameters, "~ friend __host__") &&
           !find_word(function->parameters, function->body, "delete");
}

static bool shapes_its_class(const struct declaration *member) {
    bool is_data = !member->parameters || member->parameters[1] == '*';
    return is_data ? !find_word(member->start, member->body, "static")
                   : find_word(member->start, member->body, "virtual") != NULL;
}

/* Without a specialisation the primary template would serve, and nobody would know. */
static bool must_stay(const struct cutting *cutting, const struct declaration *found) {
    return !found->end || !found->name.size || found->start < cutting->copied ||
           (found->is_specialisation && !found->parameters) ||
           find_word(found->start, found->body, "static_assert texture") ||
           find_word(found->start, found->end, "__global__") ||
           marked_for_device(cutting, found->start, found->parameters ? found->body : found->end);
}

static void note_cut(struct cutting *cutting, struct token name, const char *reason) {
    const char *text =
        token_among(name, "operator void") ? "(unnamed)" : token_text(name, cutting->arena);
    if (strings_have(&cutting->cut->names, text))
        return;
    strings_add(&cutting->cut->names, cutting->arena, text);
    strings_add(&cutting->cut->reasons, cutting->arena, reason);
}

static void cut_at(struct cutting *cutting, const char *place, struct token error) {
    const char *reason = token_text(error, cutting->arena);
    bool is_host = strstr(reason, HOST_SIGN) && !strstr(reason, "lambda");
    if (place < cutting->copied || (!is_host && !cutting->unclear) || strstr(reason, "#error"))
        return;
    struct declaration owner, found = declaration_at(cutting->text, place, &owner);
    if (is_host && found.is_class && found.body_end && place >= found.body_end) {
        replace(cutting, found.body_end, found.end, ";"); /* struct Point {...} origin; */
        return;
    }
    if (owner.end && !must_stay(cutting, &found) && shapes_its_class(&found))
        found = owner;
    if (must_stay(cutting, &found))
        return;
    bool is_function = is_host && found.parameters && !strstr(reason, "host variable");
    const char *constant = find_word(found.start, found.body, "constexpr");
    if (is_function && constant) {
        replace(cutting, constant, constant, "__device__ ");
        return;
    }
    if (is_function && can_be_deleted(cutting, &found, &owner)) {
        replace(cutting, found.name.start, found.name.start, LEFT_OUT_MARK " ");
        replace(cutting, found.parameters_end, found.end, " = delete;");
    } else {
        replace(cutting, found.start, found.end, " ");
    }
    note_cut(cutting, found.name, is_host ? "" : reason);
}

/* Under "NAME(LINE): error" NVRTC quotes the line, and under that puts a caret, both indented by
 * two. NULL if the error is in another file, or the quote is not this text's, as after a #line. */
static const char *place_of(struct token error, const char *name, const char *text) {
    char *rest;
    if (!token_starts_with(error, name) || error.start[strlen(name)] != '(')
        return NULL;
    for (long line = strtol(error.start + strlen(name) + 1, &rest, 10); line > 1 && *text; line--)
        text = strchrnul(text, '\n'), text += *text != '\0';
    const char *caret = strstr(rest, " ^\n"),
               *under = caret ? memrchr(rest, '\n', caret - rest) : 0;
    const char *quote = under ? memrchr(rest, '\n', (size_t)(under - rest)) : NULL;
    if (!quote || caret - under < 2 || caret - under + 1 >= under - quote)
        return NULL;
    size_t column = (size_t)(caret - under - 2);
    for (size_t i = 0; i <= column; i++)
        if (!text[i] || (text[i] != quote[3 + i] && text[i] != '\t'))
            return NULL;
    return text + column;
}

/* Returns the same pointer if nothing was cut. */
static const char *cut_text(struct cutting *cutting, const char *name, const char *text,
                            bool has_line_mark, const char *log) {
    cutting->text = cutting->copied = text;
    for (struct token error; (error = diagnose_next_error(&log)).size;) {
        const char *place = place_of(error, name, has_line_mark ? strchr(text, '\n') + 1 : text);
        if (place)
            cut_at(cutting, place, error);
    }
    if (cutting->rewritten.size)
        text = arena_printf(cutting->arena, "%s%s", cutting->rewritten.data, cutting->copied);
    bytes_free(&cutting->rewritten);
    return text;
}

bool host_code_cut(struct host_code *cut, struct includes *includes, const struct spec *spec,
                   const char *log, bool unclear, struct arena *arena) {
    if (!strstr(log, HOST_SIGN) && !(unclear && (cut->names.count || includes->has_host_headers)))
        return false;
    struct cutting cutting = {.cut = cut, .arena = arena, .unclear = unclear};
    find_device_words(&cutting, spec, &includes->texts);
    const char *before = includes->source;
    includes->source =
        cut_text(&cutting, spec->source_name ? spec->source_name : "kernel.cu", before, false, log);
    bool changed = includes->source != before;
    for (size_t i = 0; i < includes->own_count; i++) {
        struct named_text *header = &includes->own_headers[i];
        before = header->text;
        header->text = cut_text(&cutting, header->name, before, true, log);
        changed |= header->text != before;
        for (size_t j = 0; header->text != before && j < includes->header_texts.count; j++)
            if (includes->header_texts.items[j] == before)
                includes->header_texts.items[j] = header->text;
    }
    return changed;
}

const char *host_code_note(const struct host_code *cut, const char *log, struct arena *arena) {
    struct bytes note = {0};
    for (size_t i = 0; i < cut->names.count && i <= MAX_NAMES_NOTED; i++)
        bytes_printf(&note, "%s%s", i ? ", " : "note: host code is left out, and does not run: ",
                     i < MAX_NAMES_NOTED ? cut->names.items[i] : "...");
    log = note.size ? arena_printf(arena, "%s%s\n", log, note.data) : log;
    bytes_free(&note);
    return log;
}

void host_code_explain(const struct host_code *cut, struct arena *arena, struct error *error) {
    for (size_t i = 0; i < cut->names.count; i++) {
        const char *name = cut->names.items[i], *reason = cut->reasons.items[i];
        if (fnmatch(arena_printf(arena, "*[\":]%s[\"(]*", name), error->message, 0) != 0)
            continue;
        char *log = error->log;
        error->log = NULL;
        fail(error, error->kind, error->field, "%s; \"%s\" was left out as host code, %s%s",
             error->message, name, *reason ? "for " : "so mark it __device__", reason);
        error->log = log;
        return;
    }
}
