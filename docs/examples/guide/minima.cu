// Each block of 32 × 32 threads finds the minima of its tile's rows and columns in two shared
// arrays, then merges them into the image's.
__global__ void minima(const int *image, int *rows, int *cols, int width) {
    auto &s = kjit::shared();
    int x = blockIdx.x * 32 + threadIdx.x, y = blockIdx.y * 32 + threadIdx.y;
    if (threadIdx.y == 0)
        s.row_min[threadIdx.x] = s.col_min[threadIdx.x] = 0x7fffffff;
    __syncthreads();
    atomicMin(&s.row_min[threadIdx.y], image[y * width + x]);
    atomicMin(&s.col_min[threadIdx.x], image[y * width + x]);
    __syncthreads();
    if (threadIdx.y == 0) {
        atomicMin(&rows[blockIdx.y * 32 + threadIdx.x], s.row_min[threadIdx.x]);
        atomicMin(&cols[x], s.col_min[threadIdx.x]);
    }
}

// Makes a test image, and starts both results high.
__global__ void paint(int *image, int *rows, int *cols, int width) {
    int x = blockIdx.x * 32 + threadIdx.x, y = blockIdx.y * 32 + threadIdx.y;
    image[y * width + x] = (x * 7919 + y * 104729 + x * y) % 100003;
    if (x == 0)
        rows[y] = 0x7fffffff;
    if (y == 0)
        cols[x] = 0x7fffffff;
}
