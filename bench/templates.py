"""The templates on buffers, beside CuPy, PyTorch, CUB and cuBLAS on the same memory.

Each time is of one call from Python, its arguments ready, and the wait for its result. KJIT_BENCH_TYPES=u8,f32 narrows the sweep.
"""

import ctypes
import importlib
import math
import os
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from report import BUILD, HERE, ON_GPU, Bench, Faster, NearFloor, Row, median, sample

ELEMENTS = {
    "i8": "signed char",
    "i16": "short",
    "i32": "int",
    "i64": "long long",
    "u8": "unsigned char",
    "u16": "unsigned short",
    "u32": "unsigned",
    "u64": "unsigned long long",
    "f16": "__half",
    "bf16": "__nv_bfloat16",
    "f32": "float",
    "f64": "double",
}
TOLERANCES = {"bf16": 1e-2, "f16": 1e-3, "f32": 1e-4, "f64": 1e-10}  # of the whole, in norm
PEERS_TOLERANCE = 2e-2  # some sum in half precision, or put an edge in the next bin
BLAS = {"f32": "S", "f64": "D"}
NVCC = shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")
FILL = """__global__ void fill(T* x, long long n, unsigned seed, float low, float span) {
    long long i = blockIdx.x * 256LL + threadIdx.x;
    unsigned long long bits = (i + 1 + 0x51ed270b4dULL * seed) * 0x9e3779b97f4a7c15ULL;
    bits = (bits ^ bits >> 31) * 0xbf58476d1ce4e5b9ULL;
    bits = (bits ^ bits >> 29) * 0x94d049bb133111ebULL;
    if (i < n) x[i] = T(low + span * (bits >> 40) / 16777216);
}"""

Shape = tuple[int, ...]
Target = Faster | NearFloor


def is_float(kind: str) -> bool:
    return "f" in kind


def bytes_of(kind: str) -> int:
    return int(kind.lstrip("iubf")) // 8


def sum_kind(kind: str) -> str:
    return ("f64" if kind == "f64" else "f32") if is_float(kind) else f"{kind[0]}64"


def value_range(kind: str) -> tuple[int, int]:
    return (-1, 1) if is_float(kind) else (0, {"i8": 128, "u8": 256}.get(kind, 2**15))


def build_cub(kind: str) -> ctypes.CDLL:
    source, library = HERE / "templates_cub.cu", BUILD / f"bench/cub_{kind}.so"
    if not library.exists() or library.stat().st_mtime < source.stat().st_mtime:
        library.parent.mkdir(exist_ok=True)
        options = [
            "-O2",
            "-arch=native",
            "-shared",
            "-Xcompiler=-fPIC",
            f"-DELEMENT={ELEMENTS[kind]}",
        ]
        options += [f"-DBLAS={BLAS[kind]}", "-lcublas"] if kind in BLAS else []
        subprocess.run([str(NVCC), source, *options, "-o", library], check=True)
    return ctypes.CDLL(str(library))


@dataclass
class Work:
    """A template's call, what it must give, and peers that give the same as a list of arrays."""

    name: str
    job: Any
    args: dict[str, Any]
    outputs: list[Any]
    expect: Callable[[], list[Any]]
    exact: bool  # no rounding comes into it
    peers: dict[str, Callable[[], list[Any]]] = field(default_factory=dict)


