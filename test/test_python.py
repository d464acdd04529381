"""The Python package, against a real daemon."""

import gc
import os
import pickle
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

from binding import PACKAGE, SANITIZED, python
from harness import DEVICE, ROOT, wait_until

if SANITIZED and "libasan" not in os.environ.pop("LD_PRELOAD", ""):
    pytest.skip("test_python_package.py runs these with ASan preloaded", allow_module_level=True)
sys.path.insert(0, str(PACKAGE))
import kjit

SOURCE = r"""
struct Mix { char c; double d; short s; };
__constant__ float taps[2] = {1, 0};
__global__ void scale(const float* x, float* y, float k, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = (y[i] + k * x[i]) * taps[0] + taps[1];
}
__global__ void swap(float* a, float* b) {
    float kept = a[threadIdx.x]; a[threadIdx.x] = b[threadIdx.x]; b[threadIdx.x] = kept;
}
__global__ void echo(unsigned long long* whole, double* real, unsigned long long u, double d,
                     bool flag, float2 pair, Mix mix, const int* absent) {
    whole[0] = u; whole[1] = flag; whole[2] = mix.c; whole[3] = mix.s; whole[4] = !absent;
    real[0] = d; real[1] = pair.x; real[2] = pair.y; real[3] = mix.d;
}
__global__ void say(int n) { printf("n is %d\n", n); }
"""
on_sim = pytest.mark.skipif(DEVICE != "sim", reason="NumPy takes only the sim device's memory")


@pytest.fixture
def client(daemon):
    with kjit.Client(daemon.socket) as connected:
        yield connected


@pytest.fixture
def scale(client):
    kernel = client.kernel(SOURCE, "scale", block=64)
    return lambda x, y, k, n, how="__call__": getattr(kernel, how)(x, y, k, n, threads=n)


def floats(*shape):
    return np.random.default_rng(shape).integers(-99, 99, shape).astype(np.float32)


def refusal(function, *args, **named):
    with pytest.raises(kjit.Error) as caught:
        function(*args, **named)
    return caught.value


def buffer_count(client):
    return len(client.call("buffer.list")["buffers"])


# Arrays and values


@pytest.mark.parametrize("n", [0, 1, 64, 5000, 300_000])
def test_a_pointer_that_is_not_const_is_written_back(scale, n):
    x, y = floats(n), np.ones(n, np.float32)
    assert scale(x, y, 2, n) is None
    assert np.array_equal(y, 1 + 2 * floats(n)) and np.array_equal(x, floats(n))
    scale(x, kjit.out(y), np.float32(3), np.int64(n))
    assert np.array_equal(y, 3 * x)


