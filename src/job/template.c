/* Applies a manifest's sections to one job. */
#include "base/decimal.h"
#include "base/json_write.h"
#include "job/template_args.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define REFUSE(e, field, ...) fail((e)->bound.error, KJIT_INVALID, field, __VA_ARGS__)

struct expansion {
    struct bindings bound;
    symbol_id unset; /* a name that was used, though no section gave it a value in this job */
    const struct pass *passes[MANIFEST_MAX_PASSES];
    struct operand *cleared[MANIFEST_MAX_SYMBOLS];
    uint32_t pass_count, cleared_count;
    uint64_t clean_bytes;
    bool tunable[MANIFEST_MAX_SYMBOLS];
};

static const struct symbol *symbol_of(const struct expansion *e, symbol_id id) {
    return &e->bound.manifest->symbols[id];
}

static const char *template_of(const struct expansion *e) {
    return e->bound.call->template->name;
}

static uint64_t number_of(struct expansion *e, symbol_id id) {
    if (!e->bound.of[id].set)
        e->unset = id;
    return e->bound.of[id].number;
}

static bool check_set(struct expansion *e) {
    return !e->unset ||
           REFUSE(e, "template", "%s.json uses \"%s\", but gives it no value for this job",
                  template_of(e), symbol_of(e, e->unset)->name);
}

static void set_number(struct expansion *e, symbol_id id, uint64_t number) {
    e->bound.of[id] = (struct binding){.set = true, .number = number};
}

/* Saturates, and what is too large is refused where it is used. */
static uint64_t multiply(struct expansion *e, const struct product *product, uint64_t absent) {
    if (!product->given)
        return absent;
    uint64_t result = product->factor;
    for (size_t i = 0; i < product->terms.count; i++) {
        symbol_id id = product->terms.ids[i];
        uint64_t term = number_of(e, id);
        if (symbol_of(e, id)->kind == KIND_TYPE)
            term = type_size((kjit_type)term);
        if (__builtin_mul_overflow(result, term, &result))
            result = UINT64_MAX;
    }
    return result;
}

static uint64_t measure(struct expansion *e, const struct size_rule *rule) {
    uint64_t size;
    if (__builtin_add_overflow(multiply(e, &rule->of, 0), multiply(e, &rule->plus, 0), &size))
        size = UINT64_MAX;
    uint64_t divisor = max_u64(multiply(e, &rule->over, 1), 1);
    if (divisor > 1)
        size = rule->round_down ? size / divisor : divide_up(size, divisor);
    if (rule->power_of_two)
        size = size <= 1 ? 1 : (uint64_t)1 << (64 - __builtin_clzll(min_u64(size - 1, INT64_MAX)));
    size = min_u64(size, multiply(e, &rule->at_most, UINT64_MAX));
    return max_u64(size, multiply(e, &rule->at_least, 0));
}

static bool matches(struct expansion *e, const struct section *section) {
    for (size_t i = 0; i < section->condition_count; i++) {
        const struct condition *condition = &section->conditions[i];
        uint64_t value = number_of(e, condition->id);
        if (symbol_of(e, condition->id)->kind != KIND_SIZE
                ? !(condition->mask >> value & 1)
                : (condition->above.given && value <= multiply(e, &condition->above, 0)) ||
                      value > multiply(e, &condition->at_most, UINT64_MAX))
            return false;
    }
    return true;
}

static bool refuse_as_declared(struct expansion *e, const struct section *section) {
    const char *message = section->refusal;
    for (size_t i = 0; i < section->condition_count; i++) {
        symbol_id id = section->conditions[i].id;
        if (symbol_of(e, id)->kind == KIND_SIZE)
            message = arena_printf(e->bound.arena, "%s (%s is %" PRIu64 ")", message,
                                   symbol_of(e, id)->name, number_of(e, id));
    }
    return REFUSE(e, symbol_of(e, section->refused)->field, "%s", message);
}

static bool choose_define(struct expansion *e, const struct tunable *tunable, double value,
                          const char *field) {
    const cJSON *choice;
    cJSON_ArrayForEach (choice, tunable->choices)
        if (choice->valuedouble == value) {
            set_number(e, tunable->id, (uint64_t)value);
            return true;
        }
    return REFUSE(e, field, "for this job, %s's %s must be one of %s", template_of(e),
                  symbol_of(e, tunable->id)->name, json_print(e->bound.arena, tunable->choices));
}

