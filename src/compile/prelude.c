#include "compile/prelude.h"

#include "compile/includes.h"

#include <inttypes.h>

const char *prelude_type_header(kjit_type type) {
    return type == KJIT_F16 ? "cuda_fp16.h" : type == KJIT_BF16 ? "cuda_bf16.h" : NULL;
}

void prelude_put_defines(struct bytes *out, const struct spec *spec, bool configuring) {
    for (size_t i = 0; i < spec->define_count; i++)
        if (macro_configures_toolkit(spec->defines[i].name) == configuring)
            bytes_printf(out, "#define %s %s\n", spec->defines[i].name, spec->defines[i].text);
}

static void put_shared_struct(struct bytes *out, const struct spec *spec) {
    bytes_put(out, "struct shared_arrays {\n");
    for (const struct shared_array *array = spec->shared; array < spec->shared + spec->shared_count;
         array++) {
        bytes_printf(out, "    alignas(16) %s%s %s", prelude_type_header(array->type) ? "::" : "",
                     type_cuda_name(array->type), array->name);
        for (uint32_t i = 0; i < array->shape.rank; i++)
            bytes_printf(out, "[%" PRIu64 "]", array->shape.dims[i]);
        bytes_put(out, ";\n");
    }
    bytes_put(out, "};\n"
                   "__device__ inline shared_arrays &shared() {\n"
                   "    return *reinterpret_cast<shared_arrays *>(__kjit_shared);\n"
                   "}\n");
}

/* The first barrier lets a kernel call it again while other threads still use the old values. */
static void put_shared_init(struct bytes *out, const struct spec *spec) {
    bytes_put(out,
              "__device__ inline void shared_init() {\n"
              "#ifdef __CUDACC_RTC__\n"
              "    asm volatile(\"" SHARED_INIT_MARK "\");\n"
              "#endif\n"
              "    const unsigned step = blockDim.x * blockDim.y * blockDim.z;\n"
              "    const unsigned first = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + "
              "threadIdx.x;\n"
              "    (void)step, (void)first;\n"
              "    __syncthreads();\n");
    for (size_t i = 0; i < spec->shared_count; i++) {
        const struct shared_array *array = &spec->shared[i];
        const char *type = type_cuda_name(array->type);
        if (array->init == SHARED_INIT_NONE)
            continue;
        bytes_printf(out,
                     "    for (unsigned i = first; i < %" PRIu64 "; i += step)\n"
                     "        reinterpret_cast<%s *>(__kjit_shared + %" PRIu32 ")[i] = ",
                     shape_count(&array->shape), type, array->offset);
        if (array->init == SHARED_INIT_VALUES)
            bytes_printf(out, SHARED_INIT_PREFIX "%zu[i];\n", i);
        else
            bytes_put(out, "{};\n");
    }
    bytes_put(out, "    __syncthreads();\n}\n");
}

static void put_shared(struct bytes *out, const struct spec *spec) {
    bytes_put(out, "extern __shared__ __align__(16) unsigned char __kjit_shared[];\n");
    for (size_t i = 0; i < spec->shared_count; i++)
        if (spec->shared[i].init == SHARED_INIT_VALUES)
            bytes_printf(out, "__device__ %s " SHARED_INIT_PREFIX "%zu[%" PRIu64 "];\n",
                         type_cuda_name(spec->shared[i].type), i,
                         shape_count(&spec->shared[i].shape));
    bytes_put(out, "namespace kjit {\n");
    put_shared_struct(out, spec);
    put_shared_init(out, spec);
    bytes_put(out, "}\n");
}

/* T is a typedef and not a macro, so that a source's own `template <class T>` hides it. */
void prelude_put_body(struct bytes *out, const struct spec *spec, const char *source) {
    bytes_put(out, "#line 1 \"<kjit>\"\n#define " LEFT_OUT_MARK " __device__\n");
    bytes_put(out, "#define register\n"); /* nvcc takes the word, and NVRTC refuses it */
    if (spec->type != KJIT_UNTYPED)
        bytes_printf(out, "typedef %s T;\n", type_cuda_name(spec->type));
    if (spec->specialize_shared)
        bytes_printf(out, "#define KJIT_SHARED_BYTES %" PRIu32 "\n", spec->shared_bytes);
    if (spec->shared_count)
        put_shared(out, spec);
    bytes_put(out, "#line 1 \"<defines>\"\n");
    prelude_put_defines(out, spec, false);
    bytes_put(out, "#line 1 \"");
    for (const char *name = spec->source_name ? spec->source_name : "kernel.cu"; *name; name++)
        bytes_printf(out, "%s%c", *name == '"' || *name == '\\' ? "\\" : "", *name);
    bytes_put(out, "\"\n");
    bytes_put(out, source);
    bytes_put(out, "\n\n");
}
