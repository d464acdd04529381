"""`tune`: the search, what it discards, and later jobs that ask for the winner."""

import json

import numpy as np
import pytest
from kernels import PAUSE, data_of, new_buffer, read

# DELAY decides the time, and one value of it gives a wrong result.
SOURCE = (
    PAUSE
    + """__global__ void work(int* x, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    for (int ms = 0; i == 0 && ms < DELAY; ms++) pause_1ms();
    if (i < n) x[i] += DELAY == 0 ? 2 : 1;
}"""
)


def work(x, **keys):
    return (
        dict(source=SOURCE, entry="work", threads=4, block=4, defines={"DELAY": 40}, args=[x, 4])
        | keys
    )


def test_the_winner_is_right_fast_and_kept(start_daemon):
    daemon = start_daemon()
    with daemon.connect() as client:
        x = new_buffer(client, [1, 2, 3, 4])
        untuned = client.call("run", **work({"count": 4}), tuned=True)
        assert "not been tuned" in untuned["warnings"][0]
        result = client.call(
            "tune", **work(x), space={"block": [2, 2048], "defines": {"DELAY": [40, 0, 1]}}
        )
        assert read(client, x) == [1, 2, 3, 4]
    best = result["best"]
    assert (best["block"], best["defines"]) == (2, {"DELAY": 1})
    fates = {(c["block"], c["defines"]["DELAY"]): c.get("discarded") for c in result["candidates"]}
    assert fates[2, 40] is None and "differs" in fates[2, 0] and "1024" in fates[2048, 1]

    daemon.stop()
    assert json.loads(next((daemon.cache_dir / "tunings").iterdir()).read_text())["format"] == 1
    with start_daemon(daemon.folder).connect() as client:
        job = work({"count": 4, "out": "x"})
        tuned = client.call("run", **job, tuned=True)
        assert (data_of(tuned, "x"), tuned["launch"]["block"][0]) == ([1] * 4, 2)
        assert tuned["kernel"] != untuned["kernel"] and "warnings" not in tuned
        assert client.call("run", **job)["launch"]["block"][0] == 4
        other = client.call("run", **{**job, "defines": {"DELAY": 1, "MORE": 1}}, tuned=True)
        assert other["launch"]["block"][0] == 4


def test_a_template_may_round_its_sums_differently(client):
    x = np.random.default_rng(7).standard_normal(50_000).astype(np.float32)
    view = new_buffer(client, x.tolist(), "f32")
    job = dict(template="dot", args={"a": view, "b": view})
    result = client.call("tune", **job, space={"block": [128, 256]})
    assert all(candidate["us"] > 0 for candidate in result["candidates"])
    tuned = client.call("run", **job, tuned=True)
    assert tuned["launch"]["block"][0] == result["best"]["block"]
    assert data_of(tuned, "result")[0] == pytest.approx(float(x @ x), rel=1e-4)


@pytest.mark.parametrize(
    ("space", "kind"),
    [
        ({}, "invalid"),
        ({"grid": [1]}, "invalid"),
        ({"block": []}, "invalid"),
        ({"block": 32}, "invalid"),
        ({"block": list(range(1, 2000))}, "limit"),
        ({"block": [2048], "defines": {"DELAY": [1]}}, "limit"),
    ],
)
def test_a_hopeless_space(client, space, kind):
    assert client.error("tune", **work([1, 2, 3, 4]), space=space).kind == kind


def test_long_lists_in_a_space_are_tried_value_by_value(client):
    space = {"carveout": list(range(0, 100, 6)), "block": [[4, 1, 1]]}
    candidates = client.call("tune", **work([1, 2, 3, 4]), space=space)["candidates"]
    assert sorted(each["carveout"] for each in candidates) == space["carveout"]
    blocks = [[4, 1]] * 8
    candidates = client.call("tune", **work([1, 2, 3, 4]), space={"block": blocks})["candidates"]
    assert [each["block"] for each in candidates] == blocks
