"""The contestant for CuPy and cuda.core. report.py's Contestant describes its commands.

Unless a workload says otherwise, arrays are allocated beforehand, and passed as plain addresses."""

import ctypes
import signal
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import cupy
import numpy as np

COMPILERS = 16
COUNTERS = 64
FIRST_STAGE = 10
JOBS_IN_FLIGHT = 3
ONE_BLOCK = (1,), (COUNTERS,)
PR_SET_PDEATHSIG = 1

# One run, and the check of what that many runs have left.
Workload = tuple[Callable[[], None], Callable[[int], None]]
Builder = Callable[[list[int]], list[Any]]  # a new kernel for each salt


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


def captured(size: int, count: int) -> Workload:
    x, add = new_counters(), module_of("basic.cu").get_function("add")
    STREAM.begin_capture()
    for _ in range(count):
        add(*ONE_BLOCK, (x.data.ptr, 1))
    graph = STREAM.end_capture()

    def run() -> None:
        graph.launch(STREAM)
        STREAM.synchronize()

    return run, lambda runs: expect_counters(x, 1, runs * count)


@cache  # some releases unload a kernel with its ObjectCode
def open_core(file: str) -> tuple[Any, Any, Any, Any]:
    from cuda.core import Device, LaunchConfig, ObjectCode, launch

    device = Device()
    device.set_current()
    stream, config = device.create_stream(), LaunchConfig(grid=1, block=COUNTERS)
    return launch, stream, config, ObjectCode.from_cubin(Path(file).read_bytes())


def core_launch(size: int, count: int) -> Workload:
    (launch, stream, config, code), x = open_core("basic.cubin"), new_counters()
    add, address, wait, launches = code.get_kernel("add"), x.data.ptr, stream.sync, range(count)

    def run() -> None:
        for _ in launches:
            launch(stream, config, add, address, 1)
        wait()

    return run, lambda runs: expect_counters(x, 1, runs * count)


def expect_frames(x: cupy.ndarray, numbers: range, runs: int) -> None:
    factor, added = 1, 0
    for first in range(runs):
        for k, n in enumerate(numbers, first):
            factor, added = factor * (2 * n + 1) % 2**32, (added * (2 * n + 1) + k) % 2**32
    expect_counters(x, factor, added)


def frame(size: int, count: int) -> Workload:
    numbers = range(FIRST_STAGE, FIRST_STAGE + size)
    stages = [module_of("frame.cu").get_function(f"stage{n}") for n in numbers]
    x, frames = new_counters(), iter(range(2**31))
    (grid, block), address = ONE_BLOCK, x.data.ptr

    def run() -> None:
        for k, stage in enumerate(stages, next(frames)):
            stage(grid, block, (address, k))
        STREAM.synchronize()

    return run, partial(expect_frames, x, numbers)


def core_frame(size: int, count: int) -> Workload:
    (launch, stream, config, code), x = open_core("frame.cubin"), new_counters()
    numbers, address, frames = (
        range(FIRST_STAGE, FIRST_STAGE + size),
        x.data.ptr,
        iter(range(2**31)),
    )
    stages = [code.get_kernel(f"stage{n}") for n in numbers]

    def run() -> None:
        for k, stage in enumerate(stages, next(frames)):
            launch(stream, config, stage, address, k)
        stream.sync()

    return run, partial(expect_frames, x, numbers)


def salted(file: str, salt: int) -> str:
    return f"{Path(file).read_text()}__device__ unsigned salt() {{ return {salt}u; }}\n"


def build(file: str, options: tuple[str, ...], salt: int) -> cupy.RawKernel:
    kernel = cupy.RawKernel(salted(file, salt), "salted", options)
    kernel.compile()
    return kernel


def on_threads(file: str, *options: str) -> Builder:
    threads, one = ThreadPoolExecutor(COMPILERS), partial(build, file, options)
    return lambda salts: list(threads.map(one, salts)) if len(salts) > 1 else [one(*salts)]


def cubin_of(file: str, arch: str, salt: int) -> bytes:
    return bytes(cupy.cuda.compiler.compile_using_nvrtc(salted(file, salt), arch=arch)[0])


def on_processes(file: str) -> Builder:
    """What a user could build by hand: a pool that is kept warm, and sends back cubins."""
    processes = ProcessPoolExecutor(COMPILERS, get_context("spawn"), end_with_parent)
    compile_one = partial(cubin_of, file, cupy.cuda.Device().compute_capability)

    def load(cubin: bytes) -> Any:
        module = cupy.cuda.function.Module()
        module.load(cubin)
        return module.get_function("salted")

    for _ in range(3):
        list(processes.map(compile_one, range(4 * COMPILERS)))
    return lambda salts: list(map(load, processes.map(compile_one, salts)))


def end_with_parent() -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def new_kernels(start: Callable[[], Builder], size: int, count: int) -> Workload:
    x, salts, first_salt, build_all = new_counters(), list[int](), time.time_ns() % 2**31, start()

    def run() -> None:
        batch = [first_salt + len(salts) + i for i in range(count)]
        kernels = build_all(batch)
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
    "core_frame": core_frame,
    "captured": captured,
    "new_plain": partial(new_kernels, partial(on_threads, "new_plain.cu")),
    "new_pooled": partial(new_kernels, partial(on_processes, "new_plain.cu")),
    "new_cub": partial(new_kernels, partial(on_threads, "new_cub.cu")),
    "new_cub_pch": partial(new_kernels, partial(on_threads, "new_cub.cu", "--pch")),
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
    STREAM = cupy.cuda.Stream(non_blocking=True)  # here, so that compilers make no context
    with STREAM:
        serve()
