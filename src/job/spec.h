/* A specialisation: all that a client says about how a kernel is compiled. */
#pragma once

#include "base/json.h"
#include "job/digest.h"

struct named_text {
    const char *name, *text;
};

int named_text_compare(const void *a, const void *b); /* by name, for qsort() */

enum shared_init { SHARED_INIT_NONE, SHARED_INIT_ZERO, SHARED_INIT_VALUES };

/* One named array in dynamic shared memory. */
struct shared_array {
    const char *name;
    kjit_type type;
    struct shape shape;
    uint32_t offset, bytes;
    enum shared_init init;
};

/* It owns nothing: strings and lists live in the JSON tree and arena that it was parsed from. */
struct spec {
    const char *source;      /* NULL when the client named a kernel by its key, in `digest` */
    const char *source_name; /* the file name in diagnostics, or NULL */
    const char *entry;
    kjit_type type;
    uint32_t shared_bytes;  /* as asked for, or the end of the last array in `shared` */
    bool specialize_shared; /* shared_bytes is in the key, and defines KJIT_SHARED_BYTES */
    const struct shared_array *shared;
    const struct named_text *defines, *headers; /* each sorted by name */
    size_t shared_count, define_count, header_count;
    const char *const *options, *const *include_dirs; /* each NULL-ended, or NULL */
    const char *arch;                                 /* NULL takes the device's */

    struct digest text_digest; /* of source, source_name and headers */
    struct digest digest;      /* of everything but arch */
};

/* The keys that spec_parse() reads, for a caller's list of known keys. */
#define SPEC_KEYS                                                                                  \
    "source", "source_name", "entry", "kernel", "type", "shared_bytes", "specialize_shared",       \
        "shared", "defines", "options", "headers", "include_dirs", "arch"

/* Reads SPEC_KEYS from `object`, or where it lacks one from `inherited` (which may be NULL), and
 * seals the spec. `default_dirs` (NULL-ended, or NULL) are searched after its own include_dirs.
 * An `init` that is not "zero" is only noted as SHARED_INIT_VALUES. */
bool spec_parse(const cJSON *object, const cJSON *inherited, const char *const *default_dirs,
                struct arena *arena, struct spec *spec, struct error *error);

/* Reads only what a template call may set: type, defines, options and arch. Does not seal. */
bool spec_parse_settings(const cJSON *object, const cJSON *inherited, struct arena *arena,
                         struct spec *spec, struct error *error);

void spec_seal_text(struct spec *spec); /* sets text_digest */
void spec_seal(struct spec *spec);      /* sets digest, from text_digest and the rest */

/* Writes the object that spec_parse() turns back into an equal spec. */
void spec_put_json(struct bytes *out, const struct spec *spec);

/* What a spec is compiled for. */
struct target {
    char arch[16];  /* "sm_90", "sm_90a" or "compute_90" */
    bool simulated; /* also build it for the CPU */
};

bool arch_check(const char *arch, struct error *error);

/* The length of the C identifier that `text` starts with, or 0. */
size_t identifier_size(const char *text);

const char *without_byte_order_mark(const char *text);
