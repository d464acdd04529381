/* Sends a job: chooses how each array travels, and writes the frame or the JSON. */
#include "base/base64.h"
#include "base/json_write.h"
#include "client/array.h"
#include "client/host.h"
#include "client/job.h"
#include "client/request.h"

#include <string.h>
#include <utlist.h>

/* With inputs of this size, it pays to ask what a template will return, and to stage that. */
#define BULK_INPUT_BYTES MIB

struct load {
    uint32_t value_count;
    uint64_t staged_bytes, input_bytes;
    bool delivers; /* an output goes to ordinary memory */
};

static bool is_staged(const kjit_value *value) {
    return !value->host.handle && value->size > INLINE_MAX_BYTES && value->array.type;
}

static bool is_read(const kjit_value *value) {
    return value->direction & DIRECTION_IN && value->array.data && value->size;
}

static bool weigh_array(kjit_client *client, kjit_value *value, struct load *load) {
    struct array *wire = &value->wire.array;
    if (!array_measure(&value->array, &wire->shape, &value->size, &client->error))
        return false;
    value->wire.kind = VALUE_ARRAY;
    wire->type = value->array.type;
    wire->shaped = true;
    if (value->form == FORM_VIEW)
        return true;
    bool written = value->direction & DIRECTION_OUT;
    if (!wire->type) {
        wire->shaped = false;
        value->host.handle = NULL;
        return (is_read(value) && !written && value->size <= 4 * INLINE_MAX_BYTES) ||
               fail(&client->error, KJIT_INVALID, NULL,
                    "only a struct's bytes may be KJIT_UNTYPED; give the array a type, or KJIT_U8");
    }
    if (!host_find(client, value->array.data, value->size, &value->host))
        return false;
    if (is_staged(value))
        load->staged_bytes += (is_read(value) + written) * round_up(value->size, STAGE_ALIGNMENT);
    load->input_bytes += value->direction & DIRECTION_IN ? value->size : 0;
    load->delivers |= written && value->array.data && !value->host.handle;
    return true;
}

static bool check_job(const kjit_job *job) {
    kjit_client *client = job->client;
    if (!client_usable(client))
        return false;
    if (job->root != job)
        return fail(&client->error, KJIT_INVALID, NULL, "this is a step; use the job that owns it");
    if (job->mistake.kind)
        error_copy(&client->error, &job->mistake);
    return !job->mistake.kind;
}

/* Checks the job and each value, before anything is copied or sent. */
static bool weigh(kjit_job *job, struct load *load) {
    struct error *error = &job->client->error;
    if (!check_job(job))
        return false;
    *load = (struct load){0};
    kjit_value *value;
    DL_FOREACH (job->values, value) {
        if (value->form == FORM_UNSET)
            return fail(error, KJIT_INVALID, value->name, "\"%s\" was given no value", value->name);
        if ((value->form == FORM_ARRAY || value->form == FORM_VIEW) && !value->encoded.size &&
            !weigh_array(job->client, value, load))
            return fail_at(error, value->name);
        load->value_count += value->form != FORM_JSON;
    }
    return true;
}

/* With no stage, a large array keeps only its type and shape. Staged input and output never share
 * memory, so that the daemon may run the job again after another client's fault. */
static void route(kjit_value *value, struct host *stage, kjit_result *receiver) {
    struct array *wire = &value->wire.array;
    bool staged = is_staged(value);
    wire->source = ARRAY_ZEROS;
    wire->out = wire->from.handle = wire->into.handle = NULL;
    if (is_read(value) && (stage || !staged)) {
        wire->source = staged || value->host.handle ? ARRAY_HOST : ARRAY_BYTES;
        wire->from = value->host;
        wire->bytes = value->array.data;
        wire->byte_count = value->size;
        if (staged)
            bulk_copy(stage_take(stage, value->size, &wire->from), wire->bytes, value->size);
    }
    if (!(value->direction & DIRECTION_OUT))
        return;
    wire->into = value->host;
    if (wire->into.handle)
        return;
    const void *from = staged && stage ? stage_take(stage, value->size, &wire->into) : NULL;
    wire->out = from ? NULL : value->name;
    if (receiver && (from || value->array.data))
        request_expect(
            receiver, value->name,
            (struct delivery){.array = value->array, .size = value->size, .staged = from});
}

