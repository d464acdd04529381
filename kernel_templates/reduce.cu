// Sums, extremes and their indices: of a whole array, of each row, of each column, or all three.
// The kernels are templates only so that a job compiles no more than the one that it runs.
#include "reduce_op.cuh"

// Rows too short for packs go PACKS to a thread.
__device__ __forceinline__ void fold_short_rows(const T *x, Index height, int width,
                                                Result *result) {
    Index first = Index(blockIdx.x) * PACKS * BLOCK + threadIdx.x;
    Batch batch;
#pragma unroll
    for (int k = 0; k < PACKS; k++)
        batch.of[k] = Fold::identity();
    for (int column = 0; column < width; column++)
#pragma unroll
        for (int k = 0; k < PACKS; k++)
            if (first + k * BLOCK < height)
                Fold::add(batch.of[k], Value(x[(first + k * BLOCK) * width + column]), column);
#pragma unroll
    for (int k = 0; k < PACKS; k++)
        if (first + k * BLOCK < height)
            result[first + k * BLOCK] = Fold::result(batch.of[k]);
}

// `lanes` threads share a row, and where rows are few, `parts` blocks do. A whole array is one row.
template <class = void>
__global__ void __launch_bounds__(BLOCK)
    reduce_rows(const T *__restrict__ x, Index height, Index width, int lanes, unsigned parts,
                Result *result, void *partials, unsigned *tickets) {
    if (lanes == 0)
        return fold_short_rows(x, height, width, result);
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

// Blocks on a multiprocessor, as far as the registers for a pack of partials allow.
constexpr int TILE_BLOCKS = (FINDS_INDEX || PER_PACK * sizeof(Partial) > 64 ? 512 : 1024) / BLOCK;

// A block takes the tile where a strip of columns crosses a band of rows.
struct Tile {
    unsigned strip, band, strips, bands;
    int lanes, span, rows;         // threads across; columns and rows that lie inside the matrix
    Index left, top, width, count; // count is of the whole matrix

    __device__ Tile(Index height, Index width, int lanes, unsigned strips, int band_rows)
        : strip(blockIdx.x % strips), band(blockIdx.x / strips), strips(strips),
          bands(gridDim.x / strips), lanes(lanes), left(Index(strip) * lanes * PER_PACK),
          top(Index(band) * band_rows), width(width), count(height * width) {
        span = lesser<Index>(width - left, lanes * PER_PACK);
        rows = lesser<Index>(height - top, band_rows);
    }
};

// Each thread goes down the tile with one pack of columns, PACKS rows at a time, and shows those to
// visit(packs, first_row, column). Each column's partial then goes to store(column, partial).
template <bool PADDED, class Visit, class Store>
__device__ __forceinline__ void fold_tile(const T *x, const Tile &tile, Visit visit, Store store) {
    extern __shared__ Partial by_thread[];
    int down = BLOCK >> log2_of(tile.lanes);
    int own_rows = (threadIdx.x >> log2_of(tile.lanes)) * PACKS;
    int column = (threadIdx.x & (tile.lanes - 1)) * PER_PACK;
    // Unless PADDED, a row's last pack runs on into the next row, in columns that are never stored.
    Index start = tile.top * tile.width + tile.left + column;
    int rows = column < tile.span ? tile.rows : 0;
    bool aligned = tile.width % PER_PACK == 0 && misalignment<PER_PACK>(x) == 0;
    Partial partials[PER_PACK];
#pragma unroll
    for (int i = 0; i < PER_PACK; i++)
        partials[i] = Fold::identity();
    for (int done = 0; done < tile.rows; done += PACKS * down) {
        int row = done + own_rows;
        Pack<T> packs[PACKS];
        if (aligned && row + PACKS <= rows)
#pragma unroll
            for (int k = 0; k < PACKS; k++)
                packs[k] = load_aligned<LAST_USE>(x + start + (row + k) * tile.width);
        else if (!PADDED && row + PACKS <= rows &&
                 start + (row + PACKS - 1) * tile.width + PER_PACK <= tile.count)
#pragma unroll
            for (int k = 0; k < PACKS; k++)
                packs[k] = load_unaligned(x + start + (row + k) * tile.width);
        else
#pragma unroll
            for (int k = 0; k < PACKS; k++) {
                Index at = start + (row + k) * tile.width;
                Index left = PADDED ? tile.span - column : tile.count - at;
                packs[k] = load_pack(x + at, 0, row + k < rows ? left : 0, neutral());
            }
#pragma unroll
        for (int k = 0; k < PACKS; k++)
#pragma unroll
            for (int i = 0; i < PER_PACK; i++)
                Fold::add(partials[i], Value(packs[k][i]), tile.top + row + k);
        visit(packs, row, column);
    }
#pragma unroll
    for (int i = 0; i < PER_PACK; i++)
        by_thread[threadIdx.x * PER_PACK + i] = partials[i];
    __syncthreads();
    fold_matrix<Fold, 1>(by_thread, down, tile.span, tile.lanes * PER_PACK, store);
}

// The tile's share of one output, which other blocks may have shares of too.
struct Share : Meeting<Fold> {
    Result *results;

    __device__ void put(int i, Partial value) const {
        if (height == 1)
            results[i] = Fold::result(value);
        else
            matrix[row * pitch + i] = value;
    }
};

template <int BATCH_BYTES> __device__ __forceinline__ void finish(Share share) {
    share.conclude<BATCH_BYTES>(
        [&](int i, Partial value) { share.results[i] = Fold::result(value); });
}

__device__ Share share_columns(const Tile &tile, Result *results, void *by_band,
                               unsigned *tickets) {
    return {{static_cast<Partial *>(by_band) + tile.left, tickets + tile.strip * tile.bands,
             tile.band, tile.bands, tile.span, tile.width},
            results + tile.left};
}

template <class = void>
__global__ void __launch_bounds__(BLOCK, TILE_BLOCKS)
    reduce_columns(const T *__restrict__ x, Index height, Index width, int lanes, unsigned strips,
                   int band_rows, Result *result, void *by_band, unsigned *tickets) {
    Tile tile(height, width, lanes, strips, band_rows);
    Share columns = share_columns(tile, result, by_band, tickets);
    fold_tile<false>(
        x, tile, [](const Pack<T> *, int, int) {},
        [&](int i, Partial value) { columns.put(i, value); });
    if (tile.bands > 1 && columns.meet())
        finish<64>(columns);
}

// The same pass over x, in which the lanes also fold each row's packs together.
template <class = void>
__global__ void __launch_bounds__(BLOCK, TILE_BLOCKS)
    reduce_both(const T *__restrict__ x, Index height, Index width, int lanes, unsigned strips,
                int band_rows, Result *rows, Result *cols, Result *result, void *by_band,
                void *by_strip, void *by_block, unsigned *tickets) {
    enum { COLUMNS, ROWS, WHOLE, OUTPUTS };
    Tile tile(height, width, lanes, strips, band_rows);
    auto share = [&](int output) -> Share {
        unsigned *own = tickets + Index(output) * gridDim.x;
        if (output == COLUMNS)
            return share_columns(tile, cols, by_band, own);
        if (output == ROWS)
            return {{static_cast<Partial *>(by_strip) + tile.top, own + tile.band * strips,
                     tile.strip, strips, tile.rows, height},
                    rows + tile.top};
        return {{static_cast<Partial *>(by_block), own, blockIdx.x, gridDim.x, 1, 1}, result};
    };

    Partial whole = Fold::identity();
    auto fold_rows = [&](const Pack<T> *packs, int row, int column) {
        Batch batch;
#pragma unroll
        for (int k = 0; k < PACKS; k++)
            Fold::add(batch.of[k] = Fold::identity(), packs[k], tile.left + column);
        batch = fold_threads<Batch>(batch, lanes);
#pragma unroll
        for (int k = 0; k < PACKS; k++)
            if (column == 0 && row + k < tile.rows) {
                share(ROWS).put(row + k, batch.of[k]);
                whole = Fold::merge(whole, Fold::moved(batch.of[k], (tile.top + row + k) * width));
            }
    };
    fold_tile<true>(x, tile, fold_rows,
                    [&](int i, Partial value) { share(COLUMNS).put(i, value); });
    whole = fold_threads<Fold>(whole);
    if (threadIdx.x == 0)
        share(WHOLE).put(0, whole);

    __shared__ bool last[OUTPUTS]; // the three tickets are taken at once
    __syncthreads();
    if (threadIdx.x < OUTPUTS) {
        Share own = share(threadIdx.x);
        last[threadIdx.x] = own.height > 1 && own.arrive();
    }
    __syncthreads();
#pragma unroll
    for (int output = 0; output < OUTPUTS; output++)
        if (last[output])
            finish<32>(share(output)); // short batches, as the very last block does all three
}
