"""Whole programs, as tutorials have them: the kernels run, and the host code is left out."""

from pathlib import Path

import numpy as np
import pytest

PROGRAM = r"""
#include <iostream>
#include <vector>
#include <chrono>
#include <stdio.h>
#include <sys/time.h>
#include <cublas_v2.h>
#include <thrust/device_vector.h>
#include "cuda_runtime.h"
#include "device_launch_parameters.h"
using namespace std;
using std::cout;
typedef std::vector<float> Floats;

#define HD __host__ __device__
#define CHECK(call) do { if ((call) != cudaSuccess) { \
    std::cerr << "failed: }" << __LINE__ << '{' << std::endl; exit(1); } } while (0)

constexpr int square(int x) { return x * x; }
const int TILE = square(2);
const float LARGEST = FLT_MAX / RAND_MAX;
static float host_copy[TILE][TILE], *pointer;
std::mt19937 generator(42);
dim3 threads(TILE, TILE);
void fill(float*, size_t);
inline void check(cudaError_t status, cudaStream_t stream = 0) { exit(status); }

struct __align__(8) Gain {
    float scale, shift;
    Gain() : scale{1}, shift{0} {}
    HD Gain(float scale, float shift) : scale(scale), shift(shift) {}
    HD float operator()(float x) const { return std::max(x * scale + shift, -LARGEST); }
    bool operator==(const Gain& other) const { return scale == other.scale; }
    friend ostream& operator<<(ostream& out, const Gain& gain) { return out << gain.scale; }
} unit_gain;

class Timer {
  public:
    explicit Timer(const std::string& name) : name(name) { cudaEventCreate(&start); }
    virtual ~Timer() { cudaEventDestroy(start); }
    float stop();
  private:
    std::string name;
    cudaEvent_t start;
};
float Timer::stop() { return 0; }

namespace demo {
template <class U> std::vector<U> load(const char* path) { return {}; }
extern "C" {
	/* μέγεθος του αποτελέσματος, για την αναφορά */	__host__ void report(float x) {
    printf("%f\n", x); }
static __constant__ float shift = 1;
}

template <int N> __global__ void flip(const float (*__restrict__ x)[N], float* y) {
    __shared__ float tile[N][N + 1];
    tile[threadIdx.y][threadIdx.x] = Gain(2, shift)(x[threadIdx.y][threadIdx.x]);
    __syncthreads();
    y[threadIdx.y * N + threadIdx.x] = tile[threadIdx.x][threadIdx.y] + __LINE__;
}
}

int
main(int argc, char** argv)
{
#define LATER 100
    Floats x(TILE * TILE);
    #pragma omp parallel for
    for (auto& each : x) each = [&] { return generator(); }();
#ifdef VERBOSE
    cout << x[0] << endl;
#endif
    demo::flip<TILE><<<1, threads>>>(nullptr, pointer);
    CHECK(cudaDeviceSynchronize());
}

__global__ void after(int* y) { *y = LATER + __LINE__; }
"""


def line_of(words):
    return PROGRAM[: PROGRAM.index(words)].count("\n") + 1


@pytest.mark.parametrize("place", ["source", "windows", "inline", "file"])
def test_a_whole_program_runs_its_kernels(client, tmp_path, place):
    (tmp_path / "all.cu").write_text(PROGRAM)
    kernel = {
        "source": {"source": PROGRAM},
        "windows": {"source": "\ufeff" + PROGRAM.replace("\n", "\r\n")},
        "inline": {"source": '#include "all.cu"', "headers": {"all.cu": PROGRAM}},
        "file": {"source": '#include "all.cu"', "include_dirs": [str(tmp_path)]},
    }[place]
    x = np.arange(16).reshape(4, 4)
    args = [x.tolist(), {"shape": [4, 4], "out": "y"}]
    y = client.outputs(**kernel, entry="demo::flip<TILE>", grid=1, block=[4, 4], args=args)["y"]
    assert (y == 2 * x.T + 1 + line_of("y[threadIdx.y * N")).all()


