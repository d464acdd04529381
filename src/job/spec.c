#include "job/spec.h"

#include "base/number.h"
#include "job/spec_options.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define SHARED_ALIGNMENT 16
#define SHARED_MAX_RANK 3
#define SHARED_MAX_ARRAYS 256
#define NAME_MAX_BYTES 4096

/* In the order of SPEC_KEYS. */
enum key {
    SOURCE,
    SOURCE_NAME,
    ENTRY,
    KERNEL,
    TYPE,
    SHARED_BYTES,
    SPECIALIZE_SHARED,
    SHARED,
    DEFINES,
    OPTIONS,
    HEADERS,
    INCLUDE_DIRS,
    ARCH,
    KEY_COUNT
};

static const char *const KEY_NAMES[] = {SPEC_KEYS};
_Static_assert(COUNT_OF(KEY_NAMES) == KEY_COUNT, "enum key follows SPEC_KEYS");

#define BIT(key) (1u << (key))

/* For each key, the object that gives it, or NULL. */
struct givers {
    const cJSON *of[KEY_COUNT];
};

static unsigned note_givers(const cJSON *object, unsigned hidden, struct givers *givers) {
    unsigned given = 0;
    const cJSON *member;
    cJSON_ArrayForEach (member, object)
        for (unsigned key = 0; member->string && key < KEY_COUNT; key++)
            if (member->string[0] == KEY_NAMES[key][0] && !strcmp(member->string, KEY_NAMES[key]) &&
                !(hidden & BIT(key))) {
                givers->of[key] = object;
                given |= BIT(key);
            }
    return given;
}

/* A step's own key also hides the inherited keys that it excludes. */
static struct givers find_givers(const cJSON *object, const cJSON *inherited) {
    const unsigned raw_shared = BIT(SHARED_BYTES) | BIT(SPECIALIZE_SHARED);
    struct givers givers = {0};
    unsigned own = note_givers(object, 0, &givers), hidden = own;
    hidden |= own & BIT(KERNEL) ? ~BIT(SHARED_BYTES) : 0;
    hidden |= own & BIT(SOURCE) ? BIT(KERNEL) | BIT(SOURCE_NAME) : 0;
    hidden |= own & BIT(SHARED) ? raw_shared : 0;
    hidden |= own & raw_shared ? BIT(SHARED) : 0;
    note_givers(inherited, hidden, &givers);
    return givers;
}

static const cJSON *given(const struct givers *givers, enum key key) {
    return givers->of[key] ? json_get(givers->of[key], KEY_NAMES[key]) : NULL;
}

static bool get_string(const struct givers *givers, enum key key, const char **value,
                       struct error *error) {
    return !givers->of[key] || json_get_string(givers->of[key], KEY_NAMES[key], value, error);
}

static bool get_strings(const struct givers *givers, enum key key, struct arena *arena,
                        const char *const **value, struct error *error) {
    return !givers->of[key] ||
           json_get_strings(givers->of[key], KEY_NAMES[key], arena, value, error);
}

static size_t list_count(const char *const *list) {
    size_t count = 0;
    while (list && list[count])
        count++;
    return count;
}

size_t identifier_size(const char *text) {
    size_t size = 0;
    while (isalnum((unsigned char)text[size]) || text[size] == '_')
        size++;
    return isdigit((unsigned char)text[0]) ? 0 : size;
}

static bool is_identifier(const char *text) {
    return *text && !text[identifier_size(text)];
}

/* True for text that can stand in a directive or a diagnostic. */
static bool is_one_line(const char *text) {
    size_t size = 0;
    while (text[size] && !iscntrl((unsigned char)text[size]))
        size++;
    return size && !text[size] && size <= NAME_MAX_BYTES;
}

const char *without_byte_order_mark(const char *text) {
    while (!strncmp(text, "\xEF\xBB\xBF", 3))
        text += 3;
    return text;
}

int named_text_compare(const void *a, const void *b) {
    return strcmp(((const struct named_text *)a)->name, ((const struct named_text *)b)->name);
}

