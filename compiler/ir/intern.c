// The table of interned nodes, and the facts that each node carries: its variables and its bounds.
#include "compiler/ir/intern.h"

#include <string.h>

#include "compiler/ir/scalar.h"
#include "compiler/ir/sizes.h"

typedef struct {
  hd_expr *slots;
  size_t capacity;
  uint32_t count, var_count;
} table;

static table *table_of(hd_context *cx) {
  void **kept = hd_context_expressions(cx);
  if (!*kept) *kept = HD_NEW(cx, table);
  return *kept;
}

// ---- Bounds ----

__extension__ typedef __int128 wide;

typedef struct {
  wide lo, hi;
} interval;

static const interval everything = {-HD_UNBOUNDED, HD_UNBOUNDED};

static bool is_bounded(hd_expr e) {
  return e->lo > -HD_UNBOUNDED && e->hi < HD_UNBOUNDED;
}

static wide least(wide a, wide b) {
  return a < b ? a : b;
}

static wide most(wide a, wide b) {
  return a > b ? a : b;
}

static interval sum_bounds(hd_expr e) {
  interval sum = {e->integer, e->integer};
  for (int i = 0; i < e->count; i++) {
    if (!is_bounded(e->args[i])) return everything;
    wide a = (wide)e->coefficients[i] * e->args[i]->lo, b = (wide)e->coefficients[i] * e->args[i]->hi;
    sum = (interval){sum.lo + least(a, b), sum.hi + most(a, b)};
    if (sum.lo <= everything.lo || sum.hi >= everything.hi) return everything;
  }
  return sum;
}

// A sum of sizes in which x / d stands as (x - x % d) / d, so that terms cancel: h - h / 2 * 2 is 0 or 1. All
// of its numbers count in steps of 1 / UNIT.
enum { UNIT = 4096 * 9 * 5 * 7, MOST_RELAXED = 16 };
typedef struct {
  interval rest;
  int count;
  hd_expr atoms[MOST_RELAXED];
  wide coefficients[MOST_RELAXED];
} relaxed_sum;

static void add_range(interval *sum, wide factor, wide lo, wide hi) {
  *sum = (interval){sum->lo + least(factor * lo, factor * hi), sum->hi + most(factor * lo, factor * hi)};
}

// Gives false if the sum is too large for it.
static bool add_relaxed(relaxed_sum *sum, hd_expr e, wide factor) {
  if (!is_bounded(e) || factor > INT64_MAX / 1024 || factor < INT64_MIN / 1024) return false;
  int64_t divisor = e->kind == HD_DIV && e->args[1]->kind == HD_CONST ? e->args[1]->integer : 0;
  if (divisor > 0 && factor % divisor == 0) {
    add_range(&sum->rest, -factor / divisor, 0, divisor - 1);
    return add_relaxed(sum, e->args[0], factor / divisor);
  }
  if (e->kind == HD_SUM) {
    add_range(&sum->rest, factor, e->integer, e->integer);
    for (int i = 0; i < e->count; i++)
      if (!add_relaxed(sum, e->args[i], factor * e->coefficients[i])) return false;
    return true;
  }
  int at = 0;
  while (at < sum->count && sum->atoms[at] != e) at++;
  if (at == MOST_RELAXED) return false;
  if (at == sum->count) sum->atoms[sum->count++] = e;
  sum->coefficients[at] += factor;
  return true;
}

static wide whole_units(wide value) {
  return value / UNIT - (value % UNIT < 0);
}

static interval size_sum_bounds(hd_expr e) {
  interval plain = sum_bounds(e);
  relaxed_sum sum = {.rest = {(wide)e->integer * UNIT, (wide)e->integer * UNIT}};
  for (int i = 0; i < e->count; i++)
    if (!add_relaxed(&sum, e->args[i], (wide)e->coefficients[i] * UNIT)) return plain;
  for (int i = 0; i < sum.count; i++)
    add_range(&sum.rest, sum.coefficients[i], sum.atoms[i]->lo, sum.atoms[i]->hi);
  return (interval){most(plain.lo, -whole_units(-sum.rest.lo)), least(plain.hi, whole_units(sum.rest.hi))};
}

