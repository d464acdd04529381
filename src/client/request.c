#include "client/request.h"

#include "base/json_write.h"
#include "client/array.h"
#include "client/host.h"

#include <stdlib.h>
#include <string.h>
#include <utlist.h>

struct output {
    const char *name;
    kjit_array array;
    bool owned;
};

static const struct output *output_at(const kjit_result *result, size_t index) {
    return index < result->outputs.size / sizeof(struct output)
               ? (const struct output *)result->outputs.data + index
               : NULL;
}

static const struct delivery *delivery_at(const kjit_result *request, size_t index) {
    return index < request->deliveries.size / sizeof(struct delivery)
               ? (const struct delivery *)request->deliveries.data + index
               : NULL;
}

kjit_result *request_new(kjit_client *client, bool keep) {
    kjit_result *request = client->spare ? client->spare : xcalloc(1, sizeof *request);
    client->spare = NULL;
    request->id = ++client->last_id;
    request->keep = keep;
    request->submitted = request->abandoned = false;
    request->tag = 0;
    request->json = "{}";
    return request;
}

kjit_result *request_new_submission(kjit_client *client, uint64_t tag) {
    kjit_result *request = request_new(client, true);
    request->submitted = true;
    request->tag = tag;
    return request;
}

void kjit_result_free(kjit_result *result) {
    if (!result)
        return;
    const struct output *output;
    for (size_t i = 0; (output = output_at(result, i)); i++)
        if (output->owned)
            free(output->array.data);
    if (result->error)
        error_clear(result->error);
    free(result->error);
    bytes_free(&result->deliveries);
    bytes_free(&result->names);
    bytes_free(&result->reply);
    bytes_free(&result->outputs);
    free(result);
}

static void release_stages(kjit_client *client, kjit_result *request) {
    stage_release(client, &request->stage);
    stage_release(client, &request->room);
}

static void recycle(kjit_client *client, kjit_result *request) {
    release_stages(client, request);
    if (client->spare || request->error || request->reply.data) {
        kjit_result_free(request);
        return;
    }
    request->deliveries.size = request->names.size = 0;
    client->spare = request;
}

void request_expect(kjit_result *request, const char *name, struct delivery delivery) {
    delivery.name_at = request->names.size;
    bytes_append(&request->names, name, strlen(name) + 1);
    bytes_append(&request->deliveries, &delivery, sizeof delivery);
}

void request_sent(kjit_client *client, kjit_result *request) {
    request->pending = true;
    request->turned_back = false;
    request->room_bytes = 0;
    DL_APPEND(client->pending, request);
    client_flush(client); /* a lost connection fails the request itself */
}

/* Gives the request's error to the client, and the request to the caller if it wants it. */
static bool hand_over(kjit_client *client, kjit_result *request, kjit_result **result) {
    bool ok = !request->error;
    if (!ok)
        error_copy(&client->error, request->error);
    if (result)
        *result = request;
    else
        recycle(client, request);
    return ok;
}

/* It stays pending, and keeps its stage, until its reply comes. */
static void abandon(kjit_result *request) {
    request->deliveries.size = 0;
    request->keep = false;
}

bool request_wait(kjit_client *client, const kjit_result *request) {
    while (request->pending)
        if (!client_wait(client))
            return false;
    return true;
}

bool request_await(kjit_client *client, kjit_result *request, bool sent, kjit_result **result) {
    if (result)
        *result = NULL;
    return request_detach(client, request, sent && request_wait(client, request)) &&
           hand_over(client, request, request->error ? NULL : result);
}

bool request_detach(kjit_client *client, kjit_result *request, bool sent) {
    if (!sent && request->pending) {
        abandon(request);
        request->abandoned = true;
    } else if (!sent) {
        recycle(client, request);
    }
    return sent;
}

static void await_any(kjit_client *client, int timeout_ms) {
    client_exchange(client);
    if (client->finished)
        return;
    uint64_t deadline =
        timeout_ms < 0 ? NO_DEADLINE : clock_ns() + (uint64_t)timeout_ms * MILLISECONDS;
    while (timeout_ms && client->pending && !client->finished && client_progress(client, deadline))
        continue;
    if (!client->finished && !client->lost.kind)
        client_glance(client);
}

kjit_status kjit_poll(kjit_client *client, int timeout_ms, kjit_result **result) {
    if (result)
        *result = NULL;
    if (!client->finished && client_is_live(client))
        await_any(client, timeout_ms);
    kjit_result *request = client->finished;
    if (!request || client_is_inherited(client))
        return client_return(client, client_usable(client));
    DL_DELETE(client->finished, request);
    return client_return(client, hand_over(client, request, result));
}

/* Replies */