/* A name, or a name with parameters: "SQUARE(x)". */
static bool is_macro_name(const char *name) {
    const char *rest = name + identifier_size(name);
    if (rest == name || *rest != '(')
        return rest != name && !*rest;
    do
        rest += 1 + identifier_size(rest + 1);
    while (*rest && strchr(" ,.", *rest));
    return !strcmp(rest, ")");
}

static bool check_define(const struct named_text *define, const char *field, struct error *error) {
    if (!is_macro_name(define->name))
        return fail(error, KJIT_INVALID, field, "\"%.100s\" cannot name a macro", define->name);
    const char *text = define->text, *comment = strstr(text, "/*");
    size_t size = strlen(text);
    while (size && isspace((unsigned char)text[size - 1]))
        size--;
    if (strpbrk(text, "\r\n") || (size && text[size - 1] == '\\') ||
        (comment && *text != '"' && !strstr(comment + 2, "*/")))
        return fail(error, KJIT_INVALID, field,
                    "the value of %.100s runs past one line; put a longer macro in the source",
                    define->name);
    return true;
}

static const char *define_text(const cJSON *value, struct arena *arena, struct error *error) {
    if (cJSON_IsString(value))
        return value->valuestring;
    if (cJSON_IsBool(value))
        return cJSON_IsTrue(value) ? "true" : "false";
    double number = cJSON_IsNumber(value) ? value->valuedouble : NAN;
    if (!(fabs(number) < 0x1p53)) {
        fail(error, KJIT_INVALID, "defines",
             "%.100s must be a string, a boolean or a number below 2^53 in magnitude; send a "
             "larger number as a string, since it may have been rounded",
             value->string);
        return NULL;
    }
    char text[NUMBER_TEXT_MAX];
    int64_t whole = (int64_t)number;
    size_t size = (double)whole == number ? number_print(KJIT_I64, &whole, text)
                                          : number_print(KJIT_F64, &number, text);
    return memcpy(arena_alloc(arena, size + 1), text, size);
}

static struct named_text define_from_option(const char *definition, struct arena *arena) {
    char *name = arena_strdup(arena, definition + strspn(definition, " "));
    char *equals = strchr(name, '=');
    if (equals)
        *equals = '\0';
    return (struct named_text){name, equals ? equals + 1 : "1"};
}

/* A spec's defines have no order among its options, so a -U could not say which of the two wins. */
static bool check_undefines(const struct spec *spec, struct error *error) {
    for (const char *const *option = spec->options; option && *option; option++) {
        const char *name = spec_option_undefine(*option);
        for (size_t i = 0; name && i < spec->define_count; i++) {
            const char *defined = spec->defines[i].name;
            if (identifier_size(defined) == strlen(name) && !strncmp(defined, name, strlen(name)))
                return fail(error, KJIT_INVALID, "options",
                            "%.100s is both defined and undefined; leave out one of the two", name);
        }
    }
    return true;
}

/* -D options become defines, so that both spellings give one key and one behaviour. */
static bool parse_defines_and_options(const struct givers *givers, struct arena *arena,
                                      struct spec *spec, struct error *error) {
    const cJSON *object = given(givers, DEFINES), *member;
    const char *const *options = NULL;
    if (!get_strings(givers, OPTIONS, arena, &options, error))
        return false;
    if (!object && !options)
        return true;
    if (object && !cJSON_IsObject(object))
        return fail(error, KJIT_INVALID, "defines", "defines must be an object: {\"TILE\": 32}");
    size_t option_count = list_count(options), kept_count = 0, count = 0;
    struct named_text *defines =
        ARENA_NEW(arena, struct named_text, cJSON_GetArraySize(object) + option_count + 1);
    cJSON_ArrayForEach (member, object) {
        defines[count] = (struct named_text){member->string, define_text(member, arena, error)};
        if (!defines[count].text || !check_define(&defines[count++], "defines", error))
            return false;
    }
    const char **kept = ARENA_NEW(arena, const char *, option_count + 1);
    for (size_t i = 0; i < option_count; i++) {
        const char *definition = spec_option_define(options[i]);
        if (definition)
            defines[count] = define_from_option(definition, arena);
        else
            kept[kept_count++] = options[i];
        if (definition ? !check_define(&defines[count++], NULL, error)
                       : !spec_option_check(options[i], error))
            return fail_within(error, "options[%zu]", i);
    }
    qsort(defines, count, sizeof *defines, named_text_compare);
    for (size_t i = 1; i < count; i++)
        if (!named_text_compare(&defines[i - 1], &defines[i]))
            return fail(error, KJIT_INVALID, "options", "%.100s is defined twice", defines[i].name);
    spec->defines = defines;
    spec->define_count = count;
    spec->options = kept_count ? kept : NULL;
    return check_undefines(spec, error);
}

