#pragma once

#include <cuda_fp16.h>

#include "kjit_sim/host_begin.h"
#include_next <cuda_bf16.h>
#include "kjit_sim/host_end.h"

#define __KJIT_BF16_TO(H, name, I) __KJIT_TO_INTEGER(__bfloat162##name, H, float, I)
__KJIT_HALF(__nv_bfloat16, __nv_bfloat162, __KJIT_BF16_TO)
