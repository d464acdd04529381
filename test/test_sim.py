"""The device language, with the same values on sim and on a GPU; and what only sim sees."""

import math
from pathlib import Path

import numpy as np
import pytest

from harness import Daemon, pack, wait_until

LANES = np.arange(32)


def job(source, count=1, out_type="i32", args=(), grid=1, block=1, **extra):
    """A launch of k(out, *args)."""
    out = {"count": count, "type": out_type, "out": "out"}
    return dict(source=source, entry="k", grid=grid, block=block, args=[out, *args]) | extra


def run(client, *args, **options):
    return client.outputs(**job(*args, **options))["out"]


def check_expressions(client, cases, out_type, before="", block=1, **tolerance):
    """Each case is an expression, and its value for thread `t` or for each thread."""
    stores = "".join(f"out[{i} * {block} + t] = ({text});\n" for i, text in enumerate(cases))
    source = f"{before}\n__global__ void k(T* out) {{ int t = threadIdx.x;\n{stores}}}"
    rows = run(client, source, len(cases) * block, out_type, block=block, type=out_type)
    for row, (text, expected) in zip(rows.reshape(-1, block), cases.items(), strict=True):
        expected = np.broadcast_to(expected, block)
        if tolerance:
            np.testing.assert_allclose(row, expected, err_msg=text, **tolerance)
        else:
            np.testing.assert_array_equal(row, expected, err_msg=text)