bool arch_check(const char *arch, struct error *error) {
    size_t prefix = !strncmp(arch, "sm_", 3) ? 3 : !strncmp(arch, "compute_", 8) ? 8 : 0;
    size_t digits = strspn(arch + prefix, "0123456789");
    const char *suffix = arch + prefix + digits;
    if (prefix && digits >= 2 && digits <= 3 && arch[prefix] != '0' &&
        (!*suffix || !strcmp(suffix, "a") || !strcmp(suffix, "f")))
        return true;
    return fail(error, KJIT_INVALID, "arch",
                "\"%.40s\" is not an architecture; write it as sm_90, sm_90a or compute_90", arch);
}

static bool parse_settings(const struct givers *givers, struct arena *arena, struct spec *spec,
                           struct error *error) {
    return (!givers->of[TYPE] || json_get_type(givers->of[TYPE], "type", &spec->type, error)) &&
           get_string(givers, ARCH, &spec->arch, error) &&
           (!spec->arch || arch_check(spec->arch, error)) &&
           parse_defines_and_options(givers, arena, spec, error);
}

bool spec_parse_settings(const cJSON *object, const cJSON *inherited, struct arena *arena,
                         struct spec *spec, struct error *error) {
    struct givers givers = find_givers(object, inherited);
    *spec = (struct spec){0};
    return parse_settings(&givers, arena, spec, error);
}

static bool parse_shared_type(const cJSON *node, kjit_type job_type, kjit_type *type,
                              struct error *error) {
    const char *name = "T";
    if (!json_get_string(node, "type", &name, error))
        return false;
    if (strcmp(name, "T") != 0)
        return json_get_type(node, "type", type, error);
    *type = job_type;
    return job_type != KJIT_UNTYPED ||
           fail(error, KJIT_INVALID, "type",
                "this array has the type T, but the job has no type; give one of them a type");
}

static bool parse_shared_array(const cJSON *node, kjit_type job_type, struct shared_array *array,
                               struct error *error) {
    static const char *const keys[] = {"name", "type", "shape", "init", NULL};
    if (!json_check_keys(node, keys, error) ||
        !json_get_string(node, "name", &array->name, error) ||
        !parse_shared_type(node, job_type, &array->type, error) ||
        !json_get_shape(node, "shape", &array->shape, error))
        return false;
    if (!array->name || !is_identifier(array->name))
        return fail(error, KJIT_INVALID, "name",
                    "a shared array needs a name that is a C++ identifier, such as \"tile\"");
    if (!shape_check(&array->shape, error))
        return fail_at(error, "shape");
    if (array->shape.rank < 1 || array->shape.rank > SHARED_MAX_RANK || !shape_count(&array->shape))
        return fail(error, KJIT_INVALID, "shape",
                    "a shared array needs a shape of 1 to %d extents, none of them 0",
                    SHARED_MAX_RANK);
    const cJSON *init = json_get(node, "init");
    if (cJSON_IsString(init) && !strcmp(init->valuestring, "zero"))
        array->init = SHARED_INIT_ZERO;
    else if (cJSON_IsArray(init) || cJSON_IsObject(init) || cJSON_IsRaw(init))
        array->init = SHARED_INIT_VALUES;
    else if (init)
        return fail(error, KJIT_INVALID, "init", "init must be \"zero\" or an array");
    return true;
}