LAYOUTS = {
    "strided": lambda a: np.repeat(a, 2, axis=1)[:, ::2],
    "reversed": lambda a: a[::-1].copy()[::-1],
    "fortran": np.asfortranarray,
    "swapped": lambda a: a.astype(">f4"),
    "unaligned": lambda a: np.ndarray(a.shape, a.dtype, bytearray(b"." + a.tobytes()), 1),
    "subclass": lambda a: a.copy().view(np.recarray),
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("how", ["__call__", "post"])
def test_every_layout_acts_as_row_major(client, scale, layout, how):
    x, y = floats(5, 7), floats(7, 5).reshape(5, 7)
    written = layout(y)
    scale(layout(x), written, 2, 35, how)
    assert np.array_equal(written, y + 2 * x)
    buffer = client.buffer(layout(x))
    assert np.array_equal(buffer.read(), x)
    buffer.write(layout(y))
    assert buffer.read(written) is written and np.array_equal(written, y)


def test_a_read_only_array_is_never_written(client, scale):
    constant, y = np.broadcast_to(np.float32(4), 8), np.zeros(8, np.float32)
    scale(constant, y, 2, 8)
    assert (y == 8).all()
    for frozen in constant, np.frombuffer(bytes(32), np.float32):
        with pytest.raises(ValueError, match="read-only"):
            scale(y, frozen, 2, 8)
        with pytest.raises(ValueError, match="read-only"):
            client.buffer(y).read(frozen)


def test_zero_dimensional_arrays(client, scale):
    y = np.array(1, np.float32)
    scale(np.array(5, ">f4"), y, 2, 1)
    assert y == 11
    assert client.buffer(y).read().shape == ()
    assert "expected a number" in refusal(scale, y, y.copy(), y, 1).message


def test_written_arrays_must_not_overlap(client, scale):
    swap, x = client.kernel(SOURCE, "swap", grid=1, block=4), floats(8)
    with pytest.raises(ValueError, match="overlap"):
        swap(x[:4], x[3:7])
    swap(x[::2], x[1::2])
    assert np.array_equal(x, floats(8).reshape(4, 2)[:, ::-1].ravel())
    before = x.copy()
    scale(x, x, 2, 8)
    assert np.array_equal(x, 3 * before)


def test_values_arrive_exactly(client):
    echo = client.kernel(SOURCE, "echo", grid=1, block=1)
    mix = np.array((7, 0.1, -3), np.dtype("i1,f8,i2", align=True))[()]
    whole, real = np.zeros(5, np.uint64), np.zeros(4)
    for struct, d in (mix, 0.1 + 0.2), (mix.tobytes(), -(2**70)):
        echo(whole, real, 2**64 - 1, d, np.True_, (1.5, -np.inf), struct, None)
        assert whole.tolist() == [2**64 - 1, 1, 7, 2**64 - 3, 1]
        assert real.tolist() == [d, 1.5, -np.inf, 0.1]
    assert refusal(echo, whole, real, 2**64, 0, True, (0, 0), mix, None).kind == "invalid"


@pytest.mark.parametrize(
    ("value", "error", "words"),
    [
        (np.zeros(4), kjit.Error, "holds f64, but the kernel takes f32"),
        (np.zeros(4, np.complex64), TypeError, "no element type for complex64"),
        (np.zeros(4, object), TypeError, "no element type"),
        (np.zeros((1,) * 9, np.float32), ValueError, "9 dimensions"),
        (np.ma.masked_less(floats(4), 0), TypeError, "mask"),
        ({1, 2}, TypeError, "of type set"),
        ("a\0b", ValueError, "null"),
    ],
)
def test_a_wrong_value_is_refused_and_harms_nothing(scale, value, error, words):
    y = np.zeros(4, np.float32)
    for _ in range(2):  # before the job is prepared, and after
        with pytest.raises(error, match=words):
            scale(value, y, 1, 4)
        scale([1, 2, 3, 4], y, 1, 4)
    assert y.tolist() == [2, 4, 6, 8]


# Templates and jobs


@pytest.mark.parametrize("dtype", ["uint8", "float16", "bfloat16"])
def test_element_types(client, dtype):
    if dtype == "bfloat16":
        dtype = pytest.importorskip("ml_dtypes").bfloat16
    x = np.arange(100).astype(dtype)
    y = client.template("reverse")(x=x)
    assert y.dtype == x.dtype and np.array_equal(y, x[::-1])
    assert np.array_equal(client.buffer(x).read(), x)


def test_a_template_returns_its_outputs_or_fills_those_given(client):
    reverse, x = client.template("reverse"), floats(400_000)
    large, small = reverse(x=x), reverse(x=x[:5])
    y, buffer = np.empty(5, np.float32), client.zeros(5, "f32")
    assert reverse(x=x[:5], y=y) is None and reverse(x=x[:5], y=buffer) is None
    assert np.array_equal(buffer.read(), y)
    found = client.template("reduce")(x=x[:6].reshape(2, 3), op="max", axis="both")
    assert set(found) == {"rows", "cols", "result"}
    assert type(found["result"]) is np.float32 and found["result"] == x[:6].max()
    client.close()
    assert np.array_equal(large, x[::-1]) and large.flags.writeable
    assert np.array_equal(small, x[4::-1]) and np.array_equal(y, small)


def test_steps_share_their_arrays_and_take_vars(client):
    kernel, reverse = client.kernel(SOURCE, "scale", threads=8, block=8), client.template("reverse")
    x, y, taps = client.buffer(floats(8)), np.zeros(8, np.float32), np.float32([2, 0])
    job = client.job(
        steps=[
            kernel.step(x, y, kjit.var("k"), 8, constants={"taps": taps}),
            reverse.step(x=y, y=kjit.var("z")),
        ],
        repeat=2,
    )
    expected, z = y.copy(), np.empty(8, np.float32)
    for k in 1, 5:
        taps[1] = k
        job(k=k, z=z)
        for _ in range(2):
            expected = (expected + k * floats(8)) * 2 + k
        assert np.array_equal(y, expected) and np.array_equal(z, expected[::-1])
    assert '"z" was given no value' in refusal(job, k=1).message
    assert refusal(job, k=1, z=z, kk=2).field == "kk"


def test_launch_keys_hold_for_one_call_and_old_forms_are_released(start_daemon):
    with kjit.Client(start_daemon(limits={"prepared_jobs": 20}).socket) as client:
        kernel, x = client.kernel(SOURCE, "scale", grid=1, block=2), floats(40)
        for block in range(1, 41):
            y = np.zeros(40, np.float32)
            assert kernel.run(x, y, 1, 40, block=[block, 1])["launch"]["block"] == [block, 1, 1]
            assert np.array_equal(y[:block], x[:block]) and not y[block:].any()
        assert kernel.inspect(x, y, 1, 40)["launch"]["block"] == [2, 1, 1]


def test_tuning_leaves_the_arrays_alone(client):
    y = np.ones(64, np.float32)
    kernel = client.kernel(SOURCE, "scale", threads=64, block=64)
    assert kernel.tune({"block": [32, 64]}, floats(64), y, 2, 64)["best"]["block"]
    assert (y == 1).all()


def test_printing_and_warnings_reach_the_user(client, capsys):
    say = client.kernel(SOURCE, "say", grid=1, block=1)
    say(4), say(4)
    assert capsys.readouterr().out == "n is 4\n" * 2
    assert say.run(5)["stdout"] == "n is 5\n"
    with pytest.warns(RuntimeWarning, match="not been tuned"):
        say.replace(tuned=True)(1)


def test_errors_have_a_kind_a_field_and_the_log(client, tmp_path):
    error = refusal(client.kernel("__global__ void f() { λ = 1; }", "f", grid=1, block=1))
    assert (
        error.kind == "compile_failed" and "λ = 1" in error.log and error.log.strip() in str(error)
    )
    assert pickle.loads(pickle.dumps(error)).log == error.log
    error = refusal(client.kernel(SOURCE, "scale", grid=1, blocks=1))
    assert (error.kind, error.field) == ("invalid", "blocks")
    assert refusal(client.call, "nothing").kind == "not_found"
    assert "no kjitd is listening" in refusal(kjit.Client, tmp_path / "absent").message


def test_compile_gives_the_code(client):
    compiled = client.kernel(SOURCE, "scale").compile("cubin", "ptx")
    assert compiled["cubin"].startswith(b"\x7fELF") and compiled["symbol"] in compiled["ptx"]


# Buffers and host memory


def test_views_stay_inside_their_buffer(client, scale):
    buffer = client.zeros((4, 5), np.float32)
    rows = buffer.view((2, 5), 5)
    rows.view(5, 5).write(np.float32([1, 2, 3, 4, 5]))
    scale(np.ones(10, np.float32), rows, 10, 10)
    assert buffer.read().sum(axis=1).tolist() == [0, 50, 65, 0]
    for shape, offset in (11, 0), (1, 10), (1, -1), (-1, 0):
        with pytest.raises(ValueError):
            rows.view(shape, offset)
    with pytest.raises(ValueError, match="shape"):
        rows.write(floats(3, 5))
    with pytest.raises(TypeError, match="read"):
        np.asarray(rows)
    assert refusal(rows.write, np.zeros((2, 5))).kind == "invalid"


def test_a_buffer_lasts_as_long_as_its_users_or_its_name(client, daemon):
    before = buffer_count(client)
    view = client.buffer(floats(8)).view(4, 4)
    client.buffer(floats(3), name="python-weights", readonly=True)
    assert np.array_equal(view.read(), floats(8)[4:])
    del view
    assert buffer_count(client) == before + 1
    with kjit.Client(daemon.socket) as other:
        named = other.find_buffer("python-weights")
        assert np.array_equal(named.read(), floats(3))
        named.free()
    assert refusal(client.find_buffer, "python-weights").kind == "not_found"


def test_a_failed_post_is_raised_once_and_survives_the_collector(client, scale):
    x, y, spare, freed = (client.buffer(floats(8)) for _ in range(4))
    freed.free()
    assert refusal(freed.read).kind == "not_found"
    count = buffer_count(client)
    scale(x, y, 1, 8, "post")
    scale(x, y, 1e300, 8, "post")
    scale(x, y, 1, 8, "post")
    del spare, freed
    assert refusal(client.sync).kind == "invalid"
    assert np.array_equal(y.read(), 2 * floats(8)) and buffer_count(client) == count - 1


def test_closing_raises_a_failed_posts_error(client, scale):
    for k in 1, 1e300:
        scale(client.zeros(8, "f32"), client.zeros(8, "f32"), k, 8, "post")
    assert refusal(client.close).kind == "invalid"
    assert "closed" in refusal(client.sync).message


def test_host_arrays_are_shared_and_outlive_the_client(client, scale):
    x, y = client.host_array((2, 5000), np.float32)
    x[:] = floats(5000)
    for _ in range(10):
        scale(x, y, 1, 5000, "post")
    client.close()
    assert np.array_equal(y, 10 * x)
    assert refusal(scale, x, y, 1, 5000).kind == "disconnected"


# Threads, signals and forks


def test_threads_may_share_a_client_and_its_jobs(client, scale):
    before = buffer_count(client)

    def work(k):
        x, y = floats(50), np.zeros(50, np.float32)
        for _ in range(100):
            scale(client.buffer(x), y, k, 50)
        return np.array_equal(y, 100 * k * x)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(1, 5)))
    assert buffer_count(client) == before


