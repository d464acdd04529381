"""The installed systemd units, run by a stand-in for systemd; and the metrics."""

import json
import shlex
import socket
import subprocess

import pytest
from harness import DEVICE, Connection
from installing import ENV, require, run

UNITS = {"user": "share/systemd/user", "system": "lib/systemd/system"}


def kernel(number):
    return {"source": f"__global__ void k(int* x) {{ *x = {number}; }}", "entry": "k"}


class Manager:
    """Does what the user's units say, with `folder` for all of systemd's own folders."""

    def __init__(self, prefix, folder):
        units = sorted((prefix / UNITS["user"]).iterdir())
        self.text = "".join(unit.read_text() for unit in units)
        for specifier in "%t", "%C", "%E":
            self.text = self.text.replace(specifier, str(folder))
        (folder / "kjit").mkdir(0o700)
        self.folder, self.config, self.process = folder, folder / "kjit/config.json", None
        [[self.path]] = self.settings("ListenStream")
        self.listener = socket.create_server(self.path, family=socket.AF_UNIX)
        self.news = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.news.bind(str(folder / "notify"))
        self.news.settimeout(120)

    def settings(self, key):
        text = self.text.replace("$MAINPID", str(self.process and self.process.pid))
        lines = [line.partition("=") for line in text.replace("$$", "$").splitlines()]
        return [shlex.split(value) for name, _, value in lines if name == key]

    def execute(self, key):
        return all(subprocess.run(command).returncode == 0 for command in self.settings(key))

    def start(self):
        assert self.execute("ExecStartPre")
        [command] = self.settings("ExecStart")
        hand_over = 'LISTEN_PID=$$ LISTEN_FDS=1 exec "$@" 3<&0 </dev/null'
        self.process = subprocess.Popen(
            ["sh", "-c", hand_over, "sh", *command, "--device", DEVICE],
            stdin=self.listener,
            env={**ENV, "NOTIFY_SOCKET": self.news.getsockname()},
        )

    def stop(self):
        self.process.terminate()
        assert self.news.recv(256) == b"STOPPING=1"
        assert self.process.wait(60) == 0


@pytest.fixture
def manager(prefix, tmp_path_factory):
    manager = Manager(prefix, tmp_path_factory.mktemp("m"))
    with manager.listener, manager.news:
        yield manager
    manager.process.kill()
    manager.process.wait()


def test_the_socket_holds_requests_until_a_daemon_starts(manager, prefix):
    for tier in "miss", "disk":
        with Connection(manager.path) as early:
            request = early.send(
                "run", **kernel(7), grid=1, block=1, args=[{"count": 1, "out": "x"}]
            )
            manager.config.write_text('{"warm_recent": 0}')
            manager.start()
            reply = early.result(request)
        assert (reply["outputs"]["x"]["data"], reply["cache"]) == ([7], tier)
        assert manager.news.recv(256) == b"READY=1"
        env = {"XDG_RUNTIME_DIR": str(manager.folder), "KJIT_SOCKET": ""}
        assert json.loads(run(prefix / "bin/kjit", "info", env=env))["ready"]
        manager.stop()


def test_ready_comes_after_warming(manager):
    manager.config.write_text(json.dumps({"warm": [kernel(number) for number in range(3)]}))
    manager.start()
    assert manager.news.recv(256) == b"READY=1"
    with Connection(manager.path) as client:
        stats = client.call("stats")
    assert (stats["compiles"], stats["cache"]["in_flight"]) == (3, 0)
    manager.stop()


def test_reloading_reports_a_bad_configuration(manager):
    manager.start()
    assert manager.news.recv(256) == b"READY=1"
    manager.config.write_text('{"limits": {"timeout": 1234}}')
    assert not manager.execute("ExecReload")
    manager.config.write_text('{"limits": {"timeout_ms": 1234}}')
    assert manager.execute("ExecReload")
    assert manager.news.recv(256) == b"READY=1"
    with Connection(manager.path) as client:
        assert client.call("info")["limits"]["timeout_ms"] == 1234
    manager.stop()


@pytest.mark.parametrize("scope", UNITS)
def test_systemd_accepts_the_units(prefix, scope, tmp_path):
    require("systemd-analyze")
    units = (prefix / UNITS[scope]).iterdir()
    done = subprocess.run(
        ["systemd-analyze", f"--{scope}", "--man=no", "verify", *units],
        env={**ENV, "XDG_RUNTIME_DIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "kjitd" not in done.stderr, done.stderr


def test_promtool_accepts_the_metrics(start_daemon):
    require("promtool")
    source = "template <char C> __global__ void k() {}"
    daemon = start_daemon()
    daemon.call("run", source=source, entry="k<'\"'>", grid=1, block=1)
    metrics = daemon.cli("stats", "--prometheus").stdout
    assert r"""entry="k<'\"'>",""" in metrics
    run("promtool", "check", "metrics", input=metrics)
