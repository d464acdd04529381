#include "cache/remote.h"

#include "base/log.h"
#include "cache/entry.h"

#include <inttypes.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#define MAX_UPLOAD_BYTES (64 * MIB)
#define UPLOAD_WINDOW 8              /* so that loads do not queue behind a long run of uploads */
#define MAX_BACKLOG_BYTES (32 * MIB) /* of uploads that wait for Redis to come back */

#define ENTRY "%s:entry:%s"
#define LEASE "%s:lease:%s"

struct remote {
    uv_loop_t *loop;
    struct arena arena;
    struct remote_config config;
    struct redis *redis;
    struct download *early; /* asked for before the first connection */
    struct upload *queue;
    struct lease *leases;
    uv_timer_t renewal;
    uint64_t queued, queued_bytes, uploading, uploads, rejected;
    bool stopping;
};

struct name {
    struct digest digest;
    char hex[DIGEST_HEX_SIZE];
};

static struct name name_of(const struct digest *digest) {
    struct name name = {.digest = *digest};
    digest_to_hex(digest, name.hex);
    return name;
}

/* A value is its entry and then this, which binds the entry to the name that it is under. */
static struct digest sign(const struct remote *remote, const struct digest *name, const void *entry,
                          size_t size) {
    struct digest message[2] = {*name, digest_of(entry, size)}, signature;
    if (!HMAC(EVP_sha256(), remote->config.secret, (int)strlen(remote->config.secret),
              (const unsigned char *)message, sizeof message, signature.bytes, NULL))
        abort();
    return signature;
}

struct download {
    struct remote *remote;
    struct name name;
    struct bytes value;
    struct kernel *kernel;
    kernel_loaded *done;
    void *context;
    struct download *prev, *next;
};

static void verify(void *context) {
    struct download *download = context;
    struct bytes *value = &download->value;
    if (value->size <= sizeof(struct digest))
        return;
    size_t size = value->size - sizeof(struct digest);
    struct digest expected = sign(download->remote, &download->name.digest, value->data, size);
    if (CRYPTO_memcmp(&expected, value->data + size, sizeof expected) != 0)
        return;
    bytes_truncate(value, size);
    download->kernel = entry_decode(value, &download->name.digest);
    *value = (struct bytes){0};
}

static void end_download(struct download *download) {
    download->done(download->context, download->kernel);
    bytes_free(&download->value);
    free(download);
}

static void on_verified(void *context) {
    struct download *download = context;
    if (!download->kernel && !download->remote->rejected++)
        log_warning("an entry in the remote cache failed its check, and counts as a miss; does "
                    "every machine have the same secret?");
    end_download(download);
}

static void on_value(void *context, const redisReply *reply) {
    struct download *download = context;
    if (!reply || reply->type != REDIS_REPLY_STRING) {
        end_download(download);
        return;
    }
    struct remote *remote = download->remote;
    redis_send(remote->redis, NULL, NULL, "EXPIRE " ENTRY " %u", remote->config.prefix,
               download->name.hex, (unsigned)remote->config.ttl_seconds);
    bytes_append(&download->value, reply->str, reply->len);
    background_run(remote->loop, verify, on_verified, download);
}

static void start_download(struct download *download) {
    struct remote *remote = download->remote;
    if (redis_state(remote->redis) == REDIS_STARTING)
        DL_APPEND(remote->early, download);
    else if (!redis_send(remote->redis, on_value, download, "GET " ENTRY, remote->config.prefix,
                         download->name.hex))
        end_download(download);
}

void remote_load(struct remote *remote, const struct digest *name, kernel_loaded *done,
                 void *context) {
    struct download *download = xcalloc(1, sizeof *download);
    *download = (struct download){remote, name_of(name), .done = done, .context = context};
    start_download(download);
}

/* A lease only saves work. Renewing or releasing one that has passed to another machine costs at
 * worst one more compile, so neither checks the holder, and Redis needs no scripting. */
