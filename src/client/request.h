/* A request from its sending to its reply. The caller gets the same object as the result. */
#pragma once

#include "client/client.h"

/* `keep` is false when nobody will look at the result. */
kjit_result *request_new(kjit_client *client, bool keep);
kjit_result *request_new_submission(kjit_client *client, uint64_t tag);

/* An output that is to be copied somewhere when the reply comes. */
struct delivery {
    void *to;
    uint64_t size;
    const void *staged; /* NULL if it comes in the reply */
    size_t name_at;     /* in the request's `names` */
};

struct kjit_result {
    kjit_result *prev, *next;
    uint64_t id, tag;
    bool keep, submitted, abandoned, pending;
    bool turned_back; /* it has not run, and needs a room of `room_bytes` */
    struct host *stage, *room;
    uint64_t room_bytes;
    struct bytes deliveries, names;
    struct error *error;
    struct bytes reply; /* holds `json`, and the outputs that came with it */
    const char *json;
    struct bytes outputs;
};

void request_expect(kjit_result *request, const char *name, struct delivery delivery);
void request_sent(kjit_client *client, kjit_result *request);

/* False if the caller gives up. */
bool request_wait(kjit_client *client, const kjit_result *request);

/* Each takes the request over, whether it was `sent` or failed before that. */
bool request_await(kjit_client *client, kjit_result *request, bool sent, kjit_result **result);
bool request_detach(kjit_client *client, kjit_result *request, bool sent);

void request_take_frame(kjit_client *client, const struct frame *frame);
void request_take_json(kjit_client *client, const char *text, size_t size);

void request_fail_all(kjit_client *client);
void request_abandon_all(kjit_client *client); /* no output is written after this */
void request_free_all(kjit_client *client);

/* Each frees the result. The first may return NULL, with the client's error set. */
cJSON *result_into_tree(kjit_client *client, kjit_result *result);
bool result_into_handle(kjit_client *client, kjit_result *result, const char *key,
                        char handle[KJIT_HANDLE_SIZE]);
