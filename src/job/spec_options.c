#include "job/spec_options.h"

#include "base/json.h"

#include <string.h>

/* NVRTC takes each with one dash or two, and any value after "=". */
// clang-format off
static const char *const ALLOWED[] = {
    "use_fast_math", "ftz", "prec-sqrt", "prec-div", "fmad", "std", "maxrregcount", "restrict",
    "generate-line-info", "lineinfo", "device-debug", "G", "dopt", "Ofast-compile", "Ofc",
    "extra-device-vectorization", "device-as-default-execution-space", "default-device",
    "device-int128", "device-float128", "builtin-move-forward", "builtin-initializer-list",
    "modify-stack-limit", "jump-table-density", "jtd", "device-stack-protector", "disable-warnings",
    "w", "diag-error", "diag-suppress", "diag-warn", "display-error-number", "err-no",
    "no-display-error-number", "no-err-no", "optimization-info", "opt-info", "undefine-macro",
    NULL};

static const char *const ALLOWED_FOR_PTXAS[] = {
    "v", "verbose", "O0", "O1", "O2", "O3", "opt-level", "dlcm", "def-load-cache", "dscm",
    "def-store-cache", "flcm", "force-load-cache", "fscm", "force-store-cache", "maxrregcount",
    "fmad", "warn-spills", "warn-on-spills", "warn-lmem-usage", "warn-on-local-memory-usage",
    "warn-double-usage", "warn-on-double-precision-use", "Werror", "warning-as-error", "w",
    "disable-warnings", "allow-expensive-optimizations", "register-usage-level", NULL};
// clang-format on

static const struct {
    const char *prefix, *instead;
} REPLACED[] = {
    {"I", "give the folder in include_dirs"},
    {"include", "give the folder in include_dirs, and #include the file"},
    {"pre-include", "give the folder in include_dirs, and #include the file"},
    {"arch", "give it as arch"},
    {"gpu-architecture", "give it as arch"},
    {"gencode", "give it as arch"},
    {"O", "NVRTC always optimises, so leave it out"},
    {"expt-relaxed-constexpr", "use -default-device"},
};

static const char *without_dashes(const char *option) {
    return option + (option[0] == '-') + (option[0] == '-' && option[1] == '-');
}

/* A value has no spaces or commas that could start another option, except in lists of numbers. */
static bool is_listed(const char *option, const char *const *names) {
    const char *name = without_dashes(option);
    for (; *option == '-' && *names; names++) {
        const char *rest = text_after(name, *names);
        if (rest && (!*rest || *rest == '='))
            return !strpbrk(rest, " \t\r\n\v\f\"'@") && !strstr(rest, ",-") && !strstr(rest, "=-");
    }
    return false;
}

bool spec_option_check(const char *option, struct error *error) {
    const char *name = without_dashes(option);
    const char *ptxas = text_after(name, "Xptxas=");
    ptxas = ptxas ? ptxas : text_after(name, "ptxas-options=");
    if (*option == '-' && ptxas ? is_listed(ptxas, ALLOWED_FOR_PTXAS) : is_listed(option, ALLOWED))
        return true;
    if (text_after(option, "-U") && option[2] && !strpbrk(option, " \t\r\n\v\f"))
        return true;
    for (size_t i = 0; i < COUNT_OF(REPLACED); i++)
        if (text_after(name, REPLACED[i].prefix))
            return fail(error, KJIT_INVALID, NULL, "the option \"%.200s\" is not allowed: %s",
                        option, REPLACED[i].instead);
    const char *nearest = nearest_name(name, ALLOWED);
    return fail(error, KJIT_INVALID, NULL,
                "the option \"%.200s\" is not allowed: only options that tune code or diagnostics "
                "are, each as one string such as \"--maxrregcount=32\" or \"-Xptxas=-O2\"%s%s",
                option, nearest ? "; the nearest is --" : "", nearest ? nearest : "");
}

/* NVRTC takes "-DX", "-D X" and "-D=X" alike. */
static const char *macro_option(const char *option, const char *brief, const char *full) {
    const char *value = text_after(option, brief);
    if (value)
        return value + strspn(value, "= ");
    return *option == '-' ? text_after(without_dashes(option), full) : NULL;
}

const char *spec_option_define(const char *option) {
    return macro_option(option, "-D", "define-macro=");
}

const char *spec_option_undefine(const char *option) {
    return macro_option(option, "-U", "undefine-macro=");
}

const char *spec_option_in_effect(const char *option) {
    return strstr(option, "=c++03") || strstr(option, "=c++11") ? "-std=c++14" : option;
}