static bool check_shared_size(uint64_t bytes, const char *field, struct error *error) {
    return bytes <= UINT32_MAX ||
           fail(error, KJIT_LIMIT, field,
                "%" PRIu64 " bytes of shared memory were asked for, and no device allows a block "
                "as much as 1 MiB; use smaller tiles",
                bytes);
}

static bool parse_shared(const cJSON *list, struct arena *arena, struct spec *spec,
                         struct error *error) {
    if (!cJSON_IsArray(list))
        return fail(error, KJIT_INVALID, "shared",
                    "shared must be a list of {\"name\", \"type\", \"shape\"}; for a plain size, "
                    "use shared_bytes");
    int count = cJSON_GetArraySize(list);
    if (count > SHARED_MAX_ARRAYS)
        return fail(error, KJIT_LIMIT, "shared", "%d shared arrays were given, and %d are allowed",
                    count, SHARED_MAX_ARRAYS);
    struct shared_array *arrays = ARENA_NEW(arena, struct shared_array, count + 1);
    const cJSON *node;
    spec->shared = arrays;
    cJSON_ArrayForEach (node, list) {
        size_t index = spec->shared_count++;
        struct shared_array *array = &arrays[index];
        if (!parse_shared_array(node, spec->type, array, error))
            return fail_within(error, "shared[%zu]", index);
        for (size_t i = 0; i < index; i++)
            if (!strcmp(arrays[i].name, array->name))
                return fail(error, KJIT_INVALID, "shared", "two shared arrays are named %.100s",
                            array->name);
        uint64_t offset = round_up(spec->shared_bytes, SHARED_ALIGNMENT);
        uint64_t bytes = shape_count(&array->shape) * type_size(array->type);
        if (!check_shared_size(offset + bytes, "shared", error))
            return false;
        array->offset = (uint32_t)offset;
        array->bytes = (uint32_t)bytes;
        spec->shared_bytes = array->offset + array->bytes;
    }
    return true;
}

static bool parse_shared_bytes(const struct givers *givers, struct spec *spec,
                               struct error *error) {
    const cJSON *giver = givers->of[SHARED_BYTES];
    uint64_t bytes = 0;
    if (giver && !json_get_u64(giver, "shared_bytes", 0, UINT64_MAX, &bytes, error))
        return false;
    spec->shared_bytes = (uint32_t)bytes;
    return check_shared_size(bytes, "shared_bytes", error);
}

static bool parse_shared_memory(const struct givers *givers, struct arena *arena, struct spec *spec,
                                struct error *error) {
    const cJSON *specialize = givers->of[SPECIALIZE_SHARED];
    spec->specialize_shared = true;
    if (!givers->of[SHARED])
        return parse_shared_bytes(givers, spec, error) &&
               (!specialize ||
                json_get_bool(specialize, "specialize_shared", &spec->specialize_shared, error));
    if (specialize || givers->of[SHARED_BYTES])
        return fail(error, KJIT_INVALID, specialize ? "specialize_shared" : "shared_bytes",
                    "shared sets the size of shared memory by itself; leave out shared_bytes and "
                    "specialize_shared");
    return parse_shared(given(givers, SHARED), arena, spec, error);
}

static bool parse_headers(const cJSON *object, struct arena *arena, struct spec *spec,
                          struct error *error) {
    if (!object)
        return true;
    if (!cJSON_IsObject(object))
        return fail(error, KJIT_INVALID, "headers", "headers must be an object: {name: text}");
    struct named_text *headers =
        ARENA_NEW(arena, struct named_text, cJSON_GetArraySize(object) + 1);
    const cJSON *member;
    cJSON_ArrayForEach (member, object) {
        const char *name = member->string;
        if (!is_one_line(name) || strpbrk(name, "\"<>\\") || name[0] == '/')
            return fail(error, KJIT_INVALID, "headers",
                        "\"%.100s\" cannot name a header; use a relative path such as \"util.cuh\"",
                        name);
        if (!cJSON_IsString(member))
            return fail(error, KJIT_INVALID, "headers", "the text of %.100s must be a string",
                        name);
        headers[spec->header_count++] =
            (struct named_text){name, without_byte_order_mark(member->valuestring)};
    }
    qsort(headers, spec->header_count, sizeof *headers, named_text_compare);
    spec->headers = headers;
    return true;
}

