#include "compile/sim_build.h"

#include "base/embedded.h"
#include "base/system.h"
#include "compile/token.h"
#include "job/spec_options.h"

#include <errno.h>
#include <fcntl.h>
#include <regex.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define SIM_HEADERS "src/device/sim/headers/"
#define STDINT_SHIM "src/compile/headers/std/stdint.h"
#define MAX_OUTPUT_BYTES (256 * MIB)
#define MIN_SHARED_ALIGNMENT 128
#define MAX_SHARED_ALIGNMENT (128 * KIB)

static const char *const flags[] = {
    "-std=c++17", "-O1", "-pipe", "-w", "-Wfatal-errors", "-fdiagnostics-plain-output",
    /* Take what NVRTC takes, and mean the same by it. */
    "-fpermissive", "-Wno-narrowing", "-fsigned-char", "-fwrapv", "-fno-strict-aliasing",
    "-fno-math-errno", "-fno-builtin-printf", "-U_FORTIFY_SOURCE",
    /* Build only what the entry reaches, but keep variables that seem to be only read or written,
     * and do not split a call to __activemask() in two. */
    "-fwhole-program", "-fno-ipa-reference-addressable", "-fno-thread-jumps",
    /* The executor has libc and libm, and runtime.h has the rest. */
    "-shared", "-fPIC", "-nostdlib", "-Wl,-z,separate-code", "-fno-exceptions", "-fno-rtti",
    "-fno-threadsafe-statics", "-fno-asynchronous-unwind-tables", "-fno-gnu-unique",
    "-fno-sized-deallocation", "-fsanitize=bounds,alignment,return", "-fno-sanitize-recover",
    /* Every thread_local is found through __tls_get_addr(). */
    "-fno-extern-tls-init",
#ifdef __aarch64__
    "-mtls-dialect=trad",
#else
    "-mtls-dialect=gnu",
#endif
    "-Isim", "-Iinline", "-include", "kjit_sim/cuda.h"};

/* See runtime.h. It slows every access. */
static const char *const lockstep_flags[] = {"-fsanitize=thread",
                                             "--param=tsan-distinguish-volatile=1",
                                             "--param=tsan-instrument-func-entry-exit=0"};

struct build {
    const struct sim_unit *unit;
    struct kernel *kernel;
    struct arena *arena;
    struct error *error;
    char *folder;
};

static char *path_of(const struct build *build, const char *name) {
    return arena_printf(build->arena, "%s/%s", build->folder, name);
}

static bool put_file(const struct build *build, const char *folder, const char *name,
                     const char *text) {
    char *path = arena_printf(build->arena, "%s/%s/%s", build->folder, folder, name);
    char *slash = strrchr(path, '/');
    *slash = '\0';
    bool ok = folder_create(path);
    *slash = '/';
    int fd = ok ? open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600) : -1;
    ok = fd >= 0 && fd_write_all(fd, text, strlen(text));
    if (!ok)
        fail(build->error, KJIT_INTERNAL, NULL, "sim cannot write %s: %s", path, strerror(errno));
    if (fd >= 0)
        close(fd);
    return ok;
}

static const char *local_name(const struct build *build, size_t header) {
    const char *name = build->unit->headers[header].name;
    return *name == '/' ? arena_printf(build->arena, "kjit file %zu", header) : name;
}

/* g++ must see the header files as NVRTC did, so each #include of one is turned to its copy. */
static bool put_source(const struct build *build, const char *name, const char *text) {
    struct bytes out = {0};
    const char *copied = text;
    while (*text) {
        if (!token_is(token_next(&text), "include"))
            continue;
        const char *rest = text, *opener = token_next(&rest).start;
        struct token path = {opener + 1, *opener ? strcspn(opener + 1, "\">\n") : 0};
        for (size_t i = 0; path.size && *path.start == '/' && i < build->unit->header_count; i++)
            if (token_is(path, build->unit->headers[i].name)) {
                bytes_append(&out, copied, (size_t)(path.start - copied));
                bytes_put(&out, local_name(build, i));
                copied = path.start + path.size;
            }
    }
    bytes_put(&out, copied);
    bool ok = put_file(build, "inline", name, out.data);
    bytes_free(&out);
    return ok;
}

