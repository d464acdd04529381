"""Sections on kjit as a service: starting, compiling, sharing, idling and recovering."""

import ctypes
import json
import subprocess
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from report import (
    AFFINE,
    AFFINE_JOB,
    BUILD,
    ON_GPU,
    ONE_BLOCK,
    Below,
    Bench,
    Contestant,
    Faster,
    NearFloor,
    Row,
    check_affine,
    exchange,
    format_value,
    kernel_source,
    median,
    resident_bytes,
    result_of,
    timed,
)

LINGER = {"source": kernel_source("linger.cu"), "entry": "linger", **ONE_BLOCK}
SALTS = count(1)


def new_job() -> dict[str, Any]:
    """One whose kernel no daemon of this run has seen."""
    salt = f"__device__ unsigned salt() {{ return {next(SALTS)}; }}\n"
    source = kernel_source("new_plain.cu") + salt
    return {"source": source, "entry": "salted", **ONE_BLOCK, "args": [{"count": 64}]}


def first_result(start: Callable[[], Contestant], workload: str) -> float:
    began = time.monotonic()
    with start() as contestant:
        contestant.set_up(workload, size=64)
        contestant.start(0)
        return contestant.finish().ended - began


def first_result_of_command(bench: Bench, job_file: Path) -> float:
    command = [str(BUILD / "kjit"), "run", "--socket", str(bench.daemon.socket), str(job_file)]
    began = time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout
        line = process.stdout.readline()
        elapsed = time.monotonic() - began
    check_affine(json.loads(line))
    return elapsed


def boot(bench: Bench, folder: Path, kernels: list[dict[str, Any]]) -> tuple[float, int]:
    """The time until a daemon is ready, and how many of the kernels it had to compile."""
    began = time.monotonic()
    with bench.start_daemon(folder, warm=kernels, warm_recent=0, wait_ready=False) as daemon:
        assert not daemon.call("wait")["warm_failed"]
        return time.monotonic() - began, daemon.call("stats")["compiles"]


def startup(bench: Bench) -> Iterator[Row]:
    floor, peers = None, {}
    if ON_GPU:
        bench.floor("launch", seconds=0)
        floor = median([first_result(bench.start_floor, "round_trip") for _ in range(3)])
    if bench.peers({"CuPy": "ordinary"}, size=64, seconds=0):  # fills CuPy's disk cache
        peers["CuPy"] = min(first_result(bench.start_peer, "ordinary") for _ in range(2))
    job_file = bench.folder / "affine.json"
    job_file.write_text(json.dumps(AFFINE_JOB))
    _, *samples = (first_result_of_command(bench, job_file) for _ in range(101))
    targets = Faster(500), Below(3e-3)
    yield Row("a new process (kjit run) to its result", samples, None, peers, targets)

    kernels, folder = [new_job() for _ in range(1000 if ON_GPU else 4)], bench.folder / "boot"
    folder.mkdir(exist_ok=True)
    boot(bench, folder, kernels)
    boots = [boot(bench, folder, kernels) for _ in range(3)]
    assert not any(compiled for _, compiled in boots), "some kernels were not found on disk"
    samples = [elapsed for elapsed, _ in boots]
    work = f"boot to ready, {len(kernels):,} kernels on disk"
    note = "the floor is a new process with a context"
    yield Row(work, samples, floor, targets=[NearFloor(plus=0.2)], note=note)


def compiles(bench: Bench) -> Iterator[Row]:
    """From source to the kernels' results. Each contestant's first run is not counted."""
    kernels = 64 if ON_GPU else 2
    samples = kernels * bench.kjit("new_plain", count=kernels, seconds=0.4)
    each = bench.peers({"CuPy on 16 threads": "new_plain"}, count=kernels, seconds=0)
    if bench.has_peer("cupy"):
        with bench.attempt("CuPy on processes"), bench.start_peer() as pooled:  # its pool goes too
            each["CuPy on 16 warm processes"] = median(pooled.measure("new_pooled", 0, kernels))
    peers = {name: kernels * cost for name, cost in each.items()}
    yield Row(f"{kernels} new kernels", samples, None, peers, [Faster(4, "CuPy on 16 threads")])
    if ON_GPU:  # sim has no CUB
        with bench.start_client() as client:
            client.set_up("new_cub")
            note = f"the first took {format_value(client.time(0)[0])}"
            samples = client.time(1)
        peers = bench.peers({"CuPy": "new_cub", "CuPy with --pch": "new_cub_pch"}, seconds=0)
        yield Row("a new kernel with CUB", samples, None, peers, [Faster(7, "CuPy")], note)


def waits_during(victim: Contestant, seconds: float, disturb: Callable[[], object]) -> np.ndarray:
    """A client that is held up sends nothing, so a long wait also stands for the jobs that would
    have come during it."""
    pause = 200e-6
    victim.start(seconds, pause)
    deadline = time.monotonic() + seconds
    try:
        while time.monotonic() < deadline:
            disturb()
    finally:
        waits = victim.finish().samples
    interval = pause + median(waits)
    return np.concatenate([np.arange(wait, 0, -interval) for wait in waits])


