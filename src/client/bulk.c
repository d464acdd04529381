#include "client/bulk.h"

#include "base/spin.h"

#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static uint64_t knob(const char *name, uint64_t standard) {
    const char *v = getenv(name);
    return v ? strtoull(v, NULL, 10) : standard;
}
static uint64_t PIECE_BYTES, BYTES_PER_THREAD, MOST;
__attribute__((constructor)) static void knobs(void) {
    PIECE_BYTES = knob("X_PIECE", 128) * KIB;
    BYTES_PER_THREAD = knob("X_PER", 512) * KIB;
    MOST = knob("X_MOST", MOST_HELPERS);
}
#define MOST_PIECES 64

static size_t piece_size(size_t size) {
    return round_up(max_u64(size / MOST_PIECES, 1), PIECE_BYTES);
}

/* The crew's copy cannot end while a piece is claimed, so its fields are read only then. */
static bool copy_pieces(struct crew *crew) {
    bool any = false;
    for (size_t left = crew->unclaimed; left;) {
        if (!atomic_compare_exchange_weak(&crew->unclaimed, &left, left - 1))
            continue;
        size_t piece = piece_size(crew->size), start = --left * piece;
        memcpy(crew->to + start, crew->from + start, min_u64(piece, crew->size - start));
        crew->uncopied--;
        any = true;
    }
    return any;
}

static void *help(void *context) {
    struct crew *crew = context;
    struct spin spin;
    spin_init(&spin);
    for (uint64_t last_work = clock_ns();;) {
        uint32_t calls = crew->calls;
        if (crew->dismissed)
            return NULL;
        if (copy_pieces(crew))
            last_work = clock_ns();
        else if (!spin_again(&spin, clock_ns() - last_work, false))
            syscall(SYS_futex, &crew->calls, FUTEX_WAIT_PRIVATE, calls, NULL);
    }
}

static void call_helpers(struct crew *crew, size_t count) {
    crew->calls++;
    syscall(SYS_futex, &crew->calls, FUTEX_WAKE_PRIVATE, count);
}

/* Leaves a quarter of the cores to the daemon, whose own threads are polling meanwhile. */
static size_t helpers_for(size_t size) {
    cpu_set_t cores;
    if (size < 2 * BYTES_PER_THREAD || sched_getaffinity(0, sizeof cores, &cores) != 0)
        return 0;
    size_t count = (size_t)CPU_COUNT(&cores);
    return min_u64(min_u64(count - count / 4, size / BYTES_PER_THREAD) - 1, MOST);
}

static void hire(struct crew *crew, size_t count) {
    sigset_t all, saved;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &saved);
    while (crew->helper_count < count &&
           pthread_create(&crew->helpers[crew->helper_count], NULL, help, crew) == 0)
        crew->helper_count++;
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
}

void bulk_copy(struct crew *crew, void *to, const void *from, size_t size) {
    size_t helpers = helpers_for(size);
    if (!helpers) {
        memcpy(to, from, size);
        return;
    }
    crew->to = to;
    crew->from = from;
    crew->size = size;
    crew->uncopied = divide_up(size, piece_size(size));
    crew->unclaimed = crew->uncopied;
    call_helpers(crew, helpers);
    if (crew->helper_count < helpers)
        hire(crew, helpers);
    copy_pieces(crew);
    while (crew->uncopied)
        sched_yield();
}

void crew_dismiss(struct crew *crew) {
    crew->dismissed = true;
    call_helpers(crew, MOST_HELPERS);
    while (crew->helper_count)
        pthread_join(crew->helpers[--crew->helper_count], NULL);
}
