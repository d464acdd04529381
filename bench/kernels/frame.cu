// Thirty kernels, stage10 to stage39, whose result depends on their order.
#define STAGE(n)                                                                                   \
    extern "C" __global__ void stage##n(unsigned *x, long long k) {                                \
        x[threadIdx.x] = x[threadIdx.x] * (2 * n + 1) + k;                                         \
    }
#define FIVE(tens, a, b, c, d, e)                                                                  \
    STAGE(tens##a) STAGE(tens##b) STAGE(tens##c) STAGE(tens##d) STAGE(tens##e)
#define TEN(tens) FIVE(tens, 0, 1, 2, 3, 4) FIVE(tens, 5, 6, 7, 8, 9)

TEN(1)
TEN(2)
TEN(3)
