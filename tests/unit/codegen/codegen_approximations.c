// The cheaper functions that CUDA uses for 16-bit results: their errors, and where they must not be used.
#include <math.h>
#include <string.h>

#include "compiler/codegen/approximate.h"
#include "compiler/codegen/c_source.h"
#include "compiler/ir/scalar.h"
#include "tests/support/routines.h"

enum { FORMS = 6, THREADS = 128, COUNT = 1 << 16 };

static hd_expr form_of(hd_context *cx, int form, hd_expr x) {
  hd_expr one = hd_real(cx, HD_F32, 1), minus = hd_unary(cx, HD_NEG, x);
  const hd_expr forms[FORMS] = {
      hd_unary(cx, HD_EXP, x),
      hd_binary(cx, HD_DIV, one, x),
      hd_binary(cx, HD_DIV, x, hd_add(cx, one, hd_unary(cx, HD_EXP, minus))),
      hd_add(cx, one, hd_unary(cx, HD_TANH, hd_binary(cx, HD_MUL, hd_real(cx, HD_F32, 0.8), x))),
      hd_add(cx, hd_unary(cx, HD_ERF, hd_binary(cx, HD_DIV, x, hd_real(cx, HD_F32, M_SQRT2))), one),
      hd_add(cx, one, hd_unary(cx, HD_ERF, hd_binary(cx, HD_MUL, x, hd_real(cx, HD_F32, -3))))};
  return forms[form];
}

// Each step is rounded to `type`.
static double value_at(hd_expr e, double x, hd_dtype type) {
  if (e->kind == HD_CONST) return e->real;
  if (e->kind == HD_LOAD) return x;
  if (e->kind == HD_CAST) return value_at(e->args[0], x, type);
  if (e->kind == HD_LT) return value_at(e->args[0], x, type) < value_at(e->args[1], x, type);
  if (e->kind == HD_SELECT) return value_at(e->args[value_at(e->args[0], x, type) ? 1 : 2], x, type);
  hd_scalar args[3] = {{0}};
  for (int i = 0; i < e->count; i++) args[i].real = value_at(e->args[i], x, type);
  return hd_scalar_cast(type, HD_F64, hd_scalar_apply(e->kind, HD_F64, args)).real;
}

static double f16_number(int bits) {
  return hd_scalar_read(HD_F16, &(uint16_t){(uint16_t)bits}, 0).real;
}

// The bounds are approximate.h's. `rounding` is the share of the value that storing it may add.
static void expect_close(int form, double x, double got, double wanted, double rounding) {
  double allowed = form >= 4 ? fmax(fabs(wanted) * 0x1p-14, 0x1p-24)
                             : fmax(fabs(wanted) * 0x1p-16, form == 3 ? 0x1p-52 : 0x1p-118);
  allowed += rounding * fabs(wanted);
  if (isnan(wanted) ? !isnan(got) : got != (float)wanted && !(fabs(got - wanted) <= allowed))
    fail_msg("form %d of %.9g gave %.9g, not %.9g", form, x, got, wanted);
}

// For every f16. A device gives the result rounded to bf16, and with no device it is seen before that.
BACK_END_TEST(errors_are_far_below_a_rounding) {
  for (int form = 0; form < FORMS; form++) {
    begin_routine(bench, COUNT / THREADS, THREADS);
    hd_array *x = add_argument(bench, "x", HD_F32, COUNT, false),
             *y = add_argument(bench, "y", HD_BF16, COUNT, true);
    for (int i = 0; i < COUNT; i++) ((float *)data_of(bench, x))[i] = (float)f16_number(i);
    hd_expr at = step_of(cx, bench->routine.task, THREADS, bench->routine.thread);
    hd_expr exact = form_of(cx, form, load_of(cx, x, at));
    hd_stmt store = store_to(cx, y, at, hd_cast(cx, HD_BF16, exact), NULL);
    hd_expr cheap = hd_approximate(cx, store)->store.value;
    assert_ptr_not_equal(cheap, store->store.value);
    bool has_run = (bench->device || !form) && run_routine(bench, store);
    for (int i = 0; i < COUNT; i++) {
      double input = f16_number(i);
      double got =
          has_run ? hd_scalar_read(HD_BF16, data_of(bench, y), i).real : value_at(cheap, input, HD_F32);
      expect_close(form, input, got, value_at(exact, input, HD_F64), has_run ? 0x1p-8 : 0);
    }
  }
}

// held = exp(x); y = kind(held)
static bool is_cheapened(hd_context *cx, workbench *bench, hd_expr_kind kind, hd_dtype result) {
  begin_routine(bench, 1, 1);
  hd_array *x = add_argument(bench, "x", HD_F32, 1, false), *y = add_argument(bench, "y", result, 1, true);
  hd_array *held = new_local(bench, "held", HD_F32, 1, HD_PRIVATE);
  hd_expr at = hd_index(cx, 0), value = hd_cast(cx, result, hd_unary(cx, kind, load_of(cx, held, at)));
  hd_stmt both = hd_then(cx, store_to(cx, held, at, hd_unary(cx, HD_EXP, load_of(cx, x, at)), NULL),
                         store_to(cx, y, at, value, NULL));
  hd_exprs found = {0};
  hd_collect_in_stmt(cx, hd_approximate(cx, both), HD_EXP2, &found);
  return found.count;
}

BACK_END_TEST(wide_results_and_decisions_stay_exact) {
  assert_true(is_cheapened(cx, bench, HD_SQRT, HD_F16));
  assert_false(is_cheapened(cx, bench, HD_SQRT, HD_F32));
  assert_false(is_cheapened(cx, bench, HD_SQRT, HD_I16));
  assert_false(is_cheapened(cx, bench, HD_FLOOR, HD_F16));
}

// The simplifier drops the step through f32, and the device's instruction needs it.
BACK_END_TEST(f16_is_widened_on_its_way_to_bf16) {
  begin_routine(bench, 1, 1);
  hd_array *x = add_argument(bench, "x", HD_F16, 1, false), *y = add_argument(bench, "y", HD_BF16, 1, true);
  hd_expr at = hd_index(cx, 0);
  bench->routine.body = store_to(cx, y, at, hd_cast(cx, HD_BF16, load_of(cx, x, at)), NULL);
  assert_non_null(
      strstr(hd_emit_c_source(cx, &bench->target, &bench->routine, "cast"), "hd_to_bf16(hd_from_f16("));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      ON("sm_80", errors_are_far_below_a_rounding), ON("cuda", errors_are_far_below_a_rounding),
      ON("sm_80", wide_results_and_decisions_stay_exact), ON("sm_80", f16_is_widened_on_its_way_to_bf16)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
