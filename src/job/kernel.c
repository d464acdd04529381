/* An entry is MAGIC, the fields in the order of transfer_kernel(), and the SHA-256 of all that. */
#include "job/kernel.h"

#include <stdlib.h>
#include <string.h>

/* The digits are the format's version. */
static const char MAGIC[8] = "kjit0001";

#define BLOB_ALIGNMENT 16
#define MAX_PARAM_BYTES 32764
#define MAX_REGISTERS 255

struct kernel_storage {
    struct bytes encoded;
    struct arena arena;
    cJSON *spec;
};

/* One description of the format both writes and reads it. A reader that meets damage goes on with
 * empty values. */
struct codec {
    struct bytes *out; /* NULL when reading */
    const char *in;
    size_t position, size; /* within the entry */
    struct arena *arena;
    bool damaged;
};

static const void *take(struct codec *codec, size_t size) {
    codec->damaged |= size > codec->size - codec->position;
    if (codec->damaged)
        return NULL;
    codec->position += size;
    return codec->in + codec->position - size;
}

static void put(struct codec *codec, const void *data, size_t size) {
    if (size)
        bytes_append(codec->out, data, size);
    codec->position += size;
}

static void transfer_raw(struct codec *codec, void *field, size_t size) {
    const void *data = codec->out ? NULL : take(codec, size);
    if (codec->out)
        put(codec, field, size);
    else if (data)
        memcpy(field, data, size);
}

static uint64_t transfer_number(struct codec *codec, uint64_t value, uint64_t most) {
    transfer_raw(codec, &value, sizeof value);
    codec->damaged |= value > most;
    return codec->out || !codec->damaged ? value : 0;
}

#define TRANSFER(codec, field, most) ((field) = transfer_number(codec, field, most))

/* Aligned for the driver, and followed by a NUL. */
static void transfer_blob(struct codec *codec, struct blob *blob, size_t alignment) {
    static const char zeros[BLOB_ALIGNMENT];
    TRANSFER(codec, blob->size, SIZE_MAX / 2);
    size_t padding = round_up(codec->position, alignment) - codec->position;
    if (codec->out) {
        put(codec, zeros, padding);
        put(codec, blob->data, blob->size);
        put(codec, zeros, 1);
        return;
    }
    const char *data = take(codec, padding + blob->size + 1);
    codec->damaged |= data && data[padding + blob->size];
    *blob = codec->damaged ? (struct blob){"", 0} : (struct blob){data + padding, blob->size};
}

/* NULL reads back as "". */
static void transfer_text(struct codec *codec, const char **text) {
    struct blob blob = {*text, *text ? strlen(*text) : 0};
    transfer_blob(codec, &blob, 1);
    *text = blob.data;
}

/* Gives a list that the caller may write to, with a zeroed element after its last. */
static void *transfer_list(struct codec *codec, const void *list, size_t *count, size_t each) {
    TRANSFER(codec, *count, (codec->size - codec->position) / sizeof(uint64_t));
    void *copy = arena_alloc(codec->arena, (*count + 1) * each);
    return codec->out && list ? memcpy(copy, list, *count * each) : copy;
}

static void transfer_params(struct codec *codec, struct kernel *kernel) {
    struct param *list = transfer_list(codec, kernel->params, &kernel->param_count, sizeof *list);
    kernel->params = list;
    for (struct param *param = list; param < list + kernel->param_count; param++) {
        TRANSFER(codec, param->kind, PARAM_POINTER);
        TRANSFER(codec, param->type, KJIT_F64);
        TRANSFER(codec, param->any_sign, true);
        TRANSFER(codec, param->read_only, true);
        TRANSFER(codec, param->alignment, UINT32_MAX);
        TRANSFER(codec, param->offset, MAX_PARAM_BYTES);
        TRANSFER(codec, param->size, MAX_PARAM_BYTES);
        transfer_text(codec, &param->spelling);
    }
    TRANSFER(codec, kernel->param_bytes, MAX_PARAM_BYTES);
}

static void transfer_variables(struct codec *codec, struct kernel *kernel) {
    struct variable *list =
        transfer_list(codec, kernel->variables, &kernel->variable_count, sizeof *list);
    kernel->variables = list;
    for (struct variable *variable = list; variable < list + kernel->variable_count; variable++) {
        transfer_text(codec, &variable->name);
        transfer_text(codec, &variable->symbol);
        TRANSFER(codec, variable->kind, VARIABLE_SHARED_INIT);
        TRANSFER(codec, variable->type, KJIT_F64);
        TRANSFER(codec, variable->bytes, SHAPE_MAX_COUNT);
    }
}

