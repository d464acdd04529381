/* The `remote_cache` object of the configuration. */
#pragma once

#include "base/json.h"
#include "cache/redis.h"

struct remote_config {
    struct redis_config redis;
    const char *secret, *prefix;
    uint64_t wait_ms, lease_ms, ttl_seconds;
};

/* Reads the secrets' files too. Strings are copied to `arena`. No error quotes a secret. */
bool remote_config_parse(const cJSON *object, struct arena *arena, struct remote_config *config,
                         struct error *error);