struct lease {
    struct remote *remote;
    struct name name;
    lease_claimed *done;
    void *context;
    struct lease *prev, *next;
};

static void renew_leases(uv_timer_t *timer) {
    struct remote *remote = timer->data;
    for (struct lease *lease = remote->leases; lease; lease = lease->next)
        redis_send(remote->redis, NULL, NULL, "PEXPIRE " LEASE " %u", remote->config.prefix,
                   lease->name.hex, (unsigned)remote->config.lease_ms);
}

static void on_claim(void *context, const redisReply *reply) {
    struct lease *lease = context;
    struct remote *remote = lease->remote;
    if (!reply || reply->type != REDIS_REPLY_STATUS) {
        lease->done(lease->context, NULL, reply != NULL);
        free(lease);
        return;
    }
    uint64_t interval = remote->config.lease_ms / 3;
    if (!remote->leases)
        uv_timer_start(&remote->renewal, renew_leases, interval, interval);
    DL_APPEND(remote->leases, lease);
    lease->done(lease->context, lease, false);
}

void remote_claim(struct remote *remote, const struct digest *name, lease_claimed *done,
                  void *context) {
    struct lease *lease = xcalloc(1, sizeof *lease);
    *lease = (struct lease){remote, name_of(name), .done = done, .context = context};
    if (!redis_send(remote->redis, on_claim, lease, "SET " LEASE " 1 NX PX %u",
                    remote->config.prefix, lease->name.hex, (unsigned)remote->config.lease_ms))
        on_claim(lease, NULL);
}

void remote_release(struct lease *lease) {
    if (!lease)
        return;
    struct remote *remote = lease->remote;
    redis_send(remote->redis, NULL, NULL, "DEL " LEASE, remote->config.prefix, lease->name.hex);
    DL_DELETE(remote->leases, lease);
    if (!remote->leases)
        uv_timer_stop(&remote->renewal);
    free(lease);
}

/* A kernel under one of its names. */
struct upload {
    struct remote *remote;
    struct kernel *kernel;
    struct name name;
    struct digest signature;
    struct lease *lease;
    bool replace;
    struct upload *prev, *next;
};

static void pump(struct remote *remote);

static void free_upload(struct upload *upload) {
    remote_release(upload->lease);
    kernel_release(upload->kernel);
    free(upload);
}

static void end_upload(void *context, const redisReply *stored) {
    struct upload *upload = context;
    struct remote *remote = upload->remote;
    remote->uploads += stored != NULL;
    remote->uploading--;
    free_upload(upload);
    pump(remote);
}

static void sign_upload(void *context) {
    struct upload *upload = context;
    const struct blob *entry = &upload->kernel->encoded;
    upload->signature = sign(upload->remote, &upload->name.digest, entry->data, entry->size);
}

static void send_upload(void *context) {
    struct upload *upload = context;
    const struct remote_config *config = &upload->remote->config;
    const struct blob *entry = &upload->kernel->encoded;
    if (!redis_send(upload->remote->redis, end_upload, upload, "SET " ENTRY " %b%b EX %u",
                    config->prefix, upload->name.hex, entry->data, entry->size,
                    upload->signature.bytes, sizeof upload->signature,
                    (unsigned)config->ttl_seconds))
        end_upload(upload, NULL);
}

static void on_presence(void *context, const redisReply *present) {
    struct upload *upload = context;
    if (present && !present->integer)
        background_run(upload->remote->loop, sign_upload, send_upload, upload);
    else
        end_upload(upload, NULL);
}

static struct upload *dequeue(struct remote *remote) {
    struct upload *upload = remote->queue;
    DL_DELETE(remote->queue, upload);
    remote->queued--;
    remote->queued_bytes -= upload->kernel->encoded.size;
    return upload;
}

