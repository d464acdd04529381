"""Dynamic shared memory, named shared arrays and constants."""

from contextlib import ExitStack

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harness import DTYPES, pack, random_array
from kernels import data_of

FLIP = """__global__ void flip(T* x, int n) {
    extern __shared__ T tile[];
    for (int i = threadIdx.x; i < n; i += blockDim.x) tile[i] = x[i];
    __syncthreads();
    for (int i = threadIdx.x; i < n; i += blockDim.x) x[i] = tile[n - 1 - i];
}"""
WITH_STATIC = """__global__ void both(unsigned char* x, int n) {
    __shared__ int fixed[256];
    extern __shared__ unsigned char rest[];
    fixed[threadIdx.x] = threadIdx.x;
    for (int i = threadIdx.x; i < n; i += 256) rest[i] = x[i];
    __syncthreads();
    for (int i = threadIdx.x; i < n; i += 256) x[i] = rest[n - 1 - i] + fixed[255 - i % 256];
}"""
TAPS = """
namespace img { __constant__ T taps[4] = {1, 2, 3, 4}; }
__constant__ int bias = 100;
__global__ void show(T* y) { y[threadIdx.x] = img::taps[threadIdx.x] + bias; }
"""


def flip(type_name, x, shared_bytes, **keys):
    args = [pack(x, type_name, out="x"), len(x)]
    return dict(
        source=FLIP, entry="flip", type=type_name, grid=1, block=256, args=args,
        shared_bytes=shared_bytes, encoding="base64", **keys,
    )  # fmt: skip


@pytest.fixture
def shared_limit(client):
    return client.call("info")["devices"][0]["shared_bytes_per_block"]


def test_200_kib_is_reversed_and_300_refused(client, shared_limit):
    x = random_array(np.random.default_rng(2), "f32", 200 * 256)
    np.testing.assert_array_equal(client.outputs(**flip("f32", x, 200 << 10))["x"], x[::-1])
    error = client.error("run", **flip("f32", x, 300 << 10))
    assert (error.kind, error.field) == ("limit", "shared_bytes")
    assert "307200" in error.message and str(shared_limit) in error.message


def test_the_exact_limit_runs_and_one_byte_more_does_not(client, shared_limit):
    x = random_array(np.random.default_rng(3), "u8", shared_limit)
    job = flip("u8", x, shared_limit, specialize_shared=False)
    np.testing.assert_array_equal(client.outputs(**job)["x"], x[::-1])
    error = client.error("run", **{**job, "shared_bytes": shared_limit + 1})
    assert error.kind == "limit" and str(shared_limit + 1) in error.message
    assert "gives it none" in client.error("run", **{**job, "shared_bytes": 0}).message


def test_one_named_tile_fits_as_f32_and_not_as_f64(client, shared_limit):
    source = "__global__ void k(T* y) { auto& s = kjit::shared(); *y = s.tile[39999] = 7; }"
    job = dict(source=source, entry="k", grid=1, block=1, args=[{"count": 1, "out": "y"}])
    job["shared"] = [{"name": "tile", "type": "T", "shape": [40000]}]
    assert client.outputs(**job, type="f32")["y"] == [7]
    error = client.error("run", **job, type="f64")
    assert error.kind == "limit"
    assert "320000" in error.message and str(shared_limit) in error.message


@pytest.mark.parametrize("type_name", ["f64", "f16", "bf16", "i16"])
def test_a_raw_extern_array_of_any_type(client, type_name):
    x = random_array(np.random.default_rng(4), type_name, 999)
    job = flip(type_name, x, 999 * DTYPES[type_name].itemsize)
    np.testing.assert_array_equal(client.outputs(**job)["x"], x[::-1])


