/* The methods that take a job as JSON, with its values written into it. */
#include "base/base64.h"
#include "base/json_write.h"
#include "client/array.h"
#include "client/request.h"
#include "client/route.h"

#include <string.h>

static void put_array(struct bytes *out, const struct array *array) {
    bytes_put(out, "{");
    if (array->source == ARRAY_BYTES) {
        bytes_put(out, "\"base64\":\"");
        base64_put(out, array->bytes, array->byte_count);
        bytes_put(out, "\",");
    } else if (array->source == ARRAY_LIST) {
        bytes_put(out, "\"data\":");
        json_put_elements(out, KJIT_F64, array->bytes, shape_count(&array->shape));
        bytes_put(out, ",\"shape\":");
        json_put_shape(out, &array->shape);
        bytes_put(out, ",");
    } else if (array->source == ARRAY_BUFFER) {
        bytes_put(out, "\"buffer\":");
        json_put_string(out, array->from.handle);
        bytes_printf(out, ",\"offset\":%llu,", (unsigned long long)array->from.offset);
    } else if (array->source == ARRAY_HOST) {
        array_put_host(out, array->from);
        bytes_put(out, ",");
    }
    if (array->into.handle) {
        bytes_put(out, "\"into\":{");
        array_put_host(out, array->into);
        bytes_put(out, "},");
    } else if (array->out) {
        bytes_put(out, "\"out\":");
        json_put_string(out, array->out);
        bytes_put(out, ",");
    }
    if (array->shaped && array->type)
        json_put_form(out, array->type, &array->shape);
    else
        bytes_truncate(out, out->size - 1);
    bytes_put(out, "}");
}

static void put_value(struct bytes *out, const kjit_value *value) {
    static const kjit_type holders[] = {
        [NUMBER_REAL] = KJIT_F64, [NUMBER_SIGNED] = KJIT_I64, [NUMBER_UNSIGNED] = KJIT_U64};
    const struct value *wire = &value->wire;
    char text[NUMBER_TEXT_MAX];
    if (wire->kind == VALUE_ARRAY)
        put_array(out, &wire->array);
    else if (wire->kind == VALUE_TEXT)
        json_put_string(out, wire->text);
    else if (wire->kind == VALUE_BOOL)
        bytes_put(out, wire->number.i64 ? "true" : "false");
    else
        bytes_append(out, text, number_print(holders[wire->number.kind], &wire->number.u64, text));
}

kjit_status kjit_job_call(kjit_job *job, const char *method, kjit_result **result) {
    static const char *const methods[] = {"compile", "inspect", "tune", "cache.explain", NULL};
    kjit_client *client = job->client;
    kjit_result *request = request_new(client, result);
    struct bytes params = {0};
    struct load load;
    method = method ? method : "";
    bool reads_elements = strcmp(method, "tune") == 0;
    bool ok = (names_include(methods, method) ||
               fail_unknown(&client->error, KJIT_INVALID, "method", "method", method, methods)) &&
              job_weigh(job, &load) && (!reads_elements || job_take_stage(job, &load, request));
    if (ok) {
        job_route(job, request->stage, NULL);
        ok =
            job_print(job, put_value, &params) && client_send(client, request, method, params.data);
    }
    bytes_free(&params);
    return client_return(client, request_await(client, request, ok, result));
}

kjit_status kjit_prepare(kjit_job *job) {
    kjit_client *client = job->client;
    kjit_result *result;
    return client_return(
        client, job_check(job) &&
                    (*job->prepared || (job_update_text(job) &&
                                        client_call(client, "prepare", job->text.data, &result) &&
                                        result_into_handle(client, result, "job", job->prepared))));
}
