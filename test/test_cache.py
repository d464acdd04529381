"""The memory and disk tiers, through daemons that only compile."""

import fcntl
import hashlib
import os
import select
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from harness import Daemon, kjitd, wait_until

SOURCE = "__global__ void put(T* x) {\n    *x = N;\n}\n"


def kernel(n=0, **keys):
    return {"source": SOURCE, "entry": "put", "type": "i32", "defines": {"N": n}, **keys}


def with_header(*folders):
    source = '#include "bias.h"\n__global__ void put(int* x) { *x = BIAS; }'
    return {"source": source, "entry": "put", "include_dirs": [str(f) for f in folders]}


def set_bias(folder, value):
    """Keeps the size and the modification time."""
    (folder / "bias.h").write_text(f"#define BIAS {value}\n")
    os.utime(folder / "bias.h", (1e9, 1e9))


def entries(daemon):
    return {path.stem for path in daemon.cache_dir.glob("*.kjit")}


def compiled(daemon, spec):
    reply = daemon.call("compile", **spec)
    return reply["kernel"], reply["cache"]


def listed(daemon, **params):
    return daemon.call("cache.list", **params)["entries"]


@pytest.fixture
def start(start_daemon):
    def start_compiler(folder=None, limits=None, **config):
        limits = {"compile_workers": 1, **(limits or {})}
        return start_daemon(folder, **{"device": "none", "warm_recent": 0, **config}, limits=limits)

    return start_compiler


@pytest.fixture(scope="module")
def compiler(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("d"), device="none") as running:
        yield running


@contextmanager
def private_mount(script, mount_point):
    """Runs `script` in a mount namespace of its own, and gives `mount_point` as seen there."""
    command = ["unshare", "-Urm", "sh", "-c", f"{script} && echo mounted && cat"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, cwd=mount_point.parent, stdin=pipe, stdout=pipe) as holder:
        if not holder.stdout.readline():
            pytest.skip("needs user namespaces, to mount a file system")
        yield Path(f"/proc/{holder.pid}/root{mount_point}")


def test_a_restart_hits_the_disk_by_spec_and_by_key(start):
    blur = {
        "source": "namespace img { template <class E, int R> __global__ void blur(E* x) {*x=R;} }",
        "entry": "img::blur<float,5>",
        "emit": ["ptx", "cubin"],
    }
    first = start()
    cold = first.call("compile", **blur)
    assert cold["cache"] == "miss"
    assert first.call("compile", **blur) == {**cold, "cache": "memory"}
    other, _ = compiled(first, kernel())
    first.stop()

    second = start(first.folder)
    assert second.call("compile", **blur) == {**cold, "cache": "disk"}
    assert compiled(second, {"kernel": other}) == (other, "disk")
    assert compiled(second, {"kernel": other}) == (other, "memory")
    with second.connect() as client:
        assert client.error("compile", kernel="0" * 64).kind == "not_found"
    stats = second.call("stats")
    assert stats["compiles"] == 0
    assert stats["hits"] == {"memory": 1, "disk": 2, "remote": 0}
    assert "remote" not in stats


@pytest.mark.parametrize("headers", [False, True])
def test_32_clients_cause_one_compile(compiler, tmp_path, headers):
    set_bias(tmp_path, 1)
    spec = with_header(tmp_path) if headers else kernel(32)
    before = compiler.call("stats")["compiles"]
    with ExitStack() as stack:
        clients = [stack.enter_context(compiler.connect()) for _ in range(32)]
        sent = [client.send("compile", **spec) for client in clients]
        replies = [client.result(request) for client, request in zip(clients, sent, strict=True)]
    assert sorted(reply["cache"] for reply in replies) == ["memory"] * 31 + ["miss"]
    assert len({reply["kernel"] for reply in replies}) == 1
    assert compiler.call("stats")["compiles"] == before + 1


def test_a_failure_is_not_kept(compiler, tmp_path):
    before = compiler.call("stats")["compile_failures"]
    with compiler.connect() as client:
        for _ in range(2):
            assert client.error("compile", **with_header(tmp_path)).kind == "compile_failed"
    assert compiler.call("stats")["compile_failures"] == before + 2
    set_bias(tmp_path, 1)
    assert compiled(compiler, with_header(tmp_path))[1] == "miss"