/* g++ records no alignment for an `extern __shared__` array, but the PTX does. */
static uint64_t dynamic_shared_alignment(const char *ptx) {
    static const char mark[] = ".extern .shared .align ";
    uint64_t alignment = MIN_SHARED_ALIGNMENT;
    while ((ptx = strstr(ptx, mark)))
        alignment = max_u64(alignment, strtoul(ptx += strlen(mark), NULL, 10));
    return min_u64(alignment, MAX_SHARED_ALIGNMENT);
}

static bool put_unit(const struct build *build) {
    const struct kernel *kernel = build->kernel;
    struct bytes text = {0};
    bytes_put(&text, build->unit->text);
    bytes_put(&text, "\n\n#line 1 \"entry\"\n"
                     "extern \"C\" __KJIT_EXPORT void __kjit_entry(const char *__kjit_params) {\n"
                     "__kjit_call<");
    for (size_t i = 0; i < kernel->param_count; i++)
        bytes_printf(&text, "%s%u", i ? ", " : "", kernel->params[i].offset);
    bytes_printf(&text, ">((%s), __kjit_params);\n}\n", kernel->spec.entry);
    bytes_printf(&text, "__KJIT_EXPORT unsigned __kjit_alignment = %lu;\n",
                 dynamic_shared_alignment(kernel->ptx));
    bool ok = put_source(build, "kjit unit.cc", text.data);
    bytes_free(&text);
    return ok;
}

static bool put_files(const struct build *build) {
    for (const struct embedded_file *file = embedded_files; file->path; file++) {
        if (!strncmp(file->path, SIM_HEADERS, strlen(SIM_HEADERS)) &&
            !put_file(build, "sim", file->path + strlen(SIM_HEADERS), file->text))
            return false;
        if (!strcmp(file->path, STDINT_SHIM) &&
            !put_file(build, "sim/nvrtc", "stdint.h", file->text))
            return false;
    }
    for (size_t i = 0; i < build->unit->header_count; i++)
        if (!put_source(build, local_name(build, i), build->unit->headers[i].text))
            return false;
    return put_unit(build);
}

static void push(struct bytes *list, const char *word) {
    bytes_append(list, &word, sizeof word);
}

/* NVRTC's own, from the line "Cuda compilation tools, release 13.0, V13.0.88" of its PTX. */
static void push_version(const struct build *build, struct bytes *words) {
    static const char *const parts[] = {"MAJOR", "MINOR", "BUILD"};
    char *mark = strstr(build->kernel->ptx, ", V"), *rest = mark ? mark + 2 : NULL;
    for (size_t i = 0; rest && *rest && i < COUNT_OF(parts); i++)
        push(words, arena_printf(build->arena, "-D__CUDACC_VER_%s__=%lu", parts[i],
                                 strtoul(rest + 1, &rest, 10)));
}

static void put_command(const struct build *build, const char *compiler, struct bytes *words) {
    const struct spec *spec = &build->kernel->spec;
    push(words, compiler);
    bytes_append(words, flags, sizeof flags);
    if (strstr(build->kernel->ptx, ".volatile.shared"))
        bytes_append(words, lockstep_flags, sizeof lockstep_flags);
    push_version(build, words);
    for (const char *const *option = spec->options; option && *option; option++) {
        /* These two change what a source says. */
        const char *standard = strstr(spec_option_in_effect(*option), "-std=");
        const char *undefined = spec_option_undefine(*option);
        if (undefined && *undefined)
            push(words, arena_printf(build->arena, "-U%s", undefined));
        else if (standard)
            push(words, standard);
    }
    for (const char *const *folder = spec->include_dirs; folder && *folder; folder++)
        push(words, arena_printf(build->arena, "-I%s", *folder));
    const char *toolkit = build->unit->toolkit_include;
    const char *rest[] = {"-isystem",
                          toolkit,
                          "-isystem",
                          arena_printf(build->arena, "%s/cccl", toolkit),
                          "inline/kjit unit.cc",
                          "-lgcc",
                          "-o",
                          "kernel.so",
                          NULL};
    bytes_append(words, rest, sizeof rest);
}

