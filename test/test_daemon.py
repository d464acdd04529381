"""Starting, configuring, warming, reloading and stopping the daemon."""

import json
import os
import signal
import stat
import subprocess
import sys

import kernels
import pytest
from harness import BUILD, ROOT, Connection, kjitd, process_state, wait_until
from kernels import data_of, job

EMPTY = {"source": "__global__ void nothing(T*) {}", "entry": "nothing"}


def test_it_needs_no_configuration_and_keeps_its_socket_private(tmp_path):
    env = {**os.environ, "XDG_RUNTIME_DIR": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path / "c")}
    env.pop("KJIT_SOCKET", None)
    path = tmp_path / "kjit" / "kjit.sock"
    with subprocess.Popen([BUILD / "kjitd"], env=env, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any("listening" in line for line in process.stderr)
            with Connection(path) as client:
                assert client.call("wait")["cache_dir"] == str(tmp_path / "c" / "kjit")
            assert [stat.S_IMODE(p.stat().st_mode) for p in (path.parent, path)] == [0o700, 0o600]
        finally:
            process.terminate()
    assert (process.returncode, list(path.parent.iterdir())) == (0, [])


def test_the_example_shows_every_key_and_loads_as_it_is(start_daemon, tmp_path):
    example = json.loads((ROOT / "config.example.json").read_text())
    assert kjitd("--check-config", "--config", ROOT / "config.example.json").returncode == 0
    (tmp_path / "c.json").write_text('{"what are the keys?": 1}')
    refusal = kjitd("--check-config", "--config", tmp_path / "c.json").stderr
    assert example.keys() == set(refusal.partition("the choices are ")[2].strip().split(", "))
    info = start_daemon(device="none", warm=example["warm"]).call("info")
    assert (info["warm"], info["warm_failed"]) == ({"done": 8, "total": 8}, [])
    fixed = {"nesting", "json_values", "steps", "stdout_bytes", "cache_max_bytes"}
    assert example["limits"].keys() == info["limits"].keys() - fixed
    assert {k: v for k, v in example["limits"].items() if v}.items() <= info["limits"].items()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"cache_dri": "x"}', '"cache_dir"'),
        ('{\n"device": "sim",\n}', "line 3"),
        ('{"device": "gpu"}', "auto"),
        ('{"limits": {"modules": 0}}', "limits.modules"),
        ('{"archs": ["hopper"]}', "archs"),
        ('{"socket": "/tmp/' + "x" * 115 + '"}', "120 bytes"),
        ('{"socket_group": "no such group"}', "no group"),
        ('{"warm": [{"template": "dot", "type": ["f32", "f31"]}]}', "warm[0].type"),
        ('{"warm": [{"source_file": "gone.cu", "entry": "k"}]}', "gone.cu"),
    ],
)
def test_a_bad_configuration_names_its_fault(tmp_path, text, words):
    (tmp_path / "c.json").write_text(text)
    checked = kjitd("--check-config", "--config", tmp_path / "c.json")
    assert checked.returncode == 2 and words in checked.stderr


def test_a_configuration_as_windows_saves_it(tmp_path):
    (tmp_path / "k.cu").write_bytes(b"\xef\xbb\xbf__global__ void k(T*) {}\r\n")
    config = {"warm": [{"source_file": "k.cu", "entry": "k", "type": ["F32", "float64"]}]}
    text = json.dumps(config, indent=2).replace("\n", "\r\n")
    (tmp_path / "c.json").write_text(text, encoding="utf-8-sig", newline="")
    assert kjitd("--check-config", "--config", tmp_path / "c.json").returncode == 0


def test_without_a_gpu_it_compiles_for_each_architecture_and_refuses_to_run(start_daemon):
    with start_daemon(device="none", archs=["sm_80", "sm_90"]).connect() as client:
        assert client.call("compile", **EMPTY, type="u8")["arch"] == "sm_80"
        assert client.call("warm", kernels=[{**EMPTY, "type": "u8"}]) == dict(
            compiled=1, cached=1, failed=[]
        )
        error = client.error("run", **EMPTY, type="u8", grid=1, block=1, args=[[1]])
        assert error.kind == "no_device" and "sim" in error.message
        assert client.error("buffer.create", type="u8", count=1).kind == "no_device"