def test_static_use_is_counted_and_settings_do_not_linger(client, shared_limit):
    rng = np.random.default_rng(5)
    sizes = [48128, 48129, 49152, 100000, 1024, 100000, shared_limit - 1024]
    keys = set()
    for size, carveout in zip(sizes, ["l1", 50, "shared", 0, "default", 100, "l1"], strict=True):
        x = random_array(rng, "u8", size)
        job = dict(source=WITH_STATIC, entry="both", grid=1, block=256, specialize_shared=False)
        job.update(args=[pack(x, "u8", out="x"), size], shared_bytes=size, carveout=carveout)
        result = client.call("run", **job)
        expected = x[::-1] + (255 - np.arange(size) % 256).astype(np.uint8)
        assert data_of(result, "x") == expected.tolist()
        assert result["launch"]["shared_bytes"] == size
        assert result["launch"]["carveout"] == {"l1": 0, "shared": 100}.get(carveout, carveout)
        keys.add(result["kernel"])
    assert len(keys) == 1
    error = client.error("run", **{**job, "shared_bytes": shared_limit - 1023})
    assert error.kind == "limit" and "1024 static" in error.message


def test_the_size_is_part_of_the_specialisation_and_travels_with_the_key(client):
    source = "__global__ void size(int* y) { *y = KJIT_SHARED_BYTES; }"
    launch = dict(grid=1, block=1, args=[{"count": 1, "out": "y"}])
    for size in (64, 128):
        first = client.call("run", source=source, entry="size", shared_bytes=size, **launch)
        again = client.call("run", kernel=first["kernel"], **launch)
        assert data_of(first, "y") == data_of(again, "y") == [size]
        assert again["launch"]["shared_bytes"] == size
    assert "128" in client.error("run", kernel=first["kernel"], shared_bytes=64, **launch).message
    assert client.error("run", kernel="0" * 64, **launch).kind == "not_found"


def test_a_named_tile_with_a_constant_and_a_carveout(client):
    source = """__constant__ float gain[1];
    __global__ void flip(T* x, int n) { auto& s = kjit::shared(); int i = threadIdx.x;
        s.tile[i] = x[i]; __syncthreads(); x[i] = s.tile[n-1-i] * gain[0]; }"""
    result = client.call(
        "run", source=source, entry="flip", type="f32", carveout="shared", grid=1, block=4,
        shared=[{"name": "tile", "type": "T", "shape": [4]}], constants={"gain": [10]},
        args=[{"data": [1, 2, 3, 4], "out": "x"}, 4],
    )  # fmt: skip
    assert data_of(result, "x") == [40, 30, 20, 10]


def test_mixed_named_arrays_are_aligned_and_apart(client):
    source = """
    __device__ void fill() {
        auto& s = kjit::shared();
        for (int i = 0; i < 3; i++) s.a[i] = -1 - i;
        for (int i = 0; i < 5; i++) s.b[i] = 0.5 + i;
        for (int i = 0; i < 21; i++) s.c[i / 7][i % 7] = 100.0f + i;
        for (int i = 0; i < 8; i++) s.d[i / 4][i / 2 % 2][i % 2] = 1000 + i;
    }
    __global__ void mixed(double* y) {
        auto& s = kjit::shared();
        fill();
        for (int i = 0; i < 3; i++) *y++ = s.a[i];
        for (int i = 0; i < 5; i++) *y++ = s.b[i];
        for (int i = 0; i < 21; i++) *y++ = (float)s.c[i / 7][i % 7];
        *y = s.d[1][1][0];
    }"""
    layout = [("a", "i8", [3]), ("b", "f64", [5]), ("c", "f16", [3, 7]), ("d", "u32", [2, 2, 2])]
    shared = [{"name": name, "type": kind, "shape": shape} for name, kind, shape in layout]
    job = dict(source=source, entry="mixed", shared=shared, grid=1, block=1)
    job["args"] = [{"count": 30, "out": "y"}]
    expected = [-1, -2, -3, *np.arange(5) + 0.5, *range(100, 121), 1006]
    assert data_of(client.call("run", **job), "y") == expected
    end = 0
    for array in client.call("inspect", **job)["shared"]["arrays"]:
        assert array["offset"] >= end and array["offset"] % 16 == 0
        end = array["offset"] + array["bytes"]


