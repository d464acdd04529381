// glibc's <stdlib.h> would bring in its own int64_t from here, and needs only this.
typedef int int32_t;
