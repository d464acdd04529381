/* One connection to the daemon, and the requests that are in flight on it. */
#pragma once

#include "base/crew.h"
#include "base/spin.h"
#include "base/wire.h"

#define NO_DEADLINE UINT64_MAX

struct kjit_client {
    struct channel channel;
    struct spin spin;
    int socket;
    int received_fd;      /* the last descriptor that came with a line */
    int event_set, event; /* kjit_descriptor(), and the eventfd in it; or -1 */
    struct bytes line;    /* what has come of the socket's next line */
    uint64_t socket_read_at;

    unsigned fork_count;
    bool awaiting_line; /* the ring will not bring the answer, so polling it is no use */
    bool event_raised;
    bool posted;    /* since the last kjit_sync() */
    bool unmapping; /* the daemon may still be counting host memory that was freed */

    uint64_t last_id;
    kjit_result *pending, *finished;
    kjit_result *spare; /* the next request, so that a run need not allocate */
    kjit_listener *listener;
    void *listener_context;
    kjit_watcher *give_up;
    void *give_up_context;

    struct bytes hosts; /* of struct host *, by address: those from kjit_host_alloc() */
    struct host *stages;
    struct crew crew;
    uint64_t mapped_bytes, pinned_limit; /* the limit is the daemon's, or 0 until asked for */

    size_t references; /* the caller's, and one for each job and allocation */
    struct error error;
    struct error lost; /* why the connection ended, if it has */
    kjit_error public_error;
};

kjit_client *client_retain(kjit_client *client);
void client_release(kjit_client *client);

/* False, with the reason as the client's error, once nothing can be sent. */
bool client_usable(kjit_client *client);
bool client_is_live(const kjit_client *client);      /* the same, with no error */
bool client_is_inherited(const kjit_client *client); /* by this process, through a fork */
void client_lose(kjit_client *client, const char *reason, const char *detail);

/* Every public call that may have used the connection returns through this. */
kjit_status client_return(kjit_client *client, bool ok);

/* Sends and receives what it can without waiting. True if anything moved. */
bool client_exchange(kjit_client *client);
/* Waits until anything moves, or the connection is lost. False at the deadline. */
bool client_progress(kjit_client *client, uint64_t deadline);
/* The same with no deadline. False, with the client's error set, if the caller gives up. */
bool client_wait(kjit_client *client);
/* Waits until the outbox is in the ring. */
bool client_flush(kjit_client *client);
/* Notices bells and the daemon's end, for a caller who will not wait. */
void client_glance(kjit_client *client);

/* `params` is the text of an object. */
bool client_send(kjit_client *client, kjit_result *request, const char *method, const char *params);
bool client_call(kjit_client *client, const char *method, const char *params, kjit_result **result);
/* The same on the socket, which can carry a descriptor; `fd` may be -1. */
bool client_call_with_fd(kjit_client *client, const char *method, const char *params, int fd,
                         kjit_result **result);
/* Has the daemon forget a handle. It never waits, and does nothing once the connection is over. */
void client_drop_handle(kjit_client *client, const char *method, const char *key,
                        const char *handle);
