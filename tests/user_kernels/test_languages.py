"""Files as their authors write them, in each language."""

import ml_dtypes
import numpy as np
import pytest

import gpurt
from gpurt.backends.opencl.driver import located
from tests.support import normal


def passes(kernel, *cases):
    result = kernel.validate(cases)
    assert [x.status for x in result.outcomes] == ["passed"] * len(result.outcomes), result
    return result


def test_opencl_with_headers_local_pointers_and_two_outputs(kernel_of, tmp_path):
    (tmp_path / "with space").mkdir()
    (tmp_path / "with space" / "real.h").write_text(
        '#pragma once\n#include "real.h"\ntypedef float real;'
    )
    text = """\ufeff#include "with space/real.h"\r
    #include "with space/real.h"\r
    #define WIDTH 3  // a default, which the tunable replaces\r
    kernel void other(global int* y) { y[0] = 0; }\r
    kernel void peaks(global const half* restrict x, local real* best, global real* const top,
                      global int* at, local int* where, ulong cols, float2 affine, char bump) {
        size_t lane = get_local_id(0), row = get_group_id(1) * get_num_groups(2) + get_group_id(2);
        real most = -INFINITY;
        int place = 0;
        for (int col = lane; col < cols; col += WIDTH) {
            real value = vload_half(row * cols + col, x);
            if (value > most) most = value, place = col;
        }
        best[lane] = most, where[lane] = place;
        barrier(CLK_LOCAL_MEM_FENCE);
        if (lane) return;
        for (int i = 1; i < WIDTH; ++i)
            if (best[i] > most || best[i] == most && where[i] < place)
                most = best[i], place = where[i];
        top[row] = most * affine.x + affine.y, at[row] = place + bump;
    }"""
    kernel = kernel_of(
        "peaks.cl",
        text,
        entry="peaks",
        reference=lambda x: (x.max(-1).astype(float) * 2 + 1, np.int32(x.argmax(-1) - 3)),
        dtype=["float32", "int32"],
        launch=lambda x, *, WIDTH: dict(
            groups=(1, *x.shape[:2]),
            group_size=WIDTH,
            shared_bytes=[4 * WIDTH] * 2,
            scalars=[x.shape[2], (2, 1), -3],
        ),
        tunables={"WIDTH": [8]},
    )
    result = passes(kernel, (2, 3, 50))  # the shape gets halves, as the kernel declares
    assert result.outcomes[0].case == "float16[2x3x50]"
    assert "treats NaN otherwise" in result.warnings[0]
    x = normal(2, 3, 50, dtype=np.float16)
    top, at = kernel(x)
    np.testing.assert_array_equal(at, x.argmax(-1) - 3)
    np.testing.assert_array_equal(top, x.max(-1).astype(np.float32) * 2 + 1)
    with pytest.raises(
        gpurt.InputError, match=r"x of peaks is a pointer to float16.*holds float32"
    ):
        kernel(x.astype(np.float32))


HISTOGRAM = {
    "count.cl": """__kernel void count(int n, __global int* bins, __global const uchar* x) {
        if (get_global_id(0) < n) atomic_inc(bins + x[get_global_id(0)] / 16); }""",
    "count.cu": """extern "C" __global__ void count(int n, int* bins, const uint8_t* x) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i < n) atomicAdd(bins + x[i] / 16, 1); }""",
}


