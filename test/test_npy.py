"""`.npy` files through `kjit buffer`: what NumPy wrote must come back as NumPy reads it."""

import io
import json
import os

import numpy as np
import pytest

from harness import DTYPES, random_array, unpack


def npy_bytes(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def with_header(header, data=b""):
    return b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header.encode() + data


@pytest.fixture
def round_trip(daemon, client, tmp_path):
    def through_a_buffer(contents):
        (tmp_path / "in.npy").write_bytes(contents)
        created = daemon.cli("buffer", "create", "npy", "@in.npy", cwd=tmp_path)
        assert created.returncode == 0, created.stderr
        held = unpack(client.call("buffer.read", buffer="npy", encoding="base64"))
        read = daemon.cli("buffer", "read", "npy", "-o", "out.npy", cwd=tmp_path)
        client.call("buffer.free", buffer="npy")
        assert read.returncode == 0, read.stderr
        np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), held, strict=True)
        return held

    return through_a_buffer


@pytest.mark.parametrize("type_name", [name for name in DTYPES if name != "bf16"])
def test_every_type_in_both_byte_orders(round_trip, type_name):
    array = random_array(np.random.default_rng(1), type_name, (3, 5))
    swapped = np.asfortranarray(array.astype(array.dtype.newbyteorder(">")))
    for saved in (array, swapped):
        np.testing.assert_array_equal(round_trip(npy_bytes(saved)), array, strict=True)


@pytest.mark.parametrize(
    "shape", [(), (0,), (4, 0, 2), (7,), (33, 65), (2, 3, 4), (3, 2, 5, 4, 35)]
)
def test_fortran_order_in_any_rank(round_trip, shape):
    array = random_array(np.random.default_rng(2), "i16", shape)
    saved = npy_bytes(np.array(array, order="F"))
    np.testing.assert_array_equal(round_trip(saved), array, strict=True)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_each_version_and_booleans(round_trip, version):
    assert round_trip(npy_bytes(np.array([True, False]), version)).tolist() == [1, 0]


def test_a_header_from_another_writer(round_trip):
    header = '{"shape":(2L,1L),"fortran_order":False,"descr":"i4"}\n'
    assert round_trip(with_header(header, b"\1\0\0\0\2\0\0\0")).tolist() == [[1], [2]]


def test_bfloat16_is_saved_as_float32(daemon, tmp_path):
    daemon.cli("buffer", "create", "bf", "1.5,-3,nan", "--type", "bf16", check=True)
    daemon.cli("buffer", "read", "bf", "-o", tmp_path / "bf.npy", check=True)
    daemon.cli("buffer", "free", "bf", check=True)
    expected = np.array([1.5, -3, np.nan], np.float32)
    np.testing.assert_array_equal(np.load(tmp_path / "bf.npy"), expected, strict=True)


def test_a_pipe_serves_as_a_file(daemon):
    reading, writing = os.pipe()
    os.write(writing, npy_bytes(np.arange(4)))
    os.close(writing)
    daemon.cli("buffer", "create", "piped", "@/dev/stdin", stdin=reading, check=True)
    os.close(reading)
    assert json.loads(daemon.cli("buffer", "read", "piped").stdout)["data"] == [0, 1, 2, 3]
    daemon.cli("buffer", "free", "piped", check=True)


GOOD = npy_bytes(np.arange(4.0))
HEADER = "{'descr': '<f4', 'fortran_order': False, 'shape': %s}"


@pytest.mark.parametrize(
    "contents, cause",
    [
        (b"", "not a .npy file"),
        (b"1,2,3,4,5,6,7,8\n", "numpy.save"),
        (b"PK\3\4" + GOOD, ".npz"),
        (GOOD[:-1], "takes 32 bytes, but it has 31"),
        (GOOD + GOOD, "one array to a file"),
        (GOOD[:40], "damaged"),
        (GOOD.replace(b"NUMPY\1", b"NUMPY\4"), "version is 4"),
        (npy_bytes(np.zeros(2, complex)), "'<c16'"),
        (npy_bytes(np.array(["text"])), "'<U4'"),
        (npy_bytes(np.array([None])), "'|O'"),
        (npy_bytes(np.zeros(2, [("a", "f4")])), "records"),
        (npy_bytes(np.zeros([1] * 9)), "more than 8 dimensions"),
        (with_header(HEADER % "(4294967296, 4294967296)"), "at most"),
        (with_header(HEADER % "(18446744073709551617,)", b"1234"), "at most"),
        (with_header(HEADER % "(-1,)"), "damaged"),
        (with_header(HEADER % "(1 1)", b"1234"), "damaged"),
        (with_header("{'descr': '<f4', 'shape': ()}", b"1234"), "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_says_why(daemon, tmp_path, contents, cause):
    (tmp_path / "bad.npy").write_bytes(contents)
    done = daemon.cli("buffer", "create", "bad", "@bad.npy", cwd=tmp_path)
    assert done.returncode == (6 if cause == "at most" else 3), done.stderr
    assert "bad.npy" in done.stderr and cause in done.stderr, done.stderr
