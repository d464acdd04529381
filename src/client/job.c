#include "client/job.h"

#include "base/json_write.h"
#include "client/array.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#define MAX_POSITION 32768 /* a kernel's parameters take less than this many bytes in all */

static void unprepare(kjit_job *job) {
    if (*job->prepared)
        client_drop_handle(job->client, "release", "job", job->prepared);
    *job->prepared = '\0';
}

static void changed(kjit_job *job) {
    unprepare(job->root);
    job->root->text.size = job->root->room_forms = 0;
}

static void note_mistake(kjit_job *job, struct error *error) {
    if (!job->root->mistake.kind)
        error_copy(&job->root->mistake, error);
    error_clear(error);
}

static void refuse(kjit_job *job, const char *field, const char *message) {
    struct error error = {0};
    fail(&error, KJIT_INVALID, field, "%s", message);
    note_mistake(job, &error);
}

static bool is_given(kjit_job *job, const char *text, const char *field) {
    if (!text)
        refuse(job, field, "a string that is needed was NULL");
    return text;
}

static cJSON *parse(kjit_job *job, const char *json, const char *field) {
    if (!is_given(job, json, field))
        return NULL;
    struct error error = {0};
    size_t size = strlen(json);
    bool of_items = field && strcmp(field, "args") == 0;
    cJSON *tree = json_parse(json, size, of_items ? JSON_PLAIN : JSON_KEEP_NUMBERS, &error);
    job->root->text_estimate += size;
    if (!tree) {
        if (!*error.field && field)
            fail_at(&error, field);
        note_mistake(job, &error);
    }
    return tree;
}

/* Values */

const char *job_var_name(const cJSON *node) {
    const cJSON *only = cJSON_IsObject(node) ? node->child : NULL;
    if (!only || only->next || strcmp(only->string, "var") != 0)
        return NULL;
    static const char *const tables[] = {"args", "constants", "defines", "headers"};
    for (size_t i = 0; node->string && i < COUNT_OF(tables); i++)
        if (strcmp(node->string, tables[i]) == 0)
            return NULL;
    return cJSON_GetStringValue(only);
}

kjit_value *job_find_value(const kjit_job *step, const char *name) {
    size_t skipped = strlen(step->prefix);
    kjit_value *value;
    DL_FOREACH (step->root->values, value) {
        if (value->step == step && strcmp(value->name + skipped, name) == 0)
            break;
    }
    return value;
}

static kjit_value *value_named(kjit_job *step, const char *name) {
    kjit_value *value = job_find_value(step, name);
    if (!value) {
        value = xcalloc(1, sizeof *value);
        value->step = step;
        value->name = xasprintf("%s%s", step->prefix, name);
        DL_APPEND(step->root->values, value);
    }
    return value;
}

static void collect_vars(kjit_job *job, const cJSON *node) {
    const char *name = job_var_name(node);
    if (name)
        value_named(job, name);
    const cJSON *child;
    cJSON_ArrayForEach (child, node) {
        collect_vars(job, child);
    }
}

/* Takes `node` over. NULL removes the member. */
static void set_member(kjit_job *job, cJSON *object, const char *key, cJSON *node) {
    cJSON_DeleteItemFromObjectCaseSensitive(object, key);
    cJSON_AddItemToObject(object, key, node);
    changed(job);
}

static cJSON *new_var(const char *name) {
    cJSON *node = cJSON_CreateObject();
    cJSON_AddStringToObject(node, "var", name);
    return node;
}

/* NULL, and a mistake, if the member is there and of the other kind. */
static cJSON *container(kjit_job *job, const char *key, bool list) {
    cJSON *node = cJSON_GetObjectItemCaseSensitive(job->tree, key);
    if (!node)
        return list ? cJSON_AddArrayToObject(job->tree, key)
                    : cJSON_AddObjectToObject(job->tree, key);
    if (list ? cJSON_IsArray(node) : cJSON_IsObject(node))
        return node;
    refuse(job, key,
           list ? "these are set by name, not by position"
                : "these are set by position, not by name");
    return NULL;
}

static kjit_value *member_value(kjit_job *job, const char *table, const char *key,
                                const char *name) {
    cJSON *object = container(job, table, false);
    const char *existing = job_var_name(json_get(object, key));
    if (object && !existing)
        set_member(job, object, key, new_var(name));
    return value_named(job, existing ? existing : name);
}

kjit_value *kjit_arg(kjit_job *job, const char *name) {
    if (!is_given(job, name, "args"))
        return value_named(job, "");
    kjit_value *value = job_find_value(job, name);
    if (!value && !json_get(job->tree, "template"))
        refuse(job, name, "the job has no such var; a kernel's own arguments go by position");
    return value ? value : member_value(job, "args", name, name);
}

kjit_value *kjit_constant(kjit_job *job, const char *name) {
    if (!is_given(job, name, "constants"))
        return value_named(job, "");
    char *unique = xasprintf("constants.%s", name);
    kjit_value *value = member_value(job, "constants", name, unique);
    free(unique);
    return value;
}