def test_a_live_socket_is_respected_and_a_stale_one_taken_over(start_daemon, tmp_path):
    first = start_daemon(device="sim")
    second = kjitd("--config", first.config_file)
    assert second.returncode == 1 and "already serving" in second.stderr
    handle = first.call("buffer.create", type="u8", count=1)["buffer"]
    children = first.children("--executor") + first.children("--compile-worker")
    first.kill()
    assert len(children) >= 2 and first.socket.exists()
    wait_until(lambda: set(map(process_state, children)) == {"Z"})
    with start_daemon(first.folder, device="sim").connect() as client:
        assert client.call("buffer.create", type="u8", count=1)["buffer"] != handle
        assert client.error("buffer.read", buffer=handle).kind == "not_found"

    (tmp_path / "precious").write_text("kept")
    assert (
        "not a socket"
        in kjitd("--socket", tmp_path / "precious", "--cache-dir", tmp_path / "c").stderr
    )
    assert (tmp_path / "precious").read_text() == "kept"


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to be another user")
@pytest.mark.parametrize(
    ("group", "admitted"), [(None, False), ("nogroup", True), ("daemon", False)]
)
def test_other_users_get_in_only_through_socket_group(start_daemon, group, admitted):
    daemon = start_daemon(device="none", socket_group=group)
    daemon.folder.chmod(0o755)
    daemon.socket.chmod(0o666)
    stranger = """import os, socket, sys
os.setgroups([]); os.setgid(65534); os.setuid(65534)
s = socket.socket(socket.AF_UNIX); s.connect("s")
try: s.sendall(b'{"jsonrpc":"2.0","id":1,"method":"info"}\\n')
except BrokenPipeError: pass
sys.stdout.buffer.write(s.recv(65536))"""
    answer = subprocess.run(
        [sys.executable, "-c", stranger], cwd=daemon.folder, capture_output=True, check=True
    )
    assert ("result" in json.loads(answer.stdout)) == admitted


def test_sigterm_lets_jobs_in_flight_finish(start_daemon):
    daemon = start_daemon()
    with daemon.connect() as client, daemon.connect() as idle:
        sent = [
            client.send("run", **job("linger", {"data": [k], "out": "x"}, 150)) for k in range(3)
        ]
        client.call("info"), idle.call("info")
        daemon.process.terminate()
        wait_until(lambda: not daemon.socket.exists())
        assert [data_of(client.result(each), "x") for each in sent] == [[1], [2], [3]]
        assert idle.lines.readline() == b""
        assert daemon.process.wait(30) == 0


def test_warming_multiplies_lists_out_and_a_bad_entry_stops_nothing(start_daemon):
    sized = {**EMPTY, "type": ["f32", "i8"], "shared_bytes": [16, 32]}
    broken = {"source": "__global__ void bad() { oops }", "entry": "bad"}
    daemon = start_daemon(warm=[broken, sized, {"source_file": "gone.cu", "entry": "k"}])
    with daemon.connect() as client:
        failed = sorted(client.call("info")["warm_failed"], key=lambda failure: failure["index"])
        assert [(f["index"], f["kind"]) for f in failed] == [
            (0, "compile_failed"),
            (2, "not_found"),
        ]
        assert client.call("stats")["memory"]["modules"] == 4
        result = client.call(
            "run", **EMPTY, type="i8", shared_bytes=32, grid=1, block=1, args=[[1]]
        )
        assert result["cache"] == "memory"
    assert daemon.cli("wait").returncode != 0


def test_the_socket_answers_while_it_warms(start_daemon, tmp_path):
    stuck = kernels.never_compiled(tmp_path)
    limits = {"compile_workers": 2}
    daemon = start_daemon(device="none", wait_ready=False, limits=limits, warm=[stuck])
    with daemon.connect() as client:
        waiting = client.send("wait")
        assert client.call("compile", **EMPTY, type="u8")["cache"] == "miss"
        assert not client.call("info")["ready"] and waiting not in client.early
        daemon.set_limits(compile_ms=100)
        (failure,) = client.result(waiting)["warm_failed"]
    assert failure["kind"] == "limit" and "more than 100 ms" in failure["message"]


