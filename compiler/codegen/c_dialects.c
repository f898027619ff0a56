// How CUDA C and OpenCL C differ.
#include "compiler/codegen/c_emitter.h"

// Only a copy of 16 bytes can bypass the L1 cache.
static const char *cuda_copy(hd_c_emitter *e, const char *to, const char *from, int bytes,
                             const char *bytes_read) {
  return hd_format(e->cx,
                   "asm volatile(\"cp.async.%s.shared.global [%%0], [%%1], %d%s;\" :: "
                   "\"r\"((uint)__cvta_generic_to_shared(%s)), \"l\"(%s)%s : \"memory\");",
                   bytes == 16 ? "cg" : "ca", bytes, bytes_read ? ", %2" : "", to, from,
                   bytes_read ? hd_format(e->cx, ", \"r\"(%s)", bytes_read) : "");
}

const hd_c_dialect hd_cuda_dialect = {
    .prelude = "typedef unsigned char uchar;\n"
               "typedef unsigned short ushort;\n"
               "typedef unsigned int uint;\n"
               "typedef unsigned long ulong;\n\n",
    .features[HD_C_F16] = "static __device__ __forceinline__ float hd_from_f16(ushort bits) {\n"
                          "  float value;\n"
                          "  asm(\"cvt.f32.f16 %0, %1;\" : \"=f\"(value) : \"h\"(bits));\n"
                          "  return value;\n"
                          "}\n"
                          "static __device__ __forceinline__ ushort hd_to_f16(float value) {\n"
                          "  ushort bits;\n"
                          "  asm(\"cvt.rn.f16.f32 %0, %1;\" : \"=h\"(bits) : \"f\"(value));\n"
                          "  return bits;\n"
                          "}\n\n",
    .features[HD_C_BF16] = "static __device__ __forceinline__ ushort hd_to_bf16(float value) {\n"
                           "  ushort bits;\n"
                           "  asm(\"cvt.rn.bf16.f32 %0, %1;\" : \"=h\"(bits) : \"f\"(value));\n"
                           "  return bits;\n"
                           "}\n\n",
    .features[HD_C_QUICK] = "static __device__ __forceinline__ float hd_exp2(float x) {\n"
                            "  asm(\"ex2.approx.ftz.f32 %0, %0;\" : \"+f\"(x));\n"
                            "  return x;\n"
                            "}\n"
                            "static __device__ __forceinline__ float hd_reciprocal(float x) {\n"
                            "  asm(\"rcp.approx.ftz.f32 %0, %0;\" : \"+f\"(x));\n"
                            "  return x;\n"
                            "}\n\n",
    .features[HD_C_EXTREMES] = "static __device__ __forceinline__ float hd_min(float a, float b) {\n"
                               "  asm(\"min.NaN.f32 %0, %0, %1;\" : \"+f\"(a) : \"f\"(b));\n"
                               "  return a;\n"
                               "}\n"
                               "static __device__ __forceinline__ float hd_max(float a, float b) {\n"
                               "  asm(\"max.NaN.f32 %0, %0, %1;\" : \"+f\"(a) : \"f\"(b));\n"
                               "  return a;\n"
                               "}\n\n",
    .features[HD_C_PAIRS] =
        "template <int N> union alignas(4 * N) pairs { uint both[N]; ushort each[2 * N]; };\n"
        "static __device__ __forceinline__ ushort hd_half(uint both, int which) {\n"
        "  ushort low, high;\n"
        "  asm(\"mov.b32 {%0, %1}, %2;\" : \"=h\"(low), \"=h\"(high) : \"r\"(both));\n"
        "  return which ? high : low;\n"
        "}\n\n",
    // A struct of T may alias an array of T.
    .features[HD_C_VECTOR] =
        "template <class T, int N> struct alignas(N * sizeof(T)) vector { T s[N]; };\n\n",
    .features[HD_C_MAP] = "struct alignas(64) hd_map { ulong opaque[16]; };\n\n",
    .features[HD_C_EARLY_FETCH] =
        "static __device__ __forceinline__ void hd_fetch(const void *weights, uint bytes, uint blocks) {\n"
        "#if __CUDA_ARCH__ >= 900 && __CUDACC_VER_MAJOR__ >= 12\n"
        "  const uint share = ((bytes - 1) / blocks / 128 + 1) * 128, at = blockIdx.x * share;\n"
        "  if (threadIdx.x == 0 && blockIdx.x < blocks && at < bytes)\n"
        "    asm volatile(\"cp.async.bulk.prefetch.L2.global [%0], %1;\"\n"
        "                 :: \"l\"((const char *)weights + at), \"r\"(min(share, bytes - at)));\n"
        "#endif\n"
        "}\n\n",
    .kernel = "extern \"C\" __global__ void __launch_bounds__($1) $0",
    .parameter = "$0__restrict__ $1",
    .global = "",
    .shared = "",
    .shared_memory = "extern __shared__ __align__(1024) uchar shared_memory[]; // $0 bytes",
    .task = "blockIdx.x",
    .thread = "threadIdx.x",
    .barrier = "__syncthreads();",
    .global_barrier = "__syncthreads();",
    .i8 = "signed char",
    .i64 = "long",
    .long_suffix = "l",
    .rolled = "#pragma unroll 1",
    .single_suffix = "f",
    .fma = {"fmaf($0, $1, $2)", "fma($0, $1, $2)"},
    .from_bits = {"__int_as_float($0)", "__longlong_as_double($0)"},
    .to_bits = {"__float_as_int($0)", "__double_as_longlong($0)"},
    .vector_type = "vector<$0, $1>",
    .vector_element = "$0.s[$1]",
    .vector_value = "$0{{$1}}",
    .vector_zero = "$0{}",
    .prefetch = "asm volatile(\"prefetch.global.L2 [%0];\" :: \"l\"($0));",
    .copy = cuda_copy,
    // A const restrict pointer would allow loads that are not coherent, and that move above the wait.
    .early_parameter = "$0$1",
    .early_fetch = "hd_fetch($0, $1, $2);",
    .await_earlier =
        "#if __CUDA_ARCH__ >= 900\n"
        "  asm volatile(\"griddepcontrol.wait; griddepcontrol.launch_dependents;\" ::: \"memory\");\n"
        "  #endif",
    .start_later = "#if __CUDA_ARCH__ >= 900\n"
                   "  asm volatile(\"griddepcontrol.launch_dependents;\");\n"
                   "  #endif",
    .commit = "asm volatile(\"cp.async.commit_group;\" ::: \"memory\");",
    .wait = "asm volatile(\"cp.async.wait_group $0;\" ::: \"memory\");",
};

