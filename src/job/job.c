#include "job/job.h"

#include "job/geometry.h"

#include <stdlib.h>
#include <string.h>
#include <uthash.h>

#define KERNEL_KEYS "template", SPEC_KEYS
#define STEP_KEYS KERNEL_KEYS, GEOMETRY_KEYS, "args", "constants"
#define WHOLE_JOB_KEYS                                                                             \
    "steps", "repeat", "temps", "time", "device", "timeout_ms", "encoding", "tuned"

#define LONGEST_TIMEOUT_MS INT32_MAX

struct slot_name {
    uint32_t slot;
    UT_hash_handle hh;
};

struct parser {
    struct job *job;
    const struct job_setting *setting;
    struct bytes slots;
    struct slot_name *temps;
    struct error *error;
};

static struct slot *slot_at(const struct parser *parser, uint32_t index) {
    return (struct slot *)parser->slots.data + index;
}

/* Fields are made for every job and read for few, so this stays clear of printf. */
static const char *field_of(struct arena *arena, const char *group, const char *name,
                            uint32_t index) {
    char *field = arena_alloc(arena, strlen(group) + (name ? strlen(name) : U64_DIGITS) + 3);
    char *next = stpcpy(stpcpy(field, group), name ? "." : "[");
    if (name)
        stpcpy(next, name);
    else
        next[format_u64(index, next)] = ']';
    return field;
}

static bool add_slot(struct parser *parser, const struct slot *slot, uint32_t *index) {
    if (parser->job->slot_count == JOB_MAX_SLOTS)
        return fail(parser->error, KJIT_LIMIT, NULL, "a job has at most %d values", JOB_MAX_SLOTS);
    *index = parser->job->slot_count++;
    parser->job->var_count += slot->var != NULL;
    bytes_append(&parser->slots, slot, sizeof *slot);
    const char *name = slot->var ? slot->var : slot->temp;
    if (name) {
        struct slot_name **table = slot->var ? &parser->job->vars : &parser->temps;
        struct slot_name *entry = ARENA_NEW(&parser->job->arena, struct slot_name, 1);
        entry->slot = *index;
        HASH_ADD_KEYPTR(hh, *table, name, strlen(name), entry);
    }
    return true;
}

static bool find_named(const struct slot_name *table, const char *name, uint32_t *slot) {
    const struct slot_name *entry;
    HASH_FIND_STR(table, name, entry);
    if (entry)
        *slot = entry->slot;
    return entry;
}

bool job_find_var(const struct job *job, const char *name, uint32_t *slot) {
    return find_named(job->vars, name, slot);
}

/* Every mention of one var or temp is the same slot, and so the same memory. */
static bool parse_mention(struct parser *parser, const cJSON *node, bool var, uint32_t *index) {
    const char *key = var ? "var" : "temp", *name = NULL, *out = NULL;
    struct error *error = parser->error;
    if (!json_check_keys(node, (const char *const[]){key, "out", NULL}, error) ||
        !json_get_string(node, key, &name, error) || !json_get_string(node, "out", &out, error))
        return false;
    if (!find_named(var ? parser->job->vars : parser->temps, name, index)) {
        if (!var)
            return fail(error, KJIT_NOT_FOUND, key, "\"temps\" has no array called \"%.60s\"",
                        name);
        struct slot slot = {.var = name, .field = field_of(&parser->job->arena, "vars", name, 0)};
        if (!add_slot(parser, &slot, index))
            return false;
    }
    struct slot *slot = slot_at(parser, *index);
    if (out && slot->out && strcmp(out, slot->out) != 0)
        return fail(error, KJIT_INVALID, "out", "\"%.60s\" is already returned as \"%.60s\"", name,
                    slot->out);
    slot->out = out ? out : slot->out;
    return true;
}

static bool parse_value(struct parser *parser, const cJSON *node, const char *field,
                        uint32_t *index) {
    struct slot slot = {.field = field};
    bool parsed;
    if (json_get(node, "var") || json_get(node, "temp"))
        parsed = parse_mention(parser, node, json_get(node, "var"), index);
    else
        parsed = value_parse(node, NULL, &parser->job->arena, &slot.value, parser->error) &&
                 add_slot(parser, &slot, index);
    return parsed || fail_within(parser->error, "%s", field);
}

