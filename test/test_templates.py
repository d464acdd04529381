"""The stock templates against NumPy. A GPU takes every type, and `sim` a sample of them."""

import os

import numpy as np
import pytest

from harness import DEVICE, DTYPES, pack, random_array, unpack

FULL = DEVICE != "sim" or os.environ.get("KJIT_TEST_FULL") == "1"
OPS = ["sum", "min", "max", "argmin", "argmax"]
MANY_BLOCKS = 200_003 if DEVICE != "sim" else 70_001
MATRICES = [(1, 1), (1, 70), (70, 1), (5, 3), (33, 129), (64, 128), (2, 20011), (5003, 3)]
MATRICES += [(257, 511), (256, 384)]


def every_type(*sample):
    return pytest.mark.parametrize("kind", list(DTYPES) if FULL else sample)


@pytest.fixture(scope="module", autouse=True)
def compile_in_parallel(daemon):
    if DEVICE == "sim":
        return
    x = {"shape": [2, 2]}
    calls = [("reverse", {}), ("transpose", {}), ("scan", {}), ("scan", {"exclusive": True})]
    calls += [("reduce", {"op": op, "axis": axis}) for op in OPS for axis in (0, 1, "both")]
    calls += [("histogram", {"bins": bins, "range": [0, 1]}) for bins in BIN_COUNTS]
    calls += [("conv2d", {"filter": {"shape": shape}, "border": edge}) for shape, edge in FILTERS]
    jobs = [{"template": name, "args": {"x": x, **args}} for name, args in calls]
    jobs.append({"template": "dot", "args": {"a": x, "b": x}})
    warmed = daemon.call("warm", kernels=[{**job, "type": list(DTYPES)} for job in jobs])
    assert not warmed["failed"]


@pytest.fixture
def rng(request):
    return np.random.default_rng(list(request.node.name.encode()))


@pytest.fixture
def run(client):
    def run(template, settings=None, **args):
        return client.outputs(template=template, args=args, encoding="base64", **(settings or {}))

    return run


def is_float(kind):
    return DTYPES[kind].kind == "f"


def element_bytes(kind):
    return int(kind.lstrip("iubf")) // 8


def sum_dtype(kind):
    if is_float(kind):
        return np.dtype("float64" if kind == "f64" else "float32")
    return np.dtype("int64" if kind[0] == "i" else "uint64")


def widen(x):
    return x.astype({"f": np.longdouble, "i": np.int64, "u": np.uint64}[x.dtype.kind])


