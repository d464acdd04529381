/* Messages become requests. */
#include "server/rpc.h"

#include "cache/background.h"
#include "server/connection.h"
#include "server/methods.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

enum { PARSE_ERROR = -32700, INVALID_REQUEST = -32600, METHOD_NOT_FOUND = -32601 };

#define LARGEST_BATCH 4096
#define NODE_BYTES 80     /* of a cJSON value, which may take as few as two bytes of text */
#define PARSING_THREADS 4 /* in libuv's pool */

/* The text and what is read from it, at worst a double for every two bytes; nodes come on top. */
static uint64_t parsed_size(const struct message *message) {
    return (message->transport == FROM_RING_BINARY ? 2 : 6) * (uint64_t)message->size;
}

static bool refuse_as(struct request *request, int code, const char *field, const char *message) {
    request->code = code;
    request->notification = false;
    return fail(&request->error, KJIT_INVALID, field, "%s", message);
}

static bool parse_envelope(struct request *request, cJSON *envelope) {
    static const char *const keys[] = {"jsonrpc", "id", "method", "params", NULL};
    const cJSON *id = json_get(envelope, "id"), *params = json_get(envelope, "params");
    const char *version = json_text(envelope, "jsonrpc");
    const char *name = json_text(envelope, "method");
    bool exact_id = cJSON_IsNumber(id) && id->valuedouble < EXACT_INTEGER_LIMIT &&
                    id->valuedouble > -EXACT_INTEGER_LIMIT;
    request->envelope = envelope;
    request->id = exact_id || cJSON_IsString(id) ? id : NULL;
    request->notification = !id;
    if (!cJSON_IsObject(envelope))
        return refuse_as(request, INVALID_REQUEST, NULL,
                         "a request is an object with \"jsonrpc\", \"method\" and \"params\"");
    if (id && !request->id && !cJSON_IsNull(id))
        return refuse_as(request, INVALID_REQUEST, "id",
                         "an id is a string, or a number below 2^53");
    if (!version || strcmp(version, "2.0") != 0)
        return refuse_as(request, INVALID_REQUEST, "jsonrpc",
                         "a request needs \"jsonrpc\": \"2.0\"");
    if (!json_check_keys(envelope, keys, &request->error))
        return refuse_as(request, INVALID_REQUEST, request->error.field, request->error.message);
    if (!name)
        return refuse_as(request, INVALID_REQUEST, "method", "a request needs a \"method\"");
    if (!(request->method = method_find(name, &request->error))) {
        request->code = METHOD_NOT_FOUND;
        return false;
    }
    /* Libraries send an empty list, or null, for no parameters. */
    if (cJSON_IsObject(params))
        request->params = cJSON_DetachItemViaPointer(envelope, (cJSON *)params);
    else if (!params || cJSON_IsNull(params) || (cJSON_IsArray(params) && !params->child))
        request->params = cJSON_CreateObject();
    return request->params || fail(&request->error, KJIT_INVALID, "params",
                                   "\"params\" must be an object of named values");
}

static struct request *parse_request(cJSON *envelope, const struct job_setting *setting) {
    struct request *request = request_new();
    if (parse_envelope(request, envelope) &&
        (!request->method->keys ||
         json_check_keys(request->params, request->method->keys, &request->error)) &&
        request->method->parse)
        request->method->parse(request, setting);
    return request;
}

/* A fault that JSON's grammar allows, such as a repeated key, belongs to the request it is in. */
static struct request *parse_flawed(cJSON *root, const struct error *flaw) {
    struct request *request = request_new();
    parse_envelope(request, root);
    const char *within = text_after(flaw->field, "params.");
    fail(&request->error, flaw->kind, within ? within : flaw->field, "%s", flaw->message);
    return request;
}

#define SNIFFED_BYTES 256

