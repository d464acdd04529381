/* A job as JSON text, with its steps in their places. */
#include "base/json_write.h"
#include "client/array.h"
#include "client/job.h"

struct printer {
    struct bytes *out;
    value_printer *put;
    const kjit_job *next_step;
};

static void put_node(struct printer *printer, const kjit_job *job, const cJSON *node);

static void put_children(struct printer *printer, const kjit_job *job, const cJSON *node) {
    bool object = cJSON_IsObject(node), steps = node == json_get(job->root->tree, "steps");
    bytes_put(printer->out, object ? "{" : "[");
    const cJSON *child;
    cJSON_ArrayForEach (child, node) {
        if (child != node->child)
            bytes_put(printer->out, ",");
        if (object) {
            json_put_string(printer->out, child->string);
            bytes_put(printer->out, ":");
        }
        const kjit_job *step = steps && cJSON_IsNull(child) ? printer->next_step : NULL;
        if (step)
            printer->next_step = step->next;
        put_node(printer, step ? step : job, step ? step->tree : child);
    }
    bytes_put(printer->out, object ? "}" : "]");
}

static void put_node(struct printer *printer, const kjit_job *job, const cJSON *node) {
    const char *name = job_var_name(node);
    const kjit_value *value = name ? job_find_value(job, name) : NULL;
    if (value && value->form == FORM_JSON)
        bytes_put(printer->out, value->text.data);
    else if (value)
        printer->put(printer->out, value);
    else if (node->child)
        put_children(printer, job, node);
    else
        json_put_tree(printer->out, node);
}

bool job_print(const kjit_job *job, value_printer *put, struct bytes *out) {
    if (!bytes_reserve(out, 2 * job->text_estimate))
        return out_of_memory(&job->client->error, 2 * job->text_estimate);
    put_node(&(struct printer){out, put, job->steps}, job, job->tree);
    return true;
}

static void put_var(struct bytes *out, const kjit_value *value) {
    bytes_put(out, "{\"var\":");
    json_put_string(out, value->name);
    bytes_put(out, "}");
}

bool job_update_text(kjit_job *job) {
    return job->text.size || job_print(job, put_var, &job->text);
}
