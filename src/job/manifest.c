#include "job/manifest.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define REFUSE(parser, ...) fail((parser)->error, KJIT_INVALID, NULL, __VA_ARGS__)
#define KIND_COUNTED (KIND_SIZE | KIND_ARRAY | KIND_TYPE)

struct parser {
    struct manifest *manifest;
    struct arena *arena;
    struct error *error;
};

typedef bool item_parser(struct parser *parser, const cJSON *node, void *item);

symbol_id manifest_find(const struct manifest *manifest, const char *name) {
    for (size_t id = 1; id < manifest->symbol_count; id++)
        if (strcmp(manifest->symbols[id].name, name) == 0)
            return (symbol_id)id;
    return SYMBOL_NONE;
}

static bool is_identifier(const char *text) {
    size_t size = strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_");
    return size > 0 && size <= 64 && !text[size] && !isdigit((unsigned char)text[0]);
}

static const char *in_capitals(struct arena *arena, const char *name) {
    char *capitals = arena_strdup(arena, name);
    for (char *letter = capitals; *letter; letter++)
        *letter = (char)toupper((unsigned char)*letter);
    return capitals;
}

static bool within(struct parser *parser, const char *key) {
    return fail_within(parser->error, "%s", key);
}

/* Variants may each declare a name, as one kind of thing. */
static bool declare(struct parser *parser, const char *name, enum symbol_kind kind, symbol_id *id) {
    struct manifest *manifest = parser->manifest;
    if (!name || !is_identifier(name))
        return REFUSE(parser, "a name is at most 64 letters, digits and underscores");
    if ((*id = manifest_find(manifest, name)))
        return (*id >= SYMBOL_BLOCK && manifest->symbols[*id].kind == kind) ||
               REFUSE(parser, "\"%s\" already names something else", name);
    if (manifest->symbol_count == MANIFEST_MAX_SYMBOLS)
        return REFUSE(parser, "a manifest may declare %d names",
                      MANIFEST_MAX_SYMBOLS - SYMBOL_FIRST_DECLARED);
    *id = (symbol_id)manifest->symbol_count++;
    manifest->symbols[*id] = (struct symbol){.name = name, .kind = kind};
    return true;
}

static bool refer(struct parser *parser, const char *name, unsigned kinds, symbol_id *id) {
    if (!name)
        return REFUSE(parser, "expected a name");
    if (!(*id = manifest_find(parser->manifest, name)))
        return REFUSE(parser, "nothing declares \"%s\" before this", name);
    return (parser->manifest->symbols[*id].kind & kinds) ||
           REFUSE(parser, "\"%s\" is not the kind of name that goes here", name);
}

static bool get_type(struct parser *parser, const cJSON *object, const char *key, symbol_id *id) {
    return refer(parser, json_text(object, key), KIND_TYPE, id) || within(parser, key);
}

static void offer_in_args(struct parser *parser, symbol_id id) {
    struct symbol *symbol = &parser->manifest->symbols[id];
    symbol->field = arena_printf(parser->arena, "args.%s", symbol->name);
}

static bool add_macro(struct parser *parser, const char *name, symbol_id id) {
    struct manifest *manifest = parser->manifest;
    for (size_t i = 0; i < manifest->macro_count; i++)
        if (manifest->macros[i].id == id || strcmp(manifest->macros[i].name, name) == 0)
            return manifest->macros[i].id == id || REFUSE(parser, "%s is defined twice", name);
    manifest->macros[manifest->macro_count++] = (struct macro){name, id};
    return true;
}

/* Parses each member of object[key], if it is there. `items` is the address of a pointer. */
static bool get_items(struct parser *parser, const cJSON *object, const char *key, int json_type,
                      item_parser *parse, size_t item_size, void *items, size_t *count) {
    const cJSON *members = json_get(object, key), *member;
    if (members && (members->type & 0xff) != json_type)
        return fail(parser->error, KJIT_INVALID, key, "expected %s",
                    json_type == cJSON_Array ? "a list" : "an object");
    char *first = arena_alloc(parser->arena, item_size * (size_t)cJSON_GetArraySize(members));
    memcpy(items, &first, sizeof first);
    cJSON_ArrayForEach (member, members) {
        if (!parse(parser, member, first + item_size * *count))
            return member->string ? fail_within(parser->error, "%s.%s", key, member->string)
                                  : fail_within(parser->error, "%s[%zu]", key, *count);
        ++*count;
    }
    return true;
}