/* The members before "params", which is where clients put the id and the method. */
static cJSON *sniff_envelope(const char *text, size_t size) {
    const char *params = size ? memmem(text, min_u64(size, SNIFFED_BYTES), "\"params\"", 8) : NULL;
    char *head =
        xasprintf("%.*s\"params\":{}}", params ? (int)(params - text) : 0, params ? text : "");
    cJSON *envelope = json_parse(head, strlen(head), JSON_PLAIN, &(struct error){0});
    free(head);
    return envelope;
}

/* Reads only whom to answer, of a message that is refused as a whole. */
static struct request *parse_start(enum transport transport, const char *text, size_t size,
                                   const struct error *refusal) {
    struct request *request = request_new();
    struct wire_head head = {0};
    if (transport == FROM_RING_BINARY) {
        wire_get_head(&(struct wire_reader){text, text + size}, &head, &request->error);
        request->method = &run_method;
        request->wire_id = head.id;
        request->notification = !head.id;
    } else {
        parse_envelope(request, sniff_envelope(text, size));
        /* Its id may have come later; if it had none, what follows must still be skipped. */
        request->maybe_notification = request->notification;
        request->notification = false;
        request->code = 0;
    }
    error_copy(&request->error, refusal);
    return request;
}

static struct request *parse_batch(cJSON *list, const struct job_setting *setting) {
    struct request *requests = NULL;
    struct batch *batch = xcalloc(1, sizeof *batch);
    for (; list->child; batch->unanswered++) {
        struct request *request =
            parse_request(cJSON_DetachItemViaPointer(list, list->child), setting);
        request->batch = batch;
        DL_APPEND(requests, request);
    }
    cJSON_Delete(list);
    return requests;
}

static struct request *parse_json(struct message *message, const struct job_setting *setting) {
    struct error error = {0};
    cJSON *root = json_parse_suspect(message->text, message->size, JSON_PACK_NUMBERS,
                                     &message->nodes, &error);
    bool batch = cJSON_IsArray(root) && root->child;
    if (batch && cJSON_GetArraySize(root) > LARGEST_BATCH)
        fail(&error, KJIT_LIMIT, NULL, "a batch has at most %d requests", LARGEST_BATCH);
    if (batch && !error.kind)
        return parse_batch(root, setting);
    struct request *request;
    if (!root && error.kind == KJIT_LIMIT)
        request = parse_start(message->transport, message->text, message->size, &error);
    else
        request = error.kind ? parse_flawed(root, &error) : parse_request(root, setting);
    if (!root && error.kind == KJIT_INVALID)
        request->code = PARSE_ERROR;
    request->prev = request;
    return request;
}

static bool read_binary(struct request *request, struct wire_reader reader,
                        const struct job_setting *setting) {
    struct wire_head head;
    if (!wire_get_head(&reader, &head, &request->error))
        return false;
    request->wire_id = head.id;
    request->notification = !head.id;
    request->run.room.handle = head.room;
    request->asking = head.asking;
    if (head.value_count > JOB_MAX_SLOTS)
        return fail(&request->error, KJIT_LIMIT, "vars", "a job has at most %d values",
                    JOB_MAX_SLOTS);
    request->vars = ARENA_NEW(&request->run.arena, struct named_value, head.value_count);
    for (struct named_value *var = request->vars; request->var_count < head.value_count;
         var++, request->var_count++)
        if (!wire_get_value(&reader, &var->name, &var->value, &request->error))
            return false;
    if (head.form == WIRE_PREPARED) {
        request->prepared = head.text;
        return true;
    }
    if (request->job)
        return true;
    cJSON *tree = json_parse(head.text, head.text_size, JSON_PACK_NUMBERS, &request->error);
    request->new_text = (struct blob){head.text, head.text_size};
    return tree && (request->job = job_parse(tree, setting, &request->error));
}

