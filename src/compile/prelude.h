/* What kjit puts in front of a source. */
#pragma once

#include "job/spec.h"

/* Marks a deleted host function for NVRTC, yet lets it be cut out should it fail even so. */
#define LEFT_OUT_MARK "__KJIT_LEFT_OUT"

/* The module's variable for the `init` values of a shared array: this, then the array's index. */
#define SHARED_INIT_PREFIX "__kjit_init_"
/* The comment that a call to kjit::shared_init() leaves in the PTX. */
#define SHARED_INIT_MARK "// kjit::shared_init"

/* The header that a type needs, or NULL. */
const char *prelude_type_header(kjit_type type);

/* The spec's defines that configure the toolkit's headers, or all the others. */
void prelude_put_defines(struct bytes *out, const struct spec *spec, bool configuring);

/* T, the shared arrays, the other defines and the source, in CUDA C++ that sim can build too. */
void prelude_put_body(struct bytes *out, const struct spec *spec, const char *source);