def pause(daemon):
    daemon.process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, daemon.process.pid, os.WSTOPPED)


@pytest.fixture
def stuck(start_daemon, daemon):
    """A daemon, its client, and a call that waits until the daemon is continued."""
    running = start_daemon(cache_dir=str(daemon.cache_dir))
    with kjit.Client(running.socket) as client:
        kernel, y = client.kernel(SOURCE, "scale", grid=1, block=8), np.zeros(8, np.float32)
        kernel(floats(8), y, 0, 8)
        pause(running)
        yield running, client, y, lambda: kernel(floats(8), y, 1, 8)
        running.process.send_signal(signal.SIGCONT)


@contextmanager
def once_blocked(action, *args):
    """Acts from another thread once this one stays in a call of kjit's that has released the GIL."""
    caller, over = threading.get_ident(), threading.Event()

    def watch():
        last = None
        while not over.wait(0.025):
            frame = sys._current_frames()[caller]
            place = frame, frame.f_lasti
            if place == last and frame.f_globals["__name__"].startswith("kjit."):
                return action(*args)
            last = place

    watcher, interval = threading.Thread(target=watch), sys.getswitchinterval()
    sys.setswitchinterval(1000)  # so the watcher never takes the GIL from running Python code
    watcher.start()
    try:
        yield
    finally:
        over.set()
        sys.setswitchinterval(interval)
        watcher.join()


