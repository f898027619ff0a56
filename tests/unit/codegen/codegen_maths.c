// The CPU's inline functions and 16-bit conversions, over their whole range.
#include "tests/support/routines.h"

#include <float.h>
#include <math.h>

#include "compiler/ir/scalar.h"
#include "runtime/object.h"

enum { LANES = 16, COUNT = 1 << 17 };

static const double ALLOWED_UNITS = 3;

static void run_kernel(workbench *bench, hd_array *output, hd_expr (*compute)(workbench *, hd_expr, int),
                       int choice) {
  hd_context *cx = bench->cx;
  hd_expr lane = hd_var(cx, "lane", LANES), at = step_of(cx, bench->routine.task, LANES, lane);
  hd_plan_module module = compile_routine(bench, store_to(cx, output, at, compute(bench, at, choice), lane));
  hd_object *object;
  expect_ok(hd_object_load(module.code, module.size, &object));
  hd_object_find(object, "tested")(bench->data.items, 0, bench->routine.tasks, NULL);
  hd_object_destroy(object);
}

static hd_expr function_of_inputs(workbench *bench, hd_expr at, int kind) {
  hd_expr x = load_of(bench->cx, bench->routine.arguments.items[0], at);
  if (kind != HD_POW) return hd_unary(bench->cx, kind, x);
  return hd_binary(bench->cx, kind, x, load_of(bench->cx, bench->routine.arguments.items[1], at));
}

static hd_expr cast_of_input(workbench *bench, hd_expr at, int type) {
  return hd_cast(bench->cx, type, load_of(bench->cx, bench->routine.arguments.items[0], at));
}

static float from_bits(uint32_t bits) {
  return (float)hd_scalar_read(HD_F32, &bits, 0).real;
}

static double error_in_units(float got, double wanted) {
  if (isnan(wanted) || isnan(got)) return isnan(wanted) && isnan(got) ? 0 : INFINITY;
  if (!signbit(got) != !signbit(wanted)) return INFINITY;
  if (got == (float)wanted) return 0;
  return fabs(got - wanted) / ldexp(FLT_EPSILON, ilogb(fmax(fabs(wanted), FLT_MIN)));
}

// The first inputs are pairs of special values. Of the rest, half are any bits and half lie in [lo, hi).
static void check_function(workbench *bench, hd_expr_kind kind, double lo, double hi) {
  static const float specials[] = {0,        -0.0f,     1,      -1,      0.5f,   -0.5f,   2,
                                   -2,       3,         -3,     4.5f,    -4.5f,  FLT_MAX, -FLT_MAX,
                                   INFINITY, -INFINITY, 1e-45f, -1e-45f, 88.72f, NAN};
  const int special_count = HD_COUNT(specials);
  begin_routine(bench, COUNT / LANES, 1);
  float *x = data_of(bench, add_argument(bench, "x", HD_F32, COUNT, false));
  float *y = data_of(bench, add_argument(bench, "y", HD_F32, COUNT, false));
  hd_array *output = add_argument(bench, "z", HD_F32, COUNT, true);
  uint64_t seed = kind;
  for (int i = 0; i < COUNT; i++) {
    x[i] = i % 2 ? from_bits((uint32_t)random_between(&seed, 0, UINT32_MAX))
                 : (float)(lo + (hi - lo) * (random_real(&seed) + 1) / 2);
    // Powers from below the least float to above the greatest, and whole ones for negative bases.
    y[i] = (float)(155 * random_real(&seed) / log2f(fabsf(x[i])));
    if (x[i] < 0 && i % 4 < 2) y[i] = roundf(y[i]);
    if (i >= special_count * special_count) continue;
    x[i] = specials[i % special_count];
    y[i] = specials[i / special_count];
  }
  run_kernel(bench, output, function_of_inputs, kind);
  const float *z = data_of(bench, output);
  for (int i = 0; i < COUNT; i++) {
    double wanted = hd_scalar_apply(kind, HD_F32, (hd_scalar[]){{.real = x[i]}, {.real = y[i]}}).real;
    if (error_in_units(z[i], wanted) > ALLOWED_UNITS)
      fail_msg("%s of %.9g (and %.9g) gave %.9g, not %.9g", hd_operator_spelling(kind), x[i], y[i], z[i],
               wanted);
  }
}

BACK_END_TEST(functions_are_accurate) {
  check_function(bench, HD_EXP, -105, 90);
  check_function(bench, HD_LOG, 0.25, 3);
  check_function(bench, HD_EXPM1, -3, 3);
  check_function(bench, HD_LOG1P, -1, 2);
  check_function(bench, HD_TANH, -3, 10);
  check_function(bench, HD_ERF, -4.5, 4.5);
  check_function(bench, HD_POW, -2, 2);
}

// Every finite 16-bit value, the ties between them, and the nearest numbers on each side of those ties.
static hd_scalar conversion_input(hd_dtype from, hd_dtype to, int at) {
  uint16_t words[] = {(uint16_t)at, (uint16_t)(at + 1)};
  if (hd_is_half(from)) return hd_scalar_read(from, words, 0);
  double value = hd_scalar_read(to, words, 0).real, tie = (value + hd_scalar_read(to, words, 1).real) / 2;
  double nudge = tie * (from == HD_F64 ? DBL_EPSILON : FLT_EPSILON);
  const double choices[] = {value, tie, tie - nudge, tie + nudge};
  return hd_scalar_cast(from, HD_F64, (hd_scalar){.real = choices[at >> 16]});
}

static void check_conversion(workbench *bench, hd_dtype from, hd_dtype to) {
  const int count = hd_is_half(from) ? 1 << 16 : 4 << 16;
  begin_routine(bench, count / LANES, 1);
  void *x = data_of(bench, add_argument(bench, "x", from, count, false));
  hd_array *output = add_argument(bench, "y", to, count, true);
  for (int i = 0; i < count; i++) hd_scalar_write(from, x, i, conversion_input(from, to, i));
  run_kernel(bench, output, cast_of_input, to);
  for (int i = 0; i < count; i++) {
    hd_scalar input = hd_scalar_read(from, x, i), wanted = hd_scalar_cast(to, from, input);
    hd_scalar got = hd_scalar_read(to, data_of(bench, output), i);
    if (isnan(wanted.real) ? !isnan(got.real) : got.integer != wanted.integer)
      fail_msg("%s %a became %s %a, not %a", hd_type_name(from), input.real, hd_type_name(to), got.real,
               wanted.real);
  }
}

BACK_END_TEST(conversions_are_exact) {
  for (hd_dtype half = HD_F16; half <= HD_BF16; half++) {
    check_conversion(bench, half, HD_F32);
    check_conversion(bench, HD_F32, half);
    check_conversion(bench, HD_F64, half);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {ON_CPUS(functions_are_accurate), ON_CPUS(conversions_are_exact)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
