"""Sources as people write them: what compiles, what it computes, and what the errors say."""

import json
import os

import pytest


def storing(expression, before=""):
    """A kernel that stores one value."""
    source = f"{before}\n__global__ void k(double* y) {{ y[0] = {expression}; }}"
    return {"source": source, "entry": "k"}


def value_of(client, kernel, **more):
    job = {"grid": 1, "block": 1, "args": [{"count": 1, "out": "y"}], **kernel, **more}
    return client.outputs(**job)["y"][0]


def test_the_signature_comes_from_the_compiler(client):
    source = """
        struct Mixed { char a; double b; short c; };
        enum Mode : short { FAST };
        struct Opaque;
        extern "C" __global__ void k(const T* __restrict__ x, Mixed m, float4 v, bool b, Mode e,
                                     const float (*rows)[4], Opaque* p, long long n) {}
    """
    params = client.call("compile", source=source, entry="k", type="f16")["params"]
    assert [(param["type"], param["size"]) for param in params] == [
        ("const __half*", 8),
        ("Mixed", 24),
        ("float4", 16),
        ("bool", 1),
        ("Mode", 2),
        ("const float (*) [4]", 8),
        ("Opaque*", 8),
        ("long long", 8),
    ]


def test_a_struct_of_any_alignment_and_size_arrives_whole(client):
    source = """
        struct alignas(64) Wide { unsigned char bytes[64]; };
        struct Large { unsigned char bytes[6000]; };
        __global__ void k(char c, Wide w, Large l, int* y) {
            y[0] = c, y[1] = w.bytes[0], y[2] = w.bytes[63], y[3] = l.bytes[5999];
        }
    """
    wide, large = {"base64": "AQ" + "A" * 82 + "Ag=="}, {"base64": "A" * 7999 + "D"}
    args = [9, wide, large, {"count": 4, "out": "y"}]
    outputs = client.outputs(source=source, entry="k", grid=1, block=1, args=args)
    assert list(outputs["y"]) == [9, 1, 2, 3]


def test_constants_are_typed_wherever_they_are_declared(client):
    declarations = """
        namespace img { __constant__ float taps[2][4]; static __constant__ int steps[2]; }
        namespace { __constant__ short hidden[2]; }
        template <class U> __constant__ U table[2];
        __constant__ uchar4 colour;
        __constant__ const int fixed[2] = {1, 2};
    """
    reads = "img::steps[i] + hidden[i] + table<double>[i] + fixed[i]".replace("[i]", "[blockIdx.x]")
    constants = client.call("compile", **storing(reads, declarations))["constants"]
    assert {each["name"]: (each["type"], each["bytes"]) for each in constants} == {
        "img::taps": ("f32", 32),
        "img::steps": ("i32", 8),
        "hidden": ("i16", 4),
        "table<double>": ("f64", 16),
        "colour": ("u8", 4),
    }


KERNELS = """
    namespace img { template <class U, int R> __global__ void blur(U* x) { x[0] = R; } }
    __global__ void twin(float* x) { x[0] = 1; }
    __global__ void twin(double* x) { x[0] = 2; }
    __device__ void helper() {}
"""


@pytest.mark.parametrize(
    "entry, expected", [("img::blur<T, 5>", 5), ("img::blur<T,R_>", 7), ("(void(*)(T*))twin", 2)]
)
def test_an_entry_is_any_name_expression(client, entry, expected):
    kernel = {"source": KERNELS, "entry": entry, "type": "f64", "defines": {"R_": 7}}
    assert value_of(client, kernel) == expected


@pytest.mark.parametrize(
    "entry, kind",
    [("twim", "not_found"), ("helper", "not_found"), ("twin", "invalid"), ("img::blur", "invalid")],
)
def test_a_wrong_entry_lists_the_kernels(client, entry, kind):
    error = client.error("compile", source=KERNELS, entry=entry)
    assert (error.kind, error.field) == (kind, "entry")
    assert "twin(float*); twin(double*); blur<...>" in error.message


def test_errors_carry_the_users_file_and_line(client):
    kernel = storing("missing /* αβγ 🙂 */", "\n#include <cuda_fp16.h>")
    shared = [{"name": "tile", "shape": [4]}]
    error = client.error("compile", **kernel, source_name='a "b".cu', type="f32", shared=shared)
    assert error.kind == "compile_failed"
    assert error.message.startswith('a "b".cu(3): error: identifier "missing"')
    assert "αβγ 🙂" in error.log and "kjit" not in error.log

    headers = {"util.cuh": "\n__device__ int f() { return nothing; }"}
    error = client.error("compile", **storing("f()", '#include "util.cuh"'), headers=headers)
    assert error.message.startswith("util.cuh(2): error")


