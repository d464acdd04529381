/* Device buffers. Their contents travel through host memory, or as base64 when they are small. */
#include "base/base64.h"
#include "base/json_write.h"
#include "client/array.h"
#include "client/host.h"
#include "client/request.h"

#include <string.h>

#define BASE64_MAX_BYTES (4 * KIB)

enum transfer { TRANSFER_CREATE, TRANSFER_WRITE, TRANSFER_READ };

static bool put_contents(kjit_client *client, kjit_result *request, enum transfer transfer,
                         const kjit_array *array, struct bytes *params) {
    struct shape shape;
    uint64_t size;
    struct place place;
    if (!array_measure(array, &shape, &size, &client->error) ||
        !host_find(client, array->data, size, &place))
        return false;
    if (!array->type)
        return fail(&client->error, KJIT_INVALID, "type", "the array needs the buffer's type");
    if (!array->data && size && transfer != TRANSFER_CREATE)
        return fail(&client->error, KJIT_INVALID, "data", "the array's data is NULL");
    json_put_form(params, array->type, &shape);
    if (transfer == TRANSFER_READ ? !size : !array->data && transfer == TRANSFER_CREATE)
        return true;

    if (!place.handle && size <= BASE64_MAX_BYTES && transfer != TRANSFER_READ) {
        bytes_put(params, ",\"base64\":\"");
        base64_put(params, array->data, size);
        bytes_put(params, "\"");
        return true;
    }
    if (!place.handle) {
        if (!(request->stage = stage_acquire(client, size)))
            return false;
        void *staged = stage_take(request->stage, size, &place);
        if (transfer == TRANSFER_READ)
            request_expect(request, "",
                           (struct delivery){.to = array->data, .size = size, .staged = staged});
        else
            crew_copy(&client->crew, staged, array->data, size);
    }
    static const char *const openings[] = {
        [TRANSFER_CREATE] = ",", [TRANSFER_WRITE] = ",\"host\":{", [TRANSFER_READ] = ",\"into\":{"};
    bytes_put(params, openings[transfer]);
    array_put_host(params, place);
    bytes_put(params, transfer == TRANSFER_CREATE ? "" : "}");
    return true;
}

/* Ends and frees `params`, an object that is open for more members. */
static bool call_with_contents(kjit_client *client, enum transfer transfer, const kjit_array *array,
                               struct bytes *params, kjit_result **result) {
    static const char *const methods[] = {[TRANSFER_CREATE] = "buffer.create",
                                          [TRANSFER_WRITE] = "buffer.write",
                                          [TRANSFER_READ] = "buffer.read"};
    kjit_result *request = request_new(client, result);
    bool ok = client_usable(client) && put_contents(client, request, transfer, array, params);
    bytes_put(params, "}");
    ok = ok && client_send(client, request, methods[transfer], params->data);
    bytes_free(params);
    return request_await(client, request, ok, result);
}

static bool check_handle(kjit_client *client, const char *buffer) {
    return (buffer && strlen(buffer) < KJIT_HANDLE_SIZE) ||
           fail(&client->error, KJIT_INVALID, "buffer",
                "a buffer's handle or name is a string of at most %d bytes", KJIT_HANDLE_SIZE - 1);
}

static bool open_params(kjit_client *client, const char *buffer, struct bytes *params) {
    if (!check_handle(client, buffer))
        return false;
    bytes_put(params, "{\"buffer\":");
    json_put_string(params, buffer);
    return true;
}

static bool open_options(kjit_client *client, const char *options, struct bytes *params) {
    static const char *const keys[] = {"name", "readonly", "device", NULL};
    cJSON *tree = json_parse(options, strlen(options), JSON_PLAIN, &client->error);
    const char *name = "";
    bool ok = tree && json_check_keys(tree, keys, &client->error) &&
              json_get_string(tree, "name", &name, &client->error) && check_handle(client, name);
    if (ok) {
        json_put_tree(params, tree);
        bytes_truncate(params, params->size - 1);
        bytes_put(params, tree->child ? "," : "");
    }
    cJSON_Delete(tree);
    return ok;
}