static bool parse_values(struct parser *parser, const cJSON *values, const char *group,
                         struct slot_uses *list) {
    struct arena *arena = &parser->job->arena;
    size_t count = min_u64((size_t)cJSON_GetArraySize(values), JOB_MAX_SLOTS + 1);
    list->uses = ARENA_NEW(arena, struct slot_use, count);
    for (const cJSON *node = values ? values->child : NULL; node;
         node = node->next, list->count++) {
        if (list->count == JOB_MAX_SLOTS)
            return fail(parser->error, KJIT_LIMIT, group, "a job has at most %d values",
                        JOB_MAX_SLOTS);
        struct slot_use *use = &list->uses[list->count];
        use->name = node->string;
        if (!parse_value(parser, node, field_of(arena, group, use->name, list->count), &use->slot))
            return false;
    }
    return true;
}

static bool parse_temps(struct parser *parser, const cJSON *temps) {
    if (temps && !cJSON_IsObject(temps))
        return fail(parser->error, KJIT_INVALID, "temps", "expected an object of named arrays");
    for (const cJSON *node = temps ? temps->child : NULL; node; node = node->next) {
        struct arena *arena = &parser->job->arena;
        struct slot slot = {.temp = node->string,
                            .field = field_of(arena, "temps", node->string, 0)};
        if (!value_parse(node, NULL, arena, &slot.value, parser->error))
            return fail_within(parser->error, "%s", slot.field);
        if (slot.value.kind != VALUE_ARRAY)
            return fail(parser->error, KJIT_INVALID, slot.field,
                        "a temp is an array, such as {\"count\": 64}");
        slot.out = slot.value.array.out;
        if (!add_slot(parser, &slot, &(uint32_t){0}))
            return false;
    }
    return true;
}

static bool parse_inits(struct parser *parser, const cJSON *shared, struct step *step) {
    struct arena *arena = &parser->job->arena;
    step->inits.uses = ARENA_NEW(arena, struct slot_use, step->spec.shared_count);
    const cJSON *node = shared ? shared->child : NULL;
    for (uint32_t i = 0; node && i < step->spec.shared_count; node = node->next, i++) {
        if (step->spec.shared[i].init != SHARED_INIT_VALUES)
            continue;
        struct slot_use *use = &step->inits.uses[step->inits.count++];
        use->name = step->spec.shared[i].name;
        const char *field = field_of(arena, field_of(arena, "shared", NULL, i), "init", 0);
        if (!parse_value(parser, json_get(node, "init"), field, &use->slot))
            return false;
    }
    return true;
}

static const cJSON *own_or_inherited(const cJSON *object, const cJSON *inherited, const char *key) {
    const cJSON *own = json_get(object, key);
    return own ? own : json_get(inherited, key);
}

static bool parse_template_step(struct parser *parser, const cJSON *object, const cJSON *inherited,
                                struct step *step) {
    static const char *const foreign[] = {"source",
                                          "source_name",
                                          "entry",
                                          "kernel",
                                          "shared",
                                          "headers",
                                          "include_dirs",
                                          "grid",
                                          "threads",
                                          "cluster",
                                          "cooperative",
                                          "constants",
                                          "specialize_shared",
                                          NULL};
    struct error *error = parser->error;
    for (const cJSON *member = object->child; member; member = member->next)
        if (names_include(foreign, member->string))
            return fail(error, KJIT_INVALID, member->string,
                        "\"%s\" is for a kernel of your own; a template chooses for itself",
                        member->string);
    const cJSON *holder = json_get(object, "template") ? object : inherited;
    const cJSON *args = json_get(object, "args");
    const char *name = NULL;
    uint64_t shared_bytes = 0;
    if (!json_get_string(holder, "template", &name, error))
        return false;
    if (!(step->template = template_find(parser->job->templates, name, error)))
        return fail_at(error, "template");
    /* Launch keys at the top are meant for the steps that run the user's own kernels. */
    if (!spec_parse_settings(object, inherited, &parser->job->arena, &step->spec, error) ||
        !geometry_parse(object, holder, &step->geometry, error) ||
        !json_get_u64(json_get(object, "shared_bytes") ? object : holder, "shared_bytes", 0,
                      UINT32_MAX, &shared_bytes, error))
        return false;
    step->geometry.shared_bytes = (uint32_t)shared_bytes;
    if (step->geometry.block[1] > 1 || step->geometry.block[2] > 1)
        return fail(error, KJIT_INVALID, "block", "a template's block is one number");
    if (args && !cJSON_IsObject(args))
        return fail(error, KJIT_INVALID, "args",
                    "a template's \"args\" is an object of named values");
    if (!args && parser->setting->kernel_only)
        args = template_example_args(step->template);
    return parse_values(parser, args, "args", &step->args);
}