/* Runs the compiler in the build's folder, with its messages in English in the file "log". */
static bool run_compiler(const struct build *build, const char *compiler, int *status) {
    struct bytes words = {0}, environment = {0};
    put_command(build, compiler, &words);
    push(&environment, "LC_ALL=C");
    push(&environment, "TMPDIR=.");
    for (char **entry = environ; *entry; entry++)
        if (strncmp(*entry, "LC_ALL=", 7) && strncmp(*entry, "TMPDIR=", 7))
            push(&environment, *entry);
    push(&environment, NULL);

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addchdir_np(&actions, build->folder);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "log", O_WRONLY | O_CREAT, 0600);
    posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
    pid_t child;
    int problem = posix_spawnp(&child, compiler, &actions, NULL, (char **)words.data,
                               (char **)environment.data);
    posix_spawn_file_actions_destroy(&actions);
    bytes_free(&words);
    bytes_free(&environment);
    if (!problem && TEMP_FAILURE_RETRY(waitpid(child, status, 0)) < 0)
        problem = errno;
    return !problem || fail(build->error, KJIT_NO_DEVICE, NULL,
                            "sim builds kernels with g++, and cannot run \"%s\": %s; install g++, "
                            "or name it in CXX when you start kjitd",
                            compiler, strerror(problem));
}

static bool refuse(const struct build *build, const char *reason) {
    build->kernel->sim_refusal =
        arena_printf(build->arena, "sim cannot run this kernel, which needs a GPU: %s", reason);
    return true;
}

/* An error at a line is the source's, and any other is the machine's. */
static bool explain(const struct build *build, const char *compiler, const char *log) {
    regex_t pattern;
    regmatch_t found;
    regcomp(&pattern,
            "^.*(:[0-9]+: ([Ee]rror|fatal error: .*: No such file)|: undefined reference|"
            ": relocation).*$",
            REG_EXTENDED | REG_NEWLINE);
    bool located = !regexec(&pattern, log, 1, &found, 0);
    regfree(&pattern);
    if (!located)
        return fail(build->error, KJIT_INTERNAL, NULL, "sim's compiler \"%s\" failed: %s", compiler,
                    *log ? log : "it gave no message");
    int length = (int)min_u64((uint64_t)(found.rm_eo - found.rm_so), 400);
    char *line = arena_printf(build->arena, "%.*s", length, log + found.rm_so);
    if (strstr(line, "'asm'") || strstr(line, ": Error: ")) /* as the assembler spells it */
        return refuse(build, "it has inline PTX (give sim other code under #ifdef KJIT_SIM)");
    if (strstr(line, "/cooperative_groups"))
        return refuse(
            build,
            "of cooperative groups, sim has only thread_block, thread_group, grid_group, tiles "
            "of up to a warp, and reduce()");
    if (strstr(line, "cub/config.cuh"))
        return refuse(build, "it includes CUB");
    return refuse(build, arena_printf(build->arena, "it uses what sim lacks (%s)", line));
}

static bool compile(const struct build *build) {
    const char *compiler = getenv("CXX");
    if (!compiler || !*compiler)
        compiler = "g++";
    int status;
    if (!run_compiler(build, compiler, &status))
        return false;
    struct bytes output = {0};
    bytes_put(&output, "");
    const char *path = path_of(build, status ? "log" : "kernel.so");
    bool ok = file_read(path, MAX_OUTPUT_BYTES, &output) ||
              fail(build->error, KJIT_INTERNAL, NULL, "sim cannot read what \"%s\" wrote: %s",
                   compiler, strerror(errno));
    if (ok && status)
        ok = explain(build, compiler, output.data);
    else if (ok)
        build->kernel->host_code =
            (struct blob){arena_copy(build->arena, output.data, output.size), output.size};
    bytes_free(&output);
    return ok;
}

bool sim_build(const struct sim_unit *unit, struct kernel *kernel, struct arena *arena,
               struct error *error) {
    const char *temporary = getenv("TMPDIR");
    struct build build = {
        unit, kernel, arena, error,
        arena_printf(arena, "%s/kjit-sim-XXXXXX", temporary && *temporary ? temporary : "/tmp")};
    if ((uint64_t)kernel->cluster[0] * kernel->cluster[1] * kernel->cluster[2] > 1)
        return refuse(&build, "it runs in clusters");
    for (size_t i = 0; i < unit->header_count; i++) /* they become files in the folder */
        if (strstr(local_name(&build, i), "../"))
            return refuse(&build, "the name of one of its `headers` has \"../\" in it");
    if (!mkdtemp(build.folder))
        return fail(error, KJIT_INTERNAL, NULL, "sim cannot make the folder %s: %s", build.folder,
                    strerror(errno));
    bool ok = put_files(&build) && compile(&build);
    folder_remove_all(build.folder);
    return ok;
}
