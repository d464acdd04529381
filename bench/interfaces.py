"""Sections on the ways in. A row's own figure is libkjit's, and the others stand beside it.

Arrays start and end in the caller's ordinary memory, or in .npy files for `kjit`. A JSON time runs
from sending a finished line to holding the reply's, so it leaves out the caller's own encoder.
Only Python prepares its jobs, as it does by itself."""

import base64
import json
import os
import socket
import subprocess
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import kjit
from cases import CALLS, Call, Case, job_cases
from launches import ROUND_TRIPPERS
from report import (
    AFFINE,
    AFFINE_JOB,
    BUILD,
    ON_GPU,
    Bench,
    Faster,
    Row,
    exchange,
    median,
    request_line,
    result_of,
    sample,
    unpack,
)

LARGE_SHAPE = (977, 1283) if ON_GPU else (67, 131)
SECONDS = 0.02  # for each figure

# What to time, and what turns its value into the answer.
Trial = tuple[Callable[[], Any], Callable[[Any], Any]]


def python(bench: Bench) -> Iterator[Row]:
    x, y = np.random.default_rng().random((2, 64), np.float32)
    with kjit.Client(bench.daemon.socket) as client:
        run = partial(client.job(**AFFINE), x, kjit.out(y))
        run()
        assert np.array_equal(y, 2 * x + 1)
        samples = sample(run, 0.3)
    peers = bench.peers(ROUND_TRIPPERS, size=64)
    yield Row("256 B of NumPy in and out, from Python", samples, None, peers, [Faster(1.5)])


def form_of(array: np.ndarray) -> dict[str, Any]:
    return {"type": "f32", "shape": array.shape}


def same(value: Any) -> Any:
    return value


class Interfaces:
    """Makes a trial of a case or a call for each interface."""

    def __init__(self, bench: Bench, connection: Any, client: kjit.Client) -> None:
        self.bench, self.folder = bench, bench.folder
        self.connection, self.client = connection, client
        self.texts: dict[tuple[int, str], str] = {}

    def libkjit(self, workload: str, **described: Any) -> tuple[np.ndarray, bytes]:
        (self.folder / "case.json").write_text(json.dumps(described))
        with self.bench.start_client(program="replay") as contestant:
            samples = contestant.measure(workload, seconds=3 * SECONDS)
        return samples, (self.folder / "answer").read_bytes()

    def command(self, line: str) -> bytes:
        env = {**os.environ, "KJIT_SOCKET": str(self.bench.daemon.socket)}
        return subprocess.check_output([BUILD / "kjit", *line.split()], cwd=self.folder, env=env)

    def array_text(self, array: np.ndarray, key: str) -> str:
        """The members of a JSON array, with its elements under "data" or "base64"."""
        if (id(array), key) not in self.texts:
            if key == "data":
                elements = f"[{','.join(f'{x:.9g}' for x in array.ravel().tolist())}]"
            else:
                elements = f'"{base64.b64encode(array.tobytes()).decode()}"'
            self.texts[id(array), key] = f'{json.dumps(form_of(array))[1:-1]},"{key}":{elements}'
        return self.texts[id(array), key]

    def case_as_json(self, case: Case, key: str) -> Trial:
        encoding = {"encoding": "base64"} if key == "base64" else {}
        calls = [("run", case.job | encoding)]
        if not case.job:
            created = self.connection.call("buffer.create", **form_of(case.arrays["x"]))
            view = {"buffer": created["buffer"]}
            calls = [("buffer.write", view | {"var": "x"}), ("buffer.read", view | encoding)]
        lines = [request_line(method, params) for method, params in calls]
        for name, array in case.arrays.items():
            place, text = f'"var": "{name}"'.encode(), self.array_text(array, key).encode()
            lines = [line.replace(place, text) for line in lines]

        def answer(replies: list[bytes]) -> Any:
            result = [result_of(reply) for reply in replies][-1]
            return unpack(result["outputs"].popitem()[1] if case.job else result)

        return lambda: [exchange(self.connection, line) for line in lines], answer

    def case_as_command(self, case: Case) -> Trial:
        for name, array in case.arrays.items():
            np.save(self.folder / f"{name}.npy", array)
        (self.folder / "answer.npy").unlink(missing_ok=True)
        (self.folder / "job.json").write_text(json.dumps(case.job))
        values = " ".join(f"{name}=@{name}.npy" for name in case.arrays)
        lines = [f"run job.json {values} -o answer.npy"]
        if not case.job:
            name = f"x{case.arrays['x'].size}"
            self.connection.call("buffer.create", name=name, **form_of(case.arrays["x"]))
            lines = [f"buffer write {name} @x.npy", f"buffer read {name} --out answer.npy"]
        return lambda: list(map(self.command, lines)), lambda _: np.load(self.folder / "answer.npy")

    def case_from_python(self, case: Case) -> Trial:
        if case.job:
            return partial(self.client.job(**case.job), **case.arrays), same
        x = case.arrays["x"]
        buffer = self.client.zeros(x.shape, x.dtype)

        def write_and_read() -> np.ndarray:
            buffer.write(x)
            return buffer.read()

        return write_and_read, same

    def case_row(self, case: Case) -> Row:
        wide = {name: array.astype(np.float64) for name, array in case.arrays.items()}
        expected = case.compute(np, **wide).ravel()

        def check(answer: Any) -> None:
            np.testing.assert_allclose(np.ravel(answer), expected, rtol=1e-4, equal_nan=False)

        for name, array in case.arrays.items():
            array.tofile(self.folder / f"{name}.bin")
        arrays = {name: form_of(array) for name, array in case.arrays.items()}
        workload = "job" if case.job else "buffer"
        samples, answer = self.libkjit(workload, job=json.dumps(case.job), arrays=arrays)
        check(np.frombuffer(answer, np.int64 if expected.dtype.kind == "i" else np.float32))
        trials = {
            "Python": partial(self.case_from_python, case),
            "base64": partial(self.case_as_json, case, "base64"),
            "JSON": partial(self.case_as_json, case, "data"),
            "kjit": partial(self.case_as_command, case),
        }
        compared = case.has_peer and self.bench.has_peer("cupy")
        peers = {"CuPy": partial(case_from_cupy, case)} if compared else {}
        return Row(
            case.name,
            samples,
            peers=self.medians(case.name, peers, check),
            through=self.medians(case.name, trials, check),
        )

    def call_as_json(self, call: Call) -> Trial:
        line = request_line(call.method, call.params)

        def run() -> bytes:
            reply = exchange(self.connection, line)
            if call.undo and call.gives:
                self.connection.call(call.undo, **{call.gives: result_of(reply)[call.gives]})
            return reply

        return run, result_of

    def call_from_python(self, call: Call) -> Trial:
        def run() -> dict[str, Any]:
            result = self.client.call(call.method, **call.params)
            if call.undo and call.gives:
                self.client.call(call.undo, **{call.gives: result[call.gives]})
            return result

        return run, same

    def call_as_command(self, call: Call) -> Trial:
        (self.folder / "job.json").write_text(json.dumps(AFFINE_JOB))
        return lambda: list(map(self.command, call.commands)), lambda out: json.loads(out[0])

    def call_row(self, call: Call) -> Row:
        def check(result: dict[str, Any]) -> None:
            assert call.gives in result if call.gives else not result, result

        name, params = " and ".join(filter(None, [call.method, call.undo])), json.dumps(call.params)
        samples, answer = self.libkjit("method", method=call.method, params=params, undo=call.undo)
        check(json.loads(answer))
        trials = {
            "Python": partial(self.call_from_python, call),
            "JSON": partial(self.call_as_json, call),
        }
        if call.commands:
            trials["kjit"] = partial(self.call_as_command, call)
        return Row(name, samples, through=self.medians(name, trials, check))

    def medians(
        self, work: str, trials: dict[str, partial[Trial]], check: Callable[[Any], None]
    ) -> dict[str, float]:
        medians = {}
        for name, make in trials.items():
            with self.bench.attempt(f"{work} through {name}"):
                run, answer = make()
                check(answer(run()))
                medians[name] = median(sample(run, SECONDS))
        return medians


