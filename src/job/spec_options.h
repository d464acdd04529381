/* Which NVRTC options a job may give. */
#pragma once

#include "base/error.h"

/* Allows only options that change nothing but the compiled code and its log. The error has no
 * field. */
bool spec_option_check(const char *option, struct error *error);

/* What follows "-D" or "--define-macro=", or NULL for any other option. */
const char *spec_option_define(const char *option);
/* The same for "-U" and "--undefine-macro=". */
const char *spec_option_undefine(const char *option);

/* What the compilers get for an option: kjit's own code in front of a source needs C++14. */
const char *spec_option_in_effect(const char *option);
