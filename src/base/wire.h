/* The frames on a client's ring: JSON-RPC as text, and `run` with its values in binary. */
#pragma once

#include "base/channel.h"
#include "base/value.h"

/* Sent in `ring.open`; it changes with any change to these frames or to the channel. */
#define WIRE_VERSION 2

enum wire_frame {
    WIRE_JSON = 1, /* one JSON-RPC message, either way */
    WIRE_RUN,      /* head (a job's JSON, or a prepared job's handle), then the vars */
    WIRE_RESULT,   /* head (run's result without `outputs`, or a JSON-RPC error), then outputs */
};

/* A run may offer a room: host memory for the large outputs that it has given no place. This says
 * when it would rather be turned back, unrun, and be told how much room it needs. */
enum wire_asking { WIRE_NEVER_ASK, WIRE_ASK_IF_SHORT, WIRE_ONLY_ASK };

struct wire_head {
    uint64_t id; /* 0 in a WIRE_RUN makes it a notification */
    enum { WIRE_JOB, WIRE_PREPARED, WIRE_SUCCESS, WIRE_FAILURE, WIRE_TURNED_BACK } form;
    const char *text; /* for WIRE_TURNED_BACK, a count of bytes */
    size_t text_size;
    uint32_t value_count;
    const char *room; /* a handle, or NULL */
    enum wire_asking asking;
};

void wire_put_head(struct bytes *out, const struct wire_head *head);
/* Takes every value but a list in JSON. It adds at most wire_value_bound() bytes. */
void wire_put_value(struct bytes *out, const char *name, const struct value *value);
size_t wire_value_bound(const char *name, const struct value *value);

/* What is read points into the frame's bytes. */
struct wire_reader {
    const char *next, *end;
};

bool wire_get_head(struct wire_reader *reader, struct wire_head *head, struct error *error);
bool wire_get_value(struct wire_reader *reader, const char **name, struct value *value,
                    struct error *error);
