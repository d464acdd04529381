"""JSON-RPC itself: framing, ids, batches, notifications and malformed input."""

import json
import socket

import kernels
import pytest
from harness import wait_until
from kernels import data_of


def exchange(client, text):
    client.socket.sendall(text if isinstance(text, bytes) else text.encode())
    return client.read()


def request(method, request_id=1, **params):
    return {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}


def test_info_and_templates(client):
    info = client.call("info")
    assert (info["protocol"], info["ready"], info["warm_failed"]) == (1, True, [])
    assert info["devices"][0]["shared_bytes_per_block"] > 48 * 1024
    assert info["limits"]["message_bytes"] == 256 << 20
    assert {"dot", "reduce", "reverse"} <= {
        t["name"] for t in client.call("templates")["templates"]
    }


@pytest.mark.parametrize("request_id", [0, -7, 1.5, 2**53 - 1, "", 'a"\n😀', None])
def test_ids_come_back_as_sent(client, request_id):
    client.write(request("info", request_id))
    assert client.read()["id"] == request_id


@pytest.mark.parametrize(
    ("text", "code", "words"),
    [
        ('{"jsonrpc":"2.0","id":1,', -32700, "line 1"),
        ('{"jsonrpc":"2.0","id":1,"method":"info"} x', -32700, "more text"),
        (b'{"jsonrpc":"2.0","id":1,"method":"\xff"}', -32700, "UTF-8"),
        ("[]", -32600, "object"),
        ("7", -32600, "object"),
        ('{"id":1,"method":"info"}', -32600, "jsonrpc"),
        ('{"jsonrpc":"2.0","id":{},"method":"info"}', -32600, "id"),
        ('{"jsonrpc":"2.0","id":1}', -32600, "method"),
        ('{"jsonrpc":"2.0","id":1,"method":"info","parms":{}}', -32600, '"params"'),
        ('{"jsonrpc":"2.0","id":1,"method":"runn"}', -32601, '"run"'),
        ('{"jsonrpc":"2.0","id":1,"method":"run","params":[1]}', -32602, "object"),
        ('{"jsonrpc":"2.0","id":1,"method":"run","params":{"grid":1,"grid":2}}', -32602, "twice"),
        ('{"jsonrpc":"2.0","id":1,"method":"run","params":{"grid":1e999}}', -32602, "too large"),
        ('{"jsonrpc":"2.0","id":1,"method":"run","params":{"source":"\\u0000"}}', -32602, "NUL"),
        ('{"jsonrpc":"2.0","id":1,"method":"run","params":{"source":"C:\\users"}}', -32602, "hex"),
        ("[" * 100 + "]" * 100, -32003, "nest"),
    ],
)
def test_malformed_messages_are_explained_and_the_connection_lives(client, text, code, words):
    error = exchange(client, text + (b"\n" if isinstance(text, bytes) else "\n"))["error"]
    assert error["code"] == code
    assert words in error["message"]
    assert client.call("info")["ready"]


@pytest.mark.parametrize(
    ("change", "kind", "field", "words"),
    [
        ({"blok": 4}, "invalid", "blok", '"block"'),
        ({"type": "f33"}, "invalid", "type", "f32"),
        ({"carveout": 101}, "invalid", "carveout", "percentage"),
        ({"encoding": "hex"}, "invalid", "encoding", "base64"),
        ({"device": 15}, "no_device", "device", "15"),
        ({"threads": 4}, "invalid", "threads", "not both"),
        ({"source_file": "k.cu"}, "invalid", "source_file", '"source"'),
        ({"source": "__global__ void scale() { oops; }"}, "compile_failed", None, "oops"),
    ],
)
def test_bad_jobs_name_the_field(client, change, kind, field, words):
    error = client.error("run", **{**kernels.scale([1], 2), **change})
    assert error.kind == kind
    assert field is None or error.field == field
    assert words in error.message + (error.log or "")


def test_unknown_template(client):
    error = client.error("run", template="dott", args={})
    assert (error.kind, error.field) == ("not_found", "template")
    assert "dot" in error.message


def test_a_message_may_come_in_pieces_with_crlf_and_blank_lines(client):
    text = b"\r\n\n" + json.dumps(request("run", **kernels.scale([1, 2], 3))).encode() + b"\r\n"
    for start in range(0, len(text), 7):
        client.socket.sendall(text[start : start + 7])
    assert data_of(client.read()["result"], "x") == [3, 6]


def test_batches(client):
    notification = {"jsonrpc": "2.0", "method": "info"}
    client.write([notification, notification])
    client.write(
        [request("run", "a", **kernels.scale([1], 5)), notification, 3, request("no", "b")]
    )
    replies = {reply["id"]: reply for reply in client.read()}
    assert replies.keys() == {"a", "b", None}
    assert data_of(replies["a"]["result"], "x") == [5]
    assert (replies[None]["error"]["code"], replies["b"]["error"]["code"]) == (-32600, -32601)


def test_pipelined_jobs_are_answered_in_order_after_a_half_close(client):
    jobs = [request("run", k, **kernels.scale([1], k if k % 50 else "bad")) for k in range(300)]
    client.socket.sendall("\n".join(map(json.dumps, jobs)).encode())
    client.socket.shutdown(socket.SHUT_WR)
    replies = [json.loads(line) for line in client.lines]
    assert [reply["id"] for reply in replies] == list(range(300))
    for k, reply in enumerate(replies):
        assert data_of(reply["result"], "x") == [k] if k % 50 else "error" in reply


def test_a_failed_notification_skips_what_follows_and_is_reported_once(client):
    counter = kernels.new_buffer(client, [0])
    client.notify("run", **kernels.job("bump", counter, 1))
    client.notify("run", **kernels.job("bump", counter, 1.5))
    client.notify("run", **kernels.job("bump", counter, 10))
    client.notify("buffer.write", **counter, data=[99])
    assert client.call("info")["ready"]
    assert client.error("run", **kernels.job("bump", counter, 100)).field == "args[1]"
    assert kernels.read(client, counter) == [1]


def test_notifications_run_even_if_their_client_leaves_at_once(daemon, client):
    counter = kernels.new_buffer(client, [0], name="left-behind")
    with daemon.connect() as hasty:
        for _ in range(20):
            hasty.notify("run", **kernels.job("bump", counter, 1))
    wait_until(lambda: kernels.read(client, counter) == [20])
    client.call("buffer.free", **counter)


def test_a_client_that_hangs_up_has_its_waiting_jobs_dropped(daemon, client):
    kernels.load(client, "linger", "bump")
    counter = kernels.new_buffer(client, [0], name="untouched")
    with daemon.connect() as hasty:
        hasty.send("run", **kernels.job("linger", None, 1), repeat=10**9)
        hasty.send("run", **kernels.job("bump", counter, 1))
        hasty.call("info")
        hasty.socket.sendall(b'{"jsonrpc":"2.0","id":')
    wait_until(lambda: client.call("stats")["connections"] == 1)
    client.call("run", **kernels.job("bump", counter, 10))
    assert kernels.read(client, counter) == [10]
    client.call("buffer.free", **counter)