static interval cast_bounds(hd_dtype from) {
  if (from == HD_BOOL) return (interval){0, 1};
  if (hd_is_float(from) || hd_dtype_size(from) == 8) return everything;
  wide values = (wide)1 << (8 * hd_dtype_size(from));
  return hd_is_signed(from) ? (interval){-values / 2, values / 2 - 1} : (interval){0, values - 1};
}

static interval arithmetic_bounds(hd_expr_kind kind, hd_expr a, hd_expr b) {
  if (kind == HD_MOD && b->lo >= 0) return (interval){0, most(b->hi - (b->hi < HD_UNBOUNDED), 0)};
  if (kind == HD_DIV && b->lo == 0 && a->lo >= 0) return (interval){0, a->hi};
  if (!is_bounded(a) || !is_bounded(b) || kind == HD_MOD || (kind == HD_DIV && b->lo <= 0)) return everything;
  interval all = {everything.hi, everything.lo};
  for (int corner = 0; corner < 4; corner++) {
    int64_t x = corner & 1 ? a->hi : a->lo, y = corner & 2 ? b->hi : b->lo;
    wide value = kind == HD_MUL ? (wide)x * y : hd_floor_divide(x, y);
    all = (interval){least(all.lo, value), most(all.hi, value)};
  }
  return all;
}

static interval bit_bounds(hd_expr a, hd_expr b) {
  if (a->lo < 0 || b->lo < 0) return everything;
  wide past = 1;
  while (past <= a->hi || past <= b->hi) past *= 2;
  return (interval){0, past - 1};
}

static interval index_bounds(hd_expr e) {
  const hd_expr *args = e->args;
  switch (e->kind) {
  case HD_SUM: return hd_is_size(e) && e->count > 1 ? size_sum_bounds(e) : sum_bounds(e);
  case HD_CAST: return cast_bounds(args[0]->type);
  case HD_MUL:
  case HD_DIV:
  case HD_MOD: return arithmetic_bounds(e->kind, args[0], args[1]);
  case HD_MIN: return (interval){least(args[0]->lo, args[1]->lo), least(args[0]->hi, args[1]->hi)};
  case HD_MAX: return (interval){most(args[0]->lo, args[1]->lo), most(args[0]->hi, args[1]->hi)};
  case HD_SELECT: return (interval){least(args[1]->lo, args[2]->lo), most(args[1]->hi, args[2]->hi)};
  case HD_BIT_XOR: return bit_bounds(args[0], args[1]);
  case HD_ABS: return (interval){0, most(-(wide)args[0]->lo, args[0]->hi)};
  default: return everything;
  }
}

static void set_bounds(struct hd_expr_node *node) {
  interval bounds = everything;
  if (node->kind == HD_CONST && !hd_is_float(node->type))
    bounds = (interval){node->integer, node->integer};
  else if (node->type == HD_BOOL)
    bounds = (interval){0, 1};
  else if (node->type == HD_INDEX)
    bounds = index_bounds(node);
  node->lo = (int64_t)least(most(bounds.lo, everything.lo), everything.hi - 1);
  node->hi = (int64_t)most(least(bounds.hi, everything.hi), everything.lo + 1);
}

// ---- The table ----

static uint64_t mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9E3779B97F4A7C15u;
  return hash ^ hash >> 29;
}

static uint64_t hash_of(hd_expr node) {
  uint64_t hash = mix((uint64_t)node->kind << 8 | node->type, 1);
  hash = mix(hash, (uint64_t)node->integer);
  for (int i = 0; i < node->count; i++) {
    hash = mix(hash, node->args[i]->id);
    if (node->coefficients) hash = mix(hash, (uint64_t)node->coefficients[i]);
  }
  return hash;
}