static void start_upload(struct remote *remote, struct upload *upload) {
    if (upload->replace) {
        background_run(remote->loop, sign_upload, send_upload, upload);
    } else if (!redis_send(remote->redis, on_presence, upload, "EXPIRE " ENTRY " %u",
                           remote->config.prefix, upload->name.hex,
                           (unsigned)remote->config.ttl_seconds)) {
        free_upload(upload);
        return;
    }
    remote->uploading++;
}

static void on_closed(uv_handle_t *renewal) {
    struct remote *remote = renewal->data;
    arena_free(&remote->arena);
    free(remote);
}

static void pump(struct remote *remote) {
    enum redis_state state = redis_state(remote->redis);
    while (remote->queue && state == REDIS_UP && remote->uploading < UPLOAD_WINDOW)
        start_upload(remote, dequeue(remote));
    while (remote->queue && state == REDIS_DOWN &&
           (remote->stopping || remote->queued_bytes > MAX_BACKLOG_BYTES))
        free_upload(dequeue(remote));
    if (remote->stopping && !remote->queue && !remote->uploading &&
        !uv_is_closing((uv_handle_t *)&remote->renewal)) {
        redis_stop(remote->redis);
        uv_close((uv_handle_t *)&remote->renewal, on_closed);
    }
}

static void enqueue(struct remote *remote, struct kernel *kernel, const struct digest *name,
                    bool replace, struct lease *lease) {
    struct upload *upload = xcalloc(1, sizeof *upload);
    *upload = (struct upload){remote, kernel_retain(kernel), name_of(name), .lease = lease,
                              .replace = replace};
    if (lease) /* other machines are waiting */
        DL_PREPEND(remote->queue, upload);
    else
        DL_APPEND(remote->queue, upload);
    remote->queued++;
    remote->queued_bytes += kernel->encoded.size;
}

static void share(struct remote *remote, struct kernel *kernel, bool replace, struct lease *lease) {
    if (kernel->encoded.size > MAX_UPLOAD_BYTES) {
        remote_release(lease);
        return;
    }
    struct digest lookup = entry_lookup_key(kernel);
    if (kernel->dependency_count)
        enqueue(remote, kernel, &kernel->key, replace, NULL);
    enqueue(remote, kernel, &lookup, replace, lease);
    pump(remote);
}

void remote_store(struct remote *remote, struct kernel *kernel, struct lease *lease) {
    share(remote, kernel, true, lease);
}

void remote_offer(struct remote *remote, struct kernel *kernel) {
    share(remote, kernel, false, NULL);
}

static void on_change(void *context) {
    struct remote *remote = context;
    while (remote->early) {
        struct download *download = remote->early;
        DL_DELETE(remote->early, download);
        start_download(download);
    }
    pump(remote);
}

struct remote *remote_start(uv_loop_t *loop, const cJSON *settings, struct error *error) {
    struct remote *remote = xcalloc(1, sizeof *remote);
    if (!remote_config_parse(settings, &remote->arena, &remote->config, error)) {
        arena_free(&remote->arena);
        free(remote);
        return NULL;
    }
    remote->loop = loop;
    uv_timer_init(loop, &remote->renewal);
    remote->renewal.data = remote;
    remote->redis = redis_start(loop, &remote->config.redis, on_change, remote);
    return remote;
}

void remote_stop(struct remote *remote) {
    remote->stopping = true;
    pump(remote);
}

const struct remote_config *remote_config(const struct remote *remote) {
    return &remote->config;
}

void remote_add_stats(const struct remote *remote, cJSON *stats) {
    cJSON_AddBoolToObject(stats, "connected", redis_state(remote->redis) == REDIS_UP);
    json_add_count(stats, "uploads", remote->uploads);
    json_add_count(stats, "uploads_pending", remote->queued + remote->uploading);
    json_add_count(stats, "rejected", remote->rejected);
    json_add_count(stats, "errors", redis_errors(remote->redis));
}
