#include "client/host.h"

#include "base/system.h"
#include "client/array.h"
#include "client/request.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <utlist.h>

/* A larger request gets a stage that lasts only as long as it does. */
#define POOL_MAX_BYTES (2 * GIB)
#define POOL_MAX_STAGES 8
#define STAGE_MIN_BYTES (256 * KIB)

/* Lies in a private page just before the shared ones. */
struct host {
    kjit_client *client;
    char *memory;
    uint64_t size;
    char handle[KJIT_HANDLE_SIZE];
    struct host *next; /* the rest is for stages */
    uint64_t taken;
    bool busy;
};

static size_t page_size(void) {
    return (size_t)sysconf(_SC_PAGESIZE);
}

static void host_destroy(struct host *host) {
    if (*host->handle) {
        client_drop_handle(host->client, "host.unmap", "host", host->handle);
        host->client->unmapping = true;
    }
    host->client->mapped_bytes -= host->size;
    munmap(host, page_size() + host->size);
}

static void stage_destroy(kjit_client *client, struct host *stage) {
    LL_DELETE(client->stages, stage);
    host_destroy(stage);
}

static struct host *smallest_idle(const kjit_client *client, uint64_t size) {
    struct host *stage, *best = NULL;
    LL_FOREACH (client->stages, stage) {
        if (!stage->busy && stage->size >= size && (!best || stage->size < best->size))
            best = stage;
    }
    return best;
}

static void drop_idle_stages(kjit_client *client) {
    for (struct host *stage; (stage = smallest_idle(client, 0));)
        stage_destroy(client, stage);
}

/* The daemon pins host memory on first use, and fails the job that finds its limit reached. Stages
 * kept only for speed must not be the cause of that. */
static bool nears_pinned_limit(kjit_client *client, uint64_t extra) {
    kjit_result *result;
    if (!client->pinned_limit && client_call(client, "info", "{}", &result)) {
        cJSON *info = result_into_tree(client, result);
        json_get_u64(json_get(info, "limits"), "pinned_memory_bytes", 0, UINT64_MAX,
                     &client->pinned_limit, &client->error);
        cJSON_Delete(info);
    }
    return client->mapped_bytes + extra > client->pinned_limit / 2;
}

bool host_was_refused(const kjit_client *client) {
    return client->error.kind == KJIT_LIMIT || client->error.kind == KJIT_OUT_OF_MEMORY;
}

static bool share(struct host *host, int fd) {
    kjit_client *client = host->client;
    kjit_result *result;
    while (!client_call_with_fd(client, "host.map", "{}", fd, &result)) {
        if (!host_was_refused(client))
            return false;
        drop_idle_stages(client);
        /* The call goes on the socket, so it can overtake a `host.unmap` that makes room. */
        if (!client->unmapping || kjit_sync(client) != KJIT_OK)
            return false;
    }
    return result_into_handle(client, result, "host", host->handle);
}