static struct request *parse_binary(struct message *message, const struct job_setting *setting) {
    struct request *request = request_new();
    request->method = &run_method;
    request->job = message->known;
    request->prev = request;
    /* The values point into the frame, and a run may have to be staged again after a fault. */
    const char *text = message->storage.data
                           ? message->text
                           : arena_copy(&request->run.arena, message->text, message->size);
    request->storage = message->storage;
    message->storage = (struct bytes){0};
    read_binary(request, (struct wire_reader){text, text + message->size}, setting);
    return request;
}

struct request *rpc_parse(struct message *message, const struct job_setting *setting) {
    bool binary = message->transport == FROM_RING_BINARY;
    message->nodes = binary ? 0 : message->nodes ? message->nodes : JSON_MAX_NODES;
    struct request *requests =
        binary ? parse_binary(message, setting) : parse_json(message, setting);
    for (struct request *request = requests; request; request = request->next) {
        request->transport = message->transport;
        request->large = message->size >= LARGE_BYTES;
    }
    requests->prev->charged = parsed_size(message) + message->nodes * NODE_BYTES;
    bytes_free(&message->storage);
    return requests;
}

static void accept_all(struct session *session, struct request *requests) {
    for (struct request *request = requests, *next; request; request = next) {
        next = request->next;
        if (request->job && request->new_text.size)
            job_memo_keep(&session->memo, request->new_text, request->job);
        session_accept(session, request);
    }
}

struct parsing {
    struct session *session;
    struct message message;
    struct job_setting setting;
    struct request *requests;
};

static void parse_on_thread(void *context) {
    struct parsing *parsing = context;
    parsing->requests = rpc_parse(&parsing->message, &parsing->setting);
}

static void on_parsed(void *context) {
    struct parsing *parsing = context;
    struct session *session = parsing->session;
    session->parsing = false;
    session->server->message_memory -= parsed_size(&parsing->message);
    accept_all(session, parsing->requests);
    connection_review(session->connection);
    template_set_release(parsing->setting.templates);
    free(parsing);
}

static struct job *recall_job(struct session *session, const struct message *message) {
    struct wire_head head;
    struct error error;
    error.log = NULL;
    if (message->transport != FROM_RING_BINARY || message->size > MEMO_BYTES + LARGE_BYTES ||
        !wire_get_head(&(struct wire_reader){message->text, message->text + message->size}, &head,
                       &error) ||
        head.form != WIRE_JOB)
        return NULL;
    return job_memo_recall(&session->memo, (struct blob){head.text, head.text_size},
                           session->server->config->templates);
}

void rpc_receive(struct session *session, struct message *message) {
    struct server *server = session->server;
    struct job_setting setting = {server->config->templates, server->config->include_dirs, false};
    uint64_t budget = server->config->limits.message_memory_bytes;
    if ((message->known = recall_job(session, message)) || message->size < LARGE_BYTES) {
        accept_all(session, rpc_parse(message, &setting));
    } else if (server->message_memory + parsed_size(message) > budget) {
        struct error error = {0};
        fail(&error, KJIT_LIMIT, NULL,
             "parsing %zu bytes may take %" PRIu64 ", and %" PRIu64
             " of limits.message_memory_bytes (%" PRIu64 ") are in use",
             message->size, parsed_size(message), server->message_memory, budget);
        rpc_refuse(session, message->transport, message->text, message->size, &error);
        server_free_bytes(server, &message->storage);
    } else {
        uint64_t spare = budget - server->message_memory - parsed_size(message);
        message->nodes = min_u64(spare / PARSING_THREADS / NODE_BYTES + 1, JSON_MAX_NODES);
        struct parsing *parsing = xcalloc(1, sizeof *parsing);
        *parsing = (struct parsing){.session = session, .message = *message, .setting = setting};
        template_set_retain(setting.templates);
        session->parsing = true;
        server->message_memory += parsed_size(message);
        background_run(&server->loop, parse_on_thread, on_parsed, parsing);
    }
}

void rpc_refuse(struct session *session, enum transport transport, const char *text, size_t size,
                const struct error *error) {
    struct request *request = parse_start(transport, text, size, error);
    request->transport = transport;
    session_accept(session, request);
}
