/* A growing NULL-ended list of strings in an arena. */
#pragma once

#include "base/memory.h"

/* Zero-initialised it is empty. */
struct strings {
    const char **items;
    size_t count;
};

void strings_add(struct strings *list, struct arena *arena, const char *text);
bool strings_have(const struct strings *list, const char *text);
