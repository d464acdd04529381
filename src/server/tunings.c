#include "server/tunings.h"

#include "base/json_write.h"
#include "base/system.h"
#include "server/variants.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define TUNING_FORMAT 1

struct tunings {
    char *folder;
    cJSON *records;
};

static double number_of(const cJSON *record, const char *key) {
    return cJSON_GetNumberValue(json_get(record, key));
}

static void read_record(struct tunings *tunings, const char *name) {
    char *path = xasprintf("%s/%s", tunings->folder, name);
    struct error error = {0};
    cJSON *record = json_read_file(path, JSON_PLAIN, &error);
    if (number_of(record, "format") == TUNING_FORMAT && json_text(record, "job") &&
        cJSON_IsObject(json_get(record, "values"))) {
        cJSON_AddItemToArray(tunings->records, record);
    } else {
        log_warning("ignoring %s: %s", path,
                    record ? "it is not a tuning of this format" : error.message);
        cJSON_Delete(record);
    }
    free(path);
}

struct tunings *tunings_open(const char *cache_dir) {
    struct tunings *tunings = xcalloc(1, sizeof *tunings);
    *tunings = (struct tunings){xasprintf("%s/tunings", cache_dir), cJSON_CreateArray()};
    DIR *folder = opendir(tunings->folder);
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        const char *extension = strrchr(entry->d_name, '.');
        if (extension && strcmp(extension, ".json") == 0)
            read_record(tunings, entry->d_name);
    }
    if (folder)
        closedir(folder);
    return tunings;
}

void tunings_close(struct tunings *tunings) {
    cJSON_Delete(tunings->records);
    free(tunings->folder);
    free(tunings);
}

static const struct value *value_in(const struct request *request, const struct slot_use *use) {
    const struct slot *slot = &request->job->slots[use->slot];
    for (size_t i = 0; slot->var && i < request->var_count; i++)
        if (strcmp(request->vars[i].name, slot->var) == 0)
            return &request->vars[i].value;
    return &slot->value;
}

/* A template's kernel follows from its element type and its options, such as `op`. */
static void hash_template(struct hasher *hasher, const struct request *request,
                          const struct step *step) {
    kjit_type type = step->spec.type;
    uint64_t options = 0;
    for (const struct slot_use *use = step->args.uses; use < step->args.uses + step->args.count;
         use++) {
        const struct value *value = value_in(request, use);
        const struct array *array = &value->array;
        const struct holding *buffer =
            array->source == ARRAY_BUFFER
                ? holding_find(request->session, array->from.handle, false, &(struct error){0})
                : NULL;
        type = type ? type : buffer ? buffer->type : array->type;
        if (value->kind == VALUE_ARRAY || value->kind == VALUE_NULL)
            continue;
        char *option = xasprintf("%s=%s%g", use->name, value->text ? value->text : "",
                                 value->text ? 0 : number_as_double(value->number));
        uint64_t word;
        memcpy(&word, digest_of(option, strlen(option)).bytes, sizeof word);
        options += word; /* in any order */
        free(option);
    }
    hasher_add_string(hasher, template_name(step->template));
    hasher_add_string(hasher, type_name(type ? type : KJIT_F64));
    hasher_add(hasher, &options, sizeof options);
}

static void hash_step(struct hasher *hasher, const struct request *request, const struct step *step,
                      const cJSON *values) {
    const struct spec *spec = &step->spec;
    if (step->template) {
        hash_template(hasher, request, step);
    } else {
        hasher_add_string(hasher, spec->source);
        hasher_add_string(hasher, spec->entry);
        hasher_add_string(hasher, type_name(spec->type));
        hasher_add(hasher, &spec->digest, spec->source ? 0 : sizeof spec->digest);
    }
    for (size_t i = 0; i < spec->define_count; i++) {
        if (!json_get(json_get(values, "defines"), spec->defines[i].name)) {
            hasher_add_string(hasher, spec->defines[i].name);
            hasher_add_string(hasher, spec->defines[i].text);
        }
    }
}

