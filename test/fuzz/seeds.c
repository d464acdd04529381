/* Writes the seed corpora under the working folder, with the product's own encoders, so that they
 * follow its formats. Standard input brings the requests, one a line. */
#include "base/embedded.h"
#include "base/system.h"
#include "cli/npy.h"
#include "fuzz.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void save(const char *target, const char *data, size_t size) {
    static unsigned count;
    char *path = xasprintf("%s/seed-%u", target, count++);
    assert(folder_create(target) && file_replace(path, data, size));
    free(path);
}

static void save_and_free(const char *target, struct bytes *seed) {
    save(target, seed->data, seed->size);
    bytes_free(seed);
}

static void seed_requests(void) {
    for (char line[4096]; fgets(line, sizeof line, stdin);) {
        struct bytes frames = {0};
        save("request", line, strlen(line));
        frame_begin(&frames, WIRE_JSON);
        bytes_put(&frames, line);
        frame_end(&frames, 0);
        save_and_free("ring", &frames);
    }

    /* A long list of numbers has a parser of its own. */
    struct bytes line = {0};
    bytes_put(&line, "{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"run\",\"params\":"
                     "{\"template\":\"reverse\",\"args\":{\"x\":[");
    for (int i = -150; i < 150; i++)
        bytes_printf(&line, "%g,", i * 0.25);
    bytes_put(&line, "1e3]}}}");
    save_and_free("request", &line);
    bytes_printf(&line,
                 "{\"jsonrpc\":\"2.0\",\"id\":\"%200s\\n\",\"method\":\"buffer.create\",\"params\":"
                 "{\"type\":\"f32\",\"data\":[",
                 "");
    for (int i = 0; i < 150; i++)
        bytes_printf(&line, "[%d,\"nan\"],", i);
    bytes_put(&line, "[1,2]]}}");
    save_and_free("request", &line);
}

static void seed_binary_runs(void) {
    static const char job[] = "{\"template\":\"reduce\",\"args\":{\"x\":{\"var\":\"x\"},"
                              "\"op\":{\"var\":\"op\"},\"axis\":{\"var\":\"axis\"}}}";
    const struct array arrays[] = {
        {ARRAY_BYTES, KJIT_I16, true, {2, {2, 3}}, .bytes = "twelve bytes", .byte_count = 12},
        {ARRAY_LIST, KJIT_UNTYPED, true, {1, {2}}, .bytes = (double[]){1, 2.5}, .byte_count = 16},
        {ARRAY_HOST, KJIT_F32, true, {1, {4}}, .from = {"h:0:1", 8}, "x", {"h:0:1", 64}}};
    for (size_t i = 0; i < COUNT_OF(arrays); i++) {
        struct bytes frames = {0};
        frame_begin(&frames, WIRE_RUN);
        wire_put_head(&frames, &(struct wire_head){i, WIRE_JOB, job, strlen(job), 3,
                                                   i == 2 ? "h:0:2" : NULL, WIRE_ASK_IF_SHORT});
        wire_put_value(&frames, "x", &(struct value){VALUE_ARRAY, .array = arrays[i]});
        wire_put_value(&frames, "op", &(struct value){VALUE_TEXT, .text = "sum"});
        wire_put_value(&frames, "axis", &(struct value){.kind = VALUE_NUMBER});
        frame_end(&frames, 0);
        save_and_free("ring", &frames);
    }
}

static void seed_entry(void) {
    struct kernel kernel = {
        .target = {"sm_90", true},
        .dependencies = (struct dependency[]){{.path = "/a/b.h"}, {"/c/b.h", .absent = true}},
        .dependency_count = 2,
        .symbol = "_Z1kPfi",
        .params =
            (struct param[]){{PARAM_POINTER, KJIT_F32, .alignment = 4, .size = 8, "float*"},
                             {PARAM_NUMBER, KJIT_I32, .offset = 8, .size = 4, .spelling = "int"}},
        .param_count = 2,
        .param_bytes = 12,
        .variables = &(struct variable){"gain", "gain", VARIABLE_CONSTANT, KJIT_F32, 4},
        .variable_count = 1,
        .registers = 8,
        .warnings = (const char *[]){"spills", NULL},
        .ptx = ".entry k",
        .cubin = {"\177ELF", 4}};
    struct arena arena = {0};
    struct error error = {0};
    struct bytes entry = {0};
    cJSON *spec = cJSON_Parse(
        "{\"source\":\"k\",\"entry\":\"k<T>\",\"type\":\"f32\",\"defines\":{\"N\":1},"
        "\"options\":[\"--use_fast_math\"],\"headers\":{\"a.h\":\"\"},\"include_dirs\":[\"/a\"],"
        "\"shared\":[{\"name\":\"tile\",\"type\":\"T\",\"shape\":[4],\"init\":\"zero\"}]}");
    assert(spec_parse(spec, NULL, NULL, &arena, &kernel.spec, &error));
    kernel_encode(&kernel, &entry);
    save("entry", entry.data, entry.size - sizeof(struct digest));
    struct kernel *decoded = kernel_decode(&entry, &error);
    assert(decoded);
    kernel_release(decoded);
    cJSON_Delete(spec);
    arena_free(&arena);
}

static void seed_npy(void) {
    struct bytes file = {0};
    npy_put_header(&file, KJIT_F16, &(struct shape){3, {2, 3, 2}});
    bytes_put(&file, "twelve halves of 2 bytes");
    save("npy", file.data, file.size);
    memcpy(memmem(file.data, file.size, "False", 5), "True ", 5);
    memcpy(memmem(file.data, file.size, "<f2", 3), ">i2", 3);
    save_and_free("npy", &file);
}

int main(void) {
    seed_requests();
    seed_binary_runs();
    seed_entry();
    seed_npy();
    for (const struct embedded_file *file = embedded_files; file->path; file++)
        if (strstr(file->path, ".json"))
            save("manifest", file->text, strlen(file->text));
}