def test_warm_reports_its_progress(client):
    request = client.send(
        "warm", kernels=[{"template": "dot", "type": ["i32", "i64"]}], progress=True
    )
    messages = []
    while not messages or "id" not in messages[-1]:
        messages.append(client.read())
    assert messages[-2]["params"] == {"done": 2, "total": 2}
    assert messages[-1]["id"] == request


def test_sighup_reloads_and_keeps_the_old_configuration_if_the_new_is_bad(start_daemon):
    daemon = start_daemon(device="none", limits={"buffers": 5})
    fresh = {**daemon.config, "limits": {"buffers": 6}, "warm": [{**EMPTY, "type": "u8"}]}
    daemon.config_file.write_text(json.dumps(fresh))
    daemon.process.send_signal(signal.SIGHUP)
    wait_until(lambda: daemon.call("info")["limits"]["buffers"] == 6)
    assert daemon.call("wait")["warm"] == {"done": 1, "total": 1}
    assert daemon.call("compile", **EMPTY, type="u8")["cache"] == "memory"
    daemon.config_file.write_text('{"limits": {"buffers": 7}, "oops": 1}')
    daemon.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "keeping the old configuration" in daemon.log())
    assert daemon.call("info")["limits"]["buffers"] == 6


def test_an_idle_daemon_sleeps(start_daemon):
    daemon = start_daemon()
    daemon.call("run", **kernels.scale([1], 2))
    wait_until(lambda: len(daemon.children("--executor")) == 2)

    def states():
        pids = [daemon.process.pid, *daemon.children("--executor")]
        return set(map(process_state, pids))

    wait_until(lambda: all(states() == {"S"} for _ in range(10)))


@pytest.mark.sim
def test_several_devices(start_daemon):
    with start_daemon(device="sim", sim_devices=3).connect() as client:

        def states():
            return [device["state"] for device in client.call("info")["devices"]]

        assert states() == ["ready", "unused", "unused"]
        near, far = (kernels.new_buffer(client, [0], device=device) for device in (0, 2))
        for view in (near, far, far, near, far):
            client.notify("run", **job("bump", view, 1))
        assert (kernels.read(client, near), kernels.read(client, far)) == ([2], [3])
        assert states() == ["ready", "unused", "ready"]
        assert client.call("stats")["compiles"] == 1
        assert "device 2" in client.error("run", **job("bump", far, 1), device=0).message
        assert "device" in client.error("run", **job("add", near, far, [0], 1)).message
        assert client.error("run", **job("crash", None, 0), device=2).kind == "kernel_fault"
        assert (kernels.read(client, far), client.call("stats")["executor_restarts"]) == ([3], 1)


@pytest.mark.gpu
def test_cuda_visible_devices_is_honoured(start_daemon):
    info = start_daemon(env={"CUDA_VISIBLE_DEVICES": ""}).call("info")
    assert info["devices"] == [] and "NO_DEVICE" in info["device_problem"]


def test_it_serves_with_its_standard_streams_closed(tmp_path):
    flags = ["--device", "none", "--socket", tmp_path / "s", "--cache-dir", tmp_path / "c"]
    command = ["sh", "-c", 'exec "$@" <&- >&- 2>&-', "-", BUILD / "kjitd", *flags]
    with subprocess.Popen(command) as process:
        try:
            subprocess.run([BUILD / "kjit", "wait", "--socket", tmp_path / "s"], check=True)
        finally:
            process.terminate()
    assert process.returncode == 0


def test_too_few_descriptors_are_refused_at_the_start(tmp_path):
    flags = ["--socket", tmp_path / "s", "--cache-dir", tmp_path / "c"]
    command = ["sh", "-c", 'ulimit -n 8; exec "$@"', "-", BUILD / "kjitd", *flags]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1 and "ulimit -n" in done.stderr


def test_a_missing_folder_of_headers_is_logged(start_daemon):
    assert "/no/such" in start_daemon(device="none", include_dirs=["/no/such"]).log()
