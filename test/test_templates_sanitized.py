"""Every path of every template, in a daemon that runs under compute-sanitizer."""

import os
import re
import shutil
import signal
import socket
import subprocess

import numpy as np
import pytest

from harness import BUILD, Connection, pack, random_array, wait_until

SANITIZER = shutil.which("compute-sanitizer", path=f"{os.environ['PATH']}:/usr/local/cuda/bin")
KINDS = ["u8", "f32"]

# Each shows that its tool was watching.
CONTROLS = {
    "memcheck": "__global__ void control(int* y) { y[1LL << 40] = 1; }",
    "racecheck": """__global__ void control(int* y) {
        __shared__ int slots[64];
        slots[threadIdx.x] = 1;
        y[threadIdx.x] = slots[63 - threadIdx.x];
        if (threadIdx.x == 0) printf("so the executor synchronises");
    }""",
}


def jobs_for(rng, kind):
    for shape in [(5, 3), (2, 9001), (3001, 3), (131, 261), (144, 400)]:
        x = pack(random_array(rng, kind, shape), kind)
        yield "reverse", {"x": x}
        yield "dot", {"a": x, "b": x}
        yield "scan", {"x": x}
        yield "transpose", {"x": x}
        yield "conv2d", {"x": x, "filter": [[1.0] * 5] * 5}
        for bins in (100, 65536, 500_000):
            yield "histogram", {"x": x, "bins": bins, "range": [0, 1], "counts": {"count": bins}}
        for op, axis in [("argmin", None), ("argmin", 1), ("sum", 0), ("min", "both")]:
            yield "reduce", {"x": x, "op": op, "axis": axis}
    yield "scan", {"x": {"count": 3 << 20, "type": kind}, "y": {"count": 3 << 20}}  # with a lag


def listens(path):
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(str(path)) == 0


def run_all(client, tool):
    rng = np.random.default_rng(1)
    calls = [call for kind in KINDS for call in jobs_for(rng, kind)]
    jobs = [{"template": name, "args": args, "encoding": "base64"} for name, args in calls]
    assert not client.call("warm", kernels=jobs)["failed"]
    for job in jobs:
        client.call("run", **job)
    control = {"source": CONTROLS[tool], "entry": "control", "args": [{"count": 64}]}
    for _ in range(2):
        client.send("run", **control, grid=1, block=64, time=True)
        client.read()


@pytest.mark.gpu
@pytest.mark.skipif(not SANITIZER, reason="needs compute-sanitizer")
@pytest.mark.parametrize("tool", CONTROLS)
def test_the_sanitizer_finds_only_the_control(tmp_path_factory, tool):
    folder = tmp_path_factory.mktemp("d")
    command = [SANITIZER, "--tool", tool, "--target-processes", "all", "--log-file", folder / "log"]
    command += ["--force-synchronization-limit", "1"]  # the executor only polls
    command += [BUILD / "kjitd", "--socket", folder / "s", "--cache-dir", folder / "cache"]
    with subprocess.Popen(command, start_new_session=True) as sanitizer:
        try:
            wait_until(lambda: listens(folder / "s"))
            with Connection(folder / "s") as client:
                run_all(client, tool)
                # Stopping kills the executor, and any report that it has yet to make.
                wait_until(lambda: "control(" in (folder / "log").read_text(), 10)
                daemon_pid = client.socket.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED)
            os.kill(daemon_pid, signal.SIGTERM)
            sanitizer.wait(30)
        finally:
            if sanitizer.poll() is None:
                os.killpg(sanitizer.pid, signal.SIGKILL)
    log = (folder / "log").read_text()
    assert "control(" in log, log
    assert not re.search(r"\b(reverse|dot|scan|transpose|conv2d|histogram|reduce_\w+)[(<]", log), (
        log
    )