static bool parse_kernel_step(struct parser *parser, const cJSON *object, const cJSON *inherited,
                              struct step *step) {
    struct error *error = parser->error;
    const cJSON *args = json_get(object, "args"), *constants = json_get(object, "constants");
    if (!spec_parse(object, inherited, parser->setting->include_dirs, &parser->job->arena,
                    &step->spec, error) ||
        !geometry_parse(object, inherited, &step->geometry, error))
        return false;
    if (parser->setting->kernel_only)
        return true;
    if (!step->geometry.block[0])
        return fail(error, KJIT_INVALID, "block",
                    "a job needs \"block\", the threads in each block");
    if (!own_or_inherited(object, inherited, "grid") &&
        !own_or_inherited(object, inherited, "threads"))
        return fail(error, KJIT_INVALID, "grid",
                    "a job needs \"grid\" (in blocks) or \"threads\" (in all)");
    if (args && !cJSON_IsArray(args))
        return fail(error, KJIT_INVALID, "args",
                    "a kernel's \"args\" is a list, in the order of its parameters");
    if (constants && !cJSON_IsObject(constants))
        return fail(error, KJIT_INVALID, "constants",
                    "expected an object of __constant__ variables by name");
    return parse_values(parser, args, "args", &step->args) &&
           parse_values(parser, constants, "constants", &step->constants) &&
           parse_inits(parser, own_or_inherited(object, inherited, "shared"), step);
}

static bool parse_step(struct parser *parser, const cJSON *object, const cJSON *inherited,
                       struct step *step) {
    bool own_kernel = json_get(object, "source") || json_get(object, "kernel");
    if (json_get(object, "template") || (!own_kernel && json_get(inherited, "template")))
        return parse_template_step(parser, object, inherited, step);
    if (!own_kernel && !json_get(inherited, "source") && !json_get(inherited, "kernel"))
        return fail(parser->error, KJIT_INVALID, "source",
                    "a job needs \"template\", or \"source\" with \"entry\", or \"kernel\"");
    return parse_kernel_step(parser, object, inherited, step);
}

static bool check_step_keys(const cJSON *object, struct error *error) {
    static const char *const keys[] = {STEP_KEYS, NULL}, *const whole[] = {WHOLE_JOB_KEYS, NULL};
    if (json_check_keys(object, keys, error))
        return true;
    if (names_include(whole, error->field))
        fail(error, KJIT_INVALID, error->field,
             "\"%s\" holds for the whole job; put it beside \"steps\"", error->field);
    return false;
}

static bool parse_steps(struct parser *parser, const cJSON *top, const cJSON *steps) {
    struct job *job = parser->job;
    struct error *error = parser->error;
    size_t count = (size_t)cJSON_GetArraySize(steps);
    if (!cJSON_IsArray(steps) || !count)
        return fail(error, KJIT_INVALID, "steps", "expected a list of one or more jobs");
    if (count > JOB_MAX_STEPS)
        return fail(error, KJIT_LIMIT, "steps",
                    "a job has at most %d steps, not %zu; use \"repeat\"", JOB_MAX_STEPS, count);
    const cJSON *misplaced =
        json_get(top, "args") ? json_get(top, "args") : json_get(top, "constants");
    if (misplaced)
        return fail(error, KJIT_INVALID, misplaced->string, "each step has its own \"%s\"",
                    misplaced->string);
    job->has_steps = true;
    job->steps = ARENA_NEW(&job->arena, struct step, count);
    for (const cJSON *object = steps->child; object; object = object->next, job->step_count++)
        if (!check_step_keys(object, error) ||
            !parse_step(parser, object, top, &job->steps[job->step_count]))
            return job_fail_in_step(job, job->step_count, error);
    return true;
}

