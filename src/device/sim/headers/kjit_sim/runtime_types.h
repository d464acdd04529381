// What NVRTC has built in of the runtime's types, such as cudaError_t, unless it is told -minimal.
#pragma once

#include <driver_types.h>
#include <library_types.h>
#include <surface_types.h>
#include <texture_types.h>
