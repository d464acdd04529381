/* A flight is the one search for a spec's kernel, on behalf of all who wait for it:
 *
 *   memory -> disk -> Redis -> its turn -> the lease -> Redis again -> compile
 *                                              ^------ poll ------'
 *
 * Each tier is asked for the lookup key. If that gives a kernel that read header files, they are
 * hashed again; if they have changed, the tier is asked for the key that they give now. */
#include "server/kernels_private.h"

#include "cache/entry.h"
#include "cache/table.h"

#include <utlist.h>

/* Leases are polled less often as more are awaited, which bounds the load on Redis. */
#define POLL_MS 20
#define POLL_MS_PER_LEASE 2
/* One client's warming gets this many flights a worker past "its turn". So a job can overtake the
 * rest, and the machines of a fleet share a long list instead of one leasing it all. */
#define TURNS_PER_WORKER 2

struct waiter {
    struct kernel_fetch fetch;
    bool late; /* it came after the flight may have read a header */
    struct waiter *prev, *next;
};

struct flight {
    struct kernels *kernels;
    struct digest id;
    struct waiter *waiters;
    const struct spec *spec;
    const void *owner;
    bool patient, warming; /* all of its waiters are patient; any of them is */
    bool peeking, started;

    struct digest lookup_key, name; /* `name` is what the tier was asked for */
    enum cache_tier tier;
    struct kernel *candidate;
    bool headers_readable;

    struct lease *lease;
    bool claimed, leased_elsewhere;
    uint64_t since_ms; /* when its patience began to run */

    struct flight **list, *prev, *next; /* one of the lists in `kernels`, or NULL */
    UT_hash_handle hh;
};

static void ask(struct flight *flight, enum cache_tier tier, const struct digest *name);
static void take_turn(struct flight *flight);
static void join(struct kernels *kernels, struct waiter *waiter);

static void move_to(struct flight *flight, struct flight **list) {
    if (flight->list)
        DL_DELETE(*flight->list, flight); /* NOLINT(*.NullDereference): it is in that list */
    flight->list = list;
    if (list)
        DL_APPEND(*list, flight);
}

static struct flight *take_first(struct flight **list) {
    struct flight *flight = *list;
    DL_DELETE(*list, flight);
    flight->list = NULL;
    return flight;
}

/* Passes the flight's turn, if it has one, to its owner's next. */
static void end_turn(struct flight *flight) {
    struct kernels *kernels = flight->kernels;
    struct flight *next = NULL;
    if (flight->list == &kernels->compiling && kernels->pool)
        DL_SEARCH_SCALAR(kernels->backlog, next, owner, flight->owner);
    move_to(flight, NULL);
    if (next)
        take_turn(next);
}

/* Whether a request that came late could have had another outcome. */
static bool hangs_on_files(const struct spec *spec, const struct kernel *kernel,
                           const struct error *error) {
    if (!spec->source)
        return false;
    if (kernel)
        return kernel->dependency_count > 0;
    return error->kind == KJIT_COMPILE_FAILED || (spec->include_dirs && *spec->include_dirs);
}

static void count(struct kernels *kernels, const struct waiter *waiter, struct kernel *kernel,
                  enum cache_tier tier) {
    if (tier != TIER_MISS)
        kernels->hits[tier]++;
    if (!waiter->fetch.patient)
        kernels_count_use(kernels, kernel);
}

/* Takes over the reference to `kernel`. */
static void land(struct flight *flight, struct kernel *kernel, enum cache_tier tier,
                 const struct error *error) {
    struct kernels *kernels = flight->kernels;
    bool again = kernels->pool && hangs_on_files(flight->spec, kernel, error);
    if (!flight->peeking)
        HASH_DELETE(hh, kernels->flights, flight);
    remote_release(flight->lease);
    end_turn(flight);
    while (flight->waiters) {
        struct waiter *waiter = flight->waiters;
        DL_DELETE(flight->waiters, waiter);
        if (again && waiter->late) {
            join(kernels, waiter);
            continue;
        }
        if (kernel && !flight->peeking)
            count(kernels, waiter, kernel, tier);
        waiter->fetch.done(waiter->fetch.context, kernel ? kernel_retain(kernel) : NULL, tier,
                           error);
        tier = kernel ? TIER_MEMORY : tier;
        free(waiter);
    }
    kernel_release(kernel);
    free(flight);
    kernels_let_go(kernels);
}

static bool land_if_stopping(struct flight *flight) {
    struct error error = {0};
    if (flight->kernels->pool)
        return false;
    fail(&error, KJIT_INTERRUPTED, NULL, "the daemon is stopping");
    land(flight, NULL, TIER_MISS, &error);
    return true;
}

