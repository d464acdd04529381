/* Loading templates, from the binary and from folders. */
#include "base/embedded.h"
#include "base/json_write.h"
#include "base/system.h"
#include "job/manifest.h"
#include "job/template.h"

#include <dirent.h>
#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#define STOCK_FOLDER "kernel_templates"
#define MAX_FILE_BYTES (4 * MIB)

struct template_set {
    atomic_uint references;
    struct arena arena;
    struct bytes templates; /* struct template *, sorted by name */
    cJSON *manifests;
};

/* A folder's files, as struct named_text. */
struct folder {
    const char *path;
    struct bytes files;
};

#define EACH(type, item, list)                                                                     \
    for (type *item = (type *)(list).data; (char *)item != (list).data + (list).size; item++)

static bool ends_with(const char *name, const char *suffix) {
    const char *dot = strrchr(name, '.');
    return dot && strcmp(dot, suffix) == 0;
}

static const char *find_text(const struct bytes *files, const char *name) {
    EACH (const struct named_text, file, *files)
        if (strcmp(file->name, name) == 0)
            return file->text;
    return NULL;
}

static void list_stock(struct folder *folder) {
    for (const struct embedded_file *file = embedded_files; file->path; file++)
        if (text_after(file->path, STOCK_FOLDER "/"))
            bytes_append(&folder->files,
                         &(struct named_text){file->path + sizeof STOCK_FOLDER, file->text},
                         sizeof(struct named_text));
}

static bool read_file(struct folder *folder, const char *name, struct arena *arena,
                      struct error *error) {
    const char *path = arena_printf(arena, "%s/%s", folder->path, name);
    struct bytes text = {0};
    bytes_put(&text, "");
    bool read = file_read(path, MAX_FILE_BYTES, &text) ||
                fail(error, KJIT_INVALID, "template_dirs", "%s: %s", path, strerror(errno));
    if (read && strlen(text.data) != text.size)
        read =
            fail(error, KJIT_INVALID, "template_dirs", "%s has a NUL byte: save it as UTF-8", path);
    struct named_text file = {arena_strdup(arena, name), arena_strdup(arena, text.data)};
    bytes_append(&folder->files, &file, sizeof file);
    bytes_free(&text);
    return read;
}

static bool read_folder(struct folder *folder, struct arena *arena, struct error *error) {
    DIR *listing = opendir(folder->path);
    if (!listing)
        return fail(error, KJIT_INVALID, "template_dirs", "%s: %s", folder->path, strerror(errno));
    bool read = true;
    for (struct dirent *entry; read && (entry = readdir(listing));) {
        const char *name = entry->d_name;
        if (name[0] != '.' &&
            (ends_with(name, ".json") || ends_with(name, ".cu") || ends_with(name, ".cuh")))
            read = read_file(folder, name, arena, error);
    }
    closedir(listing);
    return read;
}

/* A folder's own headers hide the stock ones of the same name, from its own templates. */
static void gather_headers(const struct folder *folder, const struct folder *stock,
                           struct arena *arena, struct spec *spec) {
    struct named_text *headers = arena_alloc(arena, folder->files.size + stock->files.size);
    EACH (const struct named_text, file, folder->files)
        if (ends_with(file->name, ".cuh"))
            headers[spec->header_count++] = *file;
    EACH (const struct named_text, file, stock->files)
        if (ends_with(file->name, ".cuh") && !find_text(&folder->files, file->name))
            headers[spec->header_count++] = *file;
    qsort(headers, spec->header_count, sizeof *headers, named_text_compare);
    spec->headers = headers;
}

static int compare_templates(const void *a, const void *b) {
    return strcmp((*(struct template *const *)a)->name, (*(struct template *const *)b)->name);
}

static void insert(struct template_set *set, struct template *template) {
    EACH (struct template *, earlier, set->templates) {
        if (compare_templates(earlier, &template) == 0) {
            *earlier = template;
            return;
        }
    }
    bytes_append(&set->templates, &template, sizeof(struct template *));
    qsort(set->templates.data, set->templates.size / sizeof(struct template *),
          sizeof(struct template *), compare_templates);
}

static bool add_template(struct template_set *set, const struct folder *folder,
                         const struct named_text *file, const struct spec *headers,
                         struct error *error) {
    struct template *template = ARENA_NEW(&set->arena, struct template, 1);
    int stem = (int)(strlen(file->name) - strlen(".json"));
    template->name = arena_printf(&set->arena, "%.*s", stem, file->name);
    template->spec = *headers;
    template->spec.source_name = arena_printf(&set->arena, "%s.cu", template->name);
    template->spec.source = find_text(&folder->files, template->spec.source_name);
    if (!template->spec.source)
        return fail(error, KJIT_INVALID, NULL, "there is no %s beside it",
                    template->spec.source_name);
    cJSON *json = json_parse(file->text, strlen(file->text), JSON_PLAIN, error);
    if (!json)
        return false;
    cJSON_AddItemToArray(set->manifests, json);
    if (!manifest_parse(json, &set->arena, &template->manifest, error))
        return false;
    spec_seal_text(&template->spec);
    insert(set, template);
    return true;
}