def interrupt(call):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts without it
    with pytest.raises(KeyboardInterrupt), once_blocked(os.kill, os.getpid(), signal.SIGINT):
        call()


def test_ctrl_c_ends_a_wait_and_leaves_the_client_usable(stuck):
    running, client, y, call = stuck
    interrupt(call)
    interrupt(client.sync)
    running.process.send_signal(signal.SIGCONT)
    client.sync()
    assert not y.any()
    call()
    assert np.array_equal(y, floats(8))


def test_ctrl_c_ends_posts_that_have_filled_the_ring(stuck):
    running, client, _, _ = stuck
    running.process.send_signal(signal.SIGCONT)
    kernel, y = client.kernel(SOURCE, "scale", grid=1, block=1), client.zeros(1, "f32")
    x, started = np.ones(4000, np.float32), []
    kernel(x, y, 0, 1)
    pause(running)

    def flood():
        while True:
            started.append(1)
            kernel.post(x, y, 1, 1)

    interrupt(flood)
    running.process.send_signal(signal.SIGCONT)
    assert y.read()[0] in (len(started) - 1, len(started))


def test_a_signal_handler_cannot_enter_the_call_it_interrupts(stuck):
    _, client, _, call = stuck
    previous = signal.signal(signal.SIGALRM, lambda *_: client.sync())
    try:
        with once_blocked(os.kill, os.getpid(), signal.SIGALRM):
            assert "signal handler" in refusal(call).message
    finally:
        signal.signal(signal.SIGALRM, previous)