static void transfer_dependencies(struct codec *codec, struct kernel *kernel) {
    struct dependency *list =
        transfer_list(codec, kernel->dependencies, &kernel->dependency_count, sizeof *list);
    kernel->dependencies = list;
    for (struct dependency *file = list; file < list + kernel->dependency_count; file++) {
        transfer_text(codec, &file->path);
        TRANSFER(codec, file->absent, true);
        transfer_raw(codec, &file->contents, sizeof file->contents);
    }
}

static void transfer_resources(struct codec *codec, struct kernel *kernel) {
    TRANSFER(codec, kernel->registers, MAX_REGISTERS);
    TRANSFER(codec, kernel->local_bytes, UINT32_MAX);
    TRANSFER(codec, kernel->spill_bytes, UINT32_MAX);
    TRANSFER(codec, kernel->static_shared_bytes, INT32_MAX);
    TRANSFER(codec, kernel->max_threads, UINT32_MAX);
    for (size_t i = 0; i < COUNT_OF(kernel->cluster); i++)
        TRANSFER(codec, kernel->cluster[i], INT32_MAX);
    TRANSFER(codec, kernel->uses_dynamic_shared, true);
    TRANSFER(codec, kernel->uses_global_atomics, true);
    TRANSFER(codec, kernel->prints, true);
    TRANSFER(codec, kernel->calls_shared_init, true);
}

static void transfer_warnings(struct codec *codec, struct kernel *kernel) {
    size_t count = 0;
    while (kernel->warnings && kernel->warnings[count])
        count++;
    const char **list = transfer_list(codec, kernel->warnings, &count, sizeof *list);
    kernel->warnings = list;
    for (size_t i = 0; i < count; i++)
        transfer_text(codec, &list[i]);
}

static void transfer_kernel(struct codec *codec, struct kernel *kernel, struct blob *spec_json) {
    transfer_blob(codec, spec_json, 1);
    transfer_raw(codec, kernel->target.arch, sizeof kernel->target.arch);
    TRANSFER(codec, kernel->target.simulated, true);
    transfer_raw(codec, &kernel->compiler, sizeof kernel->compiler);
    transfer_dependencies(codec, kernel);
    transfer_text(codec, &kernel->symbol);
    transfer_params(codec, kernel);
    transfer_variables(codec, kernel);
    transfer_resources(codec, kernel);
    transfer_text(codec, &kernel->log);
    transfer_warnings(codec, kernel);
    transfer_text(codec, &kernel->ptx);
    transfer_blob(codec, &kernel->cubin, BLOB_ALIGNMENT);
    transfer_blob(codec, &kernel->host_code, BLOB_ALIGNMENT);
    transfer_text(codec, &kernel->sim_refusal);
}

struct digest kernel_key(const struct spec *spec, const struct target *target,
                         const struct digest *compiler, const struct dependency *dependencies,
                         size_t dependency_count) {
    struct hasher hasher;
    hasher_start(&hasher);
    hasher_add(&hasher, MAGIC, sizeof MAGIC);
    hasher_add(&hasher, &spec->digest, sizeof spec->digest);
    hasher_add(&hasher, compiler, sizeof *compiler);
    hasher_add_string(&hasher, target->arch);
    hasher_add(&hasher, &target->simulated, sizeof target->simulated);
    for (size_t i = 0; i < dependency_count; i++) {
        const struct dependency *file = &dependencies[i];
        hasher_add_string(&hasher, file->path);
        hasher_add(&hasher, &file->absent, sizeof file->absent);
        hasher_add(&hasher, &file->contents, file->absent ? 0 : sizeof file->contents);
    }
    return hasher_finish(&hasher);
}

void kernel_encode(const struct kernel *kernel, struct bytes *out) {
    /* A size that is not in the key is left out, so that no job inherits the first asker's. */
    struct kernel copy = *kernel;
    copy.spec.shared_bytes = copy.spec.specialize_shared ? copy.spec.shared_bytes : 0;
    struct bytes json = {0};
    spec_put_json(&json, &copy.spec);

    size_t start = out->size;
    struct arena arena = {0};
    struct codec codec = {.out = out, .size = SIZE_MAX, .arena = &arena};
    put(&codec, MAGIC, sizeof MAGIC);
    transfer_kernel(&codec, &copy, &(struct blob){json.data, json.size});
    struct digest checksum = digest_of(out->data + start, codec.position);
    put(&codec, &checksum, sizeof checksum);
    arena_free(&arena);
    bytes_free(&json);
}

