/* Read first by clang-tidy, whose analyzer cannot see from another file that these return false. */
#include "base/error.h"

#define fail(...) (fail(__VA_ARGS__), false)
#define fail_at(...) (fail_at(__VA_ARGS__), false)
#define fail_within(...) (fail_within(__VA_ARGS__), false)
