"""Values are checked against the kernel's real signature, and converted to it."""

import base64
import struct

import kernels
import numpy as np
import pytest
from harness import DTYPES, pack, random_array, unpack
from kernels import data_of

ECHO = """__global__ void echo(const T* x, T last, T* y, int n) {
    for (int i = threadIdx.x; i <= n; i += blockDim.x) y[i] = i < n ? x[i] : last;
}"""
AGGREGATES = """
struct Mixed { char c; double d; short s; };
enum class Mode : unsigned char { off, on };
__global__ void spread(Mixed m, float4 v, bool flag, Mode mode, const int2* pairs,
                       const void* raw, const float* optional, double* y) {
    y[0] = m.c, y[1] = m.d, y[2] = m.s, y[3] = v.x + v.y * v.z - v.w, y[4] = flag;
    y[5] = (int)mode, y[6] = pairs[1].y, y[7] = ((const unsigned char*)raw)[2], y[8] = !optional;
}"""


def echo(type_name, x, last, count=None, **keys):
    count = len(x) if count is None else count
    args = [x, last, {"count": count + 1, "out": "y"}, count]
    return dict(source=ECHO, entry="echo", type=type_name, grid=1, block=64, args=args, **keys)


def as_json(value):
    return str(value) if isinstance(value, int) and abs(value) >= 2**53 else value


@pytest.mark.parametrize("type_name", DTYPES)
def test_every_type_keeps_its_bits_as_a_list_and_as_base64(client, type_name):
    x = random_array(np.random.default_rng(1), type_name, 20_000)
    if x.dtype.kind != "f":
        x[:2] = np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
    listed = [as_json(value) for value in x.tolist()]
    expected = np.append(x, x[:1])
    for encoding in ("data", "base64"):
        for argument in (listed, pack(x, type_name)):
            job = echo(type_name, argument, listed[0], len(x), encoding=encoding)
            output = client.call("run", **job)["outputs"]["y"]
            assert encoding in output
            assert unpack(output).tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    ("type_name", "value"),
    [
        ("u64", "9007199254740993"),
        ("u64", "18446744073709551615"),
        ("i64", "-9223372036854775808"),
        ("i64", 9007199254740991),
        ("f64", 0.30000000000000004),
        ("f64", 5e-324),
        ("f64", "nan"),
        ("f32", "-inf"),
        ("f16", 0.375),
        ("f16", -2.5),
        ("bf16", "inf"),
    ],
)
def test_scalars_come_back_as_they_were_written(client, type_name, value):
    assert data_of(client.call("run", **echo(type_name, [value], value)), "y") == [value, value]


@pytest.mark.parametrize(
    ("type_name", "value", "words"),
    [
        ("u64", 9007199254740993, "string"),
        ("u64", "18446744073709551616", "number"),
        ("u8", 256, "0 to 255"),
        ("u32", -1, "range"),
        ("i8", -129, "-128"),
        ("i32", "nan", "whole"),
        ("f16", 70000, "infinite"),
        ("f32", 1e39, "infinite"),
        ("f32", None, "number"),
        ("f32", "2 apples", "number"),
    ],
)
def test_what_does_not_fit_is_refused(client, type_name, value, words):
    scalar = client.error("run", **echo(type_name, [1], value))
    assert (scalar.kind, scalar.field) == ("invalid", "args[1]")
    element = client.error("run", **echo(type_name, [1, 1, value], 1))
    assert (element.kind, element.field) == ("invalid", "args[0][2]")
    assert words in scalar.message and words in element.message


def test_numbers_take_the_parameters_type(client):
    assert data_of(client.call("run", **kernels.scale([1, 2], 0.75)), "x") == [0.75, 1.5]
    assert data_of(client.call("run", **kernels.scale([1, 2], 2)), "x") == [2, 4]
    for n in (5_000_000_000, 1.5):
        assert client.error("run", **kernels.job("scale", [1], 2, n)).field == "args[2]"


@pytest.mark.parametrize("count", [0, 3, 5])
def test_a_wrong_count_shows_the_signature(client, count):
    error = client.error("run", **kernels.job("add", *[[1]] * count))
    assert (error.kind, error.field) == ("invalid", "args")
    assert "add(const int*, const int*, int*, int)" in error.message


