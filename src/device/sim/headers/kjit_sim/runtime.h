// The module's link to the executor: its entry, printf, assert, and what g++'s own code calls.
#pragma once

#define __KJIT_EXPORT __attribute__((externally_visible))
#define __KJIT_UNWATCHED __attribute__((no_sanitize("thread")))

extern "C" {
__KJIT_EXPORT kjit_sim_host __kjit_host;

void *memcpy(void *, const void *, size_t) noexcept;
void *memset(void *, int, size_t) noexcept;
void *malloc(size_t) noexcept;
void free(void *) noexcept;
int __kjit_dprintf(int, const char *, ...) __asm__("dprintf");

inline int printf(const char *format, ...) {
    __builtin_va_list arguments;
    __builtin_va_start(arguments, format);
    int size = __kjit_host.print(format, arguments);
    __builtin_va_end(arguments);
    return size;
}

[[noreturn]] inline void __trap() {
    __kjit_host.fault("a call to __trap()");
    __builtin_trap();
}

[[noreturn]] inline void __assert_fail(const char *text, const char *file, unsigned line,
                                       const char *function) noexcept {
    __kjit_dprintf(2, "%s:%u: %s: block: [%u,%u,%u], thread: [%u,%u,%u] Assertion `%s` failed.\n",
                   file, line, function, blockIdx.x, blockIdx.y, blockIdx.z, threadIdx.x,
                   threadIdx.y, threadIdx.z, text);
    __kjit_host.fault("a device-side assert failed at %s:%u", file, line);
    __builtin_trap();
}
}

inline void *operator new(size_t size) { return malloc(size); }
inline void *operator new[](size_t size) { return malloc(size); }
inline void operator delete(void *memory) noexcept { free(memory); }
inline void operator delete[](void *memory) noexcept { free(memory); }

#ifdef NDEBUG
#define assert(...) ((void)0)
#else
#define assert(...)                                                                                \
    ((__VA_ARGS__) ? (void)0 : __assert_fail(#__VA_ARGS__, __FILE__, __LINE__, __PRETTY_FUNCTION__))
#endif

// Defines a symbol that the compiler refers to, for this module alone.
#define __KJIT_HOOK(Result, name, ...)                                                             \
    __attribute__((used, visibility("hidden"))) __KJIT_UNWATCHED Result __kjit##name(__VA_ARGS__)  \
        __asm__(#name);                                                                            \
    Result __kjit##name(__VA_ARGS__)

__KJIT_HOOK(void *, __tls_get_addr, const size_t *module_and_offset) {
    return __kjit_host.locate(module_and_offset[1]);
}

// The destructors of device variables are empty.
__KJIT_HOOK(void, __dso_handle, ) {}
__KJIT_HOOK(void, __cxa_atexit, ) {}
__KJIT_HOOK(void, __cxa_thread_atexit, ) {}

// What -fsanitize passes to its handlers.
struct __kjit_check {
    const char *file;
    unsigned line, column;
    struct {
        unsigned short kind, details;
        char name[1];
    } *type;
};

__KJIT_HOOK(void, __ubsan_handle_out_of_bounds_abort, __kjit_check *at, long index) {
    __kjit_host.fault("index %ld is outside an array of type %s at %s:%u", index, at->type->name,
                      at->file, at->line);
}

__KJIT_HOOK(void, __ubsan_handle_type_mismatch_v1_abort, __kjit_check *at, void *address) {
    __kjit_host.fault("a misaligned address %p for type %s at %s:%u", address, at->type->name,
                      at->file, at->line);
}

__KJIT_HOOK(void, __ubsan_handle_missing_return, __kjit_check *at) {
    __kjit_host.fault("the function at %s:%u ends without returning a value", at->file, at->line);
}

// With -fsanitize=thread, g++ announces every access. A thread gives way before each volatile one,
// which keeps a warp in step as it is on a GPU, and lets a thread spin on a flag.
#ifdef __SANITIZE_THREAD__
#define __KJIT_ACCESSES(size)                                                                      \
    __KJIT_HOOK(void, __tsan_read##size, ) {}                                                      \
    __KJIT_HOOK(void, __tsan_write##size, ) {}                                                     \
    __KJIT_HOOK(void, __tsan_volatile_read##size, ) { __kjit_host.wait(KJIT_SIM_SLEEP, 0, 0); }    \
    __KJIT_HOOK(void, __tsan_volatile_write##size, ) { __kjit_host.wait(KJIT_SIM_SLEEP, 0, 0); }
__KJIT_ACCESSES(1) __KJIT_ACCESSES(2) __KJIT_ACCESSES(4) __KJIT_ACCESSES(8) __KJIT_ACCESSES(16)
__KJIT_ACCESSES(_range)
#define __KJIT_UPDATE(bits, V, name, ...)                                                          \
    __KJIT_HOOK(V, __tsan_atomic##bits##_##name, V *at, V value) {                                 \
        return __atomic_##name##__VA_ARGS__(at, value, __ATOMIC_SEQ_CST);                          \
    }
#define __KJIT_COMPARE(bits, V, strength)                                                          \
    __KJIT_HOOK(bool, __tsan_atomic##bits##_compare_exchange_##strength, V *at, V *old, V next) {  \
        return __atomic_compare_exchange_n(at, old, next, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);  \
    }
#define __KJIT_ATOMICS(bits, V)                                                                    \
    __KJIT_HOOK(V, __tsan_atomic##bits##_load, V *at) {                                            \
        return __atomic_load_n(at, __ATOMIC_SEQ_CST);                                              \
    }                                                                                              \
    __KJIT_HOOK(void, __tsan_atomic##bits##_store, V *at, V value) {                               \
        __atomic_store_n(at, value, __ATOMIC_SEQ_CST);                                             \
    }                                                                                              \
    __KJIT_UPDATE(bits, V, exchange, _n) __KJIT_UPDATE(bits, V, fetch_add)                         \
    __KJIT_UPDATE(bits, V, fetch_sub) __KJIT_UPDATE(bits, V, fetch_and)                            \
    __KJIT_UPDATE(bits, V, fetch_or) __KJIT_UPDATE(bits, V, fetch_xor)                             \
    __KJIT_COMPARE(bits, V, weak) __KJIT_COMPARE(bits, V, strong)
__KJIT_ATOMICS(8, char) __KJIT_ATOMICS(16, short) __KJIT_ATOMICS(32, int) __KJIT_ATOMICS(64, long)
__KJIT_HOOK(void, __tsan_atomic_thread_fence, ) { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
__KJIT_HOOK(void, __tsan_atomic_signal_fence, ) {}
__KJIT_HOOK(void, __tsan_vptr_update, ) {}
__KJIT_HOOK(void, __tsan_init, ) {}
#endif

// Each parameter is at its offset in the launch's block, which is aligned to 16 bytes at most.
template <class Param> struct __kjit_argument {
    alignas(Param) char bytes[sizeof(Param)];
    __kjit_argument(const char *from) {
        __builtin_memcpy(bytes, from, sizeof bytes);
    }
    Param &__get() { return *(Param *)bytes; }
};
template <class Target> struct __kjit_argument<Target &> : __kjit_argument<Target *> {
    using __kjit_argument<Target *>::__kjit_argument;
    Target &__get() { return **(Target **)this->bytes; }
};
template <size_t... Offsets, class... Params>
inline void __kjit_call(void (*kernel)(Params...), const char *params) {
    kernel(__kjit_argument<Params>(params + Offsets).__get()...);
}