kjit_value *kjit_arg_at(kjit_job *job, size_t position) {
    if (position >= MAX_POSITION)
        refuse(job, "args", "the position is past any kernel's last parameter");
    cJSON *list = position < MAX_POSITION ? container(job, "args", true) : NULL;
    if (!list)
        return value_named(job, "");
    const cJSON *node = cJSON_GetArrayItem(list, (int)position);
    if (job_var_name(node))
        return value_named(job, job_var_name(node));
    char name[24];
    kjit_value *value = NULL;
    for (size_t i = node ? position : (size_t)cJSON_GetArraySize(list); i <= position; i++) {
        snprintf(name, sizeof name, "%zu", i);
        if (node)
            cJSON_ReplaceItemInArray(list, (int)i, new_var(name));
        else
            cJSON_AddItemToArray(list, new_var(name));
        value = value_named(job, name);
    }
    changed(job);
    return value;
}

static void set_form(kjit_value *value, int form) {
    if (value->form == FORM_JSON || form == FORM_JSON)
        changed(value->step);
    value->form = form;
    value->encoded.size = 0;
}

static void set_number(kjit_value *value, enum value_kind kind, struct number number) {
    set_form(value, FORM_READY);
    value->wire.kind = kind;
    value->wire.number = number;
}

void kjit_set_bool(kjit_value *value, bool flag) {
    set_number(value, VALUE_BOOL, (struct number){.kind = NUMBER_SIGNED, .i64 = flag});
}

void kjit_set_int(kjit_value *value, int64_t number) {
    set_number(value, VALUE_NUMBER, (struct number){.kind = NUMBER_SIGNED, .i64 = number});
}

void kjit_set_uint(kjit_value *value, uint64_t number) {
    set_number(value, VALUE_NUMBER, (struct number){.kind = NUMBER_UNSIGNED, .u64 = number});
}

void kjit_set_float(kjit_value *value, double number) {
    set_number(value, VALUE_NUMBER, (struct number){.kind = NUMBER_REAL, .real = number});
}

static const char *keep(kjit_value *value, const void *data, size_t size) {
    value->text.size = 0;
    if (!bytes_reserve(&value->text, size + 1)) {
        struct error error = {0};
        out_of_memory(&error, size);
        note_mistake(value->step, &error);
        return "";
    }
    bytes_append(&value->text, data, size);
    return value->text.data;
}

static const char *keep_text(kjit_value *value, const char *text) {
    return is_given(value->step, text, value->name) ? keep(value, text, strlen(text)) : "";
}

void kjit_set_text(kjit_value *value, const char *text) {
    set_form(value, FORM_READY);
    value->wire.kind = VALUE_TEXT;
    value->wire.text = keep_text(value, text);
}

void kjit_set_json(kjit_value *value, const char *json) {
    if (json && value->form == FORM_JSON && strcmp(json, value->text.data) == 0)
        return;
    cJSON *tree = parse(value->step, json, value->name);
    if (tree && *keep_text(value, json))
        set_form(value, FORM_JSON);
    cJSON_Delete(tree);
}

void kjit_set_list(kjit_value *value, kjit_array numbers) {
    struct array list = {ARRAY_LIST, .shaped = true};
    struct error error = {0};
    if (!array_measure(&numbers, &list.shape, &list.byte_count, &error)) {
        fail_at(&error, value->name);
        note_mistake(value->step, &error);
    } else if (numbers.type != KJIT_F64 || (!numbers.data && list.byte_count)) {
        refuse(value->step, value->name, "a list is given as an array of KJIT_F64, with data");
    } else {
        set_form(value, FORM_READY);
        list.bytes = keep(value, numbers.data, list.byte_count);
        value->wire = (struct value){VALUE_ARRAY, .array = list};
    }
}

static void set_array(kjit_value *value, const kjit_array *array, enum direction direction) {
    set_form(value, FORM_ARRAY);
    value->array = *array;
    value->direction = direction;
}

void kjit_set_input(kjit_value *value, kjit_array array) {
    set_array(value, &array, DIRECTION_IN);
}

void kjit_set_output(kjit_value *value, kjit_array array) {
    set_array(value, &array, DIRECTION_OUT);
}

void kjit_set_inout(kjit_value *value, kjit_array array) {
    set_array(value, &array, DIRECTION_IN | DIRECTION_OUT);
}

static void set_buffer(kjit_value *value, int form, const char *buffer) {
    set_form(value, form);
    value->wire.kind = VALUE_ARRAY;
    value->wire.array =
        (struct array){.source = ARRAY_BUFFER, .from.handle = keep_text(value, buffer)};
}

void kjit_set_buffer(kjit_value *value, const char *buffer) {
    if (!buffer || value->form != FORM_READY || value->wire.kind != VALUE_ARRAY ||
        value->wire.array.source != ARRAY_BUFFER ||
        strcmp(buffer, value->wire.array.from.handle) != 0)
        set_buffer(value, FORM_READY, buffer);
}

