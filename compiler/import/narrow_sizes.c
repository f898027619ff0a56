#include "compiler/import/narrow_sizes.h"

#include "compiler/ir/sizes.h"

enum { MOST_TRIED = 2048, ENOUGH_FOUND = 4 };

// The number of the latest variable in a test, and whether there is any other.
static int last_variable(hd_context *cx, hd_expr test, bool *out_is_alone) {
  hd_exprs vars = {0};
  hd_collect(cx, test, HD_VAR, &vars);
  int last = 0;
  HD_EACH (var, vars)
    if (hd_size_variable_of(cx, *var)->number > last) last = hd_size_variable_of(cx, *var)->number;
  *out_is_alone = vars.count == 1;
  return last;
}

static hd_exprs tests_of(hd_context *cx, const hd_size_variable *variable) {
  hd_exprs tests = {0};
  HD_EACH (condition, hd_sizes_of(cx)->conditions) {
    hd_expr all = condition->test;
    for (int i = 0; i < (all->kind == HD_AND ? all->count : 1); i++) {
      hd_expr test = all->kind == HD_AND ? all->args[i] : all;
      bool is_alone;
      if (last_variable(cx, test, &is_alone) == variable->number && is_alone) HD_PUSH(cx, tests, test);
    }
  }
  return tests;
}

static bool passes(hd_context *cx, hd_exprs tests, hd_expr var, int64_t value) {
  hd_expr number = hd_index(cx, value);
  hd_rewriter rewriter = hd_substitution(cx, &var, &number, 1);
  HD_EACH (test, tests)
    if (!hd_is_true(hd_rewrite(cx, &rewriter, *test))) return false;
  return true;
}

// The sizes first, first + step, and so on. `step` is 0 if too few pass to tell.
typedef struct {
  int64_t first, step;
} progression;

static progression find_progression(hd_context *cx, const hd_size_variable *variable) {
  hd_exprs tests = tests_of(cx, variable);
  hd_expr var = variable->var;
  int64_t found[ENOUGH_FOUND], count = 0;
  for (int64_t value = var->lo; value <= var->hi && value < var->lo + MOST_TRIED && count < ENOUGH_FOUND;
       value++)
    if (passes(cx, tests, var, value)) found[count++] = value;
  if (count < ENOUGH_FOUND) return (progression){0};
  progression p = {found[0], found[1] - found[0]};
  for (int i = 2; i < count; i++)
    if (found[i] - found[i - 1] != p.step) p.step = 1;
  return p;
}

// The conditions on the old variable stay, and one more makes the new one right whatever those say.
static void narrow(hd_context *cx, hd_size_variable *variable, progression p) {
  hd_expr var = variable->var;
  int64_t rest = p.first % p.step;
  const char *name = p.step > 1 ? hd_format(cx, "%s_by_%lld", var->name, (long long)p.step) : var->name;
  hd_expr steps = hd_size_expr(cx, hd_size_create(cx, name, p.first / p.step, (var->hi - rest) / p.step));
  hd_size_variable_of(cx, steps)->definition = hd_quotient(cx, hd_plus(cx, var, -rest), p.step);
  hd_require_of_sizes(cx, hd_binary(cx, HD_EQ, hd_remainder(cx, var, p.step), hd_index(cx, rest)),
                      hd_format(cx, "%s must be %lld, %lld, %lld or so on", var->name, (long long)p.first,
                                (long long)p.first + p.step, (long long)p.first + 2LL * p.step));
  variable->narrowed = hd_size_from(cx, hd_plus(cx, hd_times(cx, steps, p.step), rest));
}

static void forget_import(hd_context *cx, int given_sizes) {
  hd_sizes *sizes = hd_sizes_of(cx);
  int kept = 0;
  HD_EACH (condition, sizes->conditions)
    if (last_variable(cx, condition->test, &(bool){false}) < given_sizes)
      sizes->conditions.items[kept++] = *condition;
  sizes->conditions.count = kept;
  sizes->variables.count = given_sizes;
  sizes->of_reals = (hd_map){0};
  sizes->counts = 0;
}

static hd_expr narrowed(hd_context *cx, hd_expr e, void *unused) {
  (void)unused;
  const hd_size_variable *variable = hd_size_variable_of(cx, e);
  return variable && variable->narrowed ? hd_size_expr(cx, variable->narrowed) : e;
}

hd_given_input *hd_narrow_sizes(hd_context *cx, const hd_given_input *inputs, int count, int given_sizes) {
  progression *found = HD_ARRAY(cx, progression, given_sizes);
  bool has_gained = false;
  for (int i = 0; i < given_sizes; i++) {
    const hd_size_variable *variable = hd_sizes_of(cx)->variables.items[i];
    found[i] = find_progression(cx, variable);
    if (found[i].first == variable->var->lo && found[i].step == 1) found[i].step = 0;
    has_gained |= found[i].step;
  }
  if (!has_gained) return NULL;

  forget_import(cx, given_sizes);
  for (int i = 0; i < given_sizes; i++)
    if (found[i].step) narrow(cx, hd_sizes_of(cx)->variables.items[i], found[i]);
  hd_given_input *again = HD_COPY(cx, hd_given_input, inputs, count);
  hd_rewriter rewriter = {.rule = narrowed};
  for (hd_given_input *input = again; input < again + count; input++)
    for (int64_t *size = input->shape.dims; size < input->shape.dims + input->shape.rank; size++)
      *size = hd_size_from(cx, hd_rewrite(cx, &rewriter, hd_size_expr(cx, *size)));
  return again;
}
