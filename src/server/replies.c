/* Requests become replies: lines, frames or parts of a batch. */
#include "base/json_write.h"
#include "server/connection.h"
#include "server/methods.h"
#include "server/rpc.h"

#include <inttypes.h>
#include <stdlib.h>

static void put_error(struct bytes *out, const struct request *request) {
    json_put_error(out, request->code ? request->code : error_kind_code(request->error.kind),
                   &request->error);
}

static void put_binary_output(struct bytes *out, const struct run *run,
                              const struct placement *placement) {
    const struct array *array = &placement->operand->value.array;
    struct value output = {VALUE_ARRAY, .array = {ARRAY_BYTES, array->type, true, array->shape,
                                                  .byte_count = placement->size}};
    if (placement->name_in_room) {
        output.array.source = ARRAY_HOST;
        output.array.from = array->into;
        wire_put_value(out, placement->name_in_room, &output);
    } else if (array->out) {
        output.array.bytes = run->staging + placement->staging_offset;
        wire_put_value(out, array->out, &output);
    }
}

static void render_binary(const struct request *request, struct bytes *out) {
    struct bytes text = {0};
    struct wire_head head = {.id = request->wire_id};
    if (request->error.kind) {
        head.form = WIRE_FAILURE;
        put_error(&text, request);
    } else if (request->turned_back) {
        head.form = WIRE_TURNED_BACK;
        bytes_put_u64(&text, request->run.room.wanted);
    } else {
        head.form = WIRE_SUCCESS;
        head.value_count = (uint32_t)request->run.output_count;
        bytes_put(&text, "{");
        run_put_details(request, &text);
    }
    head.text = text.data;
    head.text_size = text.size;
    size_t start = frame_begin(out, WIRE_RESULT);
    wire_put_head(out, &head);
    for (const struct placement *placement = request->run.placements; placement && head.value_count;
         placement = placement->next)
        put_binary_output(out, &request->run, placement);
    frame_end(out, start);
    bytes_free(&text);
}

static size_t begin_message(struct bytes *out, enum transport transport) {
    return transport == FROM_RING ? frame_begin(out, WIRE_JSON) : 0;
}

static void end_message(struct bytes *out, enum transport transport, size_t start) {
    if (transport == FROM_RING)
        frame_end(out, start);
    else
        bytes_put(out, "\n");
}

void rpc_render(const struct request *request, struct bytes *out) {
    if (request->transport == FROM_RING_BINARY) {
        render_binary(request, out);
        return;
    }
    size_t start = request->batch ? 0 : begin_message(out, request->transport);
    bytes_put(out, "{\"jsonrpc\":\"2.0\",\"id\":");
    json_put_tree(out, request->id);
    bytes_put(out, request->error.kind ? ",\"error\":" : ",\"result\":");
    if (request->error.kind)
        put_error(out, request);
    else if (request->method->render)
        request->method->render(request, out);
    else
        bytes_put(out, request->result.size ? request->result.data : "{}");
    bytes_put(out, "}");
    if (!request->batch)
        end_message(out, request->transport, start);
}

static void reply_in_batch(struct request *request, const struct bytes *reply) {
    struct batch *batch = request->batch;
    struct server *server = request->session->server;
    server->message_memory -= batch->replies.size;
    if (reply->size) {
        if (!batch->replies.size)
            begin_message(&batch->replies, request->transport);
        bytes_put(&batch->replies, batch->answered++ ? "," : "[");
        bytes_append(&batch->replies, reply->data, reply->size);
    }
    if (--batch->unanswered) {
        server->message_memory += batch->replies.size;
        return;
    }
    if (batch->answered) {
        bytes_put(&batch->replies, "]");
        end_message(&batch->replies, request->transport, 0);
        connection_send(request->session->connection, request->transport != FROM_SOCKET,
                        &batch->replies, -1);
    }
    bytes_free(&batch->replies);
    free(batch);
}

void rpc_reply(struct request *request) {
    struct server *server = request->session->server;
    struct bytes *reply = request->rendered ? &request->result : &server->reply;
    if (request->turned_back && !request->error.kind)
        request->session->unreported_tier = request->tier;
    else if (request->method == &run_method)
        stats_count_job(request);
    if (request->error.kind)
        log_debug("client %" PRIu64 " got %s", request->session->id,
                  error_kind_name(request->error.kind));
    if (request->transport == FROM_WITHIN) {
        request->answer(request);
        return;
    }
    if (!request->notification && !request->rendered)
        rpc_render(request, reply);
    if (request->batch)
        reply_in_batch(request, reply);
    else if (reply->size)
        connection_send(request->session->connection, request->transport != FROM_SOCKET, reply,
                        request->error.kind ? -1 : request->result_fd);
    bytes_truncate(&server->reply, 0);
}

void rpc_notify(const struct request *request, const char *method, const char *params) {
    struct bytes message = {0};
    size_t start = begin_message(&message, request->transport);
    bytes_printf(&message, "{\"jsonrpc\":\"2.0\",\"method\":\"%s\",\"params\":%s}", method, params);
    end_message(&message, request->transport, start);
    connection_send(request->session->connection, request->transport != FROM_SOCKET, &message, -1);
    bytes_free(&message);
}
