#pragma once

#include "kjit_sim/host_begin.h"
#include_next <cuda_fp16.h>
#include "kjit_sim/host_end.h"

#include "kjit_sim/half.h"
#define __KJIT_FP16_TO(H, name, I) __KJIT_TO_INTEGER(__half2##name, H, float, I)
__KJIT_HALF(__half, __half2, __KJIT_FP16_TO)
