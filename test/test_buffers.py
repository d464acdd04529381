"""Buffers, and host memory that a client shares."""

import fcntl
import json
import mmap
import os
import resource
import socket

import kernels
import numpy as np
import pytest
from harness import pack, unpack, wait_until
from kernels import new_buffer, read


def test_views(client):
    made = client.call("buffer.create", type="i16", data=[[1, 2, 3], [4, 5, 6]])
    view = {"buffer": made["buffer"]}
    assert client.call("buffer.read", **view) == dict(
        type="i16", shape=[2, 3], data=[1, 2, 3, 4, 5, 6]
    )
    client.call("buffer.write", **view, offset=4, data=[50, 60])
    assert read(client, {**view, "offset": 3}) == [4, 50, 60]
    assert read(client, {**view, "offset": 1, "shape": [1, 2]}) == [2, 3]
    assert read(client, {**view, "offset": 6}) == []


@pytest.mark.parametrize(
    ("method", "params", "words"),
    [
        ("buffer.read", {"offset": 5}, "does not fit"),
        ("buffer.read", {"offset": 2, "shape": [3]}, "does not fit"),
        ("buffer.read", {"type": "f32"}, "holds i32"),
        ("buffer.write", {"offset": 3, "data": [1, 2]}, "does not fit"),
        ("buffer.write", {"data": [9, 9, 0.5]}, "whole"),
        ("buffer.write", {"data": [9], "type": "u32"}, "holds i32"),
        ("buffer.write", {}, "data"),
    ],
)
def test_a_refused_call_changes_nothing(client, method, params, words):
    view = new_buffer(client, [1, 2, 3, 4])
    assert words in client.error(method, **view, **params).message
    assert read(client, view) == [1, 2, 3, 4]


def test_large_arrays_in_both_encodings(client):
    x = np.random.default_rng(6).standard_normal(300_001).astype(np.float32)
    view = {"buffer": client.call("buffer.create", **pack(x, "f32"))["buffer"]}
    client.call("run", **kernels.job("scale", view, 2, x.size, threads=x.size, block=256))
    for encoding in ("data", "base64"):
        np.testing.assert_array_equal(
            unpack(client.call("buffer.read", **view, encoding=encoding)), 2 * x
        )


def test_new_buffers_never_show_earlier_contents(client):
    for _ in range(3):
        view = {"buffer": client.call("buffer.create", type="i32", count=5000)["buffer"]}
        assert not any(read(client, view))
        client.call("buffer.write", **view, data=[-1] * 5000)
        client.call("buffer.free", **view)
    assert client.error("buffer.read", **view).kind == "not_found"


def test_named_buffers_are_shared_and_outlive_their_maker(daemon, client):
    with daemon.connect() as maker:
        private = new_buffer(maker, [1])
        maker.notify("buffer.create", type="i32", data=[5], name='table "1"')
        named = {"buffer": 'table "1"'}
        maker.call("run", **kernels.job("bump", named, 1))
        assert client.error("buffer.read", **private).kind == "not_found"
    assert read(client, named) == [6]
    assert "already" in client.error("buffer.create", type="u8", count=1, name='table "1"').message
    listed = client.call("buffer.list")["buffers"]
    assert [(b["buffer"], b["named"], b["shape"]) for b in listed] == [('table "1"', True, [1])]
    client.call("buffer.free", **named)
    wait_until(lambda: client.call("stats")["memory"]["buffers"] == 0)


def test_read_only_buffers_go_only_to_const_pointers(client):
    table = new_buffer(client, [1, 2], readonly=True)
    job = kernels.job("add", table, table, {"count": 2, "out": "sum"}, 2, block=2)
    assert kernels.data_of(client.call("run", **job), "sum") == [2, 4]
    assert "const" in client.error("run", **kernels.job("bump", table, 1)).message
    assert "read-only" in client.error("buffer.write", **table, data=[0]).message


