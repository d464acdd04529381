/* Cache entries, and what is read from a module's PTX. */
#include "compile/prelude.h"
#include "compile/ptx.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static const struct param PARAMS[] = {
    {PARAM_POINTER, KJIT_F32, .read_only = true, .alignment = 4, .size = 8, .spelling = "float*"},
    {PARAM_NUMBER, KJIT_I32, .offset = 8, .size = 4, .spelling = "int"},
};

static struct bytes sample_entry(void) {
    struct kernel kernel = {
        .spec = {.source = "\"text\"", .entry = "k", .shared_bytes = 64, .specialize_shared = true},
        .target = {.arch = "sm_90"},
        .dependencies = &(struct dependency){.path = "/a.h", .absent = true},
        .dependency_count = 1,
        .symbol = "_Z1k",
        .params = PARAMS,
        .param_count = COUNT_OF(PARAMS),
        .param_bytes = 12,
        .variables = &(struct variable){"taps", "taps", VARIABLE_CONSTANT, KJIT_F32, 16},
        .variable_count = 1,
        .warnings = (const char *[]){"careful", NULL},
        .cubin = {"a\0b", 3},
    };
    struct bytes entry = {0};
    kernel_encode(&kernel, &entry);
    return entry;
}

static void an_entry_reads_back(void **state) {
    (void)state;
    struct bytes entry = sample_entry(), again = {0};
    struct kernel *kernel = kernel_decode(&entry, &(struct error){0});
    assert_non_null(kernel);
    assert_string_equal(kernel->spec.source, "\"text\"");
    assert_int_equal(kernel->spec.shared_bytes, 64);
    assert_int_equal(kernel->params[1].offset, 8);
    assert_string_equal(kernel->warnings[0], "careful");
    assert_null(kernel->warnings[1]);
    assert_null(kernel->sim_refusal);
    assert_int_equal((uintptr_t)kernel->cubin.data % 16, 0);
    kernel_encode(kernel, &again);
    assert_int_equal(again.size, kernel->encoded.size);
    assert_memory_equal(again.data, kernel->encoded.data, again.size);
    bytes_free(&again);
    kernel_release(kernel);
}

static void a_cut_or_changed_entry_is_refused(void **state) {
    (void)state;
    struct bytes whole = sample_entry();
    for (size_t at = 0; at < whole.size; at++) {
        struct bytes cut = sample_entry(), changed = sample_entry();
        bytes_truncate(&cut, at);
        changed.data[at] ^= 1;
        assert_null(kernel_decode(&cut, &(struct error){0}));
        assert_null(kernel_decode(&changed, &(struct error){0}));
    }
    bytes_free(&whole);
}

static void a_right_checksum_does_not_excuse_wrong_fields(void **state) {
    (void)state;
    struct bytes whole = sample_entry();
    size_t body = whole.size - sizeof(struct digest);
    for (size_t at = 0; at < body; at++)
        for (int bit = 0; bit < 8; bit++) {
            struct bytes entry = sample_entry();
            entry.data[at] ^= (char)(1 << bit);
            struct digest checksum = digest_of(entry.data, body);
            memcpy(entry.data + body, &checksum, sizeof checksum);
            struct kernel *kernel = kernel_decode(&entry, &(struct error){0});
            for (size_t i = 0; kernel && i < kernel->param_count; i++) {
                const struct param *param = &kernel->params[i];
                assert_in_range(param->offset + param->size, 1, kernel->param_bytes);
                assert_true(param->size >= type_size(param->type));
            }
            kernel_release(kernel);
        }
    bytes_free(&whole);
}

static const char MODULE[] = ".version 9.0\n.target sm_90, debug\n"
                             ".extern .func (.param .b32 r) vprintf(.param .b64 a);\n"
                             ".func helper();\n"
                             ".global .align 1 .b8 $str[3] = {104, 105};\n"
                             ".global .attribute(.managed) .align 4 .u32 _ZN1a5countE;\n"
                             ".global .align 8 .u64 pointer = generic(_ZN1a5countE);\n"
                             ".global .align 4 .u32 unused; // as is } this\n"
                             ".const .align 4 .b8 taps[12];\n"
                             ".extern .shared .align 16 .b8 first[];\n"
                             ".extern .shared .align 16 .b8 second[];\n"
                             ".entry quiet() .maxntid 8, 4, 2 .pragma \"nounroll\";\n"
                             "{ atom.shared.add.u32 %r1, [first], 1; }\n"
                             ".entry busy() .reqnctapercluster 2, 1, 1\n"
                             "{ { call.uni helper, (); } st.shared.u8 [first], 0; }\n"
                             ".func helper() { " SHARED_INIT_MARK "\n"
                             "ld.u64 %rd1, [pointer]; red.add.u32 [%rd1], 1; mov.u64 %rd2, $str;\n"
                             "st.shared.u8 [second+4], 0; call.uni (r), vprintf, (a); }\n";

static void only_what_an_entry_reaches_counts(void **state) {
    (void)state;
    struct arena arena = {0};
    struct kernel quiet = {.symbol = "quiet", .ptx = MODULE},
                  busy = {.symbol = "busy", .ptx = MODULE};
    ptx_describe(&quiet, &arena);
    assert_true(quiet.uses_dynamic_shared && !quiet.warnings);
    assert_false(quiet.prints || quiet.uses_global_atomics || quiet.calls_shared_init);
    assert_int_equal(quiet.max_threads, 64);
    assert_int_equal(quiet.variable_count, 1);
    assert_int_equal(quiet.variables[0].bytes, 12);

    ptx_describe(&busy, &arena);
    assert_true(busy.prints && busy.uses_global_atomics && busy.calls_shared_init);
    assert_non_null(strstr(busy.warnings[0], "first and second"));
    assert_int_equal(busy.max_threads, 0);
    assert_int_equal(busy.cluster[0], 2);
    assert_int_equal(busy.variable_count, 3);
    assert_string_equal(busy.variables[0].name, "a::count");
    assert_int_equal(busy.variables[1].bytes, 8);
    arena_free(&arena);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_entry_reads_back),
        cmocka_unit_test(a_cut_or_changed_entry_is_refused),
        cmocka_unit_test(a_right_checksum_does_not_excuse_wrong_fields),
        cmocka_unit_test(only_what_an_entry_reaches_counts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
