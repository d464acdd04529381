"""The examples of docs/shared-memory.md, run as its reader would."""

import json

import numpy as np
from harness import ROOT, unpack

GUIDE = ROOT / "docs" / "examples" / "guide"


def run(daemon, name):
    finished = daemon.cli("run", GUIDE / name)
    assert finished.returncode == 0, finished.stderr
    result = json.loads(finished.stdout)
    return {name: unpack(array) for name, array in result["outputs"].items()}, result.get("gpu_us")


def test_dot(daemon):
    assert run(daemon, "dot.json")[0]["total"].tolist() == [165]


def test_minima(daemon):
    outputs, _ = run(daemon, "minima.json")
    y, x = np.indices((768, 1024))
    image = (x * 7919 + y * 104729 + x * y) % 100003
    np.testing.assert_array_equal(outputs["rows"], image.min(axis=1))
    np.testing.assert_array_equal(outputs["cols"], image.min(axis=0))


def test_lookup(daemon):
    outputs, times = run(daemon, "lookup.json")
    at = np.arange(1024) % 32
    for _ in range(1001):
        at = (5 * at + 3) % 32
    assert outputs["constant_same"].tolist() == [at[0]] * 1024
    assert outputs["constant_apart"].tolist() == outputs["shared_apart"].tolist() == at.tolist()
    assert len(times) == 3


def test_tile(daemon):
    outputs, times = run(daemon, "tile.json")
    for name in ("plain", "padded"):
        np.testing.assert_array_equal(outputs[name], np.arange(1024).reshape(32, 32).T)
    assert len(times) == 2