#define GET_MEMBERS(parser, object, key, parse, items, count)                                      \
    get_items(parser, object, key, cJSON_Object, parse, sizeof *(items), &(items), &(count))
#define GET_LIST(parser, object, key, parse, items, count)                                         \
    get_items(parser, object, key, cJSON_Array, parse, sizeof *(items), &(items), &(count))

/* One value may stand for a list of one. */
static const cJSON *first_of(const cJSON *node) {
    return cJSON_IsArray(node) ? node->child : node;
}

static const cJSON *next_of(const cJSON *node, const cJSON *item) {
    return item == node ? NULL : item->next;
}

static bool parse_product(struct parser *parser, const cJSON *node, struct product *product) {
    symbol_id *ids = ARENA_NEW(parser->arena, symbol_id, (size_t)cJSON_GetArraySize(node) + 1);
    *product = (struct product){.given = node != NULL, .factor = 1, .terms.ids = ids};
    for (const cJSON *term = first_of(node); term; term = next_of(node, term)) {
        uint64_t number = 1;
        if (cJSON_IsString(term)
                ? !refer(parser, term->valuestring, KIND_COUNTED, &ids[product->terms.count++])
                : !json_as_u64(term, 0, SHAPE_MAX_COUNT, &number, parser->error))
            return false;
        if (__builtin_mul_overflow(product->factor, number, &product->factor))
            return REFUSE(parser, "the product is above 2^64");
    }
    return true;
}

static bool get_product(struct parser *parser, const cJSON *object, const char *key,
                        struct product *product) {
    return parse_product(parser, json_get(object, key), product) || within(parser, key);
}

static bool require(struct parser *parser, const cJSON *object, const char *key) {
    return json_get(object, key) || fail(parser->error, KJIT_INVALID, key, "this key is required");
}

static bool parse_size(struct parser *parser, const cJSON *node, void *item) {
    struct size_rule *rule = item;
    bool parsed =
        !cJSON_IsObject(node)
            ? parse_product(parser, node, &rule->of)
            : json_check_keys(
                  node,
                  KEYS("of", "plus", "over", "round_down", "power_of_two", "at_most", "at_least"),
                  parser->error) &&
                  require(parser, node, "of") && get_product(parser, node, "of", &rule->of) &&
                  get_product(parser, node, "plus", &rule->plus) &&
                  get_product(parser, node, "over", &rule->over) &&
                  json_get_bool(node, "round_down", &rule->round_down, parser->error) &&
                  json_get_bool(node, "power_of_two", &rule->power_of_two, parser->error) &&
                  get_product(parser, node, "at_most", &rule->at_most) &&
                  get_product(parser, node, "at_least", &rule->at_least);
    return parsed && declare(parser, node->string, KIND_SIZE, &rule->id);
}

static bool parse_tunable(struct parser *parser, const cJSON *node, void *item) {
    struct tunable *tunable = item;
    if (!json_check_keys(node, KEYS("default", "choices"), parser->error) ||
        !require(parser, node, "default") ||
        !json_get_u64(node, "default", 0, UINT32_MAX, &tunable->standard, parser->error))
        return false;
    bool listed = false;
    const cJSON *choice;
    tunable->choices = json_get(node, "choices");
    cJSON_ArrayForEach (choice, tunable->choices) {
        uint64_t value;
        if (!json_as_u64(choice, 0, UINT32_MAX, &value, parser->error))
            return within(parser, "choices");
        listed |= value == tunable->standard && cJSON_IsNumber(choice);
    }
    if (!listed || !cJSON_IsArray(tunable->choices))
        return fail(parser->error, KJIT_INVALID, "choices", "expected a list with the default");
    return declare(parser, node->string, KIND_SIZE, &tunable->id) &&
           add_macro(parser, node->string, tunable->id);
}

