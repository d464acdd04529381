#include "cache/remote_config.h"

#include "base/system.h"
#include "job/spec.h"

#include <errno.h>
#include <string.h>

#define MIN_SECRET_BYTES 16
#define HOUR_MS 3600000

static bool get_text(const cJSON *object, const char *key, struct arena *arena, const char **text,
                     struct error *error) {
    const cJSON *node = json_get(object, key);
    if (!node)
        return true;
    if (!cJSON_IsString(node) || !*node->valuestring)
        return fail(error, KJIT_INVALID, key, "%s must be a string that is not empty", key);
    *text = arena_strdup(arena, node->valuestring);
    return true;
}

static bool get_path(const cJSON *object, const char *key, struct arena *arena, const char **path,
                     struct error *error) {
    return get_text(object, key, arena, path, error) &&
           (!*path || **path == '/' ||
            fail(error, KJIT_INVALID, key, "%s must be an absolute path", key));
}

/* A byte-order mark and a last line break are no part of a secret, whichever editor saved it. */
static bool get_secret(const cJSON *object, const char *key, const char *file_key,
                       struct arena *arena, const char **secret, struct error *error) {
    const char *path = NULL;
    if (!get_text(object, key, arena, secret, error) ||
        !get_path(object, file_key, arena, &path, error))
        return false;
    if (!path)
        return true;
    if (*secret)
        return fail(error, KJIT_INVALID, file_key, "give %s or %s, not both", key, file_key);
    struct bytes text = {0};
    if (!file_read(path, 4 * KIB, &text)) {
        fail(error, KJIT_INVALID, file_key, "cannot read %s: %s", path, strerror(errno));
    } else if (!text.size || memchr(text.data, '\0', text.size)) {
        fail(error, KJIT_INVALID, file_key, "%s must hold a line of UTF-8 text", path);
    } else {
        while (text.size && strchr("\r\n", text.data[text.size - 1]))
            bytes_truncate(&text, text.size - 1);
        *secret = arena_strdup(arena, without_byte_order_mark(text.data));
    }
    bytes_free(&text);
    return *secret != NULL;
}

static bool read_members(const cJSON *object, struct arena *arena, struct remote_config *config,
                         struct error *error) {
    static const char *const keys[] = {"host",        "port",          "socket",   "username",
                                       "password",    "password_file", "secret",   "database",
                                       "timeout_ms",  "wait_ms",       "lease_ms", "ttl_seconds",
                                       "secret_file", "prefix",        NULL};
    struct redis_config *redis = &config->redis;
    return json_check_keys(object, keys, error) &&
           get_text(object, "host", arena, &redis->host, error) &&
           json_get_u64(object, "port", 1, UINT16_MAX, &redis->port, error) &&
           get_path(object, "socket", arena, &redis->socket, error) &&
           get_text(object, "username", arena, &redis->username, error) &&
           get_secret(object, "password", "password_file", arena, &redis->password, error) &&
           json_get_u64(object, "database", 0, INT32_MAX, &redis->database, error) &&
           json_get_u64(object, "timeout_ms", 1, HOUR_MS, &redis->timeout_ms, error) &&
           get_secret(object, "secret", "secret_file", arena, &config->secret, error) &&
           get_text(object, "prefix", arena, &config->prefix, error) &&
           json_get_u64(object, "wait_ms", 0, HOUR_MS, &config->wait_ms, error) &&
           json_get_u64(object, "lease_ms", 100, HOUR_MS, &config->lease_ms, error) &&
           json_get_u64(object, "ttl_seconds", 1, INT32_MAX, &config->ttl_seconds, error);
}

static bool check_members(const struct remote_config *config, struct error *error) {
    const struct redis_config *redis = &config->redis;
    struct sockaddr_un address;
    if (!redis->host == !redis->socket)
        return fail(error, KJIT_INVALID, "host", "give either Redis's host or its socket");
    if (redis->socket && !socket_address(redis->socket, &address, error))
        return fail_at(error, "socket");
    /* A URL may hold a password, and the host is logged. */
    const char *colon = redis->host ? strchr(redis->host, ':') : NULL;
    if (redis->host && (strpbrk(redis->host, "/@[") || (colon && !strchr(colon + 1, ':'))))
        return fail(error, KJIT_INVALID, "host",
                    "host takes a name or an address alone; port and password are separate keys");
    if (redis->username && !redis->password)
        return fail(error, KJIT_INVALID, "username", "a username needs password or password_file");
    if (!config->secret || strlen(config->secret) < MIN_SECRET_BYTES)
        return fail(error, KJIT_INVALID, "secret",
                    "entries are signed, so give secret or secret_file, of %d bytes or more and "
                    "the same on every machine; `openssl rand -hex 32` makes one",
                    MIN_SECRET_BYTES);
    return true;
}

bool remote_config_parse(const cJSON *object, struct arena *arena, struct remote_config *config,
                         struct error *error) {
    *config = (struct remote_config){.redis = {.port = 6379, .timeout_ms = 250},
                                     .prefix = "kjit",
                                     .wait_ms = 2000,
                                     .lease_ms = 10000,
                                     .ttl_seconds = (uint64_t)30 * 24 * 3600};
    if (!cJSON_IsObject(object))
        return fail(
            error, KJIT_INVALID, "remote_cache",
            "remote_cache must be an object, such as {\"host\": ..., \"secret_file\": ...}");
    return (read_members(object, arena, config, error) && check_members(config, error)) ||
           fail_within(error, "remote_cache");
}
