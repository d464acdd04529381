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

struct attachment *attachment_add(struct request *request, struct holding *holding,
                                  struct operand *operand, bool into, uint64_t start) {
    struct attachment *attachment = ARENA_NEW(&request->run.arena, struct attachment, 1);
    *attachment = (struct attachment){request->attachments, holding, operand, into, .start = start};
    request->attachments = attachment;
    holding->references++;
    return attachment;
}

static bool attach_buffer(struct request *request, struct operand *operand) {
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
    attachment_add(request, buffer, operand, false, start);
    return true;
}

static bool attach_host(struct request *request, struct operand *operand, const struct place *place,
                        bool into) {
    struct holding *host = holding_find(request->session, place->handle, true, &request->error);
    return host && attachment_add(request, host, operand, into, place->offset);
}

static bool attach_room(struct request *request) {
    struct operand *whole = ARENA_NEW(&request->run.arena, struct operand, 1);
    whole->field = "room";
    if (attach_host(request, whole, &(struct place){.handle = request->run.room.handle}, true))
        request->room = request->attachments;
    return request->room;
}

bool attachments_find(struct request *request) {
    for (size_t i = 0; i < request->run.operand_count; i++) {
        struct operand *operand = &request->run.operands[i];
        const struct array *array = &operand->value.array;
        if (operand->value.kind != VALUE_ARRAY)
            continue;
        if ((array->source == ARRAY_BUFFER && !attach_buffer(request, operand)) ||
            (array->source == ARRAY_HOST && !attach_host(request, operand, &array->from, false)) ||
            (array->into.handle && !attach_host(request, operand, &array->into, true)))
            return fail_within(&request->error, "%s", operand->field);
    }
    return !request->run.room.handle || attach_room(request);
}

static struct extent *extent_of(const struct request *request,
                                const struct attachment *attachment) {
    struct holding *holding = attachment->holding;
    return holding->gpu ? &holding->extent : &holding->pinned[request->gpu->index];
}

bool attachments_address(struct request *request) {
    for (const struct attachment *attachment = request->attachments; attachment;
         attachment = attachment->next) {
        struct extent *extent = extent_of(request, attachment);
        if (!extent->slab && !extent_adopt(extent, request->gpu, attachment->holding->fd,
                                           attachment->holding->bytes, &request->error))
            return fail_at(&request->error, attachment->operand->field);
        *(attachment->into ? &attachment->operand->into_address
                           : &attachment->operand->from_address) =
            extent->address + attachment->start;
    }
    if (request->room) {
        request->run.room.address = request->room->operand->into_address;
        request->run.room.bytes = request->room->holding->bytes;
    }
    return true;
}

static uint64_t size_of(const struct attachment *attachment) {
    return attachment->operand->placement ? attachment->operand->placement->size : 0;
}

bool attachments_check_bounds(struct request *request) {
    for (const struct attachment *attachment = request->attachments; attachment;
         attachment = attachment->next)
        if (attachment->start + size_of(attachment) > attachment->holding->bytes)
            return fail(&request->error, KJIT_INVALID, attachment->operand->field,
                        "%" PRIu64 " bytes at offset %" PRIu64
                        " do not fit in host memory of %" PRIu64,
                        size_of(attachment), attachment->start, attachment->holding->bytes);
    return true;
}

/* Kernels work on a copy of host memory, and on a buffer itself. */
static bool writes(const struct attachment *attachment) {
    return size_of(attachment) &&
           (attachment->into || (attachment->operand->value.array.source == ARRAY_BUFFER &&
                                 attachment->operand->placement->access & ACCESS_WRITE));
}

static bool reads(const struct attachment *attachment) {
    return size_of(attachment) && !attachment->into &&
           (attachment->operand->value.array.source != ARRAY_BUFFER ||
            attachment->operand->placement->access & ACCESS_READ);
}

static bool overlap_on_host(const struct attachment *a, const struct attachment *b) {
    return a->holding == b->holding && !a->holding->gpu && a->into + b->into > 0 &&
           a->start < b->start + size_of(b) && b->start < a->start + size_of(a);
}

/* Bulk copies run ahead of and behind the kernels, so order on host memory is kept here. */
static bool is_in_use(const struct request *request, const struct attachment *attachment) {
    for (const struct request *earlier = request->session->flying; earlier; earlier = earlier->next)
        for (const struct attachment *other = earlier->attachments; other; other = other->next)
            if (overlap_on_host(attachment, other))
                return true;
    return false;
}

static bool check_taint(struct request *request, struct attachment *attachment) {
    const struct holding *buffer = attachment->holding;
    attachment->heals = buffer->tainted && writes(attachment) && !reads(attachment) &&
                        size_of(attachment) == buffer->bytes;
    request->barrier |= attachment->heals;
    return attachment->heals ||
           holding_check_sound(buffer, attachment->operand->field, &request->error);
}

enum readiness attachments_ready(struct request *request) {
    for (struct attachment *attachment = request->attachments; attachment;
         attachment = attachment->next) {
        struct extent *extent = extent_of(request, attachment);
        enum readiness readiness = extent_readiness(extent, &request->error);
        if (readiness != READY)
            return readiness == WAITING ? request_block(request) : REFUSED;
        if (!attachment->holding->gpu && is_in_use(request, attachment))
            return WAITING;
        if (!check_taint(request, attachment))
            return REFUSED;
    }
    return READY;
}

bool attachments_allow_retry(const struct request *request, bool only_loss_of_lane) {
    for (const struct attachment *attachment = request->attachments; attachment;
         attachment = attachment->next) {
        /* A buffer call's write can be made again, unless a later job has run on top of it, or an
         * earlier one is to run again and would see it. */
        if (attachment->holding->gpu && writes(attachment) &&
            !(attachment->into && only_loss_of_lane))
            return false;
        for (const struct attachment *other = request->attachments; other && attachment->into;
             other = other->next)
            if (!other->into && overlap_on_host(attachment, other))
                return false;
    }
    return true;
}

bool attachments_taint(const struct request *request) {
    bool any = false;
    for (const struct attachment *attachment = request->attachments; attachment;
         attachment = attachment->next) {
        if (attachment->holding->gpu && writes(attachment))
            any = attachment->holding->tainted = true;
    }
    return any;
}

void attachments_heal(const struct request *request) {
    for (const struct attachment *attachment = request->attachments; attachment;
         attachment = attachment->next)
        attachment->holding->tainted &= !attachment->heals;
}

/* Pinning may have failed for want of memory, so its last user lets the next job try again. The
 * other reference is the table's. */
static void forget_failed_pin(const struct request *request, const struct attachment *attachment) {
    if (attachment->holding->gpu || attachment->holding->references != 2 || !request->error.kind ||
        !request->gpu)
        return;
    struct extent *extent = extent_of(request, attachment);
    if (extent->slab && extent_readiness(extent, &(struct error){0}) == REFUSED)
        extent_release(extent);
}

void attachments_release(struct request *request) {
    for (; request->attachments; request->attachments = request->attachments->next) {
        forget_failed_pin(request, request->attachments);
        holding_release(request->attachments->holding);
    }
}
