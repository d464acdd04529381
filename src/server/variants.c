#include "server/variants.h"

#include <math.h>

void variants_add(struct variants *variants, const char *group, const char *key,
                  const cJSON *values) {
    struct shape shape = {1, {(uint64_t)cJSON_GetArraySize(values)}};
    json_packed(values, &shape);
    variants->axes[variants->axis_count++] = (struct axis){group, key, values, shape.dims[0]};
}

size_t variants_count(const struct variants *variants) {
    size_t count = 1;
    for (size_t i = 0; i < variants->axis_count; i++)
        count = min_u64(count * min_u64(variants->axes[i].count, INT32_MAX), (uint64_t)1 << 32);
    return count;
}

static cJSON *value_at(const struct axis *axis, size_t index) {
    struct shape shape;
    const double *packed = json_packed(axis->values, &shape);
    if (packed)
        return shape.rank == 1 && isfinite(packed[index]) ? cJSON_CreateNumber(packed[index])
                                                          : cJSON_CreateNull();
    /* No key takes a list that long, and a packed one cannot be copied. */
    const cJSON *value = cJSON_GetArrayItem(axis->values, (int)index);
    bool flat = !cJSON_IsRaw(value) && !cJSON_IsObject(value);
    for (const cJSON *item = value->child; item; item = item->next)
        flat &= cJSON_IsNumber(item);
    return flat ? cJSON_Duplicate(value, true) : cJSON_CreateNull();
}

cJSON *variants_values(const struct variants *variants, size_t index) {
    cJSON *values = cJSON_CreateObject();
    for (const struct axis *axis = variants->axes; axis < variants->axes + variants->axis_count;
         axis++) {
        cJSON *group = axis->group ? (cJSON *)json_get(values, axis->group) : values;
        cJSON_AddItemToObject(group ? group : cJSON_AddObjectToObject(values, axis->group),
                              axis->key, value_at(axis, index % axis->count));
        index /= axis->count;
    }
    return values;
}

cJSON *variants_job(const struct variants *variants, size_t index) {
    cJSON *job = cJSON_CreateObject();
    for (cJSON *member = cJSON_IsObject(variants->base) ? variants->base->child : NULL; member;
         member = member->next)
        cJSON_AddItemReferenceToObject(job, member->string, member);
    json_override(job, variants_values(variants, index));
    return job;
}

void json_override(cJSON *object, cJSON *values) {
    while (values->child) {
        cJSON *value = cJSON_DetachItemViaPointer(values, values->child);
        cJSON *old = cJSON_DetachItemFromObjectCaseSensitive(object, value->string);
        for (const cJSON *kept = cJSON_IsObject(value) && cJSON_IsObject(old) ? old->child : NULL;
             kept; kept = kept->next)
            if (!json_get(value, kept->string))
                cJSON_AddItemToObject(value, kept->string,
                                      cJSON_IsRaw(kept) || kept->child
                                          ? cJSON_CreateNull()
                                          : cJSON_Duplicate(kept, false));
        cJSON_Delete(old);
        cJSON_AddItemToArray(object, value);
    }
    cJSON_Delete(values);
}
