// The interpreter against plain loops, at sizes that reach its rows, tails, threads and inlining limits.
#include "tests/support/harness.h"
#include "tests/support/op_runner.h"

#include "compiler/ir/interpret.h"
#include "compiler/ir/scalar.h"

#include <math.h>

static void expect_close(const double *found, const double *expected, int64_t count) {
  for (int64_t at = 0; at < count; at++)
    if (!(fabs(found[at] - expected[at]) <= 1e-7 * (1 + fabs(expected[at]))))
      fail_msg("element %lld is %.9g, not %.9g", (long long)at, found[at], expected[at]);
}

static double *output_of(hd_context *cx, const hd_instance *instance) {
  return tensor_values(cx, instance->outputs.items[0].func);
}

static double *input_of(hd_context *cx, const hd_instance *instance, int which) {
  return tensor_values(cx, instance->inputs.items[which].func);
}

typedef struct {
  int batch, groups, c, k, h, w, r, s, stride, dilation, before, after;
} convolution;

static int outputs_along(const convolution *v, int size, int taps) {
  return (size + v->before + v->after - (taps - 1) * v->dilation - 1) / v->stride + 1;
}

static double convolve_one(const convolution *v, const double *x, const double *w, int n, int co, int p,
                           int q) {
  double sum = 0;
  for (int c = 0; c < v->c; c++)
    for (int r = 0; r < v->r; r++)
      for (int s = 0; s < v->s; s++) {
        int i = p * v->stride + r * v->dilation - v->before, j = q * v->stride + s * v->dilation - v->before;
        if (i < 0 || i >= v->h || j < 0 || j >= v->w) continue;
        sum += x[(((n * v->groups + co / v->k) * v->c + c) * v->h + i) * v->w + j] *
               w[((co * v->c + c) * v->r + r) * v->s + s];
      }
  return sum;
}

static void check_convolution(hd_context *cx, const hd_library *library, const convolution *v,
                              const char *algorithm) {
  hd_chooser chooser = algorithm_chooser(algorithm);
  int channels = v->groups * v->k, rows = outputs_along(v, v->h, v->r),
      columns = outputs_along(v, v->w, v->s);
  hd_instance *conv =
      instantiate_text(cx, library, "conv",
                       hd_format(cx, "f32[%d,%d,%d,%d]; f32[%d,%d,%d,%d]", v->batch, v->groups * v->c, v->h,
                                 v->w, channels, v->c, v->r, v->s),
                       hd_format(cx, "groups = %d, stride = %d, dilation = %d, before = %d, after = %d",
                                 v->groups, v->stride, v->dilation, v->before, v->after),
                       &chooser);
  const double *x = input_of(cx, conv, 0), *w = input_of(cx, conv, 1);
  int count = v->batch * channels * rows * columns;
  assert_int_equal(hd_domain_points(&conv->outputs.items[0].func->axes), count);
  double *expected = HD_ARRAY(cx, double, count);
  for (int at = 0; at < count; at++)
    expected[at] = convolve_one(v, x, w, at / columns / rows / channels, at / columns / rows % channels,
                                at / columns % rows, at % columns);
  expect_close(output_of(cx, conv), expected, count);
}

CONTEXT_TEST(convolutions_match_plain_loops) {
  const hd_library *library = library_with(cx, "");
  uint64_t seed = 1;
  for (int trial = 0; trial < 60; trial++) {
#define BETWEEN(lo, hi) ((int)random_between(&seed, lo, hi))
    convolution v = {.batch = BETWEEN(0, 2)};
    int *sizes[] = {&v.groups, &v.c, &v.k, &v.r, &v.s, &v.stride, &v.dilation};
    for (int i = 0; i < HD_COUNT(sizes); i++) *sizes[i] = BETWEEN(1, 3);
    v.h = BETWEEN(7, 23);
    v.w = BETWEEN(7, 41);
    v.before = BETWEEN(0, 3);
    v.after = BETWEEN(0, 3);
    check_convolution(cx, library, &v, "direct");
    check_convolution(cx, library, &v, "gemm");
  }
  check_convolution(cx, library, &(convolution){1, 1, 16, 17, 30, 31, 3, 3, 1, 1, 1, 1},
                    "gemm"); // on threads
}