def test_a_buffer_in_use_is_not_given_to_another(daemon, client):
    with daemon.connect() as writer:
        shared = new_buffer(writer, [0], name="doomed")
        private = new_buffer(writer, [0])
        steps = [kernels.job("linger", view, 300) for view in (shared, private)]
        kernels.start(daemon, writer, steps=steps)
    client.call("buffer.free", **shared)
    fresh = [new_buffer(client, [0] * 64, **keys) for keys in ({}, {"name": "fresh"})]
    wait_until(lambda: client.call("stats")["connections"] == 1)
    assert [any(read(client, view)) for view in fresh] == [False, False]
    client.call("buffer.free", buffer="fresh")


def share(client, size, seals=fcntl.F_SEAL_SHRINK, **params):
    """Maps a new memfd; returns the request's id and the memory."""
    fd = os.memfd_create("test", os.MFD_ALLOW_SEALING)
    os.ftruncate(fd, size)
    fcntl.fcntl(fd, fcntl.F_ADD_SEALS, seals)
    client.last_id += 1
    request = {"jsonrpc": "2.0", "id": client.last_id, "method": "host.map", "params": params}
    socket.send_fds(client.socket, [json.dumps(request).encode() + b"\n"], [fd])
    memory = mmap.mmap(fd, size)
    os.close(fd)
    return client.last_id, memory


@pytest.mark.parametrize("count", [100, 400_000])
def test_jobs_on_host_memory_take_effect_in_order(client, count):
    request, memory = share(client, 4 << 20)
    host = client.result(request)["host"]
    x = np.frombuffer(memory, np.float32, count, offset=64)
    x[:] = np.arange(count)
    place = {"host": host, "offset": 64}
    array = {**place, "shape": [count], "into": place}
    for _ in range(3):
        client.send("run", **kernels.job("scale", array, 2, count, threads=count, block=512))
    copy = client.call("buffer.create", **place, shape=[count], type="f32")["buffer"]
    np.testing.assert_array_equal(x, 8 * np.arange(count))
    client.call("buffer.read", buffer=copy, offset=1, shape=[2], into={"host": host})
    assert np.frombuffer(memory, np.float32, 2).tolist() == [8, 16]

    beyond = {**array, "into": {"host": host, "offset": (4 << 20) - 4}}
    assert "do not fit" in client.error("run", **kernels.job("scale", beyond, 2, 0)).message
    client.call("host.unmap", host=host)
    assert client.error("run", **kernels.job("scale", array, 2, 0)).kind == "not_found"


def test_host_memory_must_be_sealed(client):
    with pytest.raises(Exception, match="F_SEAL_SHRINK"):
        client.result(share(client, 4096, seals=0)[0])
    assert "descriptor" in client.error("host.map").message


def test_memory_that_could_not_be_pinned_is_tried_again(daemon, start_daemon):
    own = start_daemon(cache_dir=str(daemon.cache_dir))
    with own.connect() as client:
        view = new_buffer(client, [7])
        request, memory = share(client, 1 << 20)
        place = {"host": client.result(request)["host"]}
        limits = {
            pid: resource.prlimit(pid, resource.RLIMIT_NOFILE) for pid in own.children("--executor")
        }
        for pid, (_, most) in limits.items():  # so that the memory's descriptor does not arrive
            resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, most))
        assert "host memory" in client.error("buffer.read", **view, into=place).message
        for pid, limit in limits.items():
            resource.prlimit(pid, resource.RLIMIT_NOFILE, limit)
        client.call("buffer.read", **view, into=place)
        assert np.frombuffer(memory, np.int32, 1)[0] == 7


def test_a_refused_descriptor_is_not_taken_for_the_next(client):
    refused, _ = share(client, 4096, bytes=4096)
    with pytest.raises(Exception, match="unknown key"):
        client.result(refused)
    request, memory = share(client, 4096)
    place = {"host": client.result(request)["host"]}
    client.call("buffer.read", **new_buffer(client, [7]), into=place)
    assert np.frombuffer(memory, np.int32, 1)[0] == 7


def test_a_named_buffer_is_freed_even_if_the_client_leaves_first(daemon, client):
    view = new_buffer(client, [0], name="parting")
    with daemon.connect() as hasty:
        hasty.send("run", **kernels.job("linger", None, 50))
        hasty.notify("buffer.free", **view)
    wait_until(lambda: client.call("buffer.list")["buffers"] == [])