const hd_c_dialect hd_opencl_dialect = {
    .prelude = "",
    .features[HD_C_F64] = "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n\n",
    // Guarded, because many units make one program. PoCL converts a single half in software, with branches
    // that take long to compile, where Clang's own functions give the processor's instruction.
    .features[HD_C_F16] =
        "#ifndef HD_F16_DEFINED\n"
        "#define HD_F16_DEFINED\n"
        "#if defined(__clang__) && __clang_major__ >= 6 && (defined(__F16C__) || defined(__aarch64__))\n"
        "#define HD_LOAD_F16(p) __builtin_load_halff(p)\n"
        "#define HD_STORE_F16(value, p) __builtin_store_halff(value, p)\n"
        "#else\n"
        "#define HD_LOAD_F16(p) vload_half(0, p)\n"
        "#define HD_STORE_F16(value, p) vstore_half_rte(value, 0, p)\n"
        "#endif\n"
        "float hd_from_f16(ushort bits) { return HD_LOAD_F16((const __private half *)&bits); }\n"
        "ushort hd_to_f16(float value) {\n"
        "  ushort bits;\n"
        "  HD_STORE_F16(value, (__private half *)&bits);\n"
        "  return bits;\n"
        "}\n"
        "#endif\n\n",
    .features[HD_C_WIDE] = "#ifndef HD_WIDE_DEFINED\n"
                           "#define HD_WIDE_DEFINED\n"
                           "typedef float4 hd_float4 __attribute__((aligned(4)));\n"
                           "typedef float8 hd_float8 __attribute__((aligned(4)));\n"
                           "typedef float16 hd_float16 __attribute__((aligned(4)));\n"
                           "#endif\n\n",
    .kernel = "__kernel __attribute__((reqd_work_group_size($1, 1, 1))) void $0",
    .parameter = "$0restrict $1base, ulong $1offset",
    .early_parameter = "$0$1base, ulong $1offset",
    .offset_parameter = "ulong $1offset",
    .argument = "$0$1 = ($0)$2base + $1offset / sizeof *$1;",
    .global = "__global ",
    .shared = "__local ",
    .shared_memory = "__local uchar shared_memory[$0] __attribute__((aligned(128)));",
    .task = "get_group_id(0)",
    .thread = "get_local_id(0)",
    .barrier = "barrier(CLK_LOCAL_MEM_FENCE);",
    .global_barrier = "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);",
    .i8 = "char",
    .i64 = "long",
    .long_suffix = "l",
    .rolled = "#pragma unroll 1",
    .single_suffix = "",
    // Contraction fuses this where the device can. fma() would be emulated, slowly, where it cannot.
    .fma = {"($0 * $1 + $2)", "($0 * $1 + $2)"},
    .from_bits = {"as_float((int)$0)", "as_double((long)$0)"},
    .to_bits = {"as_int($0)", "as_long($0)"},
    .vector_type = "$0$1",
    .vector_element = "$0.s$2",
    .vector_value = "($0)($1)",
    .vector_zero = "($0)(0)",
};
