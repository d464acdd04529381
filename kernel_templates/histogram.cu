// Counts in equal bins, with exactly NumPy's edges. Each block counts in shared memory.
#include "fold.cuh"
#include "pack.cuh"

using Edge = Pick<IS_FLOAT, Math, double>;
using Guess = Pick<sizeof(T) <= 2, float, Edge>;

struct Bins {
    double low, high, width;
    Guess origin, scale, doubt; // a guess is wrong by at most `doubt` bins
    unsigned shift = 0;         // added to its whole part

    __device__ Bins(double low, double high)
        : low(low), high(high), width((high - low) / BINS), origin(low), scale(1 / width) {
        double rounding = sizeof(Guess) == 4 ? 0x1p-24 : 0x1p-53;
        double tiniest = sizeof(Guess) == 4 ? 0x1p-126 : 0x1p-1022;
        double reach = greater(fabs(low), fabs(high));
        doubt = ((4 * reach + 4 * (high - low)) * rounding + tiniest) / width;
        if (!(greater(reach, high - low) * tiniest < 0.25)) // `scale` or a difference may not fit
            scale = doubt = BINS;
        else if (low + BINS * width == high)
            trust_edges(reach);
    }

    // Coarse data often lies right on an edge. With round edges, that need raise no doubt.
    __device__ void trust_edges(double reach) {
        bool power_of_two = __double_as_longlong(width) << 12 == 0;
        if (power_of_two && width <= 1 && width > 0x1p-100 && reach <= 0x1p23 * width &&
            low / width == floor(low / width)) {
            origin = 0; // which makes the guess exact
            doubt = -1;
            shift = int(-low / width);
        } else if (!IS_FLOAT && reach < 0x1p52 && low == floor(low) && width == floor(width)) {
            origin = low - 0.5;
        }
    }

    __device__ Edge edge(int bin) const {
        return __dadd_rn(__dmul_rn(bin, width), low);
    }

    __device__ __forceinline__ Guess guess_for(Value value) const {
        return (Guess(value) - origin) * scale;
    }

    // False for a value that is close to an edge, or outside the range.
    __device__ __forceinline__ bool is_plain(Value value, unsigned &bin) const {
        Guess guess = guess_for(value);
        int whole = sizeof(Guess) == 4 ? __float2int_rd(guess) : __double2int_rd(guess);
        bin = whole + shift;
        return (fabs(guess - Guess(whole) - Guess(0.5)) < Guess(0.5) - doubt) & (bin < BINS);
    }

    // -1 for a value outside the range.
    __device__ __forceinline__ int find(Value value) const {
        unsigned bin;
        return is_plain(value, bin) ? int(bin) : search(value);
    }

    __device__ int search(Value value) const {
        if (!(Edge(value) >= Edge(low) && Edge(value) <= Edge(high)))
            return -1;
        int first = 0, last = BINS - 1;
        if (doubt < Guess(0.25)) {
            int nearest = rint(guess_for(value) + int(shift));
            last = lesser(nearest, BINS - 1);
            first = greater(lesser(nearest - 1, last), 0);
        }
        while (first < last) {
            int middle = (first + last + 1) / 2;
            if (Edge(value) >= edge(middle))
                first = middle;
            else
                last = middle - 1;
        }
        return first;
    }
};

// Bytes are counted by value, and put in bins afterwards.
constexpr bool BY_VALUE = sizeof(T) == 1;

// One branch for N values lets their arithmetic overlap.
template <int N, class Values, class Count>
__device__ __forceinline__ void count_all(const Values &values, const Bins &bins, Count count) {
    unsigned found[N];
    bool plain = true;
#pragma unroll
    for (int i = 0; i < N; i++)
        if (BY_VALUE)
            found[i] = int(values[i]) & 255;
        else
            plain &= bins.is_plain(Value(values[i]), found[i]);
    if (plain)
#pragma unroll
        for (int i = 0; i < N; i++)
            count(found[i]);
    else
#pragma unroll
        for (int i = 0; i < N; i++)
            count(bins.find(Value(values[i])));
}

