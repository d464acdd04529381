/* libkjit: run CUDA kernels through a kjitd daemon. */
#ifndef KJIT_H
#define KJIT_H

#define KJIT_VERSION "0.1.0"
#define KJIT_PROTOCOL 1
#define KJIT_MAX_RANK 8

/* X(constant, name on the wire, NumPy's name, name in CUDA C++, bytes) */
#define KJIT_TYPE_MAP(X)                                                                           \
    X(I8, "i8", "int8", "signed char", 1)                                                          \
    X(I16, "i16", "int16", "short", 2)                                                             \
    X(I32, "i32", "int32", "int", 4)                                                               \
    X(I64, "i64", "int64", "long long", 8)                                                         \
    X(U8, "u8", "uint8", "unsigned char", 1)                                                       \
    X(U16, "u16", "uint16", "unsigned short", 2)                                                   \
    X(U32, "u32", "uint32", "unsigned int", 4)                                                     \
    X(U64, "u64", "uint64", "unsigned long long", 8)                                               \
    X(F16, "f16", "float16", "__half", 2)                                                          \
    X(BF16, "bf16", "bfloat16", "__nv_bfloat16", 2)                                                \
    X(F32, "f32", "float32", "float", 4)                                                           \
    X(F64, "f64", "float64", "double", 8)

/* X(constant, kind on the wire, JSON-RPC code) */
#define KJIT_ERROR_MAP(X)                                                                          \
    X(INVALID, "invalid", -32602)                                                                  \
    X(COMPILE_FAILED, "compile_failed", -32001)                                                    \
    X(NOT_FOUND, "not_found", -32002)                                                              \
    X(LIMIT, "limit", -32003)                                                                      \
    X(NO_DEVICE, "no_device", -32004)                                                              \
    X(OUT_OF_MEMORY, "out_of_memory", -32005)                                                      \
    X(TIMEOUT, "timeout", -32006)                                                                  \
    X(KERNEL_FAULT, "kernel_fault", -32007)                                                        \
    X(INTERRUPTED, "interrupted", -32008)                                                          \
    X(TAINTED, "tainted", -32009)                                                                  \
    X(INTERNAL, "internal", -32603)                                                                \
    X(DISCONNECTED, "disconnected", -32010)

#define KJIT_ENUMERATOR(constant, ...) KJIT_##constant,
typedef enum kjit_type { KJIT_UNTYPED, KJIT_TYPE_MAP(KJIT_ENUMERATOR) } kjit_type;
typedef enum kjit_status { KJIT_OK, KJIT_ERROR_MAP(KJIT_ENUMERATOR) } kjit_status;
#undef KJIT_ENUMERATOR

#endif
