"""Jobs of several steps, prepared jobs, and the graphs that they become."""

import kernels
import numpy as np
import pytest
from harness import wait_until
from kernels import data_of, job, new_buffer, read

STEPS = """
__constant__ int gain[2] = {1, 0};
__global__ void affine(int* x, int plus) { x[threadIdx.x] = x[threadIdx.x] * gain[0] + gain[1] + plus; }
__global__ void rotate(int* x, int bytes) {
    extern __shared__ int s[];
    int* top = s + bytes / 4 - blockDim.x;
    top[threadIdx.x] = x[threadIdx.x];
    __syncthreads();
    x[threadIdx.x] = top[(threadIdx.x + 1) % blockDim.x];
}"""


# Work becomes a graph only if it took a small part of its limit; no stall is a part of this one.
NO_LIMIT = {"timeout_ms": 2**31 - 1}


def graph_launches(client):
    return client.call("stats")["graph_launches"]


def test_templates_and_kernels_pass_temps_along(client):
    steps = [
        job("add", [1, 2, 3], {"var": "b"}, {"temp": "sum"}, 3, block=3),
        {
            "template": "reverse",
            "type": "i32",
            "args": {"x": {"temp": "sum"}, "y": {"temp": "back"}},
        },
        {"template": "dot", "args": {"a": {"temp": "back"}, "b": [100, 10, 1]}},
    ]
    temps = {"sum": {"count": 3, "type": "i32"}, "back": {"count": 3, "type": "i32", "out": "back"}}
    result = client.call("run", steps=steps, temps=temps, vars={"b": [1, 1, 1]}, time=True)
    assert (data_of(result, "back"), data_of(result, "result")) == ([4, 3, 2], [432])
    assert len(result["gpu_us"]) == 3


def test_all_steps_are_checked_before_any_runs(client):
    counter = new_buffer(client, [0])
    error = client.error("run", steps=[job("bump", counter, 1), job("bump", counter, 0.5)])
    assert error.field == "steps[1].args[1]"
    assert client.error("run", steps=[job("bump", {"temp": "no"}, 1)]).kind == "not_found"
    assert "beside" in client.error("run", steps=[job("bump", counter, 1, repeat=2)]).message
    assert read(client, counter) == [0]


@pytest.mark.parametrize("repeat", [1, 2, 127, 128, 129, 3000])
def test_repeat_runs_exactly_so_often(client, repeat):
    counter = new_buffer(client, [0])
    for by in (1, 10_000, 0):
        client.call("run", **job("bump", counter, by), repeat=repeat)
    assert read(client, counter) == [10_001 * repeat]


def test_a_frame_becomes_a_graph_whose_steps_keep_their_own_settings(client):
    x = {"var": "x"}
    rotate = {"entry": "rotate", "specialize_shared": False}
    steps = [
        {"args": [x, {"var": "plus"}], "constants": {"gain": {"var": "gain"}}},
        {**rotate, "args": [x, 150_000], "shared_bytes": 150_000, "carveout": "shared"},
        {"args": [x, 1]},
        {**rotate, "args": [x, 64], "shared_bytes": 64, "carveout": "l1"},
        {"args": [x, 0], "constants": {"gain": [-1]}},
    ]
    frame = client.call(
        "prepare", source=STEPS, entry="affine", grid=1, block=4, steps=steps, **NO_LIMIT
    )["job"]
    before = graph_launches(client)
    views = [new_buffer(client, [0] * 4) for _ in range(2)]
    sent = []
    for k in range(12):
        start = [k, 1, 2, 3]
        client.notify("buffer.write", **views[k % 2], data=start)
        array = {"data": start} if k % 3 == 0 else views[k % 2]
        values = {"x": {**array, "out": "x"}, "plus": k, "gain": [k + 2, 5]}
        sent.append(client.send("run", job=frame, vars=values))
        if k == 0:
            client.call("sync")
    for k, request in enumerate(sent):
        expected = -(np.roll(np.array([k, 1, 2, 3]) * (k + 2) + 5 + k, -2) + 1)
        assert data_of(client.result(request), "x") == expected.tolist()
    wait_until(lambda: graph_launches(client) - before >= 10)


@pytest.mark.parametrize("first", [[], [job("linger", None, 5)]], ids=["brief", "slow"])
def test_a_long_frame_keeps_its_order_as_two_graphs(start_daemon, daemon, first):
    steps = [
        {
            "args": [{"temp": "x"}, {"var": f"plus{k}"}],
            "constants": {"gain": [2]} if k % 9 == 8 else {},
        }
        for k in range(30)
    ]
    whole = {"steps": first + steps, "temps": {"x": {"count": 1, "out": "x"}}, **NO_LIMIT}
    with start_daemon(cache_dir=str(daemon.cache_dir)).connect() as client:
        frame = client.call("prepare", source=STEPS, entry="affine", grid=1, block=1, **whole)[
            "job"
        ]
        for run in range(5):
            expected = 0
            for k in range(30):
                expected = expected * (2 if k % 9 == 8 else 1) + run * k
            values = {f"plus{k}": run * k for k in range(30)}
            assert data_of(client.call("run", job=frame, vars=values), "x") == [expected]
            # The front can see a job end before the executor does, but not a timed one.
            client.call("run", **job("linger", None, 0), time=True)
            assert graph_launches(client) == 2 * run