def case_from_cupy(case: Case) -> Trial:
    import cupy

    def run() -> Any:
        arrays = {name: cupy.asarray(array) for name, array in case.arrays.items()}
        return case.compute(cupy, **arrays).get()

    return run, same


def floors(bench: Bench, x: np.ndarray) -> Iterator[Row]:
    """What the large array costs on each way, with no kjit."""
    copy = x.copy()
    yield Row("floor: a copy of the array, on one core", sample(partial(np.copyto, copy, x)))

    np.save(source := bench.folder / "floor.npy", x)
    for work, command in ("a process", ["true"]), ("cp of its file", ["cp", source, "copy.npy"]):
        run = partial(subprocess.check_output, command, cwd=bench.folder)
        yield Row(f"floor: {work}", sample(run))

    near, far = socket.socketpair()
    with (
        far,
        subprocess.Popen(["dd", "of=/dev/null", "bs=128K", "status=none"], stdin=far.fileno()),
        near,
    ):
        text = base64.b64encode(x.tobytes())
        yield Row(
            "floor: its base64 through a socket, one way", sample(partial(near.sendall, text))
        )


def interfaces(bench: Bench) -> Iterator[Row]:
    with bench.daemon.connect() as connection, kjit.Client(bench.daemon.socket) as client:
        ways = Interfaces(bench, connection, client)
        connection.call("buffer.create", name="kept", type="f32", count=77)
        yield from floors(bench, np.ones(LARGE_SHAPE, np.float32))
        for case in job_cases(LARGE_SHAPE, bench.folder / "headers"):
            with bench.attempt(case.name):
                yield ways.case_row(case)
        for call in CALLS:
            with bench.attempt(call.method):
                yield ways.call_row(call)
