// Every operator and cast on every type, as scalars and as vectors, against the IR's own arithmetic.
#include "tests/support/routines.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

#include "compiler/codegen/c_emitter.h"
#include "compiler/ir/scalar.h"

// Each pair of edge values is one element. A task does GROUP of them, first one by one and then as vectors.
enum { EDGES = 24, ELEMENTS = EDGES * EDGES, GROUP = 24, MAX_ROWS = 96 };

// clang-format off
static const double real_edges[EDGES] = {
    0, -0.0, 1, -1, 0.5, -2.5, 3.5, 0.1, -0.7, 2, 3, 127.9, -128.9, 255.5, 65504, 65520, 0x1.8p-24, 0x1.0020000001p0,
    0x1p31, -0x1p63, 0x1p64, INFINITY, -INFINITY, NAN};
static const int64_t integer_edges[EDGES] = {
    0, 1, -1, 2, -2, 3, 7, -7, 8, 31, 33, 64, 127, -128, 255, 2049, 32767, -32768, 0x1010001, INT32_MAX, INT32_MIN,
    INT64_C(0x100000001), INT64_MAX, INT64_MIN};
// clang-format on

// One operator, CAST or BITCAST, which fills a row of the output of its result's type.
typedef struct {
  hd_expr_kind kind;
  hd_dtype type;
  int lanes, row;
} trial;

typedef struct {
  workbench *bench;
  hd_dtype stored, type; // of the operands in memory, and as they are computed on
  hd_array *inputs[3], *outputs[HD_DTYPE_COUNT];
  int rows[HD_DTYPE_COUNT];
  HD_VECTOR(trial) trials;
  hd_stmts stores;
} sheet;

static hd_dtype stored_type(hd_dtype type) {
  return type == HD_INDEX ? HD_I64 : type;
}

static bool applies(hd_expr_kind kind, hd_dtype type) {
  if (kind == HD_SELECT) return true;
  if (hd_is_half(type)) return false;
  if (kind >= HD_FLOOR) return hd_is_float(type);
  if (kind >= HD_BIT_AND) return !hd_is_float(type);
  return kind < HD_NOT || type == HD_BOOL;
}

// ---- The routine ----

static void fill_inputs(hd_context *cx, sheet *s) {
  for (int i = 0; i < 3; i++) {
    s->inputs[i] = add_argument(s->bench, hd_format(cx, "%c", 'a' + i), s->stored, ELEMENTS, false);
    for (int at = 0; at < ELEMENTS; at++) {
      int edge = (i == 0 ? at / EDGES : i == 1 ? at : at + 5 * (at / EDGES)) % EDGES;
      hd_scalar value = {.integer = integer_edges[edge]};
      if (hd_is_float(s->stored)) value.real = real_edges[edge];
      // Index arithmetic never overflows.
      if (s->type == HD_INDEX && edge >= EDGES - 3) value.integer = integer_edges[edge] / 3 % INT32_MAX;
      hd_scalar_write(s->stored, data_of(s->bench, s->inputs[i]), at, value);
    }
  }
}

static void add_trial(hd_context *cx, sheet *s, hd_expr_kind kind, hd_expr value, hd_expr at, hd_expr lane) {
  hd_dtype stored = stored_type(value->type);
  if (stored == HD_F64 && !s->bench->target.has_f64) return;
  if (!s->outputs[stored])
    s->outputs[stored] = add_argument(s->bench, "out", stored, (int64_t)MAX_ROWS * ELEMENTS, true);
  trial t = {kind, value->type, lane ? (int)lane->hi + 1 : 0, s->rows[stored]++};
  assert_true(t.row < MAX_ROWS);
  HD_PUSH(cx, s->trials, t);
  hd_expr index = hd_plus(cx, at, (int64_t)t.row * ELEMENTS);
  HD_PUSH(cx, s->stores, store_to(cx, s->outputs[stored], index, hd_cast(cx, stored, value), lane));
}

