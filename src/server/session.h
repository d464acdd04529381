/* One client's state and its requests, whichever transport brought them. */
#pragma once

#include "base/wire.h"
#include "job/memo.h"
#include "job/run.h"
#include "server/holdings.h"
#include "server/server.h"

struct request;

/* A row of the table of methods. Each hook may be NULL. */
struct method {
    const char *name;
    const char *const *keys; /* NULL leaves the params to `parse` */
    enum {
        AT_ONCE,  /* beside the connection's jobs */
        IN_ORDER, /* it flies, after the jobs before it have been sent to the device */
        AT_REST,  /* after they have finished */
    } order;
    bool unskippable; /* it cleans up, so it runs even after a failed notification */

    /* May run on another thread, and so touches only the request. */
    bool (*parse)(struct request *request, const struct job_setting *setting);
    /* On arrival, even behind other requests. */
    bool (*arrive)(struct request *request);
    /* Called until it is READY or REFUSED. READY with a flight in the air ends when that lands. */
    enum readiness (*advance)(struct request *request);
    bool (*landed)(struct request *request);
    /* Writes the result, when that is not in request->result. May run on another thread. */
    void (*render)(const struct request *request, struct bytes *out);
};

enum transport { FROM_SOCKET, FROM_RING, FROM_RING_BINARY, FROM_WITHIN };

/* Where a run has got to: see dispatch.c. */
enum stage { STAGE_NEW, STAGE_STEPS_SOUGHT, STAGE_LAUNCHES_SOUGHT, STAGE_CHECKED };

struct request {
    struct request *prev, *next;
    struct session *session;
    const struct method *method;
    struct waiter waiter; /* for one that is AT_ONCE */
    unsigned busy;        /* fetches and thread work that will wake it */

    enum transport transport;
    bool notification, maybe_notification, large;
    const cJSON *id;
    uint64_t wire_id;
    struct batch *batch;
    /* For FROM_WITHIN: called with the finished request, which it may take things from. */
    void (*answer)(struct request *request);
    void *context;

    cJSON *envelope, *params;
    struct bytes storage; /* of a binary message */
    uint64_t arrived_at, charged;

    struct job *job;
    struct blob new_text; /* of a binary message's job, if it had to be parsed */
    const char *prepared; /* a handle in place of a job */
    struct named_value *vars;
    size_t var_count;
    enum wire_asking asking;
    bool base64, warming, turned_back;

    enum stage stage;
    enum cache_tier tier;
    struct gpu *gpu;
    struct run run;
    struct attachment *attachments, *room;
    struct gpu_module **modules; /* one for each launch */
    struct extent staging, scratch;
    uint64_t reply_bytes;
    bool reply_charged, staged;
    bool dispatched, flying; /* it is in the session's `flying`; and it has not landed */
    bool barrier;            /* later requests wait for its reply */
    struct flight flight;
    unsigned attempts;
    bool suspect;
    const double *step_us;
    struct blob printed;
    bool printed_more;

    void *state; /* the method's own, in the run's arena */
    void (*release_state)(struct request *request);
    struct bytes result;
    int result_fd, code; /* `code` replaces the error kind's own, if not 0 */
    bool rendered;
    uv_work_t work;
    struct error error;
};

struct prepared {
    char handle[HANDLE_SIZE];
    struct job *job;
    uint64_t charged;
    UT_hash_handle hh;
};

/* A session's share of one GPU. */
struct seat {
    struct lane lane;
    struct heap device_heap, host_heap;
    struct extent clean_area;
    bool clean; /* the area is known to hold zeros */
};

struct session {
    struct session *prev, *next;
    struct server *server;
    struct connection *connection; /* NULL for the daemon's own */
    const struct session *parent;  /* whose buffers and host memory it may use too */
    struct session *child;         /* that works for it now, and is abandoned with it */
    uint64_t id;
    int pid;
    struct waiter waiter;

    struct request *waiting, *flying; /* in order; all of `flying` came before `waiting` */
    uint64_t requests, charged, flying_bytes, flying_reply_bytes;
    bool parsing, input_ended, abandoned, awaits_reader;
    struct error failure; /* of a notification, for the next request with an id */

    struct seat *seats[MAX_GPUS];
    struct holding *holdings;
    uint64_t host_map_count;
    struct prepared *prepared;
    struct job_memo memo;
    enum cache_tier unreported_tier; /* of a run that was turned back, for when it comes again */

    uint64_t jobs, faults;
    unsigned strikes;
    uint64_t last_strike_at;
    uv_timer_t backoff;
};

struct session *session_open(struct server *server, struct connection *connection);
/* It closes once its requests are answered. If the client is `gone`, they may be dropped. */
void session_end_input(struct session *session, bool gone);
bool session_has_room(const struct session *session);

struct request *request_new(void);
/* Frees a request that no session has taken, or has done with. Thread-safe. */
void request_free_memory(void *garbage);
/* Takes over a parsed request, or one with its error set. */
void session_accept(struct session *session, struct request *request);
/* Sends the daemon's own request, and takes over `params`. */
void session_call(struct session *session, const struct method *method, cJSON *params,
                  void (*answer)(struct request *), void *context);

/* To return from `advance`, when only news of the GPUs or the compiler will help. */
enum readiness request_block(struct request *request);
/* Ends one of the things that made it busy. */
void request_wake(struct request *request);
/* Runs `work` on the thread pool, then wakes the request. Returns WAITING. */
enum readiness request_offload(struct request *request, uv_work_cb work);
/* Counts memory against the daemon's budget; only a large amount can be refused. */
bool request_charge(struct request *request, uint64_t bytes);
/* Takes over `result`. Returns READY. */
enum readiness request_answer(struct request *request, cJSON *result);

/* Moves a flight's request, and those after it, back to wait their turn. */
void session_recall(struct request *request);
