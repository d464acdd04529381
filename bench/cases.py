"""The jobs and calls that interfaces.py times, on inputs that nothing was tuned to."""

import importlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from report import AFFINE, AFFINE_JOB

Arrays = dict[str, np.ndarray]

PLAIN = "#define OFFSET 3\n"
SHIFT = """__global__ void shift(const float *x, float *y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = x[i] + OFFSET;
}"""


@dataclass
class Case:
    """A job whose vars are `arrays`; or with no job, a write and a read of a buffer."""

    name: str
    job: dict[str, Any]
    arrays: Arrays
    compute: Callable[..., Any]  # given NumPy or CuPy, and the arrays by name
    has_peer: bool = True


@dataclass
class Call:
    method: str
    params: dict[str, Any] = field(default_factory=dict)
    gives: str | None = None  # a member of the result
    commands: tuple[str, ...] = ()  # for `kjit`, with the job in job.json
    undo: str | None = None  # takes the member that `method` gives


def correlate(xp: Any, x: Any, filter: Any) -> Any:
    if xp is not np:
        return importlib.import_module("cupyx.scipy.ndimage").correlate(x, filter, mode="constant")
    padded = np.pad(x, [(side // 2, side // 2) for side in filter.shape])
    windows = np.lib.stride_tricks.sliding_window_view(padded, x.shape)
    return sum(filter[tap] * windows[tap] for tap in np.ndindex(filter.shape))


def template_cases(x: np.ndarray, taps: np.ndarray) -> Iterator[Case]:
    def case(name: str, compute: Callable[..., Any], arrays: Arrays, **args: Any) -> Case:
        args |= {key: {"var": key} for key in arrays}
        return Case(name, {"template": name, "type": "f32", "args": args}, arrays, compute)

    yield case("reverse", lambda xp, x: xp.flip(x).copy(), {"x": x})
    yield case("dot", lambda xp, a, b: xp.dot(a.ravel(), b.ravel()), {"a": x, "b": x})
    yield case("reduce", lambda xp, x: x.max(axis=0), {"x": x}, op="max", axis=0)
    yield case("scan", lambda xp, x: xp.cumsum(x), {"x": x})
    counts = {"bins": 128, "range": [0, 1]}
    yield case("histogram", lambda xp, x: xp.histogram(x, 128, (0, 1))[0], {"x": x}, **counts)
    yield case("transpose", lambda xp, x: x.T.copy(), {"x": x})
    yield case("conv2d", correlate, {"x": x, "filter": taps})
    yield Case("buffer.write and buffer.read", {}, {"x": x}, lambda xp, x: x)


def shift_case(name: str, x: np.ndarray, preamble: str, **keys: Any) -> Case:
    """A user's kernel, after a preamble that defines OFFSET as 3."""
    args = [{"var": "x"}, {"shape": x.shape, "out": "y"}, x.size]
    job = {"source": preamble + SHIFT, "entry": "shift", "threads": x.size, "block": 192}
    plain = preamble == PLAIN  # CuPy's sum would do none of a long source's work
    return Case(name, {**job, "args": args, **keys}, {"x": x}, lambda xp, x: x + 3, plain)


def source_cases(x: np.ndarray, folder: Path) -> Iterator[Case]:
    functions = [f"inline __device__ int f{i}(int x) {{ return x + {i}; }}\n" for i in range(5000)]
    yield shift_case("a source of 270 kB", x, "".join(functions) + "#define OFFSET f3(0)\n")
    headers = {f"h{i}.cuh": "".join(functions[10 * i : 10 * i + 10]) for i in range(200)}
    preamble = "".join(f'#include "{name}"\n' for name in headers) + "#define OFFSET f3(0)\n"
    yield shift_case("200 inline headers", x, preamble, headers=headers)
    folder.mkdir(exist_ok=True)
    for name, text in headers.items():
        (folder / name).write_text(text)
    yield shift_case("200 header files", x, preamble, include_dirs=[str(folder)])


def job_cases(large_shape: tuple[int, int], folder: Path) -> Iterator[Case]:
    random = np.random.default_rng()
    small, large, taps = (random.random(s, np.float32) for s in [(7, 11), large_shape, (3, 7)])
    for x in small, large:
        for case in *template_cases(x, taps), shift_case("a kernel", x, PLAIN):
            case.name += f", {x.shape[0]} × {x.shape[1]}"
            yield case
    yield from source_cases(small, folder)


CALLS = [
    Call("info", {}, "version", ("info",)),
    Call("wait", {}, "ready", ("wait",)),
    Call("templates", {}, "templates", ("templates",)),
    Call("stats", {}, "jobs", ("stats",)),
    Call("sync"),
    Call("compile", AFFINE | {"emit": ["ptx", "cubin"]}, "kernel", ("compile job.json",)),
    Call("inspect", AFFINE_JOB, "occupancy", ("inspect job.json",)),
    Call("warm", {"kernels": [AFFINE]}, "cached", ("warm job.json",)),
    Call(
        "tune",
        AFFINE_JOB | {"space": {"carveout": [0, 100]}},
        "best",
        ("tune job.json --try carveout=0,100",),
    ),
    Call("prepare", AFFINE_JOB, "job", undo="release"),
    Call(
        "buffer.create",
        {"type": "f32", "count": 77},
        "buffer",
        ("buffer create passing zeros:77 --type f32", "buffer free passing"),
        undo="buffer.free",
    ),
    Call("buffer.list", {}, "buffers", ("buffer list",)),
    Call("buffer.accept", {"buffer": "kept"}, None, ("buffer accept kept",)),
    Call("cache.list", {}, "entries", ("cache list",)),
    Call("cache.explain", AFFINE, "cache", ("cache explain job.json",)),
    Call("cache.clear", {"kernels": []}, "removed"),
]