def test_macros_and_lines_outlive_the_host_code_around_them(client):
    kernel = {"source": PROGRAM, "entry": "after"}
    outputs = client.outputs(**kernel, grid=1, block=1, args=[{"count": 1, "out": "y"}])
    assert outputs["y"] == [100 + line_of("void after")]
    log = client.call("compile", **kernel)["log"]
    assert log.startswith("note: host code is left out") and "main" in log


def program(declarations, statement):
    """All on one line, as in a JSON string."""
    kernel = f"__global__ void k(int* y) {{ {statement}; }}"
    return {"source": f"{declarations} {kernel} int main() {{ k<<<1, 1>>>(0); }}", "entry": "k"}


TRAITS = "template <class> struct Of { enum { n = 1 }; };"


@pytest.mark.parametrize(
    "declarations, statement, words",
    [
        ("", "*y = nothing", '(1): error: identifier "nothing" is undefined'),
        ("int twice(int x) { return 2 * x; }", "*y = twice(1)", "mark it __device__"),
        ("int f(int) { return 1; } __device__ int f(long) { return 2; }", "*y = f(0)", "mark it"),
        ("int count = 3;", "*y = count", '"count" was left out as host code'),
        ("const int N = SIZE;", "*y = N", '"SIZE" is undefined'),
        ("struct P { flaot a; int b; };", "*y = sizeof(P)", '"flaot" is undefined'),
        ("struct P { virtual void f() {} int b; };", "*y = sizeof(P)", '"P" was left out'),
        ("struct P { int a; P() : a(3) {} };", "P p; *y = p.a", "mark it __device__"),
        (TRAITS + "template <> struct Of<int> { enum { n = X }; };", "*y = Of<int>::n", '"X"'),
        ('static_assert(sizeof(int) == 3, "mine");', "", "mine"),
        ("#define D __device__\nD int f(long) { return 1; } D int f(int) { X; }", "f(1)", '"X"'),
        ("#include <vector>\n", "std::vector<int> v", "standard library"),
    ],
)
def test_a_mistake_is_never_cut_out_with_the_host_code(client, declarations, statement, words):
    error = client.error("compile", **program(declarations, statement))
    assert error.kind == "compile_failed" and words in error.message


def test_a_wrong_entry_lists_the_programs_kernels(client):
    error = client.error("compile", **{**program("", ""), "entry": "main"})
    assert error.kind == "not_found" and "k(int*)" in error.message


def test_more_host_code_than_nvrtc_reports_at_once(client):
    helpers = "".join(f"void f{n}() {{ puts(getenv(0)); }}\n" for n in range(120))
    assert client.call("compile", **program(helpers, "*y = 1"))["entry"] == "k"


@pytest.mark.parametrize("header", ["", "#include <cmath>", "#include <math.h>"])
def test_math_takes_integers_and_mixed_types_as_nvcc_does(client, header):
    source = f"""{header}
        __global__ void k(double* y, float x, int n) {{
            register double sum = pow(x, 2.0) + pow(2, n) + sqrt(n) + fmax(x, 0) + log2(size_t(n));
            y[0] = sum, y[1] = sizeof(pow(x, 2.0)), y[2] = sizeof(pow(x, x)), y[3] = sizeof(sqrt(x));
        }}"""
    args = [{"count": 4, "out": "y"}, 3, 4]
    y = client.outputs(source=source, entry="k", grid=1, block=1, args=args)["y"]
    assert y == pytest.approx([9 + 16 + 2 + 3 + 2, 8, 4, 4])


@pytest.mark.parametrize(
    "declarations, statement, words",
    [
        ("", "*y = __shfl_down(*y, 1)", "_sync form"),
        ("texture<int, 1> table;", "*y = tex1Dfetch(table, 1)", "const __restrict__"),
        ("", "*y =\u00a01", "no-break spaces"),
        ("__global__ void child() {}", "child<<<1, 1>>>()", "steps"),
    ],
)
def test_what_cuda_or_kjit_lacks_comes_with_the_way_out(client, declarations, statement, words):
    assert words in client.error("compile", **program(declarations, statement)).message


