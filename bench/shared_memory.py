"""The figures of the shared-memory guide: its examples, and what a carveout does."""

import json
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from report import HERE, ON_GPU, Bench, Row, kernel_source, sample

GUIDE = HERE.parent / "docs/examples/guide"
EXAMPLES = {
    "lookup.json": ["constant, one entry a warp", "constant, 32 entries", "shared, 32 entries"],
    "tile.json": ["a 32 × 32 tile", "a 32 × 33 tile"],
}
CHECKED = 1 << 15  # elements: all that `gather` reads
RUNS = 15 if ON_GPU else 1


def example_rows(bench: Bench) -> Iterator[Row]:
    for name, steps in EXAMPLES.items():
        results = [json.loads(bench.daemon.cli("run", GUIDE / name).stdout) for _ in range(RUNS)]
        *_, slow, fast = results[0]["outputs"].values()
        assert slow == fast, f"{name}: the two ways disagree"
        for step, times in zip(steps, np.array([r["gpu_us"] for r in results]).T, strict=True):
            yield Row(f"{name}: {step}", times / 1e6)


def start_of_result(entry: str, x: np.ndarray) -> np.ndarray:
    if entry == "tiled":
        return np.ravel(x.reshape(-1, 4096)[:, ::-1] + 1)
    state, sums = np.arange(512, dtype=np.uint32), np.ones(512)
    for _ in range(32 if entry == "gather" else 0):
        state = state * np.uint32(1664525) + np.uint32(1013904223)
        sums += x[state >> 17]
    return sums


def shared_memory(bench: Bench) -> Iterator[Row]:
    yield from example_rows(bench)
    count, rounds = (1 << 26, 1000) if ON_GPU else (1 << 15, 2)
    with bench.daemon.connect() as client:
        x, y = (client.call("buffer.create", type="f32", count=count)["buffer"] for _ in "xy")

        def step(entry: str, blocks: int, carveout: str | int) -> dict[str, Any]:
            launch = {"grid": blocks, "block": 256, "args": [{"buffer": x}, {"buffer": y}]}
            source = kernel_source("carveout.cu")
            return {"source": source, "entry": entry, "carveout": carveout, **launch}

        values = np.random.default_rng().integers(0, 1000, CHECKED).astype(np.float32)
        client.call("buffer.write", buffer=x, data=values.tolist())

        def check(job: dict[str, Any], entry: str) -> None:
            expected = start_of_result(entry, values)
            client.call("buffer.write", buffer=y, data=[0] * len(expected))
            client.call("run", **job)
            assert (
                client.call("buffer.read", buffer=y, shape=expected.shape)["data"]
                == expected.tolist()
            )

        carveouts: list[str | int] = ["default", "l1", 25, 50, "shared"]
        for entry in "tiled", "gather":
            for carveout in carveouts:
                check(job := step(entry, count // 4096, carveout), entry)
                times = [client.call("run", **job, time=True)["gpu_us"] for _ in range(RUNS)]
                yield Row(f"{entry}, carveout {carveout}", np.array(times) / 1e6)

        for pair in ("l1", "l1"), ("shared", "shared"), ("l1", "shared"):
            steps = [step("brief", count // 16384, carveout) for carveout in pair]
            check(job := {"steps": steps, "repeat": rounds}, "brief")
            times = sample(partial(client.call, "run", **job))
            yield Row(f"each launch, by turns {' and '.join(pair)}", np.array(times) / (2 * rounds))