def test_init_reaches_every_block_and_is_not_in_the_key(client):
    source = """__global__ void look(int* y) {
        kjit::shared_init();
        auto& s = kjit::shared();
        y[blockIdx.x * 4 + threadIdx.x] = s.table[1][threadIdx.x % 2] + s.blank[threadIdx.x];
    }
    __global__ void forgetful(int* y) { *y = kjit::shared().blank[0]; }"""

    def job(table, entry="look"):
        shared = [
            {"name": "table", "type": "i32", "shape": [2, 2], "init": table},
            {"name": "blank", "type": "i16", "shape": [4], "init": "zero"},
        ]
        args = [{"count": 12, "out": "y"}]
        return dict(source=source, entry=entry, shared=shared, grid=3, block=4, args=args)

    first, second = (client.call("run", **job([[1, 2], [3, last]])) for last in (4, 9))
    assert (data_of(first, "y"), data_of(second, "y")) == ([3, 4] * 6, [3, 9] * 6)
    assert first["kernel"] == second["kernel"]
    assert client.error("run", **job([1, 2, 3])).field == "shared[0].init"
    assert "shared_init" in client.error("run", **job([1, 2, 3, 4], "forgetful")).message


def show(type_name="f32", **constants):
    args = [{"count": 4, "out": "y"}]
    job = dict(source=TAPS, entry="show", type=type_name, grid=1, block=4, args=args)
    return {**job, "constants": constants}


@pytest.mark.parametrize("type_name", ["f32", "i16"])
def test_constants_hold_for_one_launch(client, type_name):
    def run(**constants):
        return data_of(client.call("run", **show(type_name, **constants)), "y")

    assert run(**{"img::taps": [5, 6, 7, 8]}) == [105, 106, 107, 108]
    assert run(**{"img::taps": [9, 9]}, bias=0) == [9, 9, 3, 4]
    assert run() == [101, 102, 103, 104]


def test_more_clients_than_streams_take_turns_with_one_kernels_constants(daemon, client):
    client.call("run", **show())
    with ExitStack() as stack:
        others = [stack.enter_context(daemon.connect()) for _ in range(40)]
        sent = [
            (other, bias, other.send("run", **show(bias=bias)))
            for _ in range(4)
            for bias, other in enumerate(others)
        ]
        for other, bias, request in sent:
            assert data_of(other.result(request), "y") == [bias + k for k in (1, 2, 3, 4)]


@pytest.mark.parametrize(
    ("constants", "kind", "words"),
    [
        ({"img::taps": [1] * 5}, "invalid", "holds 4 elements"),
        ({"img::taps": {"data": [1], "type": "f64"}}, "invalid", "f64"),
        ({"bias": 0.5}, "invalid", "whole"),
        ({"img::tap": [1]}, "not_found", "img::taps"),
        ({"taps": [1]}, "not_found", "img::taps"),
    ],
)
def test_bad_constants(client, constants, kind, words):
    error = client.error("run", **show(**constants))
    assert error.kind == kind and error.field.startswith("constants.")
    assert words in error.message


def test_constants_can_come_from_a_buffer(client):
    taps = client.call("buffer.create", type="f32", data=[10, 20, 30, 40])["buffer"]
    job = show(**{"img::taps": {"buffer": taps, "offset": 1}})
    assert data_of(client.call("run", **job), "y") == [120, 130, 140, 104]


def test_clients_never_see_each_others_constants(daemon):
    def hammer(bias):
        job = show() if bias == 100 else show(bias=bias)
        with daemon.connect() as client:
            seen = set()
            for _ in range(10):
                sent = [client.send("run", **job) for _ in range(50)]
                seen |= {data_of(client.result(each), "y")[0] for each in sent}
            return seen

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(hammer, [11, 22, 100])) == [{12}, {23}, {101}]


def test_device_variables_start_afresh_in_each_job(client):
    source = "__device__ int calls = 5; __global__ void count(int* y) { *y = ++calls; }"
    job = dict(source=source, entry="count", grid=1, block=1, args=[{"count": 1, "out": "y"}])
    for repeat in (1, 1, 300, 300, 300, 1):
        assert data_of(client.call("run", **job, repeat=repeat), "y") == [5 + repeat]
