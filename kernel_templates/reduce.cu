// Sums, extremes and their indices: of a whole array, of each row, of each column, or all three.
// The kernels are templates only so that a job compiles no more than the one that it runs.
#include "reduce_op.cuh"

// `lanes` threads share a row, and where rows are few, `parts` blocks do. A whole array is one row.
template <class = void>
__global__ void __launch_bounds__(BLOCK)
    reduce_rows(const T *__restrict__ x, Index height, Index width, int lanes, unsigned parts,
                Result *result, void *partials, unsigned *tickets) {
    unsigned part = blockIdx.x % parts, lane = threadIdx.x & (lanes - 1);
    Index row = (Index(blockIdx.x / parts) * BLOCK + threadIdx.x) >> log2_of(lanes);
    Index n = row < height ? width : 0;
    int step = lanes * PER_PACK;
    Partial partial = Fold::identity();
    for (Index at = Index(part) * PACKS * step + lane * PER_PACK; at < n;
         at += Index(parts) * PACKS * step) {
        Pack<T> packs[PACKS];
        load_packs(packs, x + row * width, at, step, n, neutral());
#pragma unroll
        for (int k = 0; k < PACKS; k++)
            if (k == 0 || at + k * step < n)
                Fold::add(partial, packs[k], at + k * step);
    }
    partial = fold_threads<Fold>(partial, lanes);
    auto store = [&](Partial value) { result[row] = Fold::result(value); };
    if (parts > 1)
        fold_parts<Fold>(partial, part, parts, static_cast<Partial *>(partials) + row * parts,
                         tickets + row * parts, store);
    else if (lane == 0 && row < height)
        store(partial);
}

// A block takes the tile where a strip of columns crosses a band of rows.
struct Tile {
    unsigned strip, band, strips, bands;
    int lanes, span, rows; // threads across; columns and rows that lie inside the matrix
    Index left, top;

    __device__ Tile(Index height, Index width, int lanes, unsigned strips, int band_rows)
        : strip(blockIdx.x % strips), band(blockIdx.x / strips), strips(strips),
          bands(gridDim.x / strips), lanes(lanes), left(Index(strip) * lanes * PER_PACK),
          top(Index(band) * band_rows) {
        span = lesser<Index>(width - left, lanes * PER_PACK);
        rows = lesser<Index>(height - top, band_rows);
    }
};

// Each thread goes down the tile with one pack of columns, and shows visit(pack, row, column) each
// pack that it loads. The tile's own result for each column goes to store(column, partial).
template <class Visit, class Store>
__device__ __forceinline__ void fold_tile(const T *x, Index width, const Tile &tile, Visit visit,
                                          Store store) {
    extern __shared__ Partial by_thread[];
    int down = BLOCK >> log2_of(tile.lanes), first_row = threadIdx.x >> log2_of(tile.lanes);
    int column = (threadIdx.x & (tile.lanes - 1)) * PER_PACK;
    Partial partials[PER_PACK];
#pragma unroll
    for (int i = 0; i < PER_PACK; i++)
        partials[i] = Fold::identity();
    const T *next = x + (tile.top + first_row) * width + tile.left;
    for (int done = 0; done < tile.rows; done += PACKS * down) {
        Pack<T> packs[PACKS];
#pragma unroll
        for (int k = 0; k < PACKS; k++, next += down * width)
            packs[k] = load_pack(
                next, column, done + k * down + first_row < tile.rows ? tile.span : 0, neutral());
#pragma unroll
        for (int k = 0; k < PACKS; k++) {
            int row = done + k * down + first_row;
#pragma unroll
            for (int i = 0; i < PER_PACK; i++)
                Fold::add(partials[i], Value(packs[k][i]), tile.top + row);
            visit(packs[k], row, column);
        }
    }
#pragma unroll
    for (int i = 0; i < PER_PACK; i++)
        by_thread[threadIdx.x * PER_PACK + i] = partials[i];
    __syncthreads();
    fold_matrix<Fold>(by_thread, down, tile.span, tile.lanes * PER_PACK, store);
}

template <class Visit>
__device__ __forceinline__ void fold_columns(const T *x, Index width, const Tile &tile, Visit visit,
                                             Result *result, Partial *by_band, unsigned *tickets) {
    auto store = [&](int i, Partial value) { result[tile.left + i] = Fold::result(value); };
    fold_tile(x, width, tile, visit, [&](int i, Partial value) {
        if (tile.bands == 1)
            store(i, value);
        else
            by_band[tile.band * width + tile.left + i] = value;
    });
    fold_blocks<Fold>(by_band + tile.left, tile.band, tile.bands, tile.span, width,
                      tickets + tile.strip * tile.bands, store);
}

template <class = void>
__global__ void __launch_bounds__(BLOCK)
    reduce_columns(const T *__restrict__ x, Index height, Index width, int lanes, unsigned strips,
                   int band_rows, Result *result, void *by_band, unsigned *tickets) {
    fold_columns(
        x, width, Tile(height, width, lanes, strips, band_rows), [](const Pack<T> &, int, int) {},
        result, static_cast<Partial *>(by_band), tickets);
}

// The same pass over x, in which the lanes also fold each row's packs together.
template <class = void>
__global__ void __launch_bounds__(BLOCK)
    reduce_both(const T *__restrict__ x, Index height, Index width, int lanes, unsigned strips,
                int band_rows, Result *rows, Result *cols, Result *result, void *by_band,
                void *by_strip, void *by_block, unsigned *tickets) {
    Tile tile(height, width, lanes, strips, band_rows);
    Partial *band_partials = static_cast<Partial *>(by_strip) + tile.top, whole = Fold::identity();
    auto store_row = [&](int i, Partial value) { rows[tile.top + i] = Fold::result(value); };
    auto fold_row = [&](const Pack<T> &pack, int row, int column) {
        Partial partial = Fold::identity();
        Fold::add(partial, pack, tile.left + column);
        partial = fold_lanes<Fold>(partial, lanes);
        if (column != 0 || row >= tile.rows)
            return;
        whole = Fold::merge(whole, Fold::moved(partial, (tile.top + row) * width));
        if (strips == 1)
            store_row(row, partial);
        else
            band_partials[tile.strip * height + row] = partial;
    };
    fold_columns(x, width, tile, fold_row, cols, static_cast<Partial *>(by_band), tickets);
    fold_blocks<Fold>(band_partials, tile.strip, strips, tile.rows, height,
                      tickets + gridDim.x + tile.band * strips, store_row);
    fold_parts<Fold>(fold_threads<Fold>(whole), blockIdx.x, gridDim.x,
                     static_cast<Partial *>(by_block), tickets + 2LL * gridDim.x,
                     [&](Partial value) { *result = Fold::result(value); });
}
