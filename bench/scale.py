"""Ten times the load may cost at most ten times the time and memory. This needs no GPU."""

import base64
import resource
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

import kjit
from report import (
    AFFINE,
    AFFINE_JOB,
    BUILD,
    Below,
    Bench,
    Row,
    check_affine,
    exchange,
    format_value,
    median,
    request_line,
    resident_bytes,
    result_of,
    sample,
    timed,
)

MEMORY = "the front's memory"
Costs = dict[str, float]


def socket_costs(bench: Bench, count: int) -> Costs:
    def connect_and_run() -> None:
        connections.extend(stack.enter_context(daemon.connect()) for _ in range(count))
        run_on_each()

    def run_on_each() -> None:
        requests = [connection.send("run", **AFFINE_JOB) for connection in connections]
        for connection, request in zip(connections, requests, strict=True):
            check_affine(connection.result(request))

    connections: list[Any] = []
    with bench.start_daemon(device="sim", warm=[AFFINE]) as daemon, ExitStack() as stack:
        before = resident_bytes(daemon)
        return {
            "connecting and a first job on each": timed(connect_and_run),
            "another job on each": median(sample(run_on_each)),
            MEMORY: resident_bytes(daemon) - before,
        }


def ring_costs(bench: Bench, count: int) -> Costs:
    def connect_and_run() -> None:
        for _ in range(count):
            job = stack.enter_context(kjit.Client(daemon.socket)).job(**AFFINE)
            y = np.zeros_like(x)
            job(x, kjit.out(y))
            assert np.array_equal(y, 2 * x + 1)

    x = np.arange(64, dtype=np.float32)
    with bench.start_daemon(device="sim", warm=[AFFINE]) as daemon, ExitStack() as stack:
        before = resident_bytes(daemon)
        costs = {"connecting and a first job on each": timed(connect_and_run)}
        with bench.start_client(daemon) as client:
            costs["a launch while they idle"] = median(client.measure("launch"))
        return costs | {MEMORY: resident_bytes(daemon) - before}


def cache_costs(bench: Bench, count: int) -> Costs:
    def hit_disk() -> None:
        source = f"{AFFINE['source']}// {next(numbers)}"
        assert daemon.call("compile", **AFFINE | {"source": source})["cache"] == "disk"

    def list_entries() -> None:
        assert daemon.call("cache.list")["total"] == count

    def explain_miss() -> None:
        assert daemon.call("cache.explain", **AFFINE, defines={"NEW": 1})["nearest"]

    def clear() -> None:
        assert daemon.call("cache.clear")["removed"] == count

    with bench.start_daemon(device="none") as daemon:
        key, numbers = daemon.call("compile", **AFFINE)["kernel"], iter(range(count))
    subprocess.run([BUILD / "bench/fill_cache", daemon.cache_dir, key, str(count - 1)], check=True)
    began = time.perf_counter()
    with bench.start_daemon(daemon.folder, device="none") as daemon:
        return {
            "boot to ready": time.perf_counter() - began,
            "a disk hit": median(sample(hit_disk, 0, least=100)),
            "cache.list": timed(list_entries),
            "cache.explain": timed(explain_miss),
            "cache.clear": timed(clear),
            f"{MEMORY} at most": resident_bytes(daemon, "VmHWM"),
        }


def message_costs(key: str, bench: Bench, megabytes: int) -> Costs:
    """An array goes in and comes back, in messages of that size."""
    x = np.random.default_rng().integers(10**8, 10**9, megabytes * 10**5, np.int32)
    if key == "base64":
        x = np.resize(x, megabytes * 10**6 * 3 // 16)

    def encode(array: np.ndarray) -> object:
        return array.tolist() if key == "data" else base64.b64encode(array.tobytes()).decode()

    job = {"template": "reverse", "type": "i32"} | ({"encoding": key} if key == "base64" else {})
    line = request_line("run", job | {"args": {"x": {key: encode(x)}}}).replace(b", ", b",")
    with bench.start_daemon(device="sim") as daemon, daemon.connect() as connection:
        connection.call("run", **job, args={"x": [1]})
        before = resident_bytes(daemon)
        reply = exchange(connection, line)
        assert result_of(reply)["outputs"]["y"][key] == encode(x[::-1])
        return {
            "there and back": median(sample(partial(exchange, connection, line), 0)),
            f"{MEMORY} at most": resident_bytes(daemon, "VmHWM") - before,
        }


def scale(bench: Bench) -> Iterator[Row]:
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    loads: list[tuple[str, int, Callable[[Bench, int], Costs]]] = [
        ("JSON connections", 100, socket_costs),
        ("libkjit clients", 100, ring_costs),
        ("cache entries", 5000, cache_costs),
        ("MB of numbers", 5, partial(message_costs, "data")),
        ("MB of base64", 5, partial(message_costs, "base64")),
    ]
    for load, usual, measure in loads:
        with bench.attempt(load):
            small, large = measure(bench, usual), measure(bench, 10 * usual)
            for what, cost in large.items():
                unit = "B" if what.startswith(MEMORY) else "s"
                note = f"{cost / small[what]:.1f} × {format_value(small[what], unit)} for {usual:,}"
                work, target = f"{10 * usual:,} {load}: {what}", Below(10 * small[what])
                yield Row(work, [cost], targets=[target], note=note, unit=unit)
