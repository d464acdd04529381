"""Past each limit comes a quick refusal, and the daemon carries on."""

import json
import socket

import kernels
import pytest
from harness import Daemon, pack, wait_until
from kernels import assert_serves, data_of, job

LIMITS = dict(
    message_bytes=1 << 20,
    reply_bytes=8 << 20,
    connections=6,
    jobs_in_flight=8,
    prepared_jobs=2,
    buffers=3,
    device_memory_bytes=32 << 20,
    modules=2,
)


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("l"), limits=LIMITS) as running:
        yield running


def test_info_states_them(client):
    assert LIMITS.items() <= client.call("info")["limits"].items()


def test_an_oversized_message_is_refused_before_it_ends(client):
    client.socket.sendall(
        b'{"jsonrpc":"2.0","id":"big","method":"run","params":{"source":"' + b"x" * (2 << 20)
    )
    reply = client.read()
    assert (reply["id"], reply["error"]["data"]["kind"]) == ("big", "limit")
    client.socket.sendall(b'xxxx"}}\n')
    assert_serves(client)


def test_an_oversized_notification_still_stops_what_follows(client):
    view = kernels.new_buffer(client, [0])
    client.notify("buffer.write", **view, data=[1], base64="A" * (2 << 20))
    assert client.error("run", **job("bump", view, 1)).kind == "limit"
    assert kernels.read(client, view) == [0]


def test_a_huge_reply_is_refused_before_anything_runs(client):
    error = client.error("run", **job("poke", {"count": 1_000_000_000, "out": "y"}, 0))
    assert error.kind == "limit" and "reply_bytes" in error.message


def test_device_memory_is_bounded_and_comes_back(client):
    first = client.call("buffer.create", type="u8", count=20 << 20)["buffer"]
    error = client.error("buffer.create", type="u8", count=20 << 20)
    assert error.kind == "out_of_memory" and str(32 << 20) in error.message
    assert client.error("run", **job("poke", {"count": 5 << 20}, 0)).kind == "out_of_memory"
    client.call("buffer.free", buffer=first)
    sent = [client.send("run", **job("poke", {"count": 5 << 20}, 0)) for _ in range(4)]
    assert all(client.result(each)["outputs"] == {} for each in sent)


@pytest.mark.gpu
def test_the_devices_own_limit_gives_the_same_error(start_daemon):
    with start_daemon().connect() as client:
        total = client.call("info")["devices"][0]["memory_bytes"]
        assert (
            client.error("buffer.create", type="u8", count=total - (8 << 20)).kind
            == "out_of_memory"
        )
        assert_serves(client)


def test_counts_of_buffers_and_prepared_jobs(client):
    wait_until(lambda: client.call("stats")["memory"]["buffers"] == 0)
    for _ in range(3):
        client.call("buffer.create", type="u8", count=1)
    assert client.error("buffer.create", type="u8", count=1).kind == "limit"
    for _ in range(2):
        client.call("prepare", **kernels.scale([1], 2))
    assert client.error("prepare", **kernels.scale([1], 2)).kind == "limit"


def test_one_connection_too_many_is_told_why(daemon, client):
    wait_until(lambda: client.call("stats")["connections"] == 1)
    others = [daemon.connect() for _ in range(6)]
    assert "limits.connections" in others[-1].read()["error"]["message"]
    for other in others:
        other.close()
    wait_until(lambda: client.call("stats")["connections"] == 1)


def test_modules_are_unloaded_but_never_one_in_use(daemon, client):
    flag = kernels.new_buffer(client, [0], name="go")
    waiting = client.send("run", **job("wait_for", flag))
    with daemon.connect() as other, daemon.connect() as releaser:
        sent = [other.send("run", **kernels.scale([1], k, defines={"K": k % 4})) for k in range(12)]
        wait_until(lambda: releaser.call("stats")["cache"]["memory_entries"] >= 5)
        releaser.call("buffer.write", **flag, data=[1])
        assert [data_of(other.result(each), "x") for each in sent] == [[k] for k in range(12)]
    client.result(waiting)
    assert client.call("stats")["memory"]["modules"] <= 2
    client.call("buffer.free", **flag)


def test_a_client_that_never_reads_gets_back_pressure(daemon, client):
    params = job("poke", {"count": 1 << 20, "out": "y"}, 0, encoding="base64")
    line = (
        json.dumps({"jsonrpc": "2.0", "id": 1, "method": "run", "params": params}).encode() + b"\n"
    )
    client.call("run", **params)
    with daemon.connect() as deaf:
        deaf.socket.settimeout(1)
        with pytest.raises(socket.timeout):
            for _ in range(100_000):
                deaf.socket.sendall(line)
        assert client.call("stats")["memory"]["message_bytes"] < 128 << 20
        assert_serves(client)
    wait_until(lambda: client.call("stats")["connections"] == 1)
    assert client.call("stats")["memory"]["message_bytes"] < 1 << 20


def test_jobs_past_the_limit_go_with_their_client_too(daemon, client):
    with daemon.connect() as leaver:
        for _ in range(20):
            leaver.send("run", **job("linger", None, 1), repeat=10**9)
    wait_until(lambda: client.call("stats")["connections"] == 1)


def test_one_budget_bounds_all_parsing(start_daemon):
    daemon = start_daemon(device="none", limits={"message_memory_bytes": 4 << 20})
    with daemon.connect() as client:
        error = client.error("run", template="reverse", args={"x": pack([0] * 1_000_000, "f32")})
        assert error.kind == "limit" and "message_memory_bytes" in error.message
        error = client.error("run", template="reverse", args={"x": [["1"]] * 50_000})
        assert error.kind == "limit" and "values" in error.message
        assert client.call("info")["ready"]
