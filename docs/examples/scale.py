import numpy as np

import kjit

SOURCE = """
__global__ void scale(T* x, T factor, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) x[i] *= factor;
}
"""

client = kjit.Client()
scale = client.kernel(SOURCE, "scale", type=np.float32, block=256)
dot = client.template("dot")

x = np.arange(4, dtype=np.float32)
scale(x, 2.5, x.size, threads=x.size)
print(x, dot(a=x, b=x))