class Contest:
    def __init__(self, bench: Bench, kinds: Sequence[str]) -> None:
        self.client = importlib.import_module("kjit").Client(bench.daemon.socket)
        self.torch: Any = bench.has_peer("torch") and importlib.import_module("torch")
        self.cupy: Any = self.torch and bench.has_peer("cupy") and importlib.import_module("cupy")
        self.xp: Any = self.torch or np  # what works out the right results
        self.cub: dict[str, ctypes.CDLL] = {}
        self.pools: dict[tuple[str, str], Any] = {}
        self.views: dict[int, tuple[Any, Any]] = {}
        self.offset = 0
        self.released = False  # some memory, since the last row
        self.seconds_per_byte: float | None = None
        self.inabilities: tuple[type[Exception], ...] = (RuntimeError, TypeError, ValueError)
        if not self.torch:
            return
        if self.cupy:
            self.inabilities += (importlib.import_module("cupy.cuda.compiler").CompileException,)
        self.ndimage: Any = self.cupy and importlib.import_module("cupyx.scipy.ndimage")
        if not NVCC:
            print("nvcc is not installed, so CUB and cuBLAS are left out.")
        else:
            with ThreadPoolExecutor(os.cpu_count()) as threads:
                self.cub = dict(zip(kinds, threads.map(build_cub, kinds), strict=True))
        self.workspace = self.torch.rand(2, 2**28, device="cuda")
        self.space = (ctypes.c_size_t * 2)(self.workspace.data_ptr(), self.workspace.nbytes)
        self.seconds_per_byte = self.time_copy(0.1)

    def time_copy(self, seconds: float) -> float:
        """In seconds for each byte read or written."""
        copy = self.waiting(self.torch, lambda: [self.workspace[0].copy_(self.workspace[1])])
        return median(sample(copy, seconds)) / int(self.workspace.nbytes)

    def settle(self) -> None:
        """Waits until a copy is as fast as at first, since releasing memory slows it a while."""
        self.released, deadline = False, time.monotonic() + 2
        while self.seconds_per_byte and time.monotonic() < deadline:
            if self.time_copy(0) < 1.03 * self.seconds_per_byte:
                return

    def array(self, name: str, kind: str, shape: Shape, fill: tuple[float, float]) -> Any:
        """A view, `offset` elements into a buffer that is kept, filled with low + span * random."""
        count = math.prod(shape) + self.offset
        pool, tensor = self.pools.get((name, kind), (None, None))
        if pool is None or pool.size < count:
            self.release_caches()
            pool = self.client.zeros(count + 16, kind)
            tensor = self.torch and self.torch.from_dlpack(pool)
            self.pools[name, kind] = pool, tensor
        filler = self.client.job(source=FILL, entry="fill", type=kind, block=256)
        filler(pool, count, ord(name[0]), *fill, threads=count)
        view = pool.view(shape, self.offset)
        self.views[id(view)] = view, self.torch and tensor[self.offset : count].view(shape)
        return view

    def release_caches(self) -> None:
        """The peers keep all the memory that they ever took."""
        self.released = True
        if self.torch:
            self.torch.cuda.empty_cache()
        if self.cupy:
            self.cupy.get_default_memory_pool().free_all_blocks()

    def input(self, name: str, kind: str, shape: Shape) -> Any:
        low, high = value_range(kind)
        return self.array(name, kind, shape, (low, high - low))

    def output(self, name: str, kind: str, shape: Shape) -> Any:
        return self.array(name, kind, shape, (77, 0))

    def tensor(self, view: Any) -> Any:
        return self.views[id(view)][1]

    def wide(self, array: Any) -> Any:
        """Any contestant's array, as f64 where the results are worked out."""
        if id(array) in self.views:
            array = self.tensor(array) if self.torch else array.read()
        return self.torch.from_dlpack(array).double() if self.torch else array.astype(np.float64)

    def waiting(self, library: Any, call: Callable[[], list[Any]]) -> Callable[[], list[Any]]:
        stream = (
            library.cuda.current_stream() if library is self.torch else library.cuda.Stream.null
        )
        wait = stream.synchronize
        return lambda: (call(), wait())[0]

    def work(
        self,
        name: str,
        template: str,
        args: dict[str, Any],
        outputs: dict[str, Any],
        expect: Callable[[], list[Any]],
        **settings: Any,
    ) -> Work:
        arrays = {**args, **outputs}
        for key, view in arrays.items():
            settings[key] = {"buffer": view.handle, "offset": view.offset, "shape": view.shape}
        job = self.client.template(template, args=settings)
        moves = template in ("reverse", "transpose") or settings.get("op") == "min"
        exact = moves or not any(is_float(view.type) for view in outputs.values())
        return Work(name, job, arrays, list(outputs.values()), expect, exact)

    def add_peers(
        self, work: Work, torch: Callable[..., list[Any]], cupy: Callable[..., list[Any]]
    ) -> Work:
        """Each is called with the work's arrays, as its own library's."""
        if self.torch:
            tensors = [self.tensor(view) for view in work.args.values()]
            work.peers["PyTorch"] = self.waiting(self.torch, partial(torch, *tensors))
            if self.cupy and tensors[0].dtype != self.torch.bfloat16:
                arrays = map(self.cupy.from_dlpack, tensors)
                work.peers["CuPy"] = self.waiting(self.cupy, partial(cupy, *arrays))
        return work

    def add_native(
        self, work: Work, kind: str, function: str, *sizes: int, into: Any = None
    ) -> Work:
        """It writes to the work's output, or `into` a tensor whose start is the result."""
        if call := getattr(self.cub.get(kind), function, None):
            tensors = [self.tensor(view) for view in work.args.values()]
            if into is not None:
                tensors[-1] = into
            args = [self.space, *(ctypes.c_void_p(tensor.data_ptr()) for tensor in tensors), *sizes]
            name = "cuBLAS" if function in ("dot", "transpose") else "CUB"
            work.peers[name] = lambda: [] if call(*args) else tensors[-1:]
        return work

    def agrees(self, results: list[Any], expected: list[Any], tolerance: float) -> bool:
        def close(result: Any, right: Any) -> bool:
            error = self.wide(result).reshape(right.shape) - right
            if not tolerance:  # the reference is an f64, in which the largest integers round
                return bool((abs(error) <= 1e-14 * abs(right)).all())
            return bool((error**2).sum() <= tolerance**2 * (right**2).sum())

        return bool(results) and all(map(close, results, expected))

    def measure(self, work: Work, targets: Sequence[Target], seconds: float) -> Row:
        first = next(iter(work.args.values()))
        name = f"{work.name}, {first.type}, {' × '.join(map(str, first.shape))}"
        expected = work.expect()
        work.job()
        tolerance = 0 if work.exact else TOLERANCES[work.outputs[0].type]
        assert self.agrees(work.outputs, expected, tolerance), f"wrong result for {name}"
        moved = sum(view.size * bytes_of(view.type) for view in work.args.values())
        floor = self.seconds_per_byte and moved * self.seconds_per_byte
        if self.released:
            self.settle()
        row = Row(
            name + " at an odd offset" * self.offset, sample(work.job, seconds), floor, {}, targets
        )
        assert self.agrees(work.outputs, expected, tolerance), f"wrong later result for {name}"
        unable = []
        for peer, call in work.peers.items():
            for output in work.outputs:
                self.tensor(output).view(-1).view(self.torch.uint8).fill_(77)
            try:
                able = self.agrees(call(), expected, PEERS_TOLERANCE)
            except self.torch.OutOfMemoryError:
                raise
            except self.inabilities:  # as for a type that it lacks
                able = False
            if able:
                row.peers[peer] = median(sample(call, seconds))
            else:
                unable.append(peer)
        row.note = f"no right result from {', '.join(unable)}" if unable else ""
        self.views.clear()
        if moved > 2**31:
            self.release_caches()
        return row

    def reverse(self, kind: str, shape: Shape) -> Work:
        x, y = self.input("x", kind, shape), self.output("y", kind, shape)
        work = self.work(
            "reverse", "reverse", {"x": x}, {"y": y}, lambda: [self.xp.flip(self.wide(x), (0,))]
        )
        return self.add_peers(work, lambda x, _: [x.flip(0)], lambda x, _: [x[::-1].copy()])

    def dot(self, kind: str, shape: Shape) -> Work:
        a, b = self.input("x", kind, shape), self.input("b", kind, shape)
        result = self.output("r", sum_kind(kind), ())
        work = self.work(
            "dot",
            "dot",
            {"a": a, "b": b},
            {"result": result},
            lambda: [(self.wide(a) * self.wide(b)).sum()],
        )
        if is_float(kind):
            self.add_peers(work, lambda a, b, _: [a.dot(b)], lambda a, b, _: [a.dot(b)])
        else:
            self.add_peers(
                work,
                lambda a, b, _: [(a.long() * b).sum()],
                lambda a, b, r: [a.astype(r.dtype, copy=False).dot(b)],
            )
        return self.add_native(work, kind, "dot", *shape)

    def sum(self, kind: str, shape: Shape) -> Work:
        x, result = self.input("x", kind, shape), self.output("r", sum_kind(kind), ())
        work = self.work(
            "sum", "reduce", {"x": x}, {"result": result}, lambda: [self.wide(x).sum()], op="sum"
        )
        self.add_peers(work, lambda x, _: [x.sum()], lambda x, r: [x.sum(dtype=r.dtype)])
        return self.add_native(work, kind, "sum", *shape)

    def argmin(self, kind: str, shape: Shape) -> Work:
        x, result = self.input("x", kind, shape), self.output("r", "i64", ())
        work = self.work(
            "argmin",
            "reduce",
            {"x": x},
            {"result": result},
            lambda: [self.wide(x).argmin()],
            op="argmin",
        )
        self.add_peers(work, lambda x, _: [x.argmin()], lambda x, _: [x.argmin()])
        return self.add_native(work, kind, "argmin", *shape)

    def minima(self, kind: str, shape: Shape, axis: int | str) -> Work:
        """For "both", the peers are spared the least element of all, which kjit also finds."""
        x = self.input("x", kind, shape)
        axes = {"result": axis} if isinstance(axis, int) else {"rows": 1, "cols": 0}
        outputs = {
            name: self.output(name, kind, (shape[1 - along],)) for name, along in axes.items()
        }
        if axis == "both":
            outputs["result"] = self.output("r", kind, ())

        def expect() -> list[Any]:
            return [
                *(self.xp.amin(self.wide(x), along) for along in axes.values()),
                self.wide(x).min(),
            ]

        name = "min of " + {0: "columns", 1: "rows", "both": "rows and columns"}[axis]
        work = self.work(name, "reduce", {"x": x}, outputs, expect, op="min", axis=axis)
        return self.add_peers(
            work,
            lambda x, *_: [x.amin(along) for along in axes.values()],
            lambda x, *_: [x.min(along) for along in axes.values()],
        )

    def scan(self, kind: str, shape: Shape) -> Work:
        x, y = self.input("x", kind, shape), self.output("y", sum_kind(kind), shape)
        work = self.work("scan", "scan", {"x": x}, {"y": y}, lambda: [self.wide(x).cumsum(0)])
        self.add_peers(
            work,
            lambda x, y: [x.cumsum(0, dtype=y.dtype if is_float(kind) else None)],
            lambda x, y: [x.cumsum(dtype=y.dtype)],
        )
        return self.add_native(work, kind, "scan", *shape)

    def histogram(self, kind: str, shape: Shape, bins: int, skewed: bool = False) -> Work:
        low, high = value_range(kind)
        x = (
            self.array("x", kind, shape, (high * 0.3, 0))
            if skewed
            else self.input("x", kind, shape)
        )
        counts = self.output("counts", "i64", (bins,))

        def expect() -> list[Any]:
            places = self.xp.floor(self.wide(x) * (bins / (high - low))) - low * bins // (
                high - low
            )
            places = self.xp.asarray(places.clip(0, bins - 1), dtype=self.xp.int64)
            return [self.wide(self.xp.bincount(places, minlength=bins))]

        name = f"histogram, {bins} bins" + ", all in one" * skewed
        work = self.work(
            name, "histogram", {"x": x}, {"counts": counts}, expect, bins=bins, range=[low, high]
        )
        self.add_peers(
            work,
            lambda x, _: [
                x.bincount(minlength=bins) if high - low == bins else x.histc(bins, low, high)
            ],
            lambda x, _: [self.cupy.histogram(x, bins, (low, high))[0]],
        )
        narrow = self.torch and self.torch.zeros(bins, dtype=self.torch.int32, device="cuda")
        return self.add_native(work, kind, "histogram", *shape, bins, low, high, into=narrow)

    def transpose(self, kind: str, shape: Shape) -> Work:
        x, y = self.input("x", kind, shape), self.output("y", kind, shape[::-1])
        work = self.work("transpose", "transpose", {"x": x}, {"y": y}, lambda: [self.wide(x).T])
        self.add_peers(work, lambda x, y: [y.copy_(x.T)], lambda x, _: [x.T.copy()])
        return self.add_native(work, kind, "transpose", *shape)

    def conv2d(self, kind: str, shape: Shape, side: int) -> Work:
        real = kind if is_float(kind) else "f32"
        x, taps = self.input("x", kind, shape), self.input("taps", real, (side, side))
        y = self.output("y", real, shape)

        def expect() -> list[Any]:
            image, (height, width), half = self.wide(x), shape, side // 2
            sums = self.xp.zeros(
                (height + 2 * half, width + 2 * half), dtype=image.dtype, device=image.device
            )
            for i, row in enumerate(self.wide(taps).tolist()[::-1]):
                for j, tap in enumerate(row[::-1]):
                    sums[i : i + height, j : j + width] += tap * image
            return [sums[half : half + height, half : half + width]]

        work = self.work(
            f"conv2d {side} × {side}", "conv2d", {"x": x, "filter": taps}, {"y": y}, expect
        )
        return self.add_peers(
            work,
            lambda x, taps, y: [
                self.torch.conv2d(x.to(y.dtype)[None], taps[None, None], padding=side // 2)
            ],
            lambda x, taps, y: [self.ndimage.correlate(x, taps, y, "constant")],
        )


def templates(bench: Bench) -> Iterator[Row]:
    contest = Contest(bench, ["f32", "u8", "i32", "i64"])
    side = 16384 if ON_GPU else 128
    line, half, square = (side**2,), (side**2 // 2,), (side, side)
    at_memory_speed: list[Target] = [NearFloor(1 / 0.93), Faster(1 / 1.03)]
    cases: list[tuple[Callable[[], Work], list[Target]]] = [
        (partial(contest.reverse, "f32", line), at_memory_speed),
        (partial(contest.dot, "f32", line), [NearFloor(1 / 0.95), Faster(1 / 1.03)]),
        (partial(contest.sum, "f32", line), [NearFloor(1 / 0.95), Faster(1 / 1.03)]),
        (partial(contest.argmin, "f32", line), at_memory_speed),
        (partial(contest.transpose, "f32", square), at_memory_speed),
        (partial(contest.dot, "i64", half), [Faster(1.9)]),
        (partial(contest.minima, "f32", square, "both"), [Faster(1.9)]),
        (partial(contest.minima, "f32", (768, 1024), "both"), [Faster(1.9)]),
        (partial(contest.scan, "f32", line), [Faster(1 / 1.1, "CUB")]),
        (partial(contest.scan, "i32", line), [Faster(1, "CUB")]),
        (partial(contest.scan, "i64", half), [Faster(1, "CUB")]),
        (partial(contest.histogram, "u8", line, 256), [Faster(1.2, "CUB")]),
        (partial(contest.histogram, "f32", line, 1024), [Faster(2.5)]),
        (partial(contest.histogram, "f32", line, 32768), [Faster(10, "CUB")]),
        (partial(contest.conv2d, "f32", (side // 2, side // 2), 5), [Faster(4)]),
    ]
    with contest.client:
        for make, targets in cases:
            yield contest.measure(make(), targets, 0.05)


def sweep_of(contest: Contest, kind: str) -> Iterator[Work]:
    lengths = [1000, 1_000_003, 2**24 + 1, 2**30 // max(bytes_of(kind), 4) - 1]
    lengths += [2**30] * (kind in ("u8", "f32"))
    matrices = [
        (1000, 1000),
        (8192, 8192),
        (8191, 8209),
        (2**22, 3),
        (3, 2**22),
        (2**19, 67),
        (67, 2**19),
    ]
    if not ON_GPU:
        lengths, matrices = [1000, 10007], [(50, 67), (1000, 3)]
    bins = min(value_range(kind)[1], 256) if not is_float(kind) else 256
    for contest.offset, n in [*((0, n) for n in lengths[::-1]), (1, lengths[:4][-1])]:
        for make in contest.reverse, contest.dot, contest.sum, contest.argmin, contest.scan:
            yield make(kind, (n,))
        yield contest.histogram(kind, (n,), bins)
    for contest.offset, shape in [(1, matrices[1]), *((0, shape) for shape in matrices)]:
        for axis in 0, 1, "both":
            yield contest.minima(kind, shape, axis)
        yield contest.transpose(kind, shape)
        yield contest.conv2d(kind, shape, 3)
    yield contest.histogram(kind, (lengths[:4][-1],), bins, skewed=True)
    for side in 5, 9, 15:
        yield contest.conv2d(kind, (2048, 2048) if ON_GPU else matrices[0], side)


def sweep(bench: Bench) -> Iterator[Row]:
    every = ",".join(ELEMENTS) if bench.has_peer("torch") else "u8,f32"
    kinds = os.environ.get("KJIT_BENCH_TYPES", every).split(",")
    contest = Contest(bench, kinds)
    with contest.client:
        for kind in kinds:
            for work in sweep_of(contest, kind):
                yield contest.measure(work, [Faster(1 / 1.1)], 0.003)
            contest.pools.clear()
