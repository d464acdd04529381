"""libkjit: the C tests in unit/client.c against a live daemon, and peers that are not one."""

import json
import os
import re
import socket
import subprocess
import sys

import pytest

from harness import BUILD, DEVICE, ROOT, Daemon, build_with_libkjit

C_TESTS = re.findall(r"^ +TEST\((\w+)\)", (ROOT / "test/unit/client.c").read_text(), re.MULTILINE)
LIMITS = {"pinned_memory_bytes": 32 << 20, "message_bytes": 1 << 20, "reply_bytes": 1 << 20}
NOBODY = 65534


@pytest.fixture(scope="module")
def limited(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("d"), limits=LIMITS) as running:
        yield running


@pytest.mark.parametrize("name", C_TESTS)
def test_in_c(name, limited, start_daemon):
    doomed = name.endswith("stopping_daemon") or "dead_daemon" in name
    unlimited = doomed or name.endswith("waits_to_be_read")
    daemon = start_daemon(cache_dir=str(limited.cache_dir)) if unlimited else limited
    if name.endswith("across_devices"):
        if DEVICE != "sim":
            pytest.skip("it takes two devices")
        daemon = start_daemon(cache_dir=str(limited.cache_dir), sim_devices=2)
    env = {"KJIT_SOCKET": str(daemon.socket), "KJIT_TEST_DAEMON_PID": str(daemon.process.pid)}
    done = subprocess.run(
        [BUILD / "unit/client", name],
        env={**os.environ, **env},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=120,
        check=False,
    )
    if doomed:
        daemon.kill()
    assert done.returncode == 0 and "1 test(s) run" in done.stdout, done.stdout


@pytest.mark.parametrize("library", ["libkjit.so", "libkjit.a"])
def test_only_what_the_header_declares_is_exported(library):
    declared = re.findall(r"KJIT_API [^(]*?(kjit_\w+)\(", (ROOT / "include/kjit.h").read_text())
    table = "--dynamic" if library.endswith(".so") else "--extern-only"
    symbols = subprocess.check_output(["nm", table, "--defined-only", BUILD / library], text=True)
    exported = re.findall(r" [A-Z] ([a-z]\w*)", symbols)
    assert sorted(exported) == sorted(declared)


@pytest.mark.parametrize("compiler", [["cc", "-std=c99"], ["c++", "-x", "c++"]])
def test_the_example_runs_as_c_and_as_cpp(compiler, daemon, tmp_path):
    example, program = ROOT / "docs/examples/embed.c", tmp_path / "embed"
    assert len(example.read_text().splitlines()) <= 30
    build_with_libkjit(compiler, example, program)
    env = {**os.environ, "KJIT_SOCKET": str(daemon.socket)}
    assert subprocess.check_output([program], env=env, text=True) == "2.5 5 7.5 10\n"


@pytest.fixture
def listener(tmp_path):
    """A socket, not yet listening, at the default path for XDG_RUNTIME_DIR=tmp_path."""
    (tmp_path / "kjit").mkdir()
    with socket.socket(socket.AF_UNIX) as bound:
        bound.bind(str(tmp_path / "kjit/kjit.sock"))
        bound.settimeout(60)
        yield bound


def converse(listener, tmp_path, answer, *arguments):
    """Returns the first bytes that `kjit info` sends, and its complaint after `answer`."""
    env = {**os.environ, "XDG_RUNTIME_DIR": str(tmp_path), "KJIT_SOCKET": ""}
    command = [BUILD / "kjit", "info", *arguments]
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as process:
        with listener.accept()[0] as peer:
            heard = peer.recv(4096)
            if heard:
                peer.sendall(answer)
        complaint = process.communicate(timeout=60)[1]
    assert process.returncode == 14, complaint
    return heard, complaint


def refusal(request_id):
    error = {"code": -32003, "message": "no room today", "data": {"kind": "limit"}}
    return json.dumps({"jsonrpc": "2.0", "id": request_id, "error": error}).encode() + b"\n"


@pytest.mark.parametrize(
    "answer, expected",
    [
        (b"", "connection to kjitd is lost"),
        (b"\n\n" + refusal(None), "no room today"),
        (refusal(0), "no room today"),
        (b"HTTP/1.1 400\n", "cannot read"),
        (b'{"id": 99, "result": {}}\n', "cannot read"),
    ],
)
def test_a_peer_that_will_not_serve_is_reported(answer, expected, listener, tmp_path):
    listener.listen()
    heard, complaint = converse(listener, tmp_path, answer)
    assert b"ring.open" in heard and expected in complaint


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can listen as another user")
@pytest.mark.parametrize(
    "owner, mode, by_path, trusted",
    [
        (NOBODY, 0o750, True, True),
        (NOBODY, 0o750, False, False),
        (NOBODY, 0o770, True, False),
        (0, 0o755, True, False),
    ],
)
def test_another_users_socket_is_used_only_on_purpose(
    owner, mode, by_path, trusted, listener, tmp_path
):
    fd = listener.fileno()
    script = f"import os, socket; os.setuid({NOBODY}); socket.socket(fileno={fd}).listen()"
    subprocess.run([sys.executable, "-c", script], pass_fds=[fd], check=True)
    os.chown(tmp_path / "kjit", owner, -1)
    os.chmod(tmp_path / "kjit", mode)
    arguments = ["--socket", listener.getsockname()] if by_path else []
    heard, complaint = converse(listener, tmp_path, b"", *arguments)
    assert bool(heard) == trusted
    assert (f"user {NOBODY}" in complaint) != trusted
