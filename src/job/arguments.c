#include "job/arguments.h"

#include <inttypes.h>
#include <string.h>

static const char *describe(const struct value *value) {
    static const char *const kinds[] = {[VALUE_NULL] = "null",
                                        [VALUE_BOOL] = "a boolean",
                                        [VALUE_NUMBER] = "a number",
                                        [VALUE_TEXT] = "a string",
                                        [VALUE_ARRAY] = "an array"};
    return kinds[value->kind];
}

static bool refuse(const struct value *value, const char *expected, struct error *error) {
    return fail(error, KJIT_INVALID, NULL, "expected %s, not %s", expected, describe(value));
}

static bool store_number(const struct value *value, kjit_type type, void *element,
                         struct error *error) {
    if (value->kind != VALUE_NUMBER && (value->kind != VALUE_BOOL || type_is_float(type)))
        return refuse(value, "a number", error);
    return number_store(value->number, type, element, error);
}

static bool store_bool(const struct value *value, char *element, struct error *error) {
    double number = number_as_double(value->number);
    if ((value->kind != VALUE_BOOL && value->kind != VALUE_NUMBER) || (number != 0 && number != 1))
        return fail(error, KJIT_INVALID, NULL, "expected true or false");
    *element = (char)number;
    return true;
}

/* Settles an array for elements of `type`; where that is unknown, plain bytes need no type. */
static bool settle_as(struct array *array, kjit_type type, bool any_sign, struct error *error) {
    if (!array_settle(array, type || array->source != ARRAY_BYTES ? type : KJIT_U8, error))
        return false;
    if (type && array->type != type && !(any_sign && type_size(array->type) == 1))
        return fail(error, KJIT_INVALID, NULL, "the array holds %s, but the kernel takes %s",
                    type_name(array->type), type_name(type));
    return true;
}

/* A vector such as float4, or a struct. */
static bool store_aggregate(struct value *value, const struct param *param, void *bytes,
                            struct error *error) {
    struct array *array = &value->array;
    bool is_struct = param->kind == PARAM_STRUCT;
    if (value->kind != VALUE_ARRAY || array->source > ARRAY_BYTES || array->out ||
        array->into.handle || (is_struct && !array->type && array->source != ARRAY_BYTES))
        return fail(error, KJIT_INVALID, NULL,
                    is_struct ? "a struct is passed as {\"base64\"} of its %u bytes"
                              : "a vector of %u bytes is passed as a list of its elements",
                    param->size);
    if (!settle_as(array, param->type, false, error))
        return false;
    if (array_size(array) == param->size)
        return array_store(array, bytes, error);
    size_t unit = type_size(param->type);
    return fail(error, KJIT_INVALID, NULL, "expected %zu %s, not %" PRIu64, param->size / unit,
                is_struct ? "bytes" : "elements", array_size(array) / unit);
}

static bool check_pointer(struct operand *operand, const struct param *param, struct error *error) {
    if (operand->value.kind == VALUE_NULL)
        return true;
    if (operand->value.kind == VALUE_TEXT && param->any_sign)
        return refuse(&operand->value, "the text's bytes as an array, with a 0 last", error);
    if (operand->value.kind != VALUE_ARRAY)
        return refuse(&operand->value, "an array", error);
    struct array *array = &operand->value.array;
    if (!param->type && !array->type && array->source != ARRAY_BYTES)
        return fail(error, KJIT_INVALID, NULL,
                    strchr(param->spelling, '*') != strrchr(param->spelling, '*')
                        ? "an array of pointers cannot be sent; take one flat array instead"
                        : "this array needs a \"type\", or to be \"base64\", since the kernel does "
                          "not point to numbers");
    if (!settle_as(array, param->type, param->any_sign, error))
        return false;
    if (operand->read_only && !param->read_only)
        return fail(error, KJIT_INVALID, NULL,
                    "the buffer is read-only, so the pointer must be const");
    if (array->source == ARRAY_BUFFER && operand->from_address & (max_u64(param->alignment, 1) - 1))
        return fail(error, KJIT_INVALID, NULL,
                    "the view's offset must come to a multiple of %u bytes", param->alignment);
    return true;
}

static bool check_argument(struct operand *operand, const struct param *param, char *bytes,
                           struct error *error) {
    struct value *value = &operand->value;
    switch (param->kind) {
    case PARAM_POINTER: return check_pointer(operand, param, error);
    case PARAM_BOOL: return store_bool(value, bytes, error);
    case PARAM_NUMBER:
        return store_number(value, param->type, bytes, error) ||
               (param->any_sign &&
                store_number(value, param->type == KJIT_I8 ? KJIT_U8 : KJIT_I8, bytes, error));
    default: return store_aggregate(value, param, bytes, error);
    }
}

static bool fail_with_signature(const struct kernel *kernel, struct error *error) {
    struct bytes params = {0};
    for (size_t i = 0; i < kernel->param_count; i++)
        bytes_printf(&params, "%s%s", i ? ", " : "", kernel->params[i].spelling);
    fail(error, error->kind, error->field, "%s; the kernel is %s(%s)", error->message,
         kernel->spec.entry, params.size ? params.data : "");
    bytes_free(&params);
    return false;
}

