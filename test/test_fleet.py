"""Daemons that share compiles through a real Redis."""

import json
import os
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import kjitd, wait_until
from installing import require
from test_cache import bias_of, compiled, kernel, set_bias, with_header

SECRET = "the fleet's own signing secret"
PASSWORD = "open sesame, Redis"


class Redis:
    def __init__(self, folder, *options):
        self.socket, self.options = str(folder / "redis"), options
        self.start()

    def start(self):
        command = ["redis-server", "--port", "0", "--unixsocket", self.socket, "--save", ""]
        self.process = subprocess.Popen([*command, *self.options], stdout=subprocess.DEVNULL)
        wait_until(lambda: os.path.exists(self.socket))

    def stop(self):
        self.process.kill()
        self.process.wait()
        os.unlink(self.socket)

    def __call__(self, *command):
        words = [word if isinstance(word, bytes) else str(word).encode() for word in command]
        with socket.socket(socket.AF_UNIX) as link, link.makefile("rb") as replies:
            link.connect(self.socket)
            link.sendall(b"*%d\r\n" % len(words))
            link.sendall(b"".join(b"$%d\r\n%b\r\n" % (len(word), word) for word in words))
            return self._read(replies)

    def _read(self, replies):
        kind, rest = replies.read(1), replies.readline().strip()
        assert kind != b"-", rest
        if kind == b"*":
            return [self._read(replies) for _ in range(int(rest))]
        if kind == b"$":
            return None if rest == b"-1" else replies.read(int(rest) + 2)[:-2]
        return int(rest) if kind == b":" else rest


@pytest.fixture
def start_redis(tmp_path_factory):
    require("redis-server")
    started = []

    def start(*options):
        started.append(Redis(tmp_path_factory.mktemp("r"), *options))
        return started[-1]

    yield start
    for server in started:
        server.process.kill()
        server.process.wait()


@pytest.fixture
def redis(start_redis):
    return start_redis()


@pytest.fixture
def member(start_daemon):
    """Starts a daemon of the fleet. Its timeout allows for a busy test machine."""

    def start(redis, folder=None, config=None, **remote):
        remote = {"socket": redis.socket, "secret": SECRET, "timeout_ms": 20000, **remote}
        config = {"device": "none", "warm_recent": 0, **(config or {})}
        return start_daemon(folder, limits={"compile_workers": 1}, remote_cache=remote, **config)

    return start


def remote_stats(daemon):
    return daemon.call("stats")["remote"]


def settle(daemon):
    wait_until(lambda: not remote_stats(daemon)["uploads_pending"])


def test_8_daemons_compile_64_kernels_once(redis, member):
    daemons = [member(redis) for _ in range(8)]
    specs = [kernel(n) for n in range(64)]
    with ThreadPoolExecutor(8) as threads:
        replies = list(threads.map(lambda daemon: daemon.call("warm", kernels=specs), daemons))
    assert all(reply["compiled"] + reply["cached"] == 64 for reply in replies)
    compiles = [daemon.call("stats")["compiles"] for daemon in daemons]
    assert sum(compiles) == 64
    assert max(compiles) < 64
    assert len(redis("KEYS", "kjit:entry:*")) == 64
    wait_until(lambda: not redis("KEYS", "kjit:lease:*"))


def test_a_build_server_fills_it_for_several_architectures(redis, member, start_daemon):
    alone = start_daemon(device="none")
    key, _ = compiled(alone, kernel(0))
    alone.stop()
    config = {"archs": ["sm_80", "sm_90"], "warm": [kernel(0), kernel(1)]}
    builder = member(redis, alone.folder, config)
    assert builder.call("stats")["compiles"] == 3
    builder.stop()
    assert 0 < redis("TTL", f"kjit:entry:{key}") <= 30 * 24 * 3600

    user = member(redis)
    assert user.call("cache.explain", **kernel(0)) == {"cache": "remote", "kernel": key}
    assert compiled(user, {"kernel": key}) == (key, "remote")
    for spec in (kernel(0, arch="sm_80"), kernel(1, arch="sm_80"), kernel(1)):
        assert [compiled(user, spec)[1] for _ in range(2)] == ["remote", "memory"]
    assert user.call("stats")["hits"]["remote"] == 4
    user.stop()
    assert len(list(user.cache_dir.glob("*.kjit"))) == 4


def test_headers_are_checked_on_the_machine_that_asks(redis, member, tmp_path):
    spec = {**with_header(tmp_path), "emit": ["ptx"]}
    first, second = member(redis), member(redis)
    set_bias(tmp_path, 7003)
    first.call("compile", **spec)
    settle(first)
    set_bias(tmp_path, 7004)
    assert bias_of(second.call("compile", **spec)) == (7004, "miss")
    settle(second)
    assert bias_of(first.call("compile", **spec)) == (7004, "remote")
    set_bias(tmp_path, 7003)
    assert bias_of(second.call("compile", **spec)) == (7003, "remote")


def test_an_entry_that_fails_its_check_is_a_miss(redis, member):
    first = member(redis)
    names = [f"kjit:entry:{compiled(first, kernel(n))[0]}" for n in range(5)]
    first.stop()
    values = [redis("GET", name) for name in names]
    redis("SET", names[0], values[0][:-1] + bytes([values[0][-1] ^ 1]))
    redis("SET", names[1], values[4])  # signed, but for another key
    redis("SET", names[2], "")
    redis("DEL", names[3])
    redis("LPUSH", names[3], "not a string")

    second = member(redis)
    assert [compiled(second, kernel(n))[1] for n in range(5)] == ["miss"] * 4 + ["remote"]
    assert remote_stats(second)["rejected"] >= 3
    second.stop()
    third = member(redis)
    assert [compiled(third, kernel(n))[1] for n in range(4)] == ["remote"] * 4
    assert compiled(member(redis, secret="another fleet's secret"), kernel(4))[1] == "miss"