static bool parse_type(struct parser *parser, const cJSON *node, void *item) {
    struct type_rule *rule = item;
    return refer(parser, cJSON_GetStringValue(node), KIND_TYPE, &rule->type) &&
           declare(parser, node->string, KIND_TYPE, &rule->id);
}

static bool parse_extents(struct parser *parser, const cJSON *node, bool declares,
                          struct shape_rule *rule) {
    if (cJSON_IsString(node))
        return refer(parser, node->valuestring, KIND_ARRAY, &rule->like);
    if (!cJSON_IsArray(node) || cJSON_GetArraySize(node) > KJIT_MAX_RANK)
        return REFUSE(parser, "a shape is an array's name, or a list of at most %d sizes' names",
                      KJIT_MAX_RANK);
    symbol_id *ids = ARENA_NEW(parser->arena, symbol_id, KJIT_MAX_RANK);
    rule->extents.ids = ids;
    const cJSON *extent;
    cJSON_ArrayForEach (extent, node) {
        const char *name = cJSON_GetStringValue(extent);
        symbol_id *id = &ids[rule->extents.count++];
        if (!(declares ? declare(parser, name, KIND_SIZE, id) : refer(parser, name, KIND_SIZE, id)))
            return false;
    }
    return true;
}

static bool parse_input_shape(struct parser *parser, const cJSON *node, void *item) {
    struct shape_rule *rule = item;
    return refer(parser, node->string, KIND_ARRAY, &rule->id) &&
           parse_extents(parser, node, true, rule);
}

static bool parse_array_rule(struct parser *parser, const cJSON *node, struct array_rule *rule) {
    const char *start = "any";
    if (!get_type(parser, node, "type", &rule->type) ||
        !json_get_string(node, "start", &start, parser->error) ||
        !declare(parser, node->string, KIND_ARRAY, &rule->shape.id))
        return false;
    if (strcmp(start, "zero") == 0)
        rule->start = START_ZERO;
    else if (strcmp(start, "clean") == 0 && rule->count.given)
        rule->start = START_CLEAN;
    else if (strcmp(start, "any") != 0)
        return fail(parser->error, KJIT_INVALID, "start",
                    "expected \"any\", \"zero\" or, for a temp, \"clean\"");
    for (size_t i = 0; i < parser->manifest->argument_count; i++)
        if (parser->manifest->arguments[i].id == rule->shape.id)
            return REFUSE(parser, "\"%s\" already names an argument", node->string);
    return true;
}

static bool parse_output(struct parser *parser, const cJSON *node, void *item) {
    struct array_rule *rule = item;
    if (!json_check_keys(node, KEYS("type", "shape", "start", "streamed"), parser->error) ||
        !json_get_bool(node, "streamed", &rule->streamed, parser->error))
        return false;
    if (!parse_extents(parser, json_get(node, "shape"), false, &rule->shape))
        return within(parser, "shape");
    if (!parse_array_rule(parser, node, rule))
        return false;
    offer_in_args(parser, rule->shape.id);
    return true;
}

static bool parse_temp(struct parser *parser, const cJSON *node, void *item) {
    struct array_rule *rule = item;
    return json_check_keys(node, KEYS("type", "count", "start"), parser->error) &&
           require(parser, node, "count") && get_product(parser, node, "count", &rule->count) &&
           parse_array_rule(parser, node, rule);
}

static bool parse_choice(struct parser *parser, const cJSON *node, void *item) {
    struct choice *choice = item;
    uint64_t number = cJSON_IsTrue(node);
    choice->value = node;
    if (cJSON_IsString(node) && is_identifier(node->valuestring))
        choice->token = in_capitals(parser->arena, node->valuestring);
    else if (cJSON_IsBool(node) ||
             (cJSON_IsNumber(node) && json_as_u64(node, 0, UINT32_MAX, &number, parser->error)))
        choice->token = arena_printf(parser->arena, "%u", (unsigned)number);
    else if (cJSON_IsNull(node))
        choice->token = "NONE";
    return choice->token || REFUSE(parser, "a choice is a word, a whole number, a boolean or null");
}