// Calls count(bin) for each element in this thread's share of x.
template <class Count>
__device__ __forceinline__ void for_each(const T *x, Index n, const Bins &bins, Count count) {
    constexpr int STEP = BLOCK * PER_PACK, TILE = PACKS * STEP;
    Index head = lesser<Index>(-misalignment<PER_PACK>(x) & (PER_PACK - 1), n);
    Index loose = head + (n - head) % PER_PACK, packed = n - loose;
    for (Index at = Index(blockIdx.x) * TILE + threadIdx.x * PER_PACK; at < packed;
         at += Index(gridDim.x) * TILE) {
        Pack<T> packs[PACKS];
#pragma unroll
        for (int k = 0; k < PACKS; k++)
            packs[k] = load_aligned(x + head + (at + k * STEP < packed ? at + k * STEP : at));
#pragma unroll
        for (int k = 0; k < PACKS; k++)
            if (at + k * STEP < packed)
                count_all<PER_PACK>(packs[k], bins, count);
    }
    if (blockIdx.x == 0 && threadIdx.x < loose) // those before the first pack and after the last
        count_all<1>(x + threadIdx.x + (threadIdx.x < head ? 0 : packed), bins, count);
}

#ifdef SLOTS
// Each bin has a slot, and when those do not fit, each blockIdx.y takes its own slice of the bins.
constexpr int SLICE = BY_VALUE ? BINS : SLOTS;

// Neighbouring lanes count in neighbouring copies of a slot. With 32, no two share a bank.
__device__ constexpr int copies_that_fit(int copies = 32) {
    return 4LL * copies * SLOTS <= KJIT_SHARED_BYTES ? copies : copies_that_fit(copies / 2);
}

__global__ void __launch_bounds__(BLOCK, 1024 / BLOCK)
    histogram(const T *__restrict__ x, Index n, double low, double high, Index *counts,
              Unsigned *totals, unsigned *tickets) {
    extern __shared__ unsigned slots[];
    constexpr int COPIES = copies_that_fit();
    for (int i = threadIdx.x; i < SLOTS * COPIES; i += BLOCK)
        slots[i] = 0;
    Bins bins(low, high);
    int first_bin = SLICE < BINS ? blockIdx.y * SLICE : 0;
    __syncthreads();

    unsigned *own = slots + threadIdx.x % COPIES;
    for_each(x, n, bins, [&](int bin) {
        unsigned slot = bin - first_bin;
        if (slot < SLOTS)
            atomicAdd(&own[slot * COPIES], 1u);
    });
    __syncthreads();

    for (int slot = threadIdx.x; slot < SLOTS; slot += BLOCK) {
        unsigned count = 0;
#pragma unroll
        for (int copy = 0; copy < COPIES; copy++) // each lane starts in its own bank
            count += slots[slot * COPIES + (slot * COPIES / 32 + copy) % COPIES];
        int bin = BY_VALUE ? bins.find(Value(T(slot))) : first_bin + slot;
        if (count && bin >= 0)
            atomicAdd(&totals[bin], Unsigned(count));
    }
    if (!arrive_last(&tickets[blockIdx.y], gridDim.x))
        return;
    int end = lesser(first_bin + SLICE, BINS);
    for (int bin = first_bin + threadIdx.x; bin < end; bin += 8 * BLOCK) {
        Unsigned batch[8]; // all loaded before any is stored, so that the loads overlap
#pragma unroll
        for (int k = 0; k < 8; k++)
            batch[k] = bin + k * BLOCK < end ? totals[bin + k * BLOCK] : 0;
#pragma unroll
        for (int k = 0; k < 8; k++)
            if (bin + k * BLOCK < end) {
                counts[bin + k * BLOCK] = batch[k];
                totals[bin + k * BLOCK] = 0;
            }
    }
}
#else
// With too many bins for that, counts go straight to memory, one atomic for each run in one bin.
__global__ void __launch_bounds__(BLOCK, 1024 / BLOCK)
    histogram(const T *__restrict__ x, Index n, double low, double high, Index *counts) {
    Bins bins(low, high);
    int current = -1;
    Unsigned run = 0;
    auto end_run = [&] {
        if (current >= 0)
            atomicAdd(reinterpret_cast<Unsigned *>(&counts[current]), run);
    };
    for_each(x, n, bins, [&](int bin) {
        if (bin != current) {
            end_run();
            current = bin;
            run = 0;
        }
        run++;
    });
    end_run();
}
#endif
