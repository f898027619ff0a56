// The simplifier against plain evaluation, and the cancellations that generated code depends on.
#include "compiler/ir/print.h"
#include "compiler/ir/scalar.h"
#include "tests/support/harness.h"

enum { VARS = 4, POINTS = 24 };

// An expression, with the values that it must have at each sample point, worked out apart from it.
typedef struct {
  hd_expr e;
  int64_t values[POINTS];
} sample;

typedef struct {
  uint64_t seed;
  sample vars[VARS];
} world;

static sample number(hd_context *cx, int64_t value) {
  sample s = {hd_index(cx, value), {0}};
  for (int i = 0; i < POINTS; i++) s.values[i] = value;
  return s;
}

static int64_t evaluate(hd_expr_kind kind, int64_t x, int64_t y) {
  switch (kind) {
  case HD_ADD: return x + y;
  case HD_SUB: return x - y;
  case HD_MUL: return x * y;
  case HD_DIV: return hd_floor_divide(x, y);
  case HD_MOD: return hd_floor_remainder(x, y);
  case HD_MIN: return x < y ? x : y;
  case HD_MAX: return x > y ? x : y;
  case HD_LT: return x < y;
  case HD_LE: return x <= y;
  case HD_EQ: return x == y;
  case HD_AND: return x && y;
  case HD_OR: return x || y;
  default: return !x;
  }
}

static sample apply(hd_context *cx, hd_expr_kind kind, sample a, sample b) {
  sample s = {kind == HD_NOT ? hd_unary(cx, kind, a.e) : hd_binary(cx, kind, a.e, b.e), {0}};
  for (int i = 0; i < POINTS; i++) s.values[i] = evaluate(kind, a.values[i], b.values[i]);
  return s;
}

static sample random_index(hd_context *cx, world *w, int depth);

static sample random_condition(hd_context *cx, world *w, int depth) {
  static const hd_expr_kind kinds[] = {HD_LT, HD_LE, HD_EQ, HD_AND, HD_OR, HD_NOT};
  hd_expr_kind kind = kinds[random_between(&w->seed, 0, depth > 1 ? 5 : 2)];
  sample a = kind >= HD_NOT ? random_condition(cx, w, depth - 1) : random_index(cx, w, depth);
  return apply(cx, kind, a, kind >= HD_NOT ? random_condition(cx, w, depth - 1) : random_index(cx, w, 0));
}

static sample random_factor(hd_context *cx, world *w) {
  static const int64_t factors[] = {1, 2, 2, 3, 4, 4, 6, 8, 12, 16};
  return number(cx, factors[random_between(&w->seed, 0, HD_COUNT(factors) - 1)]);
}

static sample random_index(hd_context *cx, world *w, int depth) {
  int64_t choice = random_between(&w->seed, 0, 11);
  if (!depth) return choice < 9 ? w->vars[choice % VARS] : number(cx, random_between(&w->seed, -5, 12));
  sample a = random_index(cx, w, depth - 1), b = random_index(cx, w, depth - 1), c = random_factor(cx, w);
  if (choice < 3) return apply(cx, HD_ADD, apply(cx, HD_MUL, a, c), b);
  if (choice < 7) return apply(cx, choice % 2 ? HD_DIV : HD_MOD, a, c);
  if (choice < 10) return apply(cx, (hd_expr_kind)random_between(&w->seed, HD_ADD, HD_MAX), a, b);
  if (choice == 10) { // two neighbouring digits of one number
    sample high = apply(cx, HD_MOD, apply(cx, HD_ADD, apply(cx, HD_DIV, a, c), b), random_factor(cx, w));
    return apply(cx, HD_ADD, apply(cx, HD_MUL, high, c), apply(cx, HD_MOD, a, c));
  }
  sample s = random_condition(cx, w, depth - 1);
  s.e = hd_select(cx, s.e, a.e, b.e);
  for (int i = 0; i < POINTS; i++) s.values[i] = s.values[i] ? a.values[i] : b.values[i];
  return s;
}

static void check_sample(hd_context *cx, const world *w, const sample *s) {
  for (int i = 0; i < POINTS; i++) {
    hd_expr vars[VARS], values[VARS];
    for (int v = 0; v < VARS; v++) {
      vars[v] = w->vars[v].e;
      values[v] = hd_index(cx, w->vars[v].values[i]);
    }
    hd_expr value = hd_substitute(cx, s->e, vars, values, VARS);
    if (value->lo != s->values[i] || value->hi != s->values[i] || s->e->lo > value->lo ||
        s->e->hi < value->hi)
      fail_msg("%s gave %s, not %lld", hd_print_expr(cx, s->e), hd_print_expr(cx, value),
               (long long)s->values[i]);
  }
}

