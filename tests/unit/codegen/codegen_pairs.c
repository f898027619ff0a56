// Minima and maxima on their way to 16 bits keep the IR's values, NaN too, however a back end reorders them
// with the rounding.
#include "tests/support/routines.h"

#include <math.h>

#include "compiler/ir/scalar.h"

enum { EDGES = 12, ELEMENTS = EDGES * EDGES, LANES = 8, FORMS = 7 };

static const double edges[EDGES] = {0,   1,     -1,    0.1,      0.10001,   5.999,
                                    6.5, 65520, -1e-9, INFINITY, -INFINITY, NAN};

// `x` is an f32, and `a` and `b` have 16 bits. With constants, this gives the expected value.
static hd_expr form(hd_context *cx, int which, hd_expr x, hd_expr a, hd_expr b, hd_expr is_inside) {
  hd_dtype type = a->type;
  hd_expr zero = hd_real(cx, HD_F32, 0), positive = hd_binary(cx, HD_MAX, x, zero);
  hd_expr wide_a = hd_cast(cx, HD_F32, a), wide_b = hd_cast(cx, HD_F32, b);
  hd_expr first = hd_binary(cx, HD_MAX, hd_real(cx, HD_F32, -INFINITY), wide_a);
  const hd_expr forms[FORMS] = {positive,
                                hd_binary(cx, HD_MIN, positive, hd_real(cx, HD_F32, 6)),
                                hd_binary(cx, HD_MAX, x, hd_real(cx, HD_F32, 0.1)),
                                hd_binary(cx, HD_MIN, zero, x),
                                hd_binary(cx, HD_MAX, first, wide_b),
                                hd_binary(cx, HD_MAX, first, x),
                                hd_binary(cx, HD_MAX, wide_a, wide_b)};
  return hd_select(cx, is_inside, hd_cast(cx, type, forms[which]), hd_real(cx, type, -INFINITY));
}

static hd_expr constant_at(hd_context *cx, const workbench *bench, const hd_array *array, int at) {
  return hd_real(cx, array->type, hd_scalar_read(array->type, data_of(bench, array), at).real);
}

static void try_type(hd_context *cx, workbench *bench, hd_dtype type) {
  begin_routine(bench, ELEMENTS / LANES, 1);
  hd_array *x = add_argument(bench, "x", HD_F32, ELEMENTS, false),
           *a = add_argument(bench, "a", type, ELEMENTS, false),
           *b = add_argument(bench, "b", type, ELEMENTS, false),
           *y = add_argument(bench, "y", type, (int64_t)FORMS * ELEMENTS, true);
  for (int at = 0; at < ELEMENTS; at++) {
    hd_scalar_write(HD_F32, data_of(bench, x), at, (hd_scalar){.real = edges[at % EDGES]});
    hd_scalar_write(type, data_of(bench, a), at, (hd_scalar){.real = edges[at / EDGES]});
    hd_scalar_write(type, data_of(bench, b), at, (hd_scalar){.real = edges[at % EDGES]});
  }
  hd_expr task = bench->routine.task, lane = hd_var(cx, "lane", LANES),
          index = step_of(cx, task, LANES, lane);
  hd_expr is_inside = hd_binary(cx, HD_LE, hd_index(cx, 1), task);
  hd_stmt all = hd_nothing();
  for (int which = 0; which < FORMS; which++) {
    hd_expr value = form(cx, which, load_of(cx, x, index), hd_load(cx, a, index, is_inside),
                         load_of(cx, b, index), is_inside);
    all = hd_then(cx, all, store_to(cx, y, hd_plus(cx, index, (int64_t)which * ELEMENTS), value, lane));
  }
  if (!run_routine(bench, all)) return;
  for (int place = 0; place < FORMS * ELEMENTS; place++) {
    int which = place / ELEMENTS, at = place % ELEMENTS;
    hd_expr want = form(cx, which, constant_at(cx, bench, x, at), constant_at(cx, bench, a, at),
                        constant_at(cx, bench, b, at), hd_bool(cx, at >= LANES));
    double got = constant_at(cx, bench, y, place)->real;
    assert_int_equal(want->kind, HD_CONST);
    if (got != want->real && !(isnan(got) && isnan(want->real)))
      fail_msg("element %d of form %d in %s is %g, and should be %g", at, which, hd_type_name(type), got,
               want->real);
  }
}

BACK_END_TEST(extremes_survive_rounding) {
  try_type(cx, bench, HD_F16);
  try_type(cx, bench, HD_BF16);
}

int main(void) {
  const struct CMUnitTest tests[] = {ON("avx2", extremes_survive_rounding),
                                     ON("cuda", extremes_survive_rounding),
                                     ON("sm_80", extremes_survive_rounding)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