def disturbance(bench: Bench) -> Iterator[Row]:
    def ask_all(method: str, jobs: list[dict[str, Any]]) -> None:
        for request in [other.send(method, **job) for job in jobs]:
            other.result(request)

    def linger(cycles: int) -> None:
        other.call("run", **LINGER, args=[cycles])

    def load_behind_linger() -> None:
        lingering = other.send("run", **LINGER, args=[cycles_per_second // 3])
        bench.daemon.call("run", **new_job())
        other.result(lingering)

    def send_numbers() -> None:
        outputs = result_of(exchange(other, numbers))["outputs"]
        assert outputs["result"]["data"] == [terms * 123456789]

    def load_one() -> None:
        if unloaded:
            assert other.call("run", **unloaded.pop())["cache"] == "memory"
        time.sleep(0.5 / modules)

    megabytes, modules = (50, 128) if ON_GPU else (5, 2)
    terms = megabytes * 100_000
    numbers = (
        b'{"jsonrpc":"2.0","id":0,"method":"run","params":{"template":"reduce","type":"i32",'
        b'"args":{"op":"sum","x":[%s123456789]}}}\n' % (b"123456789," * (terms - 1))
    )
    unloaded = [new_job() for _ in range(modules)]
    with bench.daemon.connect() as other, bench.start_client() as victim:
        ask_all("compile", unloaded)
        other.call("run", template="reduce", type="i32", args={"op": "sum", "x": [1]})
        linger(1)
        cycles_per_second = int(10**8 / timed(partial(linger, 10**8)))
        victim.measure("launch", seconds=0.05)
        disturbances: list[tuple[str, float, Callable[[], object]]] = [
            ("does nothing", 0.3, partial(time.sleep, 0.1)),
            ("compiles", 0.5, lambda: ask_all("compile", [new_job() for _ in range(modules // 2)])),
            ("runs one block for 1 s", 0.9, partial(linger, cycles_per_second)),
            (f"sends {megabytes} MB of JSON", 0.8, send_numbers),
            (f"loads {modules} modules", 0.6, load_one),
            ("loads behind a long kernel", 0.3, load_behind_linger),
        ]
        for what, seconds, disturb in disturbances:
            waits = waits_during(victim, seconds, disturb)
            work = f"a launch while another client {what}"
            yield Row(work, waits, targets=[Below(1e-3)], by_tail=True)


def cpu_seconds(pids: list[int]) -> float:
    """From each process's own clock, since /proc counts only whole ticks."""
    libc, clock, total = ctypes.CDLL(None), ctypes.c_int(), 0.0
    for pid in pids:
        assert libc.clock_getcpuclockid(pid, ctypes.byref(clock)) == 0
        total += time.clock_gettime(clock.value)
    return total


def idle(bench: Bench) -> Iterator[Row]:
    floor = None
    with bench.start_daemon() as daemon, bench.start_client(daemon) as client:
        client.measure("launch", seconds=0.05)
        samples = client.time(2.5, pause=1)
        pids = [daemon.process.pid, *daemon.children("--executor|--compile-worker")]
        began, used = time.monotonic(), cpu_seconds(pids)
        if bench.floor("launch", seconds=0):  # the daemon idles meanwhile
            floor = median(bench.shared(bench.start_floor).time(1.5, pause=1))
        else:
            time.sleep(1)
        share = (cpu_seconds(pids) - used) / (time.monotonic() - began)
        front = resident_bytes(daemon) - daemon.call("stats")["cache"]["memory_bytes"]
    yield Row("the first launch after a second of idleness", samples, floor)
    note = f"{len(pids)} processes"
    yield Row("an idle daemon's CPU", [share], targets=[Below(0.001)], note=note, unit="core")
    yield Row(
        "the front's memory besides its cache", [front], targets=[Below(30 * 2**20)], unit="B"
    )


def recovery(bench: Bench) -> Iterator[Row]:
    source = "__global__ void stray(long long address) { *(int *)address = 1; }"
    fault = {"source": source, "entry": "stray", **ONE_BLOCK, "args": [0]}

    def fault_then_job() -> float:
        time.sleep(0.8)  # for the standby to start
        with daemon.connect() as culprit, daemon.connect() as other:
            began = time.monotonic()
            assert culprit.error("run", **fault).kind == "kernel_fault"
            reported.append(time.monotonic() - began)
            check_affine(other.call("run", **AFFINE_JOB))
            return time.monotonic() - began

    reported: list[float] = []
    with bench.start_daemon(warm=[fault, AFFINE]) as daemon:
        samples = [fault_then_job() for _ in range(3)]
    note = f"the fault is reported after {format_value(median(reported))}"
    yield Row("a faulting launch to the next result", samples, targets=[Below(0.4)], note=note)
