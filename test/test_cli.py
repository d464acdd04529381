"""The `kjit` command, as a user's shell would run it."""

import json
import os
import pty
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from harness import BUILD, DEVICE, ROOT, unpack, wait_until

SCALE = """__constant__ T bias[1];
__global__ void scale(const T* x, T* y, T factor, int n) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += blockDim.x * gridDim.x)
        y[i] += x[i] * factor + bias[0];
}
"""
SCALE_JOB = {"source_file": "scale.cu", "entry": "scale", "type": "f32", "grid": 2, "block": 4}
SCALE_WORDS = ["scale.cu", "-e", "scale", "-tf32", "--grid=2", "--block", "4"]


class Shell:
    def __init__(self, folder, socket):
        self.folder = folder
        self.env = {**os.environ, "KJIT_SOCKET": str(socket), "XDG_CACHE_HOME": str(folder)}
        (folder / "scale.cu").write_text(SCALE)

    def run(self, *words, code=0, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
        command = [BUILD / "kjit", *map(str, words)]
        done = subprocess.run(command, env=self.env, cwd=self.folder, check=False, **options)
        assert done.returncode == code, done.stderr
        return done

    def json(self, *words, **options):
        return json.loads(self.run(*words, **options).stdout)

    def text(self, *words, **options):
        return self.run(*words, "--text", **options).stdout

    def data(self, *words, **options):
        outputs = self.json("run", *words, **options)["outputs"]
        return {name: unpack(output).tolist() for name, output in outputs.items()}

    def on_terminal(self, *words):
        master, terminal = pty.openpty()
        self.run(*words, stdout=terminal, stderr=terminal)
        os.write(terminal, b"\0")
        shown = b""
        while not shown.endswith(b"\0"):
            shown += os.read(master, 1 << 16)
        os.close(master)
        os.close(terminal)
        return shown[:-1].decode().replace("\r\n", "\n")


@pytest.fixture
def kjit(daemon, tmp_path):
    return Shell(tmp_path, daemon.socket)


@pytest.fixture
def alone(tmp_path):
    return Shell(tmp_path, tmp_path / "s")


def test_a_template_takes_lists_and_files(kjit, tmp_path):
    np.save(tmp_path / "b.npy", np.array([4, 5, -6]))
    assert kjit.data("dot", "a=1,2,3", "b=@b.npy") == {"result": -4}
    exact = kjit.data("dot", "--type", "int64", "a=9007199254740993,", "b=[1]")
    assert exact == {"result": 9007199254740993}


def test_a_terminal_gets_text_and_a_pipe_gets_json(kjit):
    words = ["run", "dot", "a=1,2", "b=3,4", "--type", "i64"]
    assert kjit.on_terminal(*words) == "result: i64  11\n"
    assert json.loads(kjit.on_terminal(*words, "--json"))["outputs"]["result"]["data"] == [11]


def test_a_source_file_takes_its_arguments_in_order(kjit):
    outputs = kjit.data(*SCALE_WORDS, "-1,.5,-inf", "y=10,20,30", "-2", "3", "-c", "bias=0.25")
    assert outputs == {"y": [12.25, 19.25, np.inf]}


def test_a_source_file_finds_its_headers_and_prints(kjit, tmp_path):
    for folder, name in [("src", "near"), ("far", "far")]:
        (tmp_path / folder).mkdir()
        (tmp_path / folder / f"{name}.h").write_text(f"#define {name.upper()} {len(name)}\n")
    (tmp_path / "src/k.cu").write_text(
        '#include "near.h"\n#include <far.h>\n'
        '__global__ void k() { printf("%d %d %d %d\\033[2J\\n", NEAR, FAR, A, B); }'
    )
    words = ["run", "src/k.cu", "-ek", "-g1", "-b1", "-I", "far", "-DA=2+5", "-D", "B"]
    assert kjit.json(*words)["stdout"] == "4 3 7 1\033[2J\n"
    assert kjit.text(*words) == "4 3 7 1\ufffd[2J\n"


def test_a_job_file_names_files_beside_it_and_takes_vars(kjit, tmp_path):
    folder = tmp_path / "jobs"
    folder.mkdir()
    (tmp_path / "scale.cu").rename(folder / "scale.cu")
    x = np.asfortranarray(np.arange(6, dtype=np.float32).reshape(2, 3))
    np.save(folder / "x.npy", x)
    args = [{"npy": "x.npy"}, {"npy": "x.npy", "save": "y.npy"}, {"var": "factor"}, 6]
    text = json.dumps({**SCALE_JOB, "args": args}, indent=2)
    (folder / "job.json").write_text("\ufeff" + text, newline="\r\n")
    output = kjit.json("run", "jobs/job.json", "factor=2")["outputs"]["y.npy"]
    assert output == {"type": "f32", "shape": [2, 3], "file": str(folder / "y.npy")}
    np.testing.assert_array_equal(np.load(folder / "y.npy"), 3 * x)
    np.testing.assert_array_equal(np.load(folder / "x.npy"), x)
    assert "factor=VALUE" in kjit.run("run", "jobs/job.json", code=2).stderr


def test_a_job_comes_on_standard_input(kjit):
    job = {**SCALE_JOB, "encoding": "base64", "args": [[1, 2], {"count": 2, "out": "y"}, 3, 2]}
    output = kjit.json("run", input=json.dumps(job))["outputs"]["y"]
    assert "base64" in output and unpack(output).tolist() == [3, 6]


def test_a_job_file_may_hold_long_lists(kjit, tmp_path):
    x = np.arange(6000).reshape(2000, 3) / 4
    text = json.dumps({"template": "reverse", "args": {"x": x.tolist()}}, indent=1)
    (tmp_path / "long.json").write_text(text.replace("\n", "\r\n"))
    assert kjit.data("long.json") == {"y": np.flip(x).tolist()}
    (tmp_path / "long.json").write_text(text.replace("1400.25", "1400.25.0"))
    line = text[: text.index("1400.25")].count("\n") + 1
    assert f"line {line}," in kjit.run("run", "long.json", code=3).stderr


def test_arrays_larger_than_a_message_go_through_files(daemon, start_daemon, tmp_path):
    limits = {"message_bytes": 1 << 20, "reply_bytes": 1 << 20}
    small = start_daemon(cache_dir=str(daemon.cache_dir), limits=limits)
    kjit, x = Shell(tmp_path, small.socket), np.arange(300000, dtype=np.float32)
    np.save(tmp_path / "x.npy", x)
    kjit.run("run", *SCALE_WORDS, "@x.npy", "y=zeros:600,500", 2, x.size, "-o", "y.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), 2 * x.reshape(600, 500))
    kjit.run("buffer", "create", "x", "@x.npy")
    kjit.run("run", "reverse", "x=@x.npy", "-o", "y=x.npy")
    kjit.run("run", "reverse", "x=buffer:x", "-o", "y.npy")
    for name in ("x.npy", "y.npy"):
        np.testing.assert_array_equal(np.load(tmp_path / name), x[::-1])
    assert sorted(file.name for file in tmp_path.iterdir()) == ["scale.cu", "x.npy", "y.npy"]


@pytest.mark.parametrize("out, code", [("no/such/folder.npy", 1), ("z=z.npy", 2)])
def test_an_output_that_cannot_be_saved_is_printed(kjit, out, code):
    assert kjit.data(*SCALE_WORDS, "1,", "y=1,", 2, 1, "-o", out, code=code) == {"y": [3]}


def test_a_large_array_is_shown_by_its_corners(kjit, tmp_path):
    np.save(tmp_path / "m.npy", np.arange(400, dtype=np.uint16).reshape(20, 20))
    kjit.run("buffer", "create", "corners", "@m.npy")
    lines = kjit.text("buffer", "read", "corners").splitlines()
    kjit.run("buffer", "free", "corners")
    assert len(lines) == 10 and lines[0] == "u16[20][20]" and lines[5] == "  ..."
    assert lines[-1] == "  380  381  382  383  ...  396  397  398  399"


def test_buffers_outlive_a_command(kjit):
    created = kjit.json("buffer", "create", 'a"b', "zeros:2,3", "--type", "f32")
    assert created == {"buffer": 'a"b', "type": "f32", "shape": [2, 3]}
    kjit.run("buffer", "write", 'a"b', "1,2", "--offset", 3)
    kjit.run("run", *SCALE_WORDS, "1,1,1,1", 'buffer:a"b', 5, 4)
    kjit.run("buffer", "accept", 'a"b')
    assert kjit.json("buffer", "read", 'a"b')["data"] == [5, 5, 5, 6, 2, 0]
    assert kjit.json("buffer", "read", 'a"b', "--offset", 4)["data"] == [2, 0]
    assert kjit.json("buffer", "read", 'a"b', "--offset", 2, "--shape", "1,2")["data"] == [5, 6]
    assert re.search(r'^a"b +f32 +2, 3', kjit.text("buffer"), re.MULTILINE)
    kjit.run("buffer", "write", 'a"b', "1,2", "--offset", 5, code=3)
    kjit.run("buffer", "free", 'a"b')
    kjit.run("buffer", "read", 'a"b', code=5)


@pytest.mark.parametrize(
    "words, code, complaint",
    [
        ("rnu", 2, 'did you mean "run"'),
        ("cache lsit", 2, 'did you mean "list"'),
        ("run dot --blok 1", 2, 'did you mean "--block"'),
        ("run dot --block", 2, "needs a value"),
        ("info --block 1", 2, "no option --block"),
        ("buffer free", 2, "takes NAME"),
        ("run dot 1,2", 2, "needs a name"),
        ("run scale.cu n=5", 2, "must be an array"),
        ("top --interval soon", 2, '"soon"'),
        ("buffer create b 1,2", 2, "--type"),
        ("run dot a=[1, b=2,", 3, "line 1"),
        ("run dot a=1,2 b=1,2,3", 3, "invalid"),
        ("compile scale.cu -e scale", 4, "scale.cu(1)"),
        ("run dto", 5, "dot"),
        ("templates dto", 5, "dot"),
        ("run missing.json", 5, "missing.json"),
        ("run dot a=@missing.npy", 5, "missing.npy"),
        ("info --socket nowhere", 14, "start one with `kjitd"),
    ],
)
def test_each_kind_of_failure_has_its_exit_code(kjit, words, code, complaint):
    done = kjit.run(*words.split(), code=code)
    assert complaint in done.stderr and not done.stdout


def test_a_full_disk_is_no_success(kjit):
    with open("/dev/full", "w") as full:
        assert "standard output" in kjit.run("info", stdout=full, code=1).stderr


def test_the_manual_has_every_command_and_option_of_the_help(alone):
    manual = (ROOT / "docs/cli.md").read_text()
    commands = re.findall(
        r"^  ([a-z]+(?: [a-z]+)?)  +[A-Z]", alone.run("--help").stdout, re.MULTILINE
    )
    assert {"run", "buffer accept", "doctor"} <= set(commands)
    for command in commands:
        usage = alone.run(*command.split(), "--help").stdout
        assert usage.startswith(f"Usage: kjit {command} ") and f"kjit {command}" in manual
        assert [option for option in re.findall(r"--[a-z-]+", usage) if option not in manual] == []


def test_info_templates_and_version(kjit):
    assert kjit.run("--version").stdout == f"kjit {kjit.json('info')['version']}\n"
    assert re.search(r"^device 0\n", kjit.text("info"), re.MULTILINE)
    assert kjit.json("templates", "dot") in kjit.json("templates")["templates"]
    assert re.search(r"^dot +\w+", kjit.text("templates"), re.MULTILINE)


def test_compile_saves_the_code(kjit, tmp_path):
    result = kjit.json("compile", *SCALE_WORDS[:4], "--ptx", "k.ptx", "--cubin", "k.cubin")
    assert len(result["params"]) == 4 and "ptx" not in result
    assert ".entry" in (tmp_path / "k.ptx").read_text()
    assert (tmp_path / "k.cubin").read_bytes().startswith(b"\x7fELF")


def test_inspect_draws_the_shared_layout(kjit):
    job = {
        "source": "__global__ void k(double* y) { auto& s = kjit::shared(); *y = s.sums[0]; }",
        "entry": "k",
        "grid": 1,
        "block": 64,
        "args": [{"count": 1}],
        "shared": [
            {"name": "sums", "type": "f64", "shape": [32]},
            {"name": "tile", "type": "f32", "shape": [12, 16]},
        ],
    }
    shown = kjit.text("inspect", input=json.dumps(job))
    assert f"|{'A' * 16}{'B' * 48}|" in shown
    assert re.search(r"B +at +256 +768 bytes +f32 tile\[12\]\[16\]", shown)
    assert re.search(r"^occupancy +#+\.* +\d+%", shown, re.MULTILINE) and "by carveout" in shown


def test_tune_keeps_a_winner_for_later_runs(kjit):
    job = [*SCALE_WORDS, "1,2", "y=zeros:2", 2, 2]
    tuned = kjit.json("tune", *job, "--try", "block=32,64")
    assert len(tuned["candidates"]) == 2
    result = kjit.json("run", *job, "--tuned")
    assert result["launch"]["block"][0] in (32, 64) and result["outputs"]["y"]["data"] == [2, 4]


def test_warm_and_the_cache_commands(start_daemon, tmp_path):
    kjit = Shell(tmp_path, start_daemon(device="none").socket)
    shown = kjit.on_terminal("warm", "scale.cu", "-e", "scale", "--type", "f32,i32")
    assert re.search(r"\[[#.]{40}\] \d/2", shown) and "2 compiled, 0 already cached" in shown
    (tmp_path / "config.json").write_text(json.dumps({"warm": [SCALE_JOB, {"template": "no"}]}))
    warmed = kjit.json("warm", "config.json", code=1)
    assert warmed["cached"] == 1 and [failure["index"] for failure in warmed["failed"]] == [1]

    missed = kjit.text("cache", "explain", *SCALE_WORDS[:4], "-DN=4")
    assert re.search(r"defines +N +- +4", missed)
    first, second = (entry["key"] for entry in kjit.json("cache")["entries"])
    assert kjit.json("cache", "clear", first[:12])["removed"] == 1
    listed = kjit.text("cache", "list")
    assert second[:12] in listed and first[:12] not in listed
    kjit.run("run", *SCALE_WORDS, "1,", "1,", 1, 1, code=7)


def test_wait_outlasts_a_start_and_reports_bad_entries(alone, start_daemon):
    alone.run("wait", "--timeout", 0.02, code=14)
    command = [BUILD / "kjit", "wait", "--text", "--timeout", "60"]
    with subprocess.Popen(command, env=alone.env, stdout=subprocess.PIPE, text=True) as waiting:
        start_daemon(socket=alone.env["KJIT_SOCKET"], device="none", warm=[{"template": "nope"}])
        assert "nope" in waiting.communicate()[0] and waiting.returncode == 1


def test_prometheus_text_has_the_daemons_numbers(kjit):
    kjit.run("run", *SCALE_WORDS, "1,", "1,", 1, 1)
    stats, text = kjit.json("stats"), kjit.run("stats", "--prometheus").stdout
    lines = [line for line in text.splitlines() if not line.startswith("#")]
    samples = {name: float(value) for name, value in (line.rsplit(" ", 1) for line in lines)}
    assert len(samples) == len(lines)
    assert samples["kjit_jobs_total"] == stats["jobs"] > 0
    assert samples['kjit_cache_hits_total{tier="memory"}'] == stats["hits"]["memory"]
    assert samples["kjit_job_seconds_sum"] == pytest.approx(stats["latency_us"]["sum"] / 1e6)
    assert any(name.endswith(',entry="scale",device="0"}') for name in samples)
    families = set(re.findall(r"^# TYPE (\w+) (?:counter|gauge|summary)$", text, re.MULTILINE))
    assert {re.sub(r"(_sum|_count|\{.*)$", "", name) for name in samples} == families


def test_top_shows_what_happens_between_updates(kjit):
    kjit.run("run", *SCALE_WORDS, "1,", "1,", 1, 1)
    lines = kjit.run("top", "--limit", 2, "--interval", 0.01).stdout.splitlines()
    assert [json.loads(line)["jobs_per_s"] > 0 for line in lines] == [True, False]
    assert re.search(r"^\w{12} .* \w+$", kjit.on_terminal("top", "--limit", 1), re.MULTILINE)


def verdicts(report):
    return {check["check"]: check["ok"] for check in report["checks"]}


def test_doctor_finds_a_healthy_daemon_well(kjit):
    checks = ["socket", "versions", "compiler", "headers", "device", "trial"]
    assert verdicts(kjit.json("doctor")) == dict.fromkeys(checks, True)
    assert re.search(r"ok +compiler +NVRTC 1\d\.\d, from /", kjit.text("doctor"))


def test_doctor_starts_a_daemon_of_its_own_and_ends_it(alone):
    before = set(Path("/tmp").glob("kjit-doctor-*"))
    found = verdicts(alone.json("doctor", code=1))
    assert not found["socket"] and found["compiler"] and found["trial"]
    assert found.get("driver", True) == (DEVICE != "sim" or Path("/dev/nvidiactl").exists())
    wait_until(lambda: set(Path("/tmp").glob("kjit-doctor-*")) <= before)


def test_doctor_says_why_a_daemon_cannot_start(alone, tmp_path):
    (tmp_path / "kjit").mkdir()
    (tmp_path / "kjit").chmod(0o777)
    assert re.search(rf"PROBLEM +kjitd .*{tmp_path}/kjit", alone.text("doctor", code=1))


def test_a_job_files_source_finds_the_headers_beside_it(daemon, tmp_path):
    for folder, name, text in [("k", "a.h", "#define A 4"), ("inc", "b.h", "#define B 3")]:
        (tmp_path / folder).mkdir()
        (tmp_path / folder / name).write_text(text)
    (tmp_path / "k/k.cu").write_text(
        '#include "a.h"\n#include "b.h"\n__global__ void k(int* y) { *y = 100 * A + B; }'
    )
    step = {"source_file": "k/k.cu", "entry": "k", "args": [{"count": 1, "out": "y"}]}
    job = {"include_dirs": ["inc"], "grid": 1, "block": 1, "steps": [step]}
    (tmp_path / "job.json").write_text(json.dumps(job))
    done = daemon.cli("run", tmp_path / "job.json", "--json")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["outputs"]["y"]["data"] == [403]


def test_a_defined_macro_may_have_several_parameters(daemon, tmp_path):
    source = tmp_path / "k.cu"
    source.write_text("__global__ void k(int* y) { *y = PICK(4, 4) + ONE; }")
    defines = ["-D", "PICK(a,b)=(a==b?40:0)", "-DONE"]
    done = daemon.cli("run", source, "-g", 1, "-b", 1, *defines, "y=zeros:1")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["outputs"]["y"]["data"] == [41]
