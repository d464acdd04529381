/* The table of methods, and those that only pass a call on. */
#include "server/methods.h"

#include "base/wire.h"
#include "server/connection.h"

#include <string.h>
#include <unistd.h>

static bool arrive_templates(struct request *request) {
    bytes_put(&request->result, "{\"templates\":");
    template_set_put_json(&request->result, request->session->server->config->templates);
    bytes_put(&request->result, "}");
    return true;
}

static bool arrive_ring(struct request *request) {
    struct connection *connection = request->session->connection;
    struct error *error = &request->error;
    uint64_t version = 0;
    int fd = connection_take_fd(connection, error);
    if (fd < 0)
        return false;
    if (!json_get_u64(request->params, "version", 0, UINT32_MAX, &version, error) ||
        version != WIRE_VERSION)
        fail(error, KJIT_INVALID, "version",
             "the client's ring is version %u and the daemon's %d; use the libkjit that came with "
             "kjitd " KJIT_VERSION,
             (unsigned)version, WIRE_VERSION);
    else if (json_check_keys(request->params, KEYS("version"), error))
        connection_open_ring(connection, fd, error);
    close(fd);
    return !error->kind;
}

void method_answer(void *context, struct bytes *result, const struct error *error) {
    struct request *request = context;
    if (result) {
        request->result = *result;
        *result = (struct bytes){0};
    } else {
        error_copy(&request->error, error);
    }
    request_wake(request);
}

static bool arrive_cache_list(struct request *request) {
    request->busy++;
    kernels_list(request->session->server->kernels, request->params, method_answer, request);
    return true;
}

static bool arrive_cache_clear(struct request *request) {
    request->busy++;
    kernels_clear(request->session->server->kernels, request->params, method_answer, request);
    return true;
}

static const struct method *const methods[] = {
    &run_method,
    &buffer_read_method,
    &buffer_write_method,
    &buffer_create_method,
    &buffer_free_method,
    &sync_method,
    &prepare_method,
    &release_method,
    &compile_method,
    &inspect_method,
    &warm_method,
    &wait_method,
    &tune_method,
    &buffer_accept_method,
    &buffer_list_method,
    &buffer_export_method,
    &host_map_method,
    &host_unmap_method,
    &info_method,
    &stats_method,
    &explain_method,
    &(const struct method){"templates", KEYS(NULL), .arrive = arrive_templates},
    &(const struct method){"ring.open", .arrive = arrive_ring},
    &(const struct method){"cache.list", .arrive = arrive_cache_list},
    &(const struct method){"cache.clear", .arrive = arrive_cache_clear},
};

const struct method *method_find(const char *name, struct error *error) {
    const char *names[COUNT_OF(methods) + 1];
    for (size_t i = 0; i < COUNT_OF(methods); i++) {
        names[i] = methods[i]->name;
        if (strcmp(names[i], name) == 0)
            return methods[i];
    }
    names[COUNT_OF(methods)] = NULL;
    fail_unknown(error, KJIT_NOT_FOUND, "method", "method", name, names);
    return NULL;
}
