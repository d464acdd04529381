#include "client/array.h"

#include "base/json_write.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define HUGE_PAGE (2 * MIB)
#define MAX_COPY_THREADS 12
#define MIN_BYTES_PER_THREAD (2 * MIB)

bool array_measure(const kjit_array *array, struct shape *shape, uint64_t *size,
                   struct error *error) {
    if ((unsigned)array->type > KJIT_F64)
        return fail(error, KJIT_INVALID, NULL, "%d is not a kjit_type", array->type);
    if (array->rank > KJIT_MAX_RANK)
        return fail(error, KJIT_INVALID, NULL, "the array has %u dimensions, and %d are allowed",
                    array->rank, KJIT_MAX_RANK);
    shape->rank = array->rank;
    memcpy(shape->dims, array->shape, sizeof shape->dims);
    if (!shape_check(shape, error))
        return false;
    *size = shape_count(shape) * type_size(array->type);
    return true;
}

void array_put_host(struct bytes *out, struct place place) {
    bytes_put(out, "\"host\":");
    json_put_string(out, place.handle);
    bytes_put(out, ",\"offset\":");
    bytes_put_u64(out, place.offset);
}

bool out_of_memory(struct error *error, uint64_t bytes) {
    return fail(error, KJIT_OUT_OF_MEMORY, NULL, "this process could not allocate %llu bytes",
                (unsigned long long)bytes);
}

void *bulk_alloc(size_t size) {
    if (size < 16 * HUGE_PAGE) /* malloc() reuses these, so their pages are there already */
        return malloc(size);
    size = round_up(size, HUGE_PAGE);
    void *memory = aligned_alloc(HUGE_PAGE, size);
    if (memory)
        madvise(memory, size, MADV_HUGEPAGE);
    return memory;
}

struct piece {
    void *to;
    const void *from;
    size_t size;
};

static void *copy_piece(void *argument) {
    const struct piece *piece = argument;
    return memcpy(piece->to, piece->from, piece->size);
}

/* Leaves a quarter of the cores to the daemon, whose own threads are polling meanwhile. */
static size_t copy_thread_count(size_t size) {
    cpu_set_t cores;
    if (size < 2 * MIN_BYTES_PER_THREAD || sched_getaffinity(0, sizeof cores, &cores) != 0)
        return 1;
    size_t count = (size_t)CPU_COUNT(&cores);
    return min_u64(min_u64(count - count / 4, MAX_COPY_THREADS), size / MIN_BYTES_PER_THREAD);
}

/* One core copies at a fifth of the bus's speed. Threads last one copy, so a fork meets none. */
void bulk_copy(void *to, const void *from, size_t size) {
    size_t count = copy_thread_count(size), started = 0, done = 0;
    struct piece pieces[MAX_COPY_THREADS];
    pthread_t threads[MAX_COPY_THREADS];
    if (count > 1) {
        sigset_t all, saved;
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &saved);
        for (size_t step = size / count / 4096 * 4096; started < count - 1; started++) {
            pieces[started] = (struct piece){(char *)to + done, (const char *)from + done, step};
            if (pthread_create(&threads[started], NULL, copy_piece, &pieces[started]) != 0)
                break;
            done += step;
        }
        pthread_sigmask(SIG_SETMASK, &saved, NULL);
    }
    memcpy((char *)to + done, (const char *)from + done, size - done);
    while (started)
        pthread_join(threads[--started], NULL);
}
