// cuRAND's generators give the same numbers in their host code, whose tables NVRTC does not get.
#pragma once

#include "kjit_sim/runtime_types.h"

#pragma push_macro("__CUDACC_RTC__")
#undef __CUDACC_RTC__
#include_next <curand_kernel.h>
#pragma pop_macro("__CUDACC_RTC__")