static struct host *host_create(kjit_client *client, uint64_t size) {
    const int access = PROT_READ | PROT_WRITE;
    size_t page = page_size();
    size = round_up(max_u64(min_u64(size, INT64_MAX), 1), page);
    struct host *host = mmap(NULL, page + size, access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (host == MAP_FAILED) {
        out_of_memory(&client->error, size);
        return NULL;
    }
    *host = (struct host){.client = client, .memory = (char *)host + page, .size = size};
    client->mapped_bytes += size;
    int fd = memfd_create_sealed("kjit-host", size, &client->error);
    bool ok = fd >= 0;
    if (ok && mmap(host->memory, size, access, MAP_SHARED | MAP_FIXED, fd, 0) == MAP_FAILED)
        ok = out_of_memory(&client->error, size);
    ok = ok && share(host, fd);
    if (fd >= 0)
        close(fd);
    if (ok)
        return host;
    host_destroy(host);
    return NULL;
}

/* The caller's own */

static struct host **hosts_of(const kjit_client *client) {
    return (struct host **)client->hosts.data;
}

static size_t count_starting_by(const kjit_client *client, const void *address) {
    size_t low = 0, high = client->hosts.size / sizeof(struct host *);
    while (low < high) {
        size_t middle = (low + high) / 2;
        if ((uintptr_t)hosts_of(client)[middle]->memory <= (uintptr_t)address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static size_t bytes_from(const kjit_client *client, size_t index) {
    return client->hosts.size - index * sizeof(struct host *);
}

bool host_find(kjit_client *client, const void *data, uint64_t size, struct place *place) {
    size_t count = count_starting_by(client, data);
    const struct host *host = count ? hosts_of(client)[count - 1] : NULL;
    uint64_t offset = host ? (uintptr_t)data - (uintptr_t)host->memory : 0;
    *place = (struct place){0};
    if (!host || offset >= host->size || !size)
        return true;
    if (size > host->size - offset)
        return fail(&client->error, KJIT_INVALID, NULL,
                    "the array takes %llu bytes, but its host memory ends after %llu",
                    (unsigned long long)size, (unsigned long long)(host->size - offset));
    *place = (struct place){host->handle, offset};
    return true;
}

void *kjit_host_alloc(kjit_client *client, size_t size) {
    if (client->stages && nears_pinned_limit(client, size))
        drop_idle_stages(client);
    struct host *host = client_usable(client) ? host_create(client, size) : NULL;
    if (client_return(client, host) != KJIT_OK || !host)
        return NULL;
    size_t index = count_starting_by(client, host->memory), moved = bytes_from(client, index);
    bytes_extend(&client->hosts, sizeof(struct host *));
    memmove(hosts_of(client) + index + 1, hosts_of(client) + index, moved);
    hosts_of(client)[index] = host;
    client_retain(client);
    return host->memory;
}

void kjit_host_free(void *memory) {
    if (!memory)
        return;
    struct host *host = (struct host *)((char *)memory - page_size());
    kjit_client *client = host->client;
    size_t after = count_starting_by(client, memory);
    memmove(hosts_of(client) + after - 1, hosts_of(client) + after, bytes_from(client, after));
    client->hosts.size -= sizeof(struct host *);
    host_destroy(host);
    client_release(client);
}

/* Stages */

static bool pool_has_room(const kjit_client *client, uint64_t size) {
    size_t count = 0;
    const struct host *stage;
    LL_FOREACH (client->stages, stage) {
        size += stage->size;
        count++;
    }
    return !count || (count < POOL_MAX_STAGES && size <= POOL_MAX_BYTES);
}

/* Sizes come in steps of at most a quarter, so that a slowly growing job seldom needs a new one. */
static uint64_t stage_size_for(uint64_t size) {
    uint64_t step = STAGE_MIN_BYTES;
    while (step * 8 <= size && size <= POOL_MAX_BYTES)
        step *= 2;
    return round_up(size, step);
}

struct host *stage_acquire(kjit_client *client, uint64_t size) {
    bool refused = false;
    struct host *stage;
    for (client_exchange(client); !(stage = smallest_idle(client, size));) {
        if (!client_usable(client))
            return NULL;
        drop_idle_stages(client); /* the new one will serve in their place */
        bool crowded = client->stages && (refused || !pool_has_room(client, stage_size_for(size)) ||
                                          nears_pinned_limit(client, stage_size_for(size)));
        if (smallest_idle(client, 0)) /* asking for the limit has let a reply in */
            continue;
        if (crowded && client->pending) {
            if (!client_wait(client))
                return NULL;
            continue;
        }
        if ((stage = host_create(client, stage_size_for(size)))) {
            LL_PREPEND(client->stages, stage);
            break;
        }
        if (refused || !client->stages || !host_was_refused(client))
            return NULL;
        refused = true;
    }
    stage->busy = true;
    stage->taken = 0;
    return stage;
}

void *stage_take(struct host *stage, uint64_t size, struct place *place) {
    *place = (struct place){stage->handle, stage->taken};
    stage->taken += round_up(size, STAGE_ALIGNMENT);
    return stage->memory + place->offset;
}

const char *stage_handle(const struct host *stage) {
    return stage->handle;
}

const void *stage_at(const struct host *stage, uint64_t offset, uint64_t size) {
    return offset <= stage->size && size <= stage->size - offset ? stage->memory + offset : NULL;
}

void stage_release(kjit_client *client, struct host **stage) {
    if (!*stage)
        return;
    (*stage)->busy = false;
    if ((*stage)->size > POOL_MAX_BYTES)
        stage_destroy(client, *stage);
    *stage = NULL;
}

bool stage_give_way(kjit_client *client, struct host **stage, uint64_t size) {
    if (!*stage || (*stage)->size <= stage_size_for((*stage)->taken) ||
        smallest_idle(client, size) || !nears_pinned_limit(client, size))
        return false;
    stage_release(client, stage);
    drop_idle_stages(client);
    return true;
}

void stage_free_all(kjit_client *client) {
    while (client->stages)
        stage_destroy(client, client->stages);
}