static hd_expr build(hd_context *cx, hd_expr_kind kind, const hd_expr *x) {
  if (kind == HD_SELECT) return hd_select(cx, hd_cast(cx, HD_BOOL, x[2]), x[0], x[1]);
  if (kind == HD_FMA) return hd_fma(cx, x[0], x[1], x[2]);
  return hd_operator_arity(kind) == 1 ? hd_unary(cx, kind, x[0]) : hd_binary(cx, kind, x[0], x[1]);
}

static hd_stmt add_form(hd_context *cx, sheet *s, int lanes) {
  hd_expr lane = lanes ? hd_var(cx, "lane", lanes) : NULL,
          step = hd_var(cx, "step", lanes ? GROUP / lanes : GROUP);
  hd_expr at = step_of(cx, s->bench->routine.task, GROUP, lanes ? step_of(cx, step, lanes, lane) : step),
          x[3];
  for (int i = 0; i < 3; i++) x[i] = hd_cast(cx, s->type, load_of(cx, s->inputs[i], at));
  s->stores.count = 0;
  for (hd_expr_kind kind = HD_ADD; kind <= HD_ATAN; kind++)
    if (applies(kind, s->type)) add_trial(cx, s, kind, build(cx, kind, x), at, lane);
  for (hd_dtype to = 0; to <= HD_INDEX; to++) {
    add_trial(cx, s, HD_CAST, hd_cast(cx, to, x[0]), at, lane);
    if (to != HD_INDEX && s->type != HD_INDEX && hd_dtype_size(to) == hd_dtype_size(s->type))
      add_trial(cx, s, HD_BITCAST, hd_bitcast(cx, to, x[0]), at, lane);
  }
  return hd_for(cx, step, HD_SERIAL, hd_block(cx, s->stores.items, s->stores.count));
}

// ---- The check ----

// In units in the last place. For GPUs these are the loosest bounds that OpenCL sets for each group.
static double allowed_error(const sheet *s, hd_expr_kind kind) {
  bool is_cpu = s->bench->target.api == HD_CPU;
  if (kind >= HD_EXP) return is_cpu ? 3 : 16;
  return !is_cpu && s->type == HD_F32 && (kind == HD_DIV || kind == HD_SQRT) ? 3 : 0;
}

static bool is_close(hd_dtype type, double got, double wanted, double units) {
  if (isnan(wanted)) return isnan(got);
  double least = type == HD_F64 ? DBL_MIN : FLT_MIN, unit = type == HD_F64 ? DBL_EPSILON : FLT_EPSILON;
  if (got == wanted || (got == 0 && fabs(wanted) < least)) return true; // denormals may be flushed
  return isfinite(wanted) && fabs(got - wanted) <= units * unit * fmax(fabs(wanted), least);
}

static hd_scalar expected(const sheet *s, const trial *t, const hd_scalar *x, int at) {
  if (t->kind == HD_CAST) return hd_scalar_cast(t->type, s->type, x[0]);
  if (t->kind == HD_BITCAST) return hd_scalar_read(t->type, data_of(s->bench, s->inputs[0]), at);
  if (t->kind == HD_SELECT) return x[!hd_scalar_cast(HD_BOOL, s->type, x[2]).integer];
  return hd_scalar_cast(t->type, t->type, hd_scalar_apply(t->kind, s->type, x));
}

static double unfused(hd_dtype type, const hd_scalar *x) {
  hd_scalar terms[] = {hd_scalar_cast(type, type, hd_scalar_apply(HD_MUL, type, x)), x[2]};
  return hd_scalar_cast(type, type, hd_scalar_apply(HD_ADD, type, terms)).real;
}

static const char *show(hd_context *cx, hd_dtype type, hd_scalar value) {
  return hd_is_float(type) ? hd_format(cx, "%.17g", value.real) : hd_format(cx, "%" PRId64, value.integer);
}

