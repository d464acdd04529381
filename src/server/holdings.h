/* Memory that outlives a job: buffers on a device, and host memory that a client has shared. */
#pragma once

#include "job/launch.h"
#include "supervisor/supervisor.h"

#define LONGEST_BUFFER_NAME 127

struct request;
struct server;
struct session;

/* Its table holds one reference, and each request that has bound it another. */
struct holding {
    char handle[LONGEST_BUFFER_NAME + 1];
    unsigned references;
    uint64_t bytes;
    UT_hash_handle hh;

    struct gpu *gpu; /* NULL for host memory */
    struct extent extent;
    struct heap own_heap; /* a named buffer belongs to all, so it shares a slab with none */
    kjit_type type;
    struct shape shape;
    bool named, read_only, tainted;

    int fd;
    struct extent *pinned; /* for each GPU, once a job there has used it */
};

/* One request's use of a holding. */
struct attachment {
    struct attachment *next;
    struct holding *holding;
    struct operand *operand;
    bool into;      /* the operand is copied there, and not from there */
    uint64_t start; /* in bytes */
    bool heals;     /* it overwrites the whole of a tainted buffer */
};

struct holding *holding_find(const struct session *session, const char *handle, bool host,
                             struct error *error);
bool holding_check_sound(const struct holding *buffer, const char *field, struct error *error);
void holding_release(struct holding *holding);

/* Puts it in its table, or takes it out. */
void holding_publish(struct session *session, struct holding *holding);
void holding_withdraw(struct session *session, struct holding *holding);
bool holding_name_is_taken(const struct server *server, const char *name);
void holdings_free_own(struct session *session);
void holdings_free_named(struct server *server);

/* attachments.c */

/* Gives an array that names a buffer the view's type and shape, and its start in bytes. */
bool buffer_view(const struct holding *buffer, struct array *view, uint64_t *start,
                 struct error *error);
struct attachment *attachment_add(struct request *request, struct holding *holding,
                                  struct operand *operand, bool into, uint64_t start);

/* Finds what the run's operands name. Buffers settle request->gpu, if the job has not. */
bool attachments_find(struct request *request);
/* Once request->gpu is known: gives the operands their addresses. */
bool attachments_address(struct request *request);
/* Once the arrays are settled: keeps each within its host memory. */
bool attachments_check_bounds(struct request *request);
/* Whether the memory is mapped and sound, and no job in flight is in the way. */
enum readiness attachments_ready(struct request *request);

/* For a run that may be half done: whether doing it again gives the right result. */
bool attachments_allow_retry(const struct request *request, bool only_loss_of_lane);
/* Taints what the run could write; true if there was any. */
bool attachments_taint(const struct request *request);
void attachments_heal(const struct request *request);
void attachments_release(struct request *request);
