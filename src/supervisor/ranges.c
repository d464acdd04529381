#include "supervisor/ranges.h"

#include <string.h>

struct range {
    uint64_t start, end;
};

static struct range *all(const struct ranges *ranges, size_t *count) {
    *count = ranges->free.size / sizeof(struct range);
    return (struct range *)ranges->free.data;
}

static void remove_at(struct ranges *ranges, size_t index) {
    size_t count;
    struct range *list = all(ranges, &count);
    memmove(list + index, list + index + 1, (count - index - 1) * sizeof *list);
    bytes_truncate(&ranges->free, ranges->free.size - sizeof *list);
}

bool ranges_take(struct ranges *ranges, uint64_t size, uint64_t *start) {
    size_t count;
    struct range *list = all(ranges, &count);
    for (size_t i = 0; i < count; i++) {
        if (list[i].end - list[i].start < size)
            continue;
        *start = list[i].start;
        list[i].start += size;
        if (list[i].start == list[i].end)
            remove_at(ranges, i);
        return true;
    }
    return false;
}

void ranges_give(struct ranges *ranges, uint64_t start, uint64_t size) {
    bytes_extend(&ranges->free, sizeof(struct range));
    size_t count, at;
    struct range *list = all(ranges, &count);
    for (at = count - 1; at && list[at - 1].start > start; at--)
        list[at] = list[at - 1];
    list[at] = (struct range){start, start + size};
    if (at + 1 < count && list[at].end == list[at + 1].start) {
        list[at].end = list[at + 1].end;
        remove_at(ranges, at + 1);
    }
    if (at && list[at - 1].end == list[at].start) {
        list[at - 1].end = list[at].end;
        remove_at(ranges, at);
    }
}