static struct error *failure_of(kjit_result *request) {
    if (!request->error)
        request->error = xcalloc(1, sizeof *request->error);
    return request->error;
}

static bool reserve(kjit_result *request, struct bytes *bytes, size_t size) {
    return bytes_reserve(bytes, size) || out_of_memory(failure_of(request), size);
}

static void add_output(kjit_result *request, struct output output) {
    bytes_append(&request->outputs, &output, sizeof output);
}

static void finish(kjit_client *client, kjit_result *request) {
    request->pending = false;
    DL_DELETE(client->pending, request);
    if (request->turned_back && !request->abandoned)
        return;
    const struct delivery *delivery;
    for (size_t i = 0; (delivery = delivery_at(request, i)); i++)
        if (delivery->staged && !request->error)
            crew_copy(&client->crew, delivery->to, delivery->staged, delivery->size);
    release_stages(client, request);
    if (request->abandoned)
        kjit_result_free(request);
    else if (request->submitted)
        DL_APPEND(client->finished, request);
}

static bool take_from_room(kjit_client *client, kjit_result *request, const char *name,
                           const struct array *array) {
    uint64_t size = array_size(array);
    const void *from = request->room ? stage_at(request->room, array->from.offset, size) : NULL;
    request->room_bytes += round_up(size, STAGE_ALIGNMENT);
    if (!from || !request->keep)
        return from;
    void *kept = bulk_alloc(size);
    if (kept) {
        crew_copy(&client->crew, kept, from, size);
        add_output(request,
                   (struct output){name, array_of(array->type, &array->shape, kept), true});
    } else {
        out_of_memory(failure_of(request), size);
    }
    return true;
}

static bool take_output(kjit_result *request, const char *name, const struct array *array) {
    const struct delivery *delivery;
    for (size_t i = 0; (delivery = delivery_at(request, i)); i++) {
        if (strcmp(request->names.data + delivery->name_at, name) != 0)
            continue;
        if (array->byte_count != delivery->size)
            return false;
        memcpy(delivery->to, array->bytes, delivery->size);
        return true;
    }
    if (request->keep)
        add_output(request, (struct output){
                                name, array_of(array->type, &array->shape, array->bytes), false});
    return true;
}

static bool take_success(kjit_client *client, kjit_result *request, const struct frame *frame) {
    struct wire_reader reader = {frame->data, frame->data + frame->size};
    if (request->keep && frame->size >= MIB) {
        request->reply = channel_take_inbox(&client->channel);
    } else if (request->keep) {
        if (!reserve(request, &request->reply, frame->size))
            return true;
        bytes_append(&request->reply, frame->data, frame->size);
        reader = (struct wire_reader){request->reply.data, request->reply.data + frame->size};
    }
    struct wire_head head;
    struct error error;
    error.log = NULL;
    if (!wire_get_head(&reader, &head, &error))
        return false;
    request->json = head.text;
    for (uint32_t i = 0; i < head.value_count; i++) {
        const char *name;
        struct value value;
        if (!wire_get_value(&reader, &name, &value, &error) || value.kind != VALUE_ARRAY ||
            !(value.array.source == ARRAY_HOST
                  ? take_from_room(client, request, name, &value.array)
                  : value.array.source == ARRAY_BYTES && take_output(request, name, &value.array)))
            return false;
    }
    return true;
}

static bool take_failure(kjit_result *request, const struct wire_head *head) {
    if (head->form == WIRE_TURNED_BACK) {
        request->room_bytes = strtoull(head->text, NULL, 10);
        request->turned_back = true;
        return true;
    }
    cJSON *object = json_parse(head->text, head->text_size, JSON_PLAIN, failure_of(request));
    if (!object)
        return false;
    json_read_error(object, request->error);
    cJSON_Delete(object);
    return true;
}

static kjit_result *find_pending(kjit_client *client, uint64_t id) {
    kjit_result *request;
    DL_SEARCH_SCALAR(client->pending, request, id, id);
    return request;
}

static void reject_reply(kjit_client *client) {
    client_lose(client, "kjitd sent a reply that this library cannot read",
                "check that their versions match, with `kjit doctor`");
}

void request_take_frame(kjit_client *client, const struct frame *frame) {
    if (frame->kind == WIRE_JSON) {
        request_take_json(client, frame->data, frame->size);
        return;
    }
    struct wire_reader reader = {frame->data, frame->data + frame->size};
    struct wire_head head;
    struct error error;
    error.log = NULL;
    kjit_result *request = frame->kind == WIRE_RESULT && wire_get_head(&reader, &head, &error)
                               ? find_pending(client, head.id)
                               : NULL;
    if (request && (head.form == WIRE_SUCCESS ? take_success(client, request, frame)
                                              : take_failure(request, &head)))
        finish(client, request);
    else
        reject_reply(client);
}

