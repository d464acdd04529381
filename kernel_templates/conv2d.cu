// A centred correlation. The taps are in constant memory, which broadcasts since all threads want
// the same one; the block's pixels and their halo are in shared memory; the sums are in registers.
#include "pack.cuh"

enum { ZERO, CLAMP };

__constant__ Real taps[FILTER_HEIGHT][FILTER_WIDTH];

// Each thread makes ACROSS × ROWS pixels, and each warp TILE_WIDTH × ROWS.
constexpr int ACROSS = 4, WARPS = BLOCK / 32, TILE_WIDTH = 32 * ACROSS, TILE_HEIGHT = WARPS * ROWS;
constexpr int HALO_HEIGHT = TILE_HEIGHT + FILTER_HEIGHT - 1,
              HALO_WIDTH = TILE_WIDTH + FILTER_WIDTH - 1;
constexpr int PITCH = (HALO_WIDTH + ACROSS - 1) / ACROSS * ACROSS;
constexpr int FILTER_ROWS_UNROLLED = FILTER_HEIGHT * FILTER_WIDTH <= 81 ? FILTER_HEIGHT : 1;
using Pixels = Pack<Math, ACROSS>;

struct Image {
    const T *__restrict__ x;
    Index height, width;

    __device__ __forceinline__ Math at(Index row, Index column) const {
        Index near_row = greater(lesser(row, height - 1), 0LL);
        Index near_column = greater(lesser(column, width - 1), 0LL);
        Math pixel = Math(x[near_row * width + near_column]);
        return BORDER == CLAMP || (near_row == row && near_column == column) ? pixel : 0;
    }
};

// pixel(row, column) is called for the whole halo, with all of a thread's loads in flight at once.
template <class Pixel> __device__ __forceinline__ void fill(Math *halo, Pixel pixel) {
    int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
#pragma unroll 6
    for (int down = 0; down < HALO_HEIGHT; down += WARPS) {
        int row = lesser(down + warp, HALO_HEIGHT - 1);
#pragma unroll
        for (int across = 0; across < HALO_WIDTH; across += 32)
            if (down + warp < HALO_HEIGHT && across + lane < HALO_WIDTH)
                halo[row * PITCH + across + lane] = pixel(row, across + lane);
    }
}

__device__ __forceinline__ void filter_tile(const Image &image, Real *y, Index top, Index left) {
    extern __shared__ Pixels halo[];
    Index halo_top = top - FILTER_HEIGHT / 2, halo_left = left - FILTER_WIDTH / 2;
    const T *corner = image.x + halo_top * image.width + halo_left;
    if (halo_top >= 0 && halo_top + HALO_HEIGHT <= image.height && halo_left >= 0 &&
        halo_left + HALO_WIDTH <= image.width)
        fill(reinterpret_cast<Math *>(halo),
             [&](int row, int column) { return Math(corner[row * image.width + column]); });
    else
        fill(reinterpret_cast<Math *>(halo),
             [&](int row, int column) { return image.at(halo_top + row, halo_left + column); });
    __syncthreads();

    int lane = threadIdx.x % 32, first_row = threadIdx.x / 32 * ROWS;
    Math sums[ROWS][ACROSS] = {};
#pragma unroll FILTER_ROWS_UNROLLED
    for (int down = 0; down < FILTER_HEIGHT; down++)
#pragma unroll
        for (int row = 0; row < ROWS; row++) {
            Pixels window[(FILTER_WIDTH + 2 * ACROSS - 2) / ACROSS];
#pragma unroll
            for (int k = 0; k < sizeof window / sizeof *window; k++)
                window[k] = halo[(first_row + row + down) * (PITCH / ACROSS) + lane + k];
#pragma unroll
            for (int tap = 0; tap < FILTER_WIDTH; tap++)
#pragma unroll
                for (int i = 0; i < ACROSS; i++)
                    sums[row][i] +=
                        Math(taps[down][tap]) * window[(tap + i) / ACROSS][(tap + i) % ACROSS];
        }
#pragma unroll
    for (int row = 0; row < ROWS; row++)
        if (top + first_row + row < image.height)
            store_pack(y + (top + first_row + row) * image.width, left + lane * ACROSS, image.width,
                       Pack<Real, ACROSS>::of([&](int i) { return sums[row][i]; }));
}

// An image that would leave most of each tile empty goes a pixel to a thread, through the cache.
__device__ __forceinline__ void filter_pixel(const Image &image, Real *y) {
    Index at = Index(blockIdx.x) * BLOCK + threadIdx.x;
    if (at >= image.height * image.width)
        return;
    Index top = at / image.width - FILTER_HEIGHT / 2, left = at % image.width - FILTER_WIDTH / 2;
    Math sum = 0;
#pragma unroll 1
    for (int down = 0; down < FILTER_HEIGHT; down++)
#pragma unroll
        for (int tap = 0; tap < FILTER_WIDTH; tap++)
            sum += Math(taps[down][tap]) * image.at(top + down, left + tap);
    y[at] = Real(sum);
}

__global__ void __launch_bounds__(BLOCK) conv2d(const T *__restrict__ x, Real *__restrict__ y,
                                                Index height, Index width, unsigned tiles_across) {
    Image image = {x, height, width};
    if (tiles_across)
        filter_tile(image, y, Index(blockIdx.x / tiles_across) * TILE_HEIGHT,
                    Index(blockIdx.x % tiles_across) * TILE_WIDTH);
    else
        filter_pixel(image, y);
}