static bool param_is_sound(const struct param *param) {
    bool typed = param->type != KJIT_UNTYPED;
    size_t each = type_size(param->type);
    switch (param->kind) {
    case PARAM_NUMBER: return typed && param->size == each;
    case PARAM_BOOL: return param->size == 1 && each == 1;
    case PARAM_VECTOR: return typed && param->size && param->size % each == 0;
    case PARAM_STRUCT: return !typed && param->size;
    case PARAM_POINTER:
        return param->size == sizeof(uint64_t) && __builtin_popcount(param->alignment) == 1;
    }
    return false;
}

static bool variable_is_sound(const struct variable *variable, const struct spec *spec) {
    if (variable->kind != VARIABLE_SHARED_INIT)
        return variable->bytes && variable->bytes % type_size(variable->type) == 0;
    for (size_t i = 0; i < spec->shared_count; i++)
        if (!strcmp(spec->shared[i].name, variable->name))
            return spec->shared[i].bytes == variable->bytes &&
                   spec->shared[i].type == variable->type;
    return false;
}

/* A checksum shows only that an entry is as it was written. These are what planning relies on. */
static bool kernel_is_sound(const struct kernel *kernel, struct error *error) {
    uint32_t end = 0;
    for (size_t i = 0; i < kernel->param_count; i++) {
        const struct param *param = &kernel->params[i];
        if (!param_is_sound(param) || param->offset < end)
            return false;
        end = param->offset + param->size;
    }
    for (size_t i = 0; i < kernel->variable_count; i++)
        if (!variable_is_sound(&kernel->variables[i], &kernel->spec))
            return false;
    const uint32_t *cluster = kernel->cluster;
    return end <= kernel->param_bytes && kernel->spec.source && *kernel->symbol &&
           !cluster[0] == !cluster[1] && !cluster[0] == !cluster[2] &&
           memchr(kernel->target.arch, 0, sizeof kernel->target.arch) &&
           arch_check(kernel->target.arch, error);
}

static bool read_entry(struct kernel *kernel, struct error *error) {
    struct kernel_storage *storage = kernel->storage;
    const char *data = storage->encoded.data;
    if (storage->encoded.size < sizeof MAGIC + sizeof(struct digest) ||
        memcmp(data, MAGIC, sizeof MAGIC) != 0)
        return false;
    struct codec codec = {.in = data,
                          .position = sizeof MAGIC,
                          .size = storage->encoded.size - sizeof(struct digest),
                          .arena = &storage->arena};
    struct digest checksum = digest_of(data, codec.size);
    if (memcmp(&checksum, data + codec.size, sizeof checksum) != 0)
        return false;
    struct blob json = {0};
    transfer_kernel(&codec, kernel, &json);
    if (codec.damaged || codec.position != codec.size)
        return false;
    storage->spec = json_parse(json.data, json.size, JSON_PLAIN, error);
    return cJSON_IsObject(storage->spec) &&
           spec_parse(storage->spec, NULL, NULL, &storage->arena, &kernel->spec, error) &&
           kernel_is_sound(kernel, error);
}

struct kernel *kernel_decode(struct bytes *encoded, struct error *error) {
    struct kernel *kernel = xcalloc(1, sizeof *kernel);
    kernel->references = 1;
    kernel->storage = xcalloc(1, sizeof *kernel->storage);
    /* An entry stays in memory for long, so it gives back the room that its buffer grew by. */
    char *data = xrealloc(encoded->data, encoded->size + 1);
    kernel->storage->encoded = (struct bytes){data, encoded->size, encoded->size + 1};
    kernel->encoded = (struct blob){data, encoded->size};
    *encoded = (struct bytes){0};
    if (!read_entry(kernel, error)) {
        kernel_release(kernel);
        fail(error, KJIT_INTERNAL, NULL, "the entry is damaged, or from another version of kjit");
        return NULL;
    }
    if (!*kernel->sim_refusal)
        kernel->sim_refusal = NULL;
    kernel->key = kernel_key(&kernel->spec, &kernel->target, &kernel->compiler,
                             kernel->dependencies, kernel->dependency_count);
    digest_to_hex(&kernel->key, kernel->key_hex);
    return kernel;
}

struct kernel *kernel_retain(struct kernel *kernel) {
    kernel->references++;
    return kernel;
}

void kernel_release(struct kernel *kernel) {
    if (!kernel || --kernel->references)
        return;
    cJSON_Delete(kernel->storage->spec);
    arena_free(&kernel->storage->arena);
    bytes_free(&kernel->storage->encoded);
    free(kernel->storage);
    free(kernel);
}
