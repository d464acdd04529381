"""The daemon compiles and caches a kernel, and CuPy launches it in this process."""

import cupy as cp

import kjit

SOURCE = "__global__ void scale(T* x, T factor) { x[threadIdx.x] *= factor; }"

compiled = kjit.Client().kernel(SOURCE, "scale", type="f32").compile("cubin")
module = cp.cuda.Module()
module.load(compiled["cubin"])
scale = module.get_function(compiled["symbol"])

x = cp.arange(1, 5, dtype=cp.float32)
scale((1,), (4,), (x, cp.float32(2.5)))
print(x)
