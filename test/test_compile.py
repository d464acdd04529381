"""Keys, targets and refusals of `compile`; its workers, their limits and precompiled headers."""

import base64
import os
import shutil
import signal
from pathlib import Path

import pytest

from harness import process_state, wait_until
from kernels import never_compiled

KERNEL = {"source": "__global__ void k(float* x) { x[0] = 1; }", "entry": "k"}
WORKER = "--compile-worker"


def with_lines(lines, **more):
    return {**KERNEL, "source": lines + "\n" + KERNEL["source"], **more}


def doubling(levels):
    """A source whose one macro expands to 2 ** levels terms."""
    macros = "".join(f"#define M{i + 1} M{i} M{i}\n" for i in range(levels))
    return with_lines(f"#define M0 +1\n{macros}__device__ int sum = M{levels};")


@pytest.fixture
def compiler(start_daemon):
    """Starts a daemon with no device and one worker."""

    def start(folder=None, env=None, **limits):
        limits = {"compile_workers": 1, **limits}
        return start_daemon(folder, env=env, device="none", limits=limits)

    return start


def test_the_key_follows_what_is_compiled_and_not_how_it_is_spelt(compiler):
    daemon = compiler()

    def key(**changes):
        return daemon.call("compile", **{**KERNEL, **changes})["kernel"]

    assert key() == key(source="\ufeff" + KERNEL["source"], shared_bytes=0, options=[], headers={})
    assert key(defines={"A": 1, "B": "2"}) == key(defines={"B": 2}, options=["-DA"])
    assert key(defines={"A": 3}, options=["-UAB"]) == key(options=["-D=A=3", "-UAB"])
    assert key(specialize_shared=False) == key(specialize_shared=False, shared_bytes=64)
    tile = {"name": "tile", "type": "f32", "shape": [2]}
    assert key(shared=[{**tile, "init": [1, 2]}]) == key(shared=[{**tile, "init": [3, 4]}])
    different = [
        {},
        {"type": "f32"},
        {"type": "i32"},
        {"shared_bytes": 8},
        {"specialize_shared": False},
        {"shared": [tile]},
        {"shared": [{**tile, "shape": [1, 2]}]},
        {"shared": [{**tile, "init": "zero"}]},
        {"defines": {"A": "B"}},
        {"headers": {"A": "B"}},
        {"options": ["--use_fast_math"]},
        {"source_name": "other.cu"},
        {"arch": "sm_80"},
    ]
    assert len({key(**changes) for changes in different}) == len(different)


def test_any_architecture_compiles_with_no_gpu(compiler):
    daemon = compiler()
    for arch in ("sm_75", "sm_90a"):
        reply = daemon.call("compile", **KERNEL, arch=arch, emit=["ptx", "cubin"])
        assert f".target {arch}\n" in reply["ptx"] and "kjit" not in reply["ptx"]
        assert base64.b64decode(reply["cubin"]).startswith(b"\x7fELF")
    reply = daemon.call("compile", **KERNEL, arch="compute_80", emit=["ptx"])
    assert ".target sm_80" in reply["ptx"] and reply["registers"] > 0
    with daemon.connect() as client:
        error = client.error("compile", **KERNEL, arch="sm_20")
    assert (error.kind, error.field) == ("invalid", "arch") and "sm_90" in error.message


def test_options_reach_the_compiler(client):
    kernel = {"source": "__global__ void k(float* x) { x[0] /= x[1]; }", "entry": "k"}
    assert "div.rn" in client.call("compile", **kernel, emit=["ptx"])["ptx"]
    options = ["--use_fast_math", "-std=c++11", "-Xptxas=-O2"]
    assert "div.approx" in client.call("compile", **kernel, options=options, emit=["ptx"])["ptx"]


@pytest.mark.parametrize(
    "option, words",
    [
        ("--create-pch={file}", "not allowed"),
        ("--time={file}", "not allowed"),
        ("--fdevice-time-trace={file}", "not allowed"),
        ("-Xptxas=-o={file}", "not allowed"),
        ("-Xptxas=-O2,-o={file}", "not allowed"),
        ("-Xptxas=-dlcm=cg -o {file}", "not allowed"),
        ("-Xcudafe=--list={file}", "not allowed"),
        ("-rdc=true", "not allowed"),
        ("-I{file}", "include_dirs"),
        ("--pre-include={file}", "include_dirs"),
        ("-arch=sm_80", "as arch"),
        ("--use-fast-math", "use_fast_math"),
    ],
)
def test_options_that_write_files_or_escape_the_key_are_refused(client, tmp_path, option, words):
    error = client.error("compile", **KERNEL, options=[option.format(file=tmp_path / "f")])
    assert (error.kind, error.field) == ("invalid", "options[0]") and words in error.message


def array(**changes):
    return {"name": "a", "type": "f64", "shape": [4], **changes}