def test_a_job_waits_briefly_for_a_lease_and_warming_waits_it_out(redis, member):
    daemon = member(redis, wait_ms=50)
    keys = [compiled(daemon, kernel(n))[0] for n in range(2)]
    settle(daemon)
    daemon.call("cache.clear")
    redis("FLUSHALL")
    for key in keys:
        redis("SET", f"kjit:lease:{key}", 1)
    with daemon.connect() as client:
        warming = client.send("warm", kernels=[kernel(1)])
        assert compiled(daemon, kernel(0))[1] == "miss"
        stats = daemon.call("stats")
        assert (stats["compiles"], stats["cache"]["in_flight"]) == (3, 1)
        redis("PEXPIRE", f"kjit:lease:{keys[1]}", 1)  # as when its holder has died
        assert client.result(warming)["compiled"] == 1


def test_a_lease_lasts_as_long_as_its_holder(redis, member, tmp_path):
    holder = member(redis, lease_ms=900)
    (worker,) = holder.children("--compile-worker")
    os.kill(worker, signal.SIGSTOP)
    with holder.connect() as client:
        client.send("compile", **kernel())
        (lease,) = wait_until(lambda: redis("KEYS", "kjit:lease:*"))
        expiry = redis("PTTL", lease)
        assert 0 < expiry <= 900
        wait_until(lambda: b"cmdstat_pexpire" in redis("INFO", "commandstats"))
        os.kill(worker, signal.SIGKILL)
        holder.kill()
    assert member(redis).call("warm", kernels=[kernel()])["compiled"] == 1


def test_a_failed_compile_gives_up_its_lease(redis, member):
    with member(redis, lease_ms=3600000).connect() as client:
        assert client.error("compile", **kernel("nonsense")).kind == "compile_failed"
    wait_until(lambda: not redis("KEYS", "*"))


def test_a_dead_or_slow_redis_fails_no_job(redis, member):
    redis.stop()
    daemon = member(redis, timeout_ms=300)
    key, tier = compiled(daemon, kernel(0))
    assert (tier, remote_stats(daemon)["connected"]) == ("miss", False)
    redis.start()
    wait_until(lambda: redis("EXISTS", f"kjit:entry:{key}"))

    redis.process.send_signal(signal.SIGSTOP)
    keys = [compiled(daemon, kernel(n))[0] for n in (1, 2)]
    assert not remote_stats(daemon)["connected"]
    redis.process.send_signal(signal.SIGCONT)
    wait_until(lambda: redis("EXISTS", *(f"kjit:entry:{key}" for key in keys)) == 2)

    redis("CONFIG", "SET", "maxmemory", 1)
    assert compiled(daemon, kernel(3))[1] == "miss"
    redis.process.send_signal(signal.SIGSTOP)
    daemon.call("warm", kernels=[kernel(0)])
    daemon.stop()
    assert "OOM" in daemon.log()


def test_tcp_with_a_password_and_secrets_kept_quiet(start_redis, member, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    redis = start_redis("--bind", "127.0.0.1", "--port", str(port), "--requirepass", PASSWORD)
    (tmp_path / "secret").write_text(f"\ufeff{SECRET}\r\n")
    (tmp_path / "password").write_text(f"{PASSWORD}\n")
    tcp = {"socket": None, "host": "localhost", "port": port, "database": 3, "timeout_ms": 1000}
    files = {f"{name}_file": str(tmp_path / name) for name in ("secret", "password")}
    config = {"log_level": "debug"}
    daemons = [
        member(redis, None, config, **tcp, **files, secret=None),
        member(redis, None, config, username="default", password=PASSWORD, database=3),
        member(redis, None, config, password=PASSWORD),
        member(redis, None, config, password=PASSWORD + "?", database=3),
    ]
    wait_until(lambda: remote_stats(daemons[0])["connected"])
    assert compiled(daemons[0], kernel())[1] == "miss"
    settle(daemons[0])
    assert [compiled(daemon, kernel())[1] for daemon in daemons[1:]] == ["remote", "miss", "miss"]
    assert "WRONGPASS" in daemons[3].log()
    redis.stop()
    assert compiled(daemons[0], kernel(1))[1] == "miss"
    for daemon in daemons:
        said = json.dumps([daemon.call("info"), daemon.call("stats")]) + daemon.log()
        assert SECRET not in said and PASSWORD not in said


@pytest.mark.parametrize(
    ("remote", "cause"),
    [
        (f"redis://:{PASSWORD}@localhost", "must be an object"),
        ({"host": f"redis://:{PASSWORD}@localhost", "secret": SECRET}, "separate keys"),
        ({"host": "localhost:6379", "secret": SECRET}, "separate keys"),
        ({"secret": SECRET}, "host or its socket"),
        ({"socket": "/r"}, "secret_file"),
        ({"socket": "/r", "secret": "short"}, "16 bytes"),
        ({"socket": "/r", "secret_file": "/no/such/file"}, "/no/such/file"),
        ({"socket": "/r", "secret": SECRET, "pasword": PASSWORD}, '"password"'),
        ({"socket": "/r", "secret": SECRET, "port": 70000}, "port"),
    ],
)
def test_a_bad_configuration_is_refused(tmp_path, remote, cause):
    config = tmp_path / "config.json"
    config.write_text(json.dumps({"remote_cache": remote, "cache_dir": "cache", "socket": "s"}))
    refusal = kjitd("--config", config, "--check-config")
    assert refusal.returncode and cause in refusal.stderr
    assert SECRET not in refusal.stderr and PASSWORD not in refusal.stderr
