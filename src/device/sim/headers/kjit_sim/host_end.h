#pragma pop_macro("__CUDACC__")
#pragma pop_macro("__CUDA_ARCH__")
#pragma pop_macro("_GLIBCXX_UTILITY")
#pragma pop_macro("_GLIBCXX_CSTRING")
