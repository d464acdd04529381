"""Jobs that several test files share, so that each kernel is compiled once."""

import os

SOURCE = r"""
__global__ void scale(float* x, float k, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) x[i] *= k;
}
__global__ void add(const int* a, const int* b, int* sum, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) sum[i] = a[i] + b[i];
}
__global__ void bump(int* x, int by) { x[threadIdx.x] += by; }
__global__ void poke(int* x, long long at) { x[at] = 1; }
// Takes `ms` milliseconds, then adds 1 to *x if there is one.
__global__ void linger(int* x, int ms) {
    for (int i = 0; i < ms; i++) pause_1ms();
    if (x) atomicAdd(x, 1);
}
__global__ void crash(int* x, int ms) {
    if (x) *x = 7;
    for (int i = 0; i < ms; i++) pause_1ms();
    *(volatile int*)(x ? 8 : 0) = 1;
}
__global__ void wait_for(const volatile int* flag) { while (!*flag) __nanosleep(1000); }
"""
PAUSE = r"""
__device__ void pause_1ms() {
#ifdef KJIT_SIM
    __nanosleep(1000000);
#else
    for (long long start = clock64(); clock64() - start < 1900000;) {}
#endif
}
"""


def job(entry, *args, **keys):
    launch = {"block": 1} if "threads" in keys else {"grid": 1, "block": 1}
    return {"source": PAUSE + SOURCE, "entry": entry, "args": list(args), **launch, **keys}


def scale(data, k, **keys):
    return job("scale", {"data": data, "out": "x"}, k, len(data), block=32, **keys)


def add(a, b, **keys):
    out = {"count": len(a), "out": "sum"}
    return job("add", a, b, out, len(a), threads=len(a), block=64, **keys)


def never_compiled(folder):
    """A kernel that waits on a FIFO. Only a macro hides that from the check before a compile."""
    os.mkfifo(folder / "stuck.h")
    source = f'#define P "{folder}/stuck.h"\n#include P\n__global__ void k() {{}}'
    return {"source": source, "entry": "k"}


def data_of(result, name):
    return result["outputs"][name]["data"]


def assert_serves(client, **keys):
    assert data_of(client.call("run", **scale([1, 2], 3, **keys)), "x") == [3, 6]


def load(client, *entries):
    """Loads kernels ahead of time: a load would wait for a running kernel."""
    kernels = [{"source": PAUSE + SOURCE, "entry": entry} for entry in entries]
    assert client.call("warm", kernels=kernels)["failed"] == []


def start(daemon, client, **params):
    """Sends a job of `linger`, and returns its id once the executor has put it on the device.

    The executor starts jobs as they come, so the sign is the end of another client's later job,
    which needs no load and no copy. The first job must have no memory to wait for."""
    brief = job("linger", None, 0)
    client.call("run", **brief)
    request = client.send("run", **params)
    client.call("info")
    daemon.call("run", **brief)
    return request


def new_buffer(client, data, type_name="i32", **keys):
    made = client.call("buffer.create", type=type_name, data=data, **keys)
    return {"buffer": made["buffer"]}


def read(client, view):
    return client.call("buffer.read", **view)["data"]
