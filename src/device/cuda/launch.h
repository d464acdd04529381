/* Ops on the Driver API: one at a time, or as a graph. */
#pragma once

#include "device/cuda/driver.h"
#include "device/device.h"

struct device_module {
    CUmodule module;
    CUfunction function;
    uint32_t shared_allowed; /* the dynamic shared memory that the function has opted in to */
};

bool cuda_submit(struct device_stream *stream, const struct device_op *op, struct error *error);

struct device_graph *cuda_graph_create(const struct device_op *ops, size_t count,
                                       struct error *error);
bool cuda_graph_update(struct device_graph *graph, size_t index, const struct device_op *op);
bool cuda_graph_submit(struct device_stream *stream, struct device_graph *graph,
                       struct error *error);
void cuda_graph_free(struct device_graph *graph);