@pytest.mark.parametrize(
    ("array", "words"),
    [
        (7, "expected an array"),
        ({"data": [1], "type": "f64"}, "holds f64"),
        ([[1, 2], [3]], "same length"),
        ({"data": [1, 2, 3], "shape": [2, 2]}, "4 elements"),
        ({"base64": "AAAA"}, "3 came"),
        ({"base64": "***"}, "base64"),
        ({"data": [1], "count": 1}, "not both"),
        ({"cuont": 1}, '"count"'),
        ({"out": "y"}, "shape"),
        ({"count": 2**61}, "whole number"),
        ({"count": -1}, "whole number"),
        ({"shape": [2**40, 2**40]}, "at most"),
    ],
)
def test_bad_arrays(client, array, words):
    error = client.error("run", **kernels.job("scale", array, 1, 0))
    assert error.field.startswith("args[0]")
    assert words in error.message


def test_nested_lists_give_a_shape(client):
    x = np.arange(600).reshape(2, 300)
    job = kernels.job("scale", {"data": x.tolist(), "out": "x"}, 2, 600, threads=600, block=32)
    np.testing.assert_array_equal(client.outputs(**job)["x"], 2 * x)


def test_two_outputs_need_two_names(client):
    same = {"count": 1, "out": "y"}
    assert "two outputs" in client.error("run", **kernels.job("add", same, [1], same, 1)).message


def spread(**changes):
    args = {
        "m": {"base64": base64.b64encode(struct.pack("bdh6x", -3, 2.5, 700)).decode()},
        "v": [1, 2, 3, 0.5],
        "flag": True,
        "mode": 1,
        "pairs": [[1, 2], [3, 4]],
        "raw": {"base64": "AAAJ"},
        "optional": None,
        "y": {"count": 9, "out": "y"},
        **changes,
    }
    return dict(source=AGGREGATES, entry="spread", grid=1, block=1, args=list(args.values()))


def test_structs_vectors_enums_and_untyped_pointers(client):
    assert data_of(client.call("run", **spread()), "y") == [-3, 2.5, 700, 6.5, 1, 1, 4, 9, 1]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"m": {"base64": base64.b64encode(bytes(11)).decode()}}, "24 bytes, not 11"),
        ({"m": [1, 2, 3]}, "base64"),
        ({"v": [1, 2, 3]}, "4 elements, not 3"),
        ({"flag": 2}, "true or false"),
        ({"raw": [1, 2, 3]}, '"type"'),
    ],
)
def test_bad_aggregates(client, changes, words):
    assert words in client.error("run", **spread(**changes)).message


def test_a_view_must_be_aligned_for_its_pointee(client):
    pairs = kernels.new_buffer(client, list(range(8)))
    assert "multiple of 8" in client.error("run", **spread(pairs={**pairs, "offset": 1})).message
    assert data_of(client.call("run", **spread(pairs={**pairs, "offset": 2})), "y")[6] == 5


@pytest.mark.parametrize(
    ("index", "value", "words"),
    [
        (0, {"width": 2}, 'struct is passed as {"base64"}'),
        (1, [1, 2], "does not point to numbers"),
        (2, [[1, 2], [3, 4]], "one flat array"),
        (3, "hello", "with a 0 last"),
    ],
)
def test_what_cannot_be_sent_as_it_is_in_c_is_explained(client, index, value, words):
    source = "struct P { int width; }; __global__ void k(P, P*, float**, const char*) {}"
    args = [{"base64": "AAAAAA=="}, None, None, None]
    args[index] = value
    error = client.error("run", source=source, entry="k", grid=1, block=1, args=args)
    assert words in error.message


def test_long_lists_of_one_length_are_still_separate_arguments(client):
    a, b = list(range(300)), [[k, 2 * k, 3 * k] for k in range(100)]
    source = '__global__ void k(int* a, int* b) { printf("%d", a[299] + b[299]); }'
    for args in [a, a], [a, b]:
        result = client.call("run", source=source, entry="k", grid=1, block=1, args=args)
        assert int(result["stdout"]) == 299 + np.ravel(args[1])[299]