static void route_all(kjit_job *job, struct host *stage, kjit_result *receiver) {
    kjit_value *value;
    DL_FOREACH (job->values, value) {
        if (value->form == FORM_ARRAY)
            route(value, stage, receiver);
    }
}

static bool take_stage(kjit_client *client, kjit_result *request, const struct load *load) {
    return !load->staged_bytes || (request->stage = stage_acquire(client, load->staged_bytes));
}

/* As JSON */

static void put_array(struct bytes *out, const struct array *array) {
    bytes_put(out, "{");
    if (array->source == ARRAY_BYTES) {
        bytes_put(out, "\"base64\":\"");
        base64_put(out, array->bytes, array->byte_count);
        bytes_put(out, "\",");
    } else if (array->source == ARRAY_BUFFER) {
        bytes_put(out, "\"buffer\":");
        json_put_string(out, array->from.handle);
        bytes_printf(out, ",\"offset\":%llu,", (unsigned long long)array->from.offset);
    } else if (array->source == ARRAY_HOST) {
        array_put_host(out, array->from);
        bytes_put(out, ",");
    }
    if (array->into.handle) {
        bytes_put(out, "\"into\":{");
        array_put_host(out, array->into);
        bytes_put(out, "},");
    } else if (array->out) {
        bytes_put(out, "\"out\":");
        json_put_string(out, array->out);
        bytes_put(out, ",");
    }
    if (array->shaped)
        json_put_form(out, array->type, &array->shape);
    else
        bytes_truncate(out, out->size - 1);
    bytes_put(out, "}");
}

static void put_value(struct bytes *out, const kjit_value *value) {
    static const kjit_type holders[] = {
        [NUMBER_REAL] = KJIT_F64, [NUMBER_SIGNED] = KJIT_I64, [NUMBER_UNSIGNED] = KJIT_U64};
    const struct value *wire = &value->wire;
    char text[NUMBER_TEXT_MAX];
    if (wire->kind == VALUE_ARRAY)
        put_array(out, &wire->array);
    else if (wire->kind == VALUE_TEXT)
        json_put_string(out, wire->text);
    else if (wire->kind == VALUE_BOOL)
        bytes_put(out, wire->number.i64 ? "true" : "false");
    else
        bytes_append(out, text, number_print(holders[wire->number.kind], &wire->number.u64, text));
}

kjit_status kjit_job_call(kjit_job *job, const char *method, kjit_result **result) {
    static const char *const methods[] = {"compile", "inspect", "tune", "cache.explain", NULL};
    kjit_client *client = job->client;
    kjit_result *request = request_new(client, result);
    struct bytes params = {0};
    struct load load;
    method = method ? method : "";
    bool reads_elements = strcmp(method, "tune") == 0;
    bool ok = (names_include(methods, method) ||
               fail_unknown(&client->error, KJIT_INVALID, "method", "method", method, methods)) &&
              weigh(job, &load) && (!reads_elements || take_stage(client, request, &load));
    if (ok) {
        route_all(job, request->stage, NULL);
        ok =
            job_print(job, put_value, &params) && client_send(client, request, method, params.data);
    }
    bytes_free(&params);
    return client_return(client, request_await(client, request, ok, result));
}

kjit_status kjit_prepare(kjit_job *job) {
    kjit_client *client = job->client;
    kjit_result *result;
    return client_return(
        client, check_job(job) &&
                    (*job->prepared || (job_update_text(job) &&
                                        client_call(client, "prepare", job->text.data, &result) &&
                                        result_into_handle(client, result, "job", job->prepared))));
}

/* As a frame */

/* Adds the value's size in a frame to *bound. Most values are the same run after run. */
static bool encode(kjit_value *value, size_t *bound) {
    if (value->form == FORM_JSON || value->encoded.size) {
        *bound += value->encoded.size;
        return true;
    }
    size_t size = wire_value_bound(value->name, &value->wire);
    *bound += size;
    if (value->form == FORM_ARRAY)
        return true;
    if (!bytes_reserve(&value->encoded, size))
        return false;
    wire_put_value(&value->encoded, value->name, &value->wire);
    return true;
}

