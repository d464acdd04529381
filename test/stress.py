"""Many clients check every result while kernels fault and hang, processes are killed and clients
vanish. Fails on a wrong result, a missing reply, an innocent failure, or growth."""

import argparse
import collections
import json
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import time
from pathlib import Path

import kernels
from harness import DEVICE, Daemon, RpcError, wait_until
from kernels import data_of, job, new_buffer, read

PIPELINE = 8
GAIN = "__constant__ int gain = 1; __global__ void times(int* x) { x[threadIdx.x] *= gain; }"


def stateless_job(rng):
    """A job, the name of its output, and what that must hold."""
    a = [rng.randrange(1000) for _ in range(rng.randint(1, 8))]
    k = rng.randrange(1, 100)
    choice = rng.random()
    if choice < 0.5:
        return kernels.scale(a, k), "x", [k * v for v in a]
    if choice < 0.7:
        steps = [job("bump", {"temp": "t"}, by, block=len(a)) for by in (k, 1, 2)]
        return (
            {"steps": steps, "temps": {"t": {"data": a, "out": "t"}}},
            "t",
            [v + k + 3 for v in a],
        )
    if choice < 0.95:
        gain = {"constants": {"gain": k}} if k % 2 else {}
        times = dict(source=GAIN, entry="times", grid=1, block=len(a), **gain)
        return (
            {**times, "args": [{"data": a, "out": "x"}]},
            "x",
            [v * (k if gain else 1) for v in a],
        )
    dot = dict(template="dot", type="i32", args={"a": a, "b": a})
    return dot, "result", [sum(v * v for v in a)]


def run_stateless(client, rng, tally):
    jobs = [stateless_job(rng) for _ in range(PIPELINE)]
    for request, (sent, name, expected) in [(client.send("run", **each[0]), each) for each in jobs]:
        got = data_of(client.result(request), name)
        assert got == expected, f"{sent} gave {got}"
    tally["jobs"] += PIPELINE


def run_stateful(client, counter, tally):
    """Each increment is applied once, or reported; only a reported one may be in doubt."""
    client.call("buffer.write", **counter, data=[0])
    outcomes = collections.Counter()
    for request in [client.send("run", **job("bump", counter, 1)) for _ in range(PIPELINE)]:
        try:
            client.result(request)
            outcomes["done"] += 1
        except RpcError as error:
            assert error.kind in ("interrupted", "tainted"), error
            outcomes[error.kind] += 1
    if outcomes["interrupted"]:
        assert client.error("buffer.read", **counter).kind == "tainted"
        client.call("buffer.accept", **counter)
    assert 0 <= read(client, counter)[0] - outcomes["done"] <= outcomes["interrupted"], outcomes
    tally.update(jobs=PIPELINE, interrupted=outcomes["interrupted"])


def client_main(daemon, seed, stop, progress, results):
    rng, tally = random.Random(seed), collections.Counter()
    try:
        with daemon.connect() as client:
            counter = new_buffer(client, [0])
            while not stop.is_set():
                if seed % 8 == 0 and rng.random() < 0.2:
                    run_stateful(client, counter, tally)
                else:
                    run_stateless(client, rng, tally)
                progress[seed] = tally["jobs"]
        results.put(tally)
    except (AssertionError, RpcError, OSError) as error:
        results.put(f"client {seed}: {error!r}")
        stop.set()


def kill_one(pids, rng):
    try:
        os.kill(rng.choice(pids), signal.SIGKILL)
    except (IndexError, ProcessLookupError):
        return 0
    return 1