def child_is_refused(client):
    if (child := os.fork()) == 0:
        try:
            message = refusal(client.sync).message
            client.close()
            os._exit("before a fork" not in message)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_neither_a_fork_nor_ctrl_c_waits_for_another_threads_call(stuck):
    running, client, y, call = stuck
    assert child_is_refused(client)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(call)
        time.sleep(0.05)
        assert child_is_refused(client)
        interrupt(client.sync)
        running.process.send_signal(signal.SIGCONT)
        waiting.result()
    assert np.array_equal(y, floats(8))


def test_a_lost_daemon_ends_a_wait(stuck):
    running, client, _, call = stuck
    with once_blocked(running.process.kill):
        assert refusal(call).kind == "disconnected"
    assert refusal(client.sync).kind == "disconnected"
    running.kill()


# DLPack


class Consumer:
    def __init__(self, name):
        self.name, self.module = name, pytest.importorskip(name)
        self.take = self.module.from_dlpack

    def finish(self):
        if self.name == "torch":
            self.module.cuda.synchronize()
        if self.name == "cupy":
            self.module.cuda.Device().synchronize()


GPU_CONSUMERS = [pytest.param(name, marks=pytest.mark.gpu) for name in ("cupy", "torch")]


@pytest.fixture(params=[pytest.param("numpy", marks=on_sim), *GPU_CONSUMERS])
def consumer(request):
    return Consumer(request.param)


