#include "compile/build.h"

#include "base/system.h"
#include "compile/diagnose.h"
#include "compile/host_code.h"
#include "compile/includes.h"
#include "compile/pch.h"
#include "compile/prelude.h"
#include "compile/probe.h"
#include "compile/ptx.h"
#include "compile/sim_build.h"
#include "job/spec_options.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define MAX_ROUNDS 6
#define MAX_MENDS 40

struct build {
    const struct toolkit *toolkit;
    const char *pch_folder;
    struct kernel *kernel;
    const struct spec *spec;
    struct arena *arena;
    struct includes includes;
    struct host_code host_code;
    struct strings hoisted;    /* included ahead of the defines, which so cannot break them */
    struct strings paths_read; /* as NVRTC lists them, when the scan is incomplete */
    bool minimal, without_report;
};

static void add_option(struct build *build, struct nvrtc_input *input, const char *option) {
    strings_add(&input->options, build->arena, option);
}

static void add_search_path(struct build *build, struct nvrtc_input *input, bool users) {
    const char *const toolkits[] = {build->toolkit->include_dirs[0],
                                    build->toolkit->include_dirs[1], NULL};
    for (const char *const *dir = users ? build->spec->include_dirs : toolkits; dir && *dir; dir++)
        if (!users || build->includes.incomplete)
            add_option(build, input, arena_printf(build->arena, "--include-path=%s", *dir));
}

static void add_options(struct build *build, struct nvrtc_input *input) {
    const struct spec *spec = build->spec;
    /* ptxas runs for a compute_XX target too, since only it knows the kernel's resources. */
    add_option(build, input,
               arena_printf(build->arena, "-arch=sm%s", strchr(build->kernel->target.arch, '_')));
    if (!build->without_report)
        add_option(build, input, "-Xptxas=-v");
    if (build->toolkit->info.version >= 12090)
        add_option(build, input, "-no-cache");
    if (build->minimal)
        add_option(build, input, "-minimal");
    /* Unless the user's headers replace some of the toolkit's, those never search include_dirs. */
    add_search_path(build, input, build->includes.shadows_toolkit);
    add_search_path(build, input, !build->includes.shadows_toolkit);
    if (build->includes.incomplete)
        add_option(build, input, "-Xcudafe=-H");
    for (const struct named_text *define = spec->defines;
         spec->define_count && define < spec->defines + spec->define_count; define++)
        if (macro_configures_toolkit(define->name))
            add_option(build, input,
                       arena_printf(build->arena, "-D%s=%s", define->name, define->text));
    for (const char *const *option = spec->options; option && *option; option++)
        add_option(build, input, spec_option_in_effect(*option));
}

static void put_hoisted(struct bytes *out, const struct build *build) {
    for (size_t i = 0; i < build->hoisted.count; i++)
        bytes_printf(out, "#include <%s>\n", build->hoisted.items[i]);
}

/* NVRTC lists the headers that it reads on standard error. */
static struct nvrtc_output compile_noting_paths(struct build *build,
                                                const struct nvrtc_input *input) {
    int saved = dup(STDERR_FILENO), list = memfd_create("headers", MFD_CLOEXEC);
    if (saved < 0 || list < 0 || dup2(list, STDERR_FILENO) < 0)
        abort();
    struct nvrtc_output output = toolkit_compile(build->toolkit, input, build->arena);
    dup2(saved, STDERR_FILENO);
    struct bytes text = {0};
    if (lseek(list, 0, SEEK_SET) != 0 || !fd_read_all(list, GIB, &text))
        abort();
    for (char *rest = text.data, *line; (line = strsep(&rest, "\n"));)
        if (*line == '/' && !strings_have(&build->paths_read, line))
            strings_add(&build->paths_read, build->arena, arena_strdup(build->arena, line));
    bytes_free(&text);
    close(list);
    close(saved);
    return output;
}

static bool may_precompile(const struct build *build) {
    return build->pch_folder && build->toolkit->precompiles && build->hoisted.count &&
           !build->includes.shadows_toolkit && !build->includes.incomplete;
}

/* `extra_option` may be NULL. */
static struct nvrtc_output compile(struct build *build, struct strings name_expressions,
                                   const char *extra_option) {
    struct nvrtc_input input = {.header_names = build->includes.header_names,
                                .header_texts = build->includes.header_texts};
    struct bytes text = {0};
    const char *pch = NULL;
    add_options(build, &input);
    put_hoisted(&text, build);
    if (may_precompile(build)) {
        bytes_put(&text, "#pragma nv_hdrstop\n");
        input.text = text.data;
        pch = pch_obtain(build->toolkit, build->pch_folder, &input, build->arena);
    }
    if (pch)
        add_option(build, &input, arena_printf(build->arena, "--use-pch=%s", pch));
    if (extra_option)
        add_option(build, &input, extra_option);
    bytes_put(&text, "#line 1 \"<kjit>\"\n");
    probe_put_header(&text);
    prelude_put_body(&text, build->spec, build->includes.source);
    input.text = text.data;
    input.name_expressions = name_expressions;
    struct nvrtc_output output = build->includes.incomplete
                                     ? compile_noting_paths(build, &input)
                                     : toolkit_compile(build->toolkit, &input, build->arena);
    bytes_free(&text);

    /* A file that NVRTC turned down must neither fail the compile nor leave words in its log. */
    if (pch && !strstr(output.log, "using precompiled header file")) {
        unlink(pch);
        build->pch_folder = NULL;
        return compile(build, name_expressions, extra_option);
    }
    return output;
}