def bias_of(reply):
    (bias,) = (value for value in (7003, 7004) if f" {value};" in reply["ptx"])
    return bias, reply["cache"]


def test_an_edited_header_is_never_stale(start, tmp_path):
    def bias(daemon):
        return bias_of(daemon.call("compile", **with_header(tmp_path), emit=["ptx"]))

    first = start()
    set_bias(tmp_path, 7003)
    assert [bias(first), bias(first)] == [(7003, "miss"), (7003, "memory")]
    snapshot, _ = compiled(first, with_header(tmp_path))
    set_bias(tmp_path, 7004)
    assert [bias(first), bias(first)] == [(7004, "miss"), (7004, "memory")]
    assert bias_of(first.call("compile", kernel=snapshot, emit=["ptx"])) == (7003, "memory")
    first.stop()

    second = start(first.folder)
    assert bias(second) == (7004, "disk")
    set_bias(tmp_path, 7003)
    assert bias(second) == (7003, "disk")
    set_bias(tmp_path, 7004)
    assert bias(second) == (7004, "memory")


def test_a_newly_shadowed_header_is_never_stale(compiler, tmp_path):
    early, late = tmp_path / "early", tmp_path / "late"
    spec = {**with_header(early, late), "emit": ["ptx"]}
    late.mkdir()
    set_bias(late, 7003)
    assert bias_of(compiler.call("compile", **spec)) == (7003, "miss")
    early.mkdir()
    set_bias(early, 7004)
    assert bias_of(compiler.call("compile", **spec)) == (7004, "miss")
    (early / "bias.h").unlink()
    assert bias_of(compiler.call("compile", **spec))[0] == 7003


def test_a_request_after_an_edit_does_not_take_the_compile_in_flight(compiler, tmp_path):
    set_bias(tmp_path, 7003)
    spec = {**with_header(tmp_path), "emit": ["ptx"]}
    spec["source"] += "\n__global__ void slow(float* x) {\n#pragma unroll\n"
    spec["source"] += "for (int i = 0; i < 6; i++) x[i] = sinf(x[i + 1]); }"
    with compiler.connect() as early, compiler.connect() as late:
        request = early.send("compile", **spec)
        # Reading the header moves its access time on, where the file system keeps one.
        wait_until(
            lambda: (
                (tmp_path / "bias.h").stat().st_atime > 1e9
                or early.socket in select.select([early.socket], [], [], 0)[0]
            )
        )
        (tmp_path / "new.h").write_text("#define BIAS 7004\n")
        (tmp_path / "new.h").replace(tmp_path / "bias.h")
        assert bias_of(late.call("compile", **spec))[0] == 7004
        early.result(request)
    set_bias(tmp_path, 7003)
    assert bias_of(compiler.call("compile", **spec))[0] == 7003


def test_a_request_after_an_edit_does_not_take_the_check_in_flight(compiler, tmp_path):
    """The large header, which is hashed last, keeps each check going while the other is edited."""
    (tmp_path / "large.h").write_text(f"/*{' ' * 4_000_000}*/")
    spec = {**with_header(tmp_path), "emit": ["ptx"]}
    spec["source"] = '#include "large.h"\n' + spec["source"]
    set_bias(tmp_path, 7004)
    with compiler.connect() as early, compiler.connect() as late:
        for value in (7003, 7004) * 15:
            request = early.send("compile", **spec)
            late.call("info")
            (tmp_path / "new.h").write_text(f"#define BIAS {value}\n")
            (tmp_path / "new.h").replace(tmp_path / "bias.h")
            assert bias_of(late.call("compile", **spec))[0] == value
            early.result(request)


def test_a_fifo_where_a_header_was_hangs_nothing(compiler, tmp_path):
    set_bias(tmp_path, 1)
    compiled(compiler, with_header(tmp_path))
    (tmp_path / "bias.h").unlink()
    os.mkfifo(tmp_path / "bias.h")
    (difference,) = compiler.call("cache.explain", **with_header(tmp_path))["differences"]
    assert difference["requested"] == "not a readable file"