CONTEXT_TEST(packing_matches_plain_loops) {
  enum { K = 150, C = 431, TAPS = 9, BLOCK = 24, BLOCKS = 7 };
  const hd_library *library = library_with(cx, "op pack(w[K, C, T], scale[K]; block) -> y {\n"
                                               "  scaled[k, c, t] = w[k, c, t] * scale[k]\n"
                                               "  flat[j < T * C, k] = scaled[k, j % C, j / C]\n"
                                               "  y[o < ceil_div(K, block), j < T * C, i < block] =\n"
                                               "      flat[j, o * block + i] outside 0\n"
                                               "}");
  hd_instance *pack = instantiate_text(cx, library, "pack", "f32[150, 431, 9]; f32[150]", "block = 24", NULL);
  const double *w = input_of(cx, pack, 0), *scale = input_of(cx, pack, 1);
  double *expected = HD_ARRAY(cx, double, BLOCKS *TAPS *C *BLOCK);
  for (int k = 0; k < K; k++)
    for (int c = 0; c < C; c++)
      for (int t = 0; t < TAPS; t++)
        expected[((k / BLOCK * TAPS + t) * C + c) * BLOCK + k % BLOCK] = w[(k * C + c) * TAPS + t] * scale[k];
  expect_close(output_of(cx, pack), expected, BLOCKS * TAPS * C * BLOCK);
}

CONTEXT_TEST(reductions_and_scans_of_every_proportion) {
  static const int shapes[][2] = {{1, 1},   {1, 1001}, {3, 700},  {15, 16},
                                  {16, 17}, {321, 2},  {1000, 3}, {5, 200000}};
  const hd_library *library =
      library_with(cx, "op f(x[A, T]) -> total[A], running[A, T] {\n"
                       "  total[a] = sum(t) x[a, t]\n"
                       "  running[a, t] = x[a, t]\n"
                       "  for u < T - 1 { running[a, u + 1] = running[a, u] + x[a, u + 1] }\n"
                       "}");
  for (int i = 0; i < HD_COUNT(shapes); i++) {
    int rows = shapes[i][0], steps = shapes[i][1];
    hd_instance *f = instantiate_text(cx, library, "f", hd_format(cx, "f32[%d, %d]", rows, steps), "", NULL);
    double *running = input_of(cx, f, 0), *totals = HD_ARRAY(cx, double, rows);
    for (int at = 0; at < rows * steps; at++) running[at] = totals[at / steps] += running[at];
    expect_close(output_of(cx, f), totals, rows);
    expect_close(tensor_values(cx, f->outputs.items[1].func), running, (int64_t)rows * steps);
  }
}

CONTEXT_TEST(divisions_are_exact) {
  static const long long divisors[] = {3, 7, 49, 1000003, 4294967297};
  const hd_library *library =
      library_with(cx, "op f(; d) -> y[I]: f64 {\n  I = 1000\n"
                       "  y[i] = (i * i * 281474976 + i % 2 * d) / d + i * i * 7 % d\n}");
  for (int i = 0; i < HD_COUNT(divisors); i++) {
    long long d = divisors[i];
    const double *found =
        output_of(cx, instantiate_text(cx, library, "f", "", hd_format(cx, "d = %lld", d), NULL));
    for (long long at = 0; at < 1000; at++)
      assert_int_equal((long long)found[at], (at * at * 281474976 + at % 2 * d) / d + at * at * 7 % d);
  }
}

// Each link reads the one before at two places, so inlining it all would double the work every time.
CONTEXT_TEST(a_long_chain_neither_overflows_nor_blows_up) {
  enum { LINKS = 3000, SIZE = 7 };
  const hd_library *library =
      library_with(cx, "op step(x[I]) -> y[I] { y[i] = x[(i + 1) % I] * 3 + x[i * 2 % I] }");
  hd_func *func = tensor_from_text(cx, "u32[7] 1 2 3 4 5 6 7");
  uint32_t values[2][SIZE] = {{1, 2, 3, 4, 5, 6, 7}};
  for (int link = 0; link < LINKS; link++) {
    func = hd_instantiate(cx, library, hd_library_find(library, "step"), &func, 1, NULL, NULL)
               ->outputs.items[0]
               .func;
    const uint32_t *x = values[link % 2];
    for (int i = 0; i < SIZE; i++) values[!(link % 2)][i] = x[(i + 1) % SIZE] * 3 + x[i * 2 % SIZE];
  }
  const double *found = tensor_values(cx, func);
  for (int i = 0; i < SIZE; i++) assert_int_equal((uint32_t)found[i], values[LINKS % 2][i]);
}

