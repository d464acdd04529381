"""Every shape of launch, what kernels print, and `inspect`."""

import kernels
import numpy as np
import pytest
from kernels import data_of

PRINTING = r"""__global__ void say(int lines, int mark) {
    for (int i = 0; i < lines; i++)
        printf("%d \"{ %d %s\n", mark, threadIdx.x, lines > 1 ? PAD PAD PAD PAD : "");
}"""
HUNGRY = """__global__ void hungry(double* x, int rounds) {
    double v[60];
    for (int i = 0; i < 60; i++) v[i] = x[i];
    for (int r = 0; r < rounds; r++)
        for (int i = 0; i < 60; i++) v[i] = v[i] * v[(i + 7) % 60] + v[(i + 31) % 60];
    for (int i = 0; i < 60; i++) x[60 + i] = v[i];
}
__global__ void __launch_bounds__(64) bounded() {}"""


def say(lines, mark, block=4):
    defines = {"PAD": '"' + "." * 50 + '"'}
    return dict(
        source=PRINTING, entry="say", defines=defines, grid=1, block=block, args=[lines, mark]
    )


def test_three_dimensions_and_threads_rounded_up(client):
    source = """__global__ void where(int* y) {
        int x = blockIdx.x * blockDim.x + threadIdx.x, r = blockIdx.y * blockDim.y + threadIdx.y;
        int z = blockIdx.z * blockDim.z + threadIdx.z;
        y[(z * 6 + r) * 8 + x] = z * 100 + r * 10 + x;
    }"""
    job = dict(source=source, entry="where", block=[4, 3, 2], threads=[5, 4, 3])
    result = client.call("run", **job, args=[{"shape": [4, 6, 8], "out": "y"}], time=True)
    z, r, x = np.indices((4, 6, 8))
    assert data_of(result, "y") == (z * 100 + r * 10 + x).ravel().tolist()
    assert (result["launch"]["grid"], result["launch"]["block"]) == ([2, 2, 2], [4, 3, 2])
    assert result["gpu_us"] > 0


def test_an_empty_launch_gives_an_empty_output(client):
    result = client.call("run", **kernels.add([], []), time=True)
    assert result["outputs"]["sum"] == {"type": "i32", "shape": [0], "data": []}


@pytest.mark.parametrize(
    ("change", "kind", "field"),
    [
        ({"block": 0}, "invalid", "block"),
        ({"block": 1025}, "limit", "block"),
        ({"block": [32, 32, 2]}, "limit", "block"),
        ({"block": [1, 1, 1, 1]}, "invalid", "block"),
        ({"grid": 2**32 + 1}, "invalid", "grid"),
        ({"grid": [1, 65536]}, "limit", "grid"),
        ({"grid": 3, "cluster": 2}, "invalid", "cluster"),
        ({"grid": 32, "cluster": 32}, "limit", "cluster"),
        ({"grid": 10**6, "cooperative": True}, "limit", "grid"),
    ],
)
def test_impossible_launches(client, change, kind, field):
    error = client.error("run", **{**kernels.scale([1], 2), **change})
    assert (error.kind, error.field) == (kind, field)


def test_a_block_too_large_is_refused_with_the_largest_that_fits(client):
    job = dict(source=HUNGRY, entry="hungry", grid=1, block=1024, args=[{"count": 120}, 2])
    error = client.error("run", **job)
    assert "registers" in error.message
    largest = int(error.message.split()[-1])
    assert client.call("run", **{**job, "block": largest})["launch"]["block"][0] == largest
    assert client.error("run", **{**job, "block": largest + 1}).kind == "limit"
    error = client.error("run", source=HUNGRY, entry="bounded", grid=1, block=128)
    assert "__launch_bounds__" in error.message and error.message.endswith("64")


def test_each_job_gets_what_it_printed_and_no_more(daemon, client):
    with daemon.connect() as other:
        sent = [
            (who, mark, who.send("run", **say(1, mark)))
            for mark in range(6)
            for who in (client, other)
        ]
        for who, mark, request in sent:
            lines = who.result(request)["stdout"].splitlines()
            assert sorted(lines) == [f'{mark} "{{ {thread} ' for thread in range(4)]
    assert "stdout" not in client.call("run", **say(0, 0))


