/* NVRTC and its headers, as a worker finds and runs them. */
#pragma once

#include "compile/pool.h"
#include "compile/strings.h"

#include <limits.h>
#include <nvrtc.h>

/* NVRTC looks for a quoted header beside the source first, so this lies in no real folder. */
#define UNIT_NAME "/nonexistent/kjit.cu"

#define NVRTC_FUNCTIONS(X)                                                                         \
    X(Version)                                                                                     \
    X(GetErrorString)                                                                              \
    X(GetNumSupportedArchs)                                                                        \
    X(GetSupportedArchs)                                                                           \
    X(CreateProgram)                                                                               \
    X(DestroyProgram)                                                                              \
    X(AddNameExpression)                                                                           \
    X(CompileProgram)                                                                              \
    X(GetLoweredName)                                                                              \
    X(GetProgramLogSize)                                                                           \
    X(GetProgramLog)                                                                               \
    X(GetPTXSize)                                                                                  \
    X(GetPTX)                                                                                      \
    X(GetCUBINSize)                                                                                \
    X(GetCUBIN)

struct toolkit {
    struct compiler_info info;
    char include_dirs[2][PATH_MAX]; /* CUDA's and CCCL's, which may be the same */
    int archs[64], arch_count;
    bool precompiles;
#define DECLARE(name) __typeof__ (&nvrtc##name)(name);
    NVRTC_FUNCTIONS(DECLARE)
#undef DECLARE
};

/* On failure info.problem says why. The library stays loaded. */
bool toolkit_open(struct toolkit *toolkit);

bool toolkit_check_arch(const struct toolkit *toolkit, const char *arch, struct error *error);

struct nvrtc_input {
    const char *text;
    struct strings header_names, header_texts, options, name_expressions;
};

struct nvrtc_output {
    nvrtcResult status;
    const char *status_name, *log, *ptx;
    struct blob cubin;
    struct strings lowered_names; /* one for each name expression */
};

struct nvrtc_output toolkit_compile(const struct toolkit *toolkit, const struct nvrtc_input *input,
                                    struct arena *arena);