/* Fills the tiers that missed. Warming also fills those that were not asked, if they lack it. */
static void found(struct flight *flight, struct kernel *kernel, enum cache_tier tier) {
    struct kernels *kernels = flight->kernels;
    if (flight->peeking) {
        land(flight, kernel, tier, NULL);
        return;
    }
    kernel = resident_add(&kernels->resident, kernel);
    if (tier > TIER_DISK || (tier == TIER_MEMORY && flight->warming)) {
        kernels_hold(kernels);
        disk_store(kernels->disk, kernel, tier > TIER_DISK, kernels_let_go, kernels);
    }
    if (kernels->remote && tier == TIER_MISS) {
        remote_store(kernels->remote, kernel, flight->lease);
        flight->lease = NULL;
    } else if (kernels->remote && tier < TIER_REMOTE && flight->warming) {
        remote_offer(kernels->remote, kernel);
    }
    land(flight, kernel, tier, NULL);
}

static void on_compiled(void *context, struct kernel *kernel, const struct error *error) {
    struct flight *flight = context;
    if (kernel) {
        flight->kernels->compiles++;
        found(flight, kernel, TIER_MISS);
    } else {
        flight->kernels->compile_failures++;
        land(flight, NULL, TIER_MISS, error);
    }
}

static void compile(struct flight *flight) {
    compile_pool_submit(flight->kernels->pool, flight->spec, &flight->waiters->fetch.target,
                        flight->owner, on_compiled, flight);
}

static void on_claimed(void *context, struct lease *lease, bool taken) {
    struct flight *flight = context;
    flight->lease = lease;
    flight->leased_elsewhere = taken;
    /* The last holder may have stored the kernel since Redis was asked. */
    ask(flight, TIER_REMOTE, &flight->lookup_key);
}

static void claim(struct flight *flight) {
    flight->claimed = true;
    remote_claim(flight->kernels->remote, &flight->lookup_key, on_claimed, flight);
}

static void on_poll_timer(uv_timer_t *timer) {
    struct kernels *kernels = timer->data;
    for (kernels->last_polled = 0; kernels->polling; kernels->last_polled++)
        claim(take_first(&kernels->polling));
}

static void await_lease(struct flight *flight) {
    struct kernels *kernels = flight->kernels;
    const struct remote_config *config = remote_config(kernels->remote);
    uint64_t patience =
        flight->patient ? kernels->compile_limits->time_ms + config->lease_ms : config->wait_ms;
    if (uv_now(kernels->loop) - flight->since_ms >= patience) {
        compile(flight);
        return;
    }
    end_turn(flight);
    move_to(flight, &kernels->polling);
    if (!uv_is_active((uv_handle_t *)&kernels->poll_timer))
        uv_timer_start(&kernels->poll_timer, on_poll_timer,
                       POLL_MS + POLL_MS_PER_LEASE * kernels->last_polled, 0);
}

static void take_turn(struct flight *flight) {
    struct kernels *kernels = flight->kernels;
    move_to(flight, flight->patient ? &kernels->compiling : NULL);
    flight->since_ms = uv_now(kernels->loop);
    if (kernels->remote)
        claim(flight);
    else
        compile(flight);
}

static bool must_queue(const struct flight *flight) {
    uint64_t turns = 0;
    if (!flight->patient)
        return false;
    for (const struct flight *other = flight->kernels->compiling; other; other = other->next)
        turns += other->owner == flight->owner;
    return turns >= TURNS_PER_WORKER * max_u64(flight->kernels->compile_limits->workers, 1);
}

static void not_found(struct flight *flight) {
    struct error error = {0};
    char hex[DIGEST_HEX_SIZE];
    digest_to_hex(&flight->lookup_key, hex);
    fail(&error, KJIT_NOT_FOUND, "kernel",
         "no cached kernel has the key %s; send its source to compile it again", hex);
    land(flight, NULL, TIER_MISS, &error);
}

static void missed(struct flight *flight) {
    struct kernels *kernels = flight->kernels;
    if (land_if_stopping(flight))
        return;
    if (flight->tier < (kernels->remote ? TIER_REMOTE : TIER_DISK))
        ask(flight, flight->tier + 1, &flight->lookup_key);
    else if (flight->peeking || !flight->spec->source)
        not_found(flight);
    else if (flight->leased_elsewhere)
        await_lease(flight);
    else if (flight->claimed)
        compile(flight);
    else if (must_queue(flight))
        move_to(flight, &kernels->backlog);
    else
        take_turn(flight);
}

static void hash_headers(void *context) {
    struct flight *flight = context;
    flight->headers_readable = entry_current_key(flight->candidate, &flight->name);
}