def test_a_tensor_shares_the_buffer_under_the_ordering_rule(client, scale, consumer):
    n = 20_000 if DEVICE == "sim" else 1 << 25
    x, y = client.buffer(np.ones(n, np.float32)), client.zeros((2, n // 2), np.float32)

    def post_many():
        for _ in range(50):
            scale(x, y, 1, n, "post")

    post_many()
    tensor = consumer.take(y)
    assert bool((tensor == 50).all()) and tuple(tensor.shape) == y.shape
    post_many()
    client.sync()
    assert bool((tensor == 100).all())
    for _ in range(50):
        tensor[1] += 1
    consumer.finish()
    scale(x, y, 1, n)
    assert (y.read() == [[101], [151]]).all()


def test_a_tensor_keeps_its_buffer(client, consumer):
    before = buffer_count(client)
    buffer = client.buffer(np.arange(12, dtype=np.int16))
    tensor = consumer.take(buffer.view((2, 3), 4))
    buffer.__dlpack__()  # a capsule that nobody takes
    with pytest.raises(BufferError, match="still use it"):
        buffer.free()
    del buffer
    gc.collect()
    other = client.zeros(12, "i16")
    assert tensor.tolist() == [[4, 5, 6], [7, 8, 9]] and "int16" in str(tensor.dtype)
    del tensor, other
    assert buffer_count(client) == before


def test_a_tensor_outlives_the_daemon(start_daemon, consumer):
    running = start_daemon()
    with kjit.Client(running.socket) as client:
        tensor = consumer.take(client.buffer(floats(8)))
        assert consumer.take(client.zeros((0, 3), "u8")).shape == (0, 3)
    with kjit.Client(running.socket) as client:
        wait_until(lambda: len(client.call("stats")["clients"]) == 1)
        assert not client.zeros(8, "f32").read().any()
    running.stop()
    assert tensor.tolist() == floats(8).tolist()


@on_sim
def test_old_consumers_and_read_only_buffers(client):
    class Old:
        def __init__(self, buffer):
            self.__dlpack__ = lambda stream=None: buffer.__dlpack__()
            self.__dlpack_device__ = buffer.__dlpack_device__

    frozen = client.buffer(floats(4), readonly=True)
    assert np.array_equal(np.from_dlpack(Old(client.buffer(floats(2, 3)))), floats(2, 3))
    assert not np.from_dlpack(frozen).flags.writeable
    with pytest.raises(BufferError, match="read-only"):
        np.from_dlpack(Old(frozen))
    with pytest.raises(BufferError, match="in place"):
        frozen.__dlpack__(copy=True)


@pytest.mark.gpu
def test_cupy_launches_a_cubin_that_the_daemon_compiled(daemon):
    pytest.importorskip("cupy")
    assert python(ROOT / "docs/examples/cubin.py", daemon=daemon) == "[ 2.5  5.   7.5 10. ]\n"


@pytest.mark.parametrize(
    "parameter, element", [("float a[][4]", "a[0][1]"), ("float& a", "(&a)[1]")]
)
def test_every_kind_of_writable_parameter_is_copied_back(client, parameter, element):
    source = f"__global__ void k({parameter}) {{ {element} = 5; }}"
    array = np.zeros((1, 4), np.float32)
    client.kernel(source, "k", grid=1, block=1)(array)
    assert array.tolist() == [[0, 5, 0, 0]]


def test_a_source_may_be_a_path(client, tmp_path):
    (tmp_path / "k.cu").write_text('#include "k.h"\n__global__ void k(int* y) { *y = ONE; }')
    (tmp_path / "k.h").write_text("#define ONE 1")
    array = np.zeros(1, np.int32)
    client.kernel(tmp_path / "k.cu", "k", grid=1, block=1)(array)
    assert array[0] == 1


def test_lists_keep_their_exact_values(client):
    reverse, whole = client.template("reverse"), client.template("reverse", type="i64")
    for x in [[1, 2.5], [np.inf, -0.0]], [1e300, 1], range(100_000), [np.float32(0.1), True]:
        np.testing.assert_array_equal(reverse(x=x), np.flip(np.array(x, float)), strict=True)
    assert whole(x=[2**53 + 1, 1.0]).tolist() == [1, 2**53 + 1]
    assert reverse(x=[]).shape == (0,)
    masked = np.ma.array([1, 2], mask=[0, 1])
    for x in [1, 2.5], [[1], [2, 3]], [1, None], [[masked]], list(masked), [10**400]:
        with pytest.raises(kjit.Error, match="invalid"):
            whole(x=x)


def test_a_var_may_stand_for_a_setting_or_part_of_an_array(client):
    args = [{"data": kjit.var("a"), "out": "a"}, {"shape": kjit.var("shape"), "out": "b"}]
    swap = client.kernel(SOURCE, "swap", grid=1, block=kjit.var("width"), args=args)
    for width in 2, (3, 1):
        swapped = swap(a=[1, 2, 3], shape=(1, 3), width=width)
        assert swapped["b"].tolist() == [[1, 2, 0 if width == 2 else 3]]


def test_a_reply_may_hold_more_numbers_than_a_request(client):
    count = client.call("info")["limits"]["json_values"] + 1
    zeros = client.zeros(count, np.uint8)
    assert len(client.call("buffer.read", buffer=zeros.handle)["data"]) == count
