/* JSON-RPC 2.0 and the ring's binary `run`: messages become requests, and requests replies. */
#pragma once

#include "base/wire.h"
#include "server/session.h"

struct message {
    enum transport transport;
    const char *text; /* followed by a NUL or a newline */
    size_t size;
    struct bytes storage; /* holds the text of a large message, and is taken over */
    struct job *known;    /* the job that a binary one describes, if it has been parsed before */
    size_t nodes; /* the most JSON values that there is memory for, or 0 for the usual limit */
};

struct batch {
    size_t unanswered, answered;
    struct bytes replies;
};

void rpc_receive(struct session *session, struct message *message);

/* Parses a message into a list of requests, with errors set in the bad ones. Thread-safe. */
struct request *rpc_parse(struct message *message, const struct job_setting *setting);

/* Answers a message that will not be parsed, of which `text` is the start. */
void rpc_refuse(struct session *session, enum transport transport, const char *text, size_t size,
                const struct error *error);

/* replies.c */

/* Writes the whole reply of a request, as a line, a frame or a part of a batch. Thread-safe. */
void rpc_render(const struct request *request, struct bytes *out);
void rpc_reply(struct request *request);

/* A notification to the client whose request this is. */
void rpc_notify(const struct request *request, const char *method, const char *params);
