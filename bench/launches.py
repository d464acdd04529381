"""Sections on the cost of a job: alone, in bulk, among other clients and on few cores."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from report import ON_GPU, Bench, Contestant, Faster, NearFloor, Row, format_value, median

SMALL_ELEMENTS = 64
CLIENTS = 8
ROUND_TRIPPERS = {"CuPy": "ordinary", "CuPy with new arrays": "allocating"}


def latency(bench: Bench) -> Iterator[Row]:
    launchers = {"cuda.core": "core_launch", "CuPy": "launch"}
    floors = {
        "polling": bench.floor("launch"),
        "cuStreamSynchronize": bench.floor("launch_synchronized"),
    }
    floor, peers = min(filter(None, floors.values()), default=None), bench.peers(launchers)
    note = "; ".join(f"floor by {way} {format_value(cost)}" for way, cost in floors.items() if cost)
    targets = Faster(1, "cuda.core"), NearFloor(1.15)
    yield Row("one launch and wait", bench.kjit("launch"), floor, peers, targets, note)
    yield Row("one launch and wait, unprepared", bench.kjit("unprepared"), floor, peers)

    size = SMALL_ELEMENTS
    floor, peers = bench.floor("round_trip", size=size), bench.peers(ROUND_TRIPPERS, size=size)
    yield Row(
        "256 B in and out", bench.kjit("round_trip", size=size), floor, peers, [Faster(3, "CuPy")]
    )
    samples = bench.kjit("json", size=size)
    yield Row("256 B in and out, as a JSON line", samples, floor, peers, [Faster(1)])

    count = 10_000 if ON_GPU else 100
    peers = bench.peers(launchers, count=count)
    for way, workload, times in ("back to back", "burst", 1), ("by repeat", "repeat", 3):
        samples = bench.kjit(workload, count=count, seconds=1 / times)
        floor = bench.floor(workload, count=count)
        if workload == "repeat":
            peers = peers | bench.peers({"CuPy with a captured graph": "captured"}, count=count)
        work = f"{count:,} launches {way}, each"
        yield Row(work, samples, floor, peers, [Faster(times, "cuda.core")])

    size = 30 if ON_GPU else 3
    yield Row(
        f"a frame of {size} kernels, arguments changing",
        bench.kjit("frame", size=size),
        bench.floor("frame", size=size),
        bench.peers({"CuPy": "frame", "cuda.core": "core_frame"}, size=size),
        [Faster(3.5, "CuPy")],
    )


def bulk(bench: Bench) -> Iterator[Row]:
    """A sample is a stream of jobs, from the first upload to the last download."""
    mebibytes = 256 if ON_GPU else 1
    terms = {"size": mebibytes * 2**18, "count": 12, "seconds": 0.25}
    work, floor = f"{mebibytes} MiB in and out", bench.floor("stream_pinned", **terms)
    peers = bench.peers({"CuPy": "pinned", "CuPy on 3 streams": "overlapped"}, **terms)
    samples = bench.kjit("stream_pinned", **terms)
    copies = bench.floor("copies", **terms | {"count": 4, "seconds": 0.1})
    note = f"the copies alone {format_value(copies)}" if copies else ""
    yield Row(f"{work}, pinned memory", samples, floor, peers, [Faster(1.6, "CuPy")], note)
    # Its jobs cannot overlap, so a short stream costs CuPy the same for each.
    peers = bench.peers({"CuPy": "ordinary"}, **terms | {"count": 2})
    samples = bench.kjit("stream_ordinary", **terms)
    yield Row(f"{work}, ordinary memory", samples, floor, peers, [Faster(2)])


def crowd(start: Callable[[], Contestant]) -> tuple[float, list[float]]:
    """The time per job of all the clients together, and each job's own wait."""
    with ExitStack() as stack:
        members = [stack.enter_context(start()) for _ in range(CLIENTS)]
        for member in members:
            member.set_up("launch")
        for seconds in 0.1, 0.5:
            for member in members:
                member.start(seconds)
            timings = [member.finish() for member in members]
    waits = [wait for timing in timings for wait in timing.samples]
    elapsed = max(timing.ended for timing in timings) - min(timing.began for timing in timings)
    return elapsed / len(waits), waits


def clients(bench: Bench) -> Iterator[Row]:
    peers = {}
    if bench.has_peer("cupy"):
        with bench.attempt("a crowd of CuPy processes"):
            peers["CuPy"], _ = crowd(bench.start_peer)
    each, waits = crowd(bench.start_client)
    floor = bench.floor("streams", count=100 * CLIENTS)
    note = f"{1 / each:,.0f} jobs/s"
    yield Row(f"{CLIENTS} client processes, time per job", [each], floor, peers, [Faster(25)], note)
    yield Row(f"{CLIENTS} client processes, a job's wait", waits)


@contextmanager
def on_two_cores() -> Iterator[None]:
    """Confines the processes that start meanwhile, to threads that share no core if it can."""
    allowed = sorted(os.sched_getaffinity(0))
    siblings = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    apart = list({Path(siblings.format(cpu)).read_text(): cpu for cpu in allowed}.values())
    os.sched_setaffinity(0, (apart if len(apart) > 1 else allowed)[-2:])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def cores(bench: Bench) -> Iterator[Row]:
    def launch(**env: str) -> list[float]:
        with (
            on_two_cores(),
            bench.start_daemon(env=env) as daemon,
            bench.start_client(daemon, "client", **env) as client,
        ):
            return list(client.measure("launch", seconds=0.3))

    sleeping, polling = launch(KJIT_SPIN="0"), launch()
    yield Row("launch and wait on two cores, KJIT_SPIN=0", sleeping)
    peers = {"KJIT_SPIN=0": median(sleeping)}
    yield Row("launch and wait on two cores", polling, peers=peers, targets=[Faster(1)])
