"""The contestant for CuPy and cuda.core. report.py's Contestant describes its commands.

Each peer has its fastest form: arrays are allocated beforehand, and passed as plain addresses."""

import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any

import cupy
import numpy as np

COUNTERS = 64
FIRST_STAGE = 10
JOBS_IN_FLIGHT = 3
ONE_BLOCK = (1,), (COUNTERS,)
STREAM = cupy.cuda.Stream(non_blocking=True)

# One run, and the check of what that many runs have left.
Workload = tuple[Callable[[], None], Callable[[int], None]]


@cache
def module_of(file: str) -> cupy.RawModule:
    return cupy.RawModule(code=Path(file).read_text())


def new_counters() -> cupy.ndarray:
    x = cupy.asarray(np.arange(COUNTERS, dtype=np.uint32))
    STREAM.synchronize()
    return x


def expect_counters(x: cupy.ndarray, factor: int, added: int) -> None:
    assert x.get().tolist() == [(factor * i + added) % 2**32 for i in range(COUNTERS)]


def cupy_launch(size: int, count: int) -> Workload:
    x, add, wait = new_counters(), module_of("basic.cu").get_function("add"), STREAM.synchronize
    (grid, block), args, launches = ONE_BLOCK, (x.data.ptr, 1), range(count)

    def run() -> None:
        for _ in launches:
            add(grid, block, args)
        wait()

    return run, lambda runs: expect_counters(x, 1, runs * count)


def core_launch(size: int, count: int) -> Workload:
    from cuda.core import Device, LaunchConfig, ObjectCode, launch

    device = Device()
    device.set_current()
    stream, config = device.create_stream(), LaunchConfig(grid=1, block=COUNTERS)
    code, x = ObjectCode.from_cubin(Path("basic.cubin").read_bytes()), new_counters()
    add, address, wait, launches = code.get_kernel("add"), x.data.ptr, stream.sync, range(count)

    def run() -> None:
        for _ in launches:
            launch(stream, config, add, address, 1)
        wait()

    # Some releases unload a kernel with its ObjectCode, so the check keeps that alive.
    return run, lambda runs, _=code: expect_counters(x, 1, runs * count)


def frame(size: int, count: int) -> Workload:
    numbers = range(FIRST_STAGE, FIRST_STAGE + size)
    stages = [module_of("frame.cu").get_function(f"stage{n}") for n in numbers]
    x, frames = new_counters(), iter(range(2**31))
    (grid, block), address = ONE_BLOCK, x.data.ptr

    def run() -> None:
        for k, stage in enumerate(stages, next(frames)):
            stage(grid, block, (address, k))
        STREAM.synchronize()

    def check(runs: int) -> None:
        factor, added = 1, 0
        for first in range(runs):
            for k, n in enumerate(numbers, first):
                factor, added = factor * (2 * n + 1) % 2**32, (added * (2 * n + 1) + k) % 2**32
        expect_counters(x, factor, added)

    return run, check


def new_kernels(file: str, options: tuple[str, ...], size: int, count: int) -> Workload:
    source, x, salts = Path(file).read_text(), new_counters(), list[int]()
    first_salt, threads = time.time_ns() % 2**31, ThreadPoolExecutor(16)

    def build(salt: int) -> cupy.RawKernel:
        text = f"{source}__device__ unsigned salt() {{ return {salt}u; }}\n"
        kernel = cupy.RawKernel(text, "salted", options)
        kernel.compile()
        return kernel

    def run() -> None:
        batch = [first_salt + len(salts) + i for i in range(count)]
        kernels = list((threads.map if count > 1 else map)(build, batch))
        for kernel in kernels:
            kernel(*ONE_BLOCK, (x.data.ptr,))
        STREAM.synchronize()
        salts.extend(batch)

    return run, lambda runs: expect_counters(x, 1, sum(salts))


def host_array(size: int, pinned: bool) -> np.ndarray:
    if not pinned:
        return np.full(size, np.nan, np.float32)
    return np.frombuffer(cupy.cuda.alloc_pinned_memory(4 * size), np.float32, size)


def affine(pinned: bool, stream_count: int, size: int, count: int) -> Workload:
    kernel, block = module_of("basic.cu").get_function("affine"), (min(size, 256),)
    grid, x = (size // block[0],), host_array(size, pinned)
    np.random.default_rng().random(dtype=np.float32, out=x)
    lanes: list[Any] = []
    for _ in range(stream_count):
        source, target = cupy.empty(size, np.float32), cupy.empty(size, np.float32)
        lanes.append((source, target, (source.data.ptr, target.data.ptr), host_array(size, pinned)))
    streams = [cupy.cuda.Stream(non_blocking=True) for _ in lanes]
    jobs = [lanes[job % stream_count] for job in range(count)]

    def run_in_turn() -> None:
        for source, target, args, y in jobs:
            source.set(x)
            kernel(grid, block, args)
            target.get(out=y)

    def run_overlapped() -> None:
        for job, (source, target, args, y) in enumerate(jobs):
            with streams[job % stream_count]:
                source.set(x)
                kernel(grid, block, args)
                target.get(out=y, blocking=False)
        cupy.cuda.runtime.deviceSynchronize()

    def check(runs: int) -> None:
        expected = 2 * x + 1
        for *_, y in lanes:
            assert np.array_equal(y, expected)
            y.fill(np.nan)

    return run_overlapped if stream_count > 1 else run_in_turn, check


def allocating(size: int, count: int) -> Workload:
    """The round trip as it is usually written, with new arrays each time."""
    kernel = module_of("basic.cu").get_function("affine")
    x = y = np.random.default_rng().random(size, np.float32)

    def run() -> None:
        nonlocal y
        target = cupy.empty(size, np.float32)
        kernel((1,), (size,), (cupy.asarray(x), target))
        y = target.get()

    return run, lambda runs: np.testing.assert_array_equal(y, 2 * x + 1)


WORKLOADS: dict[str, Callable[[int, int], Workload]] = {
    "launch": cupy_launch,
    "core_launch": core_launch,
    "frame": frame,
    "new_plain": partial(new_kernels, "new_plain.cu", ()),
    "new_cub": partial(new_kernels, "new_cub.cu", ()),
    "new_cub_pch": partial(new_kernels, "new_cub.cu", ("--pch",)),
    "ordinary": partial(affine, False, 1),
    "allocating": allocating,
    "pinned": partial(affine, True, 1),
    "overlapped": partial(affine, True, JOBS_IN_FLIGHT),
}


def take_samples(run: Callable[[], None], duration: int, pause: int) -> list[int]:
    clock = time.monotonic_ns
    began = ended = clock()
    samples: list[int] = []
    while not samples or ended - began < duration:
        if pause:
            time.sleep(pause / 1e9)
        start = clock()
        run()
        ended = clock()
        samples.append(ended - start)
    return [began, ended, *samples]


def serve() -> None:
    for line in sys.stdin:
        command, first, second = line.split()
        if command != "time":
            (run, check), runs, reply = WORKLOADS[command](int(first), int(second)), 0, []
        else:
            reply = take_samples(run, int(first), int(second))
            runs += len(reply) - 2
            check(runs)
        print(*reply, flush=True)


if __name__ == "__main__":
    with STREAM:
        serve()
