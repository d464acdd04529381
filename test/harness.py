"""A daemon under test, and a plain JSON-RPC connection to it."""

import base64
import json
import os
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("KJIT_BUILD", ROOT / "build")).resolve()
DEVICE = os.environ.get("KJIT_TEST_DEVICE") or (
    "auto" if Path("/dev/nvidiactl").exists() else "sim"
)

# NumPy has no bfloat16: tests hold it as float32, and pack() and unpack() convert.
DTYPES = {
    **{f"i{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"u{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    "f16": np.dtype("float16"),
    "bf16": np.dtype("float32"),
    "f32": np.dtype("float32"),
    "f64": np.dtype("float64"),
}


def random_array(rng, type_name, shape):
    """Values over an integer type's whole range, or normal ones that a float type holds exactly."""
    dtype = DTYPES[type_name]
    if dtype.kind != "f":
        bounds = np.iinfo(dtype)
        return rng.integers(bounds.min, bounds.max, shape, dtype, endpoint=True)
    return unpack(pack(rng.standard_normal(shape), type_name))


def pack(array, type_name, **extra):
    """An array argument, as base64."""
    array = np.asarray(array, DTYPES[type_name], order="C")
    raw = (array.view(np.uint32) >> 16).astype(np.uint16) if type_name == "bf16" else array
    text = base64.b64encode(raw.tobytes()).decode()
    return {"type": type_name, "shape": list(array.shape), "base64": text, **extra}


def unpack(output):
    """An array from a reply, in either encoding."""
    dtype = DTYPES[output["type"]]
    if "data" in output:
        convert = float if dtype.kind == "f" else int
        flat = np.array([convert(element) for element in output["data"]], dtype)
    elif output["type"] == "bf16":
        halves = np.frombuffer(base64.b64decode(output["base64"]), np.uint16)
        flat = (halves.astype(np.uint32) << 16).view(np.float32)
    else:
        flat = np.frombuffer(base64.b64decode(output["base64"]), dtype)
    return flat.reshape(output["shape"])


def wait_until(condition, seconds=60):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.005)
    return value


def sanitizers():
    """Those that the build has, as -fsanitize names them."""
    code = (BUILD / "libkjit.so").read_bytes()
    signs = {"address": b"__asan_init", "thread": b"__tsan_init", "undefined": b"__ubsan_handle"}
    return [name for name, sign in signs.items() if sign in code]


def build_with_libkjit(compiler, source, program):
    """Compiles against the library under test, with warnings as errors."""
    flags = ["-Wall", "-Wextra", "-Werror", *(f"-fsanitize={name}" for name in sanitizers())]
    library = [f"-I{ROOT}/include", f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", "-lkjit"]
    subprocess.run([*compiler, *flags, source, *library, "-o", program], check=True)


def process_state(pid):
    """Its letter in /proc, and "Z" too for a process that has gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except (FileNotFoundError, ProcessLookupError):
        return "Z"


def kjitd(*arguments):
    """Runs a kjitd that should exit by itself, with a private path for its default socket."""
    with tempfile.TemporaryDirectory() as folder:
        env = {**os.environ, "KJIT_SOCKET": f"{folder}/s"}
        command = [BUILD / "kjitd", *map(str, arguments)]
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
    assert done.returncode >= 0 and "Sanitizer" not in done.stderr, done.stderr
    return done


class RpcError(Exception):
    def __init__(self, error):
        super().__init__(json.dumps(error, indent=1).replace("\\n", "\n"))
        self.code, self.message = error["code"], error["message"]
        self.kind, self.field, self.log = (error["data"].get(k) for k in ("kind", "field", "log"))


class Connection:
    def __init__(self, path):
        self.socket = socket.socket(socket.AF_UNIX)
        try:
            self.socket.connect(str(path))
        except OSError:
            self.socket.close()
            raise
        self.socket.settimeout(120)
        self.lines = self.socket.makefile("rb")
        self.last_id = 0
        self.early = {}

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    def close(self):
        self.lines.close()
        self.socket.close()

    def write(self, message):
        self.socket.sendall(json.dumps(message).encode() + b"\n")

    def read(self):
        line = self.lines.readline()
        assert line, "the daemon closed the connection"
        return json.loads(line)

    def notify(self, method, /, **params):
        self.write({"jsonrpc": "2.0", "method": method, "params": params})

    def send(self, method, /, **params):
        """Returns the id that result() takes."""
        self.last_id += 1
        self.write({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params})
        return self.last_id

    def result(self, request_id):
        while request_id not in self.early:
            reply = self.read()
            self.early[reply["id"]] = reply
        reply = self.early.pop(request_id)
        if "error" in reply:
            raise RpcError(reply["error"])
        return reply["result"]

    def call(self, method, /, **params):
        return self.result(self.send(method, **params))

    def error(self, method, /, **params):
        """Returns the error of a call that must fail."""
        try:
            result = self.call(method, **params)
        except RpcError as error:
            return error
        raise AssertionError(f"{method} succeeded: {str(result)[:500]}")

    def outputs(self, **job):
        """Runs a job and returns its outputs as NumPy arrays."""
        return {name: unpack(out) for name, out in self.call("run", **job)["outputs"].items()}


class Daemon:
    """Keyword arguments are configuration keys."""

    def __init__(self, folder, env=None, wait_ready=True, **config):
        self.folder = Path(folder)
        defaults = {"socket": str(self.folder / "s"), "cache_dir": str(self.folder / "cache")}
        self.config = {**defaults, "device": DEVICE, **config}
        self.socket, self.cache_dir = Path(self.config["socket"]), Path(self.config["cache_dir"])
        self.config_file, self.log_file = self.folder / "config.json", self.folder / "log"
        self.config_file.write_text(json.dumps(self.config))
        with self.log_file.open("w") as log:
            self.process = subprocess.Popen(
                [BUILD / "kjitd", "--config", self.config_file],
                stderr=log,
                env={**os.environ, **(env or {})},
            )
        wait_until(lambda: self._answers(wait_ready))

    def _answers(self, ready):
        assert self.process.poll() is None, self.log()
        try:
            return self.call("info")["ready"] or not ready
        except (FileNotFoundError, ConnectionRefusedError):
            return False

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stop()

    def connect(self):
        return Connection(self.socket)

    def call(self, method, /, **params):
        with self.connect() as connection:
            return connection.call(method, **params)

    def cli(self, *arguments, **options):
        """Runs `kjit` against this daemon."""
        env = {**os.environ, "KJIT_SOCKET": str(self.socket)}
        command = [BUILD / "kjit", *map(str, arguments)]
        return subprocess.run(command, env=env, capture_output=True, text=True, **options)

    def children(self, role):
        """The processes of one role: "--executor" or "--compile-worker"."""
        command = ["pgrep", "-P", str(self.process.pid), "-f", "--", role]
        return [int(pid) for pid in subprocess.run(command, capture_output=True).stdout.split()]

    def set_limits(self, **limits):
        """Has the running daemon take these, by SIGHUP."""
        self.config["limits"] = {**self.config.get("limits", {}), **limits}
        self.config_file.write_text(json.dumps(self.config))
        self.process.send_signal(signal.SIGHUP)
        wait_until(lambda: limits.items() <= self.call("info")["limits"].items())

    def log(self):
        return self.log_file.read_text(errors="replace")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        """SIGTERM must end it cleanly; under the sanitizers that also means no leak."""
        if self.process.returncode is not None:
            return
        self.process.terminate()
        try:
            assert self.process.wait(60) == 0, self.log()
        finally:
            self.kill()
        assert "Sanitizer" not in self.log() and "runtime error" not in self.log(), self.log()
