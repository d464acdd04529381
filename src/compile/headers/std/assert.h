// assert is built in, but it has seen only an NDEBUG from the job's defines.
#ifdef NDEBUG
#undef assert
#define assert(condition) ((void)0)
#endif
