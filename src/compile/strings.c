#include "compile/strings.h"

#include <string.h>

void strings_add(struct strings *list, struct arena *arena, const char *text) {
    if (!(list->count & (list->count + 1))) {
        const char **items = ARENA_NEW(arena, const char *, 2 * list->count + 2);
        list->items = list->count ? memcpy(items, list->items, list->count * sizeof *items) : items;
    }
    list->items[list->count++] = text;
    list->items[list->count] = NULL;
}

bool strings_have(const struct strings *list, const char *text) {
    for (size_t i = 0; i < list->count; i++)
        if (!strcmp(list->items[i], text))
            return true;
    return false;
}