@pytest.mark.parametrize(
    "changes, kind, field",
    [
        ({"entry": "k\n#error"}, "invalid", "entry"),
        ({"kernel": "0" * 64}, "invalid", "source"),
        ({"arch": "90"}, "invalid", "arch"),
        ({"defines": {"A B": 1}}, "invalid", "defines"),
        ({"defines": {"A": "1\n#error"}}, "invalid", "defines"),
        ({"defines": {"A": "1 \\"}}, "invalid", "defines"),
        ({"defines": {"A": 2**53 + 1}}, "invalid", "defines"),
        ({"defines": {"A": 1}, "options": ["-DA=2"]}, "invalid", "options"),
        ({"options": ["-DA", "-UA"]}, "invalid", "options"),
        ({"defines": {"A(x)": "x"}, "options": ["--undefine-macro=A"]}, "invalid", "options"),
        ({"options": ["--maxrregcount=many"]}, "invalid", "options"),
        ({"headers": {"a.h": 1}}, "invalid", "headers"),
        ({"include_dirs": ["include"]}, "invalid", "include_dirs"),
        ({"shared_bytes": 2**32}, "limit", "shared_bytes"),
        ({"shared": [array()], "shared_bytes": 32}, "invalid", "shared_bytes"),
        ({"shared": [array(), array()]}, "invalid", "shared"),
        ({"shared": [array(name="a; int b")]}, "invalid", "shared[0].name"),
        ({"shared": [array(type="T")]}, "invalid", "shared[0].type"),
        ({"shared": [array(shape=[2, 0])]}, "invalid", "shared[0].shape"),
        ({"shared": [array(shape=[2, 2, 2, 2])]}, "invalid", "shared[0].shape"),
        ({"shared": [array(init="ones")]}, "invalid", "shared[0].init"),
        ({"shared": [array(shape=[2**16, 2**16])]}, "limit", "shared"),
    ],
)
def test_a_bad_kernel_names_its_field(client, changes, kind, field):
    error = client.error("compile", **{**KERNEL, **changes})
    assert (error.kind, error.field) == (kind, field)


def test_including_a_fifo_is_refused_at_once(client, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    error = client.error("compile", **with_lines(f'#include "{tmp_path}/pipe"'))
    assert error.kind == "limit" and "not a regular file" in error.message


def stop_worker(daemon):
    """Pauses the only worker, once it is ready, so that compiles wait for it."""
    daemon.call("compile", **KERNEL, source_name="first.cu")
    (worker,) = daemon.children(WORKER)
    os.kill(worker, signal.SIGSTOP)
    return worker


def wait_for_compiles(daemon, count):
    wait_until(lambda: daemon.call("stats")["cache"]["in_flight"] == count)


def sim_with_host_compiler(start_daemon, folder, script, **limits):
    """A daemon that runs `script` in the middle of each compile, in the place of g++."""
    (folder / "cxx").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "cxx").chmod(0o700)
    return start_daemon(device="sim", env={"CXX": str(folder / "cxx")}, limits=limits)


def test_a_compile_past_its_time_is_ended_while_others_go_on(compiler, tmp_path):
    daemon = compiler(compile_workers=2)
    with daemon.connect() as client:
        client.send("compile", **never_compiled(tmp_path))
        wait_for_compiles(daemon, 1)
        assert daemon.call("compile", **KERNEL)["cache"] == "miss"
        assert daemon.call("stats")["cache"]["in_flight"] == 1
        daemon.set_limits(compile_ms=100)
        error = client.read()["error"]
    assert error["data"]["kind"] == "limit" and "more than 100 ms" in error["message"]
    wait_until(lambda: len(daemon.children(WORKER)) == 2)


def test_a_compile_past_its_memory_is_ended(compiler):
    with compiler(compile_memory_bytes=128 << 20).connect() as client:
        huge = with_lines("__device__ char table[1 << 30] = {1};")
        error = client.error("compile", **huge)
        assert error.kind == "limit" and str(128 << 20) in error.message


def test_macros_that_multiply_get_limit(compiler):
    with compiler(compile_ms=300).connect() as client:
        assert client.error("compile", **doubling(40)).kind == "limit"


def test_a_killed_workers_task_is_compiled_by_the_next(compiler):
    daemon = compiler()
    worker = stop_worker(daemon)
    with daemon.connect() as client:
        request = client.send("compile", **KERNEL)
        wait_for_compiles(daemon, 1)
        os.kill(worker, signal.SIGKILL)
        assert client.result(request)["cache"] == "miss"


def test_a_source_that_crashes_nvrtc_fails_alone(compiler):
    with compiler().connect() as client:
        nested = with_lines(f"__device__ int deep = {'(' * 200000}1{')' * 200000};")
        error = client.error("compile", **nested)
        assert error.kind == "compile_failed" and "crashes" in error.message
        client.call("compile", **KERNEL)


def test_workers_ignore_the_signals_that_stop_a_service(compiler):
    daemon = compiler()
    worker = stop_worker(daemon)
    for number in (signal.SIGINT, signal.SIGHUP, signal.SIGTERM, signal.SIGCONT):
        os.kill(worker, number)
    daemon.call("compile", **KERNEL)
    assert daemon.children(WORKER) == [worker]


