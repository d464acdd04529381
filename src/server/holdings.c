/* The tables of buffers and host memory: each session's own, and the daemon's named buffers. */
#include "server/session.h"

#include <stdlib.h>
#include <unistd.h>

static struct holding *find_in(struct holding *table, const char *handle) {
    struct holding *holding;
    HASH_FIND_STR(table, handle, holding);
    return holding;
}

struct holding *holding_find(const struct session *session, const char *handle, bool host,
                             struct error *error) {
    struct holding *holding = find_in(session->holdings, handle);
    if (!holding && session->parent)
        holding = find_in(session->parent->holdings, handle);
    if (!holding)
        holding = find_in(session->server->named_buffers, handle);
    if (holding && !holding->gpu == host)
        return holding;
    fail(error, KJIT_NOT_FOUND, host ? "host" : "buffer",
         "there is no %s \"%.127s\": it was freed, or is another connection's, or from before a "
         "restart",
         host ? "host memory" : "buffer", handle);
    return NULL;
}

bool holding_check_sound(const struct holding *buffer, const char *field, struct error *error) {
    return !buffer->tainted || fail(error, KJIT_TAINTED, field,
                                    "buffer %s may be half written, by a job that did not finish; "
                                    "overwrite all of it, or call buffer.accept",
                                    buffer->handle);
}

void holding_release(struct holding *holding) {
    if (--holding->references)
        return;
    extent_release(&holding->extent);
    for (size_t i = 0; holding->pinned && i < MAX_GPUS; i++)
        extent_release(&holding->pinned[i]);
    if (holding->pinned)
        close(holding->fd);
    free(holding->pinned);
    free(holding);
}

static struct holding **table_of(struct session *session, const struct holding *holding) {
    return holding->named ? &session->server->named_buffers : &session->holdings;
}

void holding_withdraw(struct session *session, struct holding *holding) {
    struct holding **table = table_of(session, holding);
    HASH_DEL(*table, holding);
    --*(holding->gpu ? &session->server->buffer_count : &session->host_map_count);
    holding_release(holding);
}

void holding_publish(struct session *session, struct holding *holding) {
    struct holding **table = table_of(session, holding);
    HASH_ADD_STR(*table, handle, holding);
    ++*(holding->gpu ? &session->server->buffer_count : &session->host_map_count);
    holding->references++;
}

void holdings_free_own(struct session *session) {
    struct holding *holding, *next;
    HASH_ITER (hh, session->holdings, holding, next)
        holding_withdraw(session, holding);
}

void holdings_free_named(struct server *server) {
    struct holding *holding, *next;
    HASH_ITER (hh, server->named_buffers, holding, next)
        holding_withdraw(&(struct session){.server = server}, holding);
}

bool holding_name_is_taken(const struct server *server, const char *name) {
    return find_in(server->named_buffers, name);
}