static bool add_folder(struct template_set *set, const struct folder *folder,
                       const struct folder *stock, struct error *error) {
    struct spec headers = {0};
    gather_headers(folder, stock, &set->arena, &headers);
    EACH (const struct named_text, file, folder->files)
        if (ends_with(file->name, ".json") && !add_template(set, folder, file, &headers, error))
            return fail(error, KJIT_INVALID, "template_dirs", "%s/%s: %s%s%s", folder->path,
                        file->name, error->field, *error->field ? ": " : "", error->message);
    return true;
}

struct template_set *template_set_load(const char *const *dirs, struct error *error) {
    struct template_set *set = xcalloc(1, sizeof *set);
    set->references = 1;
    set->manifests = cJSON_CreateArray();
    struct folder stock = {.path = STOCK_FOLDER};
    list_stock(&stock);
    bool loaded = add_folder(set, &stock, &stock, error);
    for (; loaded && dirs && *dirs; dirs++) {
        struct folder folder = {.path = *dirs};
        loaded =
            read_folder(&folder, &set->arena, error) && add_folder(set, &folder, &stock, error);
        bytes_free(&folder.files);
    }
    bytes_free(&stock.files);
    if (loaded)
        return set;
    template_set_release(set);
    return NULL;
}

struct template_set *template_set_retain(struct template_set *set) {
    set->references++;
    return set;
}

void template_set_release(struct template_set *set) {
    if (!set || --set->references)
        return;
    cJSON_Delete(set->manifests);
    bytes_free(&set->templates);
    arena_free(&set->arena);
    free(set);
}

const struct template *template_find(const struct template_set *set, const char *name,
                                     struct error *error) {
    EACH (struct template *const, template, set->templates)
        if (strcmp((*template)->name, name) == 0)
            return *template;
    struct bytes names = {0};
    EACH (struct template *const, template, set->templates)
        bytes_printf(&names, "%s%s", names.size ? ", " : "", (*template)->name);
    fail(error, KJIT_NOT_FOUND, "template", "there is no template \"%.80s\"; there are %s", name,
         names.data);
    bytes_free(&names);
    return NULL;
}

const char *template_name(const struct template *template) {
    return template->name;
}

const cJSON *template_example_args(const struct template *template) {
    return template->manifest.example;
}

static void put_separator(struct bytes *out) {
    if (!strchr("[{", out->data[out->size - 1]))
        bytes_put(out, ",");
}

/* Lists each output, or each tunable define, once, though several variants may declare it. */
static void put_declared(struct bytes *out, const struct manifest *manifest, bool outputs) {
    bool listed[MANIFEST_MAX_SYMBOLS] = {0};
    for (size_t i = 0; i <= manifest->variant_count; i++) {
        const struct section *section = i ? &manifest->variants[i - 1] : &manifest->top;
        for (size_t j = 0; j < (outputs ? section->output_count : section->tunable_count); j++) {
            symbol_id id = outputs ? section->outputs[j].shape.id : section->tunables[j].id;
            if (listed[id])
                continue;
            listed[id] = true;
            put_separator(out);
            json_put_string(out, manifest->symbols[id].name);
            if (!outputs) {
                bytes_put(out, ":");
                json_put_tree(out, section->tunables[j].choices);
            }
        }
    }
}

static void put_template(struct bytes *out, const struct template *template) {
    bytes_put(out, "{\"name\":");
    json_put_string(out, template->name);
    bytes_put(out, ",\"summary\":");
    json_put_string(out, template->manifest.summary);
    bytes_put(out, ",\"types\":[");
    for (kjit_type type = KJIT_I8; type <= KJIT_F64; type++) {
        put_separator(out);
        json_put_string(out, type_name(type));
    }
    bytes_put(out, "],\"args\":");
    json_put_tree(out, template->manifest.args);
    bytes_put(out, ",\"outputs\":[");
    put_declared(out, &template->manifest, true);
    bytes_put(out, "],\"defines\":{");
    put_declared(out, &template->manifest, false);
    bytes_put(out, "},\"example\":{\"template\":");
    json_put_string(out, template->name);
    bytes_put(out, ",\"args\":");
    json_put_tree(out, template->manifest.example);
    bytes_put(out, "}}");
}

void template_set_put_json(struct bytes *out, const struct template_set *set) {
    bytes_put(out, "[");
    EACH (struct template *const, template, set->templates) {
        put_separator(out);
        put_template(out, *template);
    }
    bytes_put(out, "]");
}