static bool hoist(struct build *build, const char *header) {
    if (!header || strings_have(&build->hoisted, header))
        return false;
    strings_add(&build->hoisted, build->arena, header);
    return true;
}

static bool hoist_all(struct build *build, const struct strings *headers) {
    bool changed = false;
    for (size_t i = 0; i < headers->count; i++)
        changed |= hoist(build, headers->items[i]);
    return changed;
}

/* -minimal saves a fifth of a small compile by leaving out the runtime's declarations. A source
 * that needs one fails and is compiled again; one that only tests for one would not notice. */
static bool may_be_minimal(const struct build *build) {
    const struct includes *includes = &build->includes;
    for (size_t i = 0; i < includes->texts.count; i++)
        if (strstr(includes->texts.items[i], "CUDART_"))
            return false;
    for (size_t i = 0; i < includes->toolkit.count; i++)
        if (!strstr(includes->toolkit.items[i], "f16.h") &&
            !strstr(includes->toolkit.items[i], "fp16.h"))
            return false;
    return build->toolkit->info.version >= 12040 && !includes->incomplete;
}

static void choose_preamble(struct build *build) {
    const struct spec *spec = build->spec;
    build->hoisted = (struct strings){0};
    hoist_all(build, &build->includes.leading);
    hoist(build, prelude_type_header(spec->type));
    for (size_t i = 0; i < spec->shared_count; i++)
        hoist(build, prelude_type_header(spec->shared[i].type));
    build->minimal = may_be_minimal(build);
    build->without_report = false;
    build->host_code = (struct host_code){0};
}

static bool cut_host_code(struct build *build, const char *log, bool unclear) {
    return host_code_cut(&build->host_code, &build->includes, build->spec, log, unclear,
                         build->arena);
}

/* Changes something that may let the next compile succeed, the surest remedy first. */
static bool mend(struct build *build, const char *log) {
    bool was_minimal = build->minimal;
    build->minimal = false;
    return cut_host_code(build, log, false) ||
           hoist(build, diagnose_missing_header(log, &build->hoisted)) || was_minimal ||
           cut_host_code(build, log, true);
}

/* A source gets nothing that it did not ask for unless it fails without. */
static struct nvrtc_output compile_entry(struct build *build) {
    struct strings names = {0};
    strings_add(&names, build->arena, build->spec->entry);
    strings_add(&names, build->arena, probe_for_signature(build->spec->entry, build->arena));
    struct nvrtc_output output = compile(build, names, NULL);
    for (int i = 0; i < MAX_MENDS && output.status == NVRTC_ERROR_COMPILATION &&
                    !diagnose_blames_entry(output.log) && mend(build, output.log);
         i++)
        output = compile(build, names, NULL);
    if (output.status != NVRTC_ERROR_COMPILATION || !build->spec->define_count)
        return output;
    /* A define may have broken a toolkit header that is included under a condition. */
    struct strings before = build->hoisted;
    if (!hoist_all(build, &build->includes.toolkit))
        return output;
    struct nvrtc_output shielded = compile(build, names, NULL);
    if (shielded.status == NVRTC_SUCCESS)
        return shielded;
    build->hoisted = before;
    return output;
}

static bool explain_entry(struct build *build, const char *log, struct error *error) {
    struct nvrtc_output plain = compile(build, (struct strings){0}, NULL);
    if (plain.status != NVRTC_SUCCESS)
        return diagnose_source(&plain, build->spec, build->arena, error);
    struct strings entries = ptx_entries(plain.ptx, build->arena);
    return diagnose_entry(log, build->spec, &entries, &build->includes.texts, build->arena, error);
}

/* Marks a const variable by emptying it. One that cannot be named from outside, such as a
 * function's own static, stays untyped; halving the list finds which. */
static void probe_variables(struct build *build, struct variable **variables, size_t count) {
    struct strings names = {0};
    for (size_t i = 0; i < count; i++)
        strings_add(&names, build->arena, probe_for_variable(variables[i]->name, build->arena));
    struct nvrtc_output output = compile(
        build, names, build->toolkit->info.version >= 13000 ? "-fdevice-syntax-only" : NULL);
    for (size_t i = 0; output.status == NVRTC_SUCCESS && i < count; i++)
        if (!probe_read_variable(output.lowered_names.items[i], variables[i], build->arena))
            variables[i]->bytes = 0;
    if (output.status != NVRTC_SUCCESS && count > 1) {
        probe_variables(build, variables, count / 2);
        probe_variables(build, variables + count / 2, count - count / 2);
    }
}