def test_20_mb_of_output_is_cut_and_said_to_be(client):
    result = client.call("run", **say(400, 1, block=256))
    assert len(result["stdout"]) == client.call("info")["limits"]["stdout_bytes"]
    assert "cut" in result["warnings"][0]
    assert client.call("run", **say(1, 2, block=1))["stdout"] == '2 "{ 0 \n'


def test_warnings_come_on_cache_hits_too(client):
    source = """__global__ void twins(float* y) {
        extern __shared__ float a[]; extern __shared__ float b[];
        a[0] = 1; b[1] = 2; __syncthreads(); *y = a[0] + b[1];
    }"""
    job = dict(source=source, entry="twins", grid=1, block=1, shared_bytes=8, args=[[0]])
    first, second = client.call("run", **job), client.call("run", **job)
    assert second["cache"] == "memory"
    assert first["warnings"] == second["warnings"] and "shared" in first["warnings"][0]


def test_inspect_shows_occupancy_and_runs_nothing(client):
    counter = kernels.new_buffer(client, [0] * 128)
    job = kernels.job("bump", counter, 1, block=128, shared_bytes=50_000, specialize_shared=False)
    seen = client.call("inspect", **job)
    assert kernels.read(client, counter) == [0] * 128
    assert seen["launch"] == client.call("run", **job)["launch"]
    assert [param["type"] for param in seen["params"]] == ["int*", "int"]
    assert seen["occupancy"] == dict(
        blocks_per_sm=4, warps_per_sm=16, percent=25, limited_by="shared memory"
    )
    assert {row["block"]: row["percent"] for row in seen["by_block"]}[512] == 100
    assert [row["blocks_per_sm"] for row in seen["by_carveout"]] == [1, 1, 2, 3, 4]
    assert client.error("inspect", **kernels.scale([1, "x"], 2)).field == "args[0][1]"
    bare = client.call("inspect", source=HUNGRY, entry="hungry")
    assert bare["occupancy"]["limited_by"] == "registers"


@pytest.mark.gpu
def test_clusters_share_their_shared_memory(client):
    source = """#include <cooperative_groups.h>
    __global__ void swap(int* y) {
        __shared__ int mine;
        auto cluster = cooperative_groups::this_cluster();
        mine = blockIdx.x;
        cluster.sync();
        y[blockIdx.x] = *cluster.map_shared_rank(&mine, cluster.block_rank() ^ 1);
        cluster.sync();
    }"""
    job = dict(
        source=source, entry="swap", grid=4, block=1, cluster=2, args=[{"count": 4, "out": "y"}]
    )
    for repeat in (1, 200, 200):
        assert data_of(client.call("run", **job, repeat=repeat), "y") == [1, 0, 3, 2]


@pytest.mark.gpu
def test_a_cooperative_launch_can_synchronise_its_grid(client):
    source = """#include <cooperative_groups.h>
    __global__ void turn(int* x, int* y) {
        x[blockIdx.x] = blockIdx.x;
        cooperative_groups::this_grid().sync();
        y[blockIdx.x] = x[gridDim.x - 1 - blockIdx.x];
    }"""
    args = [{"count": 200}, {"count": 200, "out": "y"}]
    job = dict(source=source, entry="turn", grid=200, block=1, cooperative=True, args=args)
    for repeat in (1, 200, 200):
        assert data_of(client.call("run", **job, repeat=repeat), "y") == list(range(199, -1, -1))


@pytest.mark.gpu
def test_more_than_2_to_the_32_elements(client):
    source = """__global__ void mark(unsigned char* x, unsigned long long n) {
        unsigned long long i = blockIdx.x * (unsigned long long)blockDim.x + threadIdx.x;
        if (i < n) x[i] = i % 251;
    }"""
    n = 2**32 + 1000
    x = client.call("buffer.create", type="u8", count=n)["buffer"]
    client.call("run", source=source, entry="mark", threads=n, block=1024, args=[{"buffer": x}, n])
    tail = client.call("buffer.read", buffer=x, offset=n - 1500)["data"]
    assert tail == [i % 251 for i in range(n - 1500, n)]


@pytest.mark.gpu
@pytest.mark.parametrize("arch", ["sm_80", "compute_90", "sm_90a"])
def test_other_architectures_run_through_their_ptx(client, arch):
    assert data_of(client.call("run", **kernels.scale([1], 3), arch=arch), "x") == [3]


def test_a_kernel_for_a_later_gpu_is_refused(client):
    error = client.error("run", **kernels.scale([1], 3), arch="sm_120")
    assert (error.kind, error.field) == ("invalid", "arch")
