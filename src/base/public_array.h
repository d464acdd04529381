/* Makes the kjit_array of the public header. */
#pragma once

#include "base/json.h"

kjit_array array_of(kjit_type type, const struct shape *shape, const void *data);
/* Reads {"type", "shape"}; the data is NULL. */
bool array_from_json(const cJSON *object, kjit_array *array, struct error *error);
