/* A compiled kernel: its code, and all that planning a launch needs to know without a GPU. */
#pragma once

#include "job/spec.h"

enum param_kind { PARAM_NUMBER, PARAM_BOOL, PARAM_VECTOR, PARAM_STRUCT, PARAM_POINTER };

struct param {
    enum param_kind kind;
    /* The number's type (an enum's underlying one), the vector's elements, or the pointee's
     * (f32 for float4*, u8 for bool*). KJIT_UNTYPED for a struct, void* and other pointees. */
    kjit_type type;
    bool any_sign;         /* plain char, which takes i8 and u8 */
    bool read_only;        /* a pointer to const */
    uint32_t alignment;    /* of the pointee */
    uint32_t offset, size; /* within the launch's parameter block */
    const char *spelling;  /* "const float*" */
};

/* A __constant__ or __device__ variable that the module defines. */
struct variable {
    const char *name;   /* as the source spells it: "img::taps" */
    const char *symbol; /* as the module does */
    enum {
        VARIABLE_CONSTANT,
        VARIABLE_DEVICE,      /* kernels may write it; read-only tables are not listed */
        VARIABLE_SHARED_INIT, /* holds the `init` values of the shared array called `name` */
    } kind;
    kjit_type type; /* of its elements; KJIT_UNTYPED for structs */
    uint64_t bytes;
};

/* A file under include_dirs that the compile read, or looked for and did not find. */
struct dependency {
    const char *path;
    bool absent;
    struct digest contents;
};

struct blob {
    const void *data;
    size_t size;
};

/* Immutable once published, and counted by the thread that holds it. */
struct kernel {
    struct digest key; /* kernel_key() of the fields below */
    char key_hex[DIGEST_HEX_SIZE];
    struct spec spec;
    struct target target;
    struct digest compiler;
    const struct dependency *dependencies;
    size_t dependency_count;

    const char *symbol; /* the entry's lowered name */
    const struct param *params;
    const struct variable *variables;
    size_t param_count, variable_count;
    uint32_t param_bytes;

    uint32_t registers, local_bytes, spill_bytes;
    uint32_t static_shared_bytes; /* with the padding before dynamic shared memory */
    uint32_t max_threads;         /* from __launch_bounds__, or 0 */
    uint32_t cluster[3];          /* from __cluster_dims__, or 0 */
    bool uses_dynamic_shared, uses_global_atomics, prints, calls_shared_init;

    const char *log;
    const char *const *warnings; /* NULL-ended; said on every run */
    const char *ptx;
    struct blob cubin;       /* empty for a compute_XX target */
    struct blob host_code;   /* the shared object that `sim` loads */
    const char *sim_refusal; /* why there is no host_code for a simulated target, or NULL */

    struct blob encoded; /* the whole entry, as the caches store it */
    unsigned references;
    struct kernel_storage *storage;
};

/* The key of a spec's entry. With no dependencies it is also the key that the spec is looked up
 * by; with some, their contents complete it. */
struct digest kernel_key(const struct spec *spec, const struct target *target,
                         const struct digest *compiler, const struct dependency *dependencies,
                         size_t dependency_count);

/* Appends a versioned, checksummed entry. Ignores key, key_hex and the last three fields. */
void kernel_encode(const struct kernel *kernel, struct bytes *out);

/* Takes over `encoded`, even on failure. NULL for a damaged entry or another format version. */
struct kernel *kernel_decode(struct bytes *encoded, struct error *error);

struct kernel *kernel_retain(struct kernel *kernel);
void kernel_release(struct kernel *kernel); /* takes NULL */