static bool is_same(hd_expr a, hd_expr b) {
  if (a->hash != b->hash || a->kind != b->kind || a->type != b->type || a->integer != b->integer ||
      a->count != b->count)
    return false;
  for (int i = 0; i < a->count; i++)
    if (a->args[i] != b->args[i] || (a->coefficients && a->coefficients[i] != b->coefficients[i]))
      return false;
  return true;
}

static hd_expr *find(const table *nodes, hd_expr node) {
  for (uint64_t at = node->hash;; at++) {
    hd_expr *slot = &nodes->slots[at & (nodes->capacity - 1)];
    if (!*slot || is_same(*slot, node)) return slot;
  }
}

static void grow(hd_context *cx, table *nodes) {
  table old = *nodes;
  size_t capacity = old.capacity ? 4 * old.capacity : 1024;
  nodes->slots = HD_ARRAY(cx, hd_expr, capacity);
  nodes->capacity = capacity;
  for (size_t i = 0; i < old.capacity; i++)
    if (old.slots[i]) *find(nodes, old.slots[i]) = old.slots[i];
}

hd_expr hd_intern(hd_context *cx, struct hd_expr_node node) {
  table *nodes = table_of(cx);
  while (2 * (size_t)nodes->count >= nodes->capacity) grow(cx, nodes);
  node.hash = hash_of(&node);
  hd_expr *slot = find(nodes, &node);
  if (*slot) return *slot;

  node.id = ++nodes->count;
  node.args = node.count ? HD_COPY(cx, hd_expr, node.args, node.count) : NULL;
  if (node.coefficients) node.coefficients = HD_COPY(cx, int64_t, node.coefficients, node.count);
  node.reads = node.kind == HD_CALL || node.kind == HD_LOAD;
  node.vars = 0;
  node.has_sizes = node.has_indices = false;
  for (int i = 0; i < node.count; i++) {
    node.reads |= node.args[i]->reads;
    node.vars |= node.args[i]->vars;
    node.has_sizes |= node.args[i]->has_sizes;
    node.has_indices |= node.args[i]->has_indices;
  }
  set_bounds(&node);
  return *slot = HD_COPY(cx, struct hd_expr_node, &node, 1);
}

hd_expr hd_intern_operator(hd_context *cx, hd_expr_kind kind, hd_dtype type, const hd_expr *args, int count) {
  return hd_settle(
      cx, hd_intern(cx, (struct hd_expr_node){.kind = kind, .type = type, .count = count, .args = args}));
}

hd_expr hd_settle(hd_context *cx, hd_expr e) {
  return e->type == HD_INDEX && e->lo == e->hi && e->kind != HD_CONST ? hd_index(cx, e->lo) : e;
}

struct hd_expr_node *hd_new_var(hd_context *cx, const char *name, int64_t lo, int64_t hi) {
  table *nodes = table_of(cx);
  if (lo <= -HD_UNBOUNDED || hi >= HD_UNBOUNDED)
    hd_raise(cx, HD_UNSUPPORTED, "the range of %s is too large", name);
  struct hd_expr_node *var = HD_NEW(cx, struct hd_expr_node);
  *var = (struct hd_expr_node){
      .kind = HD_VAR, .type = HD_INDEX, .lo = lo, .hi = hi < lo ? lo : hi, .name = name};
  var->has_indices = true;
  var->id = ++nodes->count;
  var->vars = UINT64_C(1) << (nodes->var_count++ % 64);
  var->hash = mix(var->id, 0);
  return var;
}

hd_expr hd_var(hd_context *cx, const char *name, int64_t extent) {
  struct hd_expr_node *var = hd_new_var(cx, name, 0, hd_capacity(cx, extent) - 1);
  if (hd_is_live(cx, extent)) var->live = hd_size_expr(cx, extent);
  return var;
}

hd_expr hd_var_between(hd_context *cx, const char *name, int64_t lo, int64_t hi) {
  return hd_new_var(cx, name, lo, hi);
}