def test_damaged_entries_are_compiled_again(start):
    first = start()
    keys = [compiled(first, kernel(n))[0] for n in range(7)]
    first.stop()
    paths = [first.cache_dir / f"{key}.kjit" for key in keys]
    good = [path.read_bytes() for path in paths]
    flipped = bytearray(good[2])
    flipped[len(flipped) // 2] ^= 1
    other_version = b"kjit9999" + good[3][8:-32]
    paths[0].write_bytes(b"")
    paths[1].write_bytes(good[1][: len(good[1]) // 2])
    paths[2].write_bytes(flipped)
    paths[3].write_bytes(other_version + hashlib.sha256(other_version).digest())
    paths[4].write_bytes(good[6])  # whole, but another kernel's
    paths[5].unlink()
    os.mkfifo(paths[5])
    (first.cache_dir / "uses-1").write_bytes(b"\xff" * 80)

    second = start(first.folder, warm_recent=10)
    assert {entry["key"] for entry in listed(second) if "damaged" in entry} == set(keys[:5])
    replies = [compiled(second, kernel(n)) for n in range(7)]
    assert replies == list(zip(keys, ["miss"] * 6 + ["disk"], strict=True))
    assert second.call("stats")["cache"]["disk_damaged"] == 5
    second.stop()
    third = start(first.folder)
    assert [compiled(third, kernel(n))[1] for n in range(7)] == ["disk"] * 7


def test_four_daemons_share_a_folder_and_their_counts(start, tmp_path):
    daemons = [start(cache_dir=str(tmp_path / "cache")) for _ in range(4)]
    with ThreadPoolExecutor(32) as threads:
        (key,) = set(threads.map(lambda daemon: compiled(daemon, kernel())[0], daemons * 8))
        list(threads.map(Daemon.stop, daemons))
    files = {path.name for path in (tmp_path / "cache").iterdir() if not path.is_dir()}
    assert files == {f"{key}.kjit", "uses-1"}
    (entry,) = listed(start(cache_dir=str(tmp_path / "cache")))
    assert (entry["entry"], entry["uses"], entry["held"]) == ("put", 32, ["disk"])


def test_only_our_own_dead_files_are_removed(start, tmp_path):
    dead, alive = (tmp_path / f"{digit * 64}.kjit-partial" for digit in "ab")
    foreign = [tmp_path / name for name in ("notes.kjit", "c" * 64, "d" * 64 + ".kjit.bak")]
    for path in [dead, alive, *foreign]:
        path.write_text("half a file")
    with alive.open() as writer:
        fcntl.flock(writer, fcntl.LOCK_EX)
        daemon = start(cache_dir=str(tmp_path), cache_max_bytes=0)
        assert daemon.call("cache.clear") == {"removed": 0, "bytes": 0}
    assert {path for path in tmp_path.iterdir() if path.is_file()} == {alive, *foreign}


def test_kill_9_while_warming_leaves_only_whole_entries(start):
    first = start()
    specs = [kernel(n) for n in range(8)]
    with first.connect() as client:
        client.send("warm", kernels=specs)
        wait_until(lambda: len(entries(first)) >= 2)
        first.kill()
    kept = len(entries(first))
    second = start(first.folder)
    assert second.call("warm", kernels=specs) == {
        "compiled": 8 - kept,
        "cached": kept,
        "failed": [],
    }
    second.stop()
    assert not list(first.cache_dir.glob("*-partial"))


def test_both_tiers_drop_the_least_recently_used(start):
    first = start()
    keys = [compiled(first, kernel(n))[0] for n in range(3)]
    assert len(listed(first)) == 3
    usage = first.call("stats")["cache"]
    first.stop()
    for age, key in enumerate(keys):
        os.utime(first.cache_dir / f"{key}.kjit", (1e9 + age, 1e9 + age))

    disk_room, memory_room = usage["disk_bytes"] * 7 // 6, usage["memory_bytes"] * 5 // 6
    second = start(first.folder, {"memory_cache_bytes": memory_room}, cache_max_bytes=disk_room)
    tiers = [compiled(second, kernel(n))[1] for n in (0, 2, 0)]
    assert tiers == ["disk", "disk", "memory"]
    newest, _ = compiled(second, kernel(3))
    wait_until(lambda: second.call("stats")["cache"]["disk_evictions"])
    held = {entry["key"]: entry["held"] for entry in listed(second)}
    assert held == {keys[0]: ["memory", "disk"], keys[2]: ["disk"], newest: ["memory", "disk"]}
    usage = second.call("stats")["cache"]
    assert usage["disk_bytes"] == sum(p.stat().st_size for p in first.cache_dir.glob("*.kjit"))
    assert (usage["disk_entries"], usage["memory_entries"]) == (3, 2)


def test_configured_kernels_are_pinned(start):
    daemon = start(limits={"memory_cache_bytes": 1}, cache_max_bytes=0, warm=[kernel(0)])
    assert [compiled(daemon, kernel(n))[1] for n in (1, 2, 1, 0)] == ["miss"] * 3 + ["memory"]
    assert not entries(daemon)


def test_a_job_shares_a_compile_that_warming_has_queued(start):
    daemon = start()
    (worker,) = daemon.children("--compile-worker")
    os.kill(worker, signal.SIGSTOP)
    with daemon.connect() as warmer, daemon.connect() as client:
        warming = warmer.send("warm", kernels=[kernel(n) for n in range(4)])
        wait_until(lambda: daemon.call("stats")["cache"]["in_flight"] == 4)
        requests = [client.send("compile", **kernel(3)), client.send("compile", **kernel(4))]
        wait_until(lambda: daemon.call("stats")["cache"]["in_flight"] == 5)
        os.kill(worker, signal.SIGCONT)
        assert [client.result(request)["cache"] for request in requests] == ["memory", "miss"]
        assert warmer.result(warming)["compiled"] == 4
    assert daemon.call("stats")["compiles"] == 5


def test_a_full_disk_costs_one_log_line(start, tmp_path):
    (tmp_path / "disk").mkdir()
    script = "mount -t tmpfs -o size=4k,mode=700 none disk && echo full > disk/filler"
    with private_mount(script, tmp_path / "disk") as folder:
        daemon = start(cache_dir=str(folder))
        assert [compiled(daemon, kernel(n))[1] for n in (0, 1, 0)] == ["miss", "miss", "memory"]
        assert [(e["held"], e["uses"]) for e in listed(daemon)] == [(["memory"], u) for u in (2, 1)]
        assert [path.name for path in folder.iterdir() if path.is_file()] == ["filler"]
        (folder / "filler").unlink()
        daemon.stop()
    assert daemon.log().count("No space left") == 1


def test_a_baked_folder_works_read_only(start, tmp_path):
    builder = start(cache_dir=str(tmp_path / "baked"), warm=[kernel(0)])
    builder.stop()
    with private_mount("mount --bind -o ro baked baked", tmp_path / "baked") as folder:
        daemon = start(cache_dir=str(folder))
        assert [compiled(daemon, kernel(n))[1] for n in (0, 1, 1)] == ["disk", "miss", "memory"]
        with daemon.connect() as client:
            assert "Read-only" in client.error("cache.clear").message
        daemon.stop()
    assert daemon.log().count("Read-only") == 1


def test_the_folder_may_be_deleted_under_the_daemon(start):
    daemon = start()
    keys = {compiled(daemon, kernel(0))[0]}
    assert len(listed(daemon)) == 1
    shutil.rmtree(daemon.cache_dir)
    keys.add(compiled(daemon, kernel(1))[0])
    assert daemon.call("warm", kernels=[kernel(0)])["cached"] == 1
    daemon.stop()
    assert entries(daemon) == keys


@pytest.mark.parametrize("flaw", [0o777, 0o1777, 0o770, "owner", "file"])
def test_an_unsafe_folder_is_refused(tmp_path, flaw):
    folder = tmp_path / "cache"
    folder.touch() if flaw == "file" else folder.mkdir(0o700)
    if flaw == "owner":
        if os.geteuid():
            pytest.skip("only root can give a folder away")
        os.chown(folder, 12345, -1)
    elif flaw != "file":
        folder.chmod(flaw)
    refusal = kjitd("--device", "none", "--socket", tmp_path / "s", "--cache-dir", folder)
    assert refusal.returncode
    cause = {"owner": "another user", "file": "not a folder"}.get(flaw, "other users can write")
    assert cause in refusal.stderr


def test_boot_warms_the_most_used(start):
    first = start()
    keys = [compiled(first, kernel(n))[0] for n in (0, 1, 1, 1, 2, 2)]
    first.call("warm", kernels=[kernel(0)] * 5)  # warming is no use
    first.stop()
    second = start(first.folder, warm_recent=2)
    assert [(entry["key"], entry["uses"], entry["held"]) for entry in listed(second)] == [
        (keys[1], 3, ["memory", "disk"]),
        (keys[4], 2, ["memory", "disk"]),
        (keys[0], 1, ["disk"]),
    ]
    assert second.call("stats")["compiles"] == 0
    second.stop()

    # As after a new toolkit, no entry has the key that is wanted now.
    third = start(first.folder, warm_recent=2, archs=["sm_80"])
    assert third.call("stats")["compiles"] == 2
    assert compiled(third, kernel(1))[1] == "memory"


def test_list_and_clear(start):
    daemon = start()
    keys = [compiled(daemon, kernel(n, shared_bytes=64))[0] for n in (0, 1, 1, 2)]
    top = daemon.call("cache.list", limit=1)
    size = (daemon.cache_dir / f"{keys[1]}.kjit").stat().st_size
    described = {"key": keys[1], "entry": "put", "type": "i32", "arch": "sm_90", "shared_bytes": 64}
    usage = {"simulated": False, "bytes": size, "uses": 2, "held": ["memory", "disk"]}
    assert top == {"total": 3, "entries": [{**described, **usage}]}

    twin = keys[0][:8] + "0" * 56
    (daemon.cache_dir / f"{twin}.kjit").touch()
    with daemon.connect() as client:
        for bad, kind in [("f" * 20, "not_found"), (twin[:8], "invalid"), ("", "invalid")]:
            error = client.error("cache.clear", kernels=[keys[1], bad])
            assert (error.kind, error.field) == (kind, "kernels[1]")
        assert client.error("cache.clear", kernel=keys[1]).kind == "invalid"
        assert client.error("cache.clear", kernels=keys[1]).kind == "invalid"
        assert client.error("cache.list", limit=-1).kind == "invalid"
        assert client.call("cache.clear", kernels=[])["removed"] == 0
        assert client.call("cache.clear", kernels=[keys[1][:10]]) == {"removed": 1, "bytes": size}
        assert entries(daemon) == {keys[0], keys[3], twin}
        assert client.call("compile", **kernel(1, shared_bytes=64))["cache"] == "miss"
        assert {entry["uses"] for entry in listed(daemon)} == {0, 1}
        assert client.call("cache.clear")["removed"] == 4
    usage = daemon.call("stats")["cache"]
    assert (usage["memory_bytes"], usage["disk_bytes"], entries(daemon)) == (0, 0, set())


def test_explain_names_what_differs(start, tmp_path):
    base = kernel(headers={"a.h": "int a;"})
    first = start()
    key, _ = compiled(first, base)
    compiled(first, kernel(5, type="f64", shared_bytes=8))
    set_bias(tmp_path, 1)
    compiled(first, with_header(tmp_path))
    assert first.call("cache.explain", **base) == {"cache": "memory", "kernel": key}
    first.stop()
    daemon = start(first.folder)
    for _ in range(2):
        assert daemon.call("cache.explain", **base) == {"cache": "disk", "kernel": key}

    edited = SOURCE.replace("= N", "= -N")
    for change, expected in [
        ({"type": "f32"}, ["type", "i32", "f32"]),
        ({"entry": "::put"}, ["entry", "put", "::put"]),
        ({"source": edited}, ["source", "line 2:     *x = N;\\n", "line 2:     *x = -N;\\n"]),
        ({"shared_bytes": 16}, ["shared", "0 bytes", "16 bytes"]),
        ({"defines": {"N": 1}}, ["defines", "N", "0", "1"]),
        ({"defines": {"A": 2, "N": 0}}, ["defines", "A", None, "2"]),
        ({"options": ["--use_fast_math"]}, ["options", None, "--use_fast_math"]),
        ({"headers": {}}, ["headers", "a.h", "line 1: int a;", None]),
        ({"arch": "sm_80"}, ["arch", "sm_90", "sm_80"]),
    ]:
        answer = daemon.call("cache.explain", **{**base, **change})
        assert (answer["cache"], answer["nearest"]["key"]) == ("miss", key)
        assert [list(difference.values()) for difference in answer["differences"]] == [expected]

    set_bias(tmp_path, 2)
    (difference,) = daemon.call("cache.explain", **with_header(tmp_path))["differences"]
    assert (difference["part"], difference["name"]) == ("header_file", str(tmp_path / "bias.h"))
    unrelated = daemon.call("cache.explain", source="__global__ void f() {}", entry="f")
    assert unrelated == {"cache": "miss", "searched": 3, "nearest": None, "differences": []}
    assert daemon.call("stats")["compiles"] == 0