@pytest.mark.parametrize(
    "kernel, words",
    [
        (storing("T(1)"), "job that has a type"),
        ({"source": "__global__ void k(T* x, int n) {}", "entry": "k"}, "job that has a type"),
        (storing("kjit::shared().tile[0]"), "lists its arrays in shared"),
        (storing("1", "#include <mine.h>"), "include_dirs"),
        (storing("big[threadIdx.x]++", "__shared__ float big[20000];"), "48 KiB"),
    ],
)
def test_common_mistakes_come_with_the_way_out(client, kernel, words):
    error = client.error("compile", **kernel)
    assert error.kind == "compile_failed" and words in error.message
    assert "__kjit" not in error.log


def test_compiler_warnings_are_kept_and_nothing_else_is_logged(client):
    assert client.call("compile", **storing("1"))["log"] == ""
    log = client.call("compile", source="__global__ void k() { int idle; }", entry="k")["log"]
    assert log.startswith("kernel.cu(1): warning") and "ptxas" not in log


def test_the_standard_headers(client):
    names = ["assert", "float", "inttypes", "limits", "math", "stddef", "stdint", "stdio", "stdlib"]
    lines = [f"#include <{name}.h>\n#include <c{name}>" for name in names]
    lines += ["#include <algorithm>", "#include <cstring>", "#include <cuda_runtime.h>"]
    lines += ["struct Pair { int a, b; }; constexpr float huge = INFINITY;"]
    facts = [
        "std::isnan(NAN)",
        "huge > FLT_MAX",
        "1 + FLT_EPSILON > 1 && 1 + FLT_EPSILON / 2 == 1",
        "std::uint32_t(-1) == UINT32_MAX",
        "INT64_MIN == LLONG_MIN",
        "std::cos(M_PI) == -1",
        "offsetof(Pair, b) == 4",
        "std::max(1, 2) == 2",
        "std::asinh(0) + std::acosh(1) + std::atanh(0) + std::nearbyint(2) + std::logb(8) == 5",
        "std::ilogb(8) + std::lrint(1) + std::lround(1) + std::llrint(1) + std::llround(1) == 7",
        "[] { int a[] = {1, 2}, b[] = {3, 4}; std::swap(a, b); return a[1] == 4 && b[0] == 1; }()",
    ]
    bits = " + ".join(f"(({fact}) << {index})" for index, fact in enumerate(facts))
    assert value_of(client, storing(bits, "\n".join(lines))) == 2 ** len(facts) - 1


def test_names_that_nvcc_gives_unasked_need_no_include(client):
    assert value_of(client, storing("__half2float(half(1.5f)) + uint8_t(258) + (M_PI > 3)")) == 4.5


def test_nothing_that_kjit_adds_takes_a_users_name(client):
    own = """
        typedef float uint32_t;
        constexpr int INFINITY = 3, kjit = 4;
        __device__ int half(int x) { return x / 2; }
        template <class T> __device__ int size() { return sizeof(T); }
    """
    kernel = storing("uint32_t(0.5) + INFINITY + kjit + half(20) + size<char>() + sizeof(T)", own)
    assert value_of(client, kernel, type="i16", defines={"type": 1, "value": 2}) == 20.5


def test_defines_keep_their_exact_values(client):
    defines = {"A": 0.30000000000000004, "B": -(2**53 - 1), "C": True, "TWICE(x)": "(2 * (x))"}
    kernel = storing("B == -9007199254740991 && C && TWICE(D) == 8 ? A : 0")
    assert value_of(client, kernel, defines=defines, options=["-DD=4"]) == 0.30000000000000004


def test_a_define_reaches_the_toolkit_only_if_it_is_meant_for_it(client):
    for opening, closing in [("", ""), ("#if x > 0", "#endif")]:
        kernel = storing("x", f"{opening}\n#include <cuda_fp16.h>\n{closing}")
        client.call("compile", **kernel, defines={"x": 3})
    adding = storing("__half2float(__half() + __half())", "#include <cuda_fp16.h>")
    client.call("compile", **adding)
    client.error("compile", **adding, defines={"__CUDA_NO_HALF_OPERATORS__": 1})
    client.error(
        "compile", source="#define __CUDA_NO_HALF_OPERATORS__\n" + adding["source"], entry="k"
    )


def test_ndebug_removes_asserts(client):
    kernel = storing("(assert(y[0]), 1)")
    assert "__assertfail" in client.call("compile", **kernel, emit=["ptx"])["ptx"]
    ptx = client.call("compile", **kernel, defines={"NDEBUG": 1}, emit=["ptx"])["ptx"]
    assert "__assertfail" not in ptx


def test_text_as_windows_saves_it(client, tmp_path):
    (tmp_path / "a.h").write_bytes(b"\xef\xbb\xbf// caf\xe9 \xff\r\n#define A \\\r\n 1\r\n")
    kernel = storing("A + B", '\ufeff#include "a.h"\r\n#include "b.h"\r')
    headers = {"b.h": "\ufeff#define B \\\r\n 2\r\n"}
    assert value_of(client, kernel, headers=headers, include_dirs=[str(tmp_path)]) == 3

    (tmp_path / "a.h").write_bytes("#define A 1\n".encode("utf-16"))
    error = client.error("compile", **kernel, headers=headers, include_dirs=[str(tmp_path)])
    assert "UTF-16" in error.message


