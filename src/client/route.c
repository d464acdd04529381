#include "client/route.h"

#include "client/array.h"
#include "client/host.h"
#include "client/request.h"

#include <utlist.h>

static bool is_staged(const kjit_value *value) {
    return !value->host.handle && value->size > INLINE_MAX_BYTES && value->array.type &&
           value->array.data;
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
    if (written && !value->array.data && value->size >= ROOM_OUTPUT_BYTES)
        load->room_bytes += round_up(value->size, STAGE_ALIGNMENT);
    load->forms = hash_mix(load->forms, wire->type);
    for (uint32_t axis = 0; axis < wire->shape.rank; axis++)
        load->forms = hash_mix(load->forms, wire->shape.dims[axis]);
    load->input_bytes += value->direction & DIRECTION_IN ? value->size : 0;
    load->delivers |= written && value->array.data && !value->host.handle;
    return true;
}

bool job_check(const kjit_job *job) {
    kjit_client *client = job->client;
    if (!client_usable(client))
        return false;
    if (job->root != job)
        return fail(&client->error, KJIT_INVALID, NULL, "this is a step; use the job that owns it");
    if (job->mistake.kind)
        error_copy(&client->error, &job->mistake);
    return !job->mistake.kind;
}

bool job_weigh(kjit_job *job, struct load *load) {
    struct error *error = &job->client->error;
    if (!job_check(job))
        return false;
    *load = (struct load){.forms = UINT64_MAX};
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

/* Staged input and output never share memory, so that the daemon may run the job again after
 * another client's fault. */
static void route(kjit_client *client, kjit_value *value, struct host *stage,
                  kjit_result *receiver) {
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
            crew_copy(&client->crew, stage_take(stage, value->size, &wire->from), wire->bytes,
                      value->size);
    }
    if (!(value->direction & DIRECTION_OUT))
        return;
    wire->into = value->host;
    if (wire->into.handle)
        return;
    const void *from = staged && stage ? stage_take(stage, value->size, &wire->into) : NULL;
    wire->out = from ? NULL : value->name;
    if (receiver && value->array.data)
        request_expect(
            receiver, value->name,
            (struct delivery){.to = value->array.data, .size = value->size, .staged = from});
}

bool job_take_stage(kjit_job *job, const struct load *load, kjit_result *request) {
    return !load->staged_bytes || (request->stage = stage_acquire(job->client, load->staged_bytes));
}

void job_route(kjit_job *job, struct host *stage, kjit_result *receiver) {
    if (receiver)
        receiver->deliveries.size = receiver->names.size = 0;
    kjit_value *value;
    DL_FOREACH (job->values, value) {
        if (value->form == FORM_ARRAY)
            route(job->client, value, stage, receiver);
    }
}
