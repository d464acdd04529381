"""What every section of the benchmark shares: rows and targets, timing, daemons and contestants."""

import base64
import importlib.util
import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from subprocess import PIPE, Popen
from typing import Any, TypeAlias

import numpy as np

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent / "test"))

import harness  # noqa: E402

BUILD: Path = harness.BUILD
Daemon: TypeAlias = harness.Daemon
unpack = harness.unpack

sys.path.append(str(BUILD / "python"))

ON_GPU: bool = harness.DEVICE != "sim"
RECEIVE_BYTES = 120_000  # just too few for malloc to map them anew each time
Samples = Sequence[float] | np.ndarray
SCALES: dict[str, list[tuple[float, str]]] = {
    "s": [(1, " s"), (1e-3, " ms"), (1e-6, " µs")],
    "B": [(2**20, " MiB"), (2**10, " KiB")],
    "core": [(0.01, "%")],
}


def format_value(value: float | None, unit: str = "s") -> str:
    if value is None:
        return ""
    scale, name = next((pair for pair in SCALES[unit] if value >= pair[0]), SCALES[unit][-1])
    return f"{value / scale:.3g}{name}" if value < 999 * scale else f"{value / scale:.0f}{name}"


@dataclass(frozen=True)
class Faster:
    """At least `times` as fast as a peer: the named one, or else the best."""

    times: float
    than: str | None = None

    def describe(self, row: "Row") -> str:
        return f"{self.times:.3g}× {self.than or ''}".rstrip()

    def bound(self, row: "Row") -> float | None:
        cost = row.peers.get(self.than or row.rival or "")
        return cost and cost / self.times


@dataclass(frozen=True)
class NearFloor:
    """At most `times` the floor, plus some seconds."""

    times: float = 1
    plus: float = 0

    def describe(self, row: "Row") -> str:
        return f"floor + {format_value(self.plus)}" if self.plus else f"{self.times:.3g}× floor"

    def bound(self, row: "Row") -> float | None:
        return row.floor and self.times * row.floor + self.plus


@dataclass(frozen=True)
class Below:
    limit: float

    def describe(self, row: "Row") -> str:
        return f"{'p99 ' if row.by_tail else ''}≤ {format_value(self.limit, row.unit)}"

    def bound(self, row: "Row") -> float | None:
        return self.limit


@dataclass
class Row:
    """One piece of work. Every figure is a cost, in seconds unless `unit` is "B" or "core"."""

    work: str
    samples: Samples
    floor: float | None = None
    peers: dict[str, float] = field(default_factory=dict)  # medians
    targets: Sequence[Faster | NearFloor | Below] = ()
    note: str = ""
    unit: str = "s"
    by_tail: bool = False  # the targets are for the 99th percentile
    through: dict[str, float] = field(default_factory=dict)  # medians by kjit's other interfaces

    @property
    def median(self) -> float:
        return median(self.samples)

    @property
    def p99(self) -> float:
        return float(np.percentile(self.samples, 99))

    @property
    def rival(self) -> str | None:
        """The best peer, whichever a target names."""
        return min(self.peers, key=self.peers.__getitem__, default=None)

    @property
    def ratio(self) -> float | None:
        return self.peers[self.rival] / self.median if self.rival else None

    def excess(self, target: Faster | NearFloor | Below) -> float | None:
        """The share by which it is missed; not above 0 if met; None with nothing to compare."""
        bound = target.bound(self)
        return (self.p99 if self.by_tail else self.median) / bound - 1 if bound else None


def median(samples: Samples) -> float:
    return float(np.median(samples))


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def sample(work: Callable[[], object], seconds: float = 0.1, least: int = 3) -> list[float]:
    """Times `work`, which must wait for the device. Check its result first: that warms it up."""
    samples: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(samples) < least or time.perf_counter() < deadline:
        samples.append(timed(work))
    return samples


def kernel_source(file: str) -> str:
    return (HERE / "kernels" / file).read_text()


ONE_BLOCK = {"grid": 1, "block": 64}
AFFINE = {"source": kernel_source("basic.cu"), "entry": "affine", **ONE_BLOCK}
AFFINE_JOB = {**AFFINE, "args": [list(range(64)), {"count": 64, "out": "y"}]}


def check_affine(result: dict[str, Any]) -> None:
    assert result["outputs"]["y"]["data"] == list(range(1, 128, 2)), result


def resident_bytes(daemon: Daemon, field: str = "VmRSS") -> int:
    status = Path(f"/proc/{daemon.process.pid}/status").read_text()
    return 1024 * int(status.partition(f"{field}:")[2].split()[0])


def request_line(method: str, params: dict[str, Any]) -> bytes:
    request = {"jsonrpc": "2.0", "id": 0, "method": method, "params": params}
    return json.dumps(request).encode() + b"\n"


def exchange(connection: Any, line: bytes) -> bytes:
    """A request and its reply, with no JSON written or read."""
    connection.socket.sendall(line)
    parts: list[bytes] = []
    while not parts or not parts[-1].endswith(b"\n"):
        parts.append(connection.socket.recv(RECEIVE_BYTES))
        assert parts[-1], "the daemon closed the connection"
    return b"".join(parts)


def result_of(reply: bytes) -> Any:
    parsed = json.loads(reply)
    assert "result" in parsed, parsed
    return parsed["result"]


@dataclass
class Timing:
    began: float
    ended: float
    samples: np.ndarray  # seconds for each job


