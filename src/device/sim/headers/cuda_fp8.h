#pragma once

#include <cuda_bf16.h>

#include "kjit_sim/host_begin.h"
#include_next <cuda_fp8.h>
#include "kjit_sim/host_end.h"