static bool tune(struct expansion *e, const struct tunable *tunable) {
    const struct template_call *call = e->bound.call;
    e->tunable[tunable->id] = true;
    set_number(e, tunable->id, tunable->standard);
    for (size_t i = 0; i < call->settings->define_count; i++) {
        const struct named_text *define = &call->settings->defines[i];
        if (strcmp(define->name, symbol_of(e, tunable->id)->name) != 0)
            continue;
        double value;
        const char *end = decimal_scan(define->text, strchr(define->text, '\0'), &value);
        if (!choose_define(e, tunable, end && !*end ? value : -1, NULL))
            return fail_within(e->bound.error, "defines.%s", define->name);
        if (tunable->id == SYMBOL_BLOCK && call->block && call->block != value)
            return REFUSE(e, "block", "block is %u but BLOCK is %g: give one", call->block, value);
    }
    return tunable->id != SYMBOL_BLOCK || !call->block ||
           choose_define(e, tunable, call->block, "block");
}

static const char *describe_shape(struct expansion *e, const struct shape *shape) {
    struct bytes text = {0};
    json_put_shape(&text, shape);
    return arena_adopt(e->bound.arena, text.data);
}

static struct shape shape_of(struct expansion *e, const struct shape_rule *rule) {
    if (rule->like) {
        number_of(e, rule->like);
        return e->unset ? (struct shape){0} : e->bound.of[rule->like].operand->value.array.shape;
    }
    struct shape shape = {.rank = (uint32_t)rule->extents.count};
    for (uint32_t i = 0; i < shape.rank; i++)
        shape.dims[i] = number_of(e, rule->extents.ids[i]);
    return shape;
}

/* An extent takes its value from the first array that names it, and the others must agree. */
static bool match_shape(struct expansion *e, const struct shape_rule *rule) {
    const struct symbol *symbol = symbol_of(e, rule->id);
    struct shape actual = shape_of(e, &(struct shape_rule){.like = rule->id});
    if (!check_set(e))
        return false;
    if (!rule->like && actual.rank != rule->extents.count)
        return REFUSE(e, symbol->field, "%s has shape %s, but this job needs %zu dimension%s",
                      symbol->name, describe_shape(e, &actual), rule->extents.count,
                      rule->extents.count == 1 ? "" : "s");
    for (size_t i = 0; i < rule->extents.count; i++)
        if (!e->bound.of[rule->extents.ids[i]].set)
            set_number(e, rule->extents.ids[i], actual.dims[i]);
    struct shape wanted = shape_of(e, rule);
    if (actual.rank == wanted.rank &&
        memcmp(actual.dims, wanted.dims, actual.rank * sizeof *actual.dims) == 0)
        return true;
    return REFUSE(e, symbol->field, "%s has shape %s, but must have shape %s to match %s",
                  symbol->name, describe_shape(e, &actual), describe_shape(e, &wanted),
                  rule->like ? symbol_of(e, rule->like)->name : "the other arguments");
}

static bool overlaps(const struct operand *a, const struct operand *b) {
    const struct array *x = &a->value.array, *y = &b->value.array;
    if (a == b)
        return true;
    return x->source == y->source && a->from_address && b->from_address &&
           max_u64(a->from_address, b->from_address) <
               min_u64(a->from_address + array_size(x), b->from_address + array_size(y));
}

/* For an output that the job placed in an array of its own. */
static bool check_placed(struct expansion *e, symbol_id id, const struct shape *shape) {
    const struct symbol *symbol = symbol_of(e, id);
    const struct binding *of = e->bound.of;
    if (of[id].number != shape_count(shape))
        return REFUSE(e, symbol->field,
                      "%s has %" PRIu64 " elements, but the output has %" PRIu64 ", in shape %s",
                      symbol->name, of[id].number, shape_count(shape), describe_shape(e, shape));
    for (symbol_id other = SYMBOL_FIRST_DECLARED; other < e->bound.manifest->symbol_count; other++)
        if (other != id && of[other].set && symbol_of(e, other)->kind == KIND_ARRAY &&
            overlaps(of[id].operand, of[other].operand))
            return REFUSE(e, symbol->field, "%s overlaps %s: give the output memory of its own",
                          symbol->name, symbol_of(e, other)->name);
    return true;
}

/* Clean memory is scarce: past what a step may have, a temp is zeroed before each run instead. */
static void arrange_start(struct expansion *e, struct operand *operand, enum array_start start) {
    uint64_t bytes = round_up(array_size(&operand->value.array), KIB);
    if (start == START_CLEAN && e->clean_bytes + bytes <= CLEAN_AREA_BYTES) {
        e->clean_bytes += bytes;
        operand->role = OPERAND_CLEAN;
    } else if (start != START_ANY) {
        e->cleared[e->cleared_count++] = operand;
    }
}

