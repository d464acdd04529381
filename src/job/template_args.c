#include "job/template_args.h"

#include "base/json_write.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#define REFUSE(b, id, ...)                                                                         \
    fail((b)->error, KJIT_INVALID, (b)->manifest->symbols[id].field, __VA_ARGS__)

static const char *name_of(const struct bindings *b, symbol_id id) {
    return b->manifest->symbols[id].name;
}

static void bind_number(struct bindings *b, symbol_id id, uint64_t number) {
    b->of[id].set = true;
    b->of[id].number = number;
}

struct operand *bindings_new_number(struct bindings *b, symbol_id id, struct number number) {
    struct operand *operand = ARENA_NEW(b->arena, struct operand, 1);
    operand->value.kind = VALUE_NUMBER;
    operand->value.number = number;
    operand->field = name_of(b, id);
    return operand;
}

static bool refuse_unknown(struct bindings *b, const char *name) {
    const char *known[MANIFEST_MAX_SYMBOLS] = {0}, **next = known;
    for (symbol_id id = SYMBOL_FIRST_DECLARED; id < b->manifest->symbol_count; id++)
        if (b->manifest->symbols[id].field)
            *next++ = name_of(b, id);
    return fail_unknown(b->error, KJIT_INVALID, arena_printf(b->arena, "args.%s", name), "argument",
                        name, known);
}

static bool match_names(struct bindings *b) {
    const struct manifest *manifest = b->manifest;
    for (size_t i = 0; i < b->call->arg_count; i++) {
        const struct named_operand *arg = &b->call->args[i];
        size_t id = SYMBOL_FIRST_DECLARED;
        while (id < manifest->symbol_count &&
               !(manifest->symbols[id].field && strcmp(manifest->symbols[id].name, arg->name) == 0))
            id++;
        if (id == manifest->symbol_count)
            return refuse_unknown(b, arg->name);
        b->of[id].operand = arg->operand;
    }
    return true;
}

/* The type of an array that the job gave, if the array's own type follows from T. */
static kjit_type type_hint(const struct bindings *b, symbol_id id, symbol_id role) {
    const struct operand *operand = b->of[id].operand;
    return role >= SYMBOL_T && operand && operand->value.kind == VALUE_ARRAY
               ? operand->value.array.type
               : KJIT_UNTYPED;
}

static void bind_types(struct bindings *b) {
    const struct manifest *manifest = b->manifest;
    kjit_type type = b->call->settings->type;
    for (size_t i = 0; !type && i < manifest->argument_count; i++)
        type = type_hint(b, manifest->arguments[i].id, manifest->arguments[i].type);
    for (size_t i = 0; !type && i < manifest->top.output_count; i++)
        type = type_hint(b, manifest->top.outputs[i].shape.id, manifest->top.outputs[i].type);
    if (!type)
        type = KJIT_F64;
    kjit_type math = type == KJIT_F64 ? KJIT_F64 : KJIT_F32;
    for (int id = 1; id < SYMBOL_T; id++)
        bind_number(b, (symbol_id)id, (uint64_t)id);
    bind_number(b, SYMBOL_T, type);
    bind_number(b, SYMBOL_SUM,
                type_is_float(type)      ? math
                : type_is_unsigned(type) ? KJIT_U64
                                         : KJIT_I64);
    bind_number(b, SYMBOL_REAL, type_is_float(type) ? type : KJIT_F32);
    bind_number(b, SYMBOL_MATH, math);
}

bool bindings_settle(struct bindings *b, symbol_id id, kjit_type type) {
    struct value *value = &b->of[id].operand->value;
    if (value->kind != VALUE_ARRAY)
        return REFUSE(b, id, "%s must be an array", name_of(b, id));
    if (value->array.type && value->array.type != type)
        return REFUSE(b, id, "%s is %s, but %s on %s needs it to be %s", name_of(b, id),
                      type_name(value->array.type), b->call->template->name,
                      type_name((kjit_type)b->of[SYMBOL_T].number), type_name(type));
    if (!array_settle(&value->array, type, b->error))
        return fail_at(b->error, b->manifest->symbols[id].field);
    bind_number(b, id, shape_count(&value->array.shape));
    return true;
}

static bool is_choice(const struct value *value, const cJSON *choice) {
    switch (value->kind) {
    case VALUE_NULL: return cJSON_IsNull(choice);
    case VALUE_BOOL:
        return cJSON_IsBool(choice) &&
               cJSON_IsTrue(choice) == (number_as_double(value->number) != 0);
    case VALUE_NUMBER:
        return cJSON_IsBool(choice) ? number_as_double(value->number) == cJSON_IsTrue(choice)
                                    : cJSON_IsNumber(choice) &&
                                          number_as_double(value->number) == choice->valuedouble;
    case VALUE_TEXT: return cJSON_IsString(choice) && strcmp(value->text, choice->valuestring) == 0;
    default: return false;
    }
}

