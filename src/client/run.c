/* Sends a job as a frame, with a room for its large outputs. */
#include "client/array.h"
#include "client/host.h"
#include "client/request.h"
#include "client/route.h"

#include <string.h>
#include <utlist.h>

/* With inputs of this size, it pays a submission to ask what it will return. */
#define BULK_INPUT_BYTES MIB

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

static bool put_run(kjit_job *job, const struct load *load, struct wire_head head) {
    kjit_client *client = job->client;
    head.value_count = load->value_count;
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

    size_t bound = 64 + KJIT_HANDLE_SIZE + head.text_size;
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

static bool stage_arrays(kjit_job *job, const struct load *load, kjit_result *request) {
    if (!job_take_stage(job, load, request))
        return false;
    job_route(job, request->stage, request);
    return true;
}

static bool take_room(kjit_job *job, const struct load *load, kjit_result *request, uint64_t size) {
    if (stage_give_way(job->client, &request->stage, size) && !stage_arrays(job, load, request))
        return false;
    request->room = stage_acquire(job->client, size);
    return request->room || host_was_refused(job->client);
}

static bool send_routed(kjit_job *job, const struct load *load, kjit_result *request,
                        enum wire_asking asking) {
    kjit_client *client = job->client;
    uint64_t size = asking == WIRE_ONLY_ASK ? 0 : max_u64(job->room_bytes, load->room_bytes);
    stage_release(client, &request->room);
    if (size && !take_room(job, load, request, size))
        return false;
    struct wire_head head = {.id = request->id, .asking = asking};
    if (request->room)
        head.room = stage_handle(request->room);
    else if (size) /* the ring may still do */
        head.asking = WIRE_NEVER_ASK;
    if (!client_usable(client) || !put_run(job, load, head))
        return false;
    request_sent(client, request);
    return true;
}

/* Later jobs would overtake a submission that was turned back, so it asks first or not at all. */
static enum wire_asking submission_asks(kjit_job *job, const struct load *load) {
    if (load->forms == job->room_forms)
        return WIRE_NEVER_ASK;
    job->room_bytes = job->room_forms = 0;
    if (load->input_bytes < BULK_INPUT_BYTES)
        return WIRE_NEVER_ASK;
    /* A false alarm only costs the question. */
    bool may_return = job_update_text(job) &&
                      (strstr(job->text.data, "\"template\"") || strstr(job->text.data, "\"out\""));
    return may_return ? WIRE_ONLY_ASK : WIRE_NEVER_ASK;
}

static bool send_run(kjit_job *job, kjit_result *request) {
    struct load load;
    if (!job_weigh(job, &load) || !stage_arrays(job, &load, request))
        return false;
    enum wire_asking asking = request->submitted ? submission_asks(job, &load) : WIRE_ASK_IF_SHORT;
    if (asking == WIRE_NEVER_ASK)
        return send_routed(job, &load, request, asking);
    if (!send_routed(job, &load, request, asking) || !request_wait(job->client, request))
        return false;
    job->room_bytes = request->room_bytes;
    job->room_forms = request->error ? 0 : load.forms;
    return !request->turned_back || send_routed(job, &load, request, WIRE_NEVER_ASK);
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
    if (!job_weigh(job, &load))
        return client_return(client, false);
    if (load.staged_bytes || load.room_bytes || load.delivers)
        return kjit_run(job, NULL);
    client->posted = true;
    job_route(job, NULL, NULL);
    return client_return(client,
                         put_run(job, &load, (struct wire_head){0}) && client_flush(client));
}