static void notify(kjit_client *client, const char *method, const cJSON *params) {
    if (!client->listener)
        return;
    struct bytes text = {0};
    if (params)
        json_put_tree(&text, params);
    client->listener(client->listener_context, method, params ? text.data : "{}");
    bytes_free(&text);
}

/* The daemon spells every success the same way, so a result of any size is kept as it came. */
static bool take_json_result(kjit_client *client, const char *text, size_t size) {
    static const char before_id[] = "{\"jsonrpc\":\"2.0\",\"id\":", after_id[] = ",\"result\":";
    const char *end = text + size;
    if (size <= strlen(before_id) || memcmp(text, before_id, strlen(before_id)) != 0)
        return false;
    uint64_t id = 0;
    for (text += strlen(before_id); text < end && *text >= '0' && *text <= '9'; text++)
        id = 10 * id + (uint64_t)(*text - '0');
    kjit_result *request = find_pending(client, id);
    if (!request || (size_t)(end - text) <= sizeof after_id || end[-1] != '}' ||
        memcmp(text, after_id, strlen(after_id)) != 0)
        return false;
    text += strlen(after_id);
    size = (size_t)(end - 1 - text);
    if (request->keep && reserve(request, &request->reply, size)) {
        bytes_append(&request->reply, text, size);
        request->json = request->reply.data;
    }
    finish(client, request);
    return true;
}

void request_take_json(kjit_client *client, const char *text, size_t size) {
    if (take_json_result(client, text, size))
        return;
    struct error error = {0};
    cJSON *message = json_parse(text, size, JSON_PLAIN, &error);
    const cJSON *id = json_get(message, "id"), *result = json_get(message, "result");
    const cJSON *failure = json_get(message, "error");
    const char *method = json_text(message, "method");
    uint64_t number = 0;
    if (cJSON_IsNumber(id))
        json_as_u64(id, 0, client->last_id, &number, &error);
    kjit_result *request = find_pending(client, number);

    if (method) {
        notify(client, method, json_get(message, "params"));
    } else if (request && failure) {
        json_read_error(failure, failure_of(request));
        finish(client, request);
    } else if (failure) { /* of `ring.open`, or of the connection as a whole */
        json_read_error(failure, &error);
        client_lose(client, "kjitd refused this connection", error.message);
    } else if (!result || number || error.kind) {
        reject_reply(client);
    }
    error_clear(&error);
    cJSON_Delete(message);
}

void request_fail_all(kjit_client *client) {
    while (client->pending) {
        error_copy(failure_of(client->pending), &client->lost);
        finish(client, client->pending);
    }
}

void request_abandon_all(kjit_client *client) {
    kjit_result *request;
    DL_FOREACH (client->pending, request) {
        abandon(request);
    }
}

void request_free_all(kjit_client *client) {
    DL_CONCAT(client->pending, client->finished);
    kjit_result *request, *next;
    DL_FOREACH_SAFE (client->pending, request, next) {
        kjit_result_free(request);
    }
    kjit_result_free(client->spare);
    client->pending = client->finished = client->spare = NULL;
}

/* Results */

uint64_t kjit_result_tag(const kjit_result *result) {
    return result->tag;
}

const char *kjit_result_json(const kjit_result *result) {
    return result->json;
}

const kjit_array *kjit_result_output(const kjit_result *result, const char *name) {
    const struct output *output;
    for (size_t i = 0; (output = output_at(result, i)); i++)
        if (strcmp(output->name, name) == 0)
            return &output->array;
    return NULL;
}

const kjit_array *kjit_result_output_at(const kjit_result *result, size_t index,
                                        const char **name) {
    const struct output *output = output_at(result, index);
    if (output && name)
        *name = output->name;
    return output ? &output->array : NULL;
}

cJSON *result_into_tree(kjit_client *client, kjit_result *result) {
    cJSON *tree = json_parse(result->json, strlen(result->json), JSON_PLAIN, &client->error);
    kjit_result_free(result);
    return tree;
}

bool result_into_handle(kjit_client *client, kjit_result *result, const char *key,
                        char handle[KJIT_HANDLE_SIZE]) {
    cJSON *tree = result_into_tree(client, result);
    const char *text = json_text(tree, key);
    bool ok = text && strlen(text) < KJIT_HANDLE_SIZE;
    if (ok)
        memcpy(handle, text, strlen(text) + 1);
    cJSON_Delete(tree);
    return ok || fail(&client->error, KJIT_INTERNAL, key, "kjitd's reply has no usable handle");
}