/* Makes an output or a temp. */
static bool make_array(struct expansion *e, const struct array_rule *rule) {
    symbol_id id = rule->shape.id;
    const struct symbol *symbol = symbol_of(e, id);
    struct binding *binding = &e->bound.of[id];
    struct shape shape = rule->count.given ? (struct shape){1, {multiply(e, &rule->count, 0)}}
                                           : shape_of(e, &rule->shape);
    kjit_type type = (kjit_type)number_of(e, rule->type);
    if (binding->set || (rule->count.given && symbol->field))
        return REFUSE(e, "template", "%s.json makes \"%s\" twice", template_of(e), symbol->name);
    if (!check_set(e) || !(shape_check(&shape, e->bound.error) || fail_at(e->bound.error, "args")))
        return false;
    if (!binding->operand) {
        binding->operand = ARENA_NEW(e->bound.arena, struct operand, 1);
        binding->operand->field = symbol->field ? symbol->field : symbol->name;
        binding->operand->value.kind = VALUE_ARRAY;
        binding->operand->value.array.out = rule->count.given ? NULL : symbol->name;
    }
    struct operand *operand = binding->operand;
    struct array *array = &operand->value.array;
    bool placed = array->shaped || array->source != ARRAY_ZEROS;
    if (!placed) {
        array->shaped = true;
        array->shape = shape;
        operand->role = OPERAND_SCRATCH;
        operand->streamed = rule->streamed;
    }
    if (!bindings_settle(&e->bound, id, type) || (placed && !check_placed(e, id, &shape)))
        return false;
    arrange_start(e, operand, rule->start);
    return true;
}

static bool apply(struct expansion *e, const struct section *section) {
    if (section->refusal)
        return refuse_as_declared(e, section);
    for (size_t i = 0; i < section->tunable_count; i++)
        if (!tune(e, &section->tunables[i]))
            return false;
    for (size_t i = 0; i < section->shape_count; i++)
        if (!match_shape(e, &section->shapes[i]))
            return false;
    for (size_t i = 0; i < section->type_count; i++)
        set_number(e, section->types[i].id, number_of(e, section->types[i].type));
    for (size_t i = 0; i < section->size_count; i++)
        set_number(e, section->sizes[i].id, measure(e, &section->sizes[i]));
    for (size_t i = 0; i < section->output_count; i++)
        if (!make_array(e, &section->outputs[i]))
            return false;
    for (size_t i = 0; i < section->temp_count; i++)
        if (!make_array(e, &section->temps[i]))
            return false;
    for (size_t i = 0; i < section->pass_count; i++)
        e->passes[e->pass_count++] = &section->passes[i];
    return check_set(e);
}

/* Nothing that the job set may go unheeded. */
static bool check_heeded(struct expansion *e) {
    const struct template_call *call = e->bound.call;
    const struct manifest *manifest = e->bound.manifest;
    for (size_t i = 0; i < call->settings->define_count; i++) {
        const char *name = call->settings->defines[i].name;
        if (!e->tunable[manifest_find(manifest, name)])
            return REFUSE(e, arena_printf(e->bound.arena, "defines.%s", name),
                          "%s has no define %.80s for this job; `templates` lists those it has",
                          template_of(e), name);
    }
    if (call->block && !e->tunable[SYMBOL_BLOCK])
        return REFUSE(e, "block", "%s picks its own block: leave it out", template_of(e));
    bool shared_is_tunable = false;
    for (size_t i = 0; i < e->pass_count; i++)
        shared_is_tunable |= e->passes[i]->least_shared_bytes.given;
    if (call->shared_bytes && !shared_is_tunable)
        return REFUSE(e, "shared_bytes",
                      "%s sizes its own shared memory for this job: leave it out", template_of(e));
    for (symbol_id id = SYMBOL_FIRST_DECLARED; id < manifest->symbol_count; id++)
        if (e->bound.of[id].operand && !e->bound.of[id].set && symbol_of(e, id)->kind == KIND_ARRAY)
            return REFUSE(e, symbol_of(e, id)->field, "with these arguments %s has no output %s",
                          template_of(e), symbol_of(e, id)->name);
    return e->pass_count ||
           REFUSE(e, "args", "%s.json has no pass for these arguments", template_of(e));
}

