// Until host_end.h, a toolkit header is read as host code, without <utility> and <cstring>.
#pragma push_macro("__CUDACC__")
#pragma push_macro("__CUDACC_RTC__")
#pragma push_macro("__CUDA_ARCH__")
#pragma push_macro("_GLIBCXX_UTILITY")
#pragma push_macro("_GLIBCXX_CSTRING")
#undef __CUDACC__
#undef __CUDACC_RTC__
#undef __CUDA_ARCH__
#define _GLIBCXX_UTILITY 1
#define _GLIBCXX_CSTRING 1
namespace std {
using ::memcpy;
}
