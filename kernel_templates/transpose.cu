// y[column][row] = x[row][column]. A tile turns in shared memory, so that the reads and the writes
// both run along rows.
#include "pack.cuh"

constexpr int AREA = SIDE * SIDE, ROW_PACKS = SIDE / PER_PACK, FEW = 4;

// A whole, aligned, square tile moves in packs. XOR spreads each of its columns over the banks.
__device__ __forceinline__ void turn_packs(const T *x, T *y, Index height, Index width,
                                           Pack<T> *tile) {
    constexpr int COUNT = SIDE * ROW_PACKS / BLOCK, DOWN = BLOCK / ROW_PACKS;
    int across = threadIdx.x % ROW_PACKS, first = threadIdx.x / ROW_PACKS;
    auto place = [&](int row, int pack) {
        return tile + row * ROW_PACKS + (pack ^ row / PER_PACK);
    };
    Pack<T> packs[COUNT];
#pragma unroll
    for (int k = 0; k < COUNT; k++)
        packs[k] = reinterpret_cast<const Pack<T> *>(x + (first + k * DOWN) * width)[across];
#pragma unroll
    for (int k = 0; k < COUNT; k++)
        *place(first + k * DOWN, across) = packs[k];
    __syncthreads();
#pragma unroll
    for (int k = 0; k < COUNT; k++) {
        int column = first + k * DOWN;
        reinterpret_cast<Pack<T> *>(y + column * height)[across] = Pack<T>::of([&](int i) {
            return reinterpret_cast<T *>(
                place(across * PER_PACK + i, column / PER_PACK))[column % PER_PACK];
        });
    }
}

// Any other moves by elements. One element of padding a row spreads a column over the banks.
__device__ __forceinline__ void turn_elements(const T *x, T *y, Index height, Index width, int rows,
                                              int columns, int tile_width, T *tile) {
    constexpr int BATCH = lesser(AREA / BLOCK, 16);
    int width_log = log2_of(tile_width), height_log = log2_of(AREA) - width_log;
    auto padded = [&](int i) { return i + (i >> greater(width_log, 5)); };
    for (int done = 0; done < rows << width_log; done += BATCH * BLOCK) {
        int first = done + threadIdx.x;
        T batch[BATCH];
#pragma unroll
        for (int k = 0; k < BATCH; k++) {
            int i = first + k * BLOCK, row = i >> width_log, column = i & (tile_width - 1);
            batch[k] = row < rows && column < columns ? x[row * width + column] : T();
        }
#pragma unroll
        for (int k = 0; k < BATCH; k++)
            tile[padded(first + k * BLOCK)] = batch[k];
    }
    __syncthreads();
#pragma unroll 8
    for (int i = threadIdx.x; i < columns << height_log; i += BLOCK) {
        int column = i >> height_log, row = i & ((1 << height_log) - 1);
        if (row < rows)
            y[column * height + row] = tile[padded((row << width_log) + column)];
    }
}

// A few rows or columns need no shared memory, as the cache joins up what neighbours read. Threads
// follow the order of y, and each keeps to one of the few.
__device__ __forceinline__ void turn_few(const T *x, T *y, Index height, Index width, int rows,
                                         int columns) {
    bool tall = width <= FEW;
    int step = BLOCK >> log2_of(tall ? width : height), down = tall ? step : rows;
    int row = threadIdx.x % down, column = threadIdx.x / down;
    if (column >= (tall ? columns : step))
        return;
    int count = ((tall ? rows - row : columns - column) + step - 1) >> log2_of(step);
    Index x_step = tall ? step * width : step, y_step = tall ? step : step * height;
    x += row * width + column;
    y += column * height + row;
#pragma unroll(lesser(AREA / BLOCK, 8))
    for (int k = 0; k < count; k++, x += x_step, y += y_step)
        *y = *x;
}

// A thin matrix gets thin tiles, of the same area.
__global__ void __launch_bounds__(BLOCK)
    transpose(const T *__restrict__ x, T *__restrict__ y, Index height, Index width, int tile_width,
              unsigned tiles_down) {
    extern __shared__ Pack<T> tile[];
    int tile_height = AREA >> log2_of(tile_width);
    Index top = Index(blockIdx.x % tiles_down) * tile_height;
    Index left = Index(blockIdx.x / tiles_down) * tile_width;
    int rows = lesser<Index>(height - top, tile_height);
    int columns = lesser<Index>(width - left, tile_width);
    x += top * width + left;
    y += left * height + top;
    T *elements = reinterpret_cast<T *>(tile);
    if (rows == 0 || columns == 0)
        return;
    if (width <= FEW || height <= FEW)
        turn_few(x, y, height, width, rows, columns);
    else if (rows != SIDE || columns != SIDE)
        turn_elements(x, y, height, width, rows, columns, tile_width, elements);
    else if ((height | width) % PER_PACK || misalignment<PER_PACK>(x) || misalignment<PER_PACK>(y))
        turn_elements(x, y, height, width, SIDE, SIDE, SIDE, elements); // its indices fold away
    else
        turn_packs(x, y, height, width, tile);
}