/* Names a job by all that a winner with these `values` was not free to change, but its arrays. */
static void name_job(const struct request *request, const struct gpu *gpu, const cJSON *values,
                     char name[DIGEST_HEX_SIZE]) {
    static const char *const fixed[] = {"block",    "grid",    "shared_bytes", "shared",
                                        "carveout", "options", "headers"};
    const struct job *job = request->job;
    struct hasher hasher;
    struct bytes text = {0};
    hasher_start(&hasher);
    hasher_add_string(&hasher, gpu->info.name);
    for (uint32_t i = 0; i < job->step_count; i++)
        hash_step(&hasher, request, &job->steps[i], values);
    for (size_t i = 0; i < COUNT_OF(fixed); i++) {
        const cJSON *setting = json_get(values, fixed[i]) ? NULL : json_get(job->tree, fixed[i]);
        /* Of `shared`, only the layout: its `init` values are data. */
        if (setting && strcmp(fixed[i], "shared") == 0)
            bytes_put_u64(&text, job->steps[0].spec.shared_bytes);
        else
            json_put_tree(&text, setting);
    }
    hasher_add(&hasher, text.data, text.size);
    struct digest digest = hasher_finish(&hasher);
    digest_to_hex(&digest, name);
    bytes_free(&text);
}

cJSON *tuning_new(const struct request *request, cJSON *values, double microseconds) {
    const struct step *first = request->job->steps;
    char name[DIGEST_HEX_SIZE];
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    name_job(request, request->gpu, values, name);
    cJSON *record = cJSON_CreateObject();
    cJSON_AddNumberToObject(record, "format", TUNING_FORMAT);
    cJSON_AddStringToObject(record, "job", name);
    cJSON_AddStringToObject(record, "gpu", request->gpu->info.name);
    cJSON_AddStringToObject(record, "entry",
                            first->template ? template_name(first->template)
                                            : first->kernel->spec.entry);
    cJSON_AddItemToObject(record, "values", values);
    cJSON_AddNumberToObject(record, "us", microseconds);
    cJSON_AddNumberToObject(record, "time", (double)now.tv_sec + (double)now.tv_nsec / SECONDS);
    return record;
}

void tunings_add(struct tunings *tunings, const cJSON *record) {
    for (cJSON *old = tunings->records->child, *next; old; old = next) {
        next = old->next;
        if (strcmp(json_text(old, "job"), json_text(record, "job")) == 0)
            cJSON_Delete(cJSON_DetachItemViaPointer(tunings->records, old));
    }
    cJSON_AddItemToArray(tunings->records, cJSON_Duplicate(record, true));
}

bool tunings_save(const struct tunings *tunings, const cJSON *record, struct error *error) {
    struct bytes text = {0};
    char *path = xasprintf("%s/%s.json", tunings->folder, json_text(record, "job"));
    json_put_tree(&text, record);
    bool saved = (folder_create(tunings->folder) && file_replace(path, text.data, text.size)) ||
                 fail(error, KJIT_LIMIT, NULL, "cannot write %s: %s", path, strerror(errno));
    bytes_free(&text);
    free(path);
    return saved;
}

bool tunings_apply(const struct tunings *tunings, struct request *request, const struct gpu *gpu) {
    const cJSON *latest = NULL;
    for (const cJSON *record = tunings->records->child; record; record = record->next) {
        char name[DIGEST_HEX_SIZE];
        if (latest && number_of(record, "time") < number_of(latest, "time"))
            continue;
        name_job(request, gpu, json_get(record, "values"), name);
        latest = strcmp(name, json_text(record, "job")) == 0 ? record : latest;
    }
    if (!latest)
        return true;
    struct job *untuned = request->job;
    const struct config *config = request->session->server->config;
    cJSON *tree = untuned->tree;
    untuned->tree = NULL;
    json_override(tree, cJSON_Duplicate(json_get(latest, "values"), true));
    request->job = job_parse(
        tree, &(struct job_setting){untuned->templates, config->include_dirs, untuned->kernel_only},
        &request->error);
    job_release(untuned);
    if (request->job)
        request->job->tuning_found = true;
    return request->job;
}