bool encoding_parse(const cJSON *object, bool *base64, struct error *error) {
    static const char *const encodings[] = {"data", "base64", NULL};
    const char *encoding = NULL;
    if (!json_get_string(object, "encoding", &encoding, error) || !encoding)
        return !json_get(object, "encoding");
    *base64 = strcmp(encoding, "base64") == 0;
    return names_include(encodings, encoding) ||
           fail_unknown(error, KJIT_INVALID, "encoding", "encoding", encoding, encodings);
}

static bool parse_top(struct parser *parser, const cJSON *top) {
    static const char *const keys[] = {STEP_KEYS, WHOLE_JOB_KEYS, NULL};
    struct job *job = parser->job;
    struct error *error = parser->error;
    uint64_t device = MAX_GPUS;
    if (json_get(top, "source_file"))
        return fail(
            error, KJIT_INVALID, "source_file",
            "\"source_file\" is for job and configuration files; send the text as \"source\"");
    if (!json_check_keys(top, keys, error) ||
        !json_get_u64(top, "repeat", 1, JOB_MAX_REPEAT, &job->repeat, error) ||
        !json_get_u64(top, "timeout_ms", 1, LONGEST_TIMEOUT_MS, &job->timeout_ms, error) ||
        !json_get_u64(top, "device", 0, MAX_GPUS - 1, &device, error) ||
        !json_get_bool(top, "time", &job->timed, error) ||
        !json_get_bool(top, "tuned", &job->tuned, error) ||
        !encoding_parse(top, &job->base64, error) || !parse_temps(parser, json_get(top, "temps")))
        return false;
    job->device = device == MAX_GPUS ? -1 : (int)device;
    const cJSON *steps = json_get(top, "steps");
    if (steps)
        return parse_steps(parser, top, steps);
    job->steps = ARENA_NEW(&job->arena, struct step, 1);
    job->step_count = 1;
    return parse_step(parser, top, NULL, job->steps);
}

struct job *job_parse(cJSON *tree, const struct job_setting *setting, struct error *error) {
    struct job *job = xcalloc(1, sizeof *job);
    *job = (struct job){.references = 1,
                        .tree = tree,
                        .templates = template_set_retain(setting->templates),
                        .kernel_only = setting->kernel_only,
                        .repeat = 1};
    struct parser parser = {.job = job, .setting = setting, .error = error};
    bool parsed = parse_top(&parser, tree);
    job->slots = (struct slot *)parser.slots.data;
    HASH_CLEAR(hh, parser.temps);
    if (parsed)
        return job;
    job_release(job);
    return NULL;
}

struct job *job_retain(struct job *job) {
    job->references++;
    return job;
}

void job_pin_kernels(struct job *job, const struct launch *launches, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (launches[i].from_template)
            kernel_list_add(&job->pinned, launches[i].kernel);
}

void kernel_list_add(struct bytes *list, struct kernel *kernel) {
    bytes_append(list, &(struct kernel *){kernel_retain(kernel)}, sizeof(struct kernel *));
}

void kernel_list_release(struct bytes *list) {
    for (size_t i = 0; i < list->size / sizeof(struct kernel *); i++)
        kernel_release(((struct kernel **)list->data)[i]);
    bytes_free(list);
}

void job_release_kernels(struct job *job) {
    kernel_list_release(&job->pinned);
    for (uint32_t i = 0; i < job->step_count; i++) {
        kernel_release(job->steps[i].kernel);
        job->steps[i].kernel = NULL;
    }
}

void job_release(struct job *job) {
    if (!job || --job->references)
        return;
    job_release_kernels(job);
    template_set_release(job->templates);
    cJSON_Delete(job->tree);
    HASH_CLEAR(hh, job->vars);
    arena_free(&job->arena);
    free(job->slots);
    free(job);
}

bool job_fail_in_step(const struct job *job, uint32_t step, struct error *error) {
    bool of_whole_job = text_after(error->field, "vars.") || text_after(error->field, "temps.");
    return job && job->has_steps && !of_whole_job ? fail_within(error, "steps[%u]", step) : false;
}
