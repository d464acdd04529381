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
constexpr int UP = FILTER_HEIGHT / 2, BACK = FILTER_WIDTH / 2;
using Pixels = Pack<Math, ACROSS>;

// The image as seen from one place in it, out to REACH pixels in each direction.
struct Window {
    static constexpr Index REACH = 1 << 12;
    const T *origin;
    Index width;
    int top, bottom, left, right; // the last rows and columns that lie inside the image

    __device__ static Window around(const T *x, Index height, Index width, Index row,
                                    Index column) {
        auto near = [](Index distance) { return int(lesser(distance, REACH)); };
        return {x + row * width + column, width,         -near(row),
                near(height - 1 - row),   -near(column), near(width - 1 - column)};
    }

    __device__ __forceinline__ T inner(int row, int column) const {
        return origin[row * width + column];
    }

    __device__ __forceinline__ T any(int row, int column) const {
        if (BORDER == CLAMP)
            return inner(greater(lesser(row, bottom), top), greater(lesser(column, right), left));
        bool inside = row >= top && row <= bottom && column >= left && column <= right;
        return inside ? inner(row, column) : T(0.0f);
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
                halo[row * PITCH + across + lane] = Math(pixel(row - UP, across + lane - BACK));
    }
}

__device__ __forceinline__ void filter_tile(const T *x, Real *y, Index height, Index width,
                                            Index top, Index left) {
    extern __shared__ Pixels halo[];
    Window image = Window::around(x, height, width, top, left);
    if (image.top <= -UP && image.bottom >= HALO_HEIGHT - UP - 1 && image.left <= -BACK &&
        image.right >= HALO_WIDTH - BACK - 1)
        fill(reinterpret_cast<Math *>(halo),
             [&](int row, int column) { return image.inner(row, column); });
    else
        fill(reinterpret_cast<Math *>(halo),
             [&](int row, int column) { return image.any(row, column); });
    __syncthreads();

    int lane = threadIdx.x % 32, first_row = threadIdx.x / 32 * ROWS;
    Math sums[ROWS][ACROSS] = {};
#pragma unroll FILTER_ROWS_UNROLLED
    for (int down = 0; down < FILTER_HEIGHT; down++)
#pragma unroll
        for (int row = 0; row < ROWS; row++) {
            Pixels pixels[(FILTER_WIDTH + 2 * ACROSS - 2) / ACROSS];
#pragma unroll
            for (int k = 0; k < sizeof pixels / sizeof *pixels; k++)
                pixels[k] = halo[(first_row + row + down) * (PITCH / ACROSS) + lane + k];
#pragma unroll
            for (int tap = 0; tap < FILTER_WIDTH; tap++)
#pragma unroll
                for (int i = 0; i < ACROSS; i++)
                    sums[row][i] +=
                        Math(taps[down][tap]) * pixels[(tap + i) / ACROSS][(tap + i) % ACROSS];
        }
#pragma unroll
    for (int row = 0; row < ROWS; row++)
        if (top + first_row + row < height)
            store_pack(y + (top + first_row + row) * width, left + lane * ACROSS, width,
                       Pack<Real, ACROSS>::of([&](int i) { return sums[row][i]; }));
}

// An image that would leave most of each tile empty is read through the cache instead. Each thread
// makes a run of pixels down one column.
__device__ __forceinline__ void filter_run(const T *x, Real *y, Index height, Index width) {
    constexpr int RUN = 4;
    Index run = Index(blockIdx.x) * BLOCK + threadIdx.x;
    if (run >= (height + RUN - 1) / RUN * width)
        return;
    Index top = run / width * RUN, column = run % width;
    Window image = Window::around(x, height, width, top, column);
    Math sums[RUN] = {};
#pragma unroll(FILTER_HEIGHT <= 3 ? 3 : 1)
    for (int down = 0; down < FILTER_HEIGHT; down++)
#pragma unroll(FILTER_WIDTH <= 3 ? 3 : 1)
        for (int tap = 0; tap < FILTER_WIDTH; tap++)
#pragma unroll
            for (int row = 0; row < RUN; row++)
                sums[row] += Math(taps[down][tap]) * Math(image.any(row + down - UP, tap - BACK));
#pragma unroll
    for (int row = 0; row < RUN; row++)
        if (row <= image.bottom)
            y[(top + row) * width + column] = Real(sums[row]);
}

__global__ void __launch_bounds__(BLOCK) conv2d(const T *__restrict__ x, Real *__restrict__ y,
                                                Index height, Index width, unsigned tiles_across) {
    if (tiles_across)
        filter_tile(x, y, height, width, Index(blockIdx.x / tiles_across) * TILE_HEIGHT,
                    Index(blockIdx.x % tiles_across) * TILE_WIDTH);
    else
        filter_run(x, y, height, width);
}
