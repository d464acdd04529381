/* A template's manifest, checked and with every name resolved. docs/templates.md has the format. */
#pragma once

#include "job/spec.h"

#define MANIFEST_MAX_SYMBOLS 96
#define MANIFEST_MAX_CHOICES 32
#define MANIFEST_MAX_PASSES 16

/* An index into a manifest's symbols. */
typedef uint8_t symbol_id;

/* The symbols that every manifest starts with. The twelve types follow SYMBOL_NONE, as in
 * kjit_type. */
enum {
    SYMBOL_NONE,
    SYMBOL_T = KJIT_F64 + 1,
    SYMBOL_SUM,
    SYMBOL_REAL,
    SYMBOL_MATH,
    SYMBOL_MULTIPROCESSORS,
    SYMBOL_SHARED_LIMIT,
    SYMBOL_BLOCK,
    SYMBOL_FIRST_DECLARED,
};

enum symbol_kind {
    KIND_TYPE = 1,
    KIND_SIZE = 2,
    KIND_CHOICE = 4,
    KIND_NUMBER = 8,
    KIND_ARRAY = 16,
};

struct symbol {
    const char *name;
    const char *field; /* "args.NAME" for what a job may give there, else NULL */
    enum symbol_kind kind;
    const struct choice *choices;
    size_t choice_count;
};

struct choice {
    const cJSON *value;
    const char *token; /* what its define expands to */
};

struct symbol_list {
    const symbol_id *ids;
    size_t count;
};

/* Of sizes, arrays' counts and types' bytes. */
struct product {
    bool given;
    uint64_t factor;
    struct symbol_list terms;
};

/* (of + plus) / over, rounded, then up to a power of two if asked, then held within the bounds. */
struct size_rule {
    symbol_id id;
    bool round_down, power_of_two;
    struct product of, plus, over, at_most, at_least;
};

/* A define that a job may set, to one of `choices`. */
struct tunable {
    symbol_id id;
    uint64_t standard;
    const cJSON *choices;
};

struct type_rule {
    symbol_id id, type;
};

struct shape_rule {
    symbol_id id;   /* the array */
    symbol_id like; /* another array, or SYMBOL_NONE for `extents` */
    struct symbol_list extents;
};

enum array_start { START_ANY, START_ZERO, START_CLEAN };

/* An output or a temp. A temp has `count` in place of a shape. */
struct array_rule {
    struct shape_rule shape;
    struct product count;
    symbol_id type;
    enum array_start start;
    bool streamed;
};

struct argument {
    symbol_id id;
    enum {
        ARGUMENT_ARRAY,
        ARGUMENT_CHOICE,
        ARGUMENT_INTEGER,
        ARGUMENT_NUMBER,
        ARGUMENT_RANGE
    } form;
    symbol_id type;      /* of an array */
    bool streamed;       /* of an array */
    uint64_t low, high;  /* of an integer */
    symbol_id bounds[2]; /* of a range */
    const cJSON *standard;
};

struct condition {
    symbol_id id;
    uint32_t mask; /* of choices or types; for a size, the bounds below */
    struct product above, at_most;
};

struct pass {
    const char *entry;
    struct product grid[3], block, shared_bytes, least_shared_bytes;
    struct symbol_list args, constants;
    const char **constant_names;
};

/* The manifest's top level, or one of its variants. Each that matches a job applies, in order. */
struct section {
    struct condition *conditions;
    struct tunable *tunables;
    struct shape_rule *shapes;
    struct type_rule *types;
    struct size_rule *sizes;
    struct array_rule *outputs, *temps;
    struct pass *passes;
    size_t condition_count, tunable_count, shape_count, type_count, size_count, output_count,
        temp_count, pass_count;
    symbol_id refused; /* the argument that `refusal` is about */
    const char *refusal;
};

/* A symbol that the kernel sees as a macro, whenever a job gives it a value. */
struct macro {
    const char *name;
    symbol_id id;
};

struct manifest {
    const char *summary;
    const cJSON *args, *example;
    struct symbol symbols[MANIFEST_MAX_SYMBOLS];
    struct macro macros[MANIFEST_MAX_SYMBOLS]; /* sorted by name */
    struct argument *arguments;
    struct section top, *variants;
    size_t symbol_count, macro_count, argument_count, variant_count;
};

/* The manifest points into `json` and `arena`. The error's field is the key at fault. */
bool manifest_parse(const cJSON *json, struct arena *arena, struct manifest *manifest,
                    struct error *error);

symbol_id manifest_find(const struct manifest *manifest, const char *name);

struct template {
    const char *name;
    struct manifest manifest;
    struct spec spec; /* the source and headers, with their text sealed */
};
