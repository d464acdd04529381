/* A template's manifest, which is then expanded for its own example. */
#include "job/manifest.h"
#include "../fuzz.h"

static void expand_example(struct template_set *stock, const struct template *template) {
    struct error error = {0};
    struct run run = {0};
    /* Only a stock name parses, so the step gets its template afterwards. */
    cJSON *tree = cJSON_CreateObject();
    cJSON_AddStringToObject(tree, "template", "reverse");
    cJSON_AddItemToObject(tree, "args", cJSON_Duplicate(template_example_args(template), true));
    struct job *job = job_parse(tree, &(struct job_setting){.templates = stock}, &error);
    if (job && run_take_vars(&run, job, NULL, 0, &error)) {
        job->steps[0].template = template;
        fuzz_expand(&run, &error);
    }
    arena_free(&run.arena);
    job_release(job);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static struct template_set *stock;
    struct template template = {"fuzzed", .spec = {.source = ""}};
    struct bytes text = {0};
    struct arena arena = {0};
    struct error error = {0};
    stock = stock ? stock : template_set_load(NULL, &error);
    bytes_append(&text, data, size);
    cJSON *json = json_parse(text.data, size, JSON_PLAIN, &error);
    if (json && manifest_parse(json, &arena, &template.manifest, &error))
        expand_example(stock, &template);
    else
        assert(error.kind && *error.message);
    cJSON_Delete(json);
    arena_free(&arena);
    bytes_free(&text);
    return 0;
}
