/* The compiler's own setjmp saves three words, and unlike swapcontext() makes no system call. */
#include "device/sim/fiber.h"

#include <string.h>
#include <ucontext.h>

SWITCHES_STACK static void jump(void **target) {
    __builtin_longjmp(target, 1);
}

SWITCHES_STACK static void jump_out(struct fiber_stack *stack) {
    stack->deepest = __builtin_frame_address(0);
    __builtin_longjmp(stack->caller, 1);
}

SWITCHES_STACK void fiber_end(struct fiber_stack *stack) {
    stack->deepest = NULL;
    __builtin_longjmp(stack->caller, 1);
}

/* The outermost frame of every fiber. makecontext() passes only ints. */
SWITCHES_STACK static void outermost(unsigned high, unsigned low) {
    struct fiber_stack *stack = (void *)((uint64_t)high << 32 | low);
    if (__builtin_setjmp(stack->start))
        stack->body();
    fiber_end(stack);
}

SWITCHES_STACK void fiber_stack_init(struct fiber_stack *stack, char *memory, size_t size,
                                     void (*body)(void)) {
    *stack = (struct fiber_stack){.top = memory + size, .body = body};
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = memory, .ss_size = size};
    context.uc_link = NULL;
    uint64_t address = (uint64_t)stack;
    makecontext(&context, (void (*)(void))outermost, 2, (unsigned)(address >> 32),
                (unsigned)address);
    if (!__builtin_setjmp(stack->caller))
        setcontext(&context);
}

SWITCHES_STACK bool fiber_run(struct fiber_stack *stack, struct fiber *fiber) {
    size_t size = fiber->frames.size;
    if (size)
        memcpy(stack->top - size, fiber->frames.data, size);
    fiber->frames.size = 0;
    if (!__builtin_setjmp(stack->caller))
        jump(size ? fiber->jump : stack->start);
    if (stack->deepest)
        bytes_append(&fiber->frames, stack->deepest, (size_t)(stack->top - stack->deepest));
    return stack->deepest;
}

SWITCHES_STACK void fiber_suspend(struct fiber_stack *stack, struct fiber *fiber) {
    if (!__builtin_setjmp(fiber->jump))
        jump_out(stack);
}
