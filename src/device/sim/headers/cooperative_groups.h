// The common part of cooperative groups: blocks, the grid, and tiles of up to a warp.
#pragma once

namespace cooperative_groups {

struct thread_block {
    static void sync() { __syncthreads(); }
    static unsigned thread_rank() { return __kjit_rank(); }
    static unsigned num_threads() { return blockDim.x * blockDim.y * blockDim.z; }
    static unsigned size() { return num_threads(); }
    static dim3 group_index() { return blockIdx; }
    static dim3 thread_index() { return threadIdx; }
    static dim3 dim_threads() { return blockDim; }
    static dim3 group_dim() { return blockDim; }
};

struct grid_group {
    typedef unsigned long long Count;
    static void sync() { __kjit_host.wait(KJIT_SIM_GRID, 0, 0); }
    static Count block_rank() {
        return (Count(blockIdx.z) * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    }
    static Count num_blocks() { return Count(gridDim.x) * gridDim.y * gridDim.z; }
    static Count thread_rank() { return block_rank() * thread_block::size() + __kjit_rank(); }
    static Count num_threads() { return num_blocks() * thread_block::size(); }
    static Count size() { return num_threads(); }
    static dim3 block_index() { return blockIdx; }
    static dim3 dim_blocks() { return gridDim; }
    static dim3 group_dim() { return gridDim; }
};

template <unsigned Size, class Parent = void> struct thread_block_tile;

template <unsigned Size> struct thread_block_tile<Size, void> {
    static_assert(Size <= 32, "it uses a tile larger than a warp");
    unsigned __parent_rank, __parent_size;

    static unsigned __first_lane() { return __kjit_rank() % 32 & -Size; }
    static unsigned __mask() { return ~0u >> (32 - Size) << __first_lane(); }
    // Any trivially copyable value, a word at a time.
    template <class Value> static Value __take(Value value, int from) {
        unsigned long long words[(sizeof value + 7) / 8] = {};
        memcpy(words, &value, sizeof value);
        for (auto &word : words)
            word = __kjit_shuffle(__mask(), word, from, Size);
        memcpy(&value, words, sizeof value);
        return value;
    }

    static void sync() { __syncwarp(__mask()); }
    static unsigned thread_rank() { return __kjit_rank() % Size; }
    static constexpr unsigned num_threads() { return Size; }
    static constexpr unsigned size() { return Size; }
    unsigned meta_group_rank() const { return __parent_rank / Size; }
    unsigned meta_group_size() const { return (__parent_size + Size - 1) / Size; }

    template <class Value>
    static Value shfl(Value v, int from) { return __take(v, from & (Size - 1)); }
    template <class Value>
    static Value shfl_up(Value v, unsigned by) { return __take(v, thread_rank() - by); }
    template <class Value>
    static Value shfl_down(Value v, unsigned by) { return __take(v, thread_rank() + by); }
    template <class Value>
    static Value shfl_xor(Value v, unsigned by) { return __take(v, thread_rank() ^ by); }
    static unsigned ballot(int vote) { return __ballot_sync(__mask(), vote) >> __first_lane(); }
    static int any(int vote) { return __any_sync(__mask(), vote); }
    static int all(int vote) { return __all_sync(__mask(), vote); }
    template <class Value> static unsigned match_any(Value v) {
        return __match_any_sync(__mask(), v) >> __first_lane();
    }
};

template <unsigned Size, class Parent> struct thread_block_tile : thread_block_tile<Size> {};

// A block, or a tile whose size is known only at run time.
struct thread_group {
    unsigned __size; // 0 for a block
    explicit thread_group(unsigned size) : __size(size) {}
    thread_group(const thread_block &) : __size(0) {}
    template <unsigned Size> thread_group(const thread_block_tile<Size> &) : __size(Size) {}

    unsigned size() const { return __size ? __size : thread_block::size(); }
    unsigned num_threads() const { return size(); }
    unsigned thread_rank() const { return __kjit_rank() % size(); }
    void sync() const {
        __size ? __syncwarp(~0u >> (32 - __size) << (__kjit_rank() % 32 & -__size)) : __syncthreads();
    }
};

inline thread_group tiled_partition(const thread_group &, unsigned size) {
    if (!size || size > 32 || size & (size - 1))
        __trap();
    return thread_group(size);
}

inline thread_block this_thread_block() { return {}; }
inline grid_group this_grid() { return {}; }
template <class Group> inline void sync(const Group &group) { group.sync(); }

template <unsigned Size, class Parent>
inline thread_block_tile<Size, Parent> tiled_partition(const Parent &parent) {
    thread_block_tile<Size, Parent> tile;
    tile.__parent_rank = parent.thread_rank();
    tile.__parent_size = parent.size();
    return tile;
}

} // namespace cooperative_groups
