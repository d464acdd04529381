#include "base/crew.h"

#include "base/spin.h"

#include <linux/futex.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define PIECES_PER_THREAD 4
#define USUAL_HELPERS 7 /* more pay only for a copy that lasts milliseconds */

/* Below this, one core has done before a sleeping helper can start. */
#define SHARED_COPY_BYTES MIB
#define LONG_COPY_BYTES (64 * MIB)
#define COPY_PIECE_BYTES (64 * KIB)
#define MOST_COPY_PIECES 64

/* The work cannot end while a piece is claimed, so the crew's fields are read only then. */
static bool do_pieces(struct crew *crew) {
    bool any = false;
    for (size_t left = crew->unclaimed; left;) {
        if (!atomic_compare_exchange_weak(&crew->unclaimed, &left, left - 1))
            continue;
        crew->work(crew->context, --left);
        crew->unfinished--;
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
        if (do_pieces(crew))
            last_work = clock_ns();
        else if (!spin_again(&spin, clock_ns() - last_work, false))
            syscall(SYS_futex, &crew->calls, FUTEX_WAIT_PRIVATE, calls, NULL);
    }
}

static void call_helpers(struct crew *crew, size_t count) {
    crew->calls++;
    if (count && crew->helper_count)
        syscall(SYS_futex, &crew->calls, FUTEX_WAKE_PRIVATE, count);
}

/* Leaves a quarter of the cores, since the daemon's processes poll meanwhile. */
static size_t helpers_for(size_t pieces) {
    cpu_set_t cores;
    if (pieces / PIECES_PER_THREAD < 2 || sched_getaffinity(0, sizeof cores, &cores) != 0)
        return 0;
    size_t count = (size_t)CPU_COUNT(&cores);
    return min_u64(count - count / 4, pieces / PIECES_PER_THREAD) - 1;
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

static void share(struct crew *crew, size_t most_helpers, size_t pieces, crew_work *work,
                  void *context) {
    size_t helpers = min_u64(helpers_for(pieces), most_helpers);
    crew->work = work;
    crew->context = context;
    crew->unfinished = pieces;
    crew->unclaimed = pieces;
    call_helpers(crew, helpers);
    if (crew->helper_count < helpers)
        hire(crew, helpers);
    do_pieces(crew);
    while (crew->unfinished)
        sched_yield();
}

void crew_share(struct crew *crew, size_t pieces, crew_work *work, void *context) {
    share(crew, USUAL_HELPERS, pieces, work, context);
}

struct copy {
    char *to;
    const char *from;
    size_t size, piece_size;
};

static void copy_piece(void *context, size_t piece) {
    const struct copy *copy = context;
    size_t start = piece * copy->piece_size;
    memcpy(copy->to + start, copy->from + start, min_u64(copy->piece_size, copy->size - start));
}

void crew_copy(struct crew *crew, void *to, const void *from, size_t size) {
    struct copy copy = {to, from, size, round_up(size / MOST_COPY_PIECES, COPY_PIECE_BYTES)};
    if (size < SHARED_COPY_BYTES)
        memcpy(to, from, size);
    else
        share(crew, size < LONG_COPY_BYTES ? USUAL_HELPERS : MOST_HELPERS,
              divide_up(size, copy.piece_size), copy_piece, &copy);
}

void crew_dismiss(struct crew *crew) {
    crew->dismissed = true;
    call_helpers(crew, MOST_HELPERS);
    while (crew->helper_count)
        pthread_join(crew->helpers[--crew->helper_count], NULL);
}