static void check_half_conversions(hd_context *cx, hd_dtype type) {
  enum { HALVES = 1 << 16, NEARBY = 5 };
  uint16_t *halves = HD_ARRAY(cx, uint16_t, HALVES), *rounded = HD_ARRAY(cx, uint16_t, HALVES * NEARBY);
  for (int bits = 0; bits < HALVES; bits++) halves[bits] = (uint16_t)bits;
  hd_func *narrow = tensor_from_text(cx, hd_format(cx, "%s[%d]", hd_dtype_name(type), HALVES));
  narrow->data = halves;
  const hd_library *library =
      library_with(cx, hd_format(cx, "op narrow(x) -> %s = x\n op widen(x) -> f64 = x", hd_dtype_name(type)));
  const double *widened =
      output_of(cx, hd_instantiate(cx, library, hd_library_find(library, "widen"), &narrow, 1, NULL, NULL));

  // Each value, the tie between it and the next, both sides of that tie, and a value far out of range.
  double *reals = HD_ARRAY(cx, double, HALVES *NEARBY);
  for (int bits = 0; bits < HALVES; bits++) {
    double own = hd_scalar_read(type, halves, bits).real, tie = (own + widened[(bits + 1) % HALVES]) / 2;
    assert_true(isnan(own) ? isnan(widened[bits])
                           : own == widened[bits] && !signbit(own) == !signbit(widened[bits]));
    const double nearby[NEARBY] = {own, tie, nextafter(tie, 0), nextafter(tie, 2 * tie),
                                   ldexp(own, bits % 81 - 40)};
    for (int i = 0; i < NEARBY; i++) reals[bits * NEARBY + i] = nearby[i];
  }
  hd_func *wide = tensor_from_text(cx, hd_format(cx, "f64[%d]", HALVES * NEARBY));
  wide->data = reals;
  hd_interpret(cx,
               hd_instantiate(cx, library, hd_library_find(library, "narrow"), &wide, 1, NULL, NULL)
                   ->outputs.items[0]
                   .func,
               rounded);
  for (int at = 0; at < HALVES * NEARBY; at++) {
    uint16_t expected;
    hd_scalar_write(type, &expected, 0, (hd_scalar){.real = reals[at]});
    assert_int_equal(rounded[at], expected);
  }
}

CONTEXT_TEST(rows_convert_16_bit_floats_as_single_values_do) {
  check_half_conversions(cx, HD_F16);
  check_half_conversions(cx, HD_BF16);
}

CONTEXT_TEST(stray_calls_are_harmless) {
  hd_func *source = tensor_from_text(cx, "f32[2] 1 2");
  hd_func *func = hd_func_create(cx, HD_FUNC_PURE, "f", HD_F32, hd_domain_create(cx, "i", (int64_t[]){5}, 1));
  hd_expr far = hd_plus(cx, hd_times(cx, func->axes.vars[0], 1000000000), -1999999999);
  func->body = hd_call(cx, source, &far);
  assert_true(tensor_values(cx, func)[2] == 2);
}

CONTEXT_TEST(unaligned_data_is_read) {
  hd_func *source = tensor_from_text(cx, "f64[3] 1 2 3");
  char *shifted = hd_alloc(cx, 25, 1);
  for (int i = 0; i < 24; i++) shifted[i + 1] = ((const char *)source->data)[i];
  source->data = shifted + 1;
  const hd_library *library = library_with(cx, "");
  hd_instance *neg = hd_instantiate(cx, library, hd_library_find(library, "neg"), &source, 1, NULL, NULL);
  assert_string_equal(tensor_to_text(cx, neg->outputs.items[0].func), "f64[3] -1 -2 -3");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(convolutions_match_plain_loops),
      cmocka_unit_test(packing_matches_plain_loops),
      cmocka_unit_test(reductions_and_scans_of_every_proportion),
      cmocka_unit_test(divisions_are_exact),
      cmocka_unit_test(a_long_chain_neither_overflows_nor_blows_up),
      cmocka_unit_test(rows_convert_16_bit_floats_as_single_values_do),
      cmocka_unit_test(stray_calls_are_harmless),
      cmocka_unit_test(unaligned_data_is_read),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