/* The variables' names are known only now, so their types take a second, shorter compile. The
 * const ones are dropped: no kernel writes them, and their values may be folded into the code. */
static void type_variables(struct build *build) {
    struct kernel *kernel = build->kernel;
    struct variable *variables = (struct variable *)kernel->variables;
    struct variable **unknown =
        ARENA_NEW(build->arena, struct variable *, kernel->variable_count + 1);
    size_t count = 0;
    for (size_t i = 0; i < kernel->variable_count; i++)
        if (variables[i].kind != VARIABLE_SHARED_INIT &&
            strncmp(variables[i].symbol, "_ZZ", 3) != 0)
            unknown[count++] = &variables[i];
    if (count)
        probe_variables(build, unknown, count);
    count = 0;
    for (size_t i = 0; i < kernel->variable_count; i++)
        if (variables[i].bytes)
            variables[count++] = variables[i];
    kernel->variable_count = count;
}

static bool build_for_device(struct build *build, struct error *error) {
    struct kernel *kernel = build->kernel;
    struct arena *arena = build->arena;
    choose_preamble(build);
    struct nvrtc_output output = compile_entry(build);
    if (output.status == NVRTC_ERROR_NAME_EXPRESSION_NOT_VALID || diagnose_blames_entry(output.log))
        return explain_entry(build, output.log, error);
    /* NVRTC logs ptxas's report in place of its errors. */
    build->without_report = output.status != NVRTC_SUCCESS && strstr(output.log, "ptxas info");
    if (build->without_report)
        output.log = compile_entry(build).log;
    if (output.status != NVRTC_SUCCESS) {
        diagnose_source(&output, build->spec, arena, error);
        host_code_explain(&build->host_code, arena, error);
        return false;
    }

    kernel->symbol = output.lowered_names.items[0];
    kernel->log = host_code_note(&build->host_code, diagnose_clean_log(output.log, arena), arena);
    kernel->ptx = output.ptx;
    kernel->cubin = output.cubin;
    probe_read_signature(output.lowered_names.items[1], kernel, arena);
    if (!output.cubin.size || !ptxas_read_report(output.log, kernel, arena) ||
        !cubin_place_params(kernel, arena))
        return fail(error, KJIT_COMPILE_FAILED, "entry",
                    "kjit cannot read the parameters and resources of %.200s from NVRTC's output",
                    build->spec->entry);
    if (!strncmp(kernel->target.arch, "compute_", 8))
        kernel->cubin = (struct blob){0};
    ptx_describe(kernel, arena);
    type_variables(build);
    return true;
}

static bool build_for_host(struct build *build, struct error *error) {
    const struct includes *includes = &build->includes;
    struct bytes text = {0};
    prelude_put_defines(&text, build->spec, true);
    if (!build->minimal)
        bytes_put(&text, "#include <kjit_sim/runtime_types.h>\n");
    put_hoisted(&text, build);
    prelude_put_body(&text, build->spec, includes->source);
    struct sim_unit unit = {text.data, includes->own_headers, includes->own_count,
                            build->toolkit->info.include_dir};
    bool built = sim_build(&unit, build->kernel, build->arena, error);
    bytes_free(&text);
    return built;
}

static bool scan(struct build *build, struct error *error) {
    return includes_scan(build->toolkit, build->spec, &build->paths_read, build->arena,
                         &build->includes, error);
}

/* The headers are read before and after each round, and it counts only if they held still. */
bool build_kernel(const struct toolkit *toolkit, const char *pch_folder, struct kernel *kernel,
                  struct arena *arena, struct error *error) {
    const struct kernel request = *kernel;
    struct build build = {.toolkit = toolkit,
                          .pch_folder = pch_folder,
                          .kernel = kernel,
                          .spec = &request.spec,
                          .arena = arena};
    if (!toolkit_check_arch(toolkit, kernel->target.arch, error) || !scan(&build, error))
        return false;
    for (int round = 0; round < MAX_ROUNDS; round++) {
        struct digest before = build.includes.state;
        *kernel = request;
        bool built = build_for_device(&build, error) &&
                     (!kernel->target.simulated || build_for_host(&build, error));
        if ((build.includes.dependency_count || build.includes.incomplete) && !scan(&build, error))
            return false;
        if (digest_equal(&before, &build.includes.state)) {
            kernel->compiler = toolkit->info.fingerprint;
            kernel->dependencies = build.includes.dependencies;
            kernel->dependency_count = build.includes.dependency_count;
            return built;
        }
    }
    return fail(error, KJIT_INTERRUPTED, "include_dirs",
                "the headers changed during each of %d compiles; try again when they hold still",
                MAX_ROUNDS);
}
