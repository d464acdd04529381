/* Fibers that take turns on one stack. A kernel's thread uses little of it, so a suspended one
 * keeps just a copy of that part, and a million of them need one mapping and one guard. */
#pragma once

#include "base/memory.h"

/* For functions whose frames are on the stack when it is switched. */
#define SWITCHES_STACK __attribute__((noinline, no_sanitize("address")))

struct fiber {
    void *jump[5];
    struct bytes frames; /* empty unless suspended; the owner frees it */
};

struct fiber_stack {
    char *top, *deepest;
    void *start[5], *caller[5];
    void (*body)(void);
};

/* Fibers on this thread will run `body` on the given memory. */
void fiber_stack_init(struct fiber_stack *stack, char *memory, size_t size, void (*body)(void));

/* Starts or resumes a fiber. True if it suspended itself, and false if it has ended. */
bool fiber_run(struct fiber_stack *stack, struct fiber *fiber);

void fiber_suspend(struct fiber_stack *stack, struct fiber *fiber);

/* Ends the running fiber, from any depth or from a signal handler. */
void fiber_end(struct fiber_stack *stack);