static bool find_choice(struct parser *parser, symbol_id id, const cJSON *value, uint32_t *mask) {
    const struct symbol *symbol = &parser->manifest->symbols[id];
    for (size_t i = 0; i < symbol->choice_count; i++)
        if (cJSON_Compare(symbol->choices[i].value, value, true))
            return *mask |= 1u << i;
    return REFUSE(parser, "that is not one of the choices of \"%s\"", symbol->name);
}

static bool parse_choices(struct parser *parser, const cJSON *node, struct argument *argument) {
    struct symbol *symbol = &parser->manifest->symbols[argument->id];
    if (!json_check_keys(node, KEYS("choices", "default"), parser->error) ||
        !GET_LIST(parser, node, "choices", parse_choice, symbol->choices, symbol->choice_count))
        return false;
    if (symbol->choice_count < 1 || symbol->choice_count > MANIFEST_MAX_CHOICES)
        return fail(parser->error, KJIT_INVALID, "choices", "expected 1 to %d choices",
                    MANIFEST_MAX_CHOICES);
    return !argument->standard ||
           find_choice(parser, argument->id, argument->standard, &(uint32_t){0}) ||
           within(parser, "default");
}

static bool parse_integer(struct parser *parser, const cJSON *node, struct argument *argument) {
    const cJSON *bounds = json_get(node, "integer");
    if (!json_check_keys(node, KEYS("integer", "default"), parser->error))
        return false;
    if (!cJSON_IsArray(bounds) || cJSON_GetArraySize(bounds) != 2 ||
        !json_as_u64(bounds->child, 0, SHAPE_MAX_COUNT, &argument->low, parser->error) ||
        !json_as_u64(bounds->child->next, argument->low, SHAPE_MAX_COUNT, &argument->high,
                     parser->error))
        return fail(parser->error, KJIT_INVALID, "integer", "expected [least, most], 0 to 2^48");
    return json_get_u64(node, "default", argument->low, argument->high, &(uint64_t){0},
                        parser->error);
}

static bool parse_range(struct parser *parser, const cJSON *node, struct argument *argument) {
    const cJSON *names = json_get(node, "range");
    if (!json_check_keys(node, KEYS("range"), parser->error))
        return false;
    if (!cJSON_IsArray(names) || cJSON_GetArraySize(names) != 2)
        return fail(parser->error, KJIT_INVALID, "range", "expected the names of its two ends");
    for (int end = 0; end < 2; end++)
        if (!declare(parser, cJSON_GetStringValue(cJSON_GetArrayItem(names, end)), KIND_NUMBER,
                     &argument->bounds[end]))
            return within(parser, "range");
    return true;
}

static bool parse_argument(struct parser *parser, const cJSON *node, void *item) {
    static const char *const forms[] = {"array", "choices", "integer", "number", "range"};
    static const enum symbol_kind kinds[] = {KIND_ARRAY, KIND_CHOICE, KIND_SIZE, KIND_NUMBER,
                                             KIND_NUMBER};
    struct argument *argument = item;
    while (!cJSON_IsObject(node) || !json_get(node, forms[argument->form]))
        if (argument->form++ == ARGUMENT_RANGE)
            return REFUSE(parser, "expected an object with one of array, choices, integer, "
                                  "number and range");
    if (manifest_find(parser->manifest, node->string))
        return REFUSE(parser, "\"%s\" already names something else", node->string);
    if (!declare(parser, node->string, kinds[argument->form], &argument->id))
        return false;
    offer_in_args(parser, argument->id);
    argument->standard = json_get(node, "default");
    switch (argument->form) {
    case ARGUMENT_ARRAY:
        return json_check_keys(node, KEYS("array", "streamed"), parser->error) &&
               get_type(parser, node, "array", &argument->type) &&
               json_get_bool(node, "streamed", &argument->streamed, parser->error);
    case ARGUMENT_CHOICE: return parse_choices(parser, node, argument);
    case ARGUMENT_INTEGER: return parse_integer(parser, node, argument);
    case ARGUMENT_RANGE: return parse_range(parser, node, argument);
    default:
        return json_check_keys(node, KEYS("number", "default"), parser->error) &&
               (!argument->standard || cJSON_IsNumber(argument->standard) ||
                fail(parser->error, KJIT_INVALID, "default", "expected a number"));
    }
}