static void on_headers_hashed(void *context) {
    struct flight *flight = context;
    if (flight->headers_readable && digest_equal(&flight->name, &flight->candidate->key)) {
        found(flight, flight->candidate, flight->tier);
        return;
    }
    kernel_release(flight->candidate);
    if (flight->headers_readable && !digest_equal(&flight->name, &flight->lookup_key))
        ask(flight, flight->tier, &flight->name);
    else
        missed(flight);
}

static void on_loaded(void *context, struct kernel *kernel) {
    struct flight *flight = context;
    if (kernel && digest_equal(&kernel->key, &flight->name)) {
        found(flight, kernel, flight->tier);
    } else if (kernel && flight->spec->source) {
        flight->candidate = kernel;
        background_run(flight->kernels->loop, hash_headers, on_headers_hashed, flight);
    } else {
        kernel_release(kernel);
        missed(flight);
    }
}

static void ask(struct flight *flight, enum cache_tier tier, const struct digest *name) {
    struct kernels *kernels = flight->kernels;
    flight->tier = tier;
    flight->name = *name;
    if (tier == TIER_MEMORY) {
        struct kernel *kernel = resident_find(&kernels->resident, name);
        on_loaded(flight, kernel ? kernel_retain(kernel) : NULL);
    } else if (tier == TIER_DISK) {
        disk_load(kernels->disk, name, on_loaded, flight);
    } else {
        remote_load(kernels->remote, name, on_loaded, flight);
    }
}

static void on_start_timer(uv_timer_t *timer) {
    struct kernels *kernels = timer->data;
    while (kernels->unstarted) {
        struct flight *flight = take_first(&kernels->unstarted);
        if (land_if_stopping(flight))
            continue;
        flight->started = true;
        const struct kernel_fetch *fetch = &flight->waiters->fetch;
        flight->lookup_key =
            kernels_lookup_key(fetch->spec, &fetch->target, &kernels->compiler->fingerprint);
        ask(flight, TIER_MEMORY, &flight->lookup_key);
    }
}

void kernels_start_flights(struct kernels *kernels) {
    if (kernels->compiler || !kernels->pool)
        uv_timer_start(&kernels->start_timer, on_start_timer, 0, 0);
}

void kernels_ground_flights(struct kernels *kernels) {
    while (kernels->backlog)
        move_to(kernels->backlog, &kernels->unstarted);
    while (kernels->polling)
        move_to(kernels->polling, &kernels->unstarted);
    kernels_start_flights(kernels);
}

static struct flight *new_flight(struct kernels *kernels, const struct kernel_fetch *fetch) {
    struct flight *flight = xcalloc(1, sizeof *flight);
    *flight = (struct flight){
        .kernels = kernels, .spec = fetch->spec, .owner = fetch->owner, .patient = fetch->patient};
    kernels_hold(kernels);
    move_to(flight, &kernels->unstarted);
    kernels_start_flights(kernels);
    return flight;
}

/* A job has joined a flight that was only warming. */
static void hurry(struct flight *flight, const void *owner) {
    flight->patient = false;
    flight->since_ms = uv_now(flight->kernels->loop);
    if (flight->list != &flight->kernels->compiling)
        flight->owner = owner;
    if (flight->list == &flight->kernels->backlog)
        take_turn(flight);
}

static void join(struct kernels *kernels, struct waiter *waiter) {
    const struct kernel_fetch *fetch = &waiter->fetch;
    /* The compiler may be unknown yet. */
    struct digest id = kernels_lookup_key(fetch->spec, &fetch->target, &(struct digest){0});
    struct flight *flight;
    HASH_FIND(hh, kernels->flights, &id, sizeof id, flight);
    if (!flight) {
        flight = new_flight(kernels, fetch);
        flight->id = id;
        HASH_ADD(hh, kernels->flights, id, sizeof id, flight);
    }
    waiter->late = flight->started;
    DL_APPEND(flight->waiters, waiter);
    flight->warming |= fetch->patient;
    if (flight->patient && !fetch->patient)
        hurry(flight, fetch->owner);
}

static struct waiter *new_waiter(const struct kernel_fetch *fetch) {
    struct waiter *waiter = xcalloc(1, sizeof *waiter);
    waiter->fetch = *fetch;
    return waiter;
}

void kernels_fetch(struct kernels *kernels, const struct kernel_fetch *fetch) {
    join(kernels, new_waiter(fetch));
}

void kernels_peek(struct kernels *kernels, const struct kernel_fetch *fetch) {
    struct flight *flight = new_flight(kernels, fetch);
    struct waiter *waiter = new_waiter(fetch);
    flight->peeking = true;
    DL_APPEND(flight->waiters, waiter);
}

size_t kernels_count_flights(const struct kernels *kernels) {
    return HASH_COUNT(kernels->flights);
}