kjit_status kjit_buffer_create(kjit_client *client, kjit_array contents, const char *options,
                               char buffer[KJIT_HANDLE_SIZE]) {
    struct bytes params = {0};
    kjit_result *result;
    *buffer = '\0';
    return client_return(
        client, open_options(client, options ? options : "{}", &params) &&
                    call_with_contents(client, TRANSFER_CREATE, &contents, &params, &result) &&
                    result_into_handle(client, result, "buffer", buffer));
}

static kjit_status transfer_view(kjit_client *client, enum transfer transfer, const char *buffer,
                                 uint64_t offset, const kjit_array *array) {
    struct bytes params = {0};
    if (!open_params(client, buffer, &params))
        return client_return(client, false);
    bytes_printf(&params, ",\"offset\":%llu,", (unsigned long long)offset);
    return client_return(client, call_with_contents(client, transfer, array, &params, NULL));
}

kjit_status kjit_buffer_write(kjit_client *client, const char *buffer, uint64_t offset,
                              kjit_array from) {
    return transfer_view(client, TRANSFER_WRITE, buffer, offset, &from);
}

kjit_status kjit_buffer_read(kjit_client *client, const char *buffer, uint64_t offset,
                             kjit_array into) {
    return transfer_view(client, TRANSFER_READ, buffer, offset, &into);
}

static bool describe(kjit_client *client, const cJSON *list, const char *buffer,
                     kjit_array *array) {
    const cJSON *entry;
    cJSON_ArrayForEach (entry, json_get(list, "buffers")) {
        const char *handle = json_text(entry, "buffer");
        if (handle && strcmp(handle, buffer) == 0)
            return array_from_json(entry, array, &client->error);
    }
    return fail(&client->error, KJIT_NOT_FOUND, "buffer",
                "there is no buffer \"%s\"; `kjit buffer list` shows the named ones", buffer);
}

kjit_status kjit_buffer_describe(kjit_client *client, const char *buffer, kjit_array *array) {
    kjit_result *result;
    cJSON *list = NULL;
    bool ok = check_handle(client, buffer) && client_call(client, "buffer.list", "{}", &result) &&
              (list = result_into_tree(client, result)) && describe(client, list, buffer, array);
    cJSON_Delete(list);
    return client_return(client, ok);
}

kjit_status kjit_buffer_free(kjit_client *client, const char *buffer) {
    struct bytes params = {0};
    bool ok = open_params(client, buffer, &params);
    bytes_put(&params, "}");
    ok = ok && client_call(client, "buffer.free", params.data, NULL);
    bytes_free(&params);
    return client_return(client, ok);
}

void kjit_buffer_drop(kjit_client *client, const char *buffer) {
    if (buffer)
        client_drop_handle(client, "buffer.free", "buffer", buffer);
}

kjit_status kjit_buffer_export(kjit_client *client, const char *buffer, int *descriptor,
                               kjit_result **result) {
    struct bytes params = {0};
    if (result)
        *result = NULL;
    /* The call goes on the socket, where it would overtake the jobs that fill the buffer. */
    bool ok = open_params(client, buffer, &params) && kjit_sync(client) == KJIT_OK;
    bytes_put(&params, "}");
    ok = ok && client_call_with_fd(client, "buffer.export", params.data, -1, result);
    bytes_free(&params);
    *descriptor = ok ? client->received_fd : -1;
    if (ok)
        client->received_fd = -1;
    if (ok && *descriptor < 0) {
        ok = fail(&client->error, KJIT_LIMIT, NULL,
                  "the buffer's descriptor did not arrive; this process may have too many open");
        if (result) {
            kjit_result_free(*result);
            *result = NULL;
        }
    }
    return client_return(client, ok);
}