static bool parse_condition(struct parser *parser, const cJSON *node, void *item) {
    struct condition *condition = item;
    if (!refer(parser, node->string, KIND_SIZE | KIND_CHOICE | KIND_TYPE, &condition->id))
        return false;
    enum symbol_kind kind = parser->manifest->symbols[condition->id].kind;
    if (kind == KIND_SIZE)
        return json_check_keys(node, KEYS("above", "at_most"), parser->error) &&
               get_product(parser, node, "above", &condition->above) &&
               get_product(parser, node, "at_most", &condition->at_most);
    for (const cJSON *value = first_of(node); value; value = next_of(node, value)) {
        kjit_type type;
        if (kind == KIND_CHOICE) {
            if (!find_choice(parser, condition->id, value, &condition->mask))
                return false;
        } else if (type_parse(cJSON_IsString(value) ? value->valuestring : "", &type,
                              parser->error)) {
            condition->mask |= 1u << type;
        } else {
            return false;
        }
    }
    return true;
}

static bool parse_kernel_argument(struct parser *parser, const cJSON *node, void *item) {
    return refer(parser, cJSON_GetStringValue(node), KIND_SIZE | KIND_NUMBER | KIND_ARRAY, item);
}

static bool parse_grid(struct parser *parser, const cJSON *node, struct pass *pass) {
    if (!cJSON_IsObject(node))
        return parse_product(parser, node, &pass->grid[0]);
    return json_check_keys(node, KEYS("x", "y", "z"), parser->error) &&
           get_product(parser, node, "x", &pass->grid[0]) &&
           get_product(parser, node, "y", &pass->grid[1]) &&
           get_product(parser, node, "z", &pass->grid[2]);
}

static bool parse_pass(struct parser *parser, const cJSON *node, void *item) {
    struct pass *pass = item;
    if (!json_check_keys(node,
                         KEYS("entry", "grid", "block", "shared_bytes", "least_shared_bytes",
                              "args", "constants"),
                         parser->error) ||
        !require(parser, node, "entry") || !require(parser, node, "grid") ||
        !require(parser, node, "block") ||
        !json_get_string(node, "entry", &pass->entry, parser->error) ||
        !(parse_grid(parser, json_get(node, "grid"), pass) || within(parser, "grid")) ||
        !get_product(parser, node, "block", &pass->block) ||
        !get_product(parser, node, "shared_bytes", &pass->shared_bytes) ||
        !get_product(parser, node, "least_shared_bytes", &pass->least_shared_bytes) ||
        !GET_LIST(parser, node, "args", parse_kernel_argument, pass->args.ids, pass->args.count) ||
        !GET_MEMBERS(parser, node, "constants", parse_kernel_argument, pass->constants.ids,
                     pass->constants.count))
        return false;
    const char **name = pass->constant_names =
        ARENA_NEW(parser->arena, const char *, pass->constants.count);
    const cJSON *constants = json_get(node, "constants"), *constant;
    cJSON_ArrayForEach (constant, constants)
        *name++ = constant->string;
    return true;
}

static bool parse_specialized(struct parser *parser, const cJSON *node, void *item) {
    symbol_id *id = item;
    return refer(parser, cJSON_GetStringValue(node), KIND_SIZE | KIND_CHOICE, id) &&
           add_macro(parser, in_capitals(parser->arena, node->valuestring), *id);
}