@pytest.mark.parametrize("victim", ["front", "worker"])
def test_the_host_compiler_does_not_outlive_its_worker(start_daemon, tmp_path, victim):
    pids = tmp_path / "pids"
    script = f"[ -e {pids} ] && exit 1; echo $PPID $$ >{pids}.new; mv {pids}.new {pids}; sleep 100"
    daemon = sim_with_host_compiler(start_daemon, tmp_path, script)
    with daemon.connect() as client:
        client.send("compile", **KERNEL)
        wait_until(pids.exists)
        worker, child = map(int, pids.read_text().split())
        if victim == "front":
            daemon.kill()
        else:
            os.kill(worker, signal.SIGKILL)
        wait_until(lambda: process_state(worker) == process_state(child) == "Z")


def test_clients_take_turns(compiler, tmp_path):
    daemon = compiler()
    worker = stop_worker(daemon)
    with daemon.connect() as greedy, daemon.connect() as modest:
        many = [greedy.send("compile", **KERNEL, shared_bytes=size) for size in range(20)]
        wait_for_compiles(daemon, 20)
        greedy.send("compile", **never_compiled(tmp_path))
        wait_for_compiles(daemon, 21)
        one = modest.send("compile", **KERNEL, type="u8")
        wait_for_compiles(daemon, 22)
        os.kill(worker, signal.SIGCONT)
        modest.result(one)
        assert daemon.call("stats")["cache"]["in_flight"] > 0
        with (tmp_path / "stuck.h").open("r+b", buffering=0):  # frees a reader, now or to come
            (tmp_path / "stuck.h").unlink()
        assert {greedy.result(request)["cache"] for request in many} == {"miss"}


def test_a_header_edited_during_its_compile_is_not_recorded_with_old_code(start_daemon, tmp_path):
    header = tmp_path / "value.h"
    header.write_text("__device__ int value = 1111;")
    script = f'grep -q 1111 {header} && sed -i s/1111/2222/ {header}; exec g++ "$@"'
    daemon = sim_with_host_compiler(start_daemon, tmp_path, script)
    assert (
        "2222" in daemon.call("compile", **with_lines(f'#include "{header}"'), emit=["ptx"])["ptx"]
    )


def test_a_broken_toolkit_is_reported_and_not_retried_in_a_loop(compiler, tmp_path):
    working = compiler()
    maps = Path(f"/proc/{working.children(WORKER)[0]}/maps").read_text().split()
    library = Path(next(word for word in maps if "libnvrtc.so" in word))
    (tmp_path / "lib").mkdir()
    major = library.name.split(".")[2]
    (tmp_path / "lib" / f"libnvrtc.so.{major}").symlink_to(
        next(word for word in maps if "/libm.so" in word or "/libm-" in word)
    )
    daemon = compiler(env={"CUDA_HOME": str(tmp_path)})
    with daemon.connect() as client:
        for type_name in ("f32", "f64"):
            assert "reinstall NVRTC" in client.error("compile", **KERNEL, type=type_name).message
    wait_until(lambda: not daemon.children(WORKER))


def precompiled(daemon):
    return list((daemon.cache_dir / "scratch").glob("*.pch"))


def test_toolkit_headers_are_precompiled_once_and_made_again_if_damaged(compiler, tmp_path):
    (tmp_path / "own.h").write_text("#include <cuda_fp16.h>\n#define OWN_MACRO 1")
    daemon = compiler()

    def compile_new(number):
        kernel = with_lines('#include "own.h"', include_dirs=[str(tmp_path)], defines={"N": number})
        assert daemon.call("compile", **kernel)["log"] == ""

    if shutil.disk_usage(daemon.cache_dir).free < 3 << 30:
        pytest.skip("needs 3 GiB of free disk")
    stale = daemon.cache_dir / "scratch" / "stale.pch"
    stale.parent.mkdir(exist_ok=True)
    stale.touch()
    os.truncate(stale, 1 << 30)
    os.utime(stale, (0, 0))
    compile_new(1)
    (file,) = precompiled(daemon)
    assert file != stale
    made = file.stat()
    assert b"OWN_MACRO" not in file.read_bytes()
    compile_new(2)
    assert precompiled(daemon) == [file] and os.path.samestat(made, file.stat())

    with file.open("r+b") as stream:
        stream.seek(made.st_size // 2)
        stream.write(b"damage" * 1000)
    compile_new(3)
    assert b"damage" * 1000 not in file.read_bytes()

    # Damage that leaves size and times as they were.
    file.write_bytes(bytes(made.st_size))
    os.utime(file, ns=(made.st_atime_ns, made.st_mtime_ns))
    compile_new(4)


def test_compiles_go_on_where_nothing_can_be_precompiled(compiler, tmp_path):
    (tmp_path / "cache").mkdir(mode=0o700)
    (tmp_path / "cache" / "scratch").touch()
    assert compiler(tmp_path).call("compile", **KERNEL, type="f16")["log"] == ""