static void define_macros(struct expansion *e, struct spec *spec) {
    const struct manifest *manifest = e->bound.manifest;
    struct named_text *defines =
        ARENA_NEW(e->bound.arena, struct named_text, manifest->macro_count);
    spec->defines = defines;
    for (size_t i = 0; i < manifest->macro_count; i++) {
        const struct macro *macro = &manifest->macros[i];
        const struct binding *binding = &e->bound.of[macro->id];
        if (!binding->set)
            continue;
        const struct choice *choices = symbol_of(e, macro->id)->choices;
        char *digits = arena_alloc(e->bound.arena, NUMBER_TEXT_MAX);
        number_print(KJIT_U64, &(uint64_t){min_u64(binding->number, SHAPE_MAX_COUNT)}, digits);
        defines[spec->define_count++] =
            (struct named_text){macro->name, choices ? choices[binding->number].token : digits};
    }
}

static struct operand *operand_of(struct expansion *e, symbol_id id) {
    struct number number = {.kind = NUMBER_UNSIGNED, .u64 = number_of(e, id)};
    return symbol_of(e, id)->kind == KIND_SIZE ? bindings_new_number(&e->bound, id, number)
                                               : e->bound.of[id].operand;
}

/* Past 32 bits it is still too large for the planner, which says so. */
static uint32_t narrow(uint64_t value) {
    return (uint32_t)min_u64(value, UINT32_MAX);
}

static bool lay_out(struct expansion *e, const struct pass *pass, struct geometry *geometry) {
    const struct template_call *call = e->bound.call;
    *geometry = (struct geometry){
        .block = {narrow(multiply(e, &pass->block, 1)), 1, 1},
        .shared_bytes = narrow(multiply(e, &pass->shared_bytes, 0)),
        .carveout = call->carveout,
    };
    for (int axis = 0; axis < 3; axis++)
        geometry->grid[axis] = narrow(max_u64(multiply(e, &pass->grid[axis], 1), 1));
    if (!call->shared_bytes || !pass->least_shared_bytes.given)
        return true;
    uint64_t least = multiply(e, &pass->least_shared_bytes, 0);
    geometry->shared_bytes = call->shared_bytes;
    return call->shared_bytes >= least ||
           REFUSE(e, "shared_bytes", "for this job %s needs at least %" PRIu64 " bytes, not %u",
                  template_of(e), least, call->shared_bytes);
}

static bool make_launch(struct expansion *e, const struct pass *pass, const struct spec *common,
                        struct launch *launch) {
    struct arena *arena = e->bound.arena;
    if (!lay_out(e, pass, &launch->geometry))
        return false;
    struct spec *spec = arena_copy(arena, common, sizeof *common);
    spec->entry = pass->entry;
    spec->shared_bytes = launch->geometry.shared_bytes;
    spec->specialize_shared = true;
    spec_seal(spec);
    launch->spec = spec;
    launch->args = ARENA_NEW(arena, struct operand *, pass->args.count);
    for (size_t i = 0; i < pass->args.count; i++)
        launch->args[launch->arg_count++] = operand_of(e, pass->args.ids[i]);
    launch->constants = ARENA_NEW(arena, struct named_operand, pass->constants.count);
    for (size_t i = 0; i < pass->constants.count; i++)
        launch->constants[launch->constant_count++] =
            (struct named_operand){pass->constant_names[i], operand_of(e, pass->constants.ids[i])};
    return check_set(e);
}

bool template_expand(const struct template_call *call, const struct gpu_info *gpu,
                     struct arena *arena, struct launch **launches, size_t *launch_count,
                     struct error *error) {
    const struct manifest *manifest = &call->template->manifest;
    struct expansion e = {.bound = {call, manifest, arena, error, NULL}};
    if (!bindings_start(&e.bound, gpu) || !apply(&e, &manifest->top))
        return false;
    for (size_t i = 0; i < manifest->variant_count; i++)
        if (matches(&e, &manifest->variants[i]) &&
            !(check_set(&e) && apply(&e, &manifest->variants[i])))
            return false;
    if (!check_heeded(&e))
        return false;

    struct spec common = call->template->spec;
    common.type = (kjit_type)number_of(&e, SYMBOL_T);
    common.options = call->settings->options;
    common.arch = call->settings->arch;
    define_macros(&e, &common);
    *launches = ARENA_NEW(arena, struct launch, e.pass_count);
    *launch_count = e.pass_count;
    (*launches)->cleared = arena_copy(arena, e.cleared, e.cleared_count * sizeof(struct operand *));
    (*launches)->cleared_count = e.cleared_count;
    for (size_t i = 0; i < e.pass_count; i++)
        if (!make_launch(&e, e.passes[i], &common, &(*launches)[i]))
            return false;
    return true;
}
