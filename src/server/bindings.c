/* Ties a run's arrays to buffers and host memory, and knows what the run may write there. */
#include "server/session.h"

#include <inttypes.h>

bool buffer_view(const struct holding *buffer, struct array *view, uint64_t *start,
                 struct error *error) {
    uint64_t count = shape_count(&buffer->shape), offset = view->from.offset;
    if (view->type && view->type != buffer->type)
        return fail(error, KJIT_INVALID, "type", "the buffer holds %s, not %s",
                    type_name(buffer->type), type_name(view->type));
    if (!view->shaped)
        view->shape = offset ? (struct shape){1, {count - min_u64(offset, count)}} : buffer->shape;
    view->type = buffer->type;
    view->shaped = true;
    *start = offset * type_size(buffer->type);
    if (offset > count || shape_count(&view->shape) > count - offset)
        return fail(error, KJIT_INVALID, NULL,
                    "a view of %" PRIu64 " elements at offset %" PRIu64
                    " does not fit in the buffer's %" PRIu64,
                    shape_count(&view->shape), offset, count);
    return true;
}

struct binding *binding_add(struct request *request, struct holding *holding,
                            struct operand *operand, bool into, uint64_t start) {
    struct binding *binding = ARENA_NEW(&request->run.arena, struct binding, 1);
    *binding = (struct binding){request->bindings, holding, operand, into, .start = start};
    request->bindings = binding;
    holding->references++;
    return binding;
}

static bool bind_buffer(struct request *request, struct operand *operand) {
    struct array *view = &operand->value.array;
    struct holding *buffer =
        holding_find(request->session, view->from.handle, false, &request->error);
    uint64_t start;
    if (!buffer || !buffer_view(buffer, view, &start, &request->error))
        return false;
    if (request->gpu && request->gpu != buffer->gpu)
        return fail(&request->error, KJIT_INVALID, "buffer",
                    "the buffer is on device %u, and the job on device %u", buffer->gpu->index,
                    request->gpu->index);
    request->gpu = buffer->gpu;
    operand->read_only = buffer->read_only;
    binding_add(request, buffer, operand, false, start);
    return true;
}

static bool bind_host(struct request *request, struct operand *operand, const struct place *place,
                      bool into) {
    struct holding *host = holding_find(request->session, place->handle, true, &request->error);
    return host && binding_add(request, host, operand, into, place->offset);
}

bool bindings_find(struct request *request) {
    for (size_t i = 0; i < request->run.operand_count; i++) {
        struct operand *operand = &request->run.operands[i];
        const struct array *array = &operand->value.array;
        if (operand->value.kind != VALUE_ARRAY)
            continue;
        if ((array->source == ARRAY_BUFFER && !bind_buffer(request, operand)) ||
            (array->source == ARRAY_HOST && !bind_host(request, operand, &array->from, false)) ||
            (array->into.handle && !bind_host(request, operand, &array->into, true)))
            return fail_within(&request->error, "%s", operand->field);
    }
    return true;
}

static struct extent *extent_of(const struct request *request, const struct binding *binding) {
    struct holding *holding = binding->holding;
    return holding->gpu ? &holding->extent : &holding->pinned[request->gpu->index];
}

bool bindings_address(struct request *request) {
    for (const struct binding *binding = request->bindings; binding; binding = binding->next) {
        struct extent *extent = extent_of(request, binding);
        if (!extent->slab && !extent_adopt(extent, request->gpu, binding->holding->fd,
                                           binding->holding->bytes, &request->error))
            return fail_at(&request->error, binding->operand->field);
        *(binding->into ? &binding->operand->into_address : &binding->operand->from_address) =
            extent->address + binding->start;
    }
    return true;
}

static uint64_t size_of(const struct binding *binding) {
    return binding->operand->placement ? binding->operand->placement->size : 0;
}

bool bindings_check_bounds(struct request *request) {
    for (const struct binding *binding = request->bindings; binding; binding = binding->next)
        if (binding->start + size_of(binding) > binding->holding->bytes)
            return fail(&request->error, KJIT_INVALID, binding->operand->field,
                        "%" PRIu64 " bytes at offset %" PRIu64
                        " do not fit in host memory of %" PRIu64,
                        size_of(binding), binding->start, binding->holding->bytes);
    return true;
}

/* Kernels work on a copy of host memory, and on a buffer itself. */
static bool writes(const struct binding *binding) {
    return size_of(binding) &&
           (binding->into || (binding->operand->value.array.source == ARRAY_BUFFER &&
                              binding->operand->placement->access & ACCESS_WRITE));
}

static bool reads(const struct binding *binding) {
    return size_of(binding) && !binding->into &&
           (binding->operand->value.array.source != ARRAY_BUFFER ||
            binding->operand->placement->access & ACCESS_READ);
}

static bool overlap_on_host(const struct binding *a, const struct binding *b) {
    return a->holding == b->holding && !a->holding->gpu && a->into + b->into > 0 &&
           a->start < b->start + size_of(b) && b->start < a->start + size_of(a);
}

/* Bulk copies run ahead of and behind the kernels, so order on host memory is kept here. */
static bool is_in_use(const struct request *request, const struct binding *binding) {
    for (const struct request *earlier = request->session->flying; earlier; earlier = earlier->next)
        for (const struct binding *other = earlier->bindings; other; other = other->next)
            if (overlap_on_host(binding, other))
                return true;
    return false;
}

static bool check_taint(struct request *request, struct binding *binding) {
    const struct holding *buffer = binding->holding;
    binding->heals =
        buffer->tainted && writes(binding) && !reads(binding) && size_of(binding) == buffer->bytes;
    request->barrier |= binding->heals;
    return binding->heals || holding_check_sound(buffer, binding->operand->field, &request->error);
}

enum readiness bindings_ready(struct request *request) {
    for (struct binding *binding = request->bindings; binding; binding = binding->next) {
        struct extent *extent = extent_of(request, binding);
        enum readiness readiness = extent_readiness(extent, &request->error);
        if (readiness != READY)
            return readiness == WAITING ? request_block(request) : REFUSED;
        if (!binding->holding->gpu && is_in_use(request, binding))
            return WAITING;
        if (!check_taint(request, binding))
            return REFUSED;
    }
    return READY;
}

bool bindings_allow_retry(const struct request *request, bool last_in_lane) {
    for (const struct binding *binding = request->bindings; binding; binding = binding->next) {
        /* A buffer call's write can be made again, if nothing that came after it has run. */
        if (binding->holding->gpu && writes(binding) && !(binding->into && last_in_lane))
            return false;
        for (const struct binding *other = request->bindings; other && binding->into;
             other = other->next)
            if (!other->into && overlap_on_host(binding, other))
                return false;
    }
    return true;
}

bool bindings_taint(const struct request *request) {
    bool any = false;
    for (const struct binding *binding = request->bindings; binding; binding = binding->next) {
        if (binding->holding->gpu && writes(binding))
            any = binding->holding->tainted = true;
    }
    return any;
}

void bindings_heal(const struct request *request) {
    for (const struct binding *binding = request->bindings; binding; binding = binding->next)
        binding->holding->tainted &= !binding->heals;
}

void bindings_release(struct request *request) {
    for (; request->bindings; request->bindings = request->bindings->next)
        holding_release(request->bindings->holding);
}
