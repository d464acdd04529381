/* The methods buffer.* and host.*. */
#include "base/json_write.h"
#include "base/system.h"
#include "server/connection.h"
#include "server/dispatch.h"
#include "server/methods.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static struct holding *named_by(struct request *request, const char *key) {
    const char *handle = NULL;
    if (!json_get_string(request->params, key, &handle, &request->error))
        return NULL;
    if (!handle)
        fail(&request->error, KJIT_INVALID, key, "%s needs \"%s\"", request->method->name, key);
    return handle
               ? holding_find(request->session, handle, strcmp(key, "host") == 0, &request->error)
               : NULL;
}

static void put_description(struct bytes *out, const struct holding *buffer) {
    bytes_put(out, "\"buffer\":");
    json_put_string(out, buffer->handle);
    bytes_put(out, ",");
    json_put_form(out, buffer->type, &buffer->shape);
    bytes_printf(out, ",\"bytes\":%" PRIu64 ",\"device\":%u", buffer->bytes, buffer->gpu->index);
}

/* A buffer call's params are its one array. */
static bool parse_array(struct request *request, const char *const *other_keys) {
    struct run *run = &request->run;
    run->operands = ARENA_NEW(&run->arena, struct operand, 1);
    run->operand_count = 1;
    run->operands->field = "";
    return value_parse(request->params, other_keys, &run->arena, &run->operands->value,
                       &request->error);
}

static struct array *array_of(const struct request *request) {
    return &request->run.operands->value.array;
}

static bool check_name(struct request *request, const char *name) {
    if (!*name || strlen(name) > LONGEST_BUFFER_NAME || text_after(name, "b:") ||
        text_after(name, "h:"))
        return fail(
            &request->error, KJIT_INVALID, "name",
            "a name has 1 to %d bytes, and does not begin with \"b:\" or \"h:\" as handles do",
            LONGEST_BUFFER_NAME);
    return !holding_name_is_taken(request->session->server, name) ||
           fail(&request->error, KJIT_INVALID, "name",
                "there is a buffer called \"%s\" already; free it, or write to it", name);
}

static void release_new_buffer(struct request *request) {
    holding_release(request->state);
}

static bool parse_create(struct request *request, const struct job_setting *setting) {
    (void)setting;
    return parse_array(request, (const char *const[]){"name", "readonly", "device", NULL});
}

/* Makes the holding, which gets its memory next and its place in a table once that is filled. */
static bool begin_create(struct request *request) {
    struct server *server = request->session->server;
    struct error *error = &request->error;
    const char *name = NULL;
    uint64_t device = MAX_GPUS;
    bool read_only = false;
    if (!json_get_string(request->params, "name", &name, error) ||
        (name && !check_name(request, name)) ||
        !json_get_bool(request->params, "readonly", &read_only, error) ||
        !json_get_u64(request->params, "device", 0, MAX_GPUS - 1, &device, error) ||
        !dispatch_bind(request, device == MAX_GPUS ? -1 : (int)device, true))
        return false;
    struct array *array = array_of(request);
    if (!array_settle(array, KJIT_UNTYPED, error))
        return fail_at(error, array->type ? "shape" : "type");
    if (server->buffer_count >= server->config->limits.buffers)
        return fail(error, KJIT_LIMIT, NULL,
                    "the daemon has its %" PRIu64 " buffers (limits.buffers); free some",
                    server->buffer_count);
    struct holding *buffer = xcalloc(1, sizeof *buffer);
    *buffer = (struct holding){.references = 1,
                               .bytes = array_size(array),
                               .gpu = request->gpu,
                               .type = array->type,
                               .shape = array->shape,
                               .named = name,
                               .read_only = read_only};
    if (name)
        snprintf(buffer->handle, sizeof buffer->handle, "%s", name);
    else
        server_new_handle(server, 'b', buffer->handle);
    request->state = buffer;
    request->release_state = release_new_buffer;
    request->barrier = true;
    return true;
}

static enum readiness advance_create(struct request *request) {
    if (!request->session->server->supervisor.known)
        return request_block(request);
    if (!request->state && !begin_create(request))
        return REFUSED;
    struct holding *buffer = request->state;
    if (request->stage < STAGE_CHECKED) {
        enum readiness readiness =
            dispatch_acquire(request, &buffer->extent, buffer->named ? &buffer->own_heap : NULL,
                             false, buffer->bytes);
        if (readiness != READY)
            return readiness;
        attachment_add(request, buffer, request->run.operands, true, 0);
        request->run.operands->into_address = buffer->extent.address;
    }
    return dispatch_fly(request);
}

