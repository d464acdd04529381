// Transposes a 32 × 32 tile, again and again, through a shared array whose width the job chooses.
__global__ void turn(float *y, int turns) {
    auto &s = kjit::shared();
    float value = threadIdx.y * 32 + threadIdx.x;
    for (int i = 0; i < turns; i++) {
        s.tile[threadIdx.y][threadIdx.x] = value;
        __syncthreads();
        value = s.tile[threadIdx.x][threadIdx.y]; // a warp reads down one column
        __syncthreads();
    }
    y[threadIdx.y * 32 + threadIdx.x] = value;
}