def misbehave(daemon, rng, tally):
    choice = rng.random()
    with daemon.connect() as client:
        if choice < 0.45:
            # A new kernel is not yet known to fault, so it runs beside the others.
            crash = job("crash", None, 0, defines={"N": rng.randrange(20)})
            assert client.error("run", **crash).kind == "kernel_fault"
            client.call("run", **job("linger", None, 0))
            tally["faults"] += 1
        elif choice < 0.6:
            assert client.error("run", **job("wait_for", [0], timeout_ms=100)).kind == "timeout"
            tally["faults"] += 1
        elif choice < 0.7:
            tally["executors killed"] += kill_one(daemon.children("--executor"), rng)
        elif choice < 0.8:
            fresh = kernels.scale([1], 3, defines={"N": rng.randrange(50)})
            request = client.send("run", **fresh)
            time.sleep(0.01)
            tally["workers killed"] += kill_one(daemon.children("--compile-worker"), rng)
            assert data_of(client.result(request), "x") == [3]
        else:
            counter = new_buffer(client, [0] * 1000)
            for _ in range(50):
                client.send("run", **job("bump", counter, 1))
            client.socket.sendall(b'{"jsonrpc":')
            tally["clients vanished"] += 1


def footprint(daemon):
    """The front's private memory in MiB, and its descriptors."""
    status = Path(f"/proc/{daemon.process.pid}/status").read_text()
    memory = int(status.split("RssAnon:")[1].split()[0]) / 1024
    return round(memory, 1), len(os.listdir(f"/proc/{daemon.process.pid}/fd"))


def settle(daemon, most_descriptors):
    """Waits until all that clients held is back, but for the few small slabs that are kept."""

    def is_quiet():
        stats = daemon.call("stats")
        memory = stats["memory"]
        pooled = memory["device_bytes"] <= 8 << 20 and memory["pinned_bytes"] <= 1 << 20
        return (
            stats["connections"] == 1
            and memory["buffers"] == 0
            and pooled
            and footprint(daemon)[1] <= most_descriptors
        )

    wait_until(is_quiet)
    return footprint(daemon)


def stress(daemon, options):
    stop, results = multiprocessing.Event(), multiprocessing.Queue()
    progress = multiprocessing.RawArray("q", options.clients)
    idle = footprint(daemon)
    for seed in range(options.clients):
        arguments = (daemon, seed, stop, progress, results)
        multiprocessing.Process(target=client_main, args=arguments, daemon=True).start()
    rng, tally, samples = random.Random(options.seed), collections.Counter(), []
    next_report = time.monotonic() + 5
    while not stop.is_set() and (sum(progress) < options.jobs or tally["faults"] < options.faults):
        if tally["faults"] * options.jobs <= sum(progress) * options.faults:
            misbehave(daemon, rng, tally)
            samples.append(footprint(daemon))
        if time.monotonic() > next_report:
            print(sum(progress), "jobs;", dict(tally), flush=True)
            next_report += 5
        time.sleep(0.005)
    stop.set()
    failures = []
    for result in (results.get(timeout=150) for _ in range(options.clients)):
        failures.append(result) if isinstance(result, str) else tally.update(result)
    assert not failures, "\n".join(failures)

    end, stats = settle(daemon, idle[1] + 16), daemon.call("stats")
    early = max(memory for memory, _ in samples[: len(samples) // 2 + 1])
    report = {**tally, **{key: stats[key] for key in ("retries", "executor_restarts")}}
    report["front (MiB, descriptors)"] = dict(
        idle=idle, middle=samples[len(samples) // 2], last=samples[-1], end=end
    )
    print(json.dumps(report))
    assert samples[-1][0] <= 1.25 * early + 8, "memory kept growing"


def main():
    on_gpu = DEVICE != "sim"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--jobs", type=int, default=200_000 if on_gpu else 1_000_000)
    parser.add_argument("--faults", type=int, default=20 if on_gpu else 200)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    multiprocessing.set_start_method("fork")
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as folder, Daemon(folder) as daemon:
        try:
            stress(daemon, options)
        except BaseException:
            sys.stderr.write(daemon.log()[-2000:])
            raise
    print(f"stress on {DEVICE}: passed in {time.monotonic() - started:.0f} s")


if __name__ == "__main__":
    main()