static bool finish_create(struct request *request) {
    struct holding *buffer = request->state;
    if (buffer->named && !check_name(request, buffer->handle))
        return false;
    holding_publish(request->session, buffer);
    bytes_put(&request->result, "{");
    put_description(&request->result, buffer);
    bytes_put(&request->result, "}");
    return true;
}

static bool parse_read(struct request *request, const struct job_setting *setting) {
    (void)setting;
    if (!json_get(request->params, "buffer"))
        return fail(&request->error, KJIT_INVALID, "buffer", "buffer.read needs \"buffer\"");
    if (!encoding_parse(request->params, &request->base64, &request->error) ||
        !parse_array(request, (const char *const[]){"encoding", NULL}))
        return false;
    array_of(request)->out = array_of(request)->into.handle ? NULL : "";
    return true;
}

static enum readiness advance_read(struct request *request) {
    if (!request->session->server->supervisor.known)
        return request_block(request);
    return request->gpu || dispatch_bind(request, -1, true) ? dispatch_fly(request) : REFUSED;
}

static void render_read(const struct request *request, struct bytes *out) {
    run_put_array(request, request->run.placements, out);
}

static bool parse_write(struct request *request, const struct job_setting *setting) {
    (void)setting;
    const cJSON *params = request->params, *host = json_get(params, "host");
    if (!json_get(params, "data") && !json_get(params, "base64") && !host)
        return fail(&request->error, KJIT_INVALID, "data",
                    "buffer.write needs \"data\", \"base64\" or \"host\"");
    if (!host)
        return parse_array(request, (const char *const[]){"buffer", "offset", NULL});
    if (json_get(params, "data") || json_get(params, "base64") || !json_get(params, "shape"))
        return fail(&request->error, KJIT_INVALID, "host",
                    "\"host\" needs a \"shape\", and no other source");
    if (!parse_array(request, (const char *const[]){"buffer", "offset", "host", NULL}))
        return false;
    array_of(request)->source = ARRAY_HOST;
    return place_parse(host, &array_of(request)->from, &request->error) ||
           fail_within(&request->error, "host");
}

static bool begin_write(struct request *request) {
    struct error *error = &request->error;
    struct holding *buffer = named_by(request, "buffer");
    struct array *array = array_of(request), view = {0};
    uint64_t start;
    if (!buffer ||
        !json_get_u64(request->params, "offset", 0, SHAPE_MAX_COUNT, &view.from.offset, error) ||
        !array_settle(array, buffer->type, error))
        return false;
    if (buffer->read_only)
        return fail(error, KJIT_INVALID, "buffer", "the buffer is read-only");
    view.type = array->type;
    view.shaped = true;
    view.shape = array->shape;
    return buffer_view(buffer, &view, &start, error) &&
           attachment_add(request, buffer, request->run.operands, true, start) &&
           dispatch_bind(request, (int)buffer->gpu->index, true);
}

static enum readiness advance_write(struct request *request) {
    return request->gpu || begin_write(request) ? dispatch_fly(request) : REFUSED;
}

static enum readiness advance_free(struct request *request) {
    struct holding *holding = named_by(request, request->method->keys[0]);
    if (holding)
        holding_withdraw(request->session, holding);
    return holding ? READY : REFUSED;
}

static enum readiness advance_accept(struct request *request) {
    struct holding *buffer = named_by(request, "buffer");
    if (buffer)
        buffer->tainted = false;
    return buffer ? READY : REFUSED;
}

static const char *truth(bool value) {
    return value ? "true" : "false";
}

static enum readiness advance_list(struct request *request) {
    const struct holding *tables[] = {request->session->server->named_buffers,
                                      request->session->holdings};
    struct bytes *out = &request->result;
    size_t count = 0;
    bytes_put(out, "{\"buffers\":[");
    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        for (const struct holding *buffer = tables[i]; buffer; buffer = buffer->hh.next) {
            if (!buffer->gpu)
                continue;
            bytes_put(out, count++ ? ",{" : "{");
            put_description(out, buffer);
            bytes_printf(out, ",\"named\":%s,\"readonly\":%s,\"tainted\":%s}", truth(buffer->named),
                         truth(buffer->read_only), truth(buffer->tainted));
        }
    }
    bytes_put(out, "]}");
    return READY;
}