class Contestant:
    """A process that times workloads on command, and is idle in between. It answers each line:

    WORKLOAD SIZE COUNT   sets up a workload of COUNT jobs to a run, and prints an empty line
    time DURATION PAUSE   runs it at least once, sleeping for PAUSE before each run; checks the
                          result; prints when it began and ended, and each run's time; all in ns

    A wrong result ends the process."""

    def __init__(self, command: Sequence[str | Path], folder: Path, env: dict[str, str]) -> None:
        self.name, self.count = Path(command[-1]).name, 1
        self.process: Any = Popen(
            command, cwd=folder, env={**os.environ, **env}, stdin=PIPE, stdout=PIPE, text=True
        )

    def __enter__(self) -> "Contestant":
        return self

    def __exit__(self, *exception: object) -> None:
        self.process.kill()
        self.process.communicate()

    def _read(self) -> str:
        if not (line := self.process.stdout.readline()):
            raise RuntimeError(f"{self.name} ended with status {self.process.wait()}")
        return str(line)

    def set_up(self, workload: str, size: int = 0, count: int = 1) -> None:
        self.count = count
        print(workload, size, count, file=self.process.stdin, flush=True)
        self._read()

    def start(self, seconds: float, pause: float = 0) -> None:
        print("time", int(seconds * 1e9), int(pause * 1e9), file=self.process.stdin, flush=True)

    def finish(self) -> Timing:
        times = np.array(self._read().split(), float) / 1e9
        return Timing(times[0], times[1], times[2:] / self.count)

    def time(self, seconds: float, pause: float = 0) -> np.ndarray:
        self.start(seconds, pause)
        return self.finish().samples

    def measure(
        self, workload: str, size: int = 0, count: int = 1, seconds: float = 0.2
    ) -> np.ndarray:
        """Warms up and checks, then times and checks again."""
        self.set_up(workload, size, count)
        self.time(seconds / 5)
        return self.time(seconds)


class Bench:
    """One run of the benchmark. What sections share starts on first use, and idles in between."""

    def __init__(self, peers: bool) -> None:
        self.with_peers = peers and ON_GPU
        self.failures: list[str] = []
        self.stack = ExitStack()
        self.folder = Path(self.stack.enter_context(tempfile.TemporaryDirectory(prefix="kjit-")))
        self._shared: dict[str, Contestant] = {}
        os.environ["CUPY_CACHE_DIR"] = str(self.folder / "cupy")
        shutil.copytree(HERE / "kernels", self.folder, dirs_exist_ok=True)

    def has_peer(self, module: str) -> bool:
        try:
            return self.with_peers and importlib.util.find_spec(module) is not None
        except ModuleNotFoundError:
            return False

    @contextmanager
    def attempt(self, what: str) -> Iterator[None]:
        """Reports a failure and carries on."""
        try:
            yield
        except Exception as error:
            self.failures.append(what)
            print(f"FAILED {what}: {type(error).__name__}: {str(error)[-2000:]}", flush=True)

    def start_daemon(self, folder: Path | None = None, **options: Any) -> Daemon:
        """A private daemon, for a `with` statement. Options are those of the tests' Daemon."""
        return Daemon(folder or tempfile.mkdtemp(dir=self.folder), **options)

    @cached_property
    def daemon(self) -> Daemon:
        return self.stack.enter_context(self.start_daemon())

    def start_client(
        self, daemon: Daemon | None = None, program: str = "client", **env: str
    ) -> Contestant:
        socket = str((daemon or self.daemon).socket)
        return Contestant([BUILD / "bench" / program], self.folder, {"KJIT_SOCKET": socket, **env})

    @cached_property
    def _cubin_folder(self) -> Path:
        for name, entry in ("basic", "add"), ("frame", "stage10"):
            source = kernel_source(f"{name}.cu")
            code = self.daemon.call("compile", source=source, entry=entry, emit=["cubin"])["cubin"]
            (self.folder / f"{name}.cubin").write_bytes(base64.b64decode(code))
        return self.folder

    def start_floor(self) -> Contestant:
        return Contestant([BUILD / "bench/floor"], self._cubin_folder, {})

    def start_peer(self) -> Contestant:
        quiet = {"PYTHONWARNINGS": "ignore:resource_tracker"}  # a killed pool leaves semaphores
        return Contestant([sys.executable, HERE / "peers.py"], self._cubin_folder, quiet)

    def shared(self, start: Callable[[], Contestant]) -> Contestant:
        """The one contestant that `start` makes; another if that has failed."""
        known = self._shared.get(start.__name__)
        if not known or known.process.poll() is not None:
            known = self._shared[start.__name__] = self.stack.enter_context(start())
        return known

    def kjit(self, workload: str, **terms: Any) -> np.ndarray:
        """On a connection of its own, so that what it allocates goes with it."""
        with self.start_client() as client:
            return client.measure(workload, **terms)

    def floor(self, workload: str, **terms: Any) -> float | None:
        if ON_GPU:
            with self.attempt(f"the floor of {workload}"):
                return median(self.shared(self.start_floor).measure(workload, **terms))
        return None

    def peers(self, workloads: dict[str, str], **terms: Any) -> dict[str, float]:
        """The median of each peer that is installed, given its name and its workload."""
        medians = {}
        for name, workload in workloads.items():
            if self.has_peer("cupy") and (name != "cuda.core" or self.has_peer(name)):
                with self.attempt(f"{name}'s {workload}"):
                    medians[name] = median(self.shared(self.start_peer).measure(workload, **terms))
        return medians