static bool parse_refusal(struct parser *parser, const cJSON *node, struct section *section) {
    if (!cJSON_IsObject(node) || !cJSON_IsString(node->child) || node->child->next)
        return REFUSE(parser, "expected {argument: message}");
    section->refusal = node->child->valuestring;
    return refer(parser, node->child->string, ~0u, &section->refused);
}

#define SECTION_KEYS "defines", "shapes", "types", "sizes", "outputs", "temps", "passes"

static bool parse_section(struct parser *parser, const cJSON *node, struct section *s) {
    return GET_MEMBERS(parser, node, "defines", parse_tunable, s->tunables, s->tunable_count) &&
           GET_MEMBERS(parser, node, "shapes", parse_input_shape, s->shapes, s->shape_count) &&
           GET_MEMBERS(parser, node, "types", parse_type, s->types, s->type_count) &&
           GET_MEMBERS(parser, node, "sizes", parse_size, s->sizes, s->size_count) &&
           GET_MEMBERS(parser, node, "outputs", parse_output, s->outputs, s->output_count) &&
           GET_MEMBERS(parser, node, "temps", parse_temp, s->temps, s->temp_count) &&
           GET_LIST(parser, node, "passes", parse_pass, s->passes, s->pass_count);
}

static bool parse_variant(struct parser *parser, const cJSON *node, void *item) {
    struct section *s = item;
    if (!json_check_keys(node, KEYS("when", "refuse", SECTION_KEYS), parser->error) ||
        !GET_MEMBERS(parser, node, "when", parse_condition, s->conditions, s->condition_count))
        return false;
    const cJSON *refusal = json_get(node, "refuse");
    return (!refusal || parse_refusal(parser, refusal, s) || within(parser, "refuse")) &&
           parse_section(parser, node, s);
}

static void declare_builtins(struct manifest *manifest) {
    static const char *const names[] = {
        "T", "sum", "real", "math", "multiprocessors", "shared_limit", "BLOCK"};
    for (int id = 1; id < SYMBOL_FIRST_DECLARED; id++)
        manifest->symbols[id] = (struct symbol){
            .name = id < SYMBOL_T ? type_name((kjit_type)id) : names[id - SYMBOL_T],
            .kind = id < SYMBOL_MULTIPROCESSORS ? KIND_TYPE : KIND_SIZE,
        };
    manifest->symbol_count = SYMBOL_FIRST_DECLARED;
}

static int compare_macros(const void *a, const void *b) {
    return strcmp(((const struct macro *)a)->name, ((const struct macro *)b)->name);
}

bool manifest_parse(const cJSON *json, struct arena *arena, struct manifest *m,
                    struct error *error) {
    struct parser *parser = &(struct parser){m, arena, error};
    symbol_id *specialized;
    size_t specialized_count = 0;
    *m = (struct manifest){.summary = ""};
    declare_builtins(m);
    if (!json_check_keys(json,
                         KEYS("summary", "args", "example", "specialize", "variants", SECTION_KEYS),
                         error) ||
        !json_get_string(json, "summary", &m->summary, error) || !require(parser, json, "args") ||
        !GET_MEMBERS(parser, json, "args", parse_argument, m->arguments, m->argument_count) ||
        !parse_section(parser, json, &m->top) ||
        !GET_LIST(parser, json, "variants", parse_variant, m->variants, m->variant_count) ||
        !GET_LIST(parser, json, "specialize", parse_specialized, specialized, specialized_count))
        return false;
    m->args = json_get(json, "args");
    m->example = json_get(json, "example");
    if (!cJSON_IsObject(m->example))
        return fail(error, KJIT_INVALID, "example", "expected the `args` object of a small job");
    size_t passes = m->top.pass_count;
    for (size_t i = 0; i < m->variant_count; i++)
        passes += m->variants[i].pass_count;
    if (passes < 1 || passes > MANIFEST_MAX_PASSES)
        return fail(error, KJIT_INVALID, "passes", "a manifest has 1 to %d passes, not %zu",
                    MANIFEST_MAX_PASSES, passes);
    qsort(m->macros, m->macro_count, sizeof *m->macros, compare_macros);
    return true;
}