@pytest.mark.parametrize("name", HISTOGRAM)
def test_integer_atomics_with_arguments_in_another_order(name, kernel_of):
    options = dict(
        reference=lambda x: np.bincount(x // 16, minlength=16).astype(np.int32),
        launch=lambda x: dict(threads=x.size, group_size=64, arguments=[x.size, "out", x]),
        domains={"x": (0, 255)},
    )
    result = passes(kernel_of(name, HISTOGRAM[name], zeroed=True, **options), (1000,))
    assert "4 input families" in result.tried
    assert not kernel_of(name, HISTOGRAM[name], **options).validate([(1000,)]).ok


SUM = {
    "total.cl": """__kernel void total(__global const float* x, volatile __global uint* y, int n) {
        float sum = 0;
        for (int i = get_global_id(0); i < n; i += get_global_size(0)) sum += x[i];
        uint old = *y, seen;
        while ((seen = atomic_cmpxchg(y, old, as_uint(as_float(old) + sum))) != old) old = seen;
    }""",
    "total.cu": """__global__ void total(const float* x, float* y, size_t n) {
        for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
            atomicAdd(y, x[i]); }""",
}


@pytest.mark.parametrize("name", SUM)
def test_a_long_sum_in_any_order_passes_and_one_lost_term_fails(name, kernel_of):
    def kernel(lost):
        return kernel_of(
            name,
            SUM[name],
            reference=lambda x: x.sum(),
            launch=lambda x, *, GROUPS: dict(groups=GROUPS, group_size=1, scalars=[x.size - lost]),
            tunables={"GROUPS": [1, 64]},
            zeroed=[0],
        )

    passes(kernel(0), (20_000,))
    assert len(kernel(1).validate([(20_000,)]).failures) == 2


AXPY = {
    "axpy.cl": """__kernel void axpy(__global const double* x, __global double* y,
                                     int n, double a) {
        if (get_global_id(0) < n) y[get_global_id(0)] += a * x[get_global_id(0)]; }""",
    "axpy.cu": """__global__ void axpy(const double* x, double* y, int n, double a) {
        int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) y[i] += a * x[i]; }""",
    "axpy.comp": """#version 450
        layout(local_size_x = 32) in;
        layout(binding = 3) readonly buffer X { double x[]; };
        layout(binding = 5) buffer Y { double y[]; };
        layout(push_constant) uniform P { int n; double a; };
        void main() { uint i = gl_GlobalInvocationID.x; if (i < n) y[i] += a * x[i]; }""",
}


@pytest.mark.parametrize("name", AXPY)
def test_doubles_updated_in_place_with_a_number_among_the_inputs(name, kernel_of):
    def kernel(convert):
        return kernel_of(
            name,
            AXPY[name],
            reference=lambda a, x, y: a * x + y,
            launch=lambda a, x, y: dict(
                threads=x.size, group_size=32, scalars=[x.size, convert(a)]
            ),
            in_place="y",
        )

    passes(kernel(float), (0.1, (70,), (70,)))
    assert not kernel(np.float32).validate([(0.1, (70,), (70,))]).ok
    x, y = np.arange(5.0), np.ones(5)
    np.testing.assert_array_equal([kernel(float)(2, x, y), y], [2 * x + 1, np.ones(5)])


SHADER = """// A comment before the version.
#version 450
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_GOOGLE_include_directive : enable
#include "twice.glsl"
layout(local_size_x_id = 0, local_size_y_id = 1) in;
layout(constant_id = 2) const uint ROWS = 1;
layout(constant_id = 3) const bool NEGATES = false;
layout(set = 1, binding = 0) writeonly buffer Y { float16_t y[]; };
layout(set = 0, binding = 7) readonly buffer X { float16_t x[]; };
layout(set = 0, binding = 0) uniform Settings { float unused[2]; float shift; };
layout(push_constant) uniform Sizes { uvec2 size; };
void main() {
    uvec2 at = gl_GlobalInvocationID.xy;
    for (uint row = at.y * ROWS; row < min((at.y + 1) * ROWS, size.x) && at.x < size.y; ++row) {
        float16_t value = float16_t(TWICE(x[row * size.y + at.x])) + float16_t(shift * SCALE);
        y[at.x * size.x + row] = NEGATES ? -value : value;
    }
}"""


def shader(kernel_of, tmp_path, text=SHADER):
    (tmp_path / "twice.glsl").write_text("#define TWICE(x) (x + x)")
    return kernel_of(
        "turn.comp",
        text,
        reference=lambda x, shift=0.25: -(2 * x.T + 2 * shift),
        launch=lambda x, *, ROWS, shift: dict(
            threads=(x.shape[1], -(-len(x) // ROWS)),
            group_size=(8, 2),
            scalars=[x.shape, 0, 0, shift],
            defines={"NEGATES": True, "SCALE": 2.0},
        ),
        tunables={"ROWS": [1, 3]},
    )


def test_glsl_with_push_and_specialisation_constants_and_a_uniform_block(kernel_of, tmp_path):
    kernel = shader(kernel_of, tmp_path)
    passes(kernel, ((11, 13),), ((4, 9), {"shift": -1.0}))
    x = normal(5, 7, dtype=np.float16)
    np.testing.assert_array_equal(kernel(x, shift=0.5, ROWS=3), -(2 * x.T + 1))


@pytest.mark.parametrize("api", ["vulkan"])  # which a software driver thins out
def test_a_shaders_stray_write_is_seen(api, kernel_of, tmp_path):
    text = SHADER.replace(" && at.x < size.y", "")
    (first, _) = shader(kernel_of, tmp_path, text).validate([(11, 13)]).failures
    assert first.fault.kind == "stray write"


def test_a_shader_may_fix_its_workgroup_and_ask_for_lengths(kernel_of):
    text = """#version 450
    layout(local_size_x = 16) in;
    layout(binding = 0) buffer X { int x[]; };
    layout(binding = 1) buffer Y { int y[]; };
    void main() {
        uint i = gl_GlobalInvocationID.x;
        if (i < y.length()) y[i] = x[x.length() - 1 - i];
    }"""
    options = dict(reference=lambda x: x[::-1])
    passes(kernel_of("flip.comp", text, launch=lambda x: dict(groups=3), **options), (35,))
    other = kernel_of("flip.comp", text, launch=lambda x: dict(groups=3, group_size=8), **options)
    with pytest.raises(gpurt.InputError, match=r"workgroup is \(16, 1, 1\)"):
        other(np.arange(35, dtype=np.int32))


CUDA = """
#include <cstdint>
#include <cstdio>
#include <cuda_runtime.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <float.h>
#include <iostream>
#include <torch/extension.h>
#define CHECK(call) report(call, __LINE__)
#define INLINE __device__ __forceinline__
struct Timer { Timer() { cudaEventCreate(&start); } cudaEvent_t start; };
static std::vector<Timer> timers;
torch::Tensor bound(torch::Tensor x);
static void report(cudaError_t error, int line) { if (error) std::cerr << line << "}"; }
INLINE float larger(float a, float b) { return a > b || a != a ? a : b; }
struct Affine { float scale; int shift; };

namespace rows {
template <typename T, int THREADS, bool SQUARES = false>
__global__ void __launch_bounds__(THREADS)
top(const T* __restrict__ x, T* y, int64_t cols, Affine f) {
    extern __shared__ float held[];
    const int row = blockIdx.z * gridDim.y + blockIdx.y;
    float most = -INFINITY;
    for (int64_t col = threadIdx.x; col < cols; col += THREADS)
        most = larger(most, float(x[row * cols + col]));
    held[threadIdx.x * 128] = most;
    __syncthreads();
    for (int i = 0; i < THREADS; ++i) most = larger(most, held[i * 128]);
    if (threadIdx.x == 0) y[row] = T(most * f.scale + f.shift);
}
}  // namespace rows

void launch(const half* x, half* y, cudaStream_t stream) {
#ifndef NDEBUG
    printf("launching");
#endif
    rows::top<half, 32><<<1, 32, 0, stream>>>(x, y, 1, {});
    CHECK(cudaGetLastError());
}
int main() { launch(nullptr, nullptr, 0); }
"""
AFFINE = np.array((0.5, 3), [("scale", "f4"), ("shift", "i4")])


def test_a_cuda_template_beside_host_code_with_much_dynamic_shared_memory(kernel_of):
    kernel = kernel_of(
        "top.cu",
        CUDA,
        entry="rows::top",
        reference=lambda x: (x.max(-1).astype(np.float32) * 0.5 + 3).astype(x.dtype),
        launch=lambda x, *, THREADS: dict(
            groups=(1, x.shape[1], len(x)),
            group_size=THREADS,
            shared_bytes=THREADS * 512,
            scalars=[x.shape[2], AFFINE],
            defines={"T": {"float16": "half", "bfloat16": "__nv_bfloat16"}[x.dtype.name]},
        ),
        tunables={"THREADS": [32, 128, 1024]},
    )
    cases = [normal(2, 3, 200, dtype=dtype) for dtype in (np.float16, ml_dtypes.bfloat16)]
    tuning = kernel.tune(cases, cache="flushed")
    assert [x.status for x in tuning.validation.outcomes] == ["passed", "passed", "refused"] * 2
    assert "shared memory" in str(tuning)
    (launch,) = kernel.profile(cases[0], THREADS=128).launches
    assert (launch.grid, launch.workgroup, launch.shared_bytes) == (6, 128, 65536)


def test_cuda_compiles_and_tells_its_parameters_without_a_gpu(tmp_path):
    native = pytest.importorskip("gpurt.backends.cuda.native")
    from gpurt.user_kernels.files import KernelFile

    def parameters(text, entry=None, **macros):
        (tmp_path / "k.cu").write_text(text)
        program = KernelFile(tmp_path / "k.cu", entry, []).program(macros, None)
        return [x[1:] for x in native.compiled(program.renamed("other"), 90).parameters]

    text = CUDA.replace("#include <cuda_bf16.h>\n#include <cuda_fp16.h>", "")
    assert parameters(text, "rows::top", T="float", THREADS=64) == [
        *[("buffer", np.float32, 1, None)] * 2,
        ("scalar", np.int64, 1, 8),
        ("scalar", None, 1, 8),
    ]
    assert parameters(HISTOGRAM["count.cu"])[1:] == [
        ("buffer", np.int32, 1, None),
        ("buffer", np.uint8, 1, None),
    ]
    checked = "constexpr int N = 1; static_assert(N == 4); __global__ void k(float4* x, void* y) {}"
    assert parameters(checked, N=4) == [("buffer", np.float32, 4, None), ("buffer", None, 1, None)]
    with pytest.raises(gpurt.DeviceError, match=r"k\.cu\(28\).*no_such"):
        parameters(
            CUDA.replace("#include <cuda_", "//").replace("= most;", "= no_such;"),
            "rows::top<float, 8>",
        )
    with pytest.raises(gpurt.InputError, match="nothing gives T, THREADS"):
        parameters(text, "rows::top")


def test_the_portable_dialect_is_tuned_on_any_backend(kernel_backend, kernel_of):
    text = """KERNEL scale(INPUT x, OUTPUT y, int count, float by) {
        for (int i = GLOBAL_ID * EACH; i < min((GLOBAL_ID + 1) * EACH, count); ++i)
            y_store(y_flat(i), by * x_load(x_flat(i)));
    }"""
    kernel = kernel_of(
        "scale.c",
        text,
        reference=lambda x, by=2.0: by * x,
        launch=lambda x, *, EACH: dict(threads=-(-x.size // EACH), group_size=64),
        tunables={"EACH": [1, 4]},
        backend=kernel_backend,
    )
    assert len(kernel.tune([(9, 31)], quick=True).timings) == 2
    np.testing.assert_array_equal(kernel(normal(3, 5), by=4.0), 4 * normal(3, 5))


BROKEN = {
    "broken.cl": "__kernel void broken(__global float* x, __global float* y) {\n y[0] = nothing; }",
    "broken.cu": "__global__ void broken(float* x, float* y) {\n y[0] = nothing; }",
    "broken.comp": "layout(binding = 0) buffer Y { float y[]; };\nvoid main() { y[0] = nothing; }",
}


def test_a_log_that_ignores_line_marks_is_corrected():
    source = '#define A\n#line 1 "a.cl"\n\n#line 1 "b.h"\n\n#line 3 "a.cl"\n\n'
    log = "<kernel>:1:2 <kernel>:5:3 <kernel>:8:9"
    assert located(log, source) == "<kernel>:1:2 b.h:1:3 a.cl:4:9"


@pytest.mark.parametrize("name", BROKEN)
def test_a_compilers_error_names_the_file_and_the_line(name, kernel_of, tmp_path):
    (tmp_path / "empty.h").write_text("\n" * 9)
    version = "#version 450" * name.endswith("comp")
    text = f'{version}\n#if 0\n#include "empty.h"\n#endif\n#include "empty.h"\n{BROKEN[name]}'
    kernel = kernel_of(name, text, reference=abs, launch=lambda x: dict(groups=1, group_size=1))
    result = kernel.validate([(4,)])
    assert not result.ok
    assert f"{tmp_path / name}:7" in str(result).replace("(7", ":7")
    with pytest.raises(gpurt.DeviceError, match="nothing"):
        kernel(normal(4))