void kjit_set_view(kjit_value *value, const char *buffer, uint64_t offset, kjit_array like) {
    set_buffer(value, FORM_VIEW, buffer);
    value->wire.array.from.offset = offset;
    value->array = like;
}

/* Jobs */

static kjit_job *job_new(kjit_client *client, cJSON *tree) {
    kjit_job *job = xcalloc(1, sizeof *job);
    job->client = client_retain(client);
    job->root = job;
    job->tree = tree;
    return job;
}

static void set_string(kjit_job *job, const char *key, const char *text) {
    if (!text)
        return;
    cJSON *node = cJSON_CreateString(text);
    if (!node)
        out_of_memory(&job->root->mistake, strlen(text));
    job->root->text_estimate += strlen(text);
    set_member(job, job->tree, key, node);
}

kjit_job *kjit_job_template(kjit_client *client, const char *name) {
    kjit_job *job = job_new(client, cJSON_CreateObject());
    if (is_given(job, name, "template"))
        set_string(job, "template", name);
    return job;
}

kjit_job *kjit_job_source(kjit_client *client, const char *source, const char *entry) {
    kjit_job *job = job_new(client, cJSON_CreateObject());
    set_string(job, "source", source);
    set_string(job, "entry", entry);
    return job;
}

kjit_job *kjit_job_json(kjit_client *client, const char *json) {
    kjit_job *job = job_new(client, NULL);
    job->tree = parse(job, json, NULL);
    if (!cJSON_IsObject(job->tree)) {
        refuse(job, NULL, "a job must be a JSON object");
        cJSON_Delete(job->tree);
        job->tree = cJSON_CreateObject();
    }
    collect_vars(job, job->tree);
    return job;
}

kjit_job *kjit_job_append(kjit_job *job, kjit_job *step) {
    if (job->root != job || step->root != step || step == job || step->steps ||
        step->client != job->client) {
        refuse(job, "steps",
               "a step belongs to one job of its own client, and has no steps itself");
        return step;
    }
    /* A null holds the step's place until it is printed. */
    cJSON *list = container(job, "steps", true);
    snprintf(step->prefix, sizeof step->prefix, "%d.", cJSON_GetArraySize(list));
    cJSON_AddItemToArray(list, cJSON_CreateNull());
    kjit_value *value;
    DL_FOREACH (step->values, value) {
        char *name = value->name;
        value->name = xasprintf("%s%s", step->prefix, name);
        value->encoded.size = 0;
        free(name);
    }
    unprepare(step);
    step->root = job;
    DL_APPEND(job->steps, step);
    DL_CONCAT(job->values, step->values);
    step->values = NULL;
    job->text_estimate += step->text_estimate;
    note_mistake(job, &step->mistake);
    changed(job);
    return step;
}

static void destroy(kjit_job *job) {
    kjit_job *step, *next_step;
    DL_FOREACH_SAFE (job->steps, step, next_step) {
        destroy(step);
    }
    kjit_value *value, *next;
    DL_FOREACH_SAFE (job->values, value, next) {
        free(value->name);
        bytes_free(&value->text);
        bytes_free(&value->encoded);
        free(value);
    }
    unprepare(job);
    cJSON_Delete(job->tree);
    bytes_free(&job->text);
    error_clear(&job->mistake);
    client_release(job->client);
    free(job);
}

void kjit_job_free(kjit_job *job) {
    if (job && job->root == job)
        destroy(job);
}

void kjit_job_option(kjit_job *job, const char *key, const char *json) {
    if (!is_given(job, key, NULL))
        return;
    cJSON *node = json ? parse(job, json, key) : NULL;
    set_member(job, job->tree, key, node);
    collect_vars(job, node);
}

/* Setting what is set already must not cost a prepared job its handle. */
static void update_member(kjit_job *job, const char *key, const char *json) {
    struct bytes current = {0};
    if (json_get(job->tree, key))
        json_put_tree(&current, json_get(job->tree, key));
    if (!current.size || strcmp(current.data, json) != 0)
        kjit_job_option(job, key, json);
    bytes_free(&current);
}

void kjit_job_type(kjit_job *job, kjit_type type) {
    char json[16];
    if (type == KJIT_UNTYPED) {
        kjit_job_option(job, "type", NULL);
    } else if ((unsigned)type > KJIT_F64) {
        refuse(job, "type", "this is not a kjit_type");
    } else {
        snprintf(json, sizeof json, "\"%s\"", type_name(type));
        update_member(job, "type", json);
    }
}

void kjit_job_dims(kjit_job *job, const char *key, uint64_t x, uint64_t y, uint64_t z) {
    struct bytes json = {0};
    if (y == 1 && z == 1)
        bytes_put_u64(&json, x);
    else
        json_put_shape(&json, &(struct shape){3, {x, y, z}});
    if (is_given(job, key, NULL))
        update_member(job, key, json.data);
    bytes_free(&json);
}
