#include "device/sim/grid.h"

#include "base/spin.h"
#include "device/sim/fiber.h"

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define WARP_LANES 32
#define BLOCK_THREADS 1024
#define AREA_BYTES MIB         /* of a stack or a shared area, and of the guards around it */
#define POLLS_PER_TURN 256     /* before a thread that may be spinning gives way */
#define PRINT_BYTES (16 * MIB) /* for a job, so that an endless one cannot fill the host */

/* A thread is in one of these states, or in a kjit_sim_wait. */
enum { READY = KJIT_SIM_GRID + 1, EXITED, STATE_COUNT };

struct thread {
    struct fiber fiber;
    uint32_t index[3];
    unsigned state, mask, met;
    uint64_t value;
};

/* Shared memory ends as near to a guard as its alignment lets it. Only its own pages, from `floor`,
 * can be reached, and poison is the canary in the rest of them. */
struct shared_area {
    char *floor, *start, *guard;
    uint64_t bytes;
};

struct block {
    uint32_t index[3];
    enum { BLOCK_RUNNING, BLOCK_AT_GRID_BARRIER, BLOCK_DONE } state;
    struct shared_area fixed, dynamic;
    struct thread threads[];
};

/* Per thread, since kernels and signal handlers have no other way to find it. */
static _Thread_local struct runner {
    struct fiber_stack stack;
    struct block *own_block;

    const struct device_op *launch;
    struct error *error;
    unsigned thread_count, polls;
    struct block *block;
    struct thread *thread; /* NULL between fibers */
    unsigned long long lane_values[WARP_LANES];
} runner;

static const int fault_signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP};
static struct sigaction earlier_actions[NSIG];
static uint64_t poison[AREA_BYTES / sizeof(uint64_t) / 2];

static bool report(const struct thread *thread, const char *cause) {
    const uint32_t *block = runner.block->index;
    fail(runner.error, KJIT_KERNEL_FAULT, NULL, "%s, in block [%u,%u,%u]", cause, block[0],
         block[1], block[2]);
    if (thread)
        fail(runner.error, KJIT_KERNEL_FAULT, NULL, "%s, thread [%u,%u,%u]", runner.error->message,
             thread->index[0], thread->index[1], thread->index[2]);
    return false;
}

/* What kernels call. */

static void *host_locate(unsigned long offset) {
    switch (offset) {
    case SLOT_THREAD_INDEX: return runner.thread->index;
    case SLOT_BLOCK_INDEX: return runner.block->index;
    case SLOT_BLOCK_EXTENTS: return (void *)runner.launch->geometry.block;
    case SLOT_GRID_EXTENTS: return (void *)runner.launch->geometry.grid;
    case SLOT_DYNAMIC_SHARED: return runner.block->dynamic.start;
    default: return runner.block->fixed.start + offset;
    }
}

