#include "compile/toolkit.h"

#include "base/embedded.h"
#include "base/system.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Raise it with any change here that alters what a spec compiles to. */
#define COMPILE_REVISION "2"
#define PCH_HEAP_BYTES (1024 * MIB)

static bool copy_path(char *to, size_t size, const char *from) {
    return (size_t)snprintf(to, size, "%s", from) < size;
}

/* A NULL root leaves the search to the loader. */
static void *open_library_in(const char *root) {
    static const char *const folders[] = {"lib64", "lib"};
    char path[PATH_MAX];
    for (int major = 13; major >= 12; major--)
        for (size_t i = 0; i < COUNT_OF(folders); i++) {
            int prefix = snprintf(path, sizeof path, "%.3000s/%s/", root ? root : "", folders[i]);
            snprintf(path + prefix, sizeof path - prefix, "libnvrtc.so.%d", major);
            void *library = dlopen(root ? path : path + prefix, RTLD_NOW);
            if (library)
                return library;
        }
    return NULL;
}

static bool open_library(struct toolkit *toolkit, struct error *error) {
    char path[PATH_MAX];
    char *installed =
        realpath("/proc/self/exe", path) ? path_beside(path, "../lib/kjit/cuda") : NULL;
    const char *roots[] = {getenv("CUDA_HOME"), installed, KJIT_CUDA_HOME, "/usr/local/cuda"};
    void *library = NULL;
    for (size_t i = 0; !library && i < COUNT_OF(roots); i++)
        library = roots[i] && *roots[i] ? open_library_in(roots[i]) : NULL;
    free(installed);
    if (!library && !(library = open_library_in(NULL)))
        return fail(error, KJIT_COMPILE_FAILED, NULL,
                    "NVRTC (libnvrtc.so.13 or .12) is not under $CUDA_HOME, %s or /usr/local/cuda, "
                    "nor on the loader's path; install the CUDA toolkit, or set CUDA_HOME",
                    KJIT_CUDA_HOME);
#define RESOLVE(name)                                                                              \
    if (!(toolkit->name = dlsym(library, "nvrtc" #name)))                                          \
        return fail(error, KJIT_COMPILE_FAILED, NULL, "%s; reinstall NVRTC", dlerror());
    NVRTC_FUNCTIONS(RESOLVE)
#undef RESOLVE
    /* Reserved before any compile, the heap lies at one address in every worker. */
    nvrtcResult (*set_heap_size)(size_t) = dlsym(library, "nvrtcSetPCHHeapSize");
    toolkit->precompiles = set_heap_size && set_heap_size(PCH_HEAP_BYTES) == NVRTC_SUCCESS;

    Dl_info place;
    if (!dladdr(toolkit->Version, &place) || !realpath(place.dli_fname, path) ||
        !copy_path(toolkit->info.library, sizeof toolkit->info.library, path))
        return fail(error, KJIT_COMPILE_FAILED, NULL, "NVRTC's path is unknown or too long");
    return true;
}

static void read_versions(struct toolkit *toolkit) {
    int major = 0, minor = 0, count = 0;
    toolkit->Version(&major, &minor);
    toolkit->info.version = 1000 * major + 10 * minor;
    toolkit->GetNumSupportedArchs(&count);
    if (count > 0 && count <= (int)COUNT_OF(toolkit->archs) &&
        toolkit->GetSupportedArchs(toolkit->archs) == NVRTC_SUCCESS) {
        toolkit->arch_count = count;
        toolkit->info.newest_arch = toolkit->archs[count - 1];
    }

    /* NVRTC opens this by name, and not every copy of NVRTC says to look beside itself. */
    char *name = xasprintf("libnvrtc-builtins.so.%d.%d", major, minor);
    char *path = path_beside(toolkit->info.library, name);
    dlopen(path, RTLD_NOW);
    free(path);
    free(name);
}

static bool find_headers(struct toolkit *toolkit, struct error *error) {
    /* A toolkit or a CUDA 13 wheel; Debian's packages; CUDA 12 wheels. */
    static const char *const places[][2] = {
        {"../include", "../include/cccl"},
        {"../../include", "../../include/cccl"},
        {"../../cuda_runtime/include", "../../cuda_cccl/include"},
    };
    struct compiler_info *info = &toolkit->info;
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        char *cuda = path_beside(info->library, places[i][0]);
        char *cccl = path_beside(info->library, places[i][1]);
        char *sample = xasprintf("%s/cuda_fp16.h", cuda);
        bool found =
            access(sample, R_OK) == 0 && realpath(cuda, toolkit->include_dirs[0]) &&
            realpath(access(cccl, X_OK) == 0 ? cccl : cuda, toolkit->include_dirs[1]) &&
            copy_path(info->include_dir, sizeof info->include_dir, toolkit->include_dirs[0]);
        free(sample);
        free(cccl);
        free(cuda);
        if (found)
            return true;
    }
    return fail(error, KJIT_COMPILE_FAILED, NULL,
                "the CUDA headers (cuda_fp16.h) are not beside %s; install the whole toolkit, or "
                "set CUDA_HOME to one",
                info->library);
}

/* A file's size and start: enough to tell releases apart, and the same wherever it is installed. */
static void hash_release(struct hasher *hasher, const char *folder, const char *name) {
    char *path = xasprintf("%s%s", folder, name), start[16 * KIB];
    struct stat status = {0};
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    free(path);
    ssize_t size = fd < 0 || fstat(fd, &status) ? 0 : read(fd, start, sizeof start);
    hasher_add(hasher, &status.st_size, sizeof status.st_size);
    hasher_add(hasher, start, size > 0 ? (size_t)size : 0);
    if (fd >= 0)
        close(fd);
}

static struct digest fingerprint(const struct toolkit *toolkit) {
    static const char *const cuda[] = {"/cuda_runtime_api.h", "/cuda_fp16.h", "/cuda_fp16.hpp",
                                       "/cuda_bf16.hpp", "/cooperative_groups.h"};
    static const char *const cccl[] = {"/cub/version.cuh", "/cuda/std/__cccl/version.h"};
    struct hasher hasher;
    hasher_start(&hasher);
    hasher_add_string(&hasher, KJIT_VERSION " " COMPILE_REVISION);
    hasher_add(&hasher, &toolkit->info.version, sizeof toolkit->info.version);
    hash_release(&hasher, "", toolkit->info.library);
    for (size_t i = 0; i < COUNT_OF(cuda); i++)
        hash_release(&hasher, toolkit->include_dirs[0], cuda[i]);
    for (size_t i = 0; i < COUNT_OF(cccl); i++)
        hash_release(&hasher, toolkit->include_dirs[1], cccl[i]);
    for (const struct embedded_file *file = embedded_files; file->path; file++)
        if (!strncmp(file->path, "src/", 4)) {
            hasher_add_string(&hasher, file->path);
            hasher_add_string(&hasher, file->text);
        }
    return hasher_finish(&hasher);
}

bool toolkit_open(struct toolkit *toolkit) {
    *toolkit = (struct toolkit){0};
    if (!open_library(toolkit, &toolkit->info.problem))
        return false;
    read_versions(toolkit);
    if (!find_headers(toolkit, &toolkit->info.problem))
        return false;
    toolkit->info.fingerprint = fingerprint(toolkit);
    return true;
}

bool toolkit_check_arch(const struct toolkit *toolkit, const char *arch, struct error *error) {
    long wanted = strtol(strchr(arch, '_') + 1, NULL, 10);
    for (int i = 0; i < toolkit->arch_count; i++)
        if (toolkit->archs[i] == wanted)
            return true;
    struct bytes known = {0};
    for (int i = 0; i < toolkit->arch_count; i++)
        bytes_printf(&known, " sm_%d", toolkit->archs[i]);
    fail(error, KJIT_INVALID, "arch", "NVRTC %u.%u cannot compile for %s; it knows%s",
         toolkit->info.version / 1000, toolkit->info.version % 1000 / 10, arch,
         known.size ? known.data : " no architecture");
    bytes_free(&known);
    return false;
}

static struct blob fetch(nvrtcProgram program, nvrtcResult (*get_size)(nvrtcProgram, size_t *),
                         nvrtcResult (*get)(nvrtcProgram, char *), struct arena *arena) {
    size_t size = 0;
    if (get_size(program, &size) != NVRTC_SUCCESS || !size)
        return (struct blob){"", 0};
    char *data = arena_alloc(arena, size + 1);
    return (struct blob){data, get(program, data) == NVRTC_SUCCESS ? size : 0};
}

struct nvrtc_output toolkit_compile(const struct toolkit *toolkit, const struct nvrtc_input *input,
                                    struct arena *arena) {
    struct nvrtc_output output = {.log = "", .ptx = ""};
    const struct strings *names = &input->name_expressions;
    nvrtcProgram program;
    output.status =
        toolkit->CreateProgram(&program, input->text, UNIT_NAME, (int)input->header_names.count,
                               input->header_texts.items, input->header_names.items);
    output.status_name = toolkit->GetErrorString(output.status);
    if (output.status != NVRTC_SUCCESS)
        return output;
    for (size_t i = 0; i < names->count; i++)
        toolkit->AddNameExpression(program, names->items[i]);
    output.status =
        toolkit->CompileProgram(program, (int)input->options.count, input->options.items);
    output.log = fetch(program, toolkit->GetProgramLogSize, toolkit->GetProgramLog, arena).data;
    for (size_t i = 0; output.status == NVRTC_SUCCESS && i < names->count; i++) {
        const char *lowered = NULL;
        output.status = toolkit->GetLoweredName(program, names->items[i], &lowered);
        strings_add(&output.lowered_names, arena, arena_strdup(arena, lowered ? lowered : ""));
    }
    if (output.status == NVRTC_SUCCESS) {
        output.ptx = fetch(program, toolkit->GetPTXSize, toolkit->GetPTX, arena).data;
        output.cubin = fetch(program, toolkit->GetCUBINSize, toolkit->GetCUBIN, arena);
    }
    toolkit->DestroyProgram(&program);
    output.status_name = toolkit->GetErrorString(output.status);
    return output;
}