bool arguments_check(struct launch *launch, struct arena *arena, struct error *error) {
    const struct kernel *kernel = launch->kernel;
    if (launch->arg_count != kernel->param_count) {
        fail(error, KJIT_INVALID, "args", "expected %zu argument%s, not %u", kernel->param_count,
             kernel->param_count == 1 ? "" : "s", launch->arg_count);
        return fail_with_signature(kernel, error);
    }
    launch->params = arena_alloc(arena, kernel->param_bytes);
    for (uint32_t i = 0; i < launch->arg_count; i++) {
        struct operand *operand = launch->args[i];
        const struct param *param = &kernel->params[i];
        if (operand->unbound ||
            check_argument(operand, param, launch->params + param->offset, error))
            continue;
        fail_within(error, "%s", operand->field ? operand->field : "args");
        return !launch->from_template && fail_with_signature(kernel, error);
    }
    error_clear(error);
    return true;
}

static bool is_named(const struct variable *variable, const char *name, bool shared_init) {
    return variable->kind == (shared_init ? VARIABLE_SHARED_INIT : VARIABLE_CONSTANT) &&
           strcmp(variable->name, name + (strncmp(name, "::", 2) == 0 ? 2 : 0)) == 0;
}

uint32_t variable_index(const struct kernel *kernel, const char *name, bool shared_init) {
    uint32_t index = 0;
    while (index < kernel->variable_count &&
           !is_named(&kernel->variables[index], name, shared_init))
        index++;
    return index;
}

static bool fail_unknown_constant(const struct kernel *kernel, const char *name,
                                  struct arena *arena, struct error *error) {
    const char **names = ARENA_NEW(arena, const char *, kernel->variable_count + 1), **next = names;
    for (size_t i = 0; i < kernel->variable_count; i++)
        if (kernel->variables[i].kind == VARIABLE_CONSTANT)
            *next++ = kernel->variables[i].name;
    return fail_unknown(error, KJIT_NOT_FOUND, NULL, "__constant__ variable", name, names);
}

/* A number may be an argument elsewhere in the job, so its one-element array is a new operand. */
static bool box_number(struct operand **operand, const struct variable *variable,
                       struct arena *arena, struct error *error) {
    if (!variable->type)
        return refuse(&(*operand)->value, "{\"base64\"} of the variable's bytes", error);
    void *element = arena_alloc(arena, sizeof(uint64_t));
    if (!store_number(&(*operand)->value, variable->type, element, error))
        return false;
    *operand = arena_copy(arena, *operand, sizeof **operand);
    (*operand)->value =
        (struct value){VALUE_ARRAY, .array = {ARRAY_BYTES, .bytes = element,
                                              .byte_count = type_size(variable->type)}};
    return true;
}

static bool check_variable(const struct kernel *kernel, struct named_operand *given,
                           bool shared_init, struct arena *arena, struct error *error) {
    uint32_t index = variable_index(kernel, given->name, shared_init);
    if (index == kernel->variable_count)
        return fail_unknown_constant(kernel, given->name, arena, error);
    const struct variable *variable = &kernel->variables[index];
    if (given->operand->unbound)
        return true;
    if (given->operand->value.kind != VALUE_ARRAY &&
        !box_number(&given->operand, variable, arena, error))
        return false;
    struct array *array = &given->operand->value.array;
    if (!settle_as(array, variable->type, false, error))
        return false;
    if (shared_init ? array_size(array) == variable->bytes : array_size(array) <= variable->bytes)
        return true;
    size_t unit = type_size(variable->type);
    return fail(error, KJIT_INVALID, NULL, "%s holds %" PRIu64 " %s, and the job gives %" PRIu64,
                variable->name, variable->bytes / unit, variable->type ? "elements" : "bytes",
                array_size(array) / unit);
}

static bool check_init_call(const struct launch *launch, struct error *error) {
    const struct spec *spec = &launch->kernel->spec;
    uint32_t needing_values = 0;
    for (size_t i = 0; i < spec->shared_count; i++) {
        needing_values += spec->shared[i].init == SHARED_INIT_VALUES;
        if (spec->shared[i].init && !launch->kernel->calls_shared_init)
            return fail(error, KJIT_INVALID, "shared",
                        "\"%s\" has an \"init\", but the kernel never calls kjit::shared_init(), "
                        "which applies it",
                        spec->shared[i].name);
    }
    return needing_values == launch->init_count ||
           fail(error, KJIT_INVALID, "kernel",
                "a key holds no \"init\" values; send the source with its \"shared\"");
}

bool variables_check(struct launch *launch, struct arena *arena, struct error *error) {
    if (!check_init_call(launch, error))
        return false;
    for (uint32_t i = 0; i < launch->constant_count + launch->init_count; i++) {
        bool shared_init = i >= launch->constant_count;
        struct named_operand *given =
            shared_init ? &launch->inits[i - launch->constant_count] : &launch->constants[i];
        if (!check_variable(launch->kernel, given, shared_init, arena, error))
            return fail_within(error, "%s",
                               given->operand->field ? given->operand->field : "constants");
    }
    return true;
}