SWITCHES_STACK __attribute__((format(printf, 1, 2))) static void host_fault(const char *format,
                                                                            ...) {
    char cause[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    report(runner.thread, cause);
    fiber_end(&runner.stack);
}

SWITCHES_STACK static struct kjit_sim_reply host_wait(enum kjit_sim_wait kind, unsigned mask,
                                                      unsigned long long value) {
    struct thread *thread = runner.thread;
    if (kind == KJIT_SIM_POLL && ++runner.polls < POLLS_PER_TURN)
        return (struct kjit_sim_reply){0};
    if (kind == KJIT_SIM_WARP && !(mask >> (thread - runner.block->threads) % WARP_LANES & 1))
        host_fault("the mask 0x%08x of a warp operation lacks the lane that calls it", mask);
    if (kind == KJIT_SIM_GRID && !runner.launch->geometry.cooperative)
        host_fault("a grid-wide sync in a job that does not say \"cooperative\": true");
    if (kind == KJIT_SIM_CONVERGE) /* the place in the code, and the depth of the call */
        value = (uint64_t)__builtin_return_address(0) ^ (uint64_t)__builtin_frame_address(0) << 44;
    thread->state = kind == KJIT_SIM_POLL ? KJIT_SIM_SLEEP : kind;
    thread->mask = mask;
    thread->value = value;
    fiber_suspend(&runner.stack, &thread->fiber);
    return (struct kjit_sim_reply){thread->met, runner.lane_values};
}

/* The executor empties the console after each job that prints. */
static uint64_t printed_by_job(void) {
    struct stat console;
    return fstat(STDOUT_FILENO, &console) ? 0 : (uint64_t)console.st_size;
}

/* Formats first, so that a bad %s faults without the lock on standard output. */
__attribute__((format(printf, 1, 0))) static int host_print(const char *format, va_list arguments) {
    char *text;
    int size = printed_by_job() < PRINT_BYTES ? vasprintf(&text, format, arguments) : -1;
    if (size >= 0) {
        fwrite(text, 1, (size_t)size, stdout);
        free(text);
    }
    return size;
}

const struct kjit_sim_host grid_host = {host_locate, host_wait, host_print, host_fault, clock_ns};

/* Signals. */

static bool is_near(const char *address, const char *area_end) {
    return (uint64_t)address - ((uint64_t)area_end - 2 * AREA_BYTES) < 3 * AREA_BYTES;
}

SWITCHES_STACK static void on_signal(int number, siginfo_t *details, void *context) {
    (void)context;
    const char *address = details->si_addr;
    if (!runner.thread) { /* not a kernel's doing */
        sigaction(number, &earlier_actions[number], NULL);
        raise(number);
    } else if (number == SIGFPE) {
        host_fault("an integer division by zero, or one that overflows");
    } else if (number == SIGILL || number == SIGTRAP) {
        host_fault("a trap or an illegal instruction");
    } else if (is_near(address, runner.stack.top)) {
        host_fault("a stack overflow, or an overrun of a local array");
    } else if (is_near(address, runner.block->dynamic.guard)) {
        host_fault("an illegal access at byte %td of %lu bytes of dynamic shared memory",
                   address - runner.block->dynamic.start, runner.block->dynamic.bytes);
    } else if (is_near(address, runner.block->fixed.guard)) {
        host_fault("an illegal access outside static shared memory");
    } else {
        host_fault("an illegal memory access at address 0x%lx", (uint64_t)address);
    }
}

void grid_catch_signals(void) {
    struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    for (size_t i = 0; i < COUNT_OF(fault_signals); i++)
        sigaction(fault_signals[i], &action, &earlier_actions[fault_signals[i]]);
    for (size_t i = 0; i < COUNT_OF(poison); i++)
        poison[i] = KJIT_SIM_POISON;
}

/* Guarded memory. */

/* Returns the end of a new, closed area. As with the heap, no room aborts the process. */
static char *area_map(void) {
    char *mapping = mmap(NULL, 3 * AREA_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED)
        abort();
    return mapping + 2 * AREA_BYTES;
}

/* Leaves only the last `bytes` of an area open, and returns their start. */
static char *area_open(char *end, uint64_t bytes) {
    if (mprotect(end - AREA_BYTES, AREA_BYTES - bytes, PROT_NONE) ||
        mprotect(end - bytes, bytes, PROT_READ | PROT_WRITE))
        abort();
    return end - bytes;
}

static void area_unmap(char *end) {
    munmap(end - 2 * AREA_BYTES, 3 * AREA_BYTES);
}

static void shared_poison(struct shared_area *area, uint64_t bytes, uint64_t alignment) {
    uint64_t room = bytes + (((uint64_t)area->guard - bytes) & (alignment - 1));
    uint64_t open = round_up(room, (uint64_t)getpagesize());
    if (area->floor != area->guard - open)
        area->floor = area_open(area->guard, open);
    area->bytes = bytes;
    area->start = area->guard - room;
    memcpy(area->floor, poison, open);
}

static bool shared_intact(const struct shared_area *area) {
    const char *end = area->start + area->bytes;
    return !memcmp(area->floor, poison, (size_t)(area->start - area->floor)) &&
           !memcmp(end, (char *)poison + area->bytes, (size_t)(area->guard - end));
}

/* Warps. */

/* The lanes that meet with `first`, or 0 while one of them has yet to come. */
static unsigned warp_meeting(const struct thread *lanes, unsigned alive,
                             const struct thread *first) {
    bool converging = first->state == KJIT_SIM_CONVERGE;
    unsigned expected = converging ? alive : first->mask & alive, met = 0;
    for (unsigned rest = expected; rest; rest &= rest - 1) {
        const struct thread *lane = &lanes[__builtin_ctz(rest)];
        if (lane->state == first->state &&
            (converging ? lane->value == first->value : (lane->mask & alive) == expected))
            met |= rest & -rest;
    }
    return converging || met == expected ? met : 0;
}

/* Ends the waits of one kind that can end, and returns whether any did. */
static bool warp_release(struct thread *lanes, unsigned alive, unsigned kind) {
    bool released = false;
    for (unsigned waiting = alive; waiting; waiting &= waiting - 1) {
        const struct thread *first = &lanes[__builtin_ctz(waiting)];
        unsigned met = first->state == kind ? warp_meeting(lanes, alive, first) : 0;
        for (unsigned rest = met; rest; rest &= rest - 1) {
            struct thread *lane = &lanes[__builtin_ctz(rest)];
            runner.lane_values[lane - lanes] = lane->value;
            lane->met = met;
            lane->state = READY;
            released = true;
        }
    }
    return released;
}

/* Runs lanes until each has exited, sleeps or waits for something outside the warp. */
static bool warp_run(struct thread *lanes, unsigned count) {
    unsigned alive;
    do {
        alive = 0;
        for (struct thread *lane = lanes; lane < lanes + count; lane++) {
            if (lane->state == READY) {
                runner.thread = lane;
                runner.polls = 0;
                if (!fiber_run(&runner.stack, &lane->fiber))
                    lane->state = EXITED;
                runner.thread = NULL;
                if (runner.error->kind)
                    return false;
            }
            alive |= (unsigned)(lane->state != EXITED) << (lane - lanes);
        }
    } while (warp_release(lanes, alive, KJIT_SIM_WARP) ||
             warp_release(lanes, alive, KJIT_SIM_CONVERGE));
    return true;
}

/* Blocks. */

static struct block *block_create(unsigned thread_count) {
    struct block *block = xcalloc(1, sizeof *block + thread_count * sizeof(struct thread));
    block->fixed.floor = block->fixed.guard = area_map();
    block->dynamic.floor = block->dynamic.guard = area_map();
    return block;
}

static void block_free(struct block *block) {
    for (unsigned i = 0; i < runner.thread_count; i++)
        bytes_free(&block->threads[i].fiber.frames);
    area_unmap(block->fixed.guard);
    area_unmap(block->dynamic.guard);
    free(block);
}

static void index_from_rank(uint32_t index[3], uint64_t rank, const uint32_t extents[3]) {
    index[0] = (uint32_t)(rank % extents[0]);
    index[1] = (uint32_t)(rank / extents[0] % extents[1]);
    index[2] = (uint32_t)(rank / extents[0] / extents[1]);
}

static void block_number_threads(struct block *block) {
    for (unsigned i = 0; i < runner.thread_count; i++)
        index_from_rank(block->threads[i].index, i, runner.launch->geometry.block);
}

static void block_start(struct block *block, uint64_t rank) {
    const struct geometry *geometry = &runner.launch->geometry;
    const struct device_module *module = runner.launch->module;
    shared_poison(&block->fixed, module->static_shared_bytes, 1);
    shared_poison(&block->dynamic, geometry->shared_bytes, module->dynamic_shared_alignment);
    index_from_rank(block->index, rank, geometry->grid);
    block->state = BLOCK_RUNNING;
    for (unsigned i = 0; i < runner.thread_count; i++)
        block->threads[i].state = READY;
}

static void block_release(struct block *block, unsigned kind, unsigned met) {
    for (struct thread *thread = block->threads; thread < block->threads + runner.thread_count;
         thread++) {
        if (thread->state == kind) {
            thread->state = READY;
            thread->met = met;
        }
    }
}

static bool report_deadlock(const struct block *block, const unsigned in_state[STATE_COUNT]) {
    const struct thread *thread = block->threads;
    while (thread->state == EXITED)
        thread++;
    char cause[256];
    snprintf(cause, sizeof cause,
             "a barrier can never complete: %u threads wait at __syncthreads(), %u at a warp "
             "operation and %u at a grid-wide sync",
             in_state[KJIT_SIM_BLOCK], in_state[KJIT_SIM_WARP], in_state[KJIT_SIM_GRID]);
    return report(thread, cause);
}

/* Gives every warp a turn, and then ends the waits that the block can end by itself. Lowers
 * `sleep_ns` to the time for which it has nothing to do. */
static bool block_step(struct block *block, uint64_t *sleep_ns) {
    unsigned count = runner.thread_count, in_state[STATE_COUNT] = {0}, votes = 0;
    runner.block = block;
    for (unsigned i = 0; i < count; i += WARP_LANES)
        if (!warp_run(&block->threads[i], (unsigned)min_u64(count - i, WARP_LANES)))
            return false;
    for (const struct thread *thread = block->threads; thread < block->threads + count; thread++) {
        in_state[thread->state]++;
        votes += thread->state == KJIT_SIM_BLOCK && thread->value;
        if (thread->state == KJIT_SIM_SLEEP)
            *sleep_ns = min_u64(*sleep_ns, thread->value);
    }

    unsigned alive = count - in_state[EXITED];
    if (!alive) {
        block->state = BLOCK_DONE;
        if (!shared_intact(&block->dynamic))
            return report(NULL, "a write outside dynamic shared memory");
        if (!shared_intact(&block->fixed))
            return report(NULL, "a write outside static shared memory");
    } else if (in_state[KJIT_SIM_SLEEP]) {
        block_release(block, KJIT_SIM_SLEEP, 0);
    } else if (in_state[KJIT_SIM_BLOCK] == alive) {
        block_release(block, KJIT_SIM_BLOCK, votes);
        *sleep_ns = 0;
    } else if (in_state[KJIT_SIM_GRID] == alive) {
        block->state = BLOCK_AT_GRID_BARRIER;
    } else {
        return report_deadlock(block, in_state);
    }
    return true;
}

/* Runs started blocks side by side, to their end. */
static bool blocks_run(struct block **blocks, uint64_t count) {
    for (bool unfinished = true; unfinished;) {
        uint64_t sleep_ns = MILLISECONDS; /* the most that __nanosleep() waits */
        bool running = false;
        unfinished = false;
        for (uint64_t i = 0; i < count; i++) {
            if (blocks[i]->state == BLOCK_RUNNING && !block_step(blocks[i], &sleep_ns))
                return false;
            running |= blocks[i]->state == BLOCK_RUNNING;
            unfinished |= blocks[i]->state != BLOCK_DONE;
        }
        if (running && sleep_ns >= 20 * MICROSECONDS) /* a shorter sleep would far overshoot */
            nanosleep(&(struct timespec){.tv_nsec = (long)sleep_ns}, NULL);
        for (uint64_t i = 0; i < count && !running; i++) {
            if (blocks[i]->state == BLOCK_AT_GRID_BARRIER) {
                blocks[i]->state = BLOCK_RUNNING;
                block_release(blocks[i], KJIT_SIM_GRID, 0);
            }
        }
    }
    return true;
}

/* Launches. */

static bool run_together(uint64_t count) {
    struct block **blocks = xcalloc(count, sizeof(struct block *));
    for (uint64_t i = 0; i < count; i++) {
        blocks[i] = block_create(runner.thread_count);
        block_number_threads(blocks[i]);
        block_start(blocks[i], i);
    }
    bool ok = blocks_run(blocks, count);
    for (uint64_t i = 0; i < count; i++)
        block_free(blocks[i]);
    free(blocks);
    return ok;
}

static bool run_in_order(uint64_t count) {
    block_number_threads(runner.own_block);
    for (uint64_t i = 0; i < count; i++) {
        block_start(runner.own_block, i);
        if (!blocks_run(&runner.own_block, 1))
            return false;
    }
    return true;
}

SWITCHES_STACK static void thread_body(void) {
    runner.launch->module->entry(runner.launch->params);
}

static void runner_init(void) {
    sigaltstack(&(stack_t){.ss_sp = area_open(area_map(), AREA_BYTES), .ss_size = AREA_BYTES},
                NULL);
    fiber_stack_init(&runner.stack, area_open(area_map(), AREA_BYTES), AREA_BYTES, thread_body);
    runner.own_block = block_create(BLOCK_THREADS);
}

bool grid_run(const struct device_op *launch, struct error *error) {
    if (!runner.own_block)
        runner_init();
    runner.launch = launch;
    runner.error = error;
    runner.thread_count = (unsigned)volume(launch->geometry.block);
    uint64_t count = volume(launch->geometry.grid);
    return launch->geometry.cooperative ? run_together(count) : run_in_order(count);
}
