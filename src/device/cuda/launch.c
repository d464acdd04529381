#include "device/cuda/launch.h"

#include <stdlib.h>

struct device_graph {
    CUgraph graph; /* updates name its nodes, so it lives as long as the executable */
    CUgraphExec executable;
    CUgraphNode nodes[];
};

/* A launch as the driver takes it. Every setting travels with the launch, and none with the
 * function, so one job's cannot reach another's. */
struct kernel_call {
    CUlaunchAttribute attributes[3];
    unsigned attribute_count;
    size_t param_bytes;
    void *extra[5];
    CUDA_KERNEL_NODE_PARAMS node;
};

static bool describe_call(const struct device_op *op, struct kernel_call *call,
                          struct error *error) {
    const struct geometry *geometry = &op->geometry;
    CUlaunchAttribute *next = call->attributes;
    if (geometry->carveout != CARVEOUT_DEFAULT)
        *next++ = (CUlaunchAttribute){CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                                      .value.sharedMemCarveout = (unsigned)geometry->carveout};
    if (geometry->cluster[0])
        *next++ = (CUlaunchAttribute){
            CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
            .value.clusterDim = {geometry->cluster[0], geometry->cluster[1], geometry->cluster[2]}};
    if (geometry->cooperative)
        *next++ = (CUlaunchAttribute){CU_LAUNCH_ATTRIBUTE_COOPERATIVE, .value.cooperative = 1};
    call->attribute_count = (unsigned)(next - call->attributes);
    call->param_bytes = op->bytes;
    call->extra[0] = CU_LAUNCH_PARAM_BUFFER_POINTER;
    call->extra[1] = (void *)op->params;
    call->extra[2] = CU_LAUNCH_PARAM_BUFFER_SIZE;
    call->extra[3] = &call->param_bytes;
    call->extra[4] = CU_LAUNCH_PARAM_END;
    call->node = (CUDA_KERNEL_NODE_PARAMS){
        op->module->function, geometry->grid[0],      geometry->grid[1],
        geometry->grid[2],    geometry->block[0],     geometry->block[1],
        geometry->block[2],   geometry->shared_bytes, .extra = op->bytes ? call->extra : NULL};

    /* This is only a ceiling, so it can rise and never needs to fall. */
    if (geometry->shared_bytes <= op->module->shared_allowed)
        return true;
    if (!driver_ok(driver.cuFuncSetAttribute(op->module->function,
                                             CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                             (int)geometry->shared_bytes),
                   "give the kernel that much shared memory", error))
        return false;
    op->module->shared_allowed = geometry->shared_bytes;
    return true;
}

bool cuda_submit(struct device_stream *stream, const struct device_op *op, struct error *error) {
    if (op->kind == DEVICE_COPY)
        return driver_ok(driver.cuMemcpyAsync(op->to, op->from, op->bytes, (CUstream)stream),
                         "copy", error);
    if (op->kind == DEVICE_ZERO)
        return driver_ok(driver.cuMemsetD8Async(op->to, 0, op->bytes, (CUstream)stream),
                         "clear memory", error);
    struct kernel_call call;
    if (!describe_call(op, &call, error))
        return false;
    const CUDA_KERNEL_NODE_PARAMS *node = &call.node;
    CUlaunchConfig config = {node->gridDimX,       node->gridDimY,   node->gridDimZ,
                             node->blockDimX,      node->blockDimY,  node->blockDimZ,
                             node->sharedMemBytes, (CUstream)stream, call.attributes,
                             call.attribute_count};
    return driver_ok(driver.cuLaunchKernelEx(&config, node->func, NULL, node->extra),
                     "launch the kernel", error);
}

static CUDA_MEMCPY3D describe_copy(const struct device_op *op) {
    return (CUDA_MEMCPY3D){.srcMemoryType = CU_MEMORYTYPE_UNIFIED,
                           .srcDevice = op->from,
                           .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
                           .dstDevice = op->to,
                           .WidthInBytes = op->bytes,
                           .Height = 1,
                           .Depth = 1};
}

static CUDA_MEMSET_NODE_PARAMS describe_zero(const struct device_op *op) {
    return (CUDA_MEMSET_NODE_PARAMS){
        .dst = op->to, .elementSize = 1, .width = op->bytes, .height = 1};
}

static bool add_node(struct device_graph *graph, size_t index, const struct device_op *op,
                     struct error *error) {
    CUgraphNode *node = &graph->nodes[index], *before = index ? node - 1 : NULL;
    CUDA_MEMCPY3D copy = describe_copy(op);
    CUDA_MEMSET_NODE_PARAMS zero = describe_zero(op);
    struct kernel_call call = {0};
    if (op->kind == DEVICE_LAUNCH && !describe_call(op, &call, error))
        return false;
    CUresult result =
        op->kind == DEVICE_COPY ? driver.cuGraphAddMemcpyNode(node, graph->graph, before,
                                                              index != 0, &copy, driver.context)
        : op->kind == DEVICE_ZERO
            ? driver.cuGraphAddMemsetNode(node, graph->graph, before, index != 0, &zero,
                                          driver.context)
            : driver.cuGraphAddKernelNode(node, graph->graph, before, index != 0, &call.node);
    for (unsigned i = 0; i < call.attribute_count && result == CUDA_SUCCESS; i++)
        result = driver.cuGraphKernelNodeSetAttribute(*node, call.attributes[i].id,
                                                      &call.attributes[i].value);
    return driver_ok(result, "add to a graph", error);
}

struct device_graph *cuda_graph_create(const struct device_op *ops, size_t count,
                                       struct error *error) {
    struct device_graph *graph = xcalloc(1, sizeof *graph + count * sizeof(CUgraphNode));
    bool built = driver_ok(driver.cuGraphCreate(&graph->graph, 0), "make a graph", error);
    for (size_t i = 0; built && i < count; i++)
        built = add_node(graph, i, &ops[i], error);
    if (built && driver_ok(driver.cuGraphInstantiateWithFlags(&graph->executable, graph->graph, 0),
                           "instantiate a graph", error))
        return graph;
    cuda_graph_free(graph);
    return NULL;
}

bool cuda_graph_update(struct device_graph *graph, size_t index, const struct device_op *op) {
    CUgraphNode node = graph->nodes[index];
    if (op->kind == DEVICE_COPY) {
        CUDA_MEMCPY3D copy = describe_copy(op);
        return driver.cuGraphExecMemcpyNodeSetParams(graph->executable, node, &copy,
                                                     driver.context) == CUDA_SUCCESS;
    }
    if (op->kind == DEVICE_ZERO) {
        CUDA_MEMSET_NODE_PARAMS zero = describe_zero(op);
        return driver.cuGraphExecMemsetNodeSetParams(graph->executable, node, &zero,
                                                     driver.context) == CUDA_SUCCESS;
    }
    struct kernel_call call;
    return describe_call(op, &call, &(struct error){0}) &&
           driver.cuGraphExecKernelNodeSetParams(graph->executable, node, &call.node) ==
               CUDA_SUCCESS;
}

bool cuda_graph_submit(struct device_stream *stream, struct device_graph *graph,
                       struct error *error) {
    return driver_ok(driver.cuGraphLaunch(graph->executable, (CUstream)stream), "launch a graph",
                     error);
}

void cuda_graph_free(struct device_graph *graph) {
    if (graph->executable)
        driver.cuGraphExecDestroy(graph->executable);
    if (graph->graph)
        driver.cuGraphDestroy(graph->graph);
    free(graph);
}
