/* JSON output. cJSON's own printing rounds large integers and some doubles. */
#pragma once

#include "base/json.h"

/* Quotes and escapes; bytes that are not UTF-8 become U+FFFD. */
void json_put_text(struct bytes *out, const char *text, size_t size);
void json_put_string(struct bytes *out, const char *text);
void json_put_shape(struct bytes *out, const struct shape *shape);
/* The members of an object: "type":...,"shape":[...] */
void json_put_form(struct bytes *out, kjit_type type, const struct shape *shape);
void json_put_elements(struct bytes *out, kjit_type type, const void *elements, uint64_t count);
/* One line, with numbers exact and strings made valid. */
void json_put_tree(struct bytes *out, const cJSON *node);
const char *json_print(struct arena *arena, const cJSON *node);

/* {"code", "message", "data": {"kind", "field", "log"}}, and back. */
void json_put_error(struct bytes *out, int code, const struct error *error);
void json_read_error(const cJSON *object, struct error *error);
