#include "fuzz.h"

#include "device/device.h"

#include <stdlib.h>

static const struct gpu_info *h100(void) {
    static struct gpu_info gpus[MAX_GPUS];
    static unsigned count;
    assert(count || sim_device.start(1, gpus, &count, &(struct error){0}));
    return gpus;
}

static void store_small_array(const struct array *given) {
    struct array array = *given;
    struct error error = {0};
    if (!array_settle(&array, array.type ? array.type : KJIT_F32, &error) ||
        array_size(&array) > MIB)
        return;
    void *elements = malloc(array_size(&array));
    array_store(&array, elements, &error);
    free(elements);
}

void fuzz_expand(struct run *run, struct error *error) {
    bool expands = !run->job->kernel_only;
    for (size_t i = 0; i < run->operand_count; i++) {
        const struct value *value = &run->operands[i].value;
        if (value->kind == VALUE_ARRAY && value->array.source < ARRAY_BUFFER)
            store_small_array(&value->array);
        else if (value->kind == VALUE_ARRAY)
            expands = false;
    }
    for (size_t i = 0; i < run->job->step_count; i++)
        expands &= run->job->steps[i].template != NULL;
    assert(!expands || run_expand(run, h100(), error) || error->kind);
}

static void check_refusal(const struct request *request) {
    struct bytes reply = {0};
    struct error error = {0};
    assert(*request->error.message);
    rpc_render(request, &reply);
    if (request->transport == FROM_SOCKET) {
        cJSON *tree = json_parse(reply.data, reply.size, JSON_PLAIN, &error);
        assert(json_get(tree, "error"));
        cJSON_Delete(tree);
    }
    bytes_free(&reply);
}

void fuzz_message(struct message *message) {
    static struct job_setting setting;
    if (!setting.templates)
        setting.templates = template_set_load(NULL, &(struct error){0});
    struct request *request = rpc_parse(message, &setting);
    free(request->batch); /* only ever compared with NULL from here on */
    for (struct request *next; request; request = next) {
        next = request->next;
        if (!request->error.kind && request->job &&
            run_take_vars(&request->run, request->job, request->vars, request->var_count,
                          &request->error))
            fuzz_expand(&request->run, &request->error);
        if (request->error.kind)
            check_refusal(request);
        request_free_memory(request);
    }
}