/* A folder counts once, so that a spec that was written with the defaults reads back the same. */
static bool parse_include_dirs(const struct givers *givers, const char *const *default_dirs,
                               struct arena *arena, struct spec *spec, struct error *error) {
    enum { MAX_DIRS = 256 };
    const char *const *own = (const char *const[]){NULL};
    if (!get_strings(givers, INCLUDE_DIRS, arena, &own, error))
        return false;
    size_t own_count = list_count(own), total = own_count + list_count(default_dirs), count = 0;
    if (!total)
        return true;
    const char **dirs = ARENA_NEW(arena, const char *, total + 1);
    for (size_t i = 0; i < total; i++) {
        const char *dir = i < own_count ? own[i] : default_dirs[i - own_count];
        if (dir[0] != '/' || !is_one_line(dir))
            return fail(error, KJIT_INVALID, "include_dirs",
                        "\"%.200s\" is not an absolute path, and the daemon does not share your "
                        "working folder",
                        dir);
        if (!names_include(dirs, dir))
            dirs[count++] = i < own_count ? dir : arena_strdup(arena, dir);
        if (count > MAX_DIRS)
            return fail(error, KJIT_LIMIT, "include_dirs", "at most %d folders are allowed",
                        MAX_DIRS);
    }
    spec->include_dirs = dirs;
    return true;
}

static bool parse_text(const struct givers *givers, struct spec *spec, struct error *error) {
    if (!get_string(givers, SOURCE, &spec->source, error) ||
        !get_string(givers, SOURCE_NAME, &spec->source_name, error) ||
        !get_string(givers, ENTRY, &spec->entry, error))
        return false;
    if (!spec->source)
        return fail(error, KJIT_INVALID, "source",
                    "no kernel was given; give template, or source with entry, or kernel");
    if (!spec->entry || !is_one_line(spec->entry))
        return fail(error, KJIT_INVALID, "entry",
                    "source needs an entry: the kernel's name on one line, such as \"scale\" or "
                    "\"img::blur<T,5>\"");
    if (spec->source_name && !is_one_line(spec->source_name))
        return fail(error, KJIT_INVALID, "source_name", "source_name must be one line of text");
    spec->source = without_byte_order_mark(spec->source);
    return true;
}

static bool parse_by_key(const struct givers *givers, struct spec *spec, struct error *error) {
    for (unsigned key = 0; key < KEY_COUNT; key++)
        if (givers->of[key] && key != KERNEL && key != SHARED_BYTES)
            return fail(error, KJIT_INVALID, KEY_NAMES[key],
                        "kernel names code that is compiled already, so %s cannot go with it; "
                        "send the source instead",
                        KEY_NAMES[key]);
    const char *hex = "";
    if (!get_string(givers, KERNEL, &hex, error))
        return false;
    if (!digest_from_hex(hex, &spec->digest))
        return fail(error, KJIT_INVALID, "kernel",
                    "kernel must be a key of %d hex digits from an earlier reply; to name a "
                    "function, use entry, and for a library kernel, template",
                    DIGEST_HEX_SIZE - 1);
    return parse_shared_bytes(givers, spec, error);
}

bool spec_parse(const cJSON *object, const cJSON *inherited, const char *const *default_dirs,
                struct arena *arena, struct spec *spec, struct error *error) {
    struct givers givers = find_givers(object, inherited);
    *spec = (struct spec){0};
    if (givers.of[KERNEL])
        return parse_by_key(&givers, spec, error);
    if (!parse_text(&givers, spec, error) || !parse_settings(&givers, arena, spec, error) ||
        !parse_shared_memory(&givers, arena, spec, error) ||
        !parse_headers(given(&givers, HEADERS), arena, spec, error) ||
        !parse_include_dirs(&givers, default_dirs, arena, spec, error))
        return false;
    spec_seal_text(spec);
    spec_seal(spec);
    return true;
}