def test_vars_are_checked_on_each_run(client):
    scale = job("scale", {"var": "x", "out": "x"}, {"var": "k"}, 2, block=2)
    handle = client.call("prepare", **scale)["job"]
    assert data_of(client.call("run", job=handle, vars={"k": 3, "x": [1, 2]}), "x") == [3, 6]
    for values, field in [
        ({"x": [1, 2]}, "vars.k"),
        ({"x": [1, 2], "k": 1, "kk": 1}, "vars.kk"),
        ({"x": [1, 2], "k": [1]}, "vars.k"),
        ({"x": 1, "k": 1}, "vars.x"),
    ]:
        assert client.error("run", job=handle, vars=values).field == field
    assert client.error("run", job=handle, grid=2).field == "grid"
    assert client.error("prepare", **job("scale", {"var": "x"}, 1, 0.5)).field == "args[2]"


def test_a_released_job_finishes_the_runs_already_sent(daemon, client):
    counter = new_buffer(client, [0])
    handle = client.call("prepare", **job("bump", counter, {"var": "by"}))["job"]
    with daemon.connect() as other:
        assert other.error("run", job=handle, vars={"by": 1}).kind == "not_found"
    for by in range(2000):
        client.notify("run", job=handle, vars={"by": by})
    client.call("release", job=handle)
    assert read(client, counter) == [sum(range(2000))]
    assert client.error("run", job=handle, vars={"by": 1}).kind == "not_found"


def test_a_prepared_template_follows_its_vars(client):
    handle = client.call("prepare", template="reverse", args={"x": {"var": "x"}})["job"]
    for x in ({"data": [1, 2, 3], "type": "i32"}, {"data": list(range(700)), "type": "i32"}):
        assert data_of(client.call("run", job=handle, vars={"x": x}), "y") == x["data"][::-1]


def test_a_long_kernel_does_not_hold_up_another_client(daemon, client):
    kernels.load(client, "wait_for", "scale")
    flag = new_buffer(client, [0], name="flag")
    waiting = client.send("run", **job("wait_for", flag))
    client.call("info")
    with daemon.connect() as other:
        unloaded = dict(source="__global__ void late() {}", entry="late", grid=1, block=1)
        other.call("compile", **unloaded)
        with daemon.connect() as loader:
            loading = loader.send("run", **unloaded)
            for k in range(50):
                assert data_of(other.call("run", **kernels.scale([1], k)), "x") == [k]
            other.call("buffer.write", **flag, data=[1])
            assert loader.result(loading)["cache"] == "memory"
    client.result(waiting)
    client.call("buffer.free", **flag)


def test_long_kernels_with_results_to_copy_hold_up_nobodys_copies(daemon, client):
    source = """__global__ void await(const volatile int* flag, int* y) {
        while (!*flag) __nanosleep(1000);
        *y = 1;
    }"""
    flag = new_buffer(client, [0], name="copies")
    waiter = dict(source=source, entry="await", grid=1, block=1)
    assert client.call("warm", kernels=[waiter])["failed"] == []
    kernels.load(client, "scale")
    others = [daemon.connect() for _ in range(12)]
    sent = [each.send("run", **waiter, args=[flag, {"count": 5000, "out": "y"}]) for each in others]
    for each in others:
        each.call("info")
    for count in (5000, 400_000):
        x = {"count": count, "out": "x"}
        assert not client.outputs(**job("scale", x, 2, 1), encoding="base64")["x"].any()
    client.call("buffer.write", **flag, data=[1])
    for each, request in zip(others, sent, strict=True):
        assert data_of(each.result(request), "y")[0] == 1
        each.close()
    client.call("buffer.free", **flag)


def test_a_first_printf_waits_for_a_long_kernel_without_stopping_others(start_daemon):
    daemon = start_daemon()
    talk = dict(source='__global__ void talk() { printf("hi"); }', entry="talk", grid=1, block=1)
    with daemon.connect() as client, daemon.connect() as talker, daemon.connect() as other:
        kernels.load(client, "wait_for", "scale")
        assert client.call("warm", kernels=[talk])["failed"] == []
        flag = new_buffer(client, [0], name="flag")
        waiting = client.send("run", **job("wait_for", flag))
        client.call("info")
        talking = talker.send("run", **talk)
        for k in range(50):
            assert data_of(other.call("run", **kernels.scale([1], k)), "x") == [k]
        other.call("buffer.write", **flag, data=[1])
        assert talker.result(talking)["stdout"] == "hi"
        client.result(waiting)
    assert daemon.call("stats")["executor_restarts"] == 0