CONTEXT_TEST(random_expressions_keep_their_values_and_bounds) {
  for (uint64_t seed = 0; seed < 5000; seed++) {
    world w = {.seed = seed};
    for (int v = 0; v < VARS; v++) {
      int64_t lo = v == 0 ? random_between(&w.seed, -4, 4) : 0,
              hi = lo + random_between(&w.seed, 0, v == 1 ? 60 : 7);
      w.vars[v].e = hd_var_between(cx, hd_format(cx, "v%d", v), lo, hi);
      for (int i = 0; i < POINTS; i++)
        w.vars[v].values[i] = i == 0 ? lo : i == 1 ? hi : random_between(&w.seed, lo, hi);
    }
    sample s = seed % 3 ? random_index(cx, &w, 1 + (int)(seed % 4)) : random_condition(cx, &w, 3);
    check_sample(cx, &w, &s);
  }
}

CONTEXT_TEST(a_position_survives_any_reshape) {
  uint64_t seed = 1;
  for (int round = 0; round < 2000; round++) {
    int64_t extents[4], points = 1, tile = random_between(&seed, 1, 9);
    for (int axis = 0; axis < 4; axis++) points *= extents[axis] = random_between(&seed, 1, 12);
    hd_expr outer = hd_var(cx, "outer", hd_ceil_divide(points, tile)), inner = hd_var(cx, "inner", tile);
    hd_expr position = hd_add(cx, hd_times(cx, outer, tile), inner), indices[4];
    hd_unravel(cx, position, extents, 4, indices);
    hd_expr again = hd_ravel(cx, indices, extents, 4);
    if (again != position) fail_msg("%s became %s", hd_print_expr(cx, position), hd_print_expr(cx, again));
  }
}

CONTEXT_TEST(tiles_cancel) {
  hd_expr o = hd_var(cx, "o", 36), i = hd_var(cx, "i", 16), lane = hd_var(cx, "lane", 4);
  hd_expr k = hd_add(cx, hd_times(cx, o, 16), i);
  assert_ptr_equal(hd_quotient(cx, k, 16), o);
  assert_ptr_equal(hd_remainder(cx, k, 16), i);
  assert_string_equal(hd_print_expr(cx, hd_quotient(cx, k, 64)), "o / 4");
  assert_string_equal(hd_print_expr(cx, hd_remainder(cx, k, 64)), "i + (o % 4) * 16");
  assert_string_equal(hd_print_expr(cx, hd_below(cx, hd_quotient(cx, k, 7), 50)), "(o * 16 + i) < 350");
  assert_string_equal(hd_print_expr(cx, hd_below(cx, hd_add(cx, hd_times(cx, i, 4), lane), 24)), "i < 6");
  assert_true(hd_is_true(hd_within(cx, k, 576)));
}

CONTEXT_TEST(only_a_table_entry_of_zero_cancels_a_product) {
  hd_expr x = hd_cast(cx, HD_F32, hd_var(cx, "x", 9)), zero = hd_real(cx, HD_F32, 0);
  assert_int_equal(hd_binary(cx, HD_MUL, zero, x)->kind, HD_MUL);
  assert_ptr_equal(hd_binary(cx, HD_SCALE, zero, x), zero);
}

static void halves_round_to_nearest_even(void **state) {
  (void)state;
  static const struct {
    double value;
    hd_dtype type;
    uint16_t bits;
  } cases[] = {{1, HD_F16, 0x3C00},    {65504, HD_F16, 0x7BFF}, {65520, HD_F16, 0x7C00},
               {0x1p-24, HD_F16, 1},   {0x1p-25, HD_F16, 0},    {2049, HD_F16, 0x6800},
               {2051, HD_F16, 0x6802}, {-2, HD_BF16, 0xC000},   {1.00390625, HD_BF16, 0x3F80}};
  for (int i = 0; i < HD_COUNT(cases); i++) {
    uint16_t bits;
    hd_scalar_write(cases[i].type, &bits, 0, (hd_scalar){.real = cases[i].value});
    assert_int_equal(bits, cases[i].bits);
  }
  for (uint16_t bits = 0, again; bits <= 0x7C00; bits++) {
    hd_scalar_write(HD_F16, &again, 0, hd_scalar_read(HD_F16, &bits, 0));
    assert_int_equal(again, bits);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(random_expressions_keep_their_values_and_bounds),
      cmocka_unit_test(a_position_survives_any_reshape),
      cmocka_unit_test(tiles_cancel),
      cmocka_unit_test(only_a_table_entry_of_zero_cancels_a_product),
      cmocka_unit_test(halves_round_to_nearest_even),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
