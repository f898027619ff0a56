#include "compiler/graph/real_sizes.h"

#include <math.h>

#include "compiler/ir/interpret.h"

enum { MOST_POINTS = 1 << 22 };

static bool is_arithmetic(hd_expr_kind kind) {
  return kind == HD_ADD || kind == HD_SUB || kind == HD_MUL || kind == HD_DIV;
}

// These are what driver/plan_sizes.c translates.
static void check_node(hd_context *cx, hd_expr e, void *is_usable) {
  (void)cx;
  hd_expr_kind kind = e->kind;
  bool is_exact = kind == HD_CONST || kind == HD_CAST || kind == HD_SELECT || kind == HD_MIN ||
                  kind == HD_MAX || kind == HD_NEG || (kind >= HD_FLOOR && kind <= HD_ROUNDED);
  if (e->type == HD_F32 || e->type == HD_F64)
    *(bool *)is_usable &= is_exact || is_arithmetic(kind);
  else if (e->type != HD_INDEX && e->type != HD_BOOL)
    *(bool *)is_usable &= (e->type == HD_I32 || e->type == HD_I64) && kind == HD_CAST;
}

// The interpreter would keep more digits than a model's f32 does.
static hd_expr round_each_step(hd_context *cx, hd_expr e, void *unused) {
  (void)unused;
  return e->type == HD_F32 && is_arithmetic(e->kind) ? hd_unary(cx, HD_ROUNDED, e) : e;
}

static int64_t extreme_of(hd_context *cx, hd_func *samples, hd_expr_kind combiner) {
  hd_func *all = hd_func_create(cx, HD_FUNC_REDUCE, "extreme", HD_I64, (hd_domain){0});
  all->steps = hd_domain_renew(cx, &samples->axes);
  all->combiner = combiner;
  all->body = hd_call(cx, samples, all->steps.vars);
  int64_t found;
  hd_interpret(cx, all, &found);
  return found;
}

// Where there are too many sizes to try all, it takes evenly spaced ones, and leaves room for those between.
static void find_range(hd_context *cx, hd_expr value, int64_t *out_least, int64_t *out_most) {
  hd_exprs vars = {0};
  hd_collect(cx, value, HD_VAR, &vars);
  int64_t *extents = HD_ARRAY(cx, int64_t, vars.count),
          most = (int64_t)pow(MOST_POINTS, 1.0 / vars.count) + 1;
  bool has_all = true;
  for (int i = 0; i < vars.count; i++) {
    int64_t span = vars.items[i]->hi - vars.items[i]->lo + 1;
    extents[i] = span < most ? span : most;
    has_all &= span <= most;
  }
  hd_func *samples =
      hd_func_create(cx, HD_FUNC_PURE, "samples", HD_I64, hd_domain_create(cx, "i", extents, vars.count));
  hd_expr *points = HD_ARRAY(cx, hd_expr, vars.count);
  for (int i = 0; i < vars.count; i++) {
    hd_expr var = vars.items[i];
    points[i] = hd_plus(
        cx, hd_quotient(cx, hd_times(cx, samples->axes.vars[i], var->hi - var->lo), extents[i] - 1), var->lo);
  }
  value = hd_rewrite(cx, &(hd_rewriter){.rule = round_each_step}, hd_cast(cx, HD_I64, value));
  samples->body = hd_substitute(cx, value, vars.items, points, vars.count);
  *out_least = extreme_of(cx, samples, HD_MIN);
  *out_most = extreme_of(cx, samples, HD_MAX);
  if (has_all || *out_least <= -INT32_MAX || *out_most >= INT32_MAX) return;
  int64_t margin = (*out_most - *out_least) / 16 + 1;
  *out_least = *out_least >= 0 && *out_least < margin ? 0 : *out_least - margin;
  *out_most += margin;
}

hd_expr hd_size_from_real(hd_context *cx, hd_expr cast) {
  hd_sizes *sizes = hd_sizes_of(cx);
  hd_expr real = cast->args[0], index = hd_map_get(&sizes->of_reals, real);
  if (index) return index;
  bool is_usable = hd_is_size(real) && !hd_counts_in(cx, real).count;
  hd_visit(cx, cast, check_node, &is_usable);
  if (!is_usable) return NULL;
  int64_t least, most;
  find_range(cx, cast, &least, &most);
  if (least < -INT32_MAX / 2 || most > INT32_MAX / 2) return NULL;

  int64_t shift = least < 0 ? -least : 0; // no variable is negative
  const char *name = hd_format(cx, "scaled%d", (int)sizes->of_reals.count + 1);
  // One that seems never to change is still computed, so that a run would find out.
  hd_expr var = hd_size_expr(cx, hd_size_create(cx, name, least + shift, most + shift + (least == most)));
  hd_size_variable_of(cx, var)->definition = hd_plus(cx, hd_cast(cx, HD_INDEX, real), shift);
  index = hd_plus(cx, var, -shift);
  hd_map_put(cx, &sizes->of_reals, real, index);
  return index;
}
