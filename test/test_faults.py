"""Kernels that crash or hang, and processes that are killed."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import kernels
import numpy as np
import pytest
from harness import Daemon, wait_until
from kernels import assert_serves, data_of, job, new_buffer, read
from test_buffers import share


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("f"), limits={"fault_backoff_ms": 10}) as running:
        yield running


def start_lingering(daemon, client, array):
    """Returns once a job of 1.5 s is on the device."""
    client.call("run", **job("linger", array, 0, grid=0))  # maps its memory, and changes nothing
    return kernels.start(daemon, client, **job("linger", array, 1500))


def crash_beside(daemon, start_other):
    """Faults while another job runs. The kernel is new to the daemon, so it is not run alone."""
    crash = job("crash", None, 0, defines={"UNIQUE": time.monotonic_ns()})
    with daemon.connect() as culprit:
        culprit.call("warm", kernels=[crash])
        started = start_other()
        assert culprit.error("run", **crash).kind == "kernel_fault"
    return started


def test_a_fault_fails_one_job_and_everything_else_survives(client):
    source = """__global__ void address(const int* x, unsigned long long* y) { *y = (unsigned long long)x; }"""
    kept = new_buffer(client, list(range(1000)))
    where = dict(
        source=source, entry="address", grid=1, block=1, args=[kept, {"count": 1, "out": "y"}]
    )
    handle = client.call("prepare", **where)["job"]
    before = client.call("run", job=handle)
    sent = [
        client.send("run", **each)
        for each in (kernels.scale([1], 2), job("crash", None, 0), kernels.scale([1], 3))
    ]
    assert data_of(client.result(sent[0]), "x") == [2]
    with pytest.raises(Exception, match=r"(?s)kernel crash faulted.*kernel_fault"):
        client.result(sent[1])
    assert data_of(client.result(sent[2]), "x") == [3]
    assert read(client, kept) == list(range(1000))
    assert client.call("run", job=handle)["outputs"] == before["outputs"]


def test_a_fault_taints_what_it_could_write_until_that_is_replaced(client):
    written, other = new_buffer(client, [0, 0]), new_buffer(client, [0, 0])
    steps = [job("add", other, other, written, 0), job("crash", None, 0)]
    for mend in ("accept", "write", "template"):
        assert "tainted" in client.error("run", steps=steps).message
        assert client.error("buffer.read", **written).kind == "tainted"
        assert client.error("run", **job("bump", written, 1)).kind == "tainted"
        assert client.error("buffer.write", **written, data=[1]).kind == "tainted"
        assert [b["tainted"] for b in client.call("buffer.list")["buffers"]] == [True, False]
        if mend == "accept":
            client.notify("buffer.accept", **written)
        elif mend == "write":
            client.notify("buffer.write", **written, data=[0, 0])
        else:
            client.notify("run", template="reverse", args={"x": other, "y": written})
        assert read(client, written) == [0, 0]


def test_jobs_behind_a_fault_run_once_and_behind_a_failed_notification_never(client):
    counter = new_buffer(client, [0])
    kernels.load(client, "bump", "crash")
    crash = job("crash", None, 20, defines={"BEHIND": 1})
    client.send("run", **crash)
    client.send("run", **job("bump", counter, 1))
    assert read(client, counter) == [1]
    client.notify("run", **crash)
    client.notify("run", **job("bump", counter, 1))
    assert client.error("sync").kind == "kernel_fault"
    assert read(client, counter) == [1]


def test_a_question_behind_a_fault_is_answered_once(client):
    kernels.load(client, "scale")
    client.send("run", **job("crash", None, 20))
    assert client.call("inspect", **kernels.scale([1], 2))["entry"] == "scale"


def test_one_client_faults_again_and_again_while_another_never_fails(daemon, client):
    def crash_often():
        with daemon.connect() as culprit:
            return [culprit.error("run", **job("crash", None, 0)).kind for _ in range(20)]

    with ThreadPoolExecutor(1) as pool:
        crashes = pool.submit(crash_often)
        while not crashes.done():
            assert_serves(client)
    assert crashes.result() == ["kernel_fault"] * 20


def test_an_innocent_job_runs_again_if_it_wrote_nothing_that_lasts(daemon, client):
    request = crash_beside(
        daemon, lambda: start_lingering(daemon, client, {"data": [41], "out": "x"})
    )
    assert data_of(client.result(request), "x") == [42]


def test_an_innocent_job_that_writes_a_buffer_is_interrupted(daemon, client):
    counter = new_buffer(client, [0])
    request = crash_beside(daemon, lambda: start_lingering(daemon, client, counter))
    with pytest.raises(Exception, match='"interrupted"'):
        client.result(request)
    assert client.error("buffer.read", **counter).kind == "tainted"


def test_work_in_place_on_host_memory_is_never_done_twice(daemon, client):
    request, memory = share(client, 4096)
    place = {"host": client.result(request)["host"]}
    array = {**place, "shape": [1], "into": place}
    request = crash_beside(daemon, lambda: start_lingering(daemon, client, array))
    with pytest.raises(Exception, match='"interrupted"'):
        client.result(request)
    assert np.frombuffer(memory, np.int32, 1)[0] == 0


def test_a_kernel_that_hangs_times_out_while_the_daemon_answers(client):
    request = client.send(
        "run", steps=[kernels.scale([1], 1), job("wait_for", [0])], timeout_ms=300
    )
    assert client.call("stats")["connections"] >= 1
    with pytest.raises(
        Exception, match=r'(?s)kernel wait_for ran for more than 300 ms.*"timeout".*steps\[1\]'
    ):
        client.result(request)
    assert_serves(client)


def test_the_limit_is_for_each_launch_and_not_for_time_in_a_queue(client):
    slow = client.send("run", **job("linger", None, 900))
    queued = client.send(
        "run", **job("linger", {"count": 1, "out": "x"}, 5), repeat=160, timeout_ms=600
    )
    client.result(slow)
    assert data_of(client.result(queued), "x") == [160]


@pytest.mark.gpu
def test_time_behind_another_clients_full_gpu_does_not_count(daemon, client):
    kernels.load(client, "linger")
    slow = client.send("run", **job("linger", None, 1000, grid=264, block=1024))
    time.sleep(0.1)
    with daemon.connect() as other:
        queued = job("linger", {"count": 1, "out": "x"}, 1, block=1024, timeout_ms=300)
        assert data_of(other.call("run", **queued), "x") == [1024]
    client.result(slow)


def test_a_failed_assert_gives_its_text_and_line(client):
    source = "#include <assert.h>\n__global__ void picky() {\n assert(threadIdx.x != 37);\n}"
    error = client.error(
        "run", source=source, source_name="picky.cu", entry="picky", grid=1, block=64
    )
    assert error.kind == "kernel_fault"
    assert "picky.cu:3" in error.message and "threadIdx.x != 37" in error.message
    assert_serves(client)


@pytest.mark.gpu
def test_a_misaligned_store_to_shared_memory(client):
    source = """__global__ void askew(int at) { extern __shared__ char s[]; *(volatile double*)(s + at) = 1; }"""
    error = client.error(
        "run", source=source, entry="askew", grid=1, block=1, shared_bytes=64, args=[5]
    )
    assert error.kind == "kernel_fault" and "misaligned" in error.message
    assert_serves(client)


@pytest.mark.parametrize("count", [1, 63, 100_000, 400_000])
def test_an_overrun_of_a_returned_array_is_caught(client, count):
    for array in ({"count": count}, {"data": [0] * count}):
        fine = job("poke", {**array, "out": "x"}, count - 1, encoding="base64")
        assert client.outputs(**fine)["x"].nonzero()[0].tolist() == [count - 1]
        error = client.error("run", **job("poke", {**array, "out": "x"}, count))
        assert (error.kind, error.field) == ("kernel_fault", "args[0]")
        assert "poke" in error.message


def test_killed_executors_are_replaced(daemon, client):
    kept = new_buffer(client, [7])
    executors = wait_until(lambda: len(found := daemon.children("--executor")) == 2 and found)
    request = start_lingering(daemon, client, {"count": 1, "out": "x"})
    for pid in executors:
        os.kill(pid, signal.SIGKILL)
    assert data_of(client.result(request), "x") == [1]
    assert read(client, kept) == [7]
    wait_until(lambda: len(daemon.children("--executor")) == 2)


def test_an_executor_that_stops_answering_is_replaced(start_daemon):
    daemon = start_daemon()
    with daemon.connect() as client:
        assert_serves(client)
        os.kill(min(daemon.children("--executor")), signal.SIGSTOP)
        assert_serves(client, timeout_ms=500)
    assert "stopped answering" in daemon.log()


def test_an_endless_job_ends_with_its_client(daemon, client):
    with daemon.connect() as leaver:
        leaver.send("run", **job("linger", new_buffer(leaver, [0]), 1), repeat=10**9)
        leaver.call("info")
        time.sleep(0.1)
    wait_until(lambda: client.call("stats")["connections"] == 1)
    assert client.call("stats")["memory"]["buffers"] == 0


def test_so_does_an_endless_search(daemon, client):
    kernels.load(client, "linger")
    with daemon.connect() as leaver:
        leaver.send("tune", **job("linger", None, 1), repeat=10**9, space={"block": [1]})
        leaver.call("info")
        time.sleep(0.1)
    wait_until(lambda: client.call("stats")["connections"] == 1)