/* A NULL request makes it a notification. */
static bool put_run(kjit_job *job, const struct load *load, kjit_result *request) {
    kjit_client *client = job->client;
    struct wire_head head = {.id = request ? request->id : 0, .value_count = load->value_count};
    if (*job->prepared) {
        head.form = WIRE_PREPARED;
        head.text = job->prepared;
        head.text_size = strlen(job->prepared);
    } else if (job_update_text(job)) {
        head.form = WIRE_JOB;
        head.text = job->text.data;
        head.text_size = job->text.size;
    } else {
        return false;
    }
    route_all(job, request ? request->stage : NULL, request);

    size_t bound = 64 + head.text_size;
    kjit_value *value;
    DL_FOREACH (job->values, value) {
        if (!encode(value, &bound))
            return out_of_memory(&client->error, bound);
    }
    struct bytes *out = &client->channel.outbox;
    if (bound > UINT32_MAX || !bytes_reserve(out, bound))
        return out_of_memory(&client->error, bound);
    size_t start = frame_begin(out, WIRE_RUN);
    wire_put_head(out, &head);
    DL_FOREACH (job->values, value) {
        if (value->form == FORM_ARRAY)
            wire_put_value(out, value->name, &value->wire);
        else if (value->form != FORM_JSON)
            bytes_append(out, value->encoded.data, value->encoded.size);
    }
    frame_end(out, start);
    return true;
}

static bool send_weighed(kjit_job *job, const struct load *load, kjit_result *request) {
    if (!take_stage(job->client, request, load) || !client_usable(job->client) ||
        !put_run(job, load, request))
        return false;
    request_sent(job->client, request);
    return true;
}

/* Asks the daemon only when a shape or a setting differs from the last run's. */
static bool learn_output_forms(kjit_job *job) {
    struct bytes params = {0};
    route_all(job, NULL, NULL);
    bool ok = job_print(job, put_value, &params);
    if (ok && (!job->inspected.size || strcmp(params.data, job->inspected.data) != 0)) {
        kjit_result *result;
        cJSON_Delete(job->output_forms);
        job->output_forms = NULL;
        bytes_free(&job->inspected);
        ok = client_call(job->client, "inspect", params.data, &result) &&
             (job->output_forms = result_into_tree(job->client, result));
        if (ok) {
            job->inspected = params;
            return true;
        }
    }
    bytes_free(&params);
    return ok;
}

/* Sends a copy of the job in which the template's large outputs are set, and so staged. */
static bool send_bulk_template(kjit_job *job, struct load *load, kjit_result *request) {
    if (!learn_output_forms(job))
        return false;
    kjit_job *copy = NULL;
    const cJSON *form;
    cJSON_ArrayForEach (form, json_get(job->output_forms, "outputs")) {
        kjit_array array;
        struct shape shape;
        uint64_t size;
        if (json_get(json_get(job->tree, "args"), form->string) ||
            job_find_value(job, form->string) ||
            !array_from_json(form, &array, &job->client->error) ||
            !array_measure(&array, &shape, &size, &job->client->error) || size <= INLINE_MAX_BYTES)
            continue;
        copy = copy ? copy : job_clone(job);
        kjit_set_output(kjit_arg(copy, form->string), array);
    }
    bool ok = (!copy || weigh(copy, load)) && send_weighed(copy ? copy : job, load, request);
    kjit_job_free(copy);
    return ok;
}

static bool send_run(kjit_job *job, kjit_result *request) {
    struct load load;
    if (!weigh(job, &load))
        return false;
    if (load.input_bytes >= BULK_INPUT_BYTES && json_get(job->tree, "template") &&
        !json_get(job->tree, "steps"))
        return send_bulk_template(job, &load, request);
    return send_weighed(job, &load, request);
}

kjit_status kjit_run(kjit_job *job, kjit_result **result) {
    kjit_client *client = job->client;
    kjit_result *request = request_new(client, result);
    return client_return(client, request_await(client, request, send_run(job, request), result));
}

kjit_status kjit_submit(kjit_job *job, uint64_t tag) {
    kjit_client *client = job->client;
    kjit_result *request = request_new_submission(client, tag);
    return client_return(client, request_detach(client, request, send_run(job, request)));
}

kjit_status kjit_post(kjit_job *job) {
    kjit_client *client = job->client;
    struct load load;
    if (!weigh(job, &load))
        return client_return(client, false);
    if (load.staged_bytes || load.delivers)
        return kjit_run(job, NULL);
    client->posted = true;
    return client_return(client, put_run(job, &load, NULL) && client_flush(client));
}