static bool bind_choice(struct bindings *b, symbol_id id, const struct value *value) {
    const struct symbol *symbol = &b->manifest->symbols[id];
    for (size_t i = 0; i < symbol->choice_count; i++)
        if (is_choice(value, symbol->choices[i].value)) {
            bind_number(b, id, i);
            return true;
        }
    const cJSON *choices = json_get(json_get(b->manifest->args, symbol->name), "choices");
    return REFUSE(b, id, "%s must be one of %s%s", symbol->name, json_print(b->arena, choices),
                  value->kind == VALUE_TEXT ? arena_printf(b->arena, ", not \"%.80s\"", value->text)
                                            : "");
}

/* A number, or a string that stands for one. */
static bool as_number(const struct value *value, struct number *number) {
    *number = value->number;
    return value->kind == VALUE_NUMBER ||
           (value->kind == VALUE_TEXT && number_from_string(value->text, number));
}

static bool bind_integer(struct bindings *b, const struct argument *argument,
                         const struct value *value) {
    struct number number;
    double real = as_number(value, &number) ? number_as_double(number) : NAN;
    if (!(real >= (double)argument->low && real <= (double)argument->high && real == floor(real)))
        return REFUSE(b, argument->id, "%s must be a whole number from %" PRIu64 " to %" PRIu64,
                      name_of(b, argument->id), argument->low, argument->high);
    bind_number(b, argument->id, (uint64_t)real);
    return true;
}

static bool bind_range(struct bindings *b, const struct argument *argument,
                       const struct value *value) {
    const char *name = name_of(b, argument->id);
    struct array array = value->array;
    uint64_t elements[2];
    if (value->kind != VALUE_ARRAY || (array.source != ARRAY_LIST && array.source != ARRAY_BYTES) ||
        !array_settle(&array, array.type ? array.type : KJIT_F64, b->error) ||
        shape_count(&array.shape) != 2 || !array_store(&array, elements, b->error))
        return REFUSE(b, argument->id, "%s must be two numbers, [low, high]", name);
    double ends[2];
    for (size_t i = 0; i < 2; i++) {
        symbol_id end = argument->bounds[i];
        ends[i] =
            number_as_double(number_load(array.type, (char *)elements + i * type_size(array.type)));
        b->of[end].set = true;
        b->of[end].operand = bindings_new_number(b, end, (struct number){.real = ends[i]});
    }
    return (ends[0] < ends[1] && isfinite(ends[1] - ends[0])) ||
           REFUSE(b, argument->id, "%s is [%g, %g], but low must be below high, a finite way apart",
                  name, ends[0], ends[1]);
}

static bool bind_argument(struct bindings *b, const struct argument *argument) {
    struct binding *binding = &b->of[argument->id];
    if (!binding->operand) {
        if (!argument->standard)
            return REFUSE(b, argument->id, "%s needs the argument \"%s\", as in %s",
                          b->call->template->name, name_of(b, argument->id),
                          json_print(b->arena, b->manifest->example));
        binding->operand = bindings_new_number(b, argument->id, (struct number){0});
        if (!value_parse(argument->standard, NULL, b->arena, &binding->operand->value, b->error))
            return false;
    }
    const struct value *value = &binding->operand->value;
    switch (argument->form) {
    case ARGUMENT_ARRAY:
        binding->operand->streamed = argument->streamed && value->array.source != ARRAY_ZEROS;
        return bindings_settle(b, argument->id, (kjit_type)b->of[argument->type].number);
    case ARGUMENT_CHOICE: return bind_choice(b, argument->id, value);
    case ARGUMENT_INTEGER: return bind_integer(b, argument, value);
    case ARGUMENT_RANGE: return bind_range(b, argument, value);
    default:
        binding->set = true;
        return as_number(value, &(struct number){0}) ||
               REFUSE(b, argument->id, "%s must be a number", name_of(b, argument->id));
    }
}

bool bindings_start(struct bindings *b, const struct gpu_info *gpu) {
    b->of = ARENA_NEW(b->arena, struct binding, b->manifest->symbol_count);
    if (!match_names(b))
        return false;
    bind_types(b);
    bind_number(b, SYMBOL_MULTIPROCESSORS, gpu->multiprocessors);
    bind_number(b, SYMBOL_SHARED_LIMIT, gpu->shared_per_block);
    for (size_t i = 0; i < b->manifest->argument_count; i++)
        if (!bind_argument(b, &b->manifest->arguments[i]))
            return false;
    return true;
}
