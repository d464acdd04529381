"""Users' own templates, from `template_dirs`."""

import json

import pytest

from harness import ROOT, Daemon, kjitd

EXAMPLES = ROOT / "docs/examples/templates"
AXPY = json.loads((EXAMPLES / "axpy.json").read_text())

# Two passes, a temp that starts as zeros, an integer, a constant and the folder's own header.
SPREAD = {
    "example": {"x": [1, 2, 3]},
    "args": {"x": {"array": "T"}, "copies": {"integer": [0, 9], "default": 2}},
    "specialize": ["copies"],
    "sizes": {"n": "x"},
    "outputs": {"y": {"type": "T", "shape": ["copies"]}},
    "temps": {"total": {"type": "T", "count": 1, "start": "zero"}},
    "passes": [
        {"entry": "gather", "grid": {"y": "n"}, "block": 1, "args": ["x", "total"]},
        {
            "entry": "spread",
            "grid": 1,
            "block": 1,
            "args": ["total", "y"],
            "constants": {"count": "n"},
        },
    ],
    "variants": [{"when": {"n": {"above": 5}}, "refuse": {"x": "that is too many"}}],
}
SPREAD_SOURCE = """#include "own.cuh"
__constant__ int count;
__global__ void gather(const T* x, T* total) { atomicAdd(total, x[blockIdx.y]); }
__global__ void spread(const T* total, T* y) {
    for (int i = 0; i < COPIES; i++) y[i] = *total * SCALE + count;
}"""


def write_template(folder, name, manifest, source=None):
    text = manifest if isinstance(manifest, str) else json.dumps(manifest, indent=1)
    for suffix, contents in [("json", text), ("cu", source or (EXAMPLES / "axpy.cu").read_text())]:
        (folder / f"{name}.{suffix}").write_text(contents, "utf-8-sig", newline="\r\n")


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    folder = tmp_path_factory.mktemp("t")
    (folder / "own.cuh").write_text("#define SCALE 10\n")
    write_template(folder, "spread", SPREAD, SPREAD_SOURCE)
    write_template(folder, "dot", {**AXPY, "summary": "mine"})
    never = {"when": {"n": {"above": 99}}, "sizes": {"rare": 1}}
    write_template(folder, "gap", {**AXPY, "variants": [never, {"sizes": {"blocks": "rare"}}]})
    with Daemon(
        tmp_path_factory.mktemp("d"), template_dirs=[str(EXAMPLES), str(folder)]
    ) as running:
        yield running


def test_the_example_in_the_docs(client):
    page = (ROOT / "docs/templates.md").read_text()
    assert all(file.read_text() in page for file in EXAMPLES.iterdir())
    assert client.outputs(template="axpy", args=AXPY["example"])["z"].tolist() == [12, 24, 36]
    assert client.outputs(template="axpy", args={"x": [1], "y": [2]})["z"].tolist() == [3]


def test_passes_temps_constants_and_headers(client):
    for _ in range(2):
        y = client.outputs(template="spread", type="i32", args={"x": [1, 2, 3]})["y"]
        assert y.tolist() == [63, 63]
    error = client.error("run", template="spread", type="i32", args={"x": [1] * 6})
    assert (error.field, error.message) == ("args.x", "that is too many (n is 6)")
    assert client.error("run", template="spread", args={"x": [1]}, block=32).field == "block"


def test_a_folder_adds_to_and_replaces_the_stock_templates(client):
    templates = {template["name"]: template for template in client.call("templates")["templates"]}
    assert {"axpy", "spread", "scan"} <= set(templates)
    assert templates["dot"]["summary"] == "mine"
    assert templates["dot"]["defines"] == {"BLOCK": [128, 256, 512]}
    assert templates["dot"]["outputs"] == ["z"]
    error = client.error("run", template="nothing", args={})
    assert error.kind == "not_found" and "axpy" in error.message


def test_a_name_that_no_variant_set_is_an_error(client):
    error = client.error("run", template="gap", args=AXPY["example"])
    assert 'gap.json uses "rare"' in error.message


def refusal(folder):
    config = folder / "config"
    config.write_text(json.dumps({"template_dirs": [str(folder / "t")], "device": "none"}))
    checked = kjitd("--config", config, "--check-config")
    assert checked.returncode
    return checked.stderr


@pytest.mark.parametrize(
    "change, words",
    [
        ({"size": {}}, 'size: unknown key "size"; did you mean "sizes"?'),
        ({"args": {"x": {"array": "text"}}}, 'args.x.array: nothing declares "text"'),
        ({"args": {"x": 1}}, "args.x: expected an object"),
        ({"args": {"T": {"array": "T"}}}, 'args.T: "T" already names'),
        ({"args": {"k": {"integer": [2, 1]}}}, "args.k.integer: expected [least, most]"),
        ({"args": {"k": {"choices": ["a b"]}}}, "args.k.choices[0]: a choice is"),
        ({"args": {"k": {"choices": ["a"], "default": "b"}}}, "args.k.default: that is not one"),
        ({"defines": {"BLOCK": {"default": 1, "choices": [2]}}}, "defines.BLOCK.choices"),
        ({"sizes": {"n": {"of": "x", "over": "later"}}}, 'sizes.n.over: nothing declares "later"'),
        ({"sizes": {"n": "a"}}, 'sizes.n: "a" is not the kind of name'),
        ({"sizes": {f"s{i}": 1 for i in range(99)}}, "may declare 76 names"),
        (
            {"outputs": {"x": {"type": "T", "shape": []}}},
            'outputs.x: "x" already names an argument',
        ),
        ({"outputs": {"z": {"type": "T", "shape": [], "start": "clean"}}}, "outputs.z.start"),
        ({"passes": []}, "passes: a manifest has 1 to 16 passes"),
        ({"passes": [{"entry": "axpy", "block": 1}]}, "passes[0].grid: this key is required"),
        ({"variants": [{"when": {"T": "f128"}}]}, "variants[0].when.T"),
        ({"example": None}, "example: expected"),
        ('{\n"args": }', "line 2"),
    ],
)
def test_a_bad_manifest_names_its_file_and_key(tmp_path, change, words):
    (tmp_path / "t").mkdir()
    write_template(tmp_path / "t", "bad", change if isinstance(change, str) else AXPY | change)
    message = refusal(tmp_path)
    assert "bad.json: " in message and words in message


def test_a_missing_folder_or_source_is_named(tmp_path):
    assert "No such file" in refusal(tmp_path)
    (tmp_path / "t").mkdir()
    (tmp_path / "t/lone.json").write_text(json.dumps(AXPY))
    assert "no lone.cu beside it" in refusal(tmp_path)