static enum readiness advance_export(struct request *request) {
    struct holding *buffer = named_by(request, "buffer");
    if (!buffer || !holding_check_sound(buffer, "buffer", &request->error))
        return REFUSED;
    if (request->transport != FROM_SOCKET || request->batch) {
        fail(&request->error, KJIT_INVALID, NULL,
             "the reply carries a descriptor, so send this call alone, on the socket");
        return REFUSED;
    }
    uint64_t slab_bytes, offset;
    struct bytes *out = &request->result;
    request->result_fd = extent_export(&buffer->extent, &slab_bytes, &offset);
    bytes_put(out, "{");
    put_description(out, buffer);
    bytes_printf(out,
                 ",\"slab_bytes\":%" PRIu64 ",\"offset\":%" PRIu64
                 ",\"readonly\":%s,\"simulated\":%s,\"uuid\":\"",
                 slab_bytes, offset, truth(buffer->read_only), truth(buffer->gpu->info.simulated));
    for (size_t i = 0; i < sizeof buffer->gpu->info.uuid; i++)
        bytes_printf(out, "%02x", buffer->gpu->info.uuid[i]);
    bytes_put(out, "\"}");
    return READY;
}

static bool check_host_memory(const struct session *session, int fd, size_t *size,
                              struct error *error) {
    const struct limits *limits = &session->server->config->limits;
    if (!memfd_check_sealed(fd, size, error))
        return false;
    if (!*size || *size % (size_t)getpagesize())
        return fail(error, KJIT_INVALID, NULL,
                    "host memory is one or more whole pages, not %zu bytes", *size);
    if (*size > limits->device.pinned_memory_bytes)
        return fail(error, KJIT_OUT_OF_MEMORY, NULL,
                    "%zu bytes is more than limits.pinned_memory_bytes, %" PRIu64, *size,
                    limits->device.pinned_memory_bytes);
    return session->host_map_count < limits->descriptors ||
           fail(error, KJIT_LIMIT, NULL,
                "a connection maps at most %" PRIu64 " pieces of host memory (limits.descriptors)",
                limits->descriptors);
}

static bool arrive_map(struct request *request) {
    struct session *session = request->session;
    int fd = connection_take_fd(session->connection, &request->error);
    size_t size;
    if (fd < 0 || !json_check_keys(request->params, KEYS(NULL), &request->error) ||
        !check_host_memory(session, fd, &size, &request->error)) {
        if (fd >= 0)
            close(fd);
        return false;
    }
    struct holding *host = xcalloc(1, sizeof *host);
    *host = (struct holding){
        .bytes = size, .fd = fd, .pinned = xcalloc(MAX_GPUS, sizeof *host->pinned)};
    server_new_handle(session->server, 'h', host->handle);
    holding_publish(session, host);
    bytes_printf(&request->result, "{\"host\":\"%s\"}", host->handle);
    return true;
}

const struct method buffer_create_method = {"buffer.create",
                                            KEYS("type", "shape", "data", "base64", "count",
                                                 "buffer", "host", "offset", "name", "readonly",
                                                 "device"),
                                            IN_ORDER,
                                            .parse = parse_create,
                                            .advance = advance_create,
                                            .landed = finish_create};
const struct method buffer_read_method = {
    "buffer.read",
    KEYS("buffer", "offset", "shape", "type", "encoding", "into"),
    IN_ORDER,
    .parse = parse_read,
    .advance = advance_read,
    .render = render_read};
const struct method buffer_write_method = {
    "buffer.write", KEYS("buffer", "offset", "shape", "type", "data", "base64", "host"), IN_ORDER,
    .parse = parse_write, .advance = advance_write};
const struct method buffer_free_method = {"buffer.free", KEYS("buffer"), AT_REST,
                                          .unskippable = true, .advance = advance_free};
const struct method buffer_accept_method = {"buffer.accept", KEYS("buffer"), AT_REST,
                                            .advance = advance_accept};
const struct method buffer_list_method = {"buffer.list", KEYS(NULL), AT_REST,
                                          .advance = advance_list};
const struct method buffer_export_method = {"buffer.export", KEYS("buffer"), AT_REST,
                                            .advance = advance_export};
const struct method host_map_method = {"host.map", .arrive = arrive_map};
const struct method host_unmap_method = {"host.unmap", KEYS("host"), AT_REST, .unskippable = true,
                                         .advance = advance_free};