def test_a_group_of_either_kind_is_a_thread_group(client):
    source = """
        #include <cooperative_groups.h>
        using namespace cooperative_groups;
        __device__ int total(thread_group group, int* scratch, int value) {
            for (int lane = group.thread_rank(), half = group.size() / 2; half; half /= 2) {
                scratch[lane] = value;
                group.sync();
                if (lane < half) value += scratch[lane + half];
                group.sync();
            }
            return value;
        }
        __global__ void k(int* y) {
            __shared__ int scratch[64];
            auto block = this_thread_block();
            int i = block.thread_rank(), all = total(block, scratch, i);
            int some = total(tiled_partition(block, 16), scratch + i / 16 * 16, i);
            if (i % 16 == 0) y[i / 16] = some;
            if (i == 0) y[4] = all;
        }"""
    y = client.outputs(source=source, entry="k", grid=1, block=64, args=[{"count": 5, "out": "y"}])
    assert list(y["y"]) == [*np.arange(64).reshape(4, 16).sum(1), 2016]


def test_curand_gives_philoxs_known_answer(client):
    if not Path(client.call("info")["compiler"]["include_dir"], "curand_kernel.h").exists():
        pytest.skip("needs a toolkit with cuRAND")
    source = """
        #include <curand_kernel.h>
        __global__ void k(unsigned* y) {
            curandStatePhilox4_32_10_t philox;
            curandState plain;
            curand_init(0, 0, 0, &philox);
            curand_init(1, threadIdx.x, 0, &plain);
            y[0] = curand(&philox), y[1] = fabsf(curand_normal(&plain)) < 9;
        }"""
    y = client.outputs(source=source, entry="k", grid=1, block=1, args=[{"count": 2, "out": "y"}])
    assert list(y["y"]) == [0x6627E8D5, 1]


def test_using_namespace_std_makes_nothing_ambiguous(client):
    headers = ["algorithm", "array", "cmath", "complex", "limits", "tuple", "type_traits"]
    source = "".join(f"#include <{name}>\n" for name in headers)
    source += """
        using namespace std;
        __global__ void k(float* y, float x, int n) {
            static_assert(is_same_v<decay_t<const int&>, int> && numeric_limits<int>::is_signed);
            array<float, 2> a = {sqrt(x) + abs(x), float(abs(n) + pow(x, 2.0) + min(n, 2))};
            swap(a[0], a[1]);
            complex<float> z(get<0>(make_tuple(x, n)), get<1>(a));
            *y = abs(z) + std::abs(std::pow(z, z)) + std::abs(x) + std::exp(z).real();
        }"""
    assert client.call("compile", source=source, entry="k")["log"] == ""


def test_the_command_takes_a_programs_file_as_it_is(daemon, tmp_path):
    (tmp_path / "fill.cpp").write_text(
        '#include"one.h"\n__global__ void fill(int* y) { *y = ONE; }'
    )
    (tmp_path / "one.h").write_text("#define ONE 1\nint helper() { return ONE; }")
    done = daemon.cli("run", tmp_path / "fill.cpp", "-g", 1, "-b", 1, "y=zeros:1", "--text")
    assert done.stdout.split() == ["y:", "i32[1]", "1"]
    assert "does not run: helper" in daemon.cli("compile", tmp_path / "fill.cpp", "--text").stderr
    assert "@a.npy" in daemon.cli("run", tmp_path / "fill.cpp", "y=a.npy").stderr
    done = daemon.cli("run", tmp_path / "fill.cpp", "-g", 1, "-b", 1, "zeros:1", "--text")
    assert "returned no array" in done.stdout


def test_the_inverse_error_functions(client):
    source = """__global__ void k(double* y, double p) {
        y[0] = normcdfinv(p), y[1] = erf(erfinv(p)), y[2] = erfc(erfcinv(p)), y[3] = erfinvf(1);
    }"""
    args = [{"count": 4, "out": "y"}, 0.975]
    y = client.outputs(source=source, entry="k", grid=1, block=1, args=args)["y"]
    assert y == pytest.approx([1.959963984540054, 0.975, 0.975, np.inf], rel=1e-12)
