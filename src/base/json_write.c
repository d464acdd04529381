#include "base/json_write.h"

#include "base/crew.h"
#include "base/number.h"
#include "base/utf8.h"

#include <string.h>

static void put_escape(struct bytes *out, char c) {
    static const char plain[] = "\"\\\n\r\t", letters[] = "\"\\nrt";
    const char *known = c ? strchr(plain, c) : NULL;
    if (known)
        bytes_append(out, (char[]){'\\', letters[known - plain]}, 2);
    else
        bytes_printf(out, "\\u%04x", (unsigned char)c < 0x20 ? (unsigned)c : 0xfffd);
}

void json_put_text(struct bytes *out, const char *text, size_t size) {
    bytes_put(out, "\"");
    size_t copied = 0;
    for (size_t at = 0; at < size;) {
        char c = text[at];
        size_t length = (unsigned char)c < 0x20 || c == '"' || c == '\\'
                            ? 0
                            : utf8_length(text + at, size - at);
        if (!length) {
            bytes_append(out, text + copied, at - copied);
            put_escape(out, c);
            copied = ++at;
        }
        at += length;
    }
    if (size)
        bytes_append(out, text + copied, size - copied);
    bytes_put(out, "\"");
}

void json_put_string(struct bytes *out, const char *text) {
    json_put_text(out, text, strlen(text));
}

void json_put_shape(struct bytes *out, const struct shape *shape) {
    json_put_elements(out, KJIT_U64, shape->dims, shape->rank);
}

void json_put_form(struct bytes *out, kjit_type type, const struct shape *shape) {
    bytes_put(out, "\"type\":\"");
    bytes_put(out, type_name(type));
    bytes_put(out, "\",\"shape\":");
    json_put_shape(out, shape);
}

/* Each is followed by a comma. */
__attribute__((flatten)) static void put_run(struct bytes *out, kjit_type type,
                                             const char *elements, uint64_t count) {
    for (size_t size = type_size(type); count;) {
        uint64_t batch = min_u64(count, 16);
        char *next = bytes_extend(out, batch * (NUMBER_TEXT_MAX + 1));
        for (count -= batch; batch; batch--, elements += size) {
            next += number_print(type, elements, next);
            *next++ = ',';
        }
        bytes_truncate(out, (size_t)(next - out->data));
    }
}

#define PIECE_ELEMENTS ((uint64_t)4096)
#define ROUND_PIECES 64

struct round {
    kjit_type type;
    const char *elements;
    struct bytes texts[ROUND_PIECES];
};

static void print_piece(void *context, size_t piece) {
    struct round *round = context;
    struct bytes text = round->texts[piece]; /* its neighbours share its cache line */
    bytes_truncate(&text, 0);
    put_run(&text, round->type, round->elements + piece * PIECE_ELEMENTS * type_size(round->type),
            PIECE_ELEMENTS);
    round->texts[piece] = text;
}

static void put_pieces(struct bytes *out, kjit_type type, const char *elements, size_t count) {
    struct crew crew = {0};
    struct round round = {.type = type};
    for (size_t done = 0, pieces; (pieces = min_u64(count - done, ROUND_PIECES)); done += pieces) {
        round.elements = elements + done * PIECE_ELEMENTS * type_size(type);
        crew_share(&crew, pieces, print_piece, &round);
        for (size_t i = 0; i < pieces; i++)
            bytes_append(out, round.texts[i].data, round.texts[i].size);
    }
    crew_dismiss(&crew);
    for (size_t i = 0; i < ROUND_PIECES; i++)
        bytes_free(&round.texts[i]);
}

void json_put_elements(struct bytes *out, kjit_type type, const void *elements, uint64_t count) {
    uint64_t rest = count % PIECE_ELEMENTS;
    bytes_put(out, "[");
    if (count > rest)
        put_pieces(out, type, elements, count / PIECE_ELEMENTS);
    if (rest)
        put_run(out, type, (const char *)elements + (count - rest) * type_size(type), rest);
    bytes_truncate(out, out->size - (count != 0));
    bytes_put(out, "]");
}

void json_put_tree(struct bytes *out, const cJSON *node) {
    if (cJSON_IsString(node)) {
        json_put_string(out, node->valuestring);
    } else if (cJSON_IsNumber(node)) {
        char text[NUMBER_TEXT_MAX];
        bytes_append(out, text, number_print(KJIT_F64, &node->valuedouble, text));
    } else if (cJSON_IsRaw(node)) {
        bytes_put(out, node->valuestring);
    } else if (cJSON_IsArray(node) || cJSON_IsObject(node)) {
        bool object = cJSON_IsObject(node);
        bytes_put(out, object ? "{" : "[");
        for (const cJSON *child = node->child; child; child = child->next) {
            if (object) {
                json_put_string(out, child->string);
                bytes_put(out, ":");
            }
            json_put_tree(out, child);
            bytes_put(out, child->next ? "," : "");
        }
        bytes_put(out, object ? "}" : "]");
    } else {
        bytes_put(out, cJSON_IsTrue(node) ? "true" : cJSON_IsFalse(node) ? "false" : "null");
    }
}

const char *json_print(struct arena *arena, const cJSON *node) {
    struct bytes text = {0};
    json_put_tree(&text, node);
    return arena_adopt(arena, text.data);
}

void json_put_error(struct bytes *out, int code, const struct error *error) {
    bytes_printf(out, "{\"code\":%d,\"message\":", code);
    json_put_string(out, error->message);
    bytes_printf(out, ",\"data\":{\"kind\":\"%s\"", error_kind_name(error->kind));
    if (error->field[0]) {
        bytes_put(out, ",\"field\":");
        json_put_string(out, error->field);
    }
    if (error->log) {
        bytes_put(out, ",\"log\":");
        json_put_string(out, error->log);
    }
    bytes_put(out, "}}");
}

void json_read_error(const cJSON *object, struct error *error) {
    const cJSON *data = json_get(object, "data");
    const char *message = json_text(object, "message"), *log = json_text(data, "log");
    fail(error, error_kind_from_name(json_text(data, "kind")), json_text(data, "field"), "%s",
         message ? message : "an error with no message");
    error->log = log ? strdup(log) : NULL;
}
