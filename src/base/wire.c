#include "base/wire.h"

#include <string.h>

/* Every piece is padded to 8 bytes. A string is sent with its NUL, and an absent one has size 0. */
struct head_record {
    uint64_t id;
    uint8_t form, asking;
    uint16_t room_size;
    uint32_t value_count;
    uint64_t text_size;
};

/* Followed by the name, and for VALUE_TEXT the text; for VALUE_ARRAY, by an array_record. */
struct value_record {
    uint8_t kind, number_kind;
    uint16_t name_size;
    uint32_t text_size;
    uint64_t number;
};

/* Followed by the extents, the three strings and the bytes. */
struct array_record {
    uint8_t source, type, shaped, rank;
    uint32_t from_size, into_size, out_size;
    uint64_t from_offset, into_offset, byte_count;
};

static size_t string_size(const char *text) {
    return text ? strlen(text) + 1 : 0;
}

static void put_padded(struct bytes *out, const void *data, size_t size, size_t span) {
    if (!span)
        return;
    span = round_up(span, 8);
    char *start = bytes_extend(out, span);
    memset(start + span - 8, 0, 8);
    if (size)
        memcpy(start, data, size);
}

static void put(struct bytes *out, const void *data, size_t size) {
    put_padded(out, data, size, size);
}

void wire_put_head(struct bytes *out, const struct wire_head *head) {
    struct head_record record = {head->id,
                                 (uint8_t)head->form,
                                 (uint8_t)head->asking,
                                 (uint16_t)string_size(head->room),
                                 head->value_count,
                                 head->text_size + 1};
    put(out, &record, sizeof record);
    put_padded(out, head->text, head->text_size, record.text_size);
    put(out, head->room, record.room_size);
}

static uint64_t carried_bytes(const struct array *array) {
    return array->source == ARRAY_BYTES || array->source == ARRAY_LIST ? array->byte_count : 0;
}

static void put_array(struct bytes *out, const struct array *array) {
    struct array_record record = {.source = (uint8_t)array->source,
                                  .type = (uint8_t)array->type,
                                  .shaped = array->shaped,
                                  .rank = (uint8_t)array->shape.rank,
                                  .from_size = (uint32_t)string_size(array->from.handle),
                                  .into_size = (uint32_t)string_size(array->into.handle),
                                  .out_size = (uint32_t)string_size(array->out),
                                  .from_offset = array->from.offset,
                                  .into_offset = array->into.offset,
                                  .byte_count = carried_bytes(array)};
    put(out, &record, sizeof record);
    put(out, array->shape.dims, record.rank * sizeof(uint64_t));
    put(out, array->from.handle, record.from_size);
    put(out, array->into.handle, record.into_size);
    put(out, array->out, record.out_size);
    put(out, array->bytes, record.byte_count);
}

void wire_put_value(struct bytes *out, const char *name, const struct value *value) {
    struct value_record record = {
        .kind = (uint8_t)value->kind,
        .number_kind = (uint8_t)value->number.kind,
        .name_size = (uint16_t)min_u64(string_size(name), UINT16_MAX),
        .text_size = (uint32_t)(value->kind == VALUE_TEXT ? string_size(value->text) : 0),
        .number = value->number.u64};
    put(out, &record, sizeof record);
    put(out, name, record.name_size);
    put(out, value->text, record.text_size);
    if (value->kind == VALUE_ARRAY)
        put_array(out, &value->array);
}

size_t wire_value_bound(const char *name, const struct value *value) {
    const struct array *array = &value->array;
    size_t padding = 6 * sizeof(uint64_t);
    size_t size = sizeof(struct value_record) + string_size(name) + padding;
    if (value->kind != VALUE_ARRAY)
        return size + (value->kind == VALUE_TEXT ? string_size(value->text) : 0);
    return size + sizeof(struct array_record) + sizeof array->shape.dims +
           string_size(array->from.handle) + string_size(array->into.handle) +
           string_size(array->out) + carried_bytes(array);
}

static const char *take(struct wire_reader *reader, uint64_t size) {
    const char *start = reader->next;
    uint64_t left = (uint64_t)(reader->end - start);
    if (size > left || round_up(size, 8) > left)
        return NULL;
    reader->next += round_up(size, 8);
    return start;
}

static bool take_copy(struct wire_reader *reader, void *to, size_t size) {
    const char *start = take(reader, size);
    return start && memcpy(to, start, size);
}

static bool take_string(struct wire_reader *reader, uint64_t size, const char **text) {
    *text = size ? take(reader, size) : NULL;
    return !size || (*text && !(*text)[size - 1]);
}

static bool malformed(struct error *error) {
    return fail(error, KJIT_INVALID, NULL, "a frame on the ring is malformed");
}

bool wire_get_head(struct wire_reader *reader, struct wire_head *head, struct error *error) {
    struct head_record record;
    if (!take_copy(reader, &record, sizeof record) || record.form > WIRE_TURNED_BACK ||
        record.asking > WIRE_ONLY_ASK || !record.text_size ||
        !take_string(reader, record.text_size, &head->text) ||
        !take_string(reader, record.room_size, &head->room) ||
        record.value_count > (size_t)(reader->end - reader->next) / sizeof(struct value_record))
        return malformed(error);
    head->id = record.id;
    head->form = record.form;
    head->asking = record.asking;
    head->text_size = record.text_size - 1;
    head->value_count = record.value_count;
    return true;
}

static bool get_array(struct wire_reader *reader, struct array *array, struct error *error) {
    struct array_record record;
    if (!take_copy(reader, &record, sizeof record) || record.source > ARRAY_HOST ||
        record.type > KJIT_F64 || record.rank > KJIT_MAX_RANK ||
        (record.source >= ARRAY_BUFFER) != (record.from_size != 0) ||
        record.from_offset > SHAPE_MAX_COUNT || record.into_offset > SHAPE_MAX_COUNT ||
        !take_copy(reader, array->shape.dims, record.rank * sizeof(uint64_t)) ||
        !take_string(reader, record.from_size, &array->from.handle) ||
        !take_string(reader, record.into_size, &array->into.handle) ||
        !take_string(reader, record.out_size, &array->out) ||
        !(array->bytes = take(reader, record.byte_count)))
        return malformed(error);
    array->source = record.source;
    array->type = record.type;
    array->shaped = record.shaped;
    array->shape.rank = record.rank;
    array->from.offset = record.from_offset;
    array->into.offset = record.into_offset;
    array->byte_count = record.byte_count;
    return shape_check(&array->shape, error) &&
           (array->source != ARRAY_LIST ||
            (array->shaped && array->byte_count == shape_count(&array->shape) * sizeof(double)) ||
            malformed(error));
}

bool wire_get_value(struct wire_reader *reader, const char **name, struct value *value,
                    struct error *error) {
    struct value_record record;
    *value = (struct value){0};
    if (!take_copy(reader, &record, sizeof record) || record.kind > VALUE_ARRAY ||
        record.number_kind > NUMBER_UNSIGNED || !record.name_size ||
        (record.kind == VALUE_TEXT) != (record.text_size != 0) ||
        !take_string(reader, record.name_size, name) ||
        !take_string(reader, record.text_size, &value->text))
        return malformed(error);
    value->kind = record.kind;
    value->number = (struct number){record.number_kind, .u64 = record.number};
    return value->kind != VALUE_ARRAY || get_array(reader, &value->array, error);
}