def lengths(kind):
    """Around the edges of a pack and of the tiles, which are 8, 16 and 32 KiB."""
    edges = [size // element_bytes(kind) for size in (16, 8192, 16384, 32768)]
    return [0, 1, *(edge + step for edge in edges for step in (-1, 0, 1)), MANY_BLOCKS]


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def assert_sums(actual, exact, magnitude, dtype, rounding=0.0):
    """Integers are exact. A float may be off by a few roundings of the terms' total magnitude."""
    exact, magnitude = np.asarray(exact), np.asarray(magnitude)
    assert (actual.dtype, actual.shape) == (dtype, exact.shape)
    if dtype.kind != "f":
        return assert_same(actual, exact)
    finite = np.isfinite(exact)
    assert_same(actual[~finite], exact[~finite].astype(dtype))
    epsilon = np.finfo(np.float64 if dtype == np.float64 else np.float32).eps
    allowed = 8 * epsilon * magnitude[finite] + rounding * (abs(exact[finite]) + 1e-4)
    assert np.all(abs(actual[finite] - exact[finite]) <= allowed)


def variations(rng, kind, shape):
    """Random values; ties; one extreme throughout; and for floats, infinities and NaN."""
    x = random_array(rng, kind, shape)
    yield x
    if x.size == 0:
        return
    yield rng.integers(1, 4, shape).astype(x.dtype)
    low, high = (
        (-np.inf, np.inf) if is_float(kind) else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    )
    yield np.full(shape, rng.choice(np.array([low, high], x.dtype)), x.dtype)
    if is_float(kind):
        x = x.copy()
        x.flat[rng.integers(x.size, size=4)] = [np.inf, -np.inf, np.nan, np.nan]
        yield x


@every_type("u8", "f32", "i64")
def test_reverse(run, rng, kind):
    for shape in [*lengths(kind), (3, 5)]:
        x = random_array(rng, kind, shape)
        assert_same(run("reverse", x=pack(x, kind))["y"], np.flip(x))


@every_type("i8", "u16", "i64", "f16", "f64")
def test_dot(run, rng, kind):
    for n in lengths(kind):
        a, b = (random_array(rng, kind, n) for _ in "ab")
        terms = widen(a) * widen(b)
        result = run("dot", a=pack(a, kind), b=pack(b, kind))["result"]
        assert_sums(result, terms.sum(), abs(terms).sum(), sum_dtype(kind))


def check_reduced(actual, x, kind, op, axis):
    if op != "sum":
        return assert_same(actual, np.asarray(getattr(x, op)(axis)))
    with np.errstate(invalid="ignore"):
        assert_sums(actual, widen(x).sum(axis), abs(widen(x)).sum(axis), sum_dtype(kind))


def check_reduce(run, x, kind, op, axis, settings=None):
    outputs = run("reduce", settings, x=pack(x, kind), op=op, axis=axis)
    axes = {"rows": 1, "cols": 0, "result": None} if axis == "both" else {"result": axis}
    assert set(outputs) == set(axes)
    for name, along in axes.items():
        check_reduced(outputs[name], x, kind, op, along)


def op_cases(*sample):
    return [(op, kind) for op in OPS for kind in DTYPES] if FULL else sample


@pytest.mark.parametrize(
    "op, kind",
    op_cases(
        ("sum", "i8"),
        ("sum", "f32"),
        ("min", "bf16"),
        ("max", "u64"),
        ("argmin", "f32"),
        ("argmax", "u8"),
    ),
)
def test_reduce_whole_and_by_rows(run, rng, op, kind):
    for n in lengths(kind)[op != "sum" :]:
        for x in variations(rng, kind, n):
            check_reduce(run, x, kind, op, None)
    for shape in MATRICES[:-1]:
        check_reduce(run, random_array(rng, kind, shape), kind, op, 1)


@pytest.mark.parametrize("axis", [0, "both"])
@pytest.mark.parametrize("op, kind", op_cases(("sum", "u16"), ("min", "f32"), ("argmax", "f64")))
def test_reduce_columns(run, rng, op, kind, axis):
    for shape in MATRICES:
        check_reduce(run, random_array(rng, kind, shape), kind, op, axis)
    for x in variations(rng, kind, (70, 300)):
        check_reduce(run, x, kind, op, axis)


def test_reduce_through_several_levels_of_blocks(run, rng):
    small_tiles = {"block": 64, "defines": {"PACKS": 1}}
    for shape in [(2100, 130), (130, 2200), (2, 20_000)]:
        check_reduce(run, random_array(rng, "i64", shape), "i64", "argmin", "both", small_tiles)


@pytest.mark.gpu
@pytest.mark.parametrize("op, kind", [("sum", "u8"), ("min", "f32"), ("argmax", "i16")])
def test_reduce_with_more_blocks_than_run_at_once(run, rng, op, kind):
    x = random_array(rng, kind, (2051, 4099))
    for axis in (None, "both"):
        check_reduce(run, x, kind, op, axis)


def test_reduce_of_nothing(run, client):
    for shape in [(0, 3), (3, 0), (0, 0), (0, 5000), (5000, 0)]:
        for axis in (0, 1, "both"):
            check_reduce(run, np.zeros(shape, np.uint16), "u16", "sum", axis)
    check_reduce(run, np.zeros((3, 0), np.float32), "f32", "min", 0)
    for shape, axis in [([0], None), ([0, 3], 0), ([3, 0], 1), ([3, 0], "both"), ([0, 3], "both")]:
        args = {"x": {"shape": shape}, "op": "min", "axis": axis}
        error = client.error("run", template="reduce", args=args)
        assert (error.kind, error.field) == ("invalid", "args.x")


def check_scan(run, x, kind, exclusive, settings=None):
    y = run("scan", settings, x=pack(x, kind), exclusive=exclusive)["y"]
    terms = widen(x).ravel()
    if exclusive:
        terms = np.concatenate([np.zeros(1, terms.dtype), terms])[:-1]
    with np.errstate(invalid="ignore"):
        assert_sums(y, terms.cumsum(), abs(terms).cumsum(), sum_dtype(kind))


@pytest.mark.parametrize(
    "kind, exclusive",
    [(kind, exclusive) for kind in DTYPES for exclusive in (False, True)]
    if FULL
    else [("i8", False), ("u32", True), ("f16", True), ("f32", False)],
)
def test_scan(run, rng, kind, exclusive):
    for shape in [*lengths("f32"), (3, 5)]:
        check_scan(run, random_array(rng, kind, shape), kind, exclusive)
    for x in variations(rng, kind, 9001):
        check_scan(run, x, kind, exclusive)


def test_scan_of_more_tiles_than_two_digits_count(run, rng):
    for n in (256 * 70, 256 * 2100):  # the second lags, and finds what the first left behind
        x = random_array(rng, "i64", n)
        check_scan(run, x, "i64", False, {"block": 64, "defines": {"PACKS": 2, "LAG_MIB": 4}})


# One bin; several copies of each; one copy, in opt-in memory; two slices; too many for slices.
BIN_COUNTS = [1, 100, 32768, 65536, 500_000]


def check_histogram(run, x, kind, bins, bounds):
    counts = run("histogram", x=pack(x, kind), bins=bins, range=bounds)["counts"]
    expected, _ = np.histogram(x.astype(np.float32) if kind == "f16" else x, bins, bounds)
    assert_same(counts, expected)


@pytest.mark.parametrize(
    "kind, bins",
    [(kind, bins) for kind in DTYPES for bins in BIN_COUNTS]
    if FULL
    else [("i8", 100), ("f32", 100), ("f32", 32768), ("u16", 65536), ("i64", 1), ("f64", 500_000)],
)
def test_histogram(run, rng, kind, bins):
    if is_float(kind):
        ranges = [(-1.3, 2.1), (0, 1), (-1, 1)]
    else:
        limits = np.iinfo(DTYPES[kind])
        ranges = [
            (float(limits.min // 2), float(min(limits.max, 2**52))),
            (0, 100),
            (-50, 250),
            (-8, 8),
            (0.1, 7.3),
        ]
    for low, high in ranges:
        edges = np.linspace(low, high, bins + 1)[rng.integers(bins + 1, size=999)]
        edges = np.array([low, high, 0, *edges])
        if not is_float(kind):
            edges = edges.clip(limits.min, limits.max)
        edges = unpack(pack(edges, kind))
        below = np.nextafter(edges, -np.inf) if is_float(kind) else edges - 1
        near = unpack(pack(np.concatenate([edges, below]), kind))
        x = np.concatenate([near, *variations(rng, kind, 3001)])
        check_histogram(run, x, kind, bins, (low, high))
    check_histogram(run, x[:0], kind, bins, (low, high))
    check_histogram(run, np.ones(MANY_BLOCKS, x.dtype), kind, bins, (low, high))


def test_histogram_over_ranges_that_strain_a_float(run, rng):
    for low, high in [(1000, 1000.01), (-3e38, 3e38), (0, 1e-40), (1e30, 1.5e30)]:
        edges = np.linspace(low, high, 101).astype(np.float32)
        x = np.concatenate([edges, rng.uniform(low, high, 999).astype(np.float32)])
        counts = run("histogram", x=pack(x, "f32"), bins=100, range=[low, high])["counts"]
        assert_same(counts, np.histogram(x, edges)[0])


@every_type("u8", "bf16", "f32", "i64")
def test_transpose(run, rng, kind):
    for shape in [(0, 4), (4, 0), (3, 5003), (4099, 4), (127, 129), (144, 272), *MATRICES]:
        x = random_array(rng, kind, shape)
        assert_same(run("transpose", x=pack(x, kind))["y"], x.T)


FILTERS = [([5, 5], "zero"), ([3, 4], "clamp"), ([15, 15], "clamp"), ([1, 9], "zero")]


def correlate(x, taps, border):
    margins = [(size // 2, (size - 1) // 2) for size in taps.shape]
    padded = np.pad(x.astype(np.float64), margins, "edge" if border == "clamp" else "constant")
    height, width = x.shape
    return sum(tap * padded[i : i + height, j : j + width] for (i, j), tap in np.ndenumerate(taps))


@pytest.mark.parametrize(
    "kind, filter_shape, border",
    [(kind, *rest) for kind in DTYPES for rest in FILTERS]
    if FULL
    else [(kind, *rest) for kind, rest in zip(["f32", "u8", "f64", "f16"], FILTERS, strict=True)],
)
def test_conv2d(run, rng, kind, filter_shape, border):
    real = kind if is_float(kind) else "f32"
    taps = random_array(rng, real, filter_shape)
    rounding = {"f16": 2**-11, "bf16": 2**-8}.get(kind, 0)
    for shape in [(1, 1), (2, 300), (300, 3), (31, 127), (32, 128), (33, 129), (101, 404)]:
        x = random_array(rng, kind, shape)
        y = run("conv2d", x=pack(x, kind), filter=pack(taps, real), border=border)["y"]
        magnitude = correlate(abs(x.astype(np.float64)), abs(taps), border)
        assert_sums(y, correlate(x, taps, border), magnitude, DTYPES[real], rounding)
    empty = run("conv2d", x=pack(x[:0], kind), filter=pack(taps, real), border=border)["y"]
    assert empty.shape == (0, x.shape[1])


@every_type("u8", "f32")
def test_views_at_any_offset_give_the_same_and_touch_nothing_else(client, run, rng, kind):
    shape, real = [128, 144], kind if is_float(kind) else "f32"
    x = rng.integers(0, 8, shape).astype(DTYPES[kind])
    taps = pack(rng.integers(0, 2, FILTERS[0][0]), real)
    calls = [("reverse", "y", {}), ("transpose", "y", {}), ("scan", "y", {})]
    calls += [
        ("conv2d", "y", {"filter": taps}),
        ("histogram", "counts", {"bins": 100, "range": [0, 9]}),
    ]
    calls += [
        ("reduce", "result", {"op": "min", "axis": 0}),
        ("reduce", "result", {"op": "argmax"}),
    ]
    for template, output, args in calls:
        plain = client.call(
            "run", template=template, args={"x": pack(x, kind), **args}, encoding="base64"
        )
        plain = plain["outputs"][output]
        expected = unpack(plain).ravel()
        for before_x, before_y in [(1, 0), (3, 1), (0, 3)]:
            source = client.call(
                "buffer.create", **pack(np.pad(x.ravel(), (before_x, 5), constant_values=99), kind)
            )
            target = client.call(
                "buffer.create", **pack(np.full(before_y + expected.size + 5, 77), plain["type"])
            )
            views = {
                "x": {"buffer": source["buffer"], "offset": before_x, "shape": shape},
                output: {"buffer": target["buffer"], "offset": before_y, "shape": plain["shape"]},
            }
            assert run(template, **views, **args) == {}
            written = unpack(client.call("buffer.read", buffer=target["buffer"]))
            assert_same(written, np.pad(expected, (before_y, 5), constant_values=77))


def test_float_sums_have_the_same_bits_on_every_run(client, run, rng):
    x = {
        "buffer": client.call("buffer.create", **pack(rng.standard_normal(MANY_BLOCKS), "f32"))[
            "buffer"
        ]
    }
    for template, args in [
        ("reduce", {"x": x, "op": "sum"}),
        ("dot", {"a": x, "b": x}),
        ("scan", {"x": x}),
    ]:
        runs = [run(template, **args) for _ in range(2 if DEVICE == "sim" else 10)]
        assert len({output.tobytes() for outputs in runs for output in outputs.values()}) == 1


def test_a_new_size_costs_no_compile(client):
    calls = [
        ("reverse", {}),
        ("scan", {}),
        ("transpose", {}),
        ("reduce", {"op": "min", "axis": "both"}),
    ]
    calls += [
        ("histogram", {"bins": 100, "range": [0, 1]}),
        ("conv2d", {"filter": {"shape": [5, 5]}}),
    ]
    for template, args in calls:
        jobs = [{"x": {"shape": shape}, **args} for shape in ([1, 1], [3, 9999], [4099, 4096])]
        keys = {
            client.call("compile", template=template, type="f32", args=job)["kernel"]
            for job in jobs
        }
        assert len(keys) == 1


def test_every_example_runs(client):
    templates = client.call("templates")["templates"]
    expected = {
        "conv2d": {"y": [[2, 1, -4], [-10, -8, -16]]},
        "dot": {"result": 32},
        "histogram": {"counts": [1, 2, 1, 2]},
        "reduce": {"result": 14},
        "reverse": {"y": [4, 3, 2, 1]},
        "scan": {"y": [1, 3, 6, 10]},
        "transpose": {"y": [[1, 4], [2, 5], [3, 6]]},
    }
    assert [template["name"] for template in templates] == list(expected)
    for template in templates:
        outputs = client.outputs(**template["example"], type="f32")
        assert {name: y.tolist() for name, y in outputs.items()} == expected[template["name"]]


def test_the_type_comes_from_the_arrays_or_is_f64(run):
    assert run("dot", a=[1, 2], b=pack([3, 4], "i64"))["result"].dtype == np.int64
    assert run("dot", a=[1, 2], b=[3, 4])["result"].dtype == np.float64


def test_an_output_can_be_renamed_or_kept_in_a_temp(client):
    steps = [
        {"template": "reverse", "args": {"x": [1, 2, 3], "y": {"temp": "turned"}}},
        {"template": "scan", "args": {"x": {"temp": "turned"}, "y": {"out": "sums"}}},
    ]
    outputs = client.outputs(steps=steps, type="f32", temps={"turned": {"count": 3}})
    assert {name: y.tolist() for name, y in outputs.items()} == {"sums": [3, 5, 6]}


@pytest.mark.parametrize(
    "template, args, settings, field, words",
    [
        ("dot", {"a": [1, 2], "b": [1, 2, 3]}, {}, "args.b", "[3], but must have shape [2]"),
        ("dot", {"a": [1, 2]}, {}, "args.b", "needs the argument"),
        ("dot", {"a": [1], "b": 2}, {}, "args.b", "must be an array"),
        ("dot", {"a": pack([1], "i8"), "b": pack([1], "u8")}, {}, "args.b", "u8"),
        ("reverse", {"x": pack([1], "i8")}, {"type": "f32"}, "args.x", "f32"),
        ("reverse", {"x": [1, 2], "y": {"count": 3}}, {}, "args.y", "3 elements"),
        ("reduce", {"x": [1], "op": "mean"}, {}, "args.op", '"argmax"'),
        ("reduce", {"x": [1], "op": "sum", "axes": 1}, {}, "args.axes", 'mean "axis"'),
        ("reduce", {"x": [[1]], "op": "sum", "axis": 2}, {}, "args.axis", '"both"'),
        ("reduce", {"x": [1], "op": "sum", "axis": 0}, {}, "args.x", "2 dimensions"),
        ("reduce", {"x": [1], "op": "sum", "rows": {"count": 1}}, {}, "args.rows", "no output"),
        ("scan", {"x": [1], "exclusive": "yes"}, {}, "args.exclusive", "true"),
        ("scan", {"x": [1], "y": {"type": "i32", "count": 1}}, {"type": "i32"}, "args.y", "i64"),
        ("histogram", {"x": [1], "bins": 0, "range": [0, 1]}, {}, "args.bins", "from 1"),
        ("histogram", {"x": [1], "bins": 1.5, "range": [0, 1]}, {}, "args.bins", "whole"),
        ("histogram", {"x": [1], "bins": 2, "range": [1, 1]}, {}, "args.range", "below"),
        ("histogram", {"x": [1], "bins": 2, "range": [0, "inf"]}, {}, "args.range", "finite"),
        ("histogram", {"x": [1], "bins": 2, "range": ["nan", 1]}, {}, "args.range", "nan"),
        ("histogram", {"x": [1], "bins": 2, "range": [0, 1, 2]}, {}, "args.range", "two numbers"),
        (
            "histogram",
            {"x": [1], "bins": 99, "range": [0, 1]},
            {"shared_bytes": 8},
            "shared_bytes",
            "396",
        ),
        ("transpose", {"x": [1, 2]}, {}, "args.x", "2 dimensions"),
        ("conv2d", {"x": [[1]], "filter": [[]]}, {}, "args.filter", "empty"),
        ("conv2d", {"x": [[1]], "filter": {"shape": [65, 65]}}, {}, "args.filter", "4225"),
        ("conv2d", {"x": pack([[1]], "u8"), "filter": pack([[1]], "u8")}, {}, "args.filter", "f32"),
        ("reverse", {"x": [1]}, {"block": 100}, "block", "256"),
        ("reverse", {"x": [1]}, {"block": 64, "defines": {"BLOCK": 128}}, "block", "BLOCK"),
        ("reverse", {"x": [1]}, {"defines": {"PACKS": 3}}, "defines.PACKS", "[1,2,4,8]"),
        ("reverse", {"x": [1]}, {"shared_bytes": 64}, "shared_bytes", "its own"),
        ("reduce", {"x": [1], "op": "sum"}, {"defines": {"OP": "MAX"}}, "defines.OP", "no define"),
    ],
)
def test_bad_calls_name_the_field(client, template, args, settings, field, words):
    error = client.error("run", template=template, args=args, **settings)
    assert (error.kind, error.field) == ("invalid", field)
    assert words in error.message


def test_an_output_may_touch_an_input_but_not_overlap_it(client, run):
    buffer = client.call("buffer.create", type="f32", data=[1, 2, 3, 0, 0, 0])["buffer"]
    x, over, beside = ({"buffer": buffer, "offset": at, "shape": [3]} for at in (0, 2, 3))
    error = client.error("run", template="reverse", args={"x": x, "y": over})
    assert (error.kind, error.field) == ("invalid", "args.y")
    run("reverse", x=x, y=beside)
    assert client.call("buffer.read", buffer=buffer)["data"] == [1, 2, 3, 3, 2, 1]


@pytest.mark.skipif(not FULL, reason="compiles many kernels; set KJIT_TEST_FULL=1")
def test_every_tunable_value_gives_the_same_result(client, rng):
    x = pack(rng.integers(0, 9, (200, 512)), "i32")
    calls = {
        "reverse": {"x": x},
        "dot": {"a": x, "b": x},
        "reduce": {"x": x, "op": "argmax", "axis": "both"},
        "scan": {"x": x},
        "histogram": {"x": x, "bins": 100, "range": [0, 9]},
        "transpose": {"x": x},
        "conv2d": {"x": x, "filter": rng.integers(0, 9, (5, 5)).tolist()},
    }
    for template in client.call("templates")["templates"]:
        job = {"template": template["name"], "args": calls[template["name"]], "encoding": "base64"}
        space = template["defines"]
        if template["name"] == "reduce":
            del space["BLOCKS_PER_SM"]  # which is for rows alone
        tuned = [{**job, "defines": {name: value}} for name in space for value in space[name]]
        if template["name"] == "histogram":
            tuned += [{**job, "shared_bytes": size} for size in (400, 1000, 100_000)]
        assert not client.call("warm", kernels=tuned)["failed"]
        expected = client.call("run", **job)["outputs"]
        assert all(client.call("run", **each)["outputs"] == expected for each in tuned)


@pytest.mark.gpu
def test_more_than_2_to_the_32_elements(client, run):
    height, width = 65539, 65552
    n = height * width
    marks = {5: 1, 2**32 + 1: 2, n - 1: 3}

    def create(kind, shape):
        return client.call("buffer.create", type=kind, shape=shape)["buffer"]

    def read(buffer, at):
        return client.call("buffer.read", buffer=buffer, offset=at, shape=[1])["data"][0]

    source, target = create("u8", [height, width]), create("u8", [n])
    for at, value in marks.items():
        client.call("buffer.write", buffer=source, offset=at, shape=[1], data=[value])
    x, y = {"buffer": source}, {"buffer": target}
    assert run("reduce", x=x, op="argmax")["result"] == n - 1
    assert run("dot", a=x, b=x)["result"] == 14
    assert run("histogram", x=x, bins=4, range=[0, 4])["counts"].tolist() == [n - 3, 1, 1, 1]
    both = run("reduce", x=x, op="argmax", axis="both")
    assert (both["rows"][-1], both["cols"][-1], both["result"]) == (width - 1, height - 1, n - 1)
    run("reverse", x=x, y=y)
    assert all(read(target, n - 1 - at) == value for at, value in marks.items())
    run("transpose", x=x, y=y)
    assert all(read(target, at % width * height + at // width) == v for at, v in marks.items())
    wide = create("f32", [n])
    run("conv2d", x=x, filter=[[2]], y={"buffer": wide})
    assert all(read(wide, at) == 2 * value for at, value in marks.items())
    client.call("buffer.free", buffer=target)
    sums = create("f32", [n])
    run("scan", x={"buffer": wide}, y={"buffer": sums})
    assert [read(sums, at) for at in (4, 2**32, 2**32 + 1, n - 1)] == [0, 2, 6, 12]