def test_three_dimensional_grid_and_block(client):
    source = """__global__ void __launch_bounds__(64) k(int* out) {
        int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
        int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
        int lane_zero = __shfl_sync(0xffffffff, thread, 0);
        out[block * 64 + thread] = block * 10000 + lane_zero * 100 + thread;
    }"""
    block, thread = np.divmod(np.arange(30 * 64), 64)
    out = run(client, source, 30 * 64, grid=[2, 3, 5], block=[8, 2, 4])
    assert (out == block * 10000 + thread // 32 * 3200 + thread).all()


def test_barriers_count_and_keep_local_arrays(client):
    source = """__global__ void k(int* out) {
        __shared__ int ring[96];
        int t = threadIdx.x, seen[50];
        if (t >= 96) return;
        ring[t] = t;
        for (int i = 0; i < 50; i++) {
            __syncthreads();
            seen[i] = ring[(t + 1) % 96];
            __syncthreads();
            ring[t] = seen[i];
        }
        out[t] = seen[t % 50];
    }"""
    t = np.arange(96)
    assert (run(client, source, 96, block=128) == (t + 1 + t % 50) % 96).all()
    votes = {
        "__syncthreads_count(t % 3 == 0)": 24,
        "__syncthreads_and(t < 69)": 0,
        "!!__syncthreads_and(t + 1)": 1,
        "!!__syncthreads_or(t == 69)": 1,
        "__syncthreads_or(t == 70)": 0,
    }
    check_expressions(client, votes, "i32", block=70)


def test_warp_operations(client):
    t, half = LANES, np.where(LANES < 16, 0xFFFF, 0xFFFF0000)
    before = """#define ALL 0xffffffff
    #define HALF (t < 16 ? 0xffffu : 0xffff0000u)
    __device__ int same(int value) { int all; __match_all_sync(ALL, value, &all); return !!all; }"""
    cases = {
        "__shfl_sync(ALL, t * 3, 5)": 15,
        "__shfl_sync(ALL, t, t + 1, 8)": t // 8 * 8 + (t + 1) % 8,
        "__shfl_sync(ALL, t, -1)": 31,
        "__shfl_up_sync(ALL, t, 3, 16)": np.where(t % 16 < 3, t, t - 3),
        "__shfl_down_sync(ALL, (long long)t << 40, 5) >> 40": np.where(t < 27, t + 5, t),
        "__shfl_xor_sync(ALL, t + 0.5, 6) * 2": (t ^ 6) * 2 + 1,
        "__shfl_xor_sync(ALL, t, 8, 8)": t & ~8,
        "__shfl_sync(HALF, t, 2, 16)": t // 16 * 16 + 2,
        "__ballot_sync(ALL, t % 2 * 4)": 0xAAAAAAAA,
        "__ballot_sync(HALF, 1)": half,
        "!!__any_sync(HALF, t == 20)": t >= 16,
        "!!__all_sync(HALF, t != 20)": t < 16,
        "__match_any_sync(ALL, t / 16 * 1.5f)": half,
        "same(7) * 2 + same(t)": 2,
        "__reduce_add_sync(HALF, t)": np.where(t < 16, 120, 376),
        "__reduce_min_sync(ALL, t - 9)": -9,
        "__reduce_max_sync(ALL, unsigned(t - 9))": 2**32 - 1,
        "__reduce_or_sync(HALF, 1u << t)": half,
        "__reduce_xor_sync(ALL, 3u << t)": 1,
        "__reduce_and_sync(ALL, t | 64u)": 64,
    }
    check_expressions(client, cases, "i64", before, block=32)


def test_active_lanes_share_one_atomic(client):
    source = """__device__ int take(int* counter) {
        unsigned mask = __activemask(), lane = threadIdx.x % 32, leader = __ffs(mask) - 1;
        int first = lane == leader ? atomicAdd(counter, __popc(mask)) : 0;
        return __shfl_sync(mask, first, leader) + __popc(mask & ((1u << lane) - 1));
    }
    __global__ void k(int* out) { if (threadIdx.x % 3 == 0) out[1 + take(out)] = threadIdx.x; }"""
    out = run(client, source, 35, block=100)
    assert out[0] == 34 and sorted(out[1:]) == list(range(0, 100, 3))


def test_atomics(client):
    source = """__global__ void k(int* out, double* sum) {
        __shared__ float in_block;
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        unsigned* bits = (unsigned*)out;
        if (!threadIdx.x) in_block = 0;
        __syncthreads();
        atomicAdd_block(&in_block, 0.5f);
        atomicAdd(out, i), atomicSub(out + 1, 2), atomicMin(out + 2, 5 - i), atomicMax(out + 3, i);
        atomicOr(bits + 4, 1u << i % 20), atomicXor(out + 5, i + 1);
        atomicInc(bits + 6, 6), atomicDec(bits + 7, 6);
        if (!atomicCAS(out + 8, 0, 1)) atomicAdd(out + 9, atomicExch(out + 10, 9) + 1);
        __syncthreads();
        if (!threadIdx.x) atomicAdd(sum, in_block);
    }"""
    args = [{"count": 1, "out": "sum"}]
    outputs = client.outputs(**job(source, 11, args=args, grid=10, block=100))
    assert list(outputs["out"]) == [499500, -2000, -994, 999, 2**20 - 1, 1000, 6, 1, 1, 1, 9]
    assert outputs["sum"] == [500]


def test_threads_and_blocks_wait_for_each_other(client):
    source = """__device__ unsigned tickets, finished;
    __global__ void k(int* out) {
        __shared__ int ready, block;
        if (!threadIdx.x) ready = 0, block = atomicAdd(&tickets, 1);
        __syncthreads();
        if (threadIdx.x == 63) {
            int before = 0;
            while (block && !(before = atomicOr(out + block - 1, 0))) {}
            atomicExch(&ready, before + block + 1);
        } else if (!threadIdx.x) {
            while (!atomicAdd(&ready, 0)) {}
            atomicExch(out + block, atomicAdd(&ready, 0));
            __threadfence();
            if (atomicAdd(&finished, 1) == gridDim.x - 1) out[gridDim.x] = -1;
        }
    }"""
    for _ in range(2):
        assert list(run(client, source, 21, grid=20, block=64)) == [*np.cumsum(range(1, 21)), -1]


def test_a_thread_spins_on_volatile_shared_memory(client):
    source = """__global__ void k(int* out) {
        __shared__ volatile int flag;
        flag = 0;
        __syncthreads();
        if (threadIdx.x == 32) flag = 5;
        while (!flag) {}
        atomicAdd(out, flag);
    }"""
    assert run(client, source, block=64) == [320]


@pytest.mark.parametrize("element", ["u8", "f16", "f64"])
def test_static_and_dynamic_shared_memory(client, element):
    source = """namespace outer { namespace {
    template <class V> __device__ V* tile() { extern __shared__ V area[]; return area; }
    }
    struct Pair { V_AND_INT __device__ Pair() {} __device__ ~Pair() {} };
    template <class V> __global__ void k(V* out) {
        static __shared__ Pair pairs[50];
        int t = threadIdx.x;
        tile<V>()[t] = V(t);
        pairs[t].value = V(int(blockIdx.x));
        __syncthreads();
        out[blockIdx.x * 50 + t] = tile<V>()[49 - t] + pairs[49 - t].value;
    }}"""
    options = dict(entry="outer::k<T>", type=element, defines={"V_AND_INT": "T value; int pad;"})
    size = {"u8": 50, "f16": 100, "f64": 232448 - 1024}[element]
    out = run(client, source, 150, element, grid=3, block=50, shared_bytes=size, **options)
    assert (out.reshape(3, 50) == np.arange(49, -1, -1) + np.arange(3)[:, None]).all()


def test_dynamic_shared_memory_has_its_declared_alignment(client):
    source = """__global__ void k(int* out) {
        extern __shared__ __align__(1024) char area[];
        char* volatile hidden = area;
        *out = (size_t)hidden % 1024;
    }"""
    assert run(client, source, shared_bytes=40) == [0]


def test_variables_of_every_linkage(client):
    source = """__constant__ int plain[2] = {1, 2};
    static __constant__ int hidden[2] = {3, 4};
    namespace img { __constant__ int plain[2] = {5, 6}; static __constant__ int inner[2] = {7, 8}; }
    __device__ int unused = 1;
    static __device__ int total = 100;
    __device__ int next() { static int calls = 10; return calls++; }
    __global__ void k(int* out, int i) {
        out[0] = plain[i], out[1] = hidden[i], out[2] = img::plain[i], out[3] = img::inner[i];
        out[4] = total++, out[5] = next();
    }"""
    constants = {"plain": [0, 20], "hidden": [0, 40], "img::plain": [0, 60], "img::inner": [0, 80]}
    assert list(run(client, source, 6, args=[1], constants=constants)) == [20, 40, 60, 80, 100, 10]
    assert list(run(client, source, 6, args=[1])) == [2, 4, 6, 8, 100, 10]


def test_vector_and_struct_arguments(client):
    source = """struct Mixed { char c; double d; };
    __global__ void k(float4* out, char a, float4 b, const __grid_constant__ Mixed m,
                      const float4* x) {
        float4 v = __ldg(x);
        __stcs(out, make_float4(v.x + a, __ldcs(x).y + b.w, __ldcg(&x->z) + m.c, v.w + m.d));
    }"""
    mixed = np.array([(-3, 0.5)], np.dtype([("c", "i1"), ("d", "f8")], align=True)).view("u1")
    args = [-1, [0, 0, 0, 7], {"base64": pack(mixed, "u8")["base64"]}, [10, 20, 30, 40]]
    assert list(run(client, source, 4, "f32", args)) == [9, 27, 27, 40.5]


def test_integer_intrinsics(client):
    cases = {
        "__popc(0xf0f + t) + __popcll(~0ull)": 72,
        "__clz(t) * 100 + __clzll(t + 1ll)": 3263,
        "__ffs(t) * 100 + __ffsll(1ll << 40)": 41,
        "__brev(6 + t)": 0x60000000,
        "__byte_perm(0x33221100 + t, 0x77665544, 0x7250)": 0x77225500,
        "__funnelshift_l(0x80000000 + t, 1, 33)": 3,
        "__funnelshift_lc(5 + t, 1, 40)": 5,
        "__funnelshift_r(2 + t, 1, 1)": 0x80000001,
        "__funnelshift_rc(2 + t, 9, 40)": 9,
        "__dp4a(0x01ff0203 + t, 0x04050607, 100)": 132,
        "__dp4a(0x01ff0203u + t, 0x04050607u, 100u)": 1412,
        "__mulhi(t - 2, 1 << 30)": -1,
        "__umul64hi(1ull << 63, 10 + t)": 5,
        "__mul24(0x7fffffe + t, 3)": -6,
        "__sad(t - 5, 7, 1)": 13,
        "min(t - 1, 5u)": 5,
        "out != NULL": 1,
        "max(t - 1ll, -7ll)": -1,
        "abs(t - (1ll << 40))": 2**40,
        "__float_as_int(t + 1.0f)": 0x3F800000,
        "__double2hiint(__hiloint2double(0x40080000, t))": 0x40080000,
        "__float2int_rn(t + 2.5f) * 10 + __float2int_ru(t + 2.1f)": 23,
        "__float2int_rz(t + 1e20f)": 2**31 - 1,
        "__float2uint_rd(t - 0.5f)": 0,
        "__float2int_rz(__int_as_float(0x7fc00000 + t))": 0,
        "__float2ll_rn(__int_as_float(0x7fc00000 + t))": -(2**63),
        "__float2ull_rz(__int_as_float(0x7fc00000 + t))": -(2**63),
        "__double2int_ru(__hiloint2double(0x7ff80000, t))": -(2**31),
        "__double2uint_rz(__hiloint2double(0x7ff80000, t))": 2**31,
    }
    check_expressions(client, cases, "i64")


def test_fixed_width_integers_are_the_gpus(client):
    before = """#include <cmath>
    #include <algorithm>
    #include <cstdint>
    __device__ int words(long) { return 1; }
    __device__ int words(long long) { return 2; }
    __device__ uint64_t total = 5;"""
    cases = {
        "words(int64_t()) + words(std::intptr_t()) + words(INT64_C(1)) + words(INT64_MAX)": 8,
        "sizeof(int_fast16_t) * 10 + sizeof(std::uint_fast32_t)": 24,
        "atomicAdd(&total, 1)": 5,
        "min(int64_t(t), T(-1)) + std::max(int64_t(t), 4ll)": 3,
    }
    check_expressions(client, cases, "i64", before)


MATH = {
    "sqrtf(t + 2.0f) + rsqrt(t + 4.0)": 2**0.5 + 0.5,
    "sizeof(sqrt(2.0f)) * 10 + sizeof(exp(2.0))": 48,
    "sizeof(pow(2.0f, 2)) * 10 + sizeof(pow(2.0, 2))": 48,
    "[=] { int q; float rest = remquo(t + 7.0f, 2.0f, &q); return q * 10 + rest; }()": 39,
    "pow(t + 2.0f, 3) + powf(t + 2, 0.5f) + pow(t + 2.0, 2.0)": 12 + 2**0.5,
    "__expf(t + 1) + __logf(t + 2) + __fdividef(1, t + 4)": math.e + math.log(2) + 0.25,
    "erff(t + 0.5f) + tanh(t + 0.5) + normcdf(t + 0.0)": math.erf(0.5) + math.tanh(0.5) + 0.5,
    "sinpif(t + 0.25f) + cospi(t + 3.0)": 0.5**0.5 - 1,
    "atan2(t + 1.0f, 1.0f) + fmaf(t + 2, 3, 4)": math.pi / 4 + 10,
    'min(nanf(""), t + 2.0f) + fmax(t + 1.0, nan("")) + max(1.0f, t + 2.0)': 5,
    "abs(t - 1.5f) + __saturatef(t + 3) + rintf(t + 2.5f) + roundf(t + 2.5f)": 7.5,
    "!!isnan(sqrtf(t - 1)) + !!isinf(1 / double(t)) + !!signbit(t - 1.0f)": 3,
}


@pytest.mark.parametrize(
    "before", ["", "#include <math.h>\n#include <stdio.h>\n#include <assert.h>"]
)
def test_math_functions(client, before):
    check_expressions(client, MATH, "f64", before, rtol=1e-5)


@pytest.mark.parametrize(
    "header, half, third",
    [("cuda_fp16.h", "__half", 1365 / 4096), ("cuda_bf16.h", "__nv_bfloat16", 171 / 512)],
)
def test_half_types(client, header, half, third):
    before = f"""#include <{header}>
    typedef {half} H; typedef {half}2 H2;
    __device__ H total() {{
        __shared__ H sum;
        if (!threadIdx.x) sum = 0;
        __syncthreads(); atomicAdd(&sum, H(0.5f)); __syncthreads();
        return sum;
    }}"""
    cases = {
        "H(1) / H(3 + t / 32)": third,
        "__hfma(H(t), H(2), -H(1))": LANES * 2 - 1,
        "__hfma2(H2(H(1), H(t)), H2(H(2), H(3)), H2(H(0), H(1))).y": LANES * 3 + 1,
        "hfloor(H(t * 0.5f)) + __hmax(H(t), H(9))": LANES // 2 + np.maximum(LANES, 9),
        "__shfl_xor_sync(0xffffffff, H(t), 1)": LANES ^ 1,
        "H(t) < H(4)": LANES < 4,
        "total()": 16,
    }
    check_expressions(client, cases, "f32", before, block=32)


def test_cooperative_groups(client):
    source = """#include <cooperative_groups.h>
    #include <cooperative_groups/reduce.h>
    namespace cg = cooperative_groups;
    __global__ void k(int* out) {
        __shared__ int own;
        cg::grid_group grid = cg::this_grid();
        cg::thread_block block = cg::this_thread_block();
        cg::thread_block_tile<8> tile = cg::tiled_partition<8>(block);
        int rank = grid.thread_rank();
        if (block.thread_rank() == 0) own = blockIdx.x;
        out[rank] = cg::reduce(tile, rank, cg::plus<int>()) + tile.meta_group_rank();
        grid.sync();
        int mirrored = out[grid.size() - 1 - rank];
        grid.sync();
        out[rank] = mirrored * 10 + own + (tile.ballot(tile.thread_rank() == 1) != 2);
    }"""
    rank = np.arange(320)
    sums = rank // 8 * 64 + 28 + rank % 64 // 8
    out = run(client, source, 320, grid=5, block=64, cooperative=True)
    assert (out == sums[::-1] * 10 + rank // 64).all()


def test_libcudacxx_needs_no_other_header_before_it(client):
    before = """#include <cuda/std/limits>
    #include <cuda/std/array>
    #include <cuda/std/bit>
    #include <cuda/std/complex>
    #include <cuda/std/span>"""
    cases = {
        "cuda::std::numeric_limits<int64_t>::max()": 2**63 - 1,
        "cuda::std::span<const int>(cuda::std::array<int, 2>{4, 5})[1]": 5,
        "cuda::std::popcount(uint64_t(t + 7))": 3,
        "cuda::std::norm(cuda::std::complex<float>(3, t + 4))": 25,
    }
    check_expressions(client, cases, "i64", before)


def test_threads_wait_at_a_libcudacxx_barrier(client):
    source = """#include <cuda/barrier>
    __global__ void k(int* out) {
        __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
        __shared__ int values[64];
        int t = threadIdx.x;
        if (!t) init(&barrier, 64);
        __syncthreads();
        values[t] = t;
        barrier.arrive_and_wait();
        out[t] = values[63 - t];
    }"""
    assert list(run(client, source, 64, block=64)) == list(range(63, -1, -1))


def test_source_may_use_the_host_librarys_names(client):
    source = """typedef int uint32_t;
    __device__ int index = 1, time = 2, read = 3;
    template <class V> __device__ V max(V a, V b, V c) { return max(max(a, b), c); }
    __device__ int scale(int blockDim) { return blockDim * 2; }
    __global__ void k(uint32_t* out) {
    #if __CUDA_ARCH__ >= 700 && defined(__CUDACC__)
        out[0] = scale(max(index++, time++, read++));
    #endif
    }"""
    assert run(client, source) == [6]


def test_printf(client):
    source = r"""__global__ void k(int*) {
        printf("%d %5.2f %s %llx\n", threadIdx.x, 1.5f, "text", 1ull << 40);
    }"""
    lines = client.call("run", **job(source, block=2))["stdout"].splitlines()
    assert sorted(lines) == [f"{t}  1.50 text 10000000000" for t in range(2)]


@pytest.fixture(scope="module")
def sim_daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("d"), device="sim") as running:
        yield running


@pytest.fixture
def sim(sim_daemon):
    with sim_daemon.connect() as connection:
        yield connection


@pytest.mark.sim
def test_every_block_starts_with_poisoned_shared_memory(sim):
    source = """__global__ void k(float* out) {
        __shared__ float fixed[2];
        extern __shared__ double dynamic[];
        out[blockIdx.x * 2] = fixed[1], out[blockIdx.x * 2 + 1] = dynamic[1];
        fixed[1] = dynamic[1] = 1;
    }"""
    assert np.isnan(run(sim, source, 6, "f32", grid=3, shared_bytes=16)).all()


@pytest.mark.sim
def test_a_warp_keeps_in_step_on_volatile_shared_memory(sim):
    """CUDA does not promise this, but a GPU does it, and many reductions count on it."""
    source = """#include "count.h"
    __global__ void k(int* out) {
        __shared__ volatile int sums[64];
        int t = threadIdx.x;
        sums[t] = t;
        __syncthreads();
        if (t < 32)
            for (int distance = 32; distance; distance /= 2) sums[t] += sums[t + distance];
        if (t == 0) cuda::atomic_ref<int>(*out) += sums[0];
    }"""
    headers = {"count.h": "#include <cuda/atomic>"}
    assert run(sim, source, block=64, headers=headers) == [sum(range(64))]


@pytest.mark.sim
def test_printing_is_capped_for_a_whole_job(sim):
    source = """__global__ void k(int* out) { *out = printf("%1000000d", 1) >= 0; }"""
    assert run(sim, source, repeat=20) == [0]
    assert run(sim, source) == [1]


FAULTY = """__device__ int deep(volatile int* n) { volatile int m = *n; return m ? 0 : deep(&m); }
__global__ void k(int* out, int kind, int n) {
    __shared__ int fixed[8];
    extern __shared__ int dynamic[];
    int* volatile hidden = fixed;
    if (blockIdx.x != 1) return;
    if (threadIdx.x != 5) { if (kind == 0) __syncthreads(); return; }
    switch (kind) {
    case 0: __syncwarp(); break;
    case 1: hidden = 0; *hidden = 1; break;
    case 2: out[n] = 1; break;
    case 3: fixed[n] = 1; break;
    case 4: hidden[n] = 1; break;
    case 5: dynamic[n] = 1; break;
    case 6: *(int4*)out = *(int4*)(dynamic + n); break;
    case 7: *out = deep(&n); break;
    case 8: __trap(); break;
    case 9: __syncwarp(n); break;
    case 10: assert(n > 0); break;
    case 11: *out = kind / n; break;
    }
}"""
THREAD = "in block [1,0,0], thread [5,0,0]"


@pytest.mark.sim
@pytest.mark.parametrize(
    "kind, n, words",
    [
        (0, 0, ["can never complete: 7 threads wait at __syncthreads(), 1 at a warp"]),
        (1, 0, ["illegal memory access at address 0x0", THREAD]),
        (2, 2**31 - 1, ["illegal memory access", THREAD]),
        (3, 8, ["index 8 is outside an array of type 'int [8]'", ":12", THREAD]),
        (4, 8, ["outside static shared memory", THREAD]),
        (4, -1, ["a write outside static shared memory, in block [1,0,0]"]),
        (4, -20000, ["an illegal access outside static shared memory", THREAD]),
        (5, -100, ["a write outside dynamic shared memory, in block [1,0,0]"]),
        (5, -20000, ["byte -80000 of 40 bytes of dynamic shared memory", THREAD]),
        (5, 10, ["a write outside dynamic shared memory, in block [1,0,0]"]),
        (5, 1000, ["byte 4000 of 40 bytes of dynamic shared memory", THREAD]),
        (6, 1, ["misaligned address", ":15", THREAD]),
        (7, 0, ["stack overflow", THREAD]),
        (8, 0, ["__trap()", THREAD]),
        (9, 3, ["mask 0x00000003", THREAD]),
        (10, 0, ["block: [1,0,0], thread: [5,0,0] Assertion `n > 0` failed.", ":19: "]),
        (11, 0, ["division by zero", THREAD]),
    ],
)
def test_fault_names_its_cause(sim, kind, n, words):
    shape = dict(grid=2, block=8, shared_bytes=40)
    error = sim.error("run", **job(FAULTY, 4, args=[kind, n], **shape))
    assert error.kind == "kernel_fault"
    for word in words:
        assert word in error.message + (error.log or "")
    assert list(run(sim, FAULTY, 4, args=[2, 3], **shape)) == [0, 0, 0, 1]


@pytest.mark.sim
@pytest.mark.parametrize(
    "before, body, reason",
    [
        ("", 'asm("mov.u32 %0, %%laneid;" : "=r"(*out));', "inline PTX"),
        ("", 'asm("prefetch.global.L2 [%0];" :: "l"(out));', "inline PTX"),
        ("#include <cub/config.cuh>", "", "CUB"),
        ("__cluster_dims__(2, 1, 1)", "", "clusters"),
        ("", "*out = __vadd4(*out, 1);", "__vadd4"),
    ],
)
def test_what_sim_lacks_compiles_and_is_refused(sim, before, body, reason):
    source = f"{before}\n__global__ void k(int* out) {{ {body} }}"
    assert sim.call("compile", source=source, entry="k")["kernel"]
    message = sim.error("run", **job(source, grid=2)).message
    assert "sim cannot run" in message and reason in message


@pytest.mark.sim
def test_ptx_that_sim_does_not_reach_is_no_obstacle(sim):
    source = """__global__ void other() { asm("membar.gl;"); }
    __global__ void k(int* out) {
    #ifdef KJIT_SIM
        *out = 7;
    #else
        asm("mov.u32 %0, 7;" : "=r"(*out));
    #endif
    }"""
    assert run(sim, source) == [7]


@pytest.mark.sim
def test_a_spinning_kernel_does_not_stop_other_streams(sim_daemon, sim):
    source = """__global__ void k(int* out, volatile int* flags, int mine) {
        if (mine < 0) return;
        flags[mine] = 1;
        while (!flags[1 - mine]) __nanosleep(100000);
        *out = mine + 1;
    }"""
    sim.call("buffer.create", name="flags", type="i32", count=2)
    jobs = [job(source, args=[{"buffer": "flags"}, mine]) for mine in (-1, 0, 1)]
    sim.call("run", **jobs[0])
    waiting = sim.send("run", **jobs[1])
    with sim_daemon.connect() as other:
        assert other.outputs(**jobs[2])["out"] == [2]
    assert sim.result(waiting)["outputs"]["out"]["data"] == [1]


@pytest.mark.sim
def test_unloaded_modules_leave_the_executor(start_daemon):
    daemon = start_daemon(device="sim", limits={"modules": 2})
    with daemon.connect() as client:
        for n in range(6):
            assert run(client, "__global__ void k(int* out) { *out = N; }", defines={"N": n}) == [n]

    def loaded():
        maps = "".join(Path(f"/proc/{p}/maps").read_text() for p in daemon.children("--executor"))
        return {line.split()[4] for line in maps.splitlines() if "kjit-kernel" in line}

    wait_until(lambda: 1 <= len(loaded()) <= 2)


@pytest.mark.sim
def test_a_missing_compiler_is_named_and_not_remembered(start_daemon, tmp_path):
    compiler, scratch = tmp_path / "c++", tmp_path / "scratch"
    scratch.mkdir()
    daemon = start_daemon(device="sim", env={"CXX": str(compiler), "TMPDIR": str(scratch)})
    request = job("__global__ void k(int* out) { *out = 3; }")
    with daemon.connect() as client:
        assert "install g++" in client.error("run", **request).message
        compiler.write_text("#!/bin/sh\necho out of luck; exit 1\n")
        compiler.chmod(0o700)
        assert "out of luck" in client.error("run", **request).message
        compiler.write_text('#!/bin/sh\nexec g++ "$@"\n')
        assert client.outputs(**request)["out"] == [3]
    assert not list(scratch.glob("kjit-sim-*"))


def test_the_version_macros_are_nvrtcs(client):
    source = """__global__ void k(int* y) {
        *y = __CUDACC_VER_MAJOR__ * 1000000 + __CUDACC_VER_MINOR__ * 10000 + __CUDACC_VER_BUILD__;
    }"""
    ptx = client.call("compile", source=source, entry="k", emit=["ptx"])["ptx"]
    assert f", {run(client, source)[0]};" in ptx


def test_an_old_standard_is_raised_as_it_is_for_the_gpu(client):
    source = "__global__ void k(int* y) { *y = __cplusplus; }"
    assert run(client, source, options=["--std=c++03"]) == [201402]
