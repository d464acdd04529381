"""The whole programs in docs/examples, at small sizes, and the protocol from other languages."""

import json
import os
import re
import subprocess

import numpy as np
import pytest
from binding import python
from harness import BUILD, ROOT, build_with_libkjit
from installing import require

EXAMPLES = ROOT / "docs/examples"


def run(daemon, *command, **options):
    env = {**os.environ, "KJIT_SOCKET": str(daemon.socket), "PATH": f"{BUILD}:{os.environ['PATH']}"}
    return subprocess.run(command, env=env, capture_output=True, timeout=300, **options)


def blur(image):
    taps = np.array([1, 4, 6, 4, 1]) / 16
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(image, 2, "edge"), (5, 5))
    return windows @ taps @ taps


def lift(image, levels):
    if not levels:
        return image
    soft = blur(image)
    rough = lift(soft[::2, ::2], levels - 1).repeat(2, 0).repeat(2, 1)
    return blur(rough[: image.shape[0], : image.shape[1]]) + 1.5 * (image - soft)


def test_the_video_pipeline(daemon, tmp_path):
    program = tmp_path / "pipeline"
    build_with_libkjit(["cc", "-std=c99"], EXAMPLES / "pipeline.c", program)
    frames = np.random.default_rng(0).integers(40, 200, (5, 37, 70), np.uint8)

    done = run(daemon, program, "70", "37", input=frames.tobytes())
    assert done.returncode == 0, done.stderr
    past = frames[0].astype(float)
    results = np.frombuffer(done.stdout, np.uint8).reshape(frames.shape)
    for frame, result in zip(frames, results, strict=True):
        past += 0.75 * (frame - past)
        image = lift(past, 4)
        assert abs(result - (image - image.min()) * 255 / np.ptp(image)).max() <= 0.501

    cut = run(daemon, program, "70", "37", input=frames.tobytes()[:-1])
    assert cut.returncode == 1 and cut.stdout == results[:-1].tobytes()


def test_the_heat_solver(daemon, tmp_path):
    options = ["--shape", 21, 40, "--steps", 25, "--save", tmp_path / "plates.npz"]
    python(EXAMPLES / "heat.py", *options, daemon=daemon)
    plate = np.full((21, 40), 100.0)
    for _ in range(25):
        p = np.pad(plate, 1)
        plate += 0.2 * (p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:] - 4 * plate)
    with np.load(tmp_path / "plates.npz") as plates:
        for dtype, tolerance in ("float32", 1e-4), ("float64", 1e-12):
            assert plates[dtype].dtype == dtype and abs(plates[dtype] - plate).max() <= tolerance


def test_histograms_of_a_folder(daemon, tmp_path):
    require("jq")
    rng = np.random.default_rng(0)
    arrays = {
        'a "b", $c=d.npy': rng.standard_normal(1000).astype(np.float32),
        "fortran.npy": np.asfortranarray(rng.random((30, 40)), ">f4"),
        "level.npy": np.full(9, 3, np.float32),
        "pixels.npy": rng.integers(0, 256, (20, 20), np.uint8),
    }
    for name, array in arrays.items():
        np.save(tmp_path / name, array)
    (tmp_path / "broken.npy").write_text("not an array")
    done = run(daemon, EXAMPLES / "histograms.sh", tmp_path, "7", text=True)
    found = {line["file"]: line["counts"] for line in map(json.loads, done.stdout.splitlines())}
    assert found == {name: np.histogram(x, 7)[0].tolist() for name, x in arrays.items()}, (
        done.stderr
    )
    assert done.returncode == 1 and "broken.npy" in done.stderr


def test_the_first_python_program(daemon):
    assert python(EXAMPLES / "scale.py", daemon=daemon) == "[0.  2.5 5.  7.5] 87.5\n"


def test_the_protocol_from_a_shell(daemon):
    require("jq", "socat")
    assert run(daemon, EXAMPLES / "dot.sh", check=True).stdout == b"32\n"


def test_the_protocol_from_julia(daemon):
    require("julia")
    reply = json.loads(run(daemon, "julia", EXAMPLES / "dot.jl", check=True).stdout)
    assert reply["result"]["outputs"]["result"]["data"] == [32]


def test_a_general_json_rpc_library(client):
    rpc = pytest.importorskip("jsonrpcclient")

    def exchange(message):
        client.write(message)
        return rpc.parse(client.read())

    create = rpc.request_uuid("buffer.create", {"type": "f32", "count": 3})
    created = exchange(create)
    assert isinstance(created, rpc.Ok) and created.id == create["id"]
    x = {"buffer": created.result["buffer"]}
    client.write(rpc.notification("buffer.write", {**x, "data": [1, 2, 3]}))
    batch = [
        rpc.request("run", {"template": "reduce", "args": {"x": x, "op": "max"}}),
        rpc.request_hex("run", {"template": "nothing"}),
        rpc.request_random("no.such.method"),
        rpc.request_uuid("info"),
    ]
    replies = {reply.id: reply for reply in exchange(batch)}
    reduced, unknown, no_method, info = (replies[request["id"]] for request in batch)
    assert reduced.result["outputs"]["result"]["data"] == [3] and info.result["protocol"] == 1
    assert isinstance(unknown, rpc.Error) and unknown.data["kind"] == "not_found"
    assert no_method.code == -32601


@pytest.mark.parametrize(
    ("page", "example"),
    [("languages", "dot.sh"), ("languages", "dot.jl"), ("python", "scale.py")],
)
def test_the_docs_show_the_files_as_they_are(page, example):
    text = (EXAMPLES / example).read_text().removeprefix("#!/bin/sh\n")
    assert text in (ROOT / f"docs/{page}.md").read_text()


def first_json_block(page):
    return re.search(r"```json\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1]


def test_the_readmes_job(daemon, tmp_path):
    (tmp_path / "job.json").write_text(first_json_block("README.md"))
    done = daemon.cli("run", "job.json", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    flipped = {"type": "f32", "shape": [4], "data": [4, 3, 2, 1]}
    assert json.loads(done.stdout)["outputs"] == {"x": flipped}


def test_the_protocols_own_example(client):
    request, shown = first_json_block("docs/protocol.md").splitlines()
    client.socket.sendall(request.encode() + b"\n")
    result, shown = client.read()["result"], json.loads(shown.replace("…", ""))["result"]
    assert result.keys() == shown.keys() and result["outputs"] == shown["outputs"]
