#include "base/job_file.h"

#include "base/system.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* As for nvcc, a source finds the headers beside it. Without any, its key needs no folder. */
static void search_beside(cJSON *job, const cJSON *top, const char *path, const char *source) {
    if (!strstr(source, "include \"") && !strstr(source, "include\""))
        return;
    const cJSON *inherited = json_get(top, "include_dirs");
    if (!json_get(job, "include_dirs"))
        cJSON_AddItemToObject(job, "include_dirs",
                              inherited ? cJSON_Duplicate(inherited, true) : cJSON_CreateArray());
    cJSON *dirs = cJSON_GetObjectItemCaseSensitive(job, "include_dirs");
    char *beside = path_beside(path, "."), *folder = realpath(beside, NULL);
    if (folder && cJSON_IsArray(dirs))
        cJSON_InsertItemInArray(dirs, 0, cJSON_CreateString(folder));
    free(beside);
    free(folder);
}

static bool inline_source(cJSON *job, const cJSON *top, const char *base, struct error *error) {
    const char *name = NULL;
    if (!json_get_string(job, "source_file", &name, error) || !name)
        return !json_get(job, "source_file");
    if (json_get(job, "source"))
        return fail(error, KJIT_INVALID, "source_file",
                    "give \"source\" or \"source_file\", not both");
    char *path = path_beside(base, name);
    struct bytes text = {0};
    bool done =
        file_read(path, LARGEST_TEXT_FILE, &text) ||
        fail(error, KJIT_NOT_FOUND, "source_file", "cannot read %s: %s", path, strerror(errno));
    if (done && strlen(text.data) != text.size)
        done = fail(error, KJIT_INVALID, "source_file", "%s is UTF-16 or binary; save it as UTF-8",
                    path);
    if (done) {
        cJSON_AddStringToObject(job, "source", text.data);
        if (!json_get(job, "source_name"))
            cJSON_AddStringToObject(job, "source_name", basename(path));
        cJSON_DeleteItemFromObjectCaseSensitive(job, "source_file");
        search_beside(job, top, path, text.data);
    }
    bytes_free(&text);
    free(path);
    return done;
}

static bool inline_all(cJSON *job, const cJSON *top, const char *base, struct error *error) {
    if (cJSON_IsArray(job)) {
        size_t index = 0;
        for (cJSON *item = job->child; item; item = item->next, index++)
            if (!inline_all(item, top, base, error))
                return fail_within(error, "[%zu]", index);
        return true;
    }
    const cJSON *dirs = json_get(job, "include_dirs");
    for (cJSON *dir = dirs ? dirs->child : NULL; cJSON_IsString(dir); dir = dir->next) {
        char *path = path_beside(base, dir->valuestring);
        cJSON_SetValuestring(dir, path);
        free(path);
    }
    cJSON *steps = cJSON_GetObjectItemCaseSensitive(job, "steps");
    return inline_source(job, top, base, error) &&
           (!steps || inline_all(steps, job, base, error) || fail_within(error, "steps"));
}

bool job_inline_sources(cJSON *job, const char *base, struct error *error) {
    return inline_all(job, NULL, base, error);
}