def test_text_has_one_key_whether_json_escapes_it_or_not(client):
    kernel = storing('sizeof("αβγ 🙂") /* αβγ 🙂 */')
    request = {"jsonrpc": "2.0", "id": "raw", "method": "compile", "params": kernel}
    client.socket.sendall(json.dumps(request, ensure_ascii=False).encode() + b"\n")
    assert client.result("raw")["kernel"] == client.call("compile", **kernel)["kernel"]
    assert value_of(client, kernel) == len("αβγ 🙂".encode()) + 1


TREE = {
    "lib/a.h": '#pragma once\n#include "b.h"\n#include "../c.h"\n#include "../lib/a.h"',
    "lib/b.h": "#pragma once\nconstexpr int B = 1;",
    "b.h": "#error the header beside the including one comes first",
    "c.h": "#pragma once\nconstexpr int C = 2;",
    "math.h": "constexpr int OWN = 4;",
}


@pytest.mark.parametrize("inline", [True, False])
def test_headers_find_each_other_as_in_a_folder(client, tmp_path, inline):
    (tmp_path / "lib").mkdir()
    for name, text in TREE.items():
        (tmp_path / name).write_text(text)
    where = {"headers": TREE} if inline else {"include_dirs": [str(tmp_path)]}
    kernel = storing("B + C + OWN", '#include "lib/a.h"\n#include "./c.h"\n#include "math.h"')
    assert value_of(client, kernel, **where) == 7


@pytest.mark.parametrize("line", ['#include "bias.h"', "#define NAME <bias.h>\n#include NAME"])
def test_an_edited_or_shadowed_header_is_never_stale(client, tmp_path, line):
    first, second = tmp_path / "first", tmp_path / "second"
    second.mkdir()
    header = second / "bias.h"
    header.write_text("#define BIAS 3")
    kernel = {**storing("BIAS", line), "include_dirs": [str(first), str(second)]}
    assert value_of(client, kernel) == 3
    assert client.call("compile", **kernel)["cache"] == "memory"

    before = header.stat()
    header.write_text("#define BIAS 4")
    os.utime(header, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert value_of(client, kernel) == 4

    first.mkdir()
    (first / "bias.h").write_text("#define BIAS 5")
    assert value_of(client, kernel) == 5


def test_a_header_that_was_only_asked_about_counts_too(client, tmp_path):
    lines = '#ifdef __has_include\n#if __has_include("opt.h")\n#define HAS 1\n#endif\n#endif'
    lines += "\n#ifndef HAS\n#define HAS 0\n#endif"
    kernel = {**storing("HAS", lines), "include_dirs": [str(tmp_path)]}
    assert value_of(client, kernel) == 0
    (tmp_path / "opt.h").touch()
    assert value_of(client, kernel) == 1


def test_a_users_header_can_replace_the_toolkits(client, tmp_path):
    lines = '#include <math_constants.h>\nstatic_assert(CUDART_PI > 3, "replaced");'
    kernel = {**storing("1", lines), "include_dirs": [str(tmp_path)]}
    client.call("compile", **kernel)
    (tmp_path / "math_constants.h").write_text("#define CUDART_PI 3")
    assert "replaced" in client.error("compile", **kernel).log


def test_an_inline_header_is_not_taken_for_one_inside_the_toolkit(client):
    kernel = storing("__half2float(OWN)", '#include "cuda_fp16.hpp"\n#include <cuda_fp16.h>')
    headers = {"cuda_fp16.hpp": "#define OWN __float2half(2)"}
    assert "cvt" in client.call("compile", **kernel, headers=headers, emit=["ptx"])["ptx"]


CUB_SUM = """
    #include <algorithm>
    #include <cooperative_groups.h>
    #include <cstdint>
    #include <cub/cub.cuh>
    #include <limits>
    #include <type_traits>
    #include <utility>
    __global__ void k(T* y) {
        static_assert(std::is_arithmetic<T>::value && std::numeric_limits<T>::max() > N, "");
        using Reduce = cub::BlockReduce<T, N>;
        __shared__ typename Reduce::TempStorage storage;
        const uint32_t rank = cooperative_groups::this_thread_block().thread_rank();
        T sum = Reduce(storage).Sum(T(rank));
        if (rank == 0) std::swap(y[0], sum);
    }
"""


def test_cub_cooperative_groups_and_libcudacxx_compile(client):
    for size in (64, 128):
        reply = client.call("compile", source=CUB_SUM, entry="k", type="i32", defines={"N": size})
        assert reply["shared"]["static_bytes"] > 0 and reply["log"] == ""


@pytest.mark.gpu
def test_cub_sums_a_block(client):
    kernel = {"source": CUB_SUM, "entry": "k", "type": "i32", "defines": {"N": 128}}
    assert value_of(client, kernel, block=128) == sum(range(128))