static void check_trial(hd_context *cx, const sheet *s, const trial *t) {
  const hd_array *output = s->outputs[stored_type(t->type)];
  for (int at = 0; at < ELEMENTS; at++) {
    hd_scalar x[3], got = hd_scalar_read(output->type, data_of(s->bench, output), t->row * ELEMENTS + at);
    for (int i = 0; i < 3; i++) x[i] = hd_scalar_read(s->stored, data_of(s->bench, s->inputs[i]), at);
    hd_scalar wanted = expected(s, t, x, at);
    if (!hd_is_float(t->type) ? got.integer == wanted.integer
                              : is_close(t->type, got.real, wanted.real, allowed_error(s, t->kind)))
      continue;
    if (t->kind == HD_FMA && hd_is_float(t->type) && is_close(t->type, got.real, unfused(t->type, x), 0))
      continue;
    const char *name = t->kind == HD_CAST      ? "cast"
                       : t->kind == HD_BITCAST ? "bitcast"
                                               : hd_operator_spelling(t->kind);
    fail_msg("%s from %s to %s, %d lanes, on %s, %s, %s: got %s, not %s", name, hd_type_name(s->type),
             hd_type_name(t->type), t->lanes, show(cx, s->type, x[0]), show(cx, s->type, x[1]),
             show(cx, s->type, x[2]), show(cx, t->type, got), show(cx, t->type, wanted));
  }
}

static void try_type(hd_context *cx, workbench *bench, hd_dtype stored, hd_dtype type) {
  if (type == HD_F64 && !bench->target.has_f64) return;
  sheet s = {.bench = bench, .stored = stored, .type = type};
  begin_routine(bench, ELEMENTS / GROUP, 1);
  fill_inputs(cx, &s);
  // A GPU's lanes are written out one by one, so two of them show as much as many. Each CPU has its own
  // count.
  int lanes = bench->target.api != HD_CPU        ? 2
              : bench->target.vector_bytes == 64 ? 12
              : bench->target.vector_bytes == 32 ? 8
                                                 : 3;
  hd_stmt scalars = add_form(cx, &s, 0), vectors = add_form(cx, &s, lanes);
  if (!run_routine(bench, hd_then(cx, scalars, vectors))) return;
  HD_EACH (t, s.trials) check_trial(cx, &s, t);
}

BACK_END_TEST(floats_agree) {
  for (hd_dtype type = HD_F32; type <= HD_F64; type++) try_type(cx, bench, type, type);
}

BACK_END_TEST(integers_agree) {
  for (hd_dtype type = HD_I8; type <= HD_BOOL; type++) try_type(cx, bench, type, type);
}

// An index's bounds decide its width and its form of division.
BACK_END_TEST(indices_agree) {
  const hd_dtype sources[] = {HD_I64, HD_I16, HD_U16};
  for (int i = 0; i < HD_COUNT(sources); i++) try_type(cx, bench, sources[i], HD_INDEX);
}

// The error grows with the dividend, and tells most where the remainder is largest.
static void reciprocals_divide_exactly(void **state) {
  uint64_t seed = 1;
  (void)state;
  for (int trial = 0; trial < 20000; trial++) {
    int64_t divisor = random_between(&seed, 1, INT32_MAX >> random_between(&seed, 0, 30));
    int64_t most =
        trial % 8 ? random_between(&seed, 0, INT32_MAX >> random_between(&seed, 0, 30)) : INT32_MAX;
    hd_reciprocal r = hd_reciprocal_of((uint32_t)divisor, (uint32_t)most);
    assert_true(r.factor <= UINT32_MAX);
    const int64_t whole = most / divisor * divisor,
                  dividends[] = {most, whole, whole - 1, random_between(&seed, 0, most)};
    for (int i = 0; i < HD_COUNT(dividends); i++)
      if (dividends[i] >= 0)
        assert_int_equal((uint64_t)dividends[i] * r.factor >> r.shift, dividends[i] / divisor);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(reciprocals_divide_exactly), ON_ALL(floats_agree),
                                     ON_ALL(integers_agree), ON_ALL(indices_agree)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
